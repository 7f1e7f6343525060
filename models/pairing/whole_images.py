"""What the pairings that give a sentence a whole image have in common."""

from abc import abstractmethod
from typing import TypeVar

import torch
from pydantic import Field

from uncap.models.grounding import Grounding, Sighting
from uncap.models.pairing.base import Material, Pairing, PairingConfig
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.regions import Regions
from uncap.models.scenes import NO_CONCEPT, Scenes

C = TypeVar("C", bound=PairingConfig)


class SceneConfig(PairingConfig):
    regions: int = Field(default=12, ge=1)
    """How many regions of an image the captioner is given."""
    concepts: int = Field(default=12, ge=0)
    """How many of its likeliest terms it is given."""
    frequency_weight: float = Field(default=0.3, ge=0)
    """How much a term that the corpus often names is preferred among those."""


def show_likeliest(seen: Sighting, grounding: Grounding, config: SceneConfig) -> Scenes:
    """The likeliest terms, and the regions in which the likeliest terms show best."""
    regions, logits, slots = seen.regions, seen.logits, seen.slots
    merit = grounding.merit(logits, config.frequency_weight)
    best = merit.topk(min(max(config.concepts, 1), merit.shape[1]), dim=1)
    concepts = best.indices.masked_fill((best.values == -torch.inf) | (config.concepts == 0), NO_CONCEPT)
    return Scenes(regions.best(slots, merit, config.regions), concepts)


class WholeImages(Pairing[C]):
    @abstractmethod
    def choose(self, material: Material) -> Ragged:
        """Sentence -> the places in the store of the images that may stand for it."""

    def pair(self, material: Material) -> Pairs:
        chosen, grounding = self.choose(material), material.grounding
        images, groups = chosen.values.unique(return_inverse=True)
        banks, sizes, concepts, held, first = [], [], [], [], 0
        for batch in material.scan():
            here = images[(images >= first) & (images < first + len(batch))] - first
            scenes = self.show(batch, grounding)[here]
            banks.append(scenes.regions[scenes.regions.present])
            sizes.append(scenes.regions.present.sum(dim=1))
            concepts.append(Ragged.where(scenes.concepts, scenes.concepts != NO_CONCEPT))
            held.append(grounding.held(batch)[here])
            first += len(batch)
        bank, lengths, paired = Regions.concatenate(banks), torch.cat(sizes), chosen.lengths() > 0
        named = material.mentions.keep(paired[material.mentions.owners()] & grounding.nouns[material.mentions.values])
        covered = torch.cat(held)[groups[chosen.offsets[named.owners()]], named.values]
        return Pairs(
            bank=bank,
            origin=images.repeat_interleave(lengths),
            groups=Ragged.with_lengths(torch.arange(len(bank)), lengths),
            concepts=Ragged.concatenate(concepts),
            pools=Ragged(groups, chosen.offsets),
            needs=Ragged.own_rows(paired),
            coverage=covered.sum() / max(1, len(covered)),
        )

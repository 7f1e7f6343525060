"""What the pairings that give a sentence a whole image have in common."""

from abc import abstractmethod
from typing import TypeVar

import torch
from pydantic import Field
from torch import Tensor

from uncap.models.errors import InputError
from uncap.models.grounding import Grounding
from uncap.models.pairing.base import Material, Pairing, PairingConfig
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.regions import Regions
from uncap.models.scenes import NO_CONCEPT, Scenes
from uncap.models.scoring import Sighting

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

    @property
    @abstractmethod
    def regions_an_image(self) -> int:
        """The most that `show` gives."""

    def _capped(self, chosen: Ragged) -> Ragged:
        """If the bank cannot hold all the images, it takes those that are chosen most often."""
        uses, most = torch.bincount(chosen.values), max(1, self.config.max_regions // self.regions_an_image)
        return chosen.keep(torch.isin(chosen.values, uses.argsort(descending=True, stable=True)[:most]))

    def pair(self, material: Material) -> Pairs:
        chosen, grounding = self._capped(self.choose(material)), material.grounding
        if not len(chosen.values):
            raise InputError("no sentence was given an image. Loosen the method's pairing settings.")
        images, groups = chosen.values.unique(return_inverse=True)

        def pick(seen: Sighting) -> tuple[Regions, tuple[Tensor, Ragged, Tensor]]:
            scenes, (rows, terms) = self.show(seen, grounding), (grounding.held(seen) & grounding.nouns).nonzero().T
            concepts = Ragged.where(scenes.concepts, scenes.concepts != NO_CONCEPT)
            held = seen.places[rows] * len(grounding.terms) + terms
            return scenes.regions[scenes.regions.present], (scenes.regions.present.sum(dim=1), concepts, held)

        bank, facts = material.survey.collect(pick, images)
        sizes, concepts, held = zip(*facts, strict=True)
        lengths, paired = torch.cat(sizes), chosen.lengths() > 0
        named = material.mentions.keep(paired[material.mentions.owners()] & grounding.nouns[material.mentions.values])
        asked = chosen.values[chosen.offsets[named.owners()]] * len(grounding.terms) + named.values
        return Pairs(
            bank=bank,
            origin=images.repeat_interleave(lengths),
            groups=Ragged.with_lengths(torch.arange(len(bank)), lengths),
            concepts=Ragged.concatenate(concepts),
            pools=Ragged(groups, chosen.offsets),
            needs=Ragged.own_rows(paired),
            coverage=torch.isin(asked, torch.cat(held)).sum() / max(1, len(asked)),
        )


S = TypeVar("S", bound=SceneConfig)


class Likeliest(WholeImages[S]):
    """Shows the captioner an image's likeliest terms and their regions."""

    @property
    def regions_an_image(self) -> int:
        return self.config.regions

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return show_likeliest(seen, grounding, self.config)

"""Pairing a sentence with whole images, so that training sees the same kind of input as captioning does."""

from abc import abstractmethod
from typing import TypeVar

import torch
from pydantic import Field
from torch import Tensor

from uncap.models.grounding import Grounding
from uncap.models.pairing.base import Material, Pairing, PairingConfig
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.regions import Regions
from uncap.models.retrieval import TermIndex
from uncap.models.scenes import NO_CONCEPT, Scenes


class WholeImageConfig(PairingConfig):
    regions: int = Field(12, ge=1)
    """How many regions of an image the captioner is given."""
    concepts: int = Field(12, ge=0)
    """How many of its likeliest terms it is given too."""
    frequency_weight: float = Field(0.3, ge=0)
    """How much a term that the corpus often names is preferred among those."""


class MatchedConfig(WholeImageConfig):
    candidates: int = Field(8, ge=1)
    """Each use of a sentence draws one of this many images that fit it best."""
    hub_sentences: int = Field(50, ge=0)
    """An image is marked down by its mean fit to this many best sentences, or a few images would fit them all."""


C = TypeVar("C", bound=WholeImageConfig)


class WholeImages(Pairing[C]):
    term_kinds = "phrases"

    @abstractmethod
    def choose(self, material: Material) -> Ragged:
        """Sentence -> the places in the store of the images that may stand for it."""

    def pair(self, material: Material) -> Pairs:
        chosen = self.choose(material)
        images, groups = chosen.values.unique(return_inverse=True)
        banks, sizes, concepts, first = [], [], [], 0
        for batch in material.scan():
            scenes = self.show(batch, material.grounding)
            scenes = scenes[images[(images >= first) & (images < first + len(batch))] - first]
            banks.append(scenes.regions[scenes.regions.present])
            sizes.append(scenes.regions.present.sum(dim=1))
            concepts.append(Ragged.where(scenes.concepts, scenes.concepts != NO_CONCEPT))
            first += len(batch)
        bank, lengths = Regions.concatenate(banks), torch.cat(sizes)
        return Pairs(
            bank=bank,
            origin=images.repeat_interleave(lengths),
            groups=Ragged.with_lengths(torch.arange(len(bank)), lengths),
            concepts=Ragged.concatenate(concepts),
            pools=Ragged(groups, chosen.offsets),
            needs=Ragged.own_rows(chosen.lengths() > 0),
        )

    def show(self, regions: Regions, grounding: Grounding) -> Scenes:
        """The likeliest terms, and the regions in which the likeliest terms show best."""
        logits, slots = grounding.best(regions)
        merit = grounding.merit(logits, self.config.frequency_weight)
        return Scenes(regions.best(slots, merit, self.config.regions), likeliest(merit, self.config.concepts))


def likeliest(merit: Tensor, count: int) -> Tensor:
    """(images, terms) merit -> (images, count) concepts, at least one column wide."""
    best = merit.topk(min(max(count, 1), merit.shape[1]), dim=1)
    return best.indices.masked_fill((best.values == -torch.inf) | (count == 0), NO_CONCEPT)


class Supervised(WholeImages[WholeImageConfig]):
    """The baseline with real pairs."""

    pairs_file = "required"

    def choose(self, material: Material) -> Ragged:
        return Ragged.where(material.partners[:, None], material.partners[:, None] >= 0)


class Matched(WholeImages[MatchedConfig]):
    pairs_file = "optional"

    def choose(self, material: Material) -> Ragged:
        grounding, index = material.grounding, TermIndex(material.mentions, material.grounding)
        fits = torch.empty(len(material.mentions), 0)
        images, first = fits.long(), 0
        for batch in material.scan():
            fit = index.fit(grounding.evidence(grounding.best(batch)[0]))
            if hub := min(self.config.hub_sentences, 1 + len(fit) // 20):
                fit -= fit.T.topk(hub, dim=1).values.mean(dim=1)
            fit[:, ~batch.present.any(dim=1)] = -torch.inf
            places = torch.arange(first, first + len(batch)).expand(len(fit), -1)
            first += len(batch)
            # Among few images, the eighth best is no match.
            fits, kept = torch.cat([fits, fit], dim=1).topk(min(self.config.candidates, 1 + first // 10), dim=1)
            images = torch.cat([images, places], dim=1).gather(1, kept)
        wanted = (fits > -torch.inf) & index.scorable[:, None]
        paired = material.partners >= 0
        images[paired, 0] = material.partners[paired]
        wanted[paired] = torch.arange(wanted.shape[1]) == 0
        return Ragged.where(images, wanted)

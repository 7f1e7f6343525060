"""Grounding: how strongly each term of a corpus shows in an image's regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uncap.models.detectors import back_end
from uncap.models.regions import Regions
from uncap.models.text.english import NUMBERS
from uncap.models.text.terms import Term

ABSENT = -30.0
"""The logit of padding: finite, so that an image without regions breeds no NaN."""

_TENSORS = ("queries", "shares", "mean", "deviation", "thresholds", "found")


def best_regions(detector: str, regions: Regions, queries: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, n) regions -> for each image and term, the best region's logit and its slot."""
    logits = back_end(detector).logits(regions, queries).masked_fill_(~regions.present[..., None], ABSENT)
    best, slots = logits.max(dim=1)
    return best, slots


@dataclass(frozen=True)
class Sighting:
    """A batch of images, and for each image and term the best region's logit and its slot."""

    regions: Regions
    logits: Tensor
    slots: Tensor

    def __len__(self) -> int:
        return len(self.logits)


@dataclass(frozen=True)
class Grounding:
    """Terms with their calibration. Every tensor has one row per term.

    queries:         what the detector scores regions against.
    shares:          the share of the corpus's sentences that name the term.
    mean, deviation: of the best region's logit over the training images; raw logits differ too much between
                     terms to be compared.
    thresholds:      the logit from which an image counts as holding the term.
    found:           the share of the training images that do.
    """

    detector: str
    terms: Sequence[Term]
    queries: Tensor
    shares: Tensor
    mean: Tensor
    deviation: Tensor
    thresholds: Tensor
    found: Tensor

    @classmethod
    def calibrate(
        cls, detector: str, terms: Sequence[Term], queries: Tensor, shares: Tensor, images: Iterable[Regions]
    ) -> Grounding:
        """Measures the terms over batches of training images."""
        best = torch.cat([best_regions(detector, batch, queries)[0][batch.present.any(dim=1)] for batch in images])
        # No image is labelled, but pictures and text are of one field: a term that a tenth of the sentences
        # name is taken to show in the tenth of the images that score it highest, if they score it at all.
        expected = (shares * len(best)).ceil().long().clamp(min=min(5, 1 + len(best) // 20), max=len(best))
        ranked = best.sort(dim=0, descending=True).values
        thresholds = ranked.gather(0, expected[None] - 1)[0].clamp(min=back_end(detector).found_logit)
        # The margin keeps the image that set a threshold above it when its logit is computed in another batch.
        thresholds = (thresholds - 1e-3).masked_fill(ranked[0] < back_end(detector).sure_logit, -ABSENT)
        deviation = best.std(dim=0, correction=0).clamp(min=0.1)
        found = (best >= thresholds).float().mean(dim=0)
        return cls(detector, terms, queries, shares, best.mean(dim=0), deviation, thresholds, found)

    @classmethod
    def from_tensors(cls, detector: str, terms: Sequence[Term], tensors: dict[str, Tensor]) -> Grounding:
        return cls(detector, terms, *(tensors[f"grounding.{name}"] for name in _TENSORS))

    def tensors(self) -> dict[str, Tensor]:
        return {f"grounding.{name}": getattr(self, name) for name in _TENSORS}

    def sight(self, regions: Regions) -> Sighting:
        return Sighting(regions, *best_regions(self.detector, regions, self.queries))

    def standardise(self, logits: Tensor) -> Tensor:
        return (logits - self.mean) / self.deviation

    def evidence(self, logits: Tensor) -> Tensor:
        """(images, terms) best logits, standardised for each term and then centred for each image."""
        standard = self.standardise(logits) * self.usable
        return (standard - standard.sum(dim=1, keepdim=True) / self.usable.sum().clamp(min=1)) * self.usable

    def merit(self, logits: Tensor, frequency_weight: float) -> Tensor:
        """How much each term is worth telling a captioner; minus infinity for one that cannot be in the image."""
        merit = self.evidence(logits) + frequency_weight * self.shares.clamp(min=1e-9).log()
        return merit.masked_fill(~self.usable | (logits < back_end(self.detector).absent_logit), -torch.inf)

    @cached_property
    def usable(self) -> Tensor:
        """The mask of the terms that the corpus names and the detector can score."""
        return self.queries.any(dim=1) & (self.shares > 0)

    def held(self, seen: Sighting) -> Tensor:
        """(images, terms): whether each image holds each term."""
        return seen.logits >= self.thresholds

    def name(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Each region's object term and its logit, leaning to the terms that the corpus uses most."""
        objects, detector = self.objects.nonzero()[:, 0], back_end(self.detector)
        logits = detector.logits(regions, self.queries[objects])
        merit = (
            logits + 0.3 * self.shares[objects].log() - 100 * ((logits < detector.found_logit) | self._counted[objects])
        )
        best = merit.argmax(dim=-1, keepdim=True)
        return objects[best[..., 0]], logits.gather(-1, best)[..., 0]

    @cached_property
    def _counted(self) -> Tensor:
        """The mask of the terms that start with a number: "two children" is no name for one region."""
        return torch.tensor([term.phrase.partition(" ")[0] in NUMBERS for term in self.terms])

    @cached_property
    def nouns(self) -> Tensor:
        """The mask of the terms for things that the corpus names."""
        return torch.tensor([term.kind == "object" for term in self.terms]) & (self.shares > 0)

    @cached_property
    def objects(self) -> Tensor:
        """Those of them that some training image holds."""
        return self.nouns & (self.found > 0)

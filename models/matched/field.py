"""Whether a picture is of a model's field: it fits some of the sentences well, or it is like the training images.

Some sentence always fits best, so word support alone would find a brand of perfume in a bird.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uncap.models.core.ragged import even_sample
from uncap.models.drafting.confidence import Calibration
from uncap.models.matched.expansion import Expansion
from uncap.models.matched.matcher import LOGIT_SCALE, EmbeddingMatcher
from uncap.models.matching.base import SAME_PICTURE, ImageFeatures

_MARGIN, _MARGIN_WITH_IMAGES, _SOFTNESS = 2.0, 3.5, 0.5
_BEST, _SENTENCES_A_SUBJECT = 5, 100  # A short list may have only one sentence about a picture.
_EVERYDAY_WEIGHT = 0.4
_SAMPLE = 256


@dataclass(frozen=True)
class Field:
    """unrelated: the encoder's cosine of a picture and a sentence that is not about it.

    taught: whether it has learned from so many captioned pictures that the sentences need not fit.
    """

    matcher: EmbeddingMatcher
    unrelated: float
    calibration: Calibration | None
    expansion: Expansion | None
    taught: bool = False

    @cached_property
    def _least_likeness(self) -> float:
        """Well under what nearly every training image has to the nearest other one."""
        assert self.expansion
        keys = self.expansion.keys
        nearest = self.expansion.cosines(keys[even_sample(len(keys), _SAMPLE)]).amax(dim=1)
        low, middle = nearest.quantile(torch.tensor([0.05, 0.5]))
        return float(low - 2 * (middle - low)) if low > -1 else SAME_PICTURE

    def __call__(self, seen: ImageFeatures) -> Tensor:
        """(images,): the chance that each is of the field."""
        fit, images = seen.fit(self.matcher), self.expansion if self.calibration else None
        least = LOGIT_SCALE * self.unrelated + (_MARGIN_WITH_IMAGES if images else _MARGIN)
        if self.calibration:  # In some languages, even the right sentences fit less.
            least = min(least, self.calibration.lowest or least)
        else:  # Without training images, a sentence's hubness is its fit to everyday pictures.
            fit = fit - _EVERYDAY_WEIGHT * self.matcher.hubness
        familiarity = fit.topk(min(_BEST, 1 + len(self.matcher) // _SENTENCES_A_SUBJECT), dim=1).values.mean(dim=1)
        needed = torch.full_like(familiarity, least)
        if images:
            needed[(seen.embeddings @ images.keys.T).amax(dim=1) >= self._least_likeness] = -torch.inf
        if not self.taught:  # Being like the training images is no help if no sentence is about those either.
            needed = needed.clamp(min=LOGIT_SCALE * self.unrelated - _MARGIN)
        return ((familiarity - needed) / _SOFTNESS).sigmoid()

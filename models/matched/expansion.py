"""Query expansion: an image is blended with the training images that are very like it, before it retrieves sentences.

Pictures of one species, or one kind of field, differ in pose and light, and their mean has less of either. Everyday
photographs that are only somewhat alike show different things, so those count for next to nothing. Nor does
blending help where like pictures differ in what sentences speak of, as one shirt comes in several colours.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import even_sample
from uncap.models.core.saved import Saved
from uncap.models.matching.base import SAME_PICTURE, Embeddings

_NEAREST = 5
_HALF_ALIKE, _SOFTNESS = 0.66, 0.03
_SAMPLE, _MOST_DIFFERING = 512, 12
_HARDLY_SHARED, _WELL_SHARED = 0.55, 0.8


@dataclass(frozen=True)
class Expansion:
    """images: (n, width), the training images' embeddings. unrelated: the encoder's cosine of unrelated pictures."""

    images: Tensor
    unrelated: float

    @classmethod
    def of(cls, embeddings: Embeddings) -> Expansion | None:
        unrelated = float(embeddings.typical.square().sum())
        return cls(embeddings.images.half(), unrelated) if len(embeddings.images) and unrelated < 1 else None

    def saved(self) -> Saved:
        return Saved({"unrelated": self.unrelated}, {"images": self.images})

    @classmethod
    def restored(cls, saved: Saved) -> Expansion:
        return cls(saved.tensors["images"], saved.document["unrelated"])

    @cached_property
    def keys(self) -> Tensor:
        return self.images.float()

    def __call__(self, own: Tensor, weight: float) -> Tensor:
        """(images, width) embeddings, blended. A blank picture's stay zeros.

        Each like image counts for up to `weight` of the image itself. A training image is not like itself.
        """
        nearest, weights = self._like(own)
        others = functional.embedding_bag(nearest, self.keys, mode="sum", per_sample_weights=weight * weights)
        return functional.normalize(own + others) * own.any(dim=1, keepdim=True)

    def cosines(self, own: Tensor) -> Tensor:
        """(images, training images); -1 for the picture itself."""
        cosines = own @ self.keys.T
        return cosines.masked_fill_(cosines > SAME_PICTURE, -1)

    def _like(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """(images, k) numbers of the nearest training images, and how far each is very like, from 0 to 1."""
        best = self.cosines(own).topk(min(_NEAREST, len(self.images)), dim=1)
        likeness = (best.values - self.unrelated) / (1 - self.unrelated)
        return best.indices, ((likeness - _HALF_ALIKE) / _SOFTNESS).sigmoid()

    def worth(self, directions: Tensor) -> float:
        """From 0 to 1: how far like images share the words in which they differ most. `directions`: (width, words)."""
        along, sample = self.keys @ directions, even_sample(len(self.keys), _SAMPLE)
        nearest, weights = (part[:, 0] for part in self._like(self.keys[sample]))
        within = weights @ (along[sample] - along[nearest]).square() / (2 * weights.sum().clamp(min=1e-6))
        differing = within.topk(min(_MOST_DIFFERING, len(within)))
        shared = 1 - differing.values.sum() / along[:, differing.indices].var(dim=0, correction=0).sum().clamp(min=1e-9)
        return float(((shared - _HARDLY_SHARED) / (_WELL_SHARED - _HARDLY_SHARED)).clamp(0, 1))

"""The matcher: how well does this sentence fit this image?"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from uncap.models.core.config import Config
from uncap.models.text.corpus import Corpus
from uncap.models.vision.base import Features
from uncap.models.vision.regions import Regions

if TYPE_CHECKING:
    from uncap.models.detected.by_terms.matcher import FoundTerms
    from uncap.models.detected.grounding import Grounding
    from uncap.models.detected.scoring import TermScores
    from uncap.models.matched.matcher import EmbeddingMatcher

Need = Literal["embeddings", "terms"]
"""embeddings: an encoder's, of the sentences and of any images. terms: the corpus's, in a detector's regions."""

SAME_PICTURE = 0.999
"""From this cosine on, two embeddings are of one picture."""


class MatchingConfig(Config):
    by: str = "terms"
    """How a sentence is compared with an image: by `embeddings` or `terms`. See commands.md for the choice."""
    images: int = Field(default=4096, ge=0)
    """The most training images that matching by embeddings learns from; 0 learns from the sentences alone."""
    embedded: int | None = Field(default=3000, ge=100)
    """How many sentences pass through the encoder at least; a student predicts the others' embeddings. null for all."""
    explained: float = Field(default=0.5, ge=0, le=1)
    """More do, unless from two thirds of those the student explains this share of held-out embeddings' variance."""
    tolerance: float | None = Field(default=0.22, gt=0)
    """More do, unless it also comes this near to those embeddings, whose length is 1; null for any distance."""
    growth: int = Field(default=8, ge=2)
    """At most this many times `matching.embedded` sentences pass through the encoder."""
    term_weight: float = Field(default=0.2, ge=0)
    """Read only by runs and bundles that were stored with `matching.by=both`: the weight of their fit by terms."""


@dataclass(frozen=True)
class Embeddings:
    """Of unit length: (sentences, width), and (images, width) for a sample of the training images, or for none.

    partners: (sentences,), the row of the image that a file of pairs gave it; otherwise -1.
    places:   (images,), each one's place among all the training images.
    typical:  (width,), the mean embedding of pictures of no particular field.
    """

    sentences: Tensor
    images: Tensor
    partners: Tensor
    places: Tensor
    typical: Tensor

    def take(self, sentences: Sequence[int]) -> Embeddings:
        return replace(self, sentences=self.sentences[sentences], partners=self.partners[sentences])


@dataclass(frozen=True)
class MatchingInputs:
    """A corpus and its training images. `terms` and `embeddings` are there if the method needs them."""

    config: MatchingConfig
    corpus: Corpus
    terms: FoundTerms | None
    embeddings: Embeddings | None


class ImageFeatures:
    """A batch of images. Each thing is worked out when it is first asked for.

    bias: (images, sentences), what is added to each sentence's fit in retrieval, for what the user knows and wants.
    """

    def __init__(self, features: Features, grounding: Grounding | None, bias: Tensor | None = None) -> None:
        self.features, self.grounding, self.bias = features, grounding, bias
        self._fitted: tuple[Matcher, Tensor] | None = None

    @classmethod
    def embedded(cls, embeddings: Tensor) -> ImageFeatures:
        return cls({"encoder": embeddings}, None)

    @cached_property
    def terms(self) -> TermScores:
        regions = self.features["detector"]
        assert self.grounding is not None and isinstance(regions, Regions)
        return self.grounding.sight(regions.to(torch.float32))

    @cached_property
    def embeddings(self) -> Tensor:
        """(images, width); zeros for a blank picture."""
        embeddings = self.features["encoder"]
        assert isinstance(embeddings, Tensor)
        return embeddings.float()

    @cached_property
    def visible(self) -> list[bool]:
        """Whether anything shows in each image."""
        first = next(iter(self.features.values()))
        return (first.mask if isinstance(first, Regions) else first).any(dim=1).tolist()

    def fit(self, matcher: Matcher) -> Tensor:
        if self._fitted is None or self._fitted[0] is not matcher:
            self._fitted = matcher, matcher.fit(self)
        return self._fitted[1]


class Matcher(ABC):
    """Some sentences of a corpus, ready to be compared with images."""

    needs: ClassVar[frozenset[Need]]
    hubness: Tensor
    """(sentences,): how far each one tends to fit any image, in the units of the fit."""

    @classmethod
    def usable(cls, inputs: MatchingInputs) -> Tensor:
        """The mask of the sentences that it can judge."""
        return torch.ones(len(inputs.corpus), dtype=torch.bool)

    @classmethod
    @abstractmethod
    def of(cls, inputs: MatchingInputs, sentences: Tensor) -> Self:
        """For the sentences of these numbers."""

    @classmethod
    @abstractmethod
    def from_tensors(cls, tensors: dict[str, Tensor], grounding: Grounding | None) -> Self: ...

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def fit(self, seen: ImageFeatures) -> Tensor:
        """(images, sentences)."""

    def familiarity(self, seen: ImageFeatures, fit: Tensor) -> Tensor:
        """(images,): the higher, the more an image is like what the sentences describe."""
        return fit.amax(dim=1)

    @property
    def by_embeddings(self) -> EmbeddingMatcher | None:
        """The part of it that compares embeddings, if it has one."""
        return None

    def mean_embedding(self, sentences: Tensor, weights: Tensor) -> Tensor:
        """(n, k) numbers and weights -> (n, width), less the corpus's mean. For a matcher that needs embeddings."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.hubness)

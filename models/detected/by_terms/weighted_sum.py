"""Matching by embeddings and by terms together, for the runs and bundles that were stored with `matching.by=both`."""

from __future__ import annotations

import torch
from torch import Tensor

from uncap.models.detected.by_terms.matcher import TermMatcher
from uncap.models.detected.grounding import Grounding
from uncap.models.matched.matcher import EmbeddingMatcher
from uncap.models.matching.base import ImageFeatures, Matcher, MatchingInputs


class WeightedSum(Matcher):
    needs = EmbeddingMatcher.needs | TermMatcher.needs

    def __init__(self, embeddings: EmbeddingMatcher, terms: TermMatcher, weight: Tensor) -> None:
        self._embeddings, self._terms, self._weight = embeddings, terms, weight
        self.hubness = embeddings.hubness + weight * terms.hubness

    @classmethod
    def of(cls, inputs: MatchingInputs, sentences: Tensor) -> WeightedSum:
        weight = torch.tensor(inputs.config.term_weight)
        return cls(EmbeddingMatcher.of(inputs, sentences), TermMatcher.of(inputs, sentences), weight)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], grounding: Grounding | None) -> WeightedSum:
        embeddings = EmbeddingMatcher.from_tensors(tensors, grounding)
        return cls(embeddings, TermMatcher.from_tensors(tensors, grounding), tensors["term_weight"])

    def tensors(self) -> dict[str, Tensor]:
        return self._embeddings.tensors() | self._terms.tensors() | {"term_weight": self._weight}

    def fit(self, seen: ImageFeatures) -> Tensor:
        return self._embeddings.fit(seen) + self._weight * self._terms.fit(seen)

    def familiarity(self, seen: ImageFeatures, fit: Tensor) -> Tensor:
        return self._embeddings.familiarity(seen, self._embeddings.fit(seen))

    @property
    def by_embeddings(self) -> EmbeddingMatcher:
        return self._embeddings

    def mean_embedding(self, sentences: Tensor, weights: Tensor) -> Tensor:
        return self._embeddings.mean_embedding(sentences, weights)

"""How well sentences fit images, judged by their terms alone, and the consensus of the sentences that fit best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from uncap.models.config import Config
from uncap.models.decoding import Beam
from uncap.models.grounding import Grounding
from uncap.models.metrics.cider import Cider
from uncap.models.ragged import Ragged
from uncap.models.text.vocabulary import PAD

_FREQUENCY_POWER = 0.0


class RerankingConfig(Config):
    sentences: int = Field(0, ge=0)
    """The most corpus sentences that the bundle keeps, word for word, to rerank beams with; 0 keeps none."""
    neighbours: int = Field(80, ge=1)
    """How many of them are retrieved for an image."""
    weight: float = Field(2.0, ge=0)
    """How much a beam's CIDEr against those adds to its score."""


class TermIndex:
    """Sentences as unit vectors over terms, in which the terms that the corpus uses most weigh most."""

    def __init__(self, mentions: Ragged, grounding: Grounding) -> None:
        self._mentions = mentions.keep(grounding.usable[mentions.values])
        weights, owners = grounding.shares[self._mentions.values] ** _FREQUENCY_POWER, self._mentions.owners()
        self._weights = weights / torch.zeros(len(mentions)).index_add_(0, owners, weights.square()).sqrt()[owners]
        self.scorable = self._mentions.lengths() > 0

    def fit(self, evidence: Tensor) -> Tensor:
        """(images, terms) evidence -> (sentences, images)."""
        terms, starts = self._mentions.values, self._mentions.offsets[:-1]
        table = evidence.T.contiguous()
        return functional.embedding_bag(terms, table, starts, mode="sum", per_sample_weights=self._weights)


@dataclass(frozen=True)
class Consensus:
    """Some sentences, which stand in for an image's references wherever they fit it best."""

    tokens: Ragged
    mentions: Ragged
    grounding: Grounding

    @classmethod
    def of(cls, tokens: Ragged, mentions: Ragged, grounding: Grounding, limit: int) -> Consensus:
        """Keeps an even sample of the sentences that name a term."""
        scorable = TermIndex(mentions, grounding).scorable.nonzero()[:, 0]
        kept = scorable[torch.randperm(len(scorable), generator=torch.Generator().manual_seed(0))[:limit]].sort().values
        return cls(tokens.take(kept), mentions.take(kept), grounding)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], grounding: Grounding) -> Consensus:
        return cls(Ragged.from_tensors(tensors, "tokens"), Ragged.from_tensors(tensors, "mentions"), grounding)

    def tensors(self) -> dict[str, Tensor]:
        return self.tokens.tensors("tokens") | self.mentions.tensors("mentions")

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _index(self) -> TermIndex:
        return TermIndex(self.mentions, self.grounding)

    @cached_property
    def _cider(self) -> Cider:
        return Cider.of(self.tokens.padded(PAD)[0][:, None])

    def neighbours(self, evidence: Tensor, count: int) -> Tensor:
        """(images, terms) evidence -> (images, count) numbers of sentences. A small set gives fewer."""
        count = min(count, 1 + len(self) // 20)
        return self._index.fit(evidence).T.topk(count, dim=1).indices

    def agreement(self, candidates: Sequence[Sequence[int]], neighbours: Tensor) -> Tensor:
        """Each candidate's CIDEr, with one image's neighbours as the references."""
        ours, theirs = Ragged.of(candidates).padded(PAD)[0], self.tokens.take(neighbours).padded(PAD)[0]
        return self._cider(ours[:, None], theirs[None]).mean(dim=1)

    def rerank(self, beams: Sequence[Sequence[Beam]], evidence: Tensor, config: RerankingConfig) -> list[list[Beam]]:
        reranked = []
        for found, neighbours in zip(beams, self.neighbours(evidence, config.neighbours), strict=True):
            gains = self.agreement([beam.tokens for beam in found], neighbours).tolist()
            scored = [Beam(b.tokens, b.score + config.weight * gain) for b, gain in zip(found, gains, strict=True)]
            reranked.append(sorted(scored, key=lambda beam: -beam.score))
        return reranked

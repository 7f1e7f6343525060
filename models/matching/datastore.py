"""How well sentences fit images, judged by their terms alone, and the consensus of the sentences that fit best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from uncap.models.core.config import Config
from uncap.models.core.ragged import Ragged
from uncap.models.decoding.search import Beam
from uncap.models.matching.correction import Correction
from uncap.models.matching.grounding import Grounding
from uncap.models.metrics.cider import Cider
from uncap.models.text.vocabulary import PAD, UNKNOWN

_HUB_SHARE = 0.01
_SMOOTHING = 0.05  # Uses a sentence, added to both rates, so that one stray neighbour says little.


class RerankingConfig(Config):
    sentences: int = Field(default=0, ge=0)
    """The most corpus sentences that the bundle keeps, word for word, to guide and rerank beams with; 0 keeps none."""
    neighbours: int = Field(default=50, ge=1)
    """How many of them are retrieved for an image."""
    guidance: float = Field(default=0.7, ge=0)
    """In the search, a word gains this times the log of how much more those use it than the corpus does."""
    weight: float = Field(default=3.0, ge=0)
    """How much a beam's CIDEr against those adds to its score."""
    hub_weight: float = Field(default=0.5, ge=0)
    """A sentence is marked down by this share of its fit to its best training images, or a few would fit them all."""


class TermIndex:
    """Sentences as unit vectors over their terms."""

    def __init__(self, mentions: Ragged, usable: Tensor) -> None:
        """`usable` is the mask of the terms that count."""
        self._mentions, self._usable = mentions.keep(usable[mentions.values]), usable
        self._weights = self._mentions.lengths()[self._mentions.owners()] ** -0.5
        self.scorable = self._mentions.lengths() > 0

    def __len__(self) -> int:
        return len(self._mentions)

    def take(self, sentences: Tensor) -> TermIndex:
        return TermIndex(self._mentions.take(sentences), self._usable)

    def means(self, groups: Tensor) -> Tensor:
        """Each sentence's group -> (groups, terms), the mean sentence of each."""
        sizes = torch.bincount(groups)
        places = (groups[self._mentions.owners()], self._mentions.values)
        return torch.zeros(len(sizes), len(self._usable)).index_put_(places, self._weights, True) / sizes[:, None]

    def fit(self, term_scores: Tensor) -> Tensor:
        """(images, terms) evidence -> (sentences, images)."""
        return self._sum(self._mentions.values, term_scores.T.contiguous())

    def fit_some(self, table: Tensor, images: Tensor) -> Tensor:
        """The same for some of the images of a (terms, images) table."""
        terms, places = self._mentions.values.unique(return_inverse=True)
        return self._sum(places, table[terms[:, None], images])

    def _sum(self, terms: Tensor, table: Tensor) -> Tensor:
        starts = self._mentions.offsets[:-1]
        return functional.embedding_bag(terms, table, starts, mode="sum", per_sample_weights=self._weights)


@dataclass(frozen=True)
class SentenceDatastore:
    """Some sentences, which stand in for an image's references wherever they fit it best.

    hubness: (sentences,), each one's mean fit to the hundredth of the training images that it fits best.
    """

    tokens: Ragged
    mentions: Ragged
    hubness: Tensor
    correction: Correction
    grounding: Grounding

    @classmethod
    def of(
        cls,
        tokens: Ragged,
        mentions: Ragged,
        grounding: Grounding,
        term_scores: Tensor,
        correction: Correction,
        limit: int,
    ) -> SentenceDatastore:
        """Keeps an even sample of the sentences that name a term. `term_scores` is that of some training images."""
        scorable = TermIndex(mentions, grounding.usable).scorable.nonzero()[:, 0]
        kept = scorable[torch.randperm(len(scorable), generator=torch.Generator().manual_seed(0))[:limit]].sort().values
        best, term_scores = max(1, round(_HUB_SHARE * len(term_scores))), correction(term_scores)
        fits = (TermIndex(mentions.take(part), grounding.usable).fit(term_scores) for part in kept.split(4096))
        hubness = torch.cat([fit.topk(best, dim=1).values.mean(dim=1) for fit in fits])
        return cls(tokens.take(kept), mentions.take(kept), hubness, correction, grounding)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], grounding: Grounding) -> SentenceDatastore:
        tokens, mentions = (Ragged.from_tensors(tensors, name) for name in ("tokens", "mentions"))
        return cls(tokens, mentions, tensors["hubness"], Correction.from_tensors(tensors), grounding)

    def tensors(self) -> dict[str, Tensor]:
        sentences = self.tokens.tensors("tokens") | self.mentions.tensors("mentions") | {"hubness": self.hubness}
        return sentences | self.correction.tensors()

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _index(self) -> TermIndex:
        return TermIndex(self.mentions, self.grounding.usable)

    @cached_property
    def _cider(self) -> Cider:
        return Cider.of(self.tokens.padded(PAD)[0][:, None])

    def neighbours(self, term_scores: Tensor, config: RerankingConfig) -> Tensor:
        """(images, terms) evidence -> (images, neighbours) numbers of sentences. A small set gives fewer."""
        count, fit = min(config.neighbours, 1 + len(self) // 20), self._index.fit(self.correction(term_scores))
        return (fit.T - config.hub_weight * self.hubness).topk(count, dim=1).indices

    def logit_bias(self, neighbours: Tensor, vocabulary: int, config: RerankingConfig) -> Tensor:
        """(images, neighbours) -> (images, vocabulary), to add to the logits. It brings in words that no training
        image showed, which the captioner alone would never write.
        """
        near, (images, count) = self.tokens.take(neighbours.flatten()), neighbours.shape
        uses = torch.bincount(near.owners() // count * vocabulary + near.values, minlength=images * vocabulary)
        usual = torch.bincount(self.tokens.values, minlength=vocabulary) / len(self)
        lift = ((uses.view(images, vocabulary) / count + _SMOOTHING) / (usual + _SMOOTHING)).log()
        lift[:, UNKNOWN] = 0
        return config.guidance * lift

    def agreement(self, candidates: Sequence[Sequence[int]], neighbours: Tensor) -> Tensor:
        """Each candidate's CIDEr, with one image's neighbours as the references."""
        ours, theirs = Ragged.of(candidates).padded(PAD)[0], self.tokens.take(neighbours).padded(PAD)[0]
        return self._cider(ours[:, None], theirs[None]).mean(dim=1)

    def rerank(self, beams: Sequence[Sequence[Beam]], near: Tensor, config: RerankingConfig) -> list[list[Beam]]:
        reranked = []
        for found, neighbours in zip(beams, near, strict=True):
            gains = self.agreement([beam.tokens for beam in found], neighbours).tolist()
            scored = [Beam(b.tokens, b.score + config.weight * gain) for b, gain in zip(found, gains, strict=True)]
            reranked.append(sorted(scored, key=lambda beam: -beam.score))
        return reranked

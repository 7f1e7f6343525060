"""CIDEr-D between each image's candidates and its nearest sentences, for a whole batch of images at once.

CIDEr clips an n-gram's count to the lesser of two. Here the second "a dog" of a sentence is a feature of its own, so
the clipping is an ordinary product of sparse vectors, and those of the datastore are worked out once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import Ragged
from uncap.models.metrics.cider import ORDERS, Cider, grams_of, length_penalty

_SUPPORTED = 0.1


def discounted(totals: Tensor, squares: Tensor, discount: float) -> Tensor:
    """The share of each n-gram's weight that counts, from the sums of its holders' weights and of their squares.

    A search picks the n-grams that are overrated by chance, and those are the ones that few sentences hold. So each
    loses this many holders, as in absolute discounting.
    """
    return (1 - discount * squares / totals.square().clamp(min=1e-20)).clamp(min=0)


@dataclass(frozen=True)
class _Grams:
    """distinct: the n-grams of some sentences, sorted. The rest have an entry for each use of one, by sentence.

    kinds: its place in `distinct`. counts: how often its sentence has it. repeats: how many of those came before.
    """

    distinct: Tensor
    owners: Tensor
    orders: Tensor
    kinds: Tensor
    counts: Tensor
    repeats: Tensor

    @classmethod
    def of(cls, words: Ragged) -> _Grams:
        owners = words.owners()
        left = words.offsets[1:][owners] - torch.arange(len(owners))
        places, orders = (left[:, None] > torch.arange(ORDERS)).nonzero(as_tuple=True)
        distinct, kinds = grams_of(words.values)[orders, places].unique(return_inverse=True)
        uses, order = (owners[places] * len(distinct) + kinds).sort()
        _, same, counts = uses.unique_consecutive(return_inverse=True, return_counts=True)
        repeats = torch.arange(len(uses)) - (counts.cumsum(0) - counts)[same]
        return cls(distinct, owners[places], orders[order], kinds[order], counts[same], repeats)

    def norms(self, weights: Tensor) -> Tensor:
        """For each entry, the root of the sum of these weights over its sentence's n-grams of its order."""
        groups = self.owners * ORDERS + self.orders
        return torch.bincount(groups, weights).sqrt().clamp(min=1e-12)[groups]


class Votes(NamedTuple):
    """cider: (images, candidates, neighbours).
    unsupported: (images, candidates), how many of each one's words the neighbours hardly hold, as invented objects.
    """

    cider: Tensor
    unsupported: Tensor


class Consensus:
    """For the words of a datastore's sentences, each of which is a document."""

    def __init__(self, sentences: Ragged) -> None:
        grams, self._lengths = _Grams.of(sentences), sentences.lengths()
        holders = torch.bincount(grams.kinds[grams.repeats == 0])
        self.cider = Cider(grams.distinct, math.log(len(sentences)) - holders.double().log(), len(sentences))
        self._most = torch.zeros_like(grams.distinct).scatter_reduce_(0, grams.kinds, grams.counts, "amax")
        self._first = self._most.cumsum(0) - self._most
        weights = grams.counts * self.cider.rarity[grams.kinds].square()
        self._values = (weights / grams.norms(weights)).float()
        sizes = torch.bincount(grams.owners, minlength=len(sentences))
        self._features = Ragged.with_lengths(self._first[grams.kinds] + grams.repeats, sizes)

    def __call__(self, candidates: Ragged, neighbours: Tensor, weights: Tensor, discount: float = 0) -> Votes:
        """As many candidates for each image, of which some may be empty, and (images, k) numbers and weights."""
        (images, k), grams = neighbours.shape, _Grams.of(candidates)
        each = len(candidates) // images
        kinds, known, rarity = (found[grams.kinds] for found in self.cider.look_up(grams.distinct))
        norms = grams.norms(grams.counts * rarity.square())
        shared = known & (grams.repeats < self._most[kinds])

        # Only the candidates' features matter. Each has a row for each image that has it, and row 0 takes the rest.
        features, slots = (self._first[kinds] + grams.repeats)[shared].unique(return_inverse=True)
        slot_of = torch.zeros(int(self._most.sum()), dtype=torch.int32)
        slot_of[features] = torch.arange(1, len(features) + 1, dtype=torch.int32)
        owners, stride = grams.owners[shared], len(features) + 1
        cells, rows = (owners // each * stride + slots + 1).unique(return_inverse=True)
        row_of = torch.zeros(images * stride, dtype=torch.long)
        row_of[cells] = torch.arange(1, len(cells) + 1)
        table = torch.zeros(len(cells) + 1, each)
        table[rows + 1, owners % each] = 1 / norms[shared].float()

        places = self._features.places(neighbours.flatten())
        starts = torch.arange(0, images * stride, stride).repeat_interleave(places.offsets[::k].diff())
        theirs = row_of.index_select(0, starts + slot_of.index_select(0, self._features.values[places.values]))
        each_use = weights.flatten().repeat_interleave(places.lengths())
        held, squares = (torch.bincount(theirs, some, len(table)) for some in (each_use, each_use.square()))
        table *= discounted(held, squares, discount)[:, None]
        values = self._values.index_select(0, places.values)
        overlap = functional.embedding_bag(theirs, table, places.offsets[:-1], mode="sum", per_sample_weights=values)
        gaps = candidates.lengths().view(images, each, 1) - self._lengths[neighbours][:, None]
        cider = 10 / ORDERS * overlap.view(images, k, each).mT * length_penalty(gaps)

        shares = torch.zeros(len(shared)).masked_scatter_(shared, held[rows + 1])
        lacking = (1 - shares / _SUPPORTED).clamp(min=0) * ((grams.orders == 0) & (grams.repeats == 0))
        return Votes(cider, torch.bincount(grams.owners, lacking, minlength=len(candidates)).view(images, each))

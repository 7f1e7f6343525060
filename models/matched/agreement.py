"""A guide that leads a beam search towards the wording of an image's nearest sentences.

The choice among finished captions goes by their CIDEr against those sentences. Left to itself, the search offers only
the likeliest captions, which say least. So at each step, a beam also gains what the next token adds to that CIDEr,
reckoned over tokens, as if the rest of the caption were as heavy as the rest of those sentences.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import Ragged
from uncap.models.matching.datastore import Neighbours
from uncap.models.metrics.cider import ORDERS
from uncap.models.search.consensus import discounted
from uncap.models.search.shortlist import Shortlist
from uncap.models.text.vocabulary import END

_REST = 0.7  # A caption has fewer rare words than a person's sentence.
_LAST = torch.tensor([torch.iinfo(torch.long).max])


def _numbers(images: Tensor, runs: Tensor, base: int) -> Tensor:
    """(...) places of images and (..., length) tokens -> a number for each. Runs of one start lie side by side."""
    for tokens in runs.unbind(-1):
        images = images * base + tokens
    return images


class _Order(NamedTuple):
    """A corpus's runs of one length.

    runs: (n, length), the distinct ones. weights: (n,), their squared rarity.
    held: sentence -> its distinct runs. norms: (sentences,), the root of the sum of their weights.
    """

    runs: Tensor
    weights: Tensor
    held: Ragged
    norms: Tensor

    @classmethod
    def of(cls, sentences: Ragged, length: int, base: int) -> _Order:
        owners = sentences.owners()
        inside = torch.arange(len(owners)) + length <= sentences.offsets[1:][owners]
        runs, owners = functional.pad(sentences.values, (0, length - 1)).unfold(0, length, 1)[inside], owners[inside]
        distinct, numbers = _numbers(torch.tensor(0), runs, base).unique(return_inverse=True)
        size = max(1, len(distinct))
        cells = (owners * size + numbers).unique()
        held = Ragged.with_lengths(cells % size, (cells // size).bincount(minlength=len(sentences)))
        weights = (len(sentences) / held.values.bincount()).log().square()
        norms = torch.zeros(len(sentences)).index_add_(0, cells // size, weights[held.values]).sqrt().clamp(min=1e-6)
        return cls(runs.new_empty(len(distinct), length).index_put_((numbers,), runs), weights, held, norms)


class _Expected(NamedTuple):
    """The runs of one length in a batch's nearest sentences, sorted by `numbers`, which end in one that is no run's.

    overlaps: what each adds to the product of a caption with those sentences. usual: (images,), their squared norm.
    """

    numbers: Tensor
    last_tokens: Tensor
    weights: Tensor
    overlaps: Tensor
    usual: Tensor

    @classmethod
    def of(cls, order: _Order, near: Neighbours, base: int, discount: float) -> _Expected:
        held, norms = order.held.take(near.sentences.flatten()), order.norms[near.sentences]
        owners = held.owners()
        numbers = _numbers(owners // near.sentences.shape[1], order.runs[held.values], base)
        numbers, places = torch.cat([numbers, _LAST]).unique(return_inverse=True)
        cells, zeros = (places[:-1],), torch.zeros(len(numbers))
        weights = zeros.index_put(cells, order.weights[held.values])
        shares = zeros.index_put(cells, (near.weights / norms).flatten()[owners], accumulate=True)
        totals, squares = (zeros.index_put(cells, near.weights.flatten()[owners] ** n, True) for n in (1, 2))
        shares *= discounted(totals, squares, discount)
        last_tokens = zeros.long().index_put_(cells, order.runs[held.values, -1])
        return cls(numbers, last_tokens, weights, weights * shares, (norms.square() * near.weights).sum(dim=1))


class Agreement:
    """For the tokens of a datastore's sentences."""

    def __init__(self, sentences: Ragged, vocabulary: int) -> None:
        self._base, self._lengths = vocabulary | 1, sentences.lengths()
        self._orders = [_Order.of(sentences, length, self._base) for length in range(1, ORDERS + 1)]

    def guide(self, near: Neighbours, weight: float, discount: float = 0) -> AgreementGuide:
        expected = [_Expected.of(order, near, self._base, discount) for order in self._orders]
        lengths = (self._lengths[near.sentences] * near.weights).sum(dim=1)
        return AgreementGuide(expected, lengths, self._base, math.log(len(self._lengths)) ** 2, weight * 10 / ORDERS)


@dataclass(frozen=True)
class AgreementGuide:
    """lengths: (images,), the mean of the nearest sentences'. unknown: the weight of a run that none of those has."""

    expected: list[_Expected]
    lengths: Tensor
    base: int
    unknown: float
    weight: float

    def gains(self, tokens: Tensor, among: Shortlist, images: Tensor) -> Tensor:
        """(images, beams, so far) tokens -> (images, beams, shortlist), what each next one adds. All on the CPU."""
        count, beams, written = tokens.shape
        gains = torch.zeros(count * beams, among.tokens.shape[1])
        tokens, images = functional.pad(tokens, (0, 1)).flatten(0, 1), images.repeat_interleave(beams)
        left = (1 - torch.tensor([[written], [written + 1]]) / self.lengths[images]).clamp(min=0)
        for length, expected in enumerate(self.expected[: written + 1], 1):
            numbers = _numbers(images[:, None], tokens.unfold(1, length, 1), self.base)
            said, start = numbers[:, :-1].contiguous(), numbers[:, -1].contiguous()
            places = torch.searchsorted(expected.numbers, said)
            known, first = expected.numbers[places] == said, ~(said[..., None] == said[:, None]).tril(-1).any(dim=2)
            overlap = (expected.overlaps[places] * (known & first)).sum(dim=1)
            squares = torch.where(known, expected.weights[places], self.unknown).sum(dim=1)
            before, after = squares + _REST * expected.usual[images] * left + 1e-3
            otherwise = overlap / (after + self.unknown).sqrt()
            gains += (otherwise - overlap / before.sqrt())[:, None]

            starts, stops = (torch.searchsorted(expected.numbers, start + step) for step in (0, self.base))
            following = Ragged.with_lengths(starts, stops - starts)
            rows, shifts = following.owners(), starts - following.offsets[:-1]
            next_runs = shifts.index_select(0, rows).add_(torch.arange(len(rows)))
            weights, overlaps = (each.index_select(0, next_runs) for each in (expected.weights, expected.overlaps))
            # A run that comes twice adds nothing to the product, and its weight counts four times in the norm.
            again = (places - shifts[:, None])[known & (places >= starts[:, None]) & (places < stops[:, None])].unique()
            weights[again], overlaps[again] = 3 * weights[again], 0
            better = overlaps.add_(overlap.index_select(0, rows)).div_(
                weights.add_(after.index_select(0, rows)).sqrt_()
            )
            tokens_of = (torch.arange(len(gains)) // beams * among.places.shape[1]).index_select(0, rows)
            columns = among.places.take(tokens_of.add_(expected.last_tokens.index_select(0, next_runs)))
            cells = columns.add_(rows, alpha=gains.shape[1])
            gains.view(-1).index_add_(0, cells, better.sub_(otherwise.index_select(0, rows)))
        gains[:, END] = 0
        return self.weight * gains.view(count, beams, -1)

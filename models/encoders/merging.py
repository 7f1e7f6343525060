"""Merging like tokens, so that the later layers have fewer to work on (after Bolya et al., Token Merging)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_COMPARED = 256
"""The states are turned at random, so distances in this many channels stand for those in all."""


def groups(points: Tensor, weights: Tensor, count: int) -> Tensor:
    """(..., n, width) points and their (..., n) weights -> which of `count` groups each is in.

    Joining two points costs what that adds to the weighted variance (Ward). Those that would cost most to join to any
    heavier one found a group each, and the others go where they cost least.
    """
    squares, lightness = points.square().sum(dim=-1, keepdim=True), weights.reciprocal()[..., None]
    costs = (points @ points.mT).mul_(-2).add_(squares).add_(squares.mT).div_(lightness + lightness.mT)
    ranks = weights.argsort(stable=True).argsort()[..., None]
    founders = costs.masked_fill(ranks >= ranks.mT, torch.inf).amin(dim=-1).topk(count).indices
    nearest = costs.take_along_dim(founders[..., None, :], dim=-1).argmin(dim=-1)
    return nearest.scatter_(-1, founders, torch.arange(count).expand_as(founders))


@dataclass(frozen=True)
class Merging(ABC):
    """kept: the layers that merge, between their attention and their MLP, and how many tokens each one keeps."""

    kept: Mapping[int, int]
    norm: Callable[[Tensor], Tensor]

    @abstractmethod
    def __call__(self, layer: int, states: Tensor, sizes: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, n, width) states on the CPU, and how many tokens each stands for -> fewer of both.

        parts: the layer's (3, batch, heads, n, each) queries, keys and values.
        """


@dataclass(frozen=True)
class PatchMerging(Merging):
    """pooling: from normed states and their sizes, the (batch, heads, n) weights that the tower's head gives them."""

    pooling: Callable[[Tensor, Tensor], Tensor]

    def _of_one(self, states: Tensor, sizes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        normed = self.norm(states)
        # These weights only hint at what the layers to come will attend to, so they are tempered by the sizes.
        weights = (self.pooling(normed[None], sizes[None])[0].mean(dim=0).clamp_(min=1e-12) * sizes).sqrt_()
        # A few tokens are far longer than the rest, and would swamp any that they were merged with.
        lengths = states.norm(dim=1, keepdim=True).clamp_(min=1e-12).log_() * _COMPARED**0.5
        group = groups(torch.cat([normed[:, :_COMPARED], lengths], dim=1), weights, count)
        totals = sizes.new_zeros(count).index_add_(0, group, sizes)
        sums = states.new_zeros(count, states.shape[1]).index_add_(0, group, states * sizes[:, None])
        return sums.div_(totals[:, None]), totals

    def __call__(self, layer: int, states: Tensor, sizes: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        means, totals = zip(
            *(self._of_one(*one, self.kept[layer]) for one in zip(states, sizes, strict=True)), strict=True
        )
        return torch.stack(means), torch.stack(totals)


class SentenceMerging(Merging):
    """The last token stays last and alone, since the sentence is read there.

    A token counts by the attention that it gets. Long ones count less: they draw attention, but are much the same in
    every sentence, and the layers to come change them little.
    """

    def __call__(self, layer: int, states: Tensor, sizes: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        count, (query, key) = self.kept[layer], parts[:2].contiguous()
        scores = (query @ key.mT).float().mul_(query.shape[-1] ** -0.5).add_(sizes.log()[:, None, None])
        attention = (scores.softmax(dim=3).mean(dim=1) * sizes[..., None]).sum(dim=1).clamp_(min=1e-9) ** 0.75
        lengths = states.norm(dim=2).clamp_(min=1e-12)
        points = states[:, :-1, :_COMPARED] / lengths[:, :-1, None]
        group = functional.pad(groups(points, (attention / lengths.sqrt())[:, :-1], count - 1), (0, 1), value=count - 1)
        members = functional.one_hot(group, count).mT
        shares = members * (attention * sizes**0.25 / lengths)[:, None]
        length = (shares * lengths[:, None]).sum(dim=2, keepdim=True) / shares.sum(dim=2, keepdim=True)
        return functional.normalize(shares @ states, dim=2).mul_(length), (members * sizes[:, None]).sum(dim=2)

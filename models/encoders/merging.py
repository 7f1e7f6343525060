"""Merging like tokens, so that the later layers have fewer to work on (after Bolya et al., Token Merging)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_COMPARED = 256
"""The states are turned at random, so distances in this many channels stand for those in all."""


def groups(points: Tensor, weights: Tensor, count: int) -> Tensor:
    """(n, width) points and their (n,) weights -> which of `count` groups each is in.

    Joining two points costs what that adds to the weighted variance (Ward). Those that would cost most to join to any
    heavier one found a group each, and the others go where they cost least.
    """
    squares, lightness = points.square().sum(dim=1), weights.reciprocal()
    costs = torch.addmm(squares[:, None] + squares, points, points.T, alpha=-2).div_(lightness[:, None] + lightness)
    ranks = weights.argsort(stable=True).argsort()
    founders = costs.masked_fill(ranks[:, None] >= ranks, torch.inf).amin(dim=1).topk(count).indices
    return costs[:, founders].argmin(dim=1).index_copy_(0, founders, torch.arange(count))


def attention_received(_: Tensor, sizes: Tensor, parts: Tensor) -> Tensor:
    """(n,) sizes, and a layer's (3, heads, n, each) queries, keys and values -> (heads, n), over all of the queries."""
    query, key = parts[:2].float()
    return sizes @ (query @ key.mT * query.shape[-1] ** -0.5 + sizes.log()).softmax(dim=2)


@dataclass(frozen=True)
class Merging:
    """kept: the layers that merge, between their attention and their MLP, and how many tokens each one keeps.

    attention: from one input's normed states, their sizes and the layer's queries, keys and values, the (heads, n)
               weights that show how much each token matters.
    last_apart: whether the last token stays last and alone, since the result is read there.
    """

    kept: Mapping[int, int]
    norm: Callable[[Tensor], Tensor]
    attention: Callable[[Tensor, Tensor, Tensor], Tensor]
    last_apart: bool = False

    def _of_one(self, states: Tensor, sizes: Tensor, parts: Tensor, count: int) -> tuple[Tensor, Tensor]:
        normed = self.norm(states)
        # These weights only hint at what the layers to come will attend to, so they are tempered by the sizes.
        weights = (self.attention(normed, sizes, parts).mean(dim=0).clamp_(min=1e-12) * sizes).sqrt_()
        # A few tokens are far longer than the rest, and would swamp any that they were merged with.
        lengths = states.norm(dim=1, keepdim=True).clamp_(min=1e-12).log_() * _COMPARED**0.5
        points = torch.cat([normed[:, :_COMPARED], lengths], dim=1)
        if self.last_apart:
            group = functional.pad(groups(points[:-1], weights[:-1], count - 1), (0, 1), value=count - 1)
        else:
            group = groups(points, weights, count)
        totals = sizes.new_zeros(count).index_add_(0, group, sizes)
        sums = states.new_zeros(count, states.shape[1]).index_add_(0, group, states * sizes[:, None])
        return sums.div_(totals[:, None]), totals

    def __call__(self, layer: int, states: Tensor, sizes: Tensor | None, parts: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, n, width) states on the CPU, and how many tokens each stands for -> fewer of both.

        parts: the layer's (3, batch, heads, n, each) queries, keys and values.
        """
        sizes = states.new_ones(states.shape[:2]) if sizes is None else sizes
        each = zip(states, sizes, parts.unbind(1), strict=True)
        means, totals = zip(*(self._of_one(*one, self.kept[layer]) for one in each), strict=True)
        return torch.stack(means), torch.stack(totals)

"""The best few candidates of each of many rows, gathered a part of the store at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged


@dataclass(frozen=True)
class TopK:
    """(rows, k) each, best first. A score of minus infinity marks a place that no candidate took."""

    scores: Tensor
    items: Tensor

    @classmethod
    def of(cls, scores: Tensor, items: Tensor, count: int) -> TopK:
        """(rows, n) scores, and the (rows, n) or (n,) items that they belong to."""
        best = scores.topk(min(count, scores.shape[1]), dim=1)
        return cls(best.values, items.expand_as(scores).gather(1, best.indices))

    @classmethod
    def merged(cls, parts: Iterable[TopK], count: int) -> TopK:
        parts = iter(parts)
        best = next(parts)
        for part in parts:
            best = cls.of(torch.cat([best.scores, part.scores], 1), torch.cat([best.items, part.items], 1), count)
        return best

    @property
    def taken(self) -> Tensor:
        return self.scores > -torch.inf

    def rows(self) -> Ragged:
        return Ragged.where(self.items, self.taken)

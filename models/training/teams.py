"""Two teams of workers, which each learn from whole batches of their own, and then average their weights (local SGD).

Workers that share every batch of a small network spend most of a step on what does not shrink: the update, and the
exchange of gradients. More teams than two would each be left with too few steps.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, distributed

ROUND = 7
"""The steps between two averagings. Each team takes four, since a mean of two steps teaches less than both in a row."""
RATE = 1.8
"""The learning rate is so many times higher, since averaging halves each team's steps."""


def dealt(costs: Sequence[int]) -> tuple[list[int], list[int]]:
    """The places of an even number of batches, half for each team, so that neither waits long for the other."""
    hands: tuple[list[int], list[int]] = [], []
    for place in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        with_room = (hand for hand in hands if len(hand) < len(costs) // 2)
        min(with_room, key=lambda hand: sum(map(costs.__getitem__, hand))).append(place)
    return sorted(hands[0]), sorted(hands[1])


class Teams:
    """number: this worker's team. rank, workers, group: its place in that, how many it has, and their process group."""

    def __init__(self) -> None:
        self.rank, self.number = divmod(distributed.get_rank(), 2)
        members = [list(range(first, distributed.get_world_size(), 2)) for first in range(2)]
        self.workers = len(members[self.number])
        self.group = [distributed.new_group(ranks) for ranks in members][self.number]

    @torch.no_grad()
    def average(self, tensors: Iterable[Tensor]) -> None:
        """Over the two teams, in place. Every worker calls it."""
        own = list(tensors)
        flat = torch.cat([tensor.reshape(-1) for tensor in own]).div_(2 * self.workers)
        distributed.all_reduce(flat)
        for tensor, mean in zip(own, flat.split([tensor.numel() for tensor in own]), strict=True):
            tensor.copy_(mean.view_as(tensor))

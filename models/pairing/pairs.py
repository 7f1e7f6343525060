"""Training pairs: for each sentence, the regions that may stand for it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from uncap.models.ragged import Ragged
from uncap.models.regions import Regions

_LEVELS = ("groups", "pools", "needs")


@dataclass(frozen=True)
class Pairs:
    """A sentence needs some pools, and each time it is used, one group of regions is drawn from each.

    In object mining a pool is a term and a group is one region. Where a sentence is paired with whole images,
    it has one pool, whose groups are those images.

    bank:   (regions,), every region that training can draw.
    origin: (regions,), the place in the store of each region's image.
    groups: group -> regions of the bank.
    pools:  pool -> groups.
    needs:  sentence -> pools, none of them empty. A sentence that needs none is not trained on.
    """

    bank: Regions
    origin: Tensor
    groups: Ragged
    pools: Ragged
    needs: Ragged

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Pairs:
        bank = {key.removeprefix("bank."): value for key, value in tensors.items() if key.startswith("bank.")}
        return cls(Regions(**bank), tensors["origin"], *(Ragged.from_tensors(tensors, name) for name in _LEVELS))

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"bank.{name}": value for name, value in self.bank.tensors().items()} | {"origin": self.origin}
        for name in _LEVELS:
            tensors |= getattr(self, name).tensors(name)
        return tensors

    def draw(self, sentences: Tensor, generator: torch.Generator) -> Ragged:
        """The bank regions that stand for each of the sentences this time."""
        needs = self.needs.take(sentences)
        starts = self.pools.offsets[needs.values]
        sizes = self.pools.offsets[needs.values + 1] - starts
        picks = torch.randint(2**62, sizes.shape, generator=generator) % sizes
        groups = self.groups.take(self.pools.values[starts + picks])
        return Ragged(groups.values, groups.offsets[needs.offsets])

    def regions(self, drawn: Ragged) -> Regions:
        slots, present = drawn.padded()
        return self.bank[slots].keep(present)

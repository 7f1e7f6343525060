"""Linear layers in 8-bit integers on x86 processors, through the oneDNN that torch ships with.

Each row of the input has a scale of its own, so an image's result does not depend on its batch. Weights have seven
bits: processors without VNNI add pairs of products in 16 bits, and eight would overflow there.
"""

import functools
import platform

import torch
from torch import Tensor

from uncap.models.core.private_torch import CHANGED, packed_int8_product

_TOP = 63


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """(out, in) -> whole numbers of that shape, and the (out,) scales."""
    scales = weight.abs().amax(dim=1).clamp(min=1e-12) / _TOP
    return (weight / scales[:, None]).round().to(torch.int8), scales


class Int8Linear:
    def __init__(self, levels: Tensor, scales: Tensor, bias: Tensor) -> None:
        self.multiply = packed_int8_product(levels, scales)
        self._offsets = torch.stack([levels.sum(dim=1, dtype=torch.int32) * scales, bias])

    def __call__(self, rows: Tensor) -> Tensor:
        """(n, in) -> (n, out). The input is overwritten."""
        low = rows.amin(dim=1, keepdim=True)
        step = (rows.amax(dim=1, keepdim=True) - low).div_(255).clamp_(min=1e-12)
        # Through int32, since torch converts floats to bytes one at a time.
        levels = rows.sub_(low - step / 2).mul_(1 / step).to(torch.int32).to(torch.uint8)
        return self.multiply(levels).mul_(step).addmm_(torch.cat([low, torch.ones_like(low)], dim=1), self._offsets)


@functools.cache
def available() -> bool:
    """Whether this build of torch has the kernels, and they give the right answer at the extremes on this processor."""
    if platform.machine().lower() not in ("x86_64", "amd64") or torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        return False
    weight, rows = torch.ones(32, 64), torch.ones(16, 64).triu(1)
    try:
        return torch.allclose(Int8Linear(*quantise(weight), weight[:, 0])(rows.clone()), rows @ weight.T + 1, atol=0.01)
    except CHANGED:
        return False

"""Linear layers in 8-bit integers on x86 processors, through the oneDNN that torch ships with.

No scale is shared out of a batch, so an image's result does not depend on the others. Each step takes as few
calls to torch as it can: between two products the caches are cold, and a call costs more than its arithmetic.
"""

import functools
import math
import platform
from collections.abc import Callable

import torch
from torch import Tensor

from uncap.models.core.private_torch import CHANGED, packed_int8_product

_TOP = 127
_MIDDLE, _BELOW_ZERO = 128, 24
_NORMAL_STEP = 4 / _MIDDLE
_WHOLE = 2.0**23
"""Adding this rounds a float to a whole number, which then lies in its lowest bits."""


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """(out, in) -> whole numbers of that shape, and the (out,) scales.

    Processors without VNNI add the products of two neighbouring weights in 16 bits, so their sum too must fit a byte.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    scales = torch.maximum(weight.abs().amax(dim=1), pairs.abs_().amax(dim=1)).clamp_(min=1e-12) / _TOP
    return (weight / scales[:, None]).round_().to(torch.int8), scales


def _low_bytes(rows: Tensor) -> Tensor:
    """Of floats that have had `_WHOLE` added. torch converts floats to bytes one at a time, and integers many."""
    return rows.view(torch.int32).to(torch.uint8)


def _product(
    levels: Tensor,
    scales: Tensor,
    zero: int,
    bias: Tensor | float,
    activation: str | None = None,
    dtype: torch.dtype = torch.float32,
) -> Callable[[Tensor], Tensor]:
    """With bytes in which the level `zero` stands for 0. What that adds to each sum is taken off the bias."""
    offset = bias - zero * levels.sum(dim=1, dtype=torch.int32) * scales
    return packed_int8_product(levels, scales, offset, activation, dtype)


class Int8Linear:
    """For any rows, each with a scale of its own. Where none has a value below `least`, more levels go to the rest.

    Zero is one of the levels: most of a GELU's outputs are near it, and would all err one way.
    """

    def __init__(self, levels: Tensor, scales: Tensor, bias: Tensor, least: float | None = None) -> None:
        zero = _MIDDLE if least is None else _BELOW_ZERO
        self._signed, self._above, self._bias = least is None, 255 - zero, bias
        self._least_top = 1e-12 if least is None else -least * self._above / zero
        self._zeros = torch.full(levels.shape[1:], _WHOLE + zero)
        self.multiply = _product(levels, scales / self._above, zero, 0)

    def __call__(self, rows: Tensor) -> Tensor:
        """(..., in) -> (..., out) in fp32. The input may be overwritten."""
        rows = rows.float()  # Attention, and a step that was left in floats, give bf16 where the processor has it.
        top = (rows.abs() if self._signed else rows).amax(dim=-1, keepdim=True).clamp_(min=self._least_top)
        sums = self.multiply(_low_bytes(torch.addcdiv(self._zeros, rows, top, value=self._above, out=rows)))
        return sums.mul_(top).add_(self._bias)


class NormedInt8Linear:
    """Divides each row by its root mean square first, which must leave it near the standard normal.

    One scale then serves all rows, so oneDNN can add the bias and activate.
    """

    def __init__(
        self,
        levels: Tensor,
        scales: Tensor,
        bias: Tensor,
        epsilon: float,
        activation: str | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        width = levels.shape[1]
        self._epsilon, self._gain = epsilon * width, math.sqrt(width) / _NORMAL_STEP
        self._zeros = torch.full((width,), _WHOLE + _MIDDLE)
        self._multiply = _product(levels, scales * _NORMAL_STEP, _MIDDLE, bias, activation, dtype)

    def __call__(self, rows: Tensor) -> Tensor:
        """(..., in) -> (..., out)."""
        lengths = torch.linalg.vector_norm(rows, dim=-1, keepdim=True).square_().add_(self._epsilon).sqrt_()
        levels = torch.addcdiv(self._zeros, rows, lengths, value=self._gain).clamp_(_WHOLE, _WHOLE + 255)
        return self._multiply(_low_bytes(levels))


@functools.cache
def available() -> bool:
    """Whether this build of torch has the kernels, and they give the right answer at the extremes on this processor."""
    if platform.machine().lower() not in ("x86_64", "amd64") or torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        return False
    # A kernel that paired weights in another way than `quantise` expects would overflow on one of these.
    weight = torch.tensor([[1.0, 1, 1, 1], [1, 0, 1, 0], [0, 1, 1, 0], [-1, 0, 0, -1]]).repeat(8, 16)
    rows, bias = torch.ones(16, 64).triu(1), torch.ones(32)
    try:
        layers = Int8Linear(*quantise(weight), bias), NormedInt8Linear(*quantise(weight), bias, 0)
        exact = (given @ weight.T + bias for given in (rows, rows / rows.square().mean(dim=1, keepdim=True).sqrt()))
        return all(torch.allclose(one(rows.clone()), next(exact), rtol=0.03, atol=0.5) for one in layers)
    except CHANGED:
        return False

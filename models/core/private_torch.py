"""Every private name of torch's that uncap relies on. Where one has gone, a slower public path takes its place."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

CHANGED = (AttributeError, RuntimeError, TypeError)
"""What a call raises once torch has renamed it or changed its arguments."""
_MANY = 96
_FUSED = {
    None: ("none", ""),
    "gelu": ("gelu", "none"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
    "quick_gelu": ("swish", ""),
}


def cpu_has_bf16() -> bool:
    """Not where ATEN_CPU_CAPABILITY holds torch to AVX2."""
    with suppress(*CHANGED):
        return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu._is_avx512_bf16_supported())
    return False


def cpu_has_amx() -> bool:
    with suppress(*CHANGED):
        return bool(torch.cpu._is_amx_tile_supported())
    return False


def _packed_product(weight: Tensor, bias: Tensor, then: str, variant: str, rows: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows.to(bias.dtype), weight, bias, then, [], variant)
    return product


def packed_linear(weight: Tensor, bias: Tensor, activation: str | None = None) -> Callable[[Tensor], Tensor] | None:
    """A linear layer and its activation on oneDNN, with the weights laid out once; None if this torch cannot."""
    with suppress(*CHANGED):
        layer = partial(
            _packed_product, torch.ops.mkldnn._reorder_linear_weight(weight, 256), bias, *_FUSED[activation]
        )
        layer(weight[:1])
        return layer
    return None


def linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """For inference on many rows, by oneDNN: on AMD's AVX-512, torch's usual product has half its speed."""
    if rows.is_cpu and rows.numel() >= _MANY * rows.shape[-1] and torch.is_inference_mode_enabled():
        with suppress(*CHANGED):
            return _packed_product(weight, bias, *_FUSED[None], rows)
    return functional.linear(rows, weight, bias)


def packed_int8_product(
    levels: Tensor,
    scales: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dtype: torch.dtype = torch.float32,
) -> Callable[[Tensor], Tensor]:
    """(out, in) int8 weights and their scales -> a product with (n, in) bytes. `int8.available` guards it."""
    packed = torch.ops.onednn.qlinear_prepack(levels, [256, levels.shape[1]])
    zeros = torch.zeros(len(scales), dtype=torch.long)
    then, variant = _FUSED[activation]

    def multiply(rows: Tensor) -> Tensor:
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 0, packed, scales, zeros, bias, 1.0, 0, dtype, then, [], variant
        )
        return sums

    return multiply

"""Which device and precision this machine runs best."""

from typing import Literal, get_args

import torch

from uncap.models.core.config import refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.core.private_torch import cpu_has_bf16

Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}


def best_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """Where bf16 is only emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()


def check_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise refuse_unknown("precision", precision, list(get_args(Precision)))


def inference_dtype(precision: str, device: torch.device, quantises: bool = False) -> torch.dtype:
    """`quantises` is whether the network can run in int8 on this machine's processor."""
    check_precision(precision)
    if precision == "int8" and (not quantises or device.type != "cpu"):
        raise InputError("int8 is for owlvit and the encoders, on an x86 processor with AVX2. Leave out --precision.")
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.float16
    if has_bf16(device):
        return torch.bfloat16
    return torch.int8 if quantises else torch.float32

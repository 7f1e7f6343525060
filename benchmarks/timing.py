"""Timing several ways to do one thing, and printing them as ratios."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median

import torch

from machine import processor
from uncap.models.core.devices import best_device
from uncap.models.core.int8 import Int8Linear, quantise
from uncap.models.core.private_torch import packed_linear

DEVICE = best_device()
Line = tuple[str, str, float, float]
"""The work, its unit, the baseline's figure and ours."""


def own_clock() -> Callable[[], float]:
    """For work that is all done in this process. On one thread that is its CPU time, which others disturb least."""
    return time.process_time if DEVICE.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter


def seconds(
    *sides: Callable[[], object], turns: int = 3, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Each side's median time, after a turn to warm up."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(turns + 1):
        for side, taken in zip(sides, times, strict=True):
            start = clock()
            side()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            taken.append(clock() - start)
    return [median(taken[1:]) for taken in times]


def peak(dtype: torch.dtype) -> float:
    """Billions of operations a second in one large product, by the fastest way that we know in this precision."""
    side = 8192 if DEVICE.type == "cuda" else 3072
    matrix = torch.randn(side, side, device=DEVICE)
    if dtype == torch.int8:
        ways = [partial(Int8Linear(*quantise(matrix), matrix[0]).multiply, matrix.abs().to(torch.uint8))]
    else:
        matrix = matrix.to(dtype)
        packed = packed_linear(matrix, matrix[0]) if DEVICE.type == "cpu" else None
        ways = [partial(way, matrix) for way in (matrix.mm, packed) if way]
    return 2e-9 * side**3 / min(seconds(*ways * 2, clock=own_clock()))


def print_table(lines: Iterable[Line], baseline: str = "baseline") -> None:
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else processor())
    print(f"\n| work | unit | {baseline} | uncap | ratio |\n" + "|---" * 5 + "|")
    for name, unit, theirs, ours in lines:
        print(f"| {name} | {unit} | {theirs:.4g} | {ours:.4g} | {ours / theirs:.2f}× |", flush=True)

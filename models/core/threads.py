"""Sharing this process's cores among batches."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_AT_ONCE = 8  # More would wait for Python's lock.
_LEAST = 16
_kept = threading.local()


def use_threads(count: int) -> None:
    """For this thread's work in torch, and that of threads yet to start."""
    torch.get_num_threads()  # A thread's first use of torch would otherwise undo the next line.
    torch.set_num_threads(count)


def _pool(count: int, each: int) -> ThreadPoolExecutor:
    """Kept for the calling thread, since a new thread's first batch is slow. A forked process starts its own."""
    pools: dict[tuple[int, ...], ThreadPoolExecutor] = vars(_kept).setdefault("pools", {})
    if (key := (os.getpid(), count, each)) not in pools:
        pools[key] = ThreadPoolExecutor(count, initializer=use_threads, initargs=(each,))
    return pools[key]


def at_once(device: torch.device) -> int:
    """How many items `side_by_side` can keep busy."""
    return min(torch.get_num_threads(), _MOST_AT_ONCE) if device.type == "cpu" else 1


def batches(count: int, most: int, device: torch.device) -> list[slice]:
    """Of up to `most` items. They are made smaller where that gives every thread as many."""
    threads = max(1, min(at_once(device), count // _LEAST))
    size = most if threads == 1 else math.ceil(count / (threads * math.ceil(count / (threads * most))))
    return [slice(start, start + size) for start in range(0, count, size)]


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item], device: torch.device) -> list[Result]:
    """On a CPU, several items at once with a share of torch's threads each, which is faster than each with them all.

    The work sets its own inference mode, since each thread has one.
    """
    if (most := min(len(items), at_once(device))) < 2:
        return list(map(work, items))
    threads = torch.get_num_threads()
    each = min(math.ceil(threads / most), threads // 2)
    count = min(threads // each, most)
    whole = len(items) // count * count
    try:
        done = list(_pool(count, each).map(work, items[:whole]))
    finally:
        use_threads(threads)
    return done + side_by_side(work, items[whole:], device)

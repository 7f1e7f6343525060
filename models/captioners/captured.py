"""Runs a step of fixed shapes as one CUDA graph: a small model's step is otherwise mostly the launching of kernels."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

log = logging.getLogger(__name__)


def captured(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`step` reads and writes the same tensors every time. It is run here a few times, and its result is reused."""
    if device.type != "cuda":
        return step
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    try:
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = step()
    except RuntimeError as error:
        log.warning(f"Decoding without a CUDA graph: {error}")
        return step
    finally:
        torch.cuda.current_stream(device).wait_stream(stream)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay

"""Ragged lists as sparse tables of counts."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from uncap.models.core.ragged import Ragged


def table(rows: Ragged, size: int, weights: Tensor | None = None) -> sparse.csr_array:
    """(rows, size): how often each row has each value, or the sum of those values' weights."""
    cells = np.ones(len(rows.values), np.float32) if weights is None else weights.float().numpy()
    return sparse.csr_array((cells, rows.values.numpy(), rows.offsets.numpy()), (len(rows), size))


def together(rows: Ragged, size: int) -> Tensor:
    """(size, size): how often two values are in one row."""
    counts = table(rows, size)
    return torch.from_numpy((counts.T @ counts).toarray())

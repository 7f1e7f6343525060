"""Multi-head attention (SRE, equation 1), which the transformer and the explorer share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uncap.models.captioners.linear import Linear
from uncap.models.core.devices import for_changing_lengths


class Attention(nn.Module):
    """Multi-head attention, with keys and values made apart from their use so that they can be cached."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)

    def project_kv(self, states: Tensor) -> Tensor:
        """(batch, n, width) -> keys and values, (2, batch, heads, n, width / heads)."""
        return self.key_value(states).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, states: Tensor, memory: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        """(batch, m, width) attends to what `project_kv` gave, with its (batch, n) mask."""
        if memory.shape[3] == 1:  # All attend to that one, whatever they ask.
            if torch.is_inference_mode_enabled():
                return self.out(memory[1].flatten(1))[:, None].expand_as(states)
            if states.shape[1] > 1:  # One still asks, since workers wait for every weight's gradient.
                return self.forward(states[:, :1], memory, mask).expand_as(states)
        queries = self.query(states).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        mask = None if mask is None else mask[:, None, None, :]
        if torch.is_autocast_enabled("cpu"):  # In bf16, a CPU's attention is several times slower.
            queries, memory = queries.float(), memory.float()
        with torch.autocast("cpu", enabled=False), for_changing_lengths(states.device):
            mixed = functional.scaled_dot_product_attention(queries, memory[0], memory[1], mask, is_causal=causal)
        return self.out(mixed.transpose(1, 2).flatten(2))

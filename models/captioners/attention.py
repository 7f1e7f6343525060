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


class SharedCache:
    """A search's keys and values in the first layer, where they depend on nothing but a token and its position.

    A step's beams end in few different tokens. Each is projected and kept once, and a beam holds only their places.
    """

    def __init__(self, attention: Attention, beams: int) -> None:
        self._attention, weight = attention, attention.out.weight
        self._keys = self._values = weight.new_empty(0, attention.heads, len(weight) // attention.heads)
        self._places = weight.new_empty(beams, 0, dtype=torch.long)

    def attend(self, states: Tensor, which: Tensor) -> Tensor:
        """This step's (tokens, width) states, and which of them each beam ends in -> (beams, width)."""
        attention, (kept, heads, size) = self._attention, self._keys.shape
        keys, values = attention.key_value(states).view(-1, 2, heads, size).unbind(1)
        self._keys, self._values = torch.cat([self._keys, keys]), torch.cat([self._values, values])
        self._places = torch.cat([self._places, kept + which[:, None]], dim=1)
        queries = attention.query(states).view(-1, heads, size) * size**-0.5
        scores = torch.einsum("qhs,khs->hqk", queries, self._keys).flatten(1)
        weights = scores[:, which[:, None] * len(self._keys) + self._places].softmax(dim=2).transpose(0, 1)
        rows = self._places[:, None] * heads + torch.arange(heads, device=which.device)[:, None]
        mixed = functional.embedding_bag(
            rows.flatten(0, 1), self._values.flatten(0, 1), mode="sum", per_sample_weights=weights.flatten(0, 1)
        )
        return attention.out(mixed.view(len(which), -1))

    def follow(self, parents: Tensor) -> None:
        self._places = self._places[parents]

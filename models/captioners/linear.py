"""A linear layer that is faster in a search on a CPU."""

from torch import Tensor, nn

from uncap.models.core.private_torch import linear


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)

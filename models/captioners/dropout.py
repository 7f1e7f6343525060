"""Dropout whose mask is cheap to draw on a CPU, where torch's own takes a tenth of a small model's training."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dropout(nn.Module):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.share or values.device.type != "cpu":
            return functional.dropout(values, self.share, self.training)
        # One 64-bit draw decides eight values, so the share is rounded to 256ths.
        dropped = min(255, round(256 * self.share))
        draws = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
        kept = draws[: values.numel()].view(values.shape) >= dropped
        return values * kept.to(values.dtype).mul_(256 / (256 - dropped))

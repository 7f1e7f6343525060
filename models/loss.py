"""Cross-entropy with label smoothing (SRE, equation 12), with one pass over the logits in each direction."""

from typing import Any

import torch
from torch import Tensor


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        log_chances = logits.log_softmax(dim=1)
        chosen = log_chances.gather(1, targets[:, None]).sum()
        loss = -(1 - smoothing) * chosen - smoothing * log_chances.sum() / logits.shape[1]
        context.log_chances, context.targets, context.smoothing = log_chances, targets, smoothing
        return loss

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        """The chances less the smoothed targets, in the memory that the forward pass left."""
        gradient, smoothing = context.log_chances.exp_(), context.smoothing
        gradient[torch.arange(len(gradient), device=gradient.device), context.targets] -= 1 - smoothing
        del context.log_chances
        return gradient.sub_(smoothing / gradient.shape[1]).mul_(gradients[0]), None, None


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Summed over (n, vocabulary) logits and their (n,) targets."""
    loss: Tensor = _CrossEntropy.apply(logits, targets, smoothing)
    return loss

"""The losses. Each is summed over a batch's targets, and takes the network as it is wrapped for several workers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from uncap.models.text.vocabulary import PAD, UNKNOWN
from uncap.models.training.examples import Batch
from uncap.models.training.sampled_softmax import TokenSample

Loss = Callable[[nn.Module, Batch, float], Tensor]

FIRST_LABEL = UNKNOWN + 1
"""An image's labels stand where a sentence's tokens do, and so are numbered from here."""


class _CrossEntropy(torch.autograd.Function):
    """With label smoothing (SRE, equation 12), and one pass over the logits in each direction."""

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


class _SampledCrossEntropy(torch.autograd.Function):
    """The same over a sample of the vocabulary. It stays in the logits' precision, which halves a CPU's time."""

    @staticmethod
    def forward(context: Any, logits: Tensor, places: Tensor, weights: Tensor, smoothing: float) -> Tensor:
        context.gradient, context.rows = logits.softmax(dim=1), len(places)
        logits, chances, shares = logits[: len(places)], context.gradient[: len(places)], weights / weights.sum()
        chosen, own = chances.gather(1, places[:, None]).float(), logits.gather(1, places[:, None]).float().sum()
        mean = (logits.sum(dim=0).float() - len(logits) * weights.log()).mul_(shares).sum()
        chances.scatter_(1, places[:, None], (chosen - (1 - smoothing)).to(chances.dtype))
        chances.sub_((smoothing * shares).to(chances.dtype))
        return smoothing * (own - mean) - chosen.clamp(min=1e-37).log().sum()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = context.gradient
        del context.gradient
        gradient[context.rows :] = 0
        return gradient.mul_(gradients[0]), None, None, None


def sampled_cross_entropy(logits: Tensor, targets: Tensor, sample: TokenSample, smoothing: float) -> Tensor:
    """The logits are those of the sample's tokens, plus the logarithms of their weights. Spare rows do not count."""
    places = torch.searchsorted(sample.tokens, targets)
    loss: Tensor = _SampledCrossEntropy.apply(logits, places, sample.weights, smoothing)
    return loss


def caption_loss(network: nn.Module, batch: Batch, smoothing: float) -> Tensor:
    wanted = batch.targets != PAD
    if sample := batch.sample:
        logits = network(batch.conditioning, batch.inputs, wanted, (sample.tokens, sample.weights.log()))
        return sampled_cross_entropy(logits, batch.targets[wanted], sample, smoothing)
    return cross_entropy(network(batch.conditioning, batch.inputs, wanted).float(), batch.targets[wanted], smoothing)


def label_loss(network: nn.Module, batch: Batch, smoothing: float) -> Tensor:
    logits = network(batch.conditioning.regions)
    labelled = logits.new_zeros(len(logits), FIRST_LABEL + logits.shape[1]).scatter_(1, batch.targets, 1)
    losses = functional.binary_cross_entropy_with_logits(logits, labelled[:, FIRST_LABEL:], reduction="none")
    return (losses * (batch.targets[:, :1] != PAD)).sum()

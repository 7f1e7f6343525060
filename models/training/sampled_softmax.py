"""The sampled softmax: a step scores a weighted sample of the vocabulary in place of all of it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged
from uncap.models.text.vocabulary import END, PAD

_SHAPES = 128  # A CPU compiles a bf16 kernel for each new size, so a sample grows by this many at a time.


@dataclass(frozen=True)
class TokenSample:
    """tokens:  (k,), in rising order.
    weights: (k,), how many tokens each stands for. A weighted sum over them is unbiased for that over the vocabulary.
    """

    tokens: Tensor
    weights: Tensor

    def to(self, device: torch.device) -> TokenSample:
        return TokenSample(self.tokens.to(device), self.weights.to(device))


class TokenSampler:
    """Priority sampling (Duffield, Lund and Thorup, 2007), by the root of each token's count in the corpus."""

    def __init__(self, sentences: Ragged, vocabulary: int, size: int) -> None:
        self._counts = torch.bincount(sentences.values, minlength=vocabulary) + 1.0
        self._counts[END] = len(sentences)
        self._sizes, self._size = self._counts.sqrt(), size

    def first_biases(self, smoothing: float) -> Tensor:
        """Logits that give each token its share of the smoothed targets. A rare token is seldom there to learn it."""
        logits = ((1 - smoothing) * self._counts / self._counts.sum() + smoothing / len(self._counts)).log()
        return logits - logits.mean()

    def draw(self, targets: Tensor, generator: torch.Generator) -> TokenSample:
        """A batch's own tokens are always in it."""
        sizes = self._sizes.index_fill(0, torch.cat([targets, torch.tensor([PAD, END])]), torch.inf)
        count = -(-(int(sizes.isinf().sum()) + self._size) // _SHAPES) * _SHAPES
        if count >= len(sizes):
            return TokenSample(torch.arange(len(sizes)), torch.ones(len(sizes)))
        priorities, tokens = (sizes / (1 - torch.rand(len(sizes), generator=generator))).topk(count + 1)
        tokens = tokens[:-1].sort().values
        return TokenSample(tokens, (priorities[-1] / sizes[tokens]).clamp(min=1))

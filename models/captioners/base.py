"""What the training loop and the beam search ask of a captioner, and the inputs that all captioners read alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from uncap.models.examples import Batch
from uncap.models.learner import Learner
from uncap.models.loss import cross_entropy
from uncap.models.scenes import NO_CONCEPT, Inventory, Scenes
from uncap.models.text.vocabulary import PAD

BATCH = 64
"""The most images that are captioned at once."""


class Decoding(ABC):
    """A captioner part-way through some beams for each image of a batch."""

    @abstractmethod
    def step(self, tokens: Tensor) -> Tensor:
        """Each beam's last token, (images, beams) -> the next token's logits, (images, beams, vocabulary)."""

    @abstractmethod
    def follow(self, images: Tensor, parents: Tensor) -> None:
        """Goes on with these images only; `parents`, (images kept, beams), is the beam that each beam extends."""


class Captioner(Learner):
    term_words: Tensor
    term_kinds: Tensor

    def __init__(self, inventory: Inventory, width: int) -> None:
        super().__init__(inventory.features)
        self.register_buffer("term_words", inventory.term_words, persistent=False)
        self.register_buffer("term_kinds", inventory.term_kinds, persistent=False)
        self.embedding = nn.Embedding(inventory.vocabulary, width)

    def loss(self, network: nn.Module, batch: Batch, smoothing: float) -> Tensor:
        wanted = batch.targets != PAD
        return cross_entropy(network(batch.scenes, batch.inputs, wanted).float(), batch.targets[wanted], smoothing)

    def embed_concepts(self, concepts: Tensor) -> Tensor:
        """(batch, m) terms -> (batch, m, width): the mean of each term's word embeddings, and zeros for padding."""
        words = self.term_words[concepts]
        counted = (words != PAD) & (concepts != NO_CONCEPT)[..., None]
        return (self.embedding(words) * counted[..., None]).sum(dim=2) / counted.sum(dim=2, keepdim=True).clamp(min=1)

    @abstractmethod
    def forward(self, scenes: Scenes, tokens: Tensor, wanted: Tensor) -> Tensor:
        """(batch, length) tokens and a mask of that shape -> the next token's logits, (wanted, vocabulary)."""

    @abstractmethod
    def begin(self, scenes: Scenes, beams: int, max_length: int) -> Decoding: ...


def in_steps(layer: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """A layer on (n, width) rows. A CPU compiles a bf16 kernel for each new n, so there n is rounded up."""
    if not torch.is_autocast_enabled("cpu"):
        return layer(rows)
    return layer(functional.pad(rows, (0, 0, 0, -len(rows) % 64)))[: len(rows)]


def masked_mean(rows: Tensor, present: Tensor) -> Tensor:
    """(batch, n, width) and its mask -> (batch, width); zeros where there is no row."""
    return (rows * present[..., None]).sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1)


def never_empty(present: Tensor) -> Tensor:
    """A (batch, n) attention mask in which an empty row attends to its first slot, and not to nothing, which is NaN."""
    return torch.cat([present[:, :1] | ~present.any(dim=1, keepdim=True), present[:, 1:]], dim=1)

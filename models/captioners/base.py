"""What the training loop and the beam search ask of a captioner."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from uncap.models.regions import Regions


class Decoding(ABC):
    """A captioner part-way through some beams for each image of a batch."""

    @abstractmethod
    def step(self, tokens: Tensor) -> Tensor:
        """Each beam's last token, (images, beams) -> the next token's logits, (images, beams, vocabulary)."""

    @abstractmethod
    def follow(self, images: Tensor, parents: Tensor) -> None:
        """Goes on with these images only; `parents`, (images kept, beams), is the beam that each beam extends."""


class Captioner(nn.Module, ABC):
    @abstractmethod
    def adapt(self, bank: Regions) -> None:
        """Takes from the training regions whatever is measured and not learned. Called once, before training."""

    @abstractmethod
    def forward(self, regions: Regions, tokens: Tensor, wanted: Tensor) -> Tensor:
        """(batch, length) tokens and a mask of that shape -> the next token's logits, (wanted, vocabulary)."""

    @abstractmethod
    def begin(self, regions: Regions, beams: int, max_length: int) -> Decoding: ...

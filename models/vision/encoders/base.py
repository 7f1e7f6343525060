"""What every image-text encoder offers. Of an image it gives one region, whose features are its embedding."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from uncap.models.core.config import Config
from uncap.models.core.ragged import Ragged
from uncap.models.vision.base import VisionIdentity, VisionModel


class EncoderConfig(Config):
    weights: str | None = None
    """The hub name or folder of a CLIP or SigLIP model; by default google/siglip2-base-patch16-224."""


class Encoder(VisionModel):
    role = "encoder"
    default_weights = "google/siglip2-base-patch16-224"
    track = "pretrained on image-text pairs"
    unrelated: ClassVar[float]
    """The cosine below which a sentence is seldom about the image."""

    @classmethod
    @abstractmethod
    def identify(cls, name: str, weights: str) -> VisionIdentity:
        """Downloads the weights if need be, but does not load them."""

    @classmethod
    def options(cls, identity: VisionIdentity) -> str:
        return f"--encoder {identity.weights}"

    @abstractmethod
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """(sentences, width) of unit length, in float16 and on the CPU."""

    @abstractmethod
    def pieces(self, sentences: Sequence[str]) -> Ragged:
        """Each sentence's tokens, without padding, for the student."""

    @abstractmethod
    def piece_vectors(self, pieces: Tensor) -> Tensor:
        """Their rows of the text tower's table of tokens."""

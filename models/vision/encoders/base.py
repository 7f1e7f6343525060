"""What every image-text encoder offers. Of an image it gives one region, whose features are its embedding."""

from abc import abstractmethod
from collections.abc import Sequence
from importlib.resources import files
from typing import ClassVar

import torch
from torch import Tensor

from uncap.models.core.config import Config, digest
from uncap.models.core.ragged import Ragged
from uncap.models.core.weights import remembered
from uncap.models.vision.base import VisionIdentity, VisionModel

_PICTURES = (
    *("astronaut.png", "brick.png", "camera.png", "cell.png", "chelsea.png", "clock_motion.png", "coffee.png"),
    *("coins.png", "grass.png", "horse.png", "hubble_deep_field.jpg", "ihc.png", "logo.png", "moon.png"),
    *("motorcycle_left.png", "page.png", "retina.jpg", "rocket.jpg"),
)
"""They come with scikit-image."""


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

    def typical_image(self) -> Tensor:
        """The mean embedding of some unrelated pictures. It shows on which side of the sentences images lie."""

        def embedded() -> dict[str, Tensor]:
            pictures = (self.read(files("skimage").joinpath("data", name).read_bytes())[0] for name in _PICTURES)
            return {"mean": torch.cat([one.features for one in self.extract(list(pictures))]).float().mean(dim=0)}

        return remembered(f"typical-{digest(self.identity.checksum, _PICTURES)}", embedded)["mean"]

"""What every image-text encoder offers. It embeds pictures and sentences in one space."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.config import Config, digest
from uncap.models.core.ragged import Ragged
from uncap.models.core.weights import remembered
from uncap.models.encoders.folders import fetch_chosen, settings_hash, transformers_files
from uncap.models.text.cutting import halves
from uncap.models.vision.base import VisionIdentity, VisionModel

_PICTURES = (
    *("astronaut.png", "brick.png", "camera.png", "cell.png", "chelsea.png", "clock_motion.png", "coffee.png"),
    *("coins.png", "grass.png", "horse.png", "hubble_deep_field.jpg", "ihc.png", "logo.png", "moon.png"),
    *("motorcycle_left.png", "page.png", "retina.jpg", "rocket.jpg"),
)
"""They come with scikit-image."""
_WIDEST_WINDOW, _SPECIAL_TOKENS = 4096, 4


class EncoderConfig(Config):
    weights: str | None = None
    """The hub name or folder of an image-text model; by default google/siglip2-base-patch16-224."""


class Encoder(VisionModel[Tensor]):
    role = "encoder"
    default_weights = "google/siglip2-base-patch16-224"
    track = "pretrained on image-text pairs"
    unrelated: ClassVar[float]
    """The cosine below which a sentence is seldom about the image."""

    @classmethod
    def runs(cls, weights: str) -> bool:
        """Whether it can run this model of its type. If not, transformers does."""
        return True

    @classmethod
    @abstractmethod
    def identify(cls, name: str, weights: str) -> VisionIdentity:
        """Downloads the weights if need be."""

    @classmethod
    def options(cls, identity: VisionIdentity) -> str:
        return f"--encoder {identity.weights}"

    @property
    @abstractmethod
    def width(self) -> int:
        """Of an embedding."""

    @abstractmethod
    def _extract(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) from 0 to 1 -> (batch, width), of unit length."""

    def _each_of(self, pixels: Tensor) -> list[Tensor]:
        return [row.clone() for row in self._extract(pixels).to("cpu", torch.float16)]

    def _of_blank(self) -> Tensor:
        return torch.zeros(self.width, dtype=torch.float16)

    @abstractmethod
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """(sentences, width) of unit length, in float16 and on the CPU. What lies past the window is not read."""

    @property
    def has_rough_way(self) -> bool:
        return False

    def embed_roughly(self, sentences: Sequence[str]) -> Tensor:
        """Faster than `embed` if it `has_rough_way`, and nearer to it than the student comes on varied sentences."""
        return self.embed(sentences)

    def embed_whole(self, texts: Sequence[str], embed: Callable[[list[str]], Tensor] | None = None) -> Tensor:
        """As `embed`, which may be replaced by a way to the same result, such as a cache. A text that overflows the
        window is embedded in parts that fit, and gets their mean, weighted by their lengths.
        """
        parts = self._parts(texts)
        embeddings = (embed or self.embed)([part for some in parts for part in some])
        counts = torch.tensor(list(map(len, parts)), dtype=torch.long)
        starts = counts.cumsum(0) - counts
        whole = embeddings[starts]
        for row in (counts > 1).nonzero()[:, 0].tolist():
            lengths = torch.tensor(list(map(len, parts[row])), dtype=torch.float32)
            whole[row] = functional.normalize(lengths @ embeddings[starts[row] :][: len(lengths)].float(), dim=0)
        return whole

    @cached_property
    def window(self) -> int:
        """The most tokens that it reads of a text."""
        return int(self.pieces(["a " * _WIDEST_WINDOW]).lengths()[0])

    def _parts(self, texts: Sequence[str]) -> list[list[str]]:
        """Each text, halved until every part leaves room in the window."""
        parts = [[text] for text in texts]
        # A token is at least a byte, so most texts need not be tokenised.
        sizes = (len(text.encode(errors="replace")) + _SPECIAL_TOKENS for text in texts)
        doubtful = [row for row, size in enumerate(sizes) if size >= self.window and len(texts[row]) > 1]
        lengths = self.pieces([texts[row] for row in doubtful]).lengths().tolist() if doubtful else []
        if long := [row for row, length in zip(doubtful, lengths, strict=True) if length >= self.window]:
            halved = iter(self._parts([half for row in long for half in halves(texts[row])]))
            for row in long:
                parts[row] = next(halved) + next(halved)
        return parts

    @abstractmethod
    def pieces(self, sentences: Sequence[str]) -> Ragged:
        """Each sentence's tokens, without padding, for the student."""

    @abstractmethod
    def piece_vectors(self, pieces: Tensor) -> Tensor:
        """Their rows of the text tower's table of tokens."""

    def _unit(self, vectors: Tensor) -> Tensor:
        """Embeddings of unit length. One that overflowed would spoil every mean that it is part of."""
        lengths = vectors.float().norm(dim=-1)
        if not (lengths.isfinite() & (lengths > 0)).all():
            raise self._not_finite()
        return functional.normalize(vectors.float(), dim=-1)

    def _sample_pictures(self) -> Tensor:
        """(pictures, width): the embeddings of some unrelated pictures."""

        def embedded() -> dict[str, Tensor]:
            pictures = (self.read(files("skimage").joinpath("data", name).read_bytes())[0] for name in _PICTURES)
            return {"rows": torch.stack(self.extract(list(pictures)))}

        key = digest(self.cache_key, self.identity.preprocessing, str(self.dtype), _PICTURES)
        return remembered(f"pictures-{key}", embedded)["rows"].float()

    def typical_image(self) -> Tensor:
        """The mean embedding of some unrelated pictures. It shows on which side of the sentences images lie."""
        return self._sample_pictures().mean(dim=0)


class PublishedEncoder(Encoder):
    """One whose folder also says how its text is split and its pictures are prepared."""

    @classmethod
    def fetch(cls, weights: str, revision: str | None = None) -> tuple[Path, str | None]:
        return fetch_chosen(weights, transformers_files, revision)

    @cached_property
    def cache_key(self) -> str:
        return digest(super().cache_key, self.identity.architecture, settings_hash(self.folder))

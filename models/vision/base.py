"""What every vision model offers: from an image file's bytes to what a store keeps of it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uncap.models.core import int8
from uncap.models.core.checkpoints import checksum
from uncap.models.core.config import digest
from uncap.models.core.devices import inference_dtype, precision_name
from uncap.models.core.errors import InputError
from uncap.models.core.threads import side_by_side
from uncap.models.core.weights import fetch
from uncap.models.images import gpu
from uncap.models.images.decoding import MAX_MEGAPIXELS, decode_reduced, is_blank, opened
from uncap.models.vision.identity import VisionIdentity
from uncap.models.vision.regions import Regions

SQUARE = "bicubic-square-1"

Role = Literal["detector", "encoder"]
Output = Regions | Tensor
"""A detector's regions, or an encoder's embedding: (width,) of unit length, and zeros for a blank picture."""
Features = Mapping[Role, Output]
"""An image, or a batch, as each vision model that is needed gave it."""
Found = TypeVar("Found", bound=Output, covariant=True)


def stacked(images: Sequence[Features], roles: Iterable[Role] | None = None) -> Features:
    """Single images -> a batch, of what these vision models gave of them; by default, all that the first one has."""

    def batch(outputs: list[Any]) -> Output:
        return Regions.stack(outputs) if isinstance(outputs[0], Regions) else torch.stack(outputs)

    return {role: batch([image[role] for image in images]) for role in roles or images[0]}


class VisionModel(ABC, Generic[Found]):
    role: ClassVar[Role]
    default_weights: ClassVar[str]
    files: ClassVar[tuple[str, ...]] = ("config.json", "model.safetensors")
    preprocessing: ClassVar[str]
    track: ClassVar[str]
    """Whether it has seen captions, for a model card."""
    reads_images: ClassVar[bool] = True
    quantises: ClassVar[bool] = False
    """Whether it can run in int8."""
    prefers_int8: ClassVar[bool] = False
    """Whether that costs its captions so little that it is the choice of a processor without AMX."""

    def __init__(self, identity: VisionIdentity, precision: str, device: torch.device) -> None:
        self.identity = identity
        self.device = device
        self.dtype = self.dtype_for(precision, device)
        self.folder = self.locate(identity)
        self._used = False

    @classmethod
    def dtype_for(cls, precision: str, device: torch.device) -> torch.dtype:
        quantises = cls.quantises and (cls.prefers_int8 or precision == "int8") and int8.available()
        return inference_dtype(precision, device, quantises)

    @classmethod
    def fetch(cls, weights: str, revision: str | None = None) -> tuple[Path, str | None]:
        """Where the files that it reads are on this machine, and their revision at the hub."""
        return fetch(weights, cls.files, revision)

    @classmethod
    def locate(cls, identity: VisionIdentity) -> Path:
        """Where this model's weights are. Downloads them if need be."""
        folder, _ = cls.fetch(identity.weights, identity.revision)
        if not identity.has_checksum(checksum(folder)):
            raise InputError(
                f"{identity.weights} does not hold the weights of {identity}. "
                "Name a folder that holds the weights that the images were extracted with."
            )
        return folder

    @classmethod
    def operations(cls, identity: VisionIdentity) -> tuple[float, float]:
        """Roughly, for an image and for a sentence. ResNet-50 and ViT-B/32 both take about this many a pixel."""
        return 180_000 * identity.size**2, 0

    @classmethod
    @abstractmethod
    def options(cls, identity: VisionIdentity) -> str:
        """The command-line options that ask for this model."""

    @cached_property
    def cache_key(self) -> str:
        """Names what is computed from this model and kept in the cache folder. It covers all of the weights."""
        return digest(self.identity.name, self.identity.completed(self.folder).checksum)

    @property
    def least_side(self) -> int | None:
        """A large JPEG is decoded no smaller than this; with None, at its full size."""
        return self.identity.size

    @property
    def batch_size(self) -> int:
        if self.device.type == "cuda":
            return 32
        # In 16 bits, rounding depends on the batch's shape enough to change captions.
        return 4 if self.dtype == torch.float32 else 1

    def read(
        self, data: bytes, max_megapixels: float = MAX_MEGAPIXELS, bands: Sequence[int] = ()
    ) -> tuple[Tensor | None, tuple[int, int]]:
        """A file's bytes -> its prepared pixels, on our device, and its width and height. Threads may share this."""
        on_gpu, side = self.device.type == "cuda", self.identity.size
        with opened(data, max_megapixels, bands) as header:
            plain = on_gpu and self.preprocessing == SQUARE and gpu.is_plain_jpeg(header, data)
            if plain and (pixels := gpu.decode_square(data, side, self.device)) is not None:
                return pixels, header.size
            picture, size = decode_reduced(header, self.least_side or max(header.size))
        pixels = self.prepare(picture)
        return gpu.upload(pixels, self.device) if on_gpu and pixels is not None else pixels, size

    def prepare(self, image: Image.Image) -> Tensor | None:
        """An RGB image -> (3, size, size) bytes, or None if it is blank. Floats would reach the model as they are."""
        if is_blank(image):
            return None
        square = image.resize((self.identity.size,) * 2, Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(square)).permute(2, 0, 1)

    def extract(self, prepared: Sequence[Tensor | None]) -> list[Found]:
        """Each image's regions or embedding. They are float16, as in a store, so both give one caption."""
        # Padding one image to the size of another would change its regions.
        alike = defaultdict[torch.Size, dict[int, Tensor]](dict)
        for index, pixels in enumerate(prepared):
            if pixels is not None:
                alike[pixels.shape][index] = pixels
        size, found = self.batch_size, dict[int, Found]()
        for shown in alike.values():
            images = list(shown.values())
            batches = [images[start : start + size] for start in range(0, len(images), size)]
            # The very first runs alone, or each thread would load what the model has put off.
            first = [] if self._used else [self._extract_batch(batches.pop(0))]
            self._used = True
            outputs = chain(*first, *side_by_side(self._extract_batch, batches, self.device))
            found.update(zip(shown, outputs, strict=True))
        return [found[index] if index in found else self._of_blank() for index in range(len(prepared))]

    @torch.inference_mode()
    def _extract_batch(self, images: Sequence[Tensor]) -> list[Found]:
        pixels = torch.stack([image.to(self.device) for image in images])
        return self._each_of(pixels if pixels.is_floating_point() else pixels / 255)

    def _not_finite(self) -> InputError:
        if self.dtype == torch.float32:
            cure = "even in fp32. Its weights are damaged: download them again, or name another checkpoint."
        else:
            cure = f"in {precision_name(self.dtype)}. Add --precision fp32."
        return InputError(f"{self.identity.weights} gives numbers that are not finite, {cure}")

    def _autocast(self) -> torch.autocast:
        if self.dtype in (torch.float32, torch.int8):
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    @abstractmethod
    def _each_of(self, pixels: Tensor) -> list[Found]:
        """(batch, 3, size, size) from 0 to 1 -> each image's output, in float16 and on the CPU."""

    @abstractmethod
    def _of_blank(self) -> Found:
        """The output for a picture with nothing in it."""


def standardise(pixels: Tensor, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Tensor:
    return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(deviation)[:, None, None]

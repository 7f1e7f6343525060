"""What every detector offers: regions from images, and scores of terms against stored regions."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from uncap.models.core.config import Config
from uncap.models.core.devices import inference_dtype
from uncap.models.core.errors import InputError
from uncap.models.core.weights import checksum, fetch, pin
from uncap.models.vision import gpu, int8
from uncap.models.vision.images import MAX_MEGAPIXELS, decode_reduced, is_blank, opened
from uncap.models.vision.regions import Regions

SQUARE = "bicubic-square-1"


class DetectorConfig(Config):
    name: str = "owlvit"
    """The back end."""
    weights: str | None = None
    """A hub name or a local folder; by default, the back end's usual weights. For detectron2, a file."""
    model: str | None = None
    """For detectron2: a name in its model zoo, or a config file."""
    size: int = Field(default=512, ge=64, le=2048, multiple_of=32)
    """The side, in pixels, of the square that images are resized to. For detectron2, the shorter side."""
    regions: int = Field(default=48, ge=1)
    """The most regions kept of an image."""


class DetectorIdentity(Config):
    """Everything that decides which regions an image gives. Precision and runtime are left out."""

    name: str
    weights: str
    revision: str | None
    checksum: str
    size: int
    regions: int
    preprocessing: str
    selection: str
    architecture: str = ""
    """The config of a network that its weights do not describe."""
    classes: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()

    def same_as(self, other: "DetectorIdentity") -> bool:
        """The checksum stands for the weights, so that a copy in a local folder is the same detector."""
        place = {"weights", "revision"}
        return self.model_dump(exclude=place) == other.model_dump(exclude=place)

    def __str__(self) -> str:
        if not self.weights:
            return f"imported features ({self.size} wide, {len(self.classes):,} classes)"
        return f"{self.name} at {self.size} px ({self.regions} regions, weights {self.checksum[:8]})"

    def options(self) -> str:
        """The command-line options that ask for this detector."""
        if not self.weights:
            return "--from-features"
        usual = DetectorConfig()
        changed = [key for key in ("size", "regions") if getattr(self, key) != getattr(usual, key)]
        settings = [f"detector.{key}={getattr(self, key)}" for key in changed]
        return " ".join([f"--detector {self.name}", f"detector.weights={self.weights}", *settings])


class Detector(ABC):
    default_weights: ClassVar[str]
    files: ClassVar[tuple[str, ...]] = ("config.json", "model.safetensors")
    preprocessing: ClassVar[str]
    selection: ClassVar[str]
    track: ClassVar[str]
    """"open vocabulary" if it was pretrained on image-text pairs, else "caption-free"."""
    found_logit: ClassVar[float]
    """A term whose logit is lower than this is not in the image."""
    sure_logit: ClassVar[float]
    """A term that reaches this in no image of a set is not in the set: lower peaks come about by chance."""
    absent_logit: ClassVar[float] = -4.0
    """A term whose logit is lower than this is not even worth a guess."""
    reads_images: ClassVar[bool] = True
    quantises: ClassVar[bool] = False
    """Whether it can run in int8."""

    def __init__(self, identity: DetectorIdentity, precision: str, device: torch.device) -> None:
        self.identity = identity
        self.device = device
        self.dtype = inference_dtype(precision, device, self.quantises and int8.available())
        self.folder = self.locate(identity)

    @classmethod
    def locate(cls, identity: DetectorIdentity) -> Path:
        """Where this detector's weights are. Downloads them if need be."""
        folder, _ = fetch(identity.weights, cls.files, identity.revision)
        if checksum(folder / "model.safetensors") != identity.checksum:
            raise InputError(
                f"{identity.weights} does not hold the weights of {identity}. "
                "Name a folder that holds the weights that the regions were extracted with."
            )
        return folder

    @classmethod
    def identify(cls, config: DetectorConfig, classes: Sequence[str] = ()) -> DetectorIdentity:
        """Downloads the weights if need be, but does not load them."""
        if classes or config.model:
            raise InputError(f"--classes and detector.model are not for {config.name}. Add --detector detectron2.")
        weights = config.weights or cls.default_weights
        folder, revision = fetch(weights, cls.files, model_type=config.name)
        return DetectorIdentity(
            name=config.name,
            weights=pin(weights),
            revision=revision,
            checksum=checksum(folder / "model.safetensors"),
            size=config.size,
            regions=config.regions,
            preprocessing=cls.preprocessing,
            selection=cls.selection,
        )

    @property
    def batch_size(self) -> int:
        if self.device.type == "cuda":
            return 32
        # In 16 bits, rounding depends on the batch's shape enough to change captions.
        return 4 if self.dtype == torch.float32 else 1

    def read(self, data: bytes, max_megapixels: float = MAX_MEGAPIXELS) -> tuple[Tensor | None, tuple[int, int]]:
        """A file's bytes -> its prepared pixels, on our device, and its width and height. Threads may share this."""
        on_gpu, side = self.device.type == "cuda", self.identity.size
        with opened(data, max_megapixels) as header:
            plain = on_gpu and self.preprocessing == SQUARE and gpu.is_plain_jpeg(header, data)
            if plain and (pixels := gpu.decode_square(data, side, self.device)) is not None:
                return pixels, header.size
            picture, size = decode_reduced(header, side)
        pixels = self.prepare(picture)
        return gpu.upload(pixels, self.device) if on_gpu and pixels is not None else pixels, size

    def prepare(self, image: Image.Image) -> Tensor | None:
        """An RGB image -> (3, size, size) bytes, or None if it is blank."""
        if is_blank(image):
            return None
        square = image.resize((self.identity.size,) * 2, Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(square)).permute(2, 0, 1)

    @torch.inference_mode()
    def detect(self, prepared: Sequence[Tensor | None]) -> list[Regions]:
        """Each image's regions, best first. They are float16, as in a store, so both give one caption."""
        found = [self._nothing()] * len(prepared)
        alike = defaultdict(list)  # Padding one image to the size of another would change its regions.
        for index, pixels in enumerate(prepared):
            if pixels is not None:
                alike[pixels.shape].append((index, pixels))
        for shown in alike.values():
            for start in range(0, len(shown), self.batch_size):
                indices, images = zip(*shown[start : start + self.batch_size], strict=True)
                stacked = torch.stack([image.to(self.device) for image in images])
                batch = self._detect(stacked / 255).to(torch.float16, "cpu")
                for row, index in enumerate(indices):
                    found[index] = batch[row][batch.mask[row]]
        return found

    def _nothing(self) -> Regions:
        features, cues = self.widths
        empty = Regions.of(torch.empty(0, features), torch.empty(0, 4), torch.empty(0), torch.empty(0, cues))
        return empty.to(torch.float16)

    def _lower(self, network: nn.Module) -> None:
        """Casts the weights that autocast would cast on every call; norms and residual sums stay fp32."""
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.to(self.dtype)

    def _autocast(self) -> torch.autocast:
        if self.dtype in (torch.float32, torch.int8):
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    @property
    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """The widths of a region's features and cues."""

    @abstractmethod
    def _detect(self, pixels: Tensor) -> Regions:
        """(batch, 3, size, size) from 0 to 1 -> a batch of regions, best first."""

    @abstractmethod
    def embed(self, phrases: Sequence[str]) -> Tensor:
        """English phrases -> (phrases, k) queries; all zeros for a phrase that the detector cannot find."""

    @staticmethod
    def cue_width(queries: Tensor) -> int:
        """The width of the cues that these queries are scored against."""
        return queries.shape[1]

    @staticmethod
    def blend(summed: Tensor) -> Tensor:
        """Sums of the queries for several senses of a word -> one query for each word."""
        return summed.clamp(max=1)

    @staticmethod
    @abstractmethod
    def logits(regions: Regions, queries: Tensor) -> Tensor:
        """(..., n) regions and (terms, k) queries -> (..., n, terms). Needs no weights."""


def standardise(pixels: Tensor, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Tensor:
    return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(deviation)[:, None, None]

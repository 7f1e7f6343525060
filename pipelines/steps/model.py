"""Captioning with a bundle in this process."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import overload

from PIL import Image
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.devices import check_precision
from uncap.models.core.errors import InputError
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.detectors.base import Detector
from uncap.models.vision.images import UnreadableImage, normalise
from uncap.models.vision.registry import load_detector
from uncap.pipelines.formats.text import require_file

ImageInput = str | os.PathLike[str] | bytes | Image.Image


class Model:
    """A trained captioner and its detector, in this process. Made by `uncap.load`."""

    def __init__(self, bundle: Bundle, detector: VisionIdentity, precision: str) -> None:
        check_precision(precision)
        self._bundle, self._identity, self._precision = bundle, detector, precision

    @cached_property
    def _detector(self) -> Detector:
        detector = load_detector(self._identity, self._precision)
        self._bundle.captioner.to(detector.device)
        return detector

    @overload
    def caption(self, images: ImageInput) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, images: Iterable[ImageInput]) -> list[str]: ...
    def caption(self, images: ImageInput | Iterable[ImageInput]) -> str | list[str]:
        """One image's caption, or a list of the captions of several. Each is a path, a file's bytes or a PIL image.

        The caption is empty where nothing was detected. An unreadable image raises ValueError.
        """
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            return self.caption([images])[0]
        captions: list[str] = []
        prepared = (_pixels(self._detector, number, image) for number, image in enumerate(images, 1))
        while batch := list(islice(prepared, 64)):
            captions += [caption.text for caption in self._bundle.caption(self._detector.extract(batch))]
        return captions


def _pixels(detector: Detector, number: int, image: ImageInput) -> Tensor | None:
    if isinstance(image, Image.Image):
        return detector.prepare(normalise(image))
    if isinstance(image, bytes):
        name, data = f"image {number}", image
    elif isinstance(image, str | os.PathLike):
        file = Location.of(image)
        require_file(file)
        name, data = str(file), file.read()
    else:
        raise TypeError(f"image {number} is a {type(image).__name__}. Pass a path, bytes or a PIL image.")
    try:
        return detector.read(data)[0]
    except UnreadableImage as error:
        raise InputError(f"{name} cannot be captioned: {error}. Mend it or leave it out.") from None

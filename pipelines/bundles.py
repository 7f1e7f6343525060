"""Bundles at paths and URIs, and captioning with one in this process."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import overload

from PIL import Image
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.bundle import MANIFEST, Bundle
from uncap.models.card import model_card
from uncap.models.detectors import Detector, DetectorIdentity, back_end, load_detector
from uncap.models.detectors.weights import pin
from uncap.models.devices import check_precision
from uncap.models.errors import InputError
from uncap.models.images import UnreadableImage, normalise
from uncap.pipelines.formats.text import require_file
from uncap.pipelines.runs import CONFIG

ImageInput = str | os.PathLike[str] | bytes | Image.Image


def write_bundle(bundle: Bundle, location: Location) -> None:
    location.write_folder({"README.md": model_card(bundle).encode()} | bundle.files())


def find_bundle(location: Location) -> Location:
    """A run folder stands for its model."""
    if not location.exists():
        raise InputError(f"{location} does not exist. Name the model folder of a finished run, such as run/model.")
    if not (location / MANIFEST).exists():
        if (location / "model" / MANIFEST).exists():
            return location / "model"
        if (location / CONFIG).exists():
            raise InputError(f"{location} has not finished training. Run its command again to continue.")
        raise InputError(f"{location} is not a model bundle. Name the model folder of a run, such as run/model.")
    return location


def read_bundle(location: Location) -> Bundle:
    folder = find_bundle(location)
    return Bundle.read(lambda name: (folder / name).read(), folder)


def detector_of(bundle: Bundle, weights: str | None) -> DetectorIdentity:
    """The bundle's detector, perhaps with its weights in another place."""
    if not back_end(bundle.detector.name).reads_images:
        raise InputError(
            "this model was trained on imported features, so it captions stores only. "
            "Import the images' features with uncap extract --from-features, and caption them with --store."
        )
    if weights is None:
        return bundle.detector
    return bundle.detector.model_copy(update={"weights": pin(weights), "revision": None})


class Model:
    """A trained captioner and its detector, in this process. Made by `uncap.load`."""

    def __init__(self, bundle: Bundle, detector: DetectorIdentity, precision: str) -> None:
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
            captions += [caption.text for caption in self._bundle.caption(self._detector.detect(batch))]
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

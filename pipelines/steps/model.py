"""Captioning with a bundle in this process."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import Unpack, overload

from PIL import Image
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.devices import best_device, check_precision
from uncap.models.core.errors import InputError
from uncap.models.decoding.options import CaptionOptions
from uncap.models.vision.base import Role, VisionIdentity, VisionModel
from uncap.models.vision.images import UnreadableImage, normalise
from uncap.models.vision.registry import load_vision
from uncap.pipelines.formats.text import require_file

ImageInput = str | os.PathLike[str] | bytes | Image.Image


class Model:
    """A trained captioner and its vision models, in this process. Made by `uncap.load`."""

    def __init__(self, bundle: Bundle, vision: Mapping[Role, VisionIdentity], precision: str) -> None:
        check_precision(precision)
        self._bundle, self._identities, self._precision = bundle, vision, precision

    @cached_property
    def _vision(self) -> dict[Role, VisionModel]:
        self._bundle.to(best_device())
        return {role: load_vision(model, self._precision) for role, model in self._identities.items()}

    @overload
    def caption(self, images: ImageInput, **options: Unpack[CaptionOptions]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, images: Iterable[ImageInput], **options: Unpack[CaptionOptions]) -> list[str]: ...
    def caption(self, images: ImageInput | Iterable[ImageInput], **options: Unpack[CaptionOptions]) -> str | list[str]:
        """One image's caption, or a list of the captions of several. Each is a path, a file's bytes or a PIL image.

        The caption is empty where nothing was detected. An unreadable image raises ValueError.
        """
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            return self.caption([images], **options)[0]
        captions: list[str] = []
        models, decoding = self._vision, self._bundle.recipe.decoding.asked(options)
        prepared = ([_pixels(model, *image) for model in models.values()] for image in enumerate(images, 1))
        while batch := list(islice(prepared, 64)):
            found = (model.extract(side) for model, side in zip(models.values(), zip(*batch, strict=True), strict=True))
            features = [dict(zip(models, image, strict=True)) for image in zip(*found, strict=True)]
            captions += [caption.text for caption in self._bundle.caption(features, decoding)]
        return captions


def _pixels(model: VisionModel, number: int, image: ImageInput) -> Tensor | None:
    if isinstance(image, Image.Image):
        return model.prepare(normalise(image))
    if isinstance(image, bytes):
        name, data = f"image {number}", image
    elif isinstance(image, str | os.PathLike):
        file = Location.of(image)
        require_file(file)
        name, data = str(file), file.read()
    else:
        raise TypeError(f"image {number} is a {type(image).__name__}. Pass a path, bytes or a PIL image.")
    try:
        return model.read(data)[0]
    except UnreadableImage as error:
        raise InputError(f"{name} cannot be captioned: {error}. Mend it or leave it out.") from None

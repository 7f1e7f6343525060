"""The work of a detector replica and of a captioner replica, on one batch. It needs no Ray.

Each image has an outcome of its own, because an exception would fail all of its batch.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from PIL import Image
from safetensors.torch import load, save

from uncap.cluster.storage import Location
from uncap.models.bundle import MANIFEST, Bundle, Caption
from uncap.models.core.errors import InputError
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.images import UnreadableImage
from uncap.models.vision.regions import Regions
from uncap.models.vision.registry import load_detector
from uncap.pipelines.stored.bundles import read_bundle
from uncap.serve.schemas import Alternative, Detected, Options, Region, Result

log = logging.getLogger("ray.serve")


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first use of torch would otherwise undo the next line.
    torch.set_num_threads(count)


class DetectorStage:
    """On a CPU, a lone image gets all the threads, for latency; several get a thread each, which is more efficient."""

    def __init__(
        self, identity: VisionIdentity, precision: str, megapixels: float, device: torch.device, threads: int = 1
    ) -> None:
        self._detector, self._megapixels = load_detector(identity, precision, device), megapixels
        self._wide = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(threads,))
        self._narrow = ThreadPoolExecutor(threads, initializer=_use_threads, initargs=(1,))
        self._threads = threads
        warm = self._detector.prepare(Image.radial_gradient("L").convert("RGB"))
        self._wide.submit(self._detector.extract, [warm]).result()

    def __call__(self, images: Sequence[bytes]) -> list[Detected | Result]:
        rounds = len(images) // self._threads * self._threads if self._detector.device.type == "cpu" else 0
        apart = [outcome for [outcome] in self._narrow.map(self._detect, ([image] for image in images[:rounds]))]
        return apart + self._wide.submit(self._detect, images[rounds:]).result()

    def _detect(self, images: Sequence[bytes]) -> list[Detected | Result]:
        outcomes: dict[int, Detected | Result] = {}
        sizes, prepared = {}, []
        for number, data in enumerate(images):
            try:
                pixels, sizes[number] = self._detector.read(data, self._megapixels)
            except UnreadableImage as error:
                outcomes[number] = Result(status="unreadable", reason=str(error))
                continue
            prepared.append(pixels)
        for (number, size), regions in zip(sizes.items(), self._detector.extract(prepared), strict=True):
            outcomes[number] = Detected(save(regions.tensors()), *size)
        return [outcomes[number] for number in range(len(images))]


def _result(caption: Caption, image: Detected, alternatives: int) -> Result:
    def pixels(box: tuple[float, ...]) -> tuple[float, float, float, float]:
        x1, y1, x2, y2 = (
            round(share * side, 1) for share, side in zip(box, (image.width, image.height) * 2, strict=True)
        )
        return x1, y1, x2, y2

    return Result(
        status=caption.status,
        caption=caption.text,
        score=caption.score,
        alternatives=[Alternative(caption=text, score=score) for text, score in caption.alternatives[:alternatives]],
        regions=[Region(term=found.term, score=found.score, box=pixels(found.box)) for found in caption.regions],
        width=image.width,
        height=image.height,
        reason=caption.reason,
    )


class CaptionerStage:
    def __init__(self, location: Location, detector: VisionIdentity, device: torch.device) -> None:
        self._location, self._detector, self._device = location, detector, device
        self._manifest = (location / MANIFEST).read()
        self._bundle = self._load()

    def _load(self) -> Bundle:
        bundle = read_bundle(self._location)
        if not bundle.detector.same_as(self._detector):
            raise InputError(f"{self._location} needs {bundle.detector}, and the service runs {self._detector}.")
        bundle.captioner.to(self._device)
        bundle.warm_up()
        return bundle

    def reload(self) -> None:
        """Takes up a bundle that has replaced ours. Until it is whole, loaded and warm, the old one answers."""
        try:
            manifest = (self._location / MANIFEST).read()
            if manifest != self._manifest:
                self._bundle, self._manifest = self._load(), manifest
                log.info(f"Serving the new bundle in {self._location}.")
        except (ValueError, OSError) as error:
            log.warning(f"Still serving the old bundle: {error}")

    def __call__(self, requests: Sequence[tuple[Detected, Options]]) -> list[Result]:
        bundle, alike = self._bundle, defaultdict(list)
        for number, (_, options) in enumerate(requests):
            alike[options.beams, options.max_words].append(number)
        results, usual = {}, bundle.recipe.decoding
        for (beams, words), numbers in alike.items():
            words = words or usual.max_words
            changes = {"beams": beams or usual.beams, "max_words": words, "min_words": min(words, usual.min_words)}
            images = [Regions(**load(requests[number][0].regions)) for number in numbers]
            for number, caption in zip(numbers, bundle.caption(images, usual.model_copy(update=changes)), strict=True):
                results[number] = _result(caption, requests[number][0], requests[number][1].alternatives)
        return [results[number] for number in range(len(requests))]

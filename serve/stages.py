"""The work of a vision replica and of a captioner replica, on one batch. It needs no Ray.

Each image has an outcome of its own, because an exception would fail all of its batch.
"""

import io
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import chain
from typing import cast

import torch
from PIL import Image
from safetensors.torch import load, save

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.core.errors import InputError
from uncap.models.core.threads import at_once, side_by_side
from uncap.models.detected.detectors.base import Detector
from uncap.models.detected.naming import in_generic_terms
from uncap.models.images.decoding import UnreadableImage
from uncap.models.vision.base import Output, VisionIdentity
from uncap.models.vision.regions import Regions
from uncap.models.vision_models import load_vision
from uncap.models.wording.facts import facts_of
from uncap.models.wording.request import ImageFacts, Request
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import fingerprint
from uncap.pipelines.stored.bundles import read_bundle
from uncap.pipelines.stored.runs import MANIFEST
from uncap.serve.schemas import Alternative, Declined, Extracted, Options, Region, Result, Wanted, Word

log = logging.getLogger("ray.serve")


def _packed(output: Output) -> bytes:
    tensors = output.tensors() if isinstance(output, Regions) else {"embedding": output}
    return save({name: tensor.contiguous() for name, tensor in tensors.items()})


def _unpacked(data: bytes) -> Output:
    tensors = load(data)
    return tensors["embedding"] if "embedding" in tensors else Regions(**tensors)


class VisionStage:
    """On a CPU, a lone image gets all the threads, for latency; several are shared out among them, which is faster."""

    def __init__(
        self,
        identities: Sequence[VisionIdentity],
        usual: Iterable[Wanted],
        precision: str,
        limits: Limits,
        device: torch.device,
    ) -> None:
        """It warms up on the `usual` requests."""
        self._models, self._limits = [load_vision(model, precision, device) for model in identities], limits
        self._device, picture = device, io.BytesIO()
        Image.radial_gradient("L").save(picture, "PNG")
        for wanted in set(usual):
            self([(picture.getvalue(), wanted)])

    def __call__(self, images: Sequence[tuple[bytes, Wanted]]) -> list[Extracted | Result]:
        size = math.ceil(len(images) / at_once(self._device))
        shares = [images[start : start + size] for start in range(0, len(images), size)]
        return list(chain(*side_by_side(self._extract, shares, self._device)))

    def _extract(self, images: Sequence[tuple[bytes, Wanted]]) -> list[Extracted | Result]:
        outcomes: list[Extracted | Result] = [Extracted({}, 0, 0) for _ in images]
        for which, model in enumerate(self._models):
            sizes, prepared = {}, []
            for number, (data, wanted) in enumerate(images):
                if which in (*wanted.models, wanted.namer) and isinstance(outcomes[number], Extracted):
                    try:
                        pixels, sizes[number] = model.read(data, self._limits.megapixels, self._limits.bands)
                    except UnreadableImage as error:
                        outcomes[number] = Result(status="unreadable", reason=str(error))
                        continue
                    prepared.append(pixels)
            for (number, (width, height)), output in zip(sizes.items(), model.extract(prepared), strict=True):
                features, _, _, objects, _ = cast(Extracted, outcomes[number])
                if which == images[number][1].namer and isinstance(model, Detector) and isinstance(output, Regions):
                    objects = [astuple(found) for found in in_generic_terms(model, output.to(torch.float32))]
                else:
                    features = features | {model.role: _packed(output)}
                outcomes[number] = Extracted(features, width, height, objects, fingerprint(images[number][0]))
        return outcomes


def _result(caption: Caption, image: Extracted, options: Options) -> Result:
    def pixels(box: tuple[float, ...]) -> tuple[float, float, float, float]:
        x1, y1, x2, y2 = (
            round(share * side, 1) for share, side in zip(box, (image.width, image.height) * 2, strict=True)
        )
        return x1, y1, x2, y2

    regions = list(map(astuple, caption.regions)) or image.objects
    return Result(
        status=caption.status,
        caption=caption.text,
        score=caption.score,
        confidence=caption.confidence,
        reviewed=caption.reviewed,
        words=[Word(word=word, support=support) for word, support in caption.words],
        tags=caption.tags,
        alternatives=[
            Alternative(caption=text, score=score) for text, score in caption.alternatives[: options.alternatives]
        ],
        regions=[Region(term=term, score=score, box=pixels(box)) for term, score, box in regions if options.regions],
        width=image.width,
        height=image.height,
        reason=caption.reason,
    )


def require_vision(bundle: Bundle, location: Location, running: Sequence[VisionIdentity]) -> None:
    needed = list(bundle.vision.values())
    if len(needed) != len(running) or not all(any(map(model.same_as, running)) for model in needed):
        needs, runs = (" and ".join(map(str, models)) for models in (needed, running))
        raise InputError(f"{location} needs {needs}, and the service runs {runs}. Start the service again.")


class CaptionerStage:
    def __init__(self, location: Location, vision: Sequence[VisionIdentity], device: torch.device) -> None:
        self._location, self._vision, self._device = location, vision, device
        self._manifest = (location / MANIFEST).read()
        self._bundle = self._load()

    def _load(self) -> Bundle:
        bundle = read_bundle(self._location)
        require_vision(bundle, self._location, self._vision)
        return bundle.to(self._device).warmed()

    def reload(self) -> None:
        """Takes up a bundle that has replaced ours. Until it is whole, loaded and warm, the old one answers."""
        try:
            manifest = (self._location / MANIFEST).read()
            if manifest != self._manifest:
                self._bundle, self._manifest = self._load(), manifest
                log.info(f"Serving the new bundle in {self._location}.")
        except (ValueError, OSError) as error:
            log.warning(f"Still serving the old bundle: {error}")

    @property
    def styles(self) -> list[str]:
        return list(self._bundle.datastore.style_names)

    def __call__(self, requests: Sequence[tuple[Extracted, Options]]) -> list[Result | Declined]:
        """An image's own facts are the first of its options'. The rest show what other values a column has."""
        bundle, alike, results = self._bundle, defaultdict(list), dict[int, Result | Declined]()
        for number, (_, options) in enumerate(requests):
            alike[repr((options.asked, options.neutral_words))].append(number)
        for numbers in alike.values():
            some = [requests[number] for number in numbers]
            images = [{role: _unpacked(image.features[role]) for role in bundle.vision} for image, _ in some]
            known = [ImageFacts(facts_of(options.facts or [{}])[0], image.fingerprint) for image, options in some]
            try:
                request = Request.of(bundle.recipe.decoding, some[0][1].asked, some[0][1].neutral_words)
                captions = bundle.caption(images, request, known)
            except InputError as error:
                results |= dict.fromkeys(numbers, Declined(str(error)))
            else:
                results |= {n: _result(caption, *requests[n]) for n, caption in zip(numbers, captions, strict=True)}
        return [results[number] for number in range(len(requests))]

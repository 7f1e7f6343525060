"""From image files to a store's rows: the work of one extraction worker, with or without Ray."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from uncap.cluster.connection import this_node
from uncap.cluster.outages import Outage, is_passing, patiently
from uncap.cluster.storage import Location
from uncap.models.core.threads import at_once
from uncap.models.images.decoding import ImageTooLarge, UnreadableImage
from uncap.models.vision.base import Output, VisionIdentity, VisionModel
from uncap.models.vision_models import load_vision
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, fingerprint, read_images
from uncap.pipelines.stored.store import Failure, Row, write_shard

_REMEMBERED = 1024


@dataclass(frozen=True)
class _Prepared:
    image: ImageFile
    fingerprint: str
    size: tuple[int, int]
    pixels: Tensor | None


def _prepare(model: VisionModel, limits: Limits, image: ImageFile, data: bytes | Exception) -> _Prepared | Failure:
    try:
        if isinstance(data, Exception):
            raise data
        pixels, size = model.read(data, limits.megapixels, limits.bands)
    except UnreadableImage as error:
        # A limit may be raised before the next run, so only other faults of the content last.
        return failure_of(image, str(error), lasting=not isinstance(error, ImageTooLarge))
    except MemoryError:
        return failure_of(image, "the machine ran out of memory for it; the next run tries it again")
    except Exception as error:
        if error is not data or isinstance(error, Outage) or is_passing(error):
            raise
        reason = f"it cannot be read ({getattr(error, 'strerror', None) or error})"
        return failure_of(image, reason)
    return _Prepared(image, fingerprint(data), size, pixels)


def failure_of(image: ImageFile, reason: str, lasting: bool = False) -> Failure:
    """Only a fault that is known to lie in the content lasts. A worker's death may be for lack of memory."""
    return Failure(image.id, source_of(image), image.stamp, reason, lasting)


def source_of(image: ImageFile) -> str:
    return image.file.uri.encode(errors="backslashreplace").decode()


class Recent:
    """A model that remembers the last files it was run on, and is not run again on their bytes."""

    def __init__(self, model: VisionModel) -> None:
        self._model, self._outputs = model, OrderedDict[str, Output]()

    def extract(self, images: Sequence[_Prepared]) -> list[Output]:
        outputs = self._outputs
        new = {image.fingerprint: image.pixels for image in images if image.fingerprint not in outputs}
        outputs.update(zip(new, self._model.extract(list(new.values())), strict=True))
        found = [outputs[image.fingerprint] for image in images]
        for image in images:
            outputs.move_to_end(image.fingerprint)
        while len(outputs) > _REMEMBERED:
            outputs.popitem(last=False)
        return found


def extract_files(
    model: VisionModel, images: Sequence[ImageFile], limits: Limits, recent: Recent | None = None
) -> Iterator[Row | Failure]:
    """A row or a failure for each image. The next batch is decoded while the model works on this one."""
    recent = recent or Recent(model)
    contents, size = read_images(images, limits), model.batch_size * at_once(model.device)
    with ThreadPoolExecutor(torch.get_num_threads()) as decoders:

        def start_batch() -> Iterator[_Prepared | Failure]:
            return decoders.map(lambda item: _prepare(model, limits, *item), list(islice(contents, size)))

        coming = start_batch()
        while batch := list(coming):
            coming = start_batch()
            yield from (item for item in batch if isinstance(item, Failure))
            ready = [item for item in batch if isinstance(item, _Prepared)]
            for item, output in zip(ready, recent.extract(ready), strict=True):
                yield Row(
                    item.image.id,
                    source_of(item.image),
                    item.fingerprint,
                    item.image.stamp,
                    *item.size,
                    output,
                )


@dataclass(frozen=True)
class Extracted:
    images: int
    shard: str | None
    failures: list[Failure]
    node: str = ""


class ShardExtractor:
    def __init__(self, store: Location, model: VisionIdentity, precision: str, limits: Limits) -> None:
        self.store, self.limits = store, limits
        self.model = load_vision(model, precision)
        self._recent = Recent(self.model)

    def __call__(self, images: Sequence[ImageFile]) -> Extracted:
        outcomes = patiently(lambda: list(extract_files(self.model, images, self.limits, self._recent)), images[0].file)
        rows = [outcome for outcome in outcomes if isinstance(outcome, Row)]
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        return Extracted(len(images), write_shard(self.store, rows) if rows else None, failures, this_node())

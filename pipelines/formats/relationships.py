"""Related boxes, from Visual Genome's relationships.json or Scene-Graph-Benchmark's custom_prediction.json."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.ids import canonical, id_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.text import parse_json, read_text

# The benchmark scores every pair of boxes, best first, and reports boxes in the image as it resized it.
_BEST_PAIRS = 20
_SHORT_SIDE, _LONG_SIDE = 600, 1000

_Boxes = dict[str, list[list[list[float]]]]


@dataclass(frozen=True)
class Relationships:
    """boxes: image -> for each triplet, x1, y1, x2, y2 of its subject and its object, in pixels."""

    file: Location
    boxes: _Boxes
    resized: bool

    def fractions(self, image: str, width: int, height: int) -> Tensor:
        scale = min(_SHORT_SIDE / min(width, height), _LONG_SIDE / max(width, height)) if self.resized else 1
        return torch.tensor(self.boxes[image]).view(-1, 2, 4) / (scale * torch.tensor([width, height] * 2))


def _visual_genome(images: list[Any]) -> _Boxes:
    def box(thing: Any) -> list[float]:
        x, y, width, height = (float(thing[key]) for key in "xywh")
        return [x, y, x + width, y + height]

    return {
        id_of(image["image_id"]): [[box(one["subject"]), box(one["object"])] for one in image["relationships"]]
        for image in images
        if "image_id" in image
    }


def _benchmark(predictions: dict[str, Any], files: list[str]) -> _Boxes:
    def box(image: Any, number: int) -> list[float]:
        x1, y1, x2, y2 = map(float, image["bbox"][number])
        return [x1, y1, x2, y2]

    return {
        canonical(files[int(number)]): [[box(image, s), box(image, o)] for s, o in image["rel_pairs"][:_BEST_PAIRS]]
        for number, image in predictions.items()
    }


def read_relationships(file: Location, limits: Limits) -> Relationships:
    document = parse_json(read_text(file, limits), file, limits)
    try:
        if isinstance(document, list):
            return Relationships(file, _visual_genome(document), resized=False)
        info = file.parent / "custom_data_info.json"
        if not info.exists() and all("rel_pairs" in image for image in document.values()):
            raise InputError(f"{file} numbers its images, and {info} would name them. Put the two files side by side.")
        files = parse_json(read_text(info, limits), info, limits)["idx_to_files"] if info.exists() else []
        return Relationships(file, _benchmark(document, files), resized=True)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{file} is in no known form. Give Visual Genome's relationships.json, or Scene-Graph-Benchmark's "
            "custom_prediction.json."
        ) from None

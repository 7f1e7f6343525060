"""Image-level labels: Visual Genome's objects, attributes or relationships, COCO instances, or a plain tag file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.text.cleaning import plain
from uncap.models.text.english import singular
from uncap.pipelines.formats.cells import texts_in
from uncap.pipelines.formats.columns import ID_NAMES, normal_name
from uncap.pipelines.formats.ids import id_of
from uncap.pipelines.formats.instances import instances_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.tables import delimiter_of, rows_of
from uncap.pipelines.formats.text import is_json, parse_json, read_text

_CURE = "Give COCO instances, Visual Genome's JSON, or on each line an image's name and its tags, between commas."
_MOST_WORDS = 4
_TAG_COLUMN = re.compile(r"(tags?|labels?|keywords?|class(es)?|categor(y|ies)|objects?)[_ ]?\d*")


@dataclass(frozen=True)
class Labels:
    """images: image -> its labels, sorted, in lower case and in the singular."""

    file: Location
    images: dict[str, list[str]]


def _visual_genome(image: dict[str, Any]) -> Iterator[str]:
    things = [*image.get("objects", ()), *image.get("attributes", ())]
    for relationship in image.get("relationships", ()):
        things += [relationship["subject"], relationship["object"]]
        yield relationship["predicate"]
    for thing in things:
        yield from thing.get("names") or [thing.get("name", "")]
        yield from thing.get("attributes", ())


def _from_json(document: Any, file: Location) -> list[tuple[Any, list[str]]]:
    if isinstance(document, dict) and "annotations" in document:
        return [(image, list(held)) for image, held in instances_of(document, file)[0].items()]
    if isinstance(document, dict) and "image_id" not in document:
        return [(image, tags.split(",") if isinstance(tags, str) else list(tags)) for image, tags in document.items()]
    images = document if isinstance(document, list) else [document]
    return [(image["image_id"], list(_visual_genome(image))) for image in images if "image_id" in image]


def _from_lines(text: str) -> list[tuple[Any, list[str]]]:
    """Under a header that names its columns of tags, the other columns are passed over."""
    rows = [row for row in rows_of(text, delimiter_of(text) or ",") if not row[0].startswith("#")]
    name, others = 0, {0}
    for number, row in enumerate(rows[:12]):
        heads = [normal_name(cell) for cell in row]
        tagged = {place for place, head in enumerate(heads) if _TAG_COLUMN.fullmatch(head)}
        if ids := [place for place, head in enumerate(heads) if head in ID_NAMES and (tagged or not place)]:
            rows, name = rows[number + 1 :], min(ids, key=lambda place: heads[place].endswith("id"))
            others = set(range(len(heads))) - tagged if tagged else {name}
            break
    tags = (",".join(texts_in([cell for place, cell in enumerate(row) if place not in others])) for row in rows)
    return [(row[name], re.split("[,;|\n]", own)) for row, own in zip(rows, tags, strict=True) if len(row) > name]


def read_image_labels(file: Location, limits: Limits) -> Labels:
    text, images = read_text(file, limits), defaultdict[str, set[str]](set)
    try:
        for image, tags in (
            _from_json(parse_json(text, file, limits), file) if is_json(text) or text[:1] == "[" else _from_lines(text)
        ):
            words = [plain(tag).lower().split() for tag in tags]
            images[id_of(image)].update(" ".join([*tag[:-1], singular(tag[-1])]) for tag in words if tag)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{file} holds labels in no known form. {_CURE}") from None
    lengths = [len(tag.split()) for tags in images.values() for tag in tags]
    if not lengths:
        raise InputError(f"{file} holds no labels. {_CURE}")
    if sum(lengths) > _MOST_WORDS * len(lengths):
        raise InputError(f"{file} holds sentences, and --labels takes tags. Give captions of images with --pairs.")
    return Labels(file, {image: sorted(tags) for image, tags in images.items()})

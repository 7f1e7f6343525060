"""Which objects each image holds, from a COCO instances file; and the words for each class."""

from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.ids import id_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.tables import delimiter_of, rows_of
from uncap.pipelines.formats.text import parse_json, read_text


def read_instances(file: Location, limits: Limits) -> tuple[dict[str, set[str]], list[str]]:
    """Image -> the classes that have a box in it, and all the classes."""
    return instances_of(parse_json(read_text(file, limits), file, limits), file)


def instances_of(document: Any, file: Location) -> tuple[dict[str, set[str]], list[str]]:
    try:
        classes = {category["id"]: str(category["name"]).strip().lower() for category in document["categories"]}
        held: dict[str, set[str]] = {id_of(image["id"]): set() for image in document.get("images", [])}
        for box in document["annotations"]:
            held.setdefault(id_of(box["image_id"]), set()).add(classes[box["category_id"]])
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{file} is not a COCO instances file: it needs categories, and annotations with a category_id. "
            "Give a file such as instances_val2014.json."
        ) from None
    return held, list(classes.values())


def read_synonyms(file: Location, limits: Limits) -> dict[str, list[str]]:
    """On each line a class, and after commas the other words for it."""
    rows = rows_of(text := read_text(file, limits).lower(), delimiter_of(text) or ",")
    rows = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    if not any(len(row) > 1 for row in rows):
        raise InputError(f"{file} lists no synonyms. Write a class on each line, and after commas its other names.")
    return {row[0]: row[1:] for row in rows}

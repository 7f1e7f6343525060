"""Which of a table's columns holds the text, and which names the image."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.text.words import split

TEXT_NAMES = {
    *(
        "caption",
        "captions",
        "text",
        "sentence",
        "sentences",
        "comment",
        "description",
        "reference",
        "references",
    ),
    *("prediction", "generated_text", "alt", "alt_text", "raw", "légende", "texte", "phrase"),
}
# In the order in which they are trusted.
_ID_NAMES = (
    *(
        "cocoid",
        "image_id",
        "file_name",
        "filename",
        "image_name",
        "image",
        "img",
        "image_path",
        "file",
        "path",
    ),
    *("photo", "picture", "img_id", "id", "key", "url", "image_url"),
)
ID_NAMES = set(_ID_NAMES)
_PREDICTIONS = {"prediction", "generated_text"}
_FILE = re.compile(r"[^\t]*\.(?:jpe?g|png|gif|webp|bmp|tiff?|avif|hei[cf])(?:\.\d+)?(?:#\w+)*", re.IGNORECASE)
_ADDRESS_OR_NUMBER = re.compile(r"\w+://\S+|[\d\s.,:/#_-]*\d|\w*\d\w*(?:#\d+)?", re.ASCII)


def normal_name(name: str) -> str:
    return "_".join(name.strip(' "').lower().replace("-", " ").split())


def is_reference(cell: str) -> bool:
    """A file name, an address, a number or a code: something that points at an image and says nothing."""
    cell = cell.strip()
    return len(cell) < 2000 and bool(_FILE.fullmatch(cell) or _ADDRESS_OR_NUMBER.fullmatch(cell))


def texts_in(cell: Any) -> list[str]:
    """A cell may hold one text or a list of them, each perhaps wrapped in an object."""
    if isinstance(cell, str):
        return [cell]
    if isinstance(cell, Mapping):
        return next(([cell[key]] for key in ("raw", "caption", "text") if isinstance(cell.get(key), str)), [])
    return [text for part in cell for text in texts_in(part)] if isinstance(cell, list) else []


def _sample(cells: Sequence[Any]) -> list[str]:
    return [text for cell in cells[:: len(cells) // 200 + 1] for text in texts_in(cell) if text.strip()]


def _is_prose(cells: Sequence[Any]) -> bool:
    texts = _sample(cells)
    return 2 * sum(not is_reference(text) and len(split(text[:200])) >= 3 for text in texts) > len(texts)


def text_columns(
    columns: Mapping[str, Sequence[Any]], file: Location, wanted: str | None, predictions: bool
) -> list[str]:
    """Usually one; several where they are numbered, as in caption_1, caption_2."""
    names = list(columns)
    if wanted is not None:
        chosen = [name for name in names if normal_name(name) == normal_name(wanted)]
        if not chosen and wanted in map(str, range(1, len(names) + 1)):
            chosen = [names[int(wanted) - 1]]
        if not chosen:
            raise InputError(f"{file} has no column called {wanted}. Give --column one of: {', '.join(names)}.")
        return chosen[:1]
    named = [name for name in names if normal_name(name) in TEXT_NAMES and any(map(texts_in, columns[name]))]
    prose = [name for name in names if normal_name(name) not in ID_NAMES | {"reason"} and _is_prose(columns[name])]
    candidates = list(dict.fromkeys(prose + [name for name in named if predictions or not prose]))
    # A file may hold a system's output beside the references.
    candidates = [name for name in candidates if (normal_name(name) in _PREDICTIONS) == predictions] or candidates
    if not candidates:
        raise InputError(f"{file} has no column of sentences. Give --column one of: {', '.join(names[:20])}.")
    stems = {normal_name(name).rstrip("0123456789_") for name in candidates}
    if len(candidates) > 1 and not (len(stems) == 1 and stems <= TEXT_NAMES):
        raise InputError(f"{file} has several columns of text: {', '.join(candidates)}. Choose one with --column.")
    return candidates


def id_columns(columns: Mapping[str, Sequence[Any]], texts: Sequence[str]) -> list[str]:
    """The columns that name the image, the most trusted first."""
    others = [name for name in columns if name not in texts]
    named = [name for known in _ID_NAMES for name in others if normal_name(name) == known]
    files = [
        name for name in others if (cells := _sample(columns[name])) and all(_FILE.fullmatch(c.strip()) for c in cells)
    ]
    # A bare "id" often numbers the rows, so any other way to name the image is better.
    sure = list(dict.fromkeys([name for name in named if normal_name(name) not in ("id", "key")] + files))
    return sure or named or others[:1]

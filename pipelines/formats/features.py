"""Bottom-up features, in TSV files of 10 or 6 columns or in .npz files, read one image at a time."""

import base64
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.ids import canonical
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.text import parse_json, read_text, require_file, unpacked

# A row of 100 boxes with 2,048 features is 1.1 MB, so the limit on a line of text would not do.
_LONGEST_ROW = 64 << 20


@dataclass(frozen=True)
class Features:
    """boxes: (n, 4) in pixels. The labels are (n,) places in their lists, and None where the file has none."""

    width: int
    height: int
    boxes: np.ndarray
    features: np.ndarray
    classes: np.ndarray | None = None
    confidence: np.ndarray | None = None
    attributes: np.ndarray | None = None
    sureness: np.ndarray | None = None


@dataclass(frozen=True)
class Entry:
    """An image's id, its bytes, and a function that parses them or raises ValueError."""

    id: str
    data: bytes
    parse: Callable[[], Features]


def read_labels(file: Location | None, limits: Limits) -> tuple[str, ...]:
    """A name on each line, or several between commas. A first line for the background is no class."""
    if file is None:
        return ()
    names = [line.strip().lower() for line in read_text(file, limits).split("\n") if line.strip()]
    names = names[1:] if names and names[0].startswith("__") else names
    if not names:
        raise InputError(f"{file} holds no names. Put one on each line.")
    return tuple(names)


def read_box_labels(file: Location, limits: Limits) -> dict[str, list[str]]:
    """A JSON object from each image's id to the class of each of its boxes."""
    document = parse_json(read_text(file, limits), file, limits)
    rows = document.values() if isinstance(document, dict) else [None]
    if not all(isinstance(row, list) and all(isinstance(name, str) for name in row) for row in rows):
        raise InputError(f'{file} does not give each box a class. Write it as {{"42": ["dog", "ball"], ...}}.')
    return {canonical(image): [name.strip().lower() for name in row] for image, row in document.items()}


def _array(cell: bytes, dtype: type, rows: int) -> np.ndarray:
    # Python 3 writers leave the b'...' of a printed bytes object around the digits.
    digits = cell[2:-1] if cell.startswith(b"b'") else cell
    return np.frombuffer(base64.b64decode(digits, validate=True), dtype).reshape(rows, -1)


def _from_row(cells: list[bytes]) -> Features:
    if len(cells) not in (6, 10):
        raise ValueError(f"its row has {len(cells)} columns, not 6 or 10")
    count = int(cells[-3])
    boxes, features = (_array(cell, np.float32, count) for cell in cells[-2:])
    if len(cells) == 6:
        return Features(int(cells[1]), int(cells[2]), boxes, features)
    labels = [
        _array(cell, kind, count)[:, 0] for cell, kind in zip(cells[3:7], (np.int64, np.float32) * 2, strict=True)
    ]
    return Features(int(cells[2]), int(cells[1]), boxes, features, *labels)


def _from_npz(data: bytes, limits: Limits) -> Features:
    def first(*names: str) -> Any:
        return next((arrays[name] for name in names if name in arrays), None)

    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(member.file_size for member in members) > limits.most_unpacked(len(data)):
            raise ValueError(f"it unpacks to over {limits.expansion:g} times its size (limits.expansion)")
        arrays = np.load(io.BytesIO(data), allow_pickle=False)
        boxes, features = first("bbox", "boxes"), first("x", "features", "feat")
        width, height = first("image_w", "img_w"), first("image_h", "img_h")
        if any(part is None for part in (boxes, features, width, height)):
            raise ValueError("it lacks one of x, bbox, image_w and image_h")
        features = features.T if len(features) != len(boxes) else features
        labels = map(first, ("objects_id", "objects_conf", "attrs_id", "attrs_conf"))
        return Features(int(width.item()), int(height.item()), boxes, features, *labels)
    except (zipfile.BadZipFile, zlib.error, EOFError, TypeError, RuntimeError) as error:
        raise ValueError(f"it is a damaged .npz file ({error})") from None


def _rows(file: Location) -> Iterator[Entry]:
    with unpacked(file) as stream:
        for line in iter(partial(stream.readline, _LONGEST_ROW), b""):
            cells = line.strip().removeprefix(b"\xef\xbb\xbf").split(b"\t")
            if len(line) == _LONGEST_ROW:
                raise InputError(f"{file} has a line of over 64 MB, so it is no bottom-up file. Check the path.")
            if cells[0] not in (b"", b"img_id", b"image_id"):
                yield Entry(cells[0][:200].decode(errors="replace"), line.strip(), partial(_from_row, cells))


def read_features(source: Location, limits: Limits) -> Iterator[Entry]:
    """A TSV file, an .npz file, or a folder of either."""
    names = sorted(source.children()) if source.is_folder() else None
    files = [source] if names is None else [source / n for n in names if n[0] != "." and (".tsv" in n or ".npz" in n)]
    for file in files:
        if file.name.endswith(".npz"):
            require_file(file)
            data = file.read()
            yield Entry(file.name.removesuffix(".npz"), data, partial(_from_npz, data, limits))
        else:
            yield from _rows(file)

"""Writing captions in the format that the output's name asks for."""

import contextlib
import csv
import io
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow
from pyarrow import parquet

from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.ids import result_id
from uncap.pipelines.formats.sources import ImageFile

Captions = Mapping[str, Caption]

_TEXTS = ["image_id", "caption", "status", "reason"]
_WRITTEN = re.compile(
    rb'(?:\xef\xbb\xbf)?image_id,caption,status,reason|\[\s*\]|(?:\[\n)?\{"image_id": .*?, "caption": '
)


def results(captions: Captions) -> list[dict[str, Any]]:
    """COCO results. An image without a caption keeps its place, so that it is scored, and says why."""
    return [
        {"image_id": result_id(name), "caption": caption.text}
        | ({} if caption.status == "ok" else {"status": caption.status, "reason": caption.reason})
        for name, caption in captions.items()
    ]


def _rows(captions: Captions) -> list[dict[str, Any]]:
    return [
        {"image_id": name, "caption": c.text, "status": c.status, "reason": c.reason, "confidence": c.confidence}
        for name, c in captions.items()
    ]


def _lines(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [json.dumps(row, ensure_ascii=False) for row in rows]


def _coco(captions: Captions) -> bytes:
    # ASCII, because the COCO tools open it in the locale's encoding.
    return ("[\n" + ",\n".join(map(json.dumps, results(captions))) + "\n]\n").encode()


def _json_lines(captions: Captions) -> bytes:
    return "".join(f"{line}\n" for line in _lines(_rows(captions))).encode()


def _metadata(captions: Captions) -> bytes:
    """A Hugging Face image folder's. A row for an unreadable image would break its loader."""
    rows = [{"file_name": name, "text": c.text} for name, c in captions.items() if c.status != "unreadable"]
    return "".join(f"{line}\n" for line in _lines(rows)).encode()


def _csv(captions: Captions) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_TEXTS, "confidence"])
    for row in _rows(captions):
        cells = ["" if cell is None else str(cell) for cell in row.values()]
        # A spreadsheet would run these as formulas.
        writer.writerow([f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell for cell in cells])
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel garbles accents.


def _parquet(captions: Captions) -> bytes:
    schema = pyarrow.schema([*((name, pyarrow.string()) for name in _TEXTS), ("confidence", pyarrow.float64())])
    sink = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(_rows(captions), schema), sink)
    return sink.getvalue()


_WRITERS = {".json": _coco, ".jsonl": _json_lines, ".csv": _csv, ".parquet": _parquet}


def writer_for(out: Location) -> Callable[[Captions], bytes]:
    name = out.name.lower()
    if name == "metadata.jsonl":
        return _metadata
    if (suffix := posixpath.splitext(name)[1]) not in _WRITERS:
        raise InputError(f"{out} does not say which format to write. End its name in {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]


def holds_captions(file: Location) -> bool:
    """Whether it begins as a file that one of the writers here made."""
    head = file.head()
    if head.startswith(b"PAR1"):
        with contextlib.suppress(pyarrow.ArrowException, OSError):
            names = file.read_with(lambda stream: parquet.read_schema(stream).names)
            return bool(names[:4] == _TEXTS)
    return _WRITTEN.match(head) is not None


def sidecar_files(images: Sequence[ImageFile]) -> dict[str, Location]:
    """The .txt file beside each image."""
    if packed := next((image for image in images if image.container), None):
        raise InputError(f"{packed.id} is inside {packed.file}, so nothing can be written beside it. Use --out.")
    files = {image.id: image.file.parent / f"{posixpath.splitext(image.file.name)[0]}.txt" for image in images}
    for file, seen in Counter(files.values()).most_common(1):
        if seen > 1:
            twins = " and ".join(name for name in files if files[name] == file)
            raise InputError(f"{twins} would share {file}. Rename one.")
    return files

"""Writing captions, a row at a time, in the format that the output's name asks for."""

import contextlib
import csv
import io
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import pyarrow
from pyarrow import parquet

from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.columns import normal_name
from uncap.pipelines.formats.ids import result_id
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_columns
from uncap.pipelines.formats.workbooks import write_sheet

Captions = Iterable[tuple[str, Caption]]
"""Each image's id and caption. It can be gone through several times."""
Row = dict[str, Any]

OURS = ("image_id", "caption", "status", "reason", "confidence")
_WRITTEN = re.compile(
    rb'(?:\xef\xbb\xbf)?image_id,caption,status,reason|\[\s*\]|(?:\[\n)?\{"image_id": .*?, "caption": '
)
_ROW_GROUP = 20_000


class Table(NamedTuple):
    """types: those of a Parquet file's columns, where they are not text. delimiter: that of a CSV file."""

    columns: Sequence[str]
    rows: Iterable[Row]
    types: dict[str, pyarrow.DataType]
    delimiter: str = ","


def as_text(cell: Any) -> Any:
    """A spreadsheet would run some cells of a CSV file as formulas."""
    formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"[+-]\d+(?:\.\d+)?", cell) else cell


def result(name: str, caption: Caption) -> Row:
    """A COCO result. An image without a caption keeps its place, so that it is scored, and says why."""
    why = {} if caption.status == "ok" else {"status": caption.status, "reason": caption.reason}
    return {"image_id": result_id(name), "caption": caption.text} | why


def _row(name: str, caption: Caption) -> Row:
    return dict(zip(OURS, (name, caption.text, caption.status, caption.reason, caption.confidence), strict=True))


def _guarded_row(name: str, caption: Caption) -> Row:
    return {column: as_text(cell) for column, cell in _row(name, caption).items()}


def _metadata_row(name: str, caption: Caption) -> Row | None:
    """A Hugging Face image folder's. A row for an unreadable image would break its loader."""
    return None if caption.status in ("unreadable", "low_confidence") else {"file_name": name, "text": caption.text}


def _coco(table: Table, file: BinaryIO) -> None:
    file.write(b"[\n")
    for number, row in enumerate(table.rows):
        # ASCII, because the COCO tools open it in the locale's encoding.
        file.write(b",\n" * bool(number) + json.dumps({k: v for k, v in row.items() if v is not None}).encode())
    file.write(b"\n]\n")


def _json_lines(table: Table, file: BinaryIO) -> None:
    file.writelines(f"{json.dumps(row, ensure_ascii=False, default=str)}\n".encode() for row in table.rows)


def _csv(table: Table, file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # Without the mark, Excel garbles accents.
    writer = csv.DictWriter(text, table.columns, delimiter=table.delimiter)
    writer.writeheader()
    writer.writerows(table.rows)
    text.detach()


def _parquet(table: Table, file: BinaryIO) -> None:
    schema = pyarrow.schema([(name, table.types.get(name, pyarrow.string())) for name in table.columns])
    with parquet.ParquetWriter(file, schema) as writer:
        rows = iter(table.rows)
        while group := list(islice(rows, _ROW_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


def _workbook(table: Table, file: BinaryIO) -> None:
    write_sheet(table.columns, ([row.get(name) for name in table.columns] for row in table.rows), file)


class Format(NamedTuple):
    """columns: those of its rows. The first names the image, and the second holds the caption."""

    row: Callable[[str, Caption], Row | None]
    write: Callable[[Table, BinaryIO], None]
    columns: Sequence[str] = OURS


METADATA = Format(_metadata_row, _json_lines, ("file_name", "text"))
COCO, CSV, WORKBOOK = Format(result, _coco, OURS[:2]), Format(_guarded_row, _csv), Format(_row, _workbook)
_FORMATS = {
    ".json": COCO,
    ".jsonl": Format(_row, _json_lines),
    ".csv": CSV,
    ".xlsx": WORKBOOK,
    ".parquet": Format(_row, _parquet),
}


def format_of(out: Location) -> Format:
    name = out.name.lower()
    if name == "metadata.jsonl":
        return METADATA
    if (suffix := posixpath.splitext(name)[1]) not in _FORMATS:
        raise InputError(f"{out} does not say which format to write. End its name in {', '.join(_FORMATS)}.")
    return _FORMATS[suffix]


def has_ours(columns: Collection[str]) -> bool:
    return all(name in columns or f"uncap_{name}" in columns for name in OURS)


def our_names(columns: Collection[str], number: int = 1) -> dict[str, str]:
    """What our columns are called beside these, for the image of that number in a row. None replaces a user's own."""
    taken, ours = set(map(normal_name, columns)), has_ours(columns)
    names = {name: name if number == 1 else f"{name}_{number}" for name in OURS}
    return {
        key: f"uncap_{name}" if f"uncap_{name}" in taken or (name in taken and not (ours and name in columns)) else name
        for key, name in names.items()
    }


def holds_captions(file: Location, limits: Limits) -> bool:
    """Whether one of the writers here made it."""
    with contextlib.suppress(InputError, pyarrow.ArrowException, OSError):
        if (head := file.head()).startswith(b"PAR1"):
            names = file.read_with(lambda stream: parquet.read_schema(stream).names)
            return tuple(names[:4]) == OURS[:4] or has_ours(names)
        return _WRITTEN.match(head) is not None or has_ours(read_columns(file, limits))
    return False

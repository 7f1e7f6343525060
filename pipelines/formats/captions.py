"""Writing captions, a row at a time, in the format that the output's name asks for."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import pyarrow
from pyarrow import parquet

from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.columns import normal_name
from uncap.pipelines.formats.ids import result_id
from uncap.pipelines.formats.workbooks import write_sheet

Captions = Iterable[tuple[str, Caption]]
"""Each image's id and caption. It can be gone through several times."""
Row = dict[str, Any]
Names = dict[str, str]
"""Each of our columns -> what it is called in one table."""

OURS = ("image_id", "caption", "status", "reason", "confidence")
WORDS, KEYWORDS, REVIEW = "words", "keywords", "review"
REVIEWS = ("reviewed", "passed")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROW_GROUP = 20_000


class Table(NamedTuple):
    """types: those of a Parquet file's columns, where they are not text. delimiter: that of a CSV file.
    above: its rows above the header.
    """

    columns: Sequence[str]
    rows: Iterable[Row]
    types: dict[str, pyarrow.DataType]
    delimiter: str = ","
    above: Sequence[Sequence[str]] = ()


def heading(column: str) -> str:
    """A column without a heading, or with that of another, is told apart by a NUL and its number."""
    return column.partition("\0")[0]


def as_text(cell: Any) -> Any:
    """A spreadsheet would run some cells of a CSV file as formulas."""
    formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if formula and not re.fullmatch(r"[+-]\d+(?:\.\d+)?", cell) else cell


def unguarded(text: str) -> str:
    """Without the apostrophe of `as_text`."""
    return text[1:] if text.startswith("'") and text.startswith(_FORMULA_STARTS, 1) else text


def result(name: str, caption: Caption) -> Row:
    """A COCO result. An image without a caption keeps its place, so that it is scored, and says why."""
    why = {} if caption.status == "ok" else {"status": caption.status, "reason": caption.reason}
    return {"image_id": result_id(name), "caption": caption.text} | why | _review(caption) | _keywords(caption)


def review_of(caption: Caption) -> str:
    """One of REVIEWS, or nothing."""
    return "reviewed" if caption.reviewed else "passed" if caption.passed else ""


def _review(caption: Caption) -> Row:
    return {REVIEW: review} if (review := review_of(caption)) else {}


def _keywords(caption: Caption) -> Row:
    return {} if caption.keywords is None else {KEYWORDS: caption.keywords}


def keyword_text(keywords: Iterable[Mapping[str, Any]] | None) -> str:
    """As a table's cell has them."""
    return ", ".join(dict.fromkeys(str(one.get("keyword")) for one in keywords or ()))


def _row(name: str, caption: Caption) -> Row:
    cells = dict(zip(OURS, (name, caption.text, caption.status, caption.reason, caption.confidence), strict=True))
    return cells | _review(caption) | {key: keyword_text(keywords) for key, keywords in _keywords(caption).items()}


def words_of(caption: Caption) -> list[Row]:
    return [{"word": word, "support": support} for word, support in caption.words]


def _line(name: str, caption: Caption) -> Row:
    return _row(name, caption) | {WORDS: words_of(caption)} | _keywords(caption)


def _guarded_row(name: str, caption: Caption) -> Row:
    return {column: as_text(cell) for column, cell in _row(name, caption).items()}


def _metadata_row(name: str, caption: Caption) -> Row | None:
    """A Hugging Face image folder's. A row for an unreadable image would break its loader."""
    return None if caption.status in ("unreadable", "low_confidence") else {"image_id": name, "caption": caption.text}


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
    writer = csv.writer(text, delimiter=table.delimiter)
    writer.writerows([*table.above, map(heading, table.columns)])
    writer.writerows(map(row.get, table.columns) for row in table.rows)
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
    """row: an image's cells, by the keys of `names`, which are the columns of a file that holds nothing else."""

    row: Callable[[str, Caption], Row | None]
    write: Callable[[Table, BinaryIO], None]
    names: Names = dict(zip(OURS, OURS, strict=True))


METADATA = Format(_metadata_row, _json_lines, {"image_id": "file_name", "caption": "text"})
COCO = Format(result, _coco, {key: key for key in OURS[:4]})
CSV, WORKBOOK, PARQUET = Format(_guarded_row, _csv), Format(_row, _workbook), Format(_row, _parquet)
LINES = Format(_line, _json_lines)
_FORMATS = {".json": COCO, ".jsonl": LINES, ".csv": CSV, ".xlsx": WORKBOOK, ".parquet": PARQUET}


def format_of(out: Location) -> Format:
    name = out.name.lower()
    if name == "metadata.jsonl":
        return METADATA
    if (suffix := posixpath.splitext(name)[1]) not in _FORMATS:
        raise InputError(f"{out} does not say which format to write. End its name in {', '.join(_FORMATS)}.")
    return _FORMATS[suffix]


def our_columns(columns: Collection[str]) -> list[Names]:
    """The columns of this table that bear our names: a set of them for each image of a row."""
    sets: list[Names] = []
    while True:
        plain = _plain_names(len(sets) + 1)
        names = {key: f"uncap_{name}" if f"uncap_{name}" in columns else name for key, name in plain.items()}
        if not all(
            name in columns for key, name in names.items() if key != "confidence"
        ):  # The first release had none.
            return sets
        sets.append(names)


def _plain_names(number: int) -> Names:
    return {key: key if number == 1 else f"{key}_{number}" for key in OURS}


def free_name(name: str, columns: Collection[str]) -> str:
    """What one of our columns is called beside these, so that it replaces none of them."""
    taken = set(map(normal_name, columns))
    while name in taken:
        name = f"uncap_{name}"
    return name


def new_columns(columns: Collection[str], number: int = 1) -> Names:
    """Our columns beside these, for the image of that number in a row."""
    return {key: free_name(name, columns) for key, name in _plain_names(number).items()}


def holds_words(cells: Iterable[Any]) -> bool:
    """Whether these are the cells of our column of words, or of keywords, and their support."""
    filled = [cell for cell in cells if cell is not None]
    lists = all(isinstance(cell, list) for cell in filled)
    return bool(filled) and lists and all(isinstance(one, dict) and "support" in one for cell in filled for one in cell)


def holds_reviews(cells: Iterable[Any]) -> bool:
    """Whether these are the cells of our column that says which captions are reviewed."""
    filled = [cell for cell in cells if cell not in (None, "")]
    return bool(filled) and all(cell in REVIEWS for cell in filled)


def with_column(key: str, names: Names, number: int, columns: Collection[str], rows: Sequence[Row]) -> Names:
    """With a column that only some files have: the words in JSON Lines, a vocabulary's keywords, or the reviews."""
    if key in names:
        return names
    name = key if number == 1 else f"{key}_{number}"
    is_ours = holds_reviews if key == REVIEW else holds_words
    there = (one for one in (name, f"uncap_{name}") if is_ours(row.get(one) for row in rows))
    return names | {key: next(there, free_name(name, columns))}

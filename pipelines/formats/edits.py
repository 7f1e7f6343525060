"""Which cells of a table of captions a person has typed."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from uncap.cluster.storage import Location
from uncap.models.bundle import Status
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.captions import (
    COCO,
    KEYWORDS,
    METADATA,
    OURS,
    REVIEW,
    REVIEWS,
    Format,
    Names,
    Row,
    format_of,
    holds_words,
    keyword_text,
    our_columns,
    unguarded,
)
from uncap.pipelines.formats.columns import normal_name
from uncap.pipelines.formats.editable import Editable, Formula, open_table
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.workbooks import cell_text
from uncap.pipelines.formats.written import Entries, Entry, Record

_NUMBER = re.compile(r"-?\d{1,20}(?:[.,]\d{1,20})?(?:[eE][-+]?\d{1,2})?", re.ASCII)
_OUR_REASON = re.compile(
    r"(?:it is|it holds|its confidence|the file|the picture|nothing that the model|no such file) ", re.I
)
_SAME_CAPTION = 4
_NEARLY_ALL = 0.9


def id_in(cell: Any) -> str:
    return unguarded(cell_text(cell))


def plainly(cell: Any) -> str:
    """The same before and after a spreadsheet has opened and saved the cell."""
    return _plain_text(cell_text(cell))


@lru_cache(maxsize=1 << 16)
def _plain_text(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", unguarded(text)).split())
    return f"{Decimal(text.replace(',', '.')).normalize():f}" if _NUMBER.fullmatch(text) else text


def _number(cell: Any) -> float | None:
    return float(text) if _NUMBER.fullmatch(text := plainly(cell)) else None


def _is_written(key: str, cell: Any, entry: Entry | None) -> bool:
    """Without an entry, a caption may be anybody's, but the other cells are known by their form."""
    if key == "confidence":
        # A spreadsheet saves a number into CSV as it shows it.
        number, rounding = _number(cell), 0.501 / 10 ** max(2, len(plainly(cell).partition(".")[2]))
        return number is not None and (not entry or abs(number - entry.confidence) < max(rounding, 1e-7))
    if key == KEYWORDS and holds_words([cell]):
        return not entry or keyword_text(cell) == entry.keywords
    if entry:
        return plainly(cell) == plainly(getattr(entry, key))
    if key == REVIEW:
        return cell in REVIEWS
    return cell in get_args(Status) if key == "status" else key == "reason" and bool(_OUR_REASON.match(str(cell)))


class Cells(NamedTuple):
    """One image's cells in one row. entry: what uncap wrote there. typed: the keys of those that differ from it."""

    row: Row
    names: Names
    entry: Entry | None
    typed: frozenset[str]

    @classmethod
    def of(cls, row: Row, names: Names, entries: Entries) -> "Cells":
        keys = (*OURS[1:], KEYWORDS, REVIEW)
        filled = {key: row[names[key]] for key in keys if key in names and plainly(row.get(names[key]))}
        known: Sequence[Entry | None] = entries.get(id_in(row.get(names["image_id"]))) or [None]
        readings = (
            cls(row, names, entry, frozenset(key for key in filled if not _is_written(key, filled[key], entry)))
            for entry in known
        )
        return min(readings, key=lambda cells: ("caption" in cells.typed, len(cells.typed)))

    @property
    def image_id(self) -> str:
        return id_in(self.row.get(self.names["image_id"]))

    @property
    def caption(self) -> str:
        return id_in(self.row.get(self.names["caption"])).strip()

    @property
    def values(self) -> Row:
        return {key: self.row.get(name) for key, name in self.names.items()}


def cells_in(rows: Sequence[Row], sets: Sequence[Names], entries: Entries) -> Iterator[Cells]:
    return (Cells.of(row, names, entries) for row in rows for names in sets)


def agreement(rows: Sequence[Row], sets: Sequence[Names], entries: Entries) -> int:
    """How much of the table these entries account for. A changed caption may still have its frame or confidence."""

    def score(cells: Cells, entry: Entry) -> int:
        if cells.caption and "caption" not in cells.typed:
            return _SAME_CAPTION
        confident = bool(_number(cells.values.get("confidence"))) and "confidence" not in cells.typed
        return confident + (_unframed(cells.caption, entry) != cells.caption)

    return sum(score(cells, cells.entry) for cells in cells_in(rows, sets, entries) if cells.entry)


def _unframed(text: str, entry: Entry) -> str:
    return text.removeprefix(entry.before.lstrip()).removesuffix(entry.after.rstrip()).strip()


def _confidences(found: Sequence[Cells]) -> list[bool]:
    """For each that the table has, whether it is the recorded one. People change captions, but seldom these."""
    rated = (cells for cells in found if _number(cells.values.get("confidence")))
    return [bool(cells.entry) and "confidence" not in cells.typed for cells in rated]


def _is_copy(rows: Sequence[Row], sets: Sequence[Names], entries: Entries) -> bool:
    """Whether the table came from the one that has these entries. Another may have the same ids, and even the same
    images and model, so that a few of its captions agree, or all but for their frame.
    """
    found = [cells for cells in cells_in(rows, sets, entries) if cells.caption]
    same = sum("caption" not in cells.typed for cells in found)
    if not (confidences := _confidences(found)):
        return same > 0 and 2 * same >= len(found)
    reframed = any(one.entry and _unframed(one.entry.caption, one.entry) in one.caption for one in found)
    return sum(confidences) >= _NEARLY_ALL * len(confidences) and (same > 0 or not reframed)


def record_for(file: Location, rows: Sequence[Row], sets: Sequence[Names]) -> Record:
    """The file's own; or if that accounts for nothing, the one of the table beside it that it was copied from."""
    own = Record.of(file)
    if agreement(rows, sets, own.current):
        return own
    originals = (record for record in own.beside() if _is_copy(rows, sets, record.current))
    return max(originals, key=lambda record: agreement(rows, sets, record.current), default=own)


def _history_of(file: Location, rows: Sequence[Row], sets: Sequence[Names]) -> Entries:
    """That of the file, or of the table that it is a copy of, with the version that fits best first."""
    own, scores = Record.of(file), dict[tuple[Record, int], int]()

    def fits(record: Record, entries: Entries) -> bool:
        if record is not own:
            return _is_copy(rows, sets, entries)
        confidences = _confidences(list(cells_in(rows, sets, entries)))  # Another table may have taken its name.
        return any(confidences) or not confidences

    for records in ([own, *own.beside()], Record.recent()):
        for record in () if any(scores.values()) else records:
            for version in record.versions:
                if fits(record, entries := record.entries([version])):
                    scores[record, version] = agreement(rows, sets, entries)
    return Record.history(*max(scores, key=scores.__getitem__)) if scores else {}


def open_captions(file: Location, kind: Format, limits: Limits) -> tuple[Editable, list[Names]] | None:
    """The table and our columns in it, or None if it has none. A person may have deleted any but the first two."""
    recorded = Record.of(file).names

    def sets_in(columns: Collection[str]) -> list[Names]:
        if kind in (METADATA, COCO):
            needed = ["file_name"] if kind is METADATA else OURS[:2]
            return [kind.names] if all(name in columns for name in needed) else []
        still_there = [names for names in recorded if names["image_id"] in columns and names["caption"] in columns]
        return still_there or our_columns(columns)

    table = open_table(file, kind, limits, sets_in)
    return (table, sets_in(table.columns)) if table else None


class Edit(NamedTuple):
    """A caption without its prefix and suffix. source, fingerprint: of the image that was captioned, where known.

    original: the model's own caption, which it replaces.
    """

    name: str
    text: str
    source: str = ""
    fingerprint: str = ""
    style: str = ""
    length: str = ""
    original: str = ""

    @classmethod
    def of(cls, name: str, text: str, written: str, entry: Entry) -> "Edit":
        """text, written: the cell as it is now, and as uncap left it."""
        original = "" if "reviewed" in (entry.status, entry.review) else _unframed(written, entry)
        source, _, fingerprint, _ = entry.origin
        return cls(name, _unframed(text, entry), source, fingerprint, entry.style, entry.length, original)


class Edits(NamedTuple):
    """unrecorded: the captions of which no record says who wrote them. recorded: whether the table has a record."""

    changed: list[Edit]
    unrecorded: list[Edit]
    recorded: bool


def _edit(cells: Cells) -> Edit:
    if not (entry := cells.entry):
        return Edit(cells.image_id, cells.caption)
    return Edit.of(cells.image_id, cells.caption, entry.caption, entry)


def _left_of_ours(columns: Collection[str]) -> list[Names]:
    """Our columns in a copy whose headings were retyped, or that lost some. An id and a caption alone are anybody's."""
    known = {normal_name(name): name for name in columns}
    names = {key: name for key in OURS if (name := known.get(f"uncap_{key}") or known.get(key))}
    return [names] if names.keys() > {"image_id", "caption"} else []


def read_edits(file: Location, limits: Limits) -> Edits | None:
    """What people have changed in a table that `uncap caption` wrote, or in a copy of one. None for any other file."""
    try:
        kind = format_of(file)
    except InputError:
        return None
    if not file.exists() or file.is_folder():
        return None
    found = open_captions(file, kind, limits)
    if not (table := found[0] if found else open_table(file, kind, limits, _left_of_ours)):
        return None
    rows, sets = table.rows, found[1] if found else _left_of_ours(table.columns)
    entries = _history_of(file, rows, sets)
    if not entries and (not found or kind in (METADATA, COCO)):
        return None
    filled = (cells for cells in cells_in(rows, sets, entries) if "caption" in cells.typed and cells.image_id)
    typed = [one for one in filled if not (isinstance(cell := one.values["caption"], Formula) and cell.stored == "")]
    changed, unrecorded = ([_edit(one) for one in typed if bool(one.entry) == known] for known in (True, False))
    return Edits(changed, unrecorded, bool(entries))

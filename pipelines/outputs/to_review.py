"""The list beside a table that `--into` filled: the cells that stayed empty, and those that nobody has reviewed."""

from __future__ import annotations

import io
import logging
import posixpath
from collections import Counter
from collections.abc import Sequence
from itertools import count as numbers
from typing import NamedTuple

from uncap.cluster.storage import Location
from uncap.pipelines.formats.captions import CSV, Table, as_text
from uncap.pipelines.formats.edits import id_in
from uncap.pipelines.formats.filled import LIST_HEADER, Cell
from uncap.pipelines.formats.written import Entry, Record, content_hash, hash_of
from uncap.pipelines.outputs.refilling import Draft
from uncap.pipelines.progress import count

log = logging.getLogger(__name__)

_EMPTY = ("declined", "too_long", "unreadable", "no_picture")
_ORDER = (*_EMPTY, "outdated", "unreviewed")
_OURS = {"low_confidence": "declined", "nothing_detected": "declined", "ok": "unreviewed"}
_CHANGED = "a person wrote it, and the picture or its facts have changed since"


class Listed(NamedTuple):
    """A cell and its status. Those that are reviewed, passed or kept are only counted."""

    cell: Cell
    status: str
    reason: str | None = None
    confidence: float | None = None
    text: str = ""

    @classmethod
    def of(cls, cell: Cell, entry: Entry | None, offered: str) -> Listed:
        """One that was empty. `offered` is the model's caption, which may not have gone in."""
        if entry:
            status = _OURS.get(entry.status, entry.status)
            return cls(cell, status, entry.reason, entry.confidence, entry.caption or offered)
        reason = "no one file is known to be this picture" if cell.subject.picture else "the table names no picture"
        return cls(cell, "no_picture", reason)

    @classmethod
    def typed(cls, cell: Cell, outdated: bool, was_ours: bool) -> Listed | None:
        if outdated:
            return cls(cell, "outdated", _CHANGED, None, id_in(cell.row[cell.column]))
        return cls(cell, "kept") if was_ours else None


class ToReview:
    def __init__(self, out: Location) -> None:
        self._out, self._stem = out, posixpath.splitext(out.name)[0]
        self.file = out.parent / f"{self._stem}.review.csv"
        self._hash = Record.of(out).folder / "review.sha256"

    def _set_aside(self) -> None:
        """A list that somebody has worked in, or a file that only has its name, is not ours to replace."""
        found = hash_of(self.file)
        if found and not (self._hash.exists() and found.encode() in self._hash.read().split()):
            places = (self.file.parent / f"{self._stem}.review-{number}.csv" for number in numbers(1))
            (free := next(place for place in places if not place.exists())).write(self.file.read())
            log.warning(f"{self.file} was not as uncap left it, so that version is now {free}.")

    def write(self, listed: Sequence[Listed], draft: Draft) -> None:
        """The empty cells come first, and then the least confident. Rows are numbered as a spreadsheet shows them."""
        shown = [one for one in listed if one.status in _ORDER]
        shown.sort(key=lambda one: (_ORDER.index(one.status), one.confidence or 0, one.cell.number))
        first = draft.table.first_row
        cells = (
            (first + cell.number, draft.layout.product(cell.number), cell.column, cell.subject.picture, *rest)
            for cell, *rest in shown
        )
        rows = (dict(zip(LIST_HEADER, map(as_text, row), strict=True)) for row in cells)
        CSV.write(Table(LIST_HEADER, rows, {}), content := io.BytesIO())
        self._set_aside()
        self._hash.write(f"{hash_of(self.file)} {content_hash(content)}".encode())
        self.file.write(content.getvalue())
        self._hash.write(content_hash(content).encode())
        self._tell(Counter(one.status for one in listed), draft.kept_cells)

    def _tell(self, counts: Counter[str], kept_cells: int) -> None:
        empty = sum(counts[status] for status in _EMPTY)
        why = ", ".join(f"{counts[status]:,} {status}" for status in _EMPTY if counts[status])
        filled = counts["unreviewed"] + counts["reviewed"] + counts["passed"]
        passed = f", of which {counts['passed']:,} passed the check" * bool(counts["passed"])
        log.info(
            f"{self._out} has text of uncap's in {count(filled, 'cell')}{passed}. "
            f"{self.file} lists {counts['unreviewed']:,} that nobody has reviewed, and {empty:,} that stayed empty"
            f"{f' ({why})' if why else ''}."
        )
        if kept := counts["kept"] + counts["outdated"] + kept_cells:
            changed = f" The picture or facts of {counts['outdated']:,} have changed since." * bool(counts["outdated"])
            log.warning(
                f"Kept {count(kept, 'cell')} in {self._out} that a person may have written or changed.{changed} "
                "Add --overwrite to replace them."
            )

"""The user's own table of images, given back with our columns beside theirs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, get_args

from uncap.cluster.storage import Location
from uncap.models.bundle import Status
from uncap.models.core.errors import InputError
from uncap.models.wording.facts import Fact
from uncap.pipelines.formats.captions import (
    CSV,
    LINES,
    WORKBOOK,
    Format,
    Names,
    Row,
    as_text,
    holds_words,
    new_columns,
    our_columns,
)
from uncap.pipelines.formats.editable import Editable, Workbook, shown_columns
from uncap.pipelines.formats.edits import agreement, id_in, record_for
from uncap.pipelines.formats.filled import layout_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import finder, path_columns
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.tables import Columns, delimiter_of
from uncap.pipelines.formats.text import read_text
from uncap.pipelines.formats.variants import SharedFacts, key_for_cell
from uncap.pipelines.formats.workbooks import as_numbers, sheet_value
from uncap.pipelines.formats.written import Entries


def rows_of(columns: Columns) -> list[Row]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


class Sheet(NamedTuple):
    """A table with our columns. images: for each row, the image of each set of them, or an empty text."""

    table: Editable
    sets: list[Names]
    images: list[list[str]]


def _looks_ours(columns: Columns, names: Names, naming: Sequence[str], id_of: Callable[[str], str | None]) -> bool:
    """Whether columns of our names, of which there is no record, were filled by uncap or are still empty."""
    if not any(id_in(cell) for name in names.values() if name not in naming for cell in columns.get(name, ())):
        return True
    statuses = [cell for cell in map(id_in, columns[names["status"]]) if cell]
    pairs = (pair for name in naming for pair in zip(columns[names["image_id"]], columns[name], strict=True))
    return 2 * sum(status in get_args(Status) for status in statuses) > len(statuses) and any(
        id_in(ours) == id_of(id_in(theirs)) for ours, theirs in pairs
    )


@dataclass(frozen=True)
class Catalogue:
    """images: each column that names images -> what our columns for those are called.
    entries: what uncap wrote into it, if it is an earlier output.
    """

    file: Location
    columns: Columns
    images: dict[str, Names]
    entries: Entries
    id_of: Callable[[str], str | None]
    limits: Limits

    @classmethod
    def of(cls, listing: Listing, limits: Limits) -> Catalogue | None:
        """None for a plain list of paths, and for any other source."""
        if not listing.from_table or not listing.source:
            return None
        columns, id_of = shown_columns(listing.source, limits), cache(finder(listing.source))
        ids: Collection[str] = {image.id for image in listing.images}
        sets = our_columns(columns)
        naming = [name for name in path_columns(columns) if any(id_of(str(cell)) in ids for cell in columns[name])]
        naming = [name for name in naming if all(name != names["image_id"] for names in sets)] or naming
        if len(columns) < 2 or not naming or all(map(str.isdecimal, columns)):
            return None
        rows = rows_of(columns) if sets else []
        entries = record_for(listing.source, rows, sets).current if sets else {}
        if sets and not agreement(rows, sets, entries) and not _looks_ours(columns, sets[0], naming, id_of):
            sets, entries = [], {}
        sets += [new_columns(columns, number + 1) for number in range(len(sets), len(naming))]
        return cls(listing.source, columns, dict(zip(naming, sets, strict=False)), entries, id_of, limits)

    def _converted(self, kind: Format) -> Editable:
        name, ours = self.file.name.lower(), {name for names in self.images.values() for name in names.values()}
        delimited = name.endswith((".csv", ".tsv", ".txt"))
        mark = (delimiter_of(read_text(self.file, self.limits)) if name.endswith(".csv") else None) or ","

        def converted(column: str, cells: list[Any]) -> list[Any]:
            if kind is CSV:  # A CSV file's cells go back as they came. Those of any other were text, and must stay so.
                return cells if delimited else list(map(as_text, cells))
            if any(column == names.get("confidence") for names in self.images.values()):
                return list(map(_confidence, cells))
            if kind is not WORKBOOK or column in ours or column in self.images:
                return cells
            typed = name.endswith((".json", ".jsonl", ".parquet"))
            return [sheet_value(cell, column) for cell in (cells if typed else as_numbers(cells, mark == ";"))]

        kept = (column for column, cells in self.columns.items() if kind is LINES or not holds_words(cells))
        columns = {column: converted(column, self.columns[column]) for column in kept}
        return Editable(kind, list(columns), rows_of(columns), mark)

    def as_sheet(self, kind: Format) -> Sheet:
        """The table as a file of that kind would hold it."""
        table: Editable | None
        if kind is WORKBOOK and self.file.name.lower().endswith((".xlsx", ".xlsm")):
            table = Workbook.open(self.file, self.limits, lambda header: next(iter(self.images)) in header)
        else:
            table = self._converted(kind)
        if not table:
            raise InputError(f"{self.file} has no heading over its column of images. Give it one.")
        images = [[self.id_of(str(row.get(column) or "")) or "" for column in self.images] for row in table.rows]
        return Sheet(table, list(self.images.values()), images)

    def variants(self, sheet: Sheet, facts: Mapping[str, Sequence[Fact]]) -> dict[tuple[int, int], str]:
        """Where rows share an image and differ in a fact: the places of a row and of its image -> its facts' key."""
        shared = {name for name, own in facts.items() if isinstance(own, SharedFacts)}
        if not shared:
            return {}
        layout, found = layout_of(sheet.table, list(self.images)), {}
        for number, images in enumerate(sheet.images):
            for place, (column, image) in enumerate(zip(self.images, images, strict=False)):
                if image in shared and (key := key_for_cell(facts[image], layout, number, column)) is not None:
                    found[number, place] = key
        return found


def _confidence(cell: Any) -> Any:
    with suppress(TypeError, ValueError):
        return float(cell)
    return cell or None

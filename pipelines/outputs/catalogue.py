"""The user's own table of images, given back with our columns beside theirs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO

import pyarrow

from uncap.cluster.storage import Location
from uncap.pipelines.formats.captions import CSV, WORKBOOK, Format, Row, Table, as_text, has_ours, our_names
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import finder, path_columns
from uncap.pipelines.formats.records import read_columns
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.tables import Columns, delimiter_of
from uncap.pipelines.formats.text import read_text
from uncap.pipelines.formats.workbooks import extend_sheet

# To infer a type, Arrow imports pandas, which adds a tenth to the time of captioning one image.
_USUAL_TYPES = {frozenset({str}): pyarrow.string(), frozenset({float}): pyarrow.float64()}


def rows_of(columns: Columns) -> list[Row]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def types_of(columns: Columns) -> dict[str, pyarrow.DataType]:
    """Of those columns that hold one kind of thing."""
    kinds = {name: frozenset(type(cell) for cell in cells if cell is not None) for name, cells in columns.items()}
    alike = (name for name in columns if len(kinds[name]) == 1 or kinds[name] == {int, float})
    return {name: _USUAL_TYPES.get(kinds[name]) or pyarrow.array(columns[name]).type for name in alike}


def our_rows(columns: Columns) -> list[Row]:
    """What an earlier command wrote into this table, as rows of our own."""
    numbers = range(1, len(columns) // 5 + 1) if has_ours(columns) else ()
    sets = [names for number in numbers if columns.keys() >= set((names := our_names(columns, number)).values())]
    return [{key: row[name] for key, name in names.items()} for row in rows_of(columns) for names in sets]


@dataclass(frozen=True)
class Catalogue:
    """images: each column that names images -> what our columns for those are called."""

    file: Location
    columns: Columns
    images: Mapping[str, Mapping[str, str]]
    id_of: Callable[[str], str | None]
    limits: Limits

    @classmethod
    def of(cls, listing: Listing, limits: Limits) -> Catalogue | None:
        """None for a plain list of paths, and for any other source."""
        if not listing.from_table or not listing.source:
            return None
        columns, id_of = read_columns(listing.source, limits), cache(finder(listing.source))
        ids: Collection[str] = {image.id for image in listing.images}
        ours = [our_names(columns, n)["image_id"] for n in range(1, len(columns))] if has_ours(columns) else []
        naming = [name for name in path_columns(columns) if any(id_of(str(cell)) in ids for cell in columns[name])]
        naming = [name for name in naming if name not in ours] or naming
        if len(columns) < 2 or not naming or all(map(str.isdecimal, columns)):
            return None
        images = {name: our_names(columns, number) for number, name in enumerate(naming, 1)}
        return cls(listing.source, columns, images, id_of, limits)

    def write(self, ours: Callable[[str], Row | None], kind: Format, file: BinaryIO) -> None:
        """`ours` gives an image's row."""

        def added(row: Mapping[str, Any]) -> Row:
            found = {column: ours(self.id_of(str(row.get(column) or "")) or "") or {} for column in self.images}
            return {
                name: found[column].get(key) for column, names in self.images.items() for key, name in names.items()
            }

        name = self.file.name.lower()
        if kind is WORKBOOK and name.endswith((".xlsx", ".xlsm")):
            extend_sheet(self.file.read(), self.limits.sheet, next(iter(self.images)), added, file)
            return
        # The cells of a CSV file go back as they came. Those of any other were text, and must stay so in one.
        delimited = name.endswith((".csv", ".tsv", ".txt"))
        mark = delimiter_of(read_text(self.file, self.limits)) if name.endswith(".csv") else None
        types = types_of(self.columns) | {names["confidence"]: pyarrow.float64() for names in self.images.values()}

        def kept(column: str, cell: Any) -> Any:
            cell = cell if cell is None or column in types else str(cell)
            return as_text(cell) if kind is CSV and not delimited else cell

        rows = (
            {column: kept(column, cell) for column, cell in row.items()} | added(row) for row in rows_of(self.columns)
        )
        kind.write(Table(list({**self.columns, **added({})}), rows, types, mark or ","), file)

"""The table that `--into` starts from: the user's, with all that people have done in an earlier output.

uncap's own cells are emptied first. What is left of the output then differs from the user's table only where a person
has changed one of the two, and is merged as any table is.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from uncap.cluster.storage import Location
from uncap.models.core.config import refuse_unknown
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.captions import CSV, Row, as_text, our_columns
from uncap.pipelines.formats.columns import file_columns, id_columns, normal_name
from uncap.pipelines.formats.editable import Editable, open_table, shown_columns
from uncap.pipelines.formats.filled import Cell, Written, cells_of, layout_of, record_of, table_format
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import path_columns
from uncap.pipelines.formats.shops import Layout, Shopify
from uncap.pipelines.formats.verbatim import Verbatim
from uncap.pipelines.formats.written import Copy, Entry, Record, relative
from uncap.pipelines.outputs.catalogue import Catalogue, Sheet
from uncap.pipelines.outputs.merging import Merge, copies_of

_IMAGE_ID = "image_id"


def has_headings(columns: Collection[str]) -> bool:
    """A plain list of paths has none."""
    return len(columns) > 1 and not all(map(str.isdecimal, columns))


class Draft(NamedTuple):
    """The file as it will be, but that uncap's cells are empty.

    cells: those of the columns that it fills, each with what it last wrote there. copies: of the user's rows.
    remakeable: whether it holds nobody's work. kept_cells: those that people changed, where the source has newer ones.
    """

    table: Editable
    layout: Layout
    cells: list[tuple[Cell, Entry | None]]
    copies: Sequence[Copy]
    remakeable: bool = True
    kept_cells: int = 0


def _sheet(table: Editable, layout: Layout) -> Sheet:
    return Sheet(table, [], [[layout.key(number)] for number in range(len(table.rows))])


class _Typed:
    """What people have typed in place of uncap's text. It stays with its product or picture, whatever row that gets."""

    def __init__(self, cells: Sequence[tuple[Cell, Entry]], source: Sequence[Cell]) -> None:
        """Takes those whose subject the source has out of their rows."""
        here, there = Counter(cell.key for cell, _ in cells), Counter(cell.key for cell in source)
        self._cells = [
            (cell, entry, cell.row[cell.column], here[cell.key] == there[cell.key] == 1) for cell, entry in cells
        ]
        for cell, _, _, lifted in self._cells:
            cell.row[cell.column] = "" if lifted else cell.row[cell.column]
        self._before = {id(cell.row): dict(cell.row) for cell, _ in cells}

    def put_back(self, table: Editable, layout: Layout) -> dict[tuple[int, str], Entry]:
        """Gives each one's entry, by its row and column. Alt text of a picture that is gone gets a row with that."""
        places, entries = defaultdict[tuple[str, str], list[Row]](list), {}
        for cell in cells_of(layout, {cell.column for cell, *_ in self._cells}):
            places[cell.key].append(cell.row)
        held = set(map(id, table.rows))
        for cell, entry, text, lifted in sorted(self._cells, key=lambda one: one[3]):
            row, rows = cell.row, places[cell.key]
            if not any(other is row for other in rows):
                if lifted and rows:
                    row = rows[0]
                elif id(row) in held and (kept := layout.row_for(cell.column, self._before[id(row)])):
                    row[cell.column] = ""
                    table.rows.append(row := kept)
                elif id(row) not in held:
                    held.add(id(row))
                    table.rows.append(row)
            row[cell.column], entries[id(row), cell.column] = text, entry
        return entries


class OwnTable:
    """file: the user's table. name: its path from the output's folder. kind: the output's format.

    Without a file, it is a new table, with a row for each of the `images`.
    """

    def __init__(self, file: Location | None, out: Location, limits: Limits, images: Iterable[str] = ()) -> None:
        self.file, self.name, self.kind = file, relative(file, out.parent) if file else "", table_format(out)
        self._out, self._limits, self._added = out, limits, list[str]()
        self._columns = columns = shown_columns(file, limits) if file else {_IMAGE_ID: list(images)}
        if file and not has_headings(columns):
            raise InputError(f"{file} has no row of column names, so --into finds no column. Give it one.")
        self._pictures = path_columns(columns) or file_columns(columns) or id_columns(columns, ())[:1]
        self.layout = layout_of(self._source(), self._pictures)

    def __str__(self) -> str:
        return str(self.file or "the table of images")

    def column(self, name: str, add: bool = False) -> str:
        """As the table spells it. `add`: whether one that it lacks is added."""
        found = [name] if name in self._columns else self.layout.columns(normal_name(name))
        if not found and add:
            self._added.append(name)
            return name
        if not found:
            unknown = refuse_unknown("column", name, [*self._columns])
            raise InputError(f"--into adds no column to {self}: {unknown} For a new one, write --add.")
        if found[0] in self.layout.pictures:
            raise InputError(f"{found[0]} of {self} names the pictures. Name a column of text.")
        return found[0]

    def _open(self, file: Location, header: Collection[str]) -> Editable | None:
        def is_header(names: Collection[str]) -> bool:
            return all(name in names for name in header)

        if self.kind is CSV:
            return Verbatim.open(file, self._limits, is_header)
        return open_table(file, self.kind, self._limits, is_header)

    def _source(self) -> Editable:
        if not self.file:
            rows = [{_IMAGE_ID: as_text(name) if self.kind is CSV else name} for name in self._columns[_IMAGE_ID]]
            return Editable(self.kind, [_IMAGE_ID], rows, "\t" if self._out.name.lower().endswith(".tsv") else ",")
        endings = (".csv", ".tsv", ".txt") if self.kind is CSV else (self._out.name.lower().rpartition(".")[2],)
        if self.file.name.lower().endswith(endings) and (table := self._open(self.file, self._pictures)):
            return table
        images = {name: dict[str, str]() for name in self._pictures}
        return Catalogue(self.file, self._columns, images, {}, str, self._limits).as_sheet(self.kind).table

    def _is_ours(self, held: Editable) -> bool:
        """Any table may have a column of images, so where all the others may be new, that is not enough."""
        known = {*self._columns, *self._added} - set(self._pictures)
        return not known.isdisjoint(held.columns) or bool(Record.of(self._out).versions)

    def _held(self, columns: Sequence[str], untouched: bool) -> Editable | None:
        """None for an earlier output with uncap's own columns, in which nobody has worked."""
        held = self._open(self._out, [*self._pictures[:1], *(name for name in columns if name not in self._added)])
        if held and (our_columns(self._columns) or not our_columns(held.columns)) and self._is_ours(held):
            held.add_columns(self._added)
            return held
        if untouched:
            return None
        raise InputError(
            f"{self._out} is there already, and is not {self} with its columns filled in. "
            "Choose another name, or delete it first."
        )

    def draft(self, content: str, asked: Sequence[str], only_new: bool, overwrite: bool) -> Draft:
        """`content` is the hash of the output that is there. Columns that were filled earlier keep their text."""
        source, untouched = self._source(), Record.of(self._out).made_from(content) == self.name
        source.add_columns(self._added)
        layout = layout_of(source, self._pictures)
        theirs = _sheet(source, layout)
        if not (held := self._held(asked, untouched) if content else None):
            return Draft(
                source, layout, [(cell, None) for cell in cells_of(layout, asked)], copies_of(theirs, self.name)
            )
        before = layout_of(held, self._pictures)
        record = record_of(self._out, before)
        written = Written(record.current)
        columns = list(dict.fromkeys([*asked, *(name for name in written.columns if name in held.columns)]))
        source.add_columns(columns)  # Those that an earlier command added.
        wanted = cells_of(layout, asked) if overwrite else []
        replaceable = {cell.key for cell in wanted} - {cell.key for cell in wanted if cell.text}
        ours, typed = dict[tuple[str, str, str], Entry](), list[tuple[Cell, Entry]]()
        for cell, entry, is_ours in list(written.of(cells_of(before, columns))):
            if entry and (is_ours or not (cell.text or entry.caption)):
                ours[*cell.key, cell.subject.picture] = entry
                cell.row[cell.column] = "" if is_ours else cell.row.get(cell.column)
            elif cell.text and cell.key in replaceable:
                cell.row[cell.column] = ""
            elif cell.text and entry:
                typed.append((cell, entry))
        people = _Typed(typed, cells_of(layout, columns))
        merge = Merge(_sheet(held, before), theirs, self.name, record.copies, {})
        if untouched and (not only_new or merge.finds_every_row()):
            cells = [(c, None if c.text else ours.get((*c.key, c.subject.picture))) for c in cells_of(layout, columns)]
            return Draft(source, layout, cells, copies_of(theirs, self.name))
        rows = list(held.rows)
        _, copies = merge.carry_out(None if only_new else bool, overwrite)
        entries = people.put_back(held, layout_of(held, self._pictures))
        found = cells_of(layout := self._in_order(held, set(map(id, rows))), columns)
        cells = [
            (c, entries.get((id(c.row), c.column)) if c.text else ours.get((*c.key, c.subject.picture))) for c in found
        ]
        return Draft(held, layout, cells, copies, False, merge.kept_cells)

    def _in_order(self, table: Editable, older: Collection[int]) -> Layout:
        """Shopify wants a product's rows together, so new ones cannot just stay at the end."""
        layout = layout_of(table, self._pictures)
        if not isinstance(layout, Shopify) or table.keeps_places or all(id(row) in older for row in table.rows):
            return layout
        table.rows = list[Row](table.rows[number] for numbers in layout.products for number in numbers)
        return layout_of(table, self._pictures)

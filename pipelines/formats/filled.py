"""The cells that `--into` fills in a user's own columns, and which of them a person has typed since."""

import html
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.text.markup import without_markup
from uncap.pipelines.formats.captions import CSV, Format, Row, as_text, format_of
from uncap.pipelines.formats.editable import Editable, Formula, open_table
from uncap.pipelines.formats.edits import Edit, id_in, plainly
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import path_columns
from uncap.pipelines.formats.shops import Layout, Subject, shop_of
from uncap.pipelines.formats.written import Entries, Entry, Record, cell_hash

HTML, KEYWORDS = "html", "keywords"
LIST_HEADER = ("row", "product", "column", "image", "status", "reason", "confidence", "text")
"""That of the list of cells to review, which lies beside the table."""


def table_format(file: Location) -> Format:
    return CSV if file.name.lower().endswith((".tsv", ".txt")) else format_of(file)


def layout_of(table: Editable, pictures: Sequence[str] = ()) -> Layout:
    """`pictures` are its columns of images, if they are known."""
    if shop := shop_of(table.columns, table.rows):
        return shop
    columns = {} if pictures else {name: [row.get(name) for row in table.rows] for name in table.columns}
    return Layout(table.columns, table.rows, pictures or path_columns(columns))


def as_html(text: str) -> str:
    r"""WooCommerce would read \n as a line break, and a spreadsheet some first characters as a formula."""
    text = html.escape(text, quote=False).replace("\\", "&#92;")
    return text if as_text(text) == text else f"&#{ord(text[0])};{text[1:]}"


class Cell(NamedTuple):
    """One in which the platform wants text. number: its row's place among the rows."""

    row: Row
    number: int
    column: str
    subject: Subject

    @property
    def text(self) -> str:
        """A formula is somebody's work, whatever it gives."""
        cell = self.row.get(self.column)
        return str(cell) if isinstance(cell, Formula) else plainly(cell)

    @property
    def key(self) -> tuple[str, str]:
        return self.column, self.subject.key


def cells_of(layout: Layout, columns: Iterable[str]) -> list[Cell]:
    subjects = ((n, column, layout.subject(n, column)) for column in columns for n in range(len(layout.rows)))
    return [Cell(layout.rows[number], number, column, subject) for number, column, subject in subjects if subject]


class Written:
    """What a record says that uncap put into each cell, or declined to."""

    def __init__(self, entries: Entries) -> None:
        self._by_key, self._by_picture = (defaultdict[tuple[str, str], list[Entry]](list) for _ in range(2))
        for entry in (entry for entry in chain(*entries.values()) if entry.column):
            self._by_key[entry.column, entry.row].append(entry)
            self._by_picture[entry.column, entry.picture].append(entry)
        self.columns = list(dict.fromkeys(column for column, _ in self._by_key))

    def of(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Entry | None, bool]]:
        """Each with its entry, and whether it holds that entry's text. A recoded row is known by its picture."""
        keys = {cell.key for cell in cells}
        for cell in cells:
            moved = (
                e
                for e in self._by_picture.get((cell.column, cell.subject.picture), ())
                if (e.column, e.row) not in keys
            )
            known = sorted(self._by_key.get(cell.key) or moved, key=lambda entry: entry.picture != cell.subject.picture)
            same = next((entry for entry in known if cell.text and plainly(entry.caption) == cell.text), None)
            yield cell, same or next(iter(known), None), same is not None

    @classmethod
    def ever(cls, record: Record) -> "Written":
        """In any version that it knows, since a person may have kept an older one."""
        return cls(record.entries(record.versions))


def record_of(file: Location, layout: Layout, elsewhere: bool = False) -> Record:
    """The file's own; or that of the table that it is a copy of, beside it or perhaps `elsewhere`. Another folder's
    table may have the same products, so at least half of the text must agree with that.
    """
    own = Record.of(file)
    if Written(own.current).columns:
        return own
    for records, share in ((own.beside(), 0.0), (Record.recent() if elsewhere else [], 0.5)):
        agreeing = {}
        for record in records:
            written = Written.ever(record)
            cells = written.of(cells_of(layout, written.columns))
            found = [ours for cell, entry, ours in cells if entry and entry.caption and cell.text]
            if any(found) and sum(found) >= share * len(found):
                agreeing[record] = sum(found)
        if agreeing:
            return max(agreeing, key=agreeing.__getitem__)
    return own


def _edit(cell: Cell, entry: Entry) -> Edit:
    def shown(text: str) -> str:
        text = html.unescape(without_markup(text.replace("\\n", " "))) if entry.kind == HTML else text
        return " ".join(text.split())

    return Edit.of(entry.image_id, shown(id_in(cell.row.get(cell.column))), shown(entry.caption), entry)


def read_filled_edits(file: Location, header: Collection[str], limits: Limits) -> list[tuple[str, Edit]] | None:
    """The column and the text of each cell that a person has changed or filled in since `--into` wrote this table,
    or the one that it is a copy of. None for any other table.
    """
    table = None
    with suppress(InputError):
        table = open_table(file, table_format(file), limits, lambda names: set(header) <= set(names))
    if not table or not table.rows:
        return None
    record = record_of(file, layout := layout_of(table), elsewhere=True)
    if not (written := Written.ever(record)).columns:
        return None
    copied = {(copy.image, name, mark) for copy in record.copies for name, mark in copy.cells.items()}
    return [
        (cell.column, _edit(cell, entry))
        for cell, entry, ours in written.of(
            cells_of(layout, [name for name in table.columns if name in written.columns])
        )
        if entry and entry.origin.fingerprint and entry.kind != KEYWORDS and not ours and plainly(cell.text)
        if (layout.key(cell.number), cell.column, cell_hash(cell.text)) not in copied
    ]

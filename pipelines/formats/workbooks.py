"""A spreadsheet's workbook (.xlsx, .xls, .ods), as the text that it would be saved as; and writing one."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import chain
from typing import Any, BinaryIO

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.limits import Limits

WORKBOOK_MAGIC = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')


def _check_size(data: bytes, file: Location, limits: Limits) -> None:
    """The library holds every cell up to the last filled one, however far away that is."""
    archive, most = zipfile.ZipFile(io.BytesIO(data)), limits.most_unpacked(len(data))
    if sum(member.file_size for member in archive.infolist()) > most:
        raise InputError(f"{file} unpacks to over {limits.expansion:g} times its size. Raise limits.expansion.")
    for member in archive.infolist():
        width = height = 0
        for cell in _FILLED_CELL.finditer(archive.read(member)):
            column = sum((letter - 64) * 26**place for place, letter in enumerate(cell[1][::-1]))
            width, height = max(width, column), max(height, int(cell[2]))
        if 4 * width * height > most:
            raise InputError(f"{file} has a stray cell as far as row {height:,}, column {width:,}. Delete it.")


def _sheets(data: bytes) -> dict[str, list[list[str]]]:
    """Spreadsheets keep 42 as 42.0."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return {
        sheet.name: [[str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in row] for row in rows]
        for sheet in book.sheets_metadata
        if (sheet.typ, sheet.visible) == shown and (rows := book.get_sheet_by_name(sheet.name).to_python())
    }


def sheet_text(data: bytes, file: Location, limits: Limits) -> str:
    try:
        if data.startswith(b"PK"):
            _check_size(data, file, limits)
        sheets = _sheets(data)
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the library's Rust is no Exception.
        raise InputError(
            f"{file} is a document, an archive or a damaged workbook ({error}). Save its text as CSV or plain text."
        ) from None
    if len(sheets) > 1 and limits.sheet not in sheets:
        raise InputError(f"{file} has several sheets: {', '.join(sheets)}. Choose one with limits.sheet=NAME.")
    text = io.StringIO()
    rows = sheets.get(limits.sheet or "") or next(iter(sheets.values()), [])
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue().replace("\r\n", "\n").replace("\r", "\n")


def _fill(cell: Any, value: Any) -> Any:
    """Text stays text, where the library would take it for a formula or refuse its control characters."""
    if value is None or isinstance(value, int | float):
        cell.value = value
    else:
        cell.value, cell.data_type = re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", " ", str(value)), "s"
    return cell


def write_sheet(columns: Sequence[str], rows: Iterable[Sequence[Any]], file: BinaryIO) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Captions")
    for row in chain([columns], rows):
        sheet.append([_fill(openpyxl.cell.WriteOnlyCell(sheet), value) for value in row])
    book.save(file)


def extend_sheet(
    data: bytes, name: str | None, key: str, added: Callable[[Mapping[str, Any]], Mapping[str, Any]], file: BinaryIO
) -> None:
    """Copies an .xlsx with its types, formulas, formats and other sheets. `added` gives the further cells of a row.

    The table's header is the first row that has a cell `key`.
    """
    import openpyxl

    book, shown = (
        openpyxl.load_workbook(io.BytesIO(data), data_only=values, rich_text=not values) for values in (False, True)
    )
    titles = list(_sheets(data))
    title = name if name in titles else titles[0]
    sheet, rows = book[title], enumerate(shown[title].iter_rows(min_row=1, min_col=1, values_only=True), 1)
    headers = ((number, ["" if cell is None else str(cell).strip() for cell in row]) for number, row in rows)
    top, header = next((number, cells) for number, cells in headers if key in cells)
    width = max(cell.column for row in sheet.iter_rows() for cell in row if cell.value is not None)
    places = {column: place for place, column in enumerate(header, 1)}
    for number, row in rows:
        for column, value in added(dict(zip(header, row, strict=True))).items():
            if column not in places:
                places[column] = width = width + 1
                _fill(sheet.cell(top, width), column).font = copy(sheet.cell(top, places[key]).font)
            _fill(sheet.cell(number, places[column]), value)
    book.save(file)

"""A spreadsheet's workbook (.xlsx, .xls, .ods), as the text that it would be saved as."""

import csv
import io
import re
import zipfile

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

"""Telling a delimited table from plain lines, and cutting it into columns."""

import csv
import io
import re
from collections import Counter
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.columns import ID_NAMES, TEXT_NAMES, is_reference, normal_name

Columns = dict[str, list[Any]]

_DELIMITERS = "\t|;,"
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*+)"\s*')
_SAMPLE = 200


def _cells(line: str, delimiter: str) -> list[str]:
    """One line's cells. A quote that does not enclose a whole cell is just a character."""
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        cells = line.split(delimiter)
        return [found[1].replace('""', '"') if (found := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def _is_label(cell: str) -> bool:
    return (
        len(cell.split()) <= 3
        and len(cell) <= 40
        and not is_reference(cell)
        and not cell.rstrip().endswith((".", "。"))
    )


def _find_header(lines: list[str], spreadsheet: bool, column: str | None) -> tuple[int, str] | None:
    """The line and the delimiter of a header. A title may stand above it."""
    known = TEXT_NAMES | ID_NAMES | {normal_name(column or "caption")}
    for number, line in enumerate(lines[:12]):
        below = [other for other in lines[number + 1 :] if other.strip(_DELIMITERS + " ")]
        for delimiter in _DELIMITERS:
            cells = [cell for cell in _cells(line, delimiter) if cell.strip()]
            if len(cells) < 2 or not all(map(_is_label, cells)):
                continue
            width = len(_cells(line, delimiter))
            fitting = sum(len(_cells(other, delimiter)) == width for other in below)
            named = sum(normal_name(cell) in known for cell in cells)
            evident = named >= 2 or (named and 2 * fitting >= len(below))
            if evident or (below and fitting >= 0.9 * len(below) and (spreadsheet or delimiter == "\t")):
                return number, delimiter
    for number, line in enumerate(lines[:5]):
        if normal_name(line.strip(_DELIMITERS)) in known - ID_NAMES:
            return number, "\0"
    return None


def _find_delimiter(lines: list[str], spreadsheet: bool) -> str | None:
    """The delimiter of a table without a header: a tab, or whatever sets off a column of ids or addresses."""
    for delimiter in _DELIMITERS:
        rows = [_cells(line, delimiter) for line in lines if line.strip(_DELIMITERS + " ")]
        split = [row for row in rows if len(row) > 1]
        enough = max(1, 0.8 * len(rows) - 1)
        if delimiter == "\t" and sum(sum(bool(cell.strip()) for cell in row) > 1 for row in split) >= enough:
            return delimiter
        if any(sum(is_reference(row[end]) for row in split) >= enough for end in (0, -1)):
            return delimiter
    return "\0" if spreadsheet else None


def _rows(text: str, delimiter: str, width: int) -> list[list[str]]:
    """Line by line if that gives a whole table, since one stray quote would otherwise swallow many lines."""
    lines = [line for line in text.split("\n") if line.strip()]
    rows = [_cells(line, delimiter) for line in lines]
    if any(
        line.count('"') % 2 and (len(row) != width or delimiter != "\t") for line, row in zip(lines, rows, strict=True)
    ):
        try:
            spanning = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True) if row]
        except csv.Error:
            return rows
        if all(len(row) == width or not any(row) for row in spanning):
            return spanning
    return rows


def _fit(row: list[str], width: int, delimiter: str, prose: int) -> list[str]:
    """Mends a row of the wrong width; `prose` is the column that holds the longest text."""
    while len(row) > width and not row[-1].strip():
        row = row[:-1]
    if len(row) > width:  # The text holds the delimiter, unquoted.
        end = prose + len(row) - width + 1
        return [*row[:prose], delimiter.join(row[prose:end]), *row[end:]]
    if len(row) == prose == width - 1 and (parts := re.fullmatch(r"\s*(\d+)\s+(\S.*)", row[-1])):
        return [*row[:-1], *parts.groups()]  # A number and the text have lost the delimiter between them.
    return row + [""] * (width - len(row))


def parse_table(text: str, file: Location, column: str | None) -> Columns:
    """Columns by their names, or by "1", "2", ... where there is no header. Plain lines are one column."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    lines = [line for line in text.split("\n") if line.strip()]
    spreadsheet = file.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    sample = lines[:_SAMPLE]
    if header := _find_header(sample, spreadsheet, column):
        start, delimiter = header
        names = [name.strip() for name in _cells(lines[start], delimiter)]
        lines = lines[start + 1 :]
    elif found := _find_delimiter(sample, spreadsheet):
        delimiter = found
        widths = Counter(len(_cells(line, delimiter)) for line in sample if delimiter in line)
        # Unquoted delimiters in the text only ever add cells, so the narrowest common width is the true one.
        width = min(
            (width for width, seen in widths.items() if 5 * seen >= widths.total()),
            default=max(widths, default=1),
        )
        names = [str(number + 1) for number in range(width)]
    else:
        return {"text": lines}

    rows = [row for row in _rows("\n".join(lines), delimiter, len(names)) if any(cell.strip(" ,;") for cell in row)]
    if header:  # Files that were joined end to end repeat it.
        rows = [row for row in rows if [cell.strip() for cell in row] != names]
    whole = [row for row in rows[:_SAMPLE] if len(row) == len(names)] or rows[:_SAMPLE]
    prose = max(range(len(names)), key=lambda i: sum(len(row[i].split()) for row in whole if i < len(row)))
    rows = [_fit(row, len(names), delimiter, prose) for row in rows]
    names = [name or str(number + 1) for number, name in enumerate(names)]
    if repeated := [name for name, seen in Counter(names).items() if seen > 1]:
        raise InputError(f"{file} has two columns called {repeated[0]}. Rename one.")
    return {name: [row[number] for row in rows] for number, name in enumerate(names)}

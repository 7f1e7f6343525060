"""Reading a large file of lines a piece at a time, with the result of reading it whole.

Each piece is parsed behind the file's first lines, which hold any header and show the format.
"""

from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import Records, parse_columns, records_of
from uncap.pipelines.formats.shops import shop_in
from uncap.pipelines.formats.text import unpacked

PIECE = 2 << 20
_HEAD_LINES = 1000  # A table's format is told from its first 600.
_CELL_LINES = 1000


class NotInPieces(Exception):
    """The file is small, or what a line means depends on the rest, or it has a fault that the whole reader names."""


def _block(stream: BufferedIOBase, limits: Limits, size: int = 0, lines: int = 1) -> bytes:
    """So many bytes, then so many lines, and as many more as close a quoted cell."""
    parts, longest = [stream.read(size)], int(limits.line_megabytes * 2**20)
    quotes = parts[0].count(b'"')
    while len(parts) <= lines + quotes % 2 * _CELL_LINES and (line := stream.readline(longest)):
        if len(line) == longest:
            raise NotInPieces
        parts.append(line)
        quotes += line.count(b'"')
    return b"".join(parts)


def _blocks(file: Location, limits: Limits) -> Iterator[bytes]:
    with unpacked(file) as stream:
        block = _block(stream, limits, lines=_HEAD_LINES)
        while block:
            yield block
            block = _block(stream, limits, PIECE)


def _check(file: Location, limits: Limits) -> None:
    """A quick pass, so that a file past a limit is refused before any of it is parsed."""
    if not file.exists() or file.is_folder() or (size := file.info().size) <= PIECE:
        raise NotInPieces
    left = limits.most_unpacked(size)
    for block in _blocks(file, limits):
        if (left := left - len(block)) < 0 or "\0" in block.decode():
            raise NotInPieces


def records_in_pieces(file: Location, limits: Limits, column: str | None, **choice: Any) -> Iterator[Records]:
    """Of plain lines, a table or JSON Lines, in UTF-8 and without splits. `choice` is as for `read_records`.

    NotInPieces may come after some pieces, which then count for nothing.
    """

    def parsed(data: bytes) -> Records:
        columns = parse_columns(data, file, limits, column)
        if shop_in(columns):
            raise NotInPieces
        records = records_of(columns, file, column=column, **choice)
        if any(record.split for record in records.kept):
            raise NotInPieces
        return records

    try:
        _check(file, limits)
        blocks = _blocks(file, limits)
        yield (first := parsed(head := next(blocks, b"")))
        for block in blocks:
            records = parsed(head + block)
            if not first.kept or records.kept[: len(first.kept)] != first.kept:
                raise NotInPieces
            yield Records(records.kept[len(first.kept) :], records.skipped - first.skipped)
    except (InputError, UnicodeDecodeError):
        raise NotInPieces from None

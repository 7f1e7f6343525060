"""From a file to text, whatever it was compressed with and saved in."""

import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import chardet
import numpy as np

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.workbooks import WORKBOOK_MAGIC, sheet_text

log = logging.getLogger(__name__)

PARQUET_MAGIC = b"PAR1"
# What Windows, a Mac and spreadsheets save in. Among all that chardet knows, it misreads more short files.
_SAVED_IN = """ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250 cp1251 cp1252 cp1253
    cp1254 cp1255 cp1256 cp1257 cp1258 cp874 cp932 cp949 gb18030 big5hkscs euc_jis_2004 iso2022_jp_2 koi8-r iso8859-2
    mac-roman"""
_JSON_START = re.compile(rb"[\xef\xbb\xbf\xff\xfe\0\s]*[\[{`/]")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_AROUND_JSON = re.compile(r"(?:\s|//.*|#.*|/\*(?s:.{0,5000}?)\*/|```\w*)*+")
_JSON = re.compile(r"(?s:.{0,500}?```json)?" + _AROUND_JSON.pattern + r'(?:[\[{]\s*(?:["\]}]|/[/*]|$)|\[\s*[\[{])')


def require_file(file: Location) -> None:
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    if file.is_folder():
        raise InputError(f"{file} is a folder. Name a file.")


@contextmanager
def unpacked(file: Location) -> Iterator[io.BufferedIOBase]:
    """The file's content, gunzipped if need be."""
    require_file(file)
    try:
        with file.stream() as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{file} is a damaged gzip file ({error}). Fetch or pack it again.") from None
    except PermissionError:
        raise InputError(f"{file} cannot be read: permission was denied. Check its owner and mode.") from None


def read_bytes(file: Location, limits: Limits) -> bytes:
    """The limits apply as it streams in."""
    data, line = bytearray(), 0
    with unpacked(file) as stream:
        most = limits.most_unpacked(file.info().size)
        while chunk := stream.read(1 << 18):
            data += chunk
            if len(data) > most:
                raise InputError(f"{file} unpacks to over {limits.expansion:g} times its size. Raise limits.expansion.")
            if not data.startswith((PARQUET_MAGIC, *WORKBOOK_MAGIC)) and not _JSON_START.match(data):
                lengths = [len(part) for part in chunk.replace(b"\r", b"\n").split(b"\n")]
                lengths[0] += line
                line = lengths[-1]
                check_line(max(lengths), file, limits)
    return bytes(data)


def check_line(length: int, file: Location, limits: Limits) -> None:
    if length > limits.line_megabytes * 2**20:
        raise InputError(
            f"{file} has a line of over {limits.line_megabytes:g} MB. "
            "Put one sentence on a line, or raise limits.line_megabytes."
        )


def encoding_of(data: bytes, file: Location, limits: Limits, among: str = _SAVED_IN) -> str:
    """Unicode is never overruled, since one --encoding serves all the files of a command."""
    choices: dict[str, Any] = {"include_encodings": among.split(), "no_match_encoding": None, "compat_names": False}
    encoding = chardet.detect(data, max_bytes=len(data) + 1, **choices)["encoding"] or "utf-8"
    if encoding.startswith(("ascii", "utf")):
        return encoding
    if not limits.encoding:
        odd = next((line for line in data.splitlines() if not line.isascii()), data).decode(encoding, "replace")
        log.warning(f'{file} is not Unicode. It was read as {encoding}: "{odd[:80]}". If wrongly, give --encoding.')
    return limits.encoding or encoding


def to_text(data: bytes, file: Location, limits: Limits) -> str:
    """Decoded, with every line ending as a line feed. A workbook gives its sheet, with tabs between the cells."""
    if data.startswith(WORKBOOK_MAGIC):
        return sheet_text(data, file, limits)
    encoding = encoding_of(data, file, limits)
    try:
        text = data.decode(encoding).rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} of {file} is not text in {encoding}. Save it as plain UTF-8 text.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"line {line} of {file} holds a NUL byte, so it is damaged or no text. Take that out.")
    return text.removeprefix("\ufeff")


def read_text(file: Location, limits: Limits) -> str:
    return to_text(read_bytes(file, limits), file, limits)


def is_json(text: str) -> bool:
    return _JSON.match(text) is not None


def _depth(text: str) -> int:
    marks = np.frombuffer(_JSON_STRING.sub("", text).encode(errors="replace"), dtype=np.uint8)
    marks = marks[np.isin(marks, list(b"[]{}"))]
    return int(np.where(np.isin(marks, list(b"[{")), 1, -1).cumsum().max(initial=0))


def parse_json(text: str, file: Location, limits: Limits) -> Any:
    """One JSON document, or the list of the documents of a JSON Lines file. Comments and fences may lie between."""
    if any(_depth(part) > limits.json_depth for part in (text[: 1 << 16], text)):
        raise InputError(f"{file} nests over {limits.json_depth} levels deep. Flatten it, or raise limits.json_depth.")
    decoder, documents, place = json.JSONDecoder(strict=False), [], 0
    try:
        while (place := _AROUND_JSON.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            document, place = decoder.raw_decode(text, place)
            documents.append(document)
    except ValueError as error:
        rest = text[getattr(error, "pos", place) :][:40].partition("\n")[0]
        cause = f"it holds the comment {rest}" if rest.startswith(("//", "/*", "#")) else f"at {rest!r}"
        raise InputError(f"{file} is not valid JSON ({error}; {cause}). Mend it there, or export it again.") from None
    return documents[0] if len(documents) == 1 else documents

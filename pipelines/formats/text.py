"""From a file to text, whatever it was compressed with and saved in."""

import gzip
import json
import re
import zlib
from typing import Any

import charset_normalizer
import numpy as np

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.limits import Limits

PARQUET_MAGIC = b"PAR1"
_ENCODINGS = ["cp1252", "gb18030", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_JSON_START = re.compile(rb"[\xef\xbb\xbf\xff\xfe\0\s]*[\[{]")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def require_file(file: Location) -> None:
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    if file.is_folder():
        raise InputError(f"{file} is a folder. Name a file.")


def read_bytes(file: Location, limits: Limits) -> bytes:
    """The file's content, gunzipped if need be. The limits apply as it streams in."""
    require_file(file)
    longest = limits.line_megabytes * 2**20
    chunks: list[bytes] = []
    size = line = 0
    try:
        with file.open() as raw:
            packed = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            stream = gzip.GzipFile(fileobj=raw) if packed else raw
            while chunk := stream.read(1 << 18):
                chunks.append(chunk)
                size += len(chunk)
                if size > limits.most_unpacked(raw.tell()):
                    raise InputError(
                        f"{file} unpacks to over {limits.expansion:g} times its size. "
                        "Unpack it yourself, or raise limits.expansion."
                    )
                if not chunks[0].startswith(PARQUET_MAGIC) and not _JSON_START.match(chunks[0]):
                    lengths = [len(part) for part in chunk.replace(b"\r", b"\n").split(b"\n")]
                    lengths[0] += line
                    line = lengths[-1]
                    if max(lengths) > longest:
                        raise long_line(file, limits)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{file} is a damaged gzip file ({error}). Fetch or pack it again.") from None
    except PermissionError:
        raise InputError(f"{file} cannot be read: permission was denied. Check its owner and mode.") from None
    return b"".join(chunks)


def long_line(file: Location, limits: Limits) -> InputError:
    return InputError(
        f"{file} has a line of over {limits.line_megabytes:g} MB. "
        "Put one sentence on a line, or raise limits.line_megabytes."
    )


def to_text(data: bytes, file: Location) -> str:
    """Decoded, with every line ending as a line feed."""
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"%PDF", b"\x89PNG", b"\xff\xd8\xff")):
        raise InputError(f"{file} is a spreadsheet, document, archive or image. Save its text as CSV or plain text.")
    text = data.decode("utf-8", errors="replace")
    bad = text.count("\ufffd") - data.count("\ufffd".encode())
    if bad or "\0" in text:
        if "\0" not in text and len(text) - len(text.encode("ascii", errors="ignore")) > 5 * bad:
            line = text.count("\n", 0, text.index("\ufffd")) + 1
            raise InputError(f"{file} is UTF-8, but line {line} is not. Mend that line.")
        best = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
        if best is None or "\0" in (text := str(best)):
            raise InputError(f"{file} is not text in an encoding that uncap knows. Save it as UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_text(file: Location, limits: Limits) -> str:
    return to_text(read_bytes(file, limits), file)


def _depth(text: str) -> int:
    marks = np.frombuffer(_JSON_STRING.sub("", text).encode(), dtype=np.uint8)
    marks = marks[np.isin(marks, list(b"[]{}"))]
    return int(np.where(np.isin(marks, list(b"[{")), 1, -1).cumsum().max(initial=0))


def parse_json(text: str, file: Location, limits: Limits) -> Any:
    """One JSON document, or the list of the documents of a JSON Lines file."""
    if any(_depth(part) > limits.json_depth for part in (text[: 1 << 16], text)):
        raise InputError(
            f"{file} nests deeper than {limits.json_depth} levels. Flatten it, or raise limits.json_depth."
        )
    decoder, space = json.JSONDecoder(strict=False), re.compile(r"\s*")
    documents, place = [], 0
    try:
        while (place := space.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            document, place = decoder.raw_decode(text, place)
            documents.append(document)
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON ({error}). Mend it there, or export it again.") from None
    return documents[0] if len(documents) == 1 else documents

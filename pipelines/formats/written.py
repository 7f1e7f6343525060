"""The record of what uncap wrote into a table, by which it tells its own cells from a person's.

The record of FOLDER/NAME is in FOLDER/.uncap/NAME. Each version of the table has a numbered file there, written
before the table. `state.json`, written after the table, says which version the table became. So wherever a command is
killed, that version and any later ones account for every cell of ours. What no record accounts for is a person's.
"""

import gzip
import hashlib
import json
import os
import posixpath
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple, cast

from uncap.cluster.claims import claimed
from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.core.weights import cache_folder
from uncap.pipelines.formats.captions import Names

FOLDER = ".uncap"
_STATE, _VERSION = "state.json", re.compile(r"(\d+)\.gz")
_KEPT_VERSIONS, _RECENT_RECORDS = 10, 30
_DAMAGE = (OSError, EOFError, zlib.error, ValueError, TypeError, KeyError)


class Origin(NamedTuple):
    """What a caption was made from: the file that held the image, its stamp, and hashes of its bytes and its facts."""

    source: str = ""
    stamp: str = ""
    fingerprint: str = ""
    facts: str = ""

    def is_like(self, other: "Origin") -> bool:
        return (self.fingerprint, self.facts) == (other.fingerprint, other.facts)

    def is_another_file(self, older: "Origin") -> bool:
        """Whether this is no new version of that image, since that one is still where it was."""
        differs = self.fingerprint != older.fingerprint and self.source not in ("", older.source)
        return differs and bool(older.source) and "://" not in older.source and Location.of(older.source).exists()


class Entry(NamedTuple):
    """One image's cells as they were written. before, after: what the prefix and the suffix added to the caption.

    column, row, picture: for a cell in the user's own column, where it is and what the table calls the image.
    kind: whether that cell holds HTML or keywords. length: the one that was asked for.
    review: "reviewed" or "passed", if the caption was either.
    """

    image_id: str
    caption: str
    status: str
    reason: str | None
    confidence: float
    origin: Origin
    before: str = ""
    after: str = ""
    style: str = ""
    column: str = ""
    row: str = ""
    picture: str = ""
    kind: str = ""
    keywords: str = ""
    length: str = ""
    review: str = ""


class Copy(NamedTuple):
    """A row of the user's table as it was copied: that table's path, the row's image, and a hash of each cell."""

    table: str
    image: str
    cells: Mapping[str, str]


Entries = Mapping[str, Sequence[Entry]]
"""By image, the likeliest first."""


def content_hash(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


def hash_of(file: Location) -> str:
    """An empty text if it holds nothing."""
    if not file.exists() or not file.info().size:
        return ""
    with file.stream() as stream:
        return content_hash(stream)


def cell_hash(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:12]


def relative(file: Location, folder: Location) -> str:
    return posixpath.relpath(file.key, folder.key or "/") if file.root == folder.root else file.uri


def _recent() -> Location:
    return Location.of(cache_folder() / "tables")


class Record:
    """A record that is missing or damaged knows nothing, which loses nobody's work."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    @classmethod
    def of(cls, table: Location) -> "Record":
        table = Location.of(os.path.realpath(table.local)) if table.local else table
        return cls(table.parent / FOLDER / table.name)

    @contextmanager
    def claimed(self, table: Location) -> Iterator[None]:
        """No other command writes it meanwhile. One that fails before its first write leaves nothing behind."""
        with claimed(self.folder, table):
            try:
                yield
            finally:
                if self.folder.local and not self.folder.children():
                    with suppress(OSError):
                        self.folder.delete()
                        self.folder.local.parent.rmdir()

    def beside(self) -> list["Record"]:
        """Those of the other tables in its folder, of which this one may be a copy."""
        return [Record(self.folder.parent / name) for name in sorted(self.folder.parent.children())]

    @classmethod
    def recent(cls) -> list["Record"]:
        """Those of the last tables that this user wrote to a disk, wherever they are."""
        links = sorted(_recent().children().items(), key=lambda link: -link[1].mtime_ns)
        return [cls(Location.of(os.fsdecode((_recent() / name).read()))) for name, _ in links[:_RECENT_RECORDS]]

    @cached_property
    def versions(self) -> list[int]:
        """The latest first."""
        with suppress(OSError):
            found = map(_VERSION.fullmatch, self.folder.children())
            return sorted((int(one[1]) for one in found if one), reverse=True)
        return []

    @cached_property
    def _state(self) -> dict[str, Any]:
        with suppress(*_DAMAGE):
            return dict(json.loads((self.folder / _STATE).read()))
        return {}

    def _lines(self, version: int, kind: str) -> Iterator[Any]:
        with suppress(*_DAMAGE), (self.folder / f"{version}.gz").stream() as stream:
            start = f'["{kind}"'.encode()
            yield from (json.loads(line)[1] for line in gzip.GzipFile(fileobj=stream) if line.startswith(start))

    def entries(self, versions: Iterable[int]) -> Entries:
        entries, home = defaultdict[str, list[Entry]](list), self.folder.parent.parent.key
        for line in (line for version in versions for line in self._lines(version, "entry")):
            entry = Entry(*line)
            source, *rest = entry.origin
            source = posixpath.normpath(posixpath.join(home, source)) if source and "://" not in source else source
            if (entry := entry._replace(origin=Origin(source, *rest))) not in entries[entry.image_id]:
                entries[entry.image_id].append(entry)
        return dict(entries)

    @cached_property
    def current(self) -> Entries:
        """What uncap may have left in the table."""
        return self.entries(version for version in self.versions if version >= self._state.get("version", 0))

    def history(self, first: int) -> Entries:
        """What any copy of the table may hold, with the entries of one version first."""
        return self.entries([first, *self.versions])

    @cached_property
    def names(self) -> list[Names]:
        """Our columns in the table."""
        return next((names for version in self.versions for names in self._lines(version, "names")), [])

    @property
    def copies(self) -> list[Copy]:
        versions = [self._state["version"]] if "version" in self._state else self.versions[:1]
        return [Copy(*line) for version in versions for line in self._lines(version, "copy")]

    def made_from(self, content: str) -> str | None:
        """If the table with this hash is as uncap left it, and holds only what one command can make again: the path of
        the user's table that it gives back, or an empty text.
        """
        return self._state.get("made_from") if content == self._state.get("hash") else None

    def _line(self, line: Entry | Copy) -> str:
        """An image's path starts at the table's folder, so that the two can be moved together."""
        if isinstance(line, Entry) and line.origin.source.startswith("/") and self.folder.local:
            source = relative(Location("", line.origin.source), self.folder.parent.parent)
            line = line._replace(origin=line.origin._replace(source=source))
        return f"{json.dumps(['entry' if isinstance(line, Entry) else 'copy', line])}\n"

    def write(
        self,
        table: Location,
        content: BinaryIO,
        names: Sequence[Names],
        lines: Iterable[Entry | Copy],
        made_from: str | None,
    ) -> None:
        """Writes the table, and its record around that. The caller has claimed `folder`."""
        older = Record(self.folder).versions
        version = max([self._state.get("version", 0), *older]) + 1
        with tempfile.TemporaryFile() as file:
            with gzip.open(file, "wt", compresslevel=1) as text:
                print(json.dumps(["names", names]), file=text)
                text.writelines(map(self._line, lines))
            (self.folder / f"{version}.gz").write(cast(BinaryIO, file))
        table.write(content)
        state = {"format_version": 1, "version": version, "hash": content_hash(content), "made_from": made_from}
        (self.folder / _STATE).write(json.dumps(state).encode())
        for old in older[_KEPT_VERSIONS - 1 :]:
            (self.folder / f"{old}.gz").delete()
        if self.folder.local:
            with suppress(OSError, Unavailable):  # Without a cache, a table that is moved away only loses its record.
                (_recent() / digest(self.folder.key)).write(os.fsencode(self.folder.key))

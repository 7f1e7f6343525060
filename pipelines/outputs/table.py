"""The one file that `--out` names."""

import logging
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import BinaryIO, cast

import pyarrow

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.captions import COCO, CSV, METADATA, OURS, Captions, Row, Table, format_of, holds_captions
from uncap.pipelines.formats.ids import result_id
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_columns
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.tables import Columns, delimiter_of
from uncap.pipelines.formats.text import read_text
from uncap.pipelines.outputs.catalogue import Catalogue, our_rows, rows_of, types_of
from uncap.pipelines.outputs.places import check_file
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


def _path(file: Location, folder: Location) -> str:
    path = posixpath.relpath(file.key, folder.key or "/") if file.root == folder.root else file.uri
    return path.encode(errors="backslashreplace").decode()


class CaptionFile:
    """With `only_new`, it keeps the rows that it has, with any changes and columns that the user has made."""

    def __init__(self, out: Location, subject: Listing | Store, only_new: bool, limits: Limits) -> None:
        self.out, self._kind, self._subject, self._limits = out, format_of(out), subject, limits
        self._only_new = only_new
        widens = isinstance(subject, Listing) and self._kind.columns == OURS
        self._catalogue = Catalogue.of(cast(Listing, subject), limits) if widens else None

    def check(self, overwrite: bool) -> None:
        if self._kind is not METADATA:
            check_file(self.out, "a file of captions that uncap wrote", partial(holds_captions, limits=self._limits))
            return
        if self.out.exists() and not overwrite and not self._only_new:
            raise InputError(f"{self.out} is there already, and may hold other labels. Replace it with --overwrite.")
        self.out.check_writable()

    @cached_property
    def _held(self) -> Columns:
        there = self._only_new and self.out.exists() and self.out.info().size
        return read_columns(self.out, self._limits) if there else {}

    @cached_property
    def _earlier(self) -> dict[str, Row]:
        """By the id as the file has it."""
        rows, key = rows_of(self._held), self._kind.columns[0]
        if self._catalogue and self._only_new:
            rows = [row for row in our_rows(self._catalogue.columns) + our_rows(self._held) if row[key]]
        if any(key not in row for row in rows):
            raise InputError(f"{self.out} has no column {key}, so --only-new cannot add to it. Choose another --out.")
        for row in (row for row in rows if isinstance(row.get("confidence"), str)):
            with suppress(ValueError):
                row["confidence"] = float(row["confidence"])
        return {re.sub(r"^'(?=[=+@-])", "", str(row[key])): row for row in rows}

    @cached_property
    def _paths(self) -> dict[str, str]:
        """For metadata.jsonl, each image's path from its folder. One inside an archive keeps its path there."""
        if isinstance(self._subject, Store):
            sources = {name: Location.of(source) for name, source in self._subject.sources().items()}
            files = {name: file for name, file in sources.items() if file.name == posixpath.basename(name)}
        else:
            files = {image.id: image.file for image in self._subject.images if not image.container}
        paths = {name: _path(file, self.out.parent) for name, file in files.items()}
        if outside := next((path for path in paths.values() if path.startswith("../") or "://" in path), None):
            log.warning(
                f"{self.out} names images outside its folder, such as {outside}. Hugging Face's imagefolder loader "
                "refuses those: for it, write the file into the images' folder, or into one above."
            )
        return paths

    def _written_as(self, name: str) -> str:
        return (
            self._paths.get(name, name)
            if self._kind is METADATA
            else str(result_id(name) if self._kind is COCO else name)
        )

    def has(self, name: str) -> bool:
        return bool(self._earlier and self._earlier.get(self._written_as(name), {}).get(self._kind.columns[1]))

    def _rows(self, captions: Captions) -> Iterator[tuple[str, Row]]:
        for name, caption in captions:
            row = self._kind.row(self._written_as(name) if self._kind is METADATA else name, caption)
            if row and not self.has(name):
                yield self._written_as(name), row

    def write(self, captions: Captions) -> None:
        rows = self._rows(captions)
        if self._earlier:
            stale = dict.fromkeys(("status", "reason")) if self._kind is COCO else {}
            new = {key: self._earlier.get(key, {}) | stale | row for key, row in rows}
            rows = iter((self._earlier | new).items())
        with tempfile.TemporaryFile() as opened:
            file = cast(BinaryIO, opened)
            if self._catalogue:
                self._catalogue.write(dict(rows).get, self._kind, file)
            else:
                columns = list(dict.fromkeys([*self._held, *self._kind.columns]))
                types = types_of(self._held) | {"confidence": pyarrow.float64()}
                mark = delimiter_of(read_text(self.out, self._limits)) if self._held and self._kind is CSV else None
                self._kind.write(Table(columns, (row for _, row in rows), types, mark or ","), file)
            self.out.write(file)

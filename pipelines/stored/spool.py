"""Captions on their way from the workers to the outputs: pieces of Parquet on disk, which no process holds whole."""

import heapq
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
from pyarrow import parquet

from uncap.models.bundle import Caption, Word
from uncap.models.vision.regions import Detection
from uncap.pipelines.formats.variants import SharedCaption

_BATCH = 32


class Piece(NamedTuple):
    """first: the lowest id in it."""

    first: str
    size: int
    data: bytes

    @classmethod
    def of(cls, captions: Mapping[str, Caption]) -> "Piece":
        names, sink = sorted(captions), pyarrow.BufferOutputStream()
        documents = [json.dumps(vars(captions[name]), default=asdict) for name in names]
        parquet.write_table(pyarrow.table({"id": names, "caption": documents}), sink, compression="zstd")
        return cls(names[0], len(names), sink.getvalue().to_pybytes())


def _caption(document: dict[str, Any]) -> Caption:
    document["regions"] = [Detection(one["term"], one["score"], tuple(one["box"])) for one in document["regions"]]
    document["alternatives"] = list(map(tuple, document["alternatives"]))
    document["words"] = [Word(*one) for one in document["words"]]
    if "variants" not in document:
        return Caption(**document)
    document["variants"] = {key: _caption(one) for key, one in document["variants"].items()}
    return SharedCaption(**document)


def _rows(file: Path) -> Iterator[tuple[str, str]]:
    table = parquet.ParquetFile(pyarrow.BufferReader(file.read_bytes()))
    for batch in table.iter_batches(_BATCH, use_threads=False):
        yield from zip(*batch.to_pydict().values(), strict=True)


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder, self._firsts, self.size = folder, list[str](), 0

    def add(self, piece: Piece) -> None:
        (self._folder / f"{len(self._firsts)}.parquet").write_bytes(piece.data)
        self._firsts.append(piece.first)
        self.size += piece.size

    def __iter__(self) -> Iterator[tuple[str, Caption]]:
        """In the order of the ids. A piece is opened only when its turn comes, which heapq.merge would not wait for."""
        heap: list[tuple[str, int, Any]] = sorted((first, number, None) for number, first in enumerate(self._firsts))
        while heap:
            name, number, begun = heapq.heappop(heap)
            if begun:
                yield name, _caption(json.loads(begun[0]))
            rows = begun[1] if begun else _rows(self._folder / f"{number}.parquet")
            if following := next(rows, None):
                heapq.heappush(heap, (following[0], number, (following[1], rows)))

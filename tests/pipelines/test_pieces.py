"""A large file of sentences is read a piece at a time, and gives what it gives when it is read whole."""

import gzip
import json

import pytest

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.methods import make_recipe
from uncap.pipelines.formats import pieces
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.train import corpora

TEXTS = [f"Un café with {number % 1300} cups, on a table." for number in range(1500)]
ROWS = [f"{number}.jpg\t{text}" for number, text in enumerate(TEXTS)]
QUOTED = [f'{number}.jpg,"{text}\nIt says ""open"" on the door."' for number, text in enumerate(TEXTS)]
IN_PIECES = {
    "lines.txt": "\r\n\r\n".join(TEXTS).encode("utf-8-sig"),
    "inches.txt": "\n".join([*TEXTS[:1100], 'A 12" plate on a table.', *TEXTS[1100:]]).encode(),
    "keyed.tsv.gz": gzip.compress("\n".join([*ROWS, "empty.jpg\t"]).encode()),
    "cells.csv": "\n".join(["image,caption", *QUOTED]).encode(),
    "rows.jsonl": "\n".join(json.dumps({"image": f"{n}.jpg", "caption": t}) for n, t in enumerate(TEXTS)).encode(),
}
WHOLE = {
    "windows.txt": "\n".join([*(text.replace("é", "e") for text in TEXTS), *TEXTS[:50]]).encode("cp1252"),
    "wide.txt": "\n".join(TEXTS).encode("utf-16"),
    "document.json": json.dumps(TEXTS, indent=1).encode(),
    "splits.tsv": "\n".join(
        ["image\tcaption\tset", *(f"{row}\t{'val' if n < 1200 else 'train'}" for n, row in enumerate(ROWS))]
    ).encode(),
}


def read(file):
    text = corpora.read_corpus(
        corpora.TextFiles(Location.of(file)), make_recipe({"corpus.max_texts": 200}), Limits(encoding="cp1252")
    )
    return text.corpus.sentences, +text.corpus.skipped, text.described


@pytest.mark.parametrize("name", IN_PIECES | WHOLE)
def test_pieces_give_the_corpus_of_the_whole_file(name, tmp_path, monkeypatch):
    (file := tmp_path / name).write_bytes((IN_PIECES | WHOLE)[name])
    whole = read(file)
    monkeypatch.setattr(pieces, "PIECE", 5000)
    if name in IN_PIECES:
        monkeypatch.delattr(corpora, "read_records")
    assert read(file) == whole and whole[1]["outside the sample (corpus.max_texts)"]


def test_a_fault_in_a_late_piece_is_named_by_its_line_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 5000)
    (file := tmp_path / "s.txt").write_text("\n".join([*TEXTS, "A dog\0", *TEXTS]))
    with pytest.raises(InputError, match="line 1501 of"):
        read(file)

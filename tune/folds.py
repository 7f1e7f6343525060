"""Cross-validation over reviewed pictures: a picture is captioned by a model that has the others' corrections only."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.nn import functional

from uncap.models.core.config import digest
from uncap.models.drafting.corrections import Corrections

FOLDS, MOST_JUDGED = 5, 1000
_COPY = 0.99  # Looser than the likeness at which a caption is final, so that no copy is ever on the other side.


class Fold(NamedTuple):
    """taught: the corrections that the model has. judged: the rows of each picture and wording."""

    taught: Corrections | None
    judged: Sequence[Sequence[int]]


def copies_among(corrections: Corrections) -> list[list[int]]:
    """The rows of each picture: those of one file, and of the same picture saved again."""
    files: dict[str, int] = {}
    links = [(row, files.setdefault(one.fingerprint, row)) for row, one in enumerate(corrections.captions)]
    keys = functional.normalize(corrections.embeddings.float() - corrections.centre)
    keys *= corrections.embeddings.any(dim=1, keepdim=True)
    for rows in torch.arange(len(keys)).split(1024):
        ours, theirs = (keys[rows] @ keys.T >= _COPY).nonzero().T
        links += zip(rows[ours].tolist(), theirs.tolist(), strict=True)
    graph = coo_array(([True] * len(links), tuple(zip(*links, strict=True))), shape=(len(keys), len(keys)))
    pictures = defaultdict(list)
    for row, picture in enumerate(connected_components(graph, directed=False)[1]):
        pictures[picture].append(row)
    return list(pictures.values())


def folds_of(corrections: Corrections, unfit: Collection[int]) -> list[Fold]:
    """They depend on no seed and no order. Where there are many corrections, only the first folds are made.

    unfit: the rows of pictures that may teach but not judge. Their copies may not either.
    """
    captions, folds, room = corrections.captions, [], MOST_JUDGED
    wordings = [(one.style, one.length) for one in captions]
    pictures = [rows for rows in copies_among(corrections) if not any(row in unfit for row in rows)]
    pictures.sort(key=lambda rows: min(digest(captions[row].fingerprint) for row in rows))
    for number in range(FOLDS):
        if not (held := pictures[number::FOLDS][:room]):
            break
        room -= len(held)
        kept = sorted(set(range(len(captions))).difference(*held))
        taught = Corrections([captions[row] for row in kept], corrections.embeddings[kept], corrections.centre)
        judged = [
            [row for row in rows if wordings[row] == wording]
            for rows in held
            for wording in sorted({wordings[row] for row in rows})
        ]
        folds.append(Fold(taught if kept else None, judged))
    return folds

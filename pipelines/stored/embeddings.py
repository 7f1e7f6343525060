"""The cache of sentence embeddings. It belongs to no run, and has a folder for each encoder and precision."""

import uuid
from collections.abc import Sequence
from contextlib import suppress

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.core.weights import cache_folder
from uncap.models.encoders.base import Encoder
from uncap.models.text.hashes import text_hash
from uncap.pipelines.stored.migrations import EMBEDDINGS


class EmbeddingCache:
    """Files are only ever added, each whole, so any number of commands may share it."""

    def __init__(self, encoder: Encoder, precision: str, rough: bool = False) -> None:
        """`precision` is the one that was asked for: with auto, this process and its workers each choose their own."""
        key = digest(encoder.cache_key, precision) + "-rough-2" * rough
        self._folder = cache_folder() / f"sentences-{EMBEDDINGS.version}-{key}"

    def find(self, sentences: Sequence[str]) -> dict[str, Tensor]:
        wanted, found = {text_hash(sentence): sentence for sentence in sentences}, dict[str, Tensor]()
        for path in sorted(self._folder.glob("*.safetensors")):
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:  # A damaged one only costs time.
                rows = {wanted[h]: row for row, h in enumerate(file.get_tensor("hashes").tolist()) if h in wanted}
                if rows:
                    found |= dict(zip(rows, file.get_tensor("embeddings")[list(rows.values())], strict=True))
        return found

    def add(self, sentences: Sequence[str], embeddings: Tensor) -> None:
        tensors = {"hashes": torch.tensor(list(map(text_hash, sentences))), "embeddings": embeddings}
        with suppress(OSError, Unavailable):  # So does a read-only home.
            Location.of(self._folder / f"{uuid.uuid4().hex}.safetensors").write(save(tensors))

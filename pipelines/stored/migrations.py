"""Every stored format, with a function for each step from an older version. None of them rewrites a file."""

import json
from collections.abc import Mapping
from importlib.resources import files
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow
import yaml
from safetensors.torch import load

from uncap.models.core.config import flatten
from uncap.models.core.ragged import Ragged
from uncap.models.core.versions import Document, StoredFormat
from uncap.models.methods import Recipe, defaults_for, make_recipe, without_unread
from uncap.models.text.vocabulary import UNKNOWN, Vocabulary

ADDED: dict[str, Any] = {
    "matching.by": "terms",
    "matching.images": 4096,
    "matching.embedded": 3000,
    "matching.explained": 0.5,
    "matching.tolerance": None,
    "matching.growth": 3,
    "matching.term_weight": 0.2,
    "pairing.retrieved": 30,
    "pairing.sharpness": 1.0,
    "pairing.hub_weight": 0.6,
    "pairing.nearest": 12,
    "pairing.own_weight": 1.0,
    "pairing.real_share": 0.0,
    "pairing.voters": 0,
    "captioner.sampled_softmax": None,
    "training.optimiser": "adam",
    "corpus.cleaning": 1,
    "corpus.keep_contacts": False,  # Version 1 of the cleaning does not read it.
    "corpus.max_texts": None,
    "corpus.tokens": "words",
    "reranking.temperature": None,
    "reranking.shortlist": None,
    "reranking.unsupported": 0.0,
    "reranking.expansion": 0.0,
    "reranking.caution": 0.0,
    "reranking.agreement": 0.0,
    "reranking.discount": 0.0,
    "reranking.repetition": 0.0,
    "reranking.expansion_if_shared": False,
}
"""Each setting that the first release lacked -> the value that does what was done without it."""


def stored_recipe(settings: Mapping[str, Any]) -> Recipe:
    """Older releases also stored settings that the method did not read."""
    given = flatten(settings)
    return make_recipe(without_unread(defaults_for(ADDED | given).read_among(ADDED) | given))


def _first_defaults() -> Document:
    return dict(yaml.safe_load(files(__package__).joinpath("format-1-defaults.yaml").read_bytes()))


def is_stored_recipe(settings: Mapping[str, Any]) -> bool:
    """Whether these dotted settings are all of a method's, as in a sweep's best.yaml, which states no format."""
    if "method" not in settings:
        return False
    return (
        defaults_for(ADDED | dict(settings)).read_among(flatten(_first_defaults()["usual"])).keys() <= settings.keys()
    )


def _store_2(manifest: Document) -> Document:
    """Version 1 took some faults of the machine for the file's, so its failures get one more try."""
    ledger = [failure | {"lasting": False} for failure in manifest["ledger"]]
    return {"model": manifest["detector"], "shards": manifest["shards"], "ledger": ledger}


def upgraded_shard(table: pyarrow.Table) -> pyarrow.Table:
    """Up to version 2, an embedding was the features of a lone region without cues, and a blank picture had no region.

    A store that has been added to holds shards of both kinds, so each is known by its own columns.
    """
    if "embedding" in table.column_names or table["cue_width"].to_numpy().any():
        return table
    rows = zip(table["features"].to_numpy(), table["feature_width"].to_pylist(), strict=True)
    embeddings = [row if len(row) else np.zeros(width, np.float16) for row, width in rows]
    facts = table.drop_columns(["feature_width", "cue_width", "features", "boxes", "scores", "cues"])
    return facts.append_column("embedding", pyarrow.array(embeddings, pyarrow.list_(pyarrow.float16())))


def _unchanged(document: Document) -> Document:
    """For a version that only adds what an older uncap could not read, so that it asks to be upgraded."""
    return document


def _named_2(document: Document) -> Document:
    """Version 1 did not say which settings the user had named. Those that differ from its defaults must have been."""
    defaults, settings = _first_defaults(), flatten(document["settings"])
    usual = flatten(defaults["usual"]) | flatten(defaults[settings["method"]])
    return document | {"named": [key for key, value in settings.items() if value != usual[key]]}


def _bundle_2(manifest: Document) -> Document:
    """Version 1 kept every part's text in one file, and the datastore's sentences as tokens."""
    held = dict(manifest["files"])
    text = json.loads(held.pop("text.json"))
    terms, vocabulary = text.pop("terms"), Vocabulary(text["vocabulary"])
    stranger = "x" * (1 + max(map(len, vocabulary.words), default=0))
    tokens = Ragged.from_tensors(load(held["sentences.safetensors"]), "tokens")
    words = [stranger if token == UNKNOWN else vocabulary.decode([token])[0] for token in tokens.values.tolist()]
    ends = tokens.offsets.tolist()
    sentences = [" ".join(words[start:end]) for start, end in pairwise(ends)]
    documents = {
        "captioner.json": {"features": manifest["features"], "tokenizer": "words", "tokens": text},
        "grounding.json": {"terms": terms},
        "datastore.json": {"matcher": "terms", "sentences": sentences},
    }
    held |= {name: json.dumps(document).encode() for name, document in documents.items()}
    held |= {"grounding.safetensors": held["terms.safetensors"], "datastore.safetensors": held["sentences.safetensors"]}
    parts = ["grounding", "captioner", "datastore"]
    return manifest | {"vision": [manifest["detector"]], "parts": parts, "files": held}


STORE = StoredFormat("region store", [_store_2, _unchanged])
"""Its manifest is read with the lines of its ledger under "ledger". Version 3 has the column `embedding`."""
RUN = StoredFormat("run folder", [_named_2])
SWEEP = StoredFormat("sweep folder", [_named_2])
BUNDLE = StoredFormat("model bundle", [_bundle_2, _unchanged])
"""Its manifest is read with the bytes of its files under "files". Version 3 may have a lexicon and phrasing."""
EMBEDDINGS = StoredFormat("sentence embeddings")

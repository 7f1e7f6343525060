"""Grounding a corpus's terms in a store, pairing its sentences with regions, and caching both."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.config import Config, digest
from uncap.models.detectors import load_detector
from uncap.models.errors import InputError
from uncap.models.examples import Examples
from uncap.models.grounding import Grounding
from uncap.models.methods import Recipe
from uncap.models.ragged import Ragged
from uncap.pipelines.corpora import Text
from uncap.pipelines.progress import count, progress
from uncap.pipelines.runs import versions
from uncap.pipelines.store import Store

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES = 10_000
_LISTED = 40


class Coverage(Config):
    """How well a store's images cover what a corpus talks about."""

    images: int
    sentences: int
    covered_sentences: int
    """Those that name at least one object that the images hold."""
    terms: int
    found_terms: int
    object_coverage: float
    """The share of the corpus's mentions of objects that the images hold."""
    found: list[tuple[str, int, int]]
    """The most frequent terms that were found: name, sentences, images."""
    missing: list[tuple[str, int]]
    """The most frequent terms that were not: name, sentences."""

    def summary(self) -> str:
        line = (
            f"The images hold {self.found_terms:,} of the corpus's {count(self.terms, 'object term')}: "
            f"{self.object_coverage:.0%} of all mentions, in {self.covered_sentences:,} of {count(self.sentences, 'sentence')}."
        )
        return f"{line} Most missed: {', '.join(name for name, _ in self.missing[:10])}." if self.missing else line


@dataclass(frozen=True)
class Grounded:
    """file: holds the grounding and the examples, for training workers to read."""

    grounding: Grounding
    examples: Examples
    coverage: Coverage
    file: Location


def _embed(store: Store, phrases: Sequence[str]) -> Tensor:
    # On the CPU, so that this process holds no GPU memory that the workers will want.
    detector = load_detector(store.detector, "fp32", torch.device("cpu"))
    parts = []
    with progress("Grounding terms", len(phrases)) as advance:
        for start in range(0, len(phrases), 128):
            parts.append(detector.embed(phrases[start : start + 128]))
            advance(sum(map(len, parts)))
    return torch.cat(parts)


def ground(store: Store, ids: Sequence[str], text: Text, recipe: Recipe) -> tuple[Grounding, Ragged, Coverage]:
    """The calibrated terms, each sentence's terms, and the coverage."""
    sample = ids[:: len(ids) // _CALIBRATION_IMAGES + 1]
    if not any(len(row.regions) for row in store.rows(sample)):
        raise InputError(f"{store.location} has no image with anything in it to train on. Extract some into it.")
    log.info(f"Looking for {count(len(text.terms), 'term')} in {count(len(ids), 'image')}.")
    mentions = recipe.build_pairing().mentions(text.corpus, text.terms)
    sentences = torch.bincount(mentions.values, minlength=len(text.terms))
    queries = _embed(store, [term.phrase for term in text.terms])
    shares = sentences / len(text.corpus)
    grounding = Grounding.calibrate(store.detector.name, text.terms, queries, shares, store.batches(sample))

    objects = torch.tensor([term.kind == "object" for term in text.terms]) & (sentences > 0)
    found = grounding.objects
    frequent = [index for index in sentences.argsort(descending=True, stable=True).tolist() if objects[index]]
    rows = [(text.terms[i].name, int(sentences[i]), round(float(grounding.found[i]) * len(ids))) for i in frequent]
    coverage = Coverage(
        images=len(ids),
        sentences=len(text.corpus),
        covered_sentences=int((mentions.keep(found[mentions.values]).lengths() > 0).sum()),
        terms=int(objects.sum()),
        found_terms=int(found.sum()),
        object_coverage=float(sentences[found].sum() / sentences[objects].sum().clamp(min=1)),
        found=[row for row in rows if row[2]][:_LISTED],
        missing=[row[:2] for row in rows if not row[2]][:_LISTED],
    )
    return grounding, mentions, coverage


def ground_and_pair(store: Store, ids: Sequence[str], text: Text, recipe: Recipe, cache: Location) -> Grounded:
    decisive = recipe.model_dump(include={"method", "corpus", "pairing"})
    hashes = [facts["hash"] for facts in text.inputs().values()]
    key = digest(store.digest(ids), hashes, decisive, versions()["uncap"])
    file, notes = cache / f"{key}.safetensors", cache / f"{key}.json"
    if notes.exists() and file.exists():
        tensors = load(file.read())
        grounding = Grounding.from_tensors(store.detector.name, text.terms, tensors)
        return Grounded(grounding, Examples.from_tensors(tensors), Coverage(**json.loads(notes.read())), file)

    grounding, mentions, coverage = ground(store, ids, text, recipe)
    if coverage.covered_sentences < max(1, coverage.sentences / 20):
        raise InputError(
            f"{text.source} and {store.location} have almost nothing in common. {coverage.summary()}\n"
            "Use sentences about the kind of thing that the images show, or say what to look for with --terms."
        )
    log.log(logging.INFO if coverage.object_coverage >= 0.5 else logging.WARNING, coverage.summary())
    pairs = recipe.build_pairing().pair(mentions, grounding, lambda: store.batches(ids))
    examples = Examples.of(text.corpus.tokens(), pairs, text.corpus.held_out())
    cache.delete()
    file.write(save({name: value.contiguous() for name, value in (grounding.tensors() | examples.tensors()).items()}))
    notes.write(coverage.model_dump_json().encode())
    return Grounded(grounding, examples, coverage, file)

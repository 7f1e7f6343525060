"""Captioning many images: a few in this process, and more through Ray Data."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from uncap.cluster.actors import Fatal, run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import inference_workers, nodes_of
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.core.config import configure, digest
from uncap.models.core.devices import best_device
from uncap.models.core.errors import InputError
from uncap.models.core.weights import cache_folder
from uncap.models.decoding.config import DecodingConfig
from uncap.models.methods import CAPTION_TIME
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision.regions import Regions
from uncap.models.vision.registry import load_vision, options_for
from uncap.pipelines.extract import account, extract
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing, list_images, named_files
from uncap.pipelines.formats.terms import with_block_list
from uncap.pipelines.pages.gallery import MOST_SHOWN
from uncap.pipelines.steps.choice import encoder_for
from uncap.pipelines.steps.corpora import Text
from uncap.pipelines.steps.extraction import extract_files
from uncap.pipelines.steps.prepare import Prepared, TrainingImages, embed
from uncap.pipelines.steps.progress import progress
from uncap.pipelines.steps.settings import ClusterConfig, CommandSettings, Settings, restrict
from uncap.pipelines.stored.bundles import bundle_files, parse_bundle, read_bundle, vision_of
from uncap.pipelines.stored.parts import Parts, held_parts, open_parts
from uncap.pipelines.stored.store import Failure

# Up to these, starting Ray takes longer than the work.
_FEW_IMAGES = 32
_FEW_STORED = 4096
_JOB = 256

_Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Captioning:
    """A bundle, and how it is to be run. name: what to call it. weights: other places for its vision models'."""

    name: str
    bundle: Bundle
    decoding: DecodingConfig
    weights: Mapping[Role, str | None]
    precision: str
    limits: Limits
    cluster: ClusterConfig

    @classmethod
    def of(
        cls, model: Location, settings: Mapping[str, Any] | None, precision: str, block: Location | None = None
    ) -> Captioning:
        sections = ("decoding", "reranking", "limits", "cluster", "detector.weights", "encoder.weights")
        given = restrict(settings, "captioning", sections)
        if "reranking.sentences" in given:
            raise InputError("reranking.sentences decides what a bundle holds. Give it to the run's own command.")
        asked = {key: value for key, value in given.items() if key.startswith(CAPTION_TIME)}
        chosen = configure(CommandSettings, {key: value for key, value in given.items() if key not in asked})
        bundle = read_bundle(model)
        bundle = replace(bundle, recipe=bundle.recipe.with_settings(asked))
        decoding = with_block_list(bundle.recipe.decoding, block, chosen.limits)
        weights: dict[Role, str | None] = {"detector": chosen.detector.weights, "encoder": chosen.encoder.weights}
        return cls(str(model), bundle, decoding, weights, precision, chosen.limits, chosen.cluster)

    @classmethod
    def untrained(
        cls, text: Text, settings: Settings, subject: Listing | Location, precision: str, cluster: Cluster
    ) -> Captioning:
        """Answers from the sentences alone."""
        recipe, held = settings.recipe, held_parts(subject if isinstance(subject, Location) else None)
        images = TrainingImages({"encoder": encoder_for(settings, held)})
        prepared = Prepared(text, images, None, embed(images, text, recipe.matching, cluster))
        bundle = prepared.assemble(recipe, None, {})
        return cls(str(text.source), bundle, recipe.decoding, {}, precision, settings.limits, settings.cluster)

    @property
    def vision(self) -> dict[Role, VisionIdentity]:
        return vision_of(self.bundle, self.weights)


def _caption_parts(bundle: Bundle, decoding: DecodingConfig, parts: Parts) -> dict[str, Caption]:
    return dict(zip(parts.ids, bundle.caption(list(parts.features()), decoding), strict=True))


class _Captioner:
    def __init__(self, files: Mapping[str, bytes], decoding: DecodingConfig) -> None:
        self._bundle, self._decoding = parse_bundle(files.__getitem__, "a worker").to(best_device()), decoding

    def __call__(self, parts: Parts) -> dict[str, Caption]:
        return _caption_parts(self._bundle, self._decoding, parts)


def find_subject(
    images: _Place | Sequence[_Place] | None, store: Location | None, limits: Limits
) -> Listing | Location:
    """What is to be captioned: some images, or a store."""
    if store is not None and images is None:
        if not any(part.entries or part.ledger for part in open_parts(store)):
            raise InputError(f"{store} holds no images. Extract some into it.")
        return store
    if store is not None or images is None:
        raise InputError("say what to caption in one way: image files, --images or --store.")
    if isinstance(images, str | os.PathLike):
        return list_images(Location.of(images), limits)
    return Listing(named_files(os.fspath(image) for image in images))


def parts_for(captioning: Captioning, store: Location) -> Parts:
    held, found = open_parts(store), []
    for model in captioning.bundle.vision.values():
        if not (same := [part for part in held if part.model.same_as(model)]):
            raise InputError(
                f"{captioning.name} needs {model}, but {store} holds {' and '.join(str(p.model) for p in held)}.\n"
                f"Caption the images themselves (--images), or extract them again with {options_for(model)}."
            )
        found.append(same[0])
    return Parts.of(store, *found)


@contextmanager
def captioned(
    captioning: Captioning, subject: Listing | Location, out: Location | None, cluster: Cluster
) -> Iterator[dict[str, Caption]]:
    """Every image's caption or status. Extraction is nearly all the work, so many images go through a working
    store, from which a stopped command continues. It is deleted once the block has saved the captions.
    """
    if isinstance(subject, Location):
        parts = parts_for(captioning, subject)
        known = {name for part in parts.stores.values() for name in (*part.entries, *part.ledger)}
        if lacking := known - {*parts.ids, *parts.ledger}:
            raise InputError(f"{subject} has only some parts of {min(lacking)}. Run uncap extract on it again.")
        yield _caption_store(captioning, parts, sorted(known), cluster)
    elif len(subject.images) <= _FEW_IMAGES:
        yield _caption_here(captioning, subject)
    else:
        models, limits = list(captioning.vision.values()), captioning.limits
        working = _working_store(subject, out, models)
        parts = extract(subject, working, models, cluster, limits=limits, precision=captioning.precision, prune=True)
        yield _caption_store(captioning, parts, [image.id for image in subject.images], cluster)
        working.delete()


def _working_store(listing: Listing, out: Location | None, models: Sequence[VisionIdentity]) -> Location:
    """Beside the output, since every node can reach that."""
    identities = [model.model_dump() for model in models]
    if out:
        return out.parent / f".{out.name}.regions-{digest(*identities)[:8]}"
    return Location.of(cache_folder() / f"regions-{digest(listing.images[0].file.parent.uri, *identities)}")


def _declined(failures: Sequence[Failure]) -> dict[str, Caption]:
    return {failure.id: Caption("unreadable", reason=failure.reason) for failure in failures}


def _caption_store(captioning: Captioning, parts: Parts, ids: Sequence[str], cluster: Cluster) -> dict[str, Caption]:
    """In the order of `ids`. Regions and alternatives are most of a caption's bytes, and only a gallery shows them."""
    bundle, decoding, shown = captioning.bundle, captioning.decoding, set(ids[:MOST_SHOWN])
    by_shard = defaultdict(list)
    for name in parts.ids:
        by_shard[parts.first.entries[name].shard].append(name)
    order = list(chain.from_iterable(by_shard.values()))
    jobs = [parts.only(order[start : start + _JOB]) for start in range(0, len(order), _JOB)]
    results: Iterator[dict[str, Caption] | Fatal] = map(partial(_caption_parts, bundle, decoding), jobs)
    if len(order) > _FEW_STORED:
        check_nodes(cluster, [parts.location])
        workers = inference_workers(nodes_of(cluster), len(jobs), cluster.gpus)
        results = run_on_actors(
            partial(_Captioner, bundle_files(bundle), decoding), jobs, workers, cluster.wait_seconds
        )
    captions: dict[str, Caption] = {}
    with progress("Captioning", len(order)) as advance:
        for result in results:
            if isinstance(result, Fatal):
                raise RuntimeError(f"the workers die near {jobs[result.job].ids[0]}. Do they have enough memory?")
            for name, caption in result.items():
                captions[name] = caption if name in shown else replace(caption, alternatives=[], regions=[])
            advance(len(captions))
    captions = _declined(list(parts.ledger.values())) | captions
    return {name: captions[name] for name in ids}


def _caption_here(captioning: Captioning, listing: Listing) -> dict[str, Caption]:
    features: dict[str, dict[Role, Regions]] = defaultdict(dict)
    failures: dict[str, Failure] = {}
    for role, identity in captioning.vision.items():
        model = load_vision(identity, captioning.precision)
        with progress("Detecting" if role == "detector" else "Embedding", len(listing.images)) as advance:
            for done, outcome in enumerate(extract_files(model, listing.images, captioning.limits), 1):
                if isinstance(outcome, Failure):
                    failures[outcome.id] = outcome
                else:
                    features[outcome.id][role] = outcome.regions
                advance(done)
    account(len(listing.images), list(failures.values()), listing.skipped, captioning.limits, None)
    ids = [name for name in features if name not in failures]
    written = captioning.bundle.caption([features[name] for name in ids], captioning.decoding)
    captions = dict(zip(ids, written, strict=True)) | _declined(list(failures.values()))
    return {image.id: captions[image.id] for image in listing.images}

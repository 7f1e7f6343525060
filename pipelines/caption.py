"""Captioning many images: a few in this process, and more through Ray Data."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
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
from uncap.models.decoding.search import DecodingConfig
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.registry import load_detector
from uncap.pipelines.extract import account, extract
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing, list_images, named_files
from uncap.pipelines.formats.terms import with_block_list
from uncap.pipelines.pages.gallery import MOST_SHOWN
from uncap.pipelines.steps.extraction import extract_files
from uncap.pipelines.steps.progress import progress
from uncap.pipelines.steps.settings import ClusterConfig, CommandSettings, restrict
from uncap.pipelines.stored.bundles import detector_of, read_bundle
from uncap.pipelines.stored.store import Failure, Row, Store, read_shard

# Up to these, starting Ray takes longer than the work.
_FEW_IMAGES = 32
_FEW_STORED = 4096

_Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Captioning:
    """A bundle, and how it is to be run."""

    location: Location
    bundle: Bundle
    decoding: DecodingConfig
    weights: str | None
    precision: str
    limits: Limits
    cluster: ClusterConfig

    @classmethod
    def of(
        cls, model: Location, settings: Mapping[str, Any] | None, precision: str, block: Location | None = None
    ) -> Captioning:
        given = restrict(settings, "captioning", ("decoding", "limits", "cluster", "detector.weights"))
        decoding = {key: value for key, value in given.items() if key.startswith("decoding")}
        chosen = configure(CommandSettings, {key: value for key, value in given.items() if key not in decoding})
        bundle = read_bundle(model)
        blocking = with_block_list(bundle.recipe.with_settings(decoding).decoding, block, chosen.limits)
        return cls(model, bundle, blocking, chosen.detector.weights, precision, chosen.limits, chosen.cluster)

    @property
    def detector(self) -> VisionIdentity:
        return detector_of(self.bundle, self.weights)


def _caption_rows(bundle: Bundle, decoding: DecodingConfig, rows: Sequence[Row]) -> dict[str, Caption]:
    captions = bundle.caption([row.regions for row in rows], decoding)
    return {row.id: caption for row, caption in zip(rows, captions, strict=True)}


class _ShardCaptioner:
    def __init__(self, model: Location, decoding: DecodingConfig, store: Location) -> None:
        self.bundle, self.decoding, self.store = read_bundle(model), decoding, store
        self.bundle.captioner.to(best_device())

    def __call__(self, shard: str) -> dict[str, Caption]:
        return _caption_rows(self.bundle, self.decoding, read_shard(self.store, shard))


def find_subject(
    images: _Place | Sequence[_Place] | None, store: Location | None, captioning: Captioning
) -> Listing | Store:
    """What is to be captioned."""
    if store is not None and images is None:
        held = Store.open(store)
        captioning.bundle.require(held.detector, captioning.location, store)
        if not held.entries and not held.ledger:
            raise InputError(f"{store} holds no images. Extract some into it.")
        return held
    if store is not None or images is None:
        raise InputError("say what to caption in one way: image files, --images or --store.")
    if isinstance(images, str | os.PathLike):
        return list_images(Location.of(images), captioning.limits)
    return Listing(named_files(os.fspath(image) for image in images))


@contextmanager
def captioned(
    captioning: Captioning, subject: Listing | Store, out: Location | None, cluster: Cluster
) -> Iterator[dict[str, Caption]]:
    """Every image's caption or status. Detection is nearly all the work, so many images go through a working
    store, from which a stopped command continues. It is deleted once the block has saved the captions.
    """
    if isinstance(subject, Store):
        yield _caption_store(captioning, subject, sorted([*subject.entries, *subject.ledger]), cluster)
    elif len(subject.images) <= _FEW_IMAGES:
        yield _caption_here(captioning, subject)
    else:
        working = _working_store(subject, out, captioning.detector)
        store = extract(
            subject,
            working,
            captioning.detector,
            cluster,
            limits=captioning.limits,
            precision=captioning.precision,
            prune=True,
        )
        yield _caption_store(captioning, store, [image.id for image in subject.images], cluster)
        working.delete()


def _working_store(listing: Listing, out: Location | None, detector: VisionIdentity) -> Location:
    """Beside the output, since every node can reach that."""
    if out:
        return out.parent / f".{out.name}.regions-{digest(detector.model_dump())[:8]}"
    return Location.of(cache_folder() / f"regions-{digest(listing.images[0].file.parent.uri, detector.model_dump())}")


def _declined(failures: Sequence[Failure]) -> dict[str, Caption]:
    return {failure.id: Caption("unreadable", reason=failure.reason) for failure in failures}


def _caption_store(captioning: Captioning, store: Store, ids: Sequence[str], cluster: Cluster) -> dict[str, Caption]:
    """In the order of `ids`. Regions and alternatives are most of a caption's bytes, and only a gallery shows them."""
    bundle, decoding, shown = captioning.bundle, captioning.decoding, set(ids[:MOST_SHOWN])
    results: Iterator[dict[str, Caption] | Fatal]
    if len(store) <= _FEW_STORED:
        results = (_caption_rows(bundle, decoding, read_shard(store.location, shard)) for shard in store.shards)
    else:
        make_worker = partial(_ShardCaptioner, captioning.location, decoding, store.location)
        check_nodes(cluster, [captioning.location, store.location])
        workers = inference_workers(nodes_of(cluster), len(store.shards), cluster.gpus)
        results = run_on_actors(make_worker, store.shards, workers, cluster.wait_seconds)
    captions: dict[str, Caption] = {}
    with progress("Captioning", len(store)) as advance:
        for result in results:
            if isinstance(result, Fatal):
                raise RuntimeError(f"the workers die on {store.shards[result.job]}. Do they have enough memory?")
            for name, caption in result.items():
                captions[name] = caption if name in shown else replace(caption, alternatives=[], regions=[])
            advance(len(captions))
    captions = _declined(list(store.ledger.values())) | captions
    return {name: captions[name] for name in ids}


def _caption_here(captioning: Captioning, listing: Listing) -> dict[str, Caption]:
    detector = load_detector(captioning.detector, captioning.precision)
    outcomes: list[Row | Failure] = []
    with progress("Detecting", len(listing.images)) as advance:
        for outcome in extract_files(detector, listing.images, captioning.limits):
            outcomes.append(outcome)
            advance(len(outcomes))
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    account(len(outcomes), failures, listing.skipped, captioning.limits, None)
    rows = [outcome for outcome in outcomes if isinstance(outcome, Row)]
    captions = _caption_rows(captioning.bundle, captioning.decoding, rows) | _declined(failures)
    return {image.id: captions[image.id] for image in listing.images}

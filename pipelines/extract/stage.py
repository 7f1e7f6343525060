"""Extraction: brings a store up to date with a set of images, on a Ray Data pool of vision models."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from uncap.cluster.actors import Fatal, run_on_actors
from uncap.cluster.claims import claimed
from uncap.cluster.connection import Cluster
from uncap.cluster.outages import Outage
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import inference_workers, nodes_of
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision_models import kind_of
from uncap.pipelines.extract.archive_ranges import deal
from uncap.pipelines.extract.copies import Copies
from uncap.pipelines.extract.worker import Extracted, ShardExtractor, failure_of, source_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, Listing, fingerprint, read_images
from uncap.pipelines.progress import count, progress, tally
from uncap.pipelines.stored.parts import Parts, open_or_create, open_parts, place_for
from uncap.pipelines.stored.store import LEDGER, SHARDS, Failure, Store

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5
_FAILURES_NAMED = 50


def extract(
    listing: Listing,
    location: Location,
    models: Sequence[VisionIdentity],
    cluster: Cluster,
    *,
    limits: Limits,
    precision: str,
    sample: int | None = None,
    prune: bool = False,
) -> Parts:
    """Runs each model on the images that are new or changed, and leaves each in its part or in that part's ledger."""
    # Ordering by a hash makes a sample even, and part of every larger one.
    images = listing.images if sample is None else sorted(listing.images, key=lambda image: digest(image.id))[:sample]
    for model in models:
        place_for(location, model)
    with claimed(location):
        stores, done = [], set[str]()
        for model in models:
            stores.append(open_or_create(location, model))
            done |= bring_up_to_date(stores[-1], images, listing.images, cluster, limits, precision)
        _settle_vanished(location, stores, listing, prune)
    parts = Parts.of(location, *stores)
    ledger = parts.ledger
    failures = [ledger[image.id] for image in images if image.id in ledger]
    skipped = listing.skipped + Counter({"outside --sample": len(listing.images) - len(images)})
    if done_before := len(images) - len(done):
        log.info(f"{count(done_before, 'image')} had been done before.")
    account(len(images), failures, skipped, limits, parts.first.location / LEDGER)
    return parts


def bring_up_to_date(
    store: Store,
    images: Sequence[ImageFile],
    listed: Sequence[ImageFile],
    cluster: Cluster,
    limits: Limits,
    precision: str,
) -> set[str]:
    """Returns the images that were not done before. The caller has claimed the store."""
    store.forget_damaged()
    _recover(store, listed)
    waiting = _waiting(store, images, limits)
    copies = Copies(store, waiting, limits)
    try:
        if originals := [image for image in waiting if image not in copies]:
            _run(store, originals, cluster, limits, precision)
        if left := copies.fill_in():
            _run(store, left, cluster, limits, precision)
        if spared := len(copies) - len(left):
            log.info(f"Took the result of an identical file for {count(spared, 'image')}.")
    except Outage:
        raise  # The next run takes in the shards that the manifest lacks.
    except BaseException:
        store.save()
        raise
    store.save()
    _recover(store, listed)  # A worker that was lost may have left a shard that was then made again.
    return {image.id for image in waiting}


def account(
    total: int, failures: Sequence[Failure], skipped: Counter[str], limits: Limits, ledger: Location | None
) -> None:
    """Says what became of the images, and fails if too many were unreadable."""
    for failure in failures[:_FAILURES_NAMED]:
        log.warning(f"{failure.id} was skipped: {failure.reason}.")
    if ledger and len(failures) > _FAILURES_NAMED:
        log.warning(f"{ledger} names the other {len(failures) - _FAILURES_NAMED:,}.")
    log.info(tally("Image files", total - len(failures), skipped + Counter(unreadable=len(failures))))
    if len(failures) >= min(10, total) and len(failures) > limits.failed_share * total:
        raise InputError(
            f"{len(failures):,} of {count(total, 'image')} could not be read; {failures[0].id}, because "
            f"{failures[0].reason}. Mend or remove them, or raise limits.failed_share."
        )


def _recover(store: Store, images: Sequence[ImageFile]) -> None:
    """Takes in the shards that a stopped run finished but never listed."""
    folder = store.location / SHARDS
    folder.delete_drafts()
    written = {name for name in folder.children() if name.endswith(".parquet")}
    stamps = {image.id: image.stamp for image in images}
    for shard in sorted(written - set(store.shards)):
        entries = store.entries_of(shard)
        if all(stamps.get(name) == entry.stamp and name not in store.entries for name, entry in entries.items()):
            store.add(shard)
        else:
            (folder / shard).delete()
    # The manifest is saved before the ledger, so a stop between the two can leave an image in both.
    store.ledger = {name: failure for name, failure in store.ledger.items() if name not in store.entries}


def _waiting(store: Store, images: Sequence[ImageFile], limits: Limits) -> list[ImageFile]:
    """The images that are new, changed, or worth another try."""
    waiting, touched, moved, sources = [], [], {}, store.sources()
    for image in images:
        entry, failure = store.entries.get(image.id), store.ledger.get(image.id)
        if entry and (entry.stamp, sources[image.id]) != (image.stamp, source_of(image)):
            touched.append(image)
        elif not entry and not (failure and failure.lasting and failure.stamp == image.stamp):
            waiting.append(image)
    # Copying or moving a folder changes every file's time or place, and no file's content.
    for image, data in read_images(touched, limits):
        if isinstance(data, Exception) or fingerprint(data) != store.entries[image.id].fingerprint:
            waiting.append(image)
        elif sources[image.id] != source_of(image):
            moved[image.id] = source_of(image), image.stamp
    store.relocate(moved)
    return sorted(waiting, key=lambda image: image.id)


def _run(store: Store, images: list[ImageFile], cluster: Cluster, limits: Limits, precision: str) -> None:
    nodes, model = nodes_of(cluster), store.model
    widest = inference_workers(nodes, len(images), cluster.gpus)
    # Small shards lose little to a stop and move the bar often; large sets need fewer, larger files.
    size = min(max(len(images) // 256, 128 if widest.gpus else 16), 256, max(4, -(-len(images) // widest.count)))
    jobs, groups = deal(images, size, widest.count)
    sources = [image.file for image in images if image.stamp][:: len(images) // 3 + 1]
    check_nodes(cluster, sources, [store.location], partial(kind_of(model).locate, model))
    workers = inference_workers(nodes, len(set(groups)), cluster.gpus)
    doing, object_ = ("Detecting", " objects in") if kind_of(model).role == "detector" else ("Embedding", "")
    log.info(f"{doing}{object_} {count(len(images), 'image')} with {model.name}, on {workers}.")
    make_worker = partial(ShardExtractor, store.location, model, precision, limits)
    done, saved, by_node = 0, time.monotonic(), Counter[str]()
    with progress(doing, len(images)) as advance:
        while jobs:
            suspects: list[ImageFile] = []
            workers = inference_workers(nodes, len(set(groups)), cluster.gpus)
            for result in run_on_actors(make_worker, jobs, workers, cluster.wait_seconds, False, cluster, groups):
                if not isinstance(result, Fatal):
                    done += _take_in(store, result)
                    by_node[result.node] += result.images
                elif len(job := jobs[result.job]) == 1:
                    done += _take_in(
                        store, Extracted(1, None, [failure_of(job[0], "it kills the worker that reads it")])
                    )
                else:
                    suspects += job
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    store.save()
                    saved = time.monotonic()
                advance(done)
            # One by one, the images of a shard that killed its workers show which of them is to blame.
            jobs, groups = [[image] for image in suspects], list(range(len(suspects)))
    if len(by_node) > 1:
        log.info(f"Extracted on the nodes {', '.join(f'{node} ({n:,})' for node, n in sorted(by_node.items()))}.")


def _take_in(store: Store, result: Extracted) -> int:
    if result.shard:
        store.add(result.shard)
    store.fail(result.failures)
    return result.images


def _settle_vanished(location: Location, stores: Sequence[Store], listing: Listing, prune: bool) -> None:
    listed, ours = {image.id for image in listing.images}, {store.location for store in stores}
    others = [part for part in open_parts(location) if part.location not in ours and prune and part.model.weights]
    vanished = sorted({name for store in stores for name in store.entries} - listed)
    for store in (*stores, *others):
        store.drop((store.ledger.keys() | (store.entries if prune else ())) - listed)
        store.save()
    if vanished and prune:
        log.info(f"Dropped {count(len(vanished), 'image')} that the source no longer has.")
    elif vanished:
        log.warning(
            f"{location} holds {count(len(vanished), 'image')} that the source no longer has, such as "
            f"{vanished[0]}. They stay in the store unless you add --prune."
        )

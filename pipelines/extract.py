"""Extraction: brings a region store up to date with a set of images, on a Ray Data pool of detectors."""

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
from uncap.models.vision.registry import back_end, options_for
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, Listing, fingerprint, read_images
from uncap.pipelines.steps.detection import Extracted, ShardExtractor, failure_of
from uncap.pipelines.steps.progress import count, progress, tally
from uncap.pipelines.stored.store import LEDGER, MANIFEST, SHARDS, Failure, Store

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5
_FAILURES_NAMED = 50


def extract(
    listing: Listing,
    location: Location,
    detector: VisionIdentity,
    cluster: Cluster,
    *,
    limits: Limits,
    precision: str,
    sample: int | None = None,
    prune: bool = False,
) -> Store:
    """Detects the images that are new or changed, and leaves each in the store or in its ledger."""
    # Ordering by a hash makes a sample even, and part of every larger one.
    images = listing.images if sample is None else sorted(listing.images, key=lambda image: digest(image.id))[:sample]
    check_place(location, detector)
    with claimed(location):
        store = open_or_create(location, detector)
        _recover(store, listing.images)
        waiting = _waiting(store, images, limits)
        try:
            if waiting:
                _detect(store, waiting, detector, cluster, limits, precision)
            _settle_vanished(store, listing, prune)
        except Outage:
            raise  # The next run takes in the shards that the manifest lacks.
        except BaseException:
            store.save()
            raise
        store.save()
        _recover(store, listing.images)  # A worker that was lost may have left a shard that was then made again.
    failures = [store.ledger[image.id] for image in images if image.id in store.ledger]
    skipped = listing.skipped + Counter({"outside --sample": len(listing.images) - len(images)})
    if done_before := len(images) - len(waiting):
        log.info(f"{count(done_before, 'image')} had been done before.")
    account(len(images), failures, skipped, limits, location / LEDGER)
    return store


def check_place(location: Location, detector: VisionIdentity) -> None:
    if (location / MANIFEST).exists():
        held = Store.open(location).detector
        if not held.same_as(detector):
            raise InputError(
                f"{location} holds regions from {held}, and this would add regions from {detector}.\n"
                f"Choose another place for the store, or go on with {options_for(held)}."
            )
    elif location.exists() and (not location.is_folder() or location.children()):
        raise InputError(f"{location} is there already, and is not a region store. Name a new or empty folder.")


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


def open_or_create(location: Location, detector: VisionIdentity) -> Store:
    if (location / MANIFEST).exists():
        return Store.open(location)
    store = Store(location, detector, [], [])
    store.save()
    return store


def _recover(store: Store, images: Sequence[ImageFile]) -> None:
    """Takes in the shards that a stopped run finished but never listed, and forgets those that are gone."""
    folder = store.location / SHARDS
    folder.delete_drafts()
    written = {name for name in folder.children() if name.endswith(".parquet")}
    store.shards = [shard for shard in store.shards if shard in written]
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
    waiting, touched = [], []
    for image in images:
        entry, failure = store.entries.get(image.id), store.ledger.get(image.id)
        if entry and entry.stamp != image.stamp:
            touched.append(image)
        elif not entry and not (failure and failure.lasting and failure.stamp == image.stamp):
            waiting.append(image)
    # Copying a folder changes every file's time and no file's content.
    for image, data in read_images(touched, limits):
        if isinstance(data, Exception) or fingerprint(data) != store.entries[image.id].fingerprint:
            waiting.append(image)
    return sorted(waiting, key=lambda image: image.id)


def _detect(
    store: Store,
    images: list[ImageFile],
    detector: VisionIdentity,
    cluster: Cluster,
    limits: Limits,
    precision: str,
) -> None:
    nodes = nodes_of(cluster)
    widest = inference_workers(nodes, len(images), cluster.gpus)
    # Small shards lose little to a stop and move the bar often; large sets need fewer, larger files.
    size = min(max(len(images) // 256, 128 if widest.gpus else 16), 256, max(4, -(-len(images) // widest.count)))
    jobs = [images[start : start + size] for start in range(0, len(images), size)]
    sources = [image.file for image in images if image.stamp][:: len(images) // 3 + 1]
    check_nodes(cluster, sources, [store.location], partial(back_end(detector.name).locate, detector))
    workers = inference_workers(nodes, len(jobs), cluster.gpus)
    log.info(f"Detecting objects in {count(len(images), 'image')} with {detector.name}, on {workers}.")
    make_worker = partial(ShardExtractor, store.location, detector, precision, limits)
    done, saved, by_node = 0, time.monotonic(), Counter[str]()
    with progress("Detecting", len(images)) as advance:
        while jobs:
            suspects: list[ImageFile] = []
            workers = inference_workers(nodes, len(jobs), cluster.gpus)
            for result in run_on_actors(make_worker, jobs, workers, cluster.wait_seconds):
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
            jobs = [[image] for image in suspects]
    if len(by_node) > 1:
        log.info(f"Detected on the nodes {', '.join(f'{node} ({n:,})' for node, n in sorted(by_node.items()))}.")


def _take_in(store: Store, result: Extracted) -> int:
    if result.shard:
        store.add(result.shard)
    store.fail(result.failures)
    return result.images


def _settle_vanished(store: Store, listing: Listing, prune: bool) -> None:
    listed = {image.id for image in listing.images}
    store.drop(store.ledger.keys() - listed)
    vanished = sorted(store.entries.keys() - listed)
    if vanished and prune:
        store.drop(vanished)
        log.info(f"Dropped {count(len(vanished), 'image')} that the source no longer has.")
    elif vanished:
        log.warning(
            f"{store.location} holds {count(len(vanished), 'image')} that the source no longer has, such as "
            f"{vanished[0]}. They stay in the store unless you add --prune."
        )

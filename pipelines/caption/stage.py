"""Captioning many images: a few in this process, and more through Ray Data."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from uncap.cluster.connection import Cluster
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.core.config import configure, digest
from uncap.models.core.errors import InputError
from uncap.models.core.weights import cache_folder
from uncap.models.methods import CAPTION_TIME, refuse_unread
from uncap.models.search.config import DecodingConfig
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision_models import load_vision, options_for
from uncap.pipelines.caption.stored_captions import Order, caption_store, declined
from uncap.pipelines.extract.in_memory_images import given_images
from uncap.pipelines.extract.stage import account, extract
from uncap.pipelines.extract.worker import extract_files
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.terms import with_block_list
from uncap.pipelines.progress import count, progress
from uncap.pipelines.settings import ClusterConfig, CommandSettings, Settings, restrict
from uncap.pipelines.stored.bundles import read_bundle, vision_of
from uncap.pipelines.stored.parts import Parts, held_parts, open_parts
from uncap.pipelines.stored.store import Failure, Row
from uncap.pipelines.train.choice import encoder_for
from uncap.pipelines.train.corpora import Text
from uncap.pipelines.train.prepare import Prepared, TrainingImages, embed

log = logging.getLogger(__name__)

FEW_IMAGES = 32  # Up to this, starting Ray takes longer than the work.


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
        refuse_unread(bundle.recipe, asked)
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
        if "terms" in recipe.needs:
            raise InputError("captioning from --sentences alone matches by embeddings. Leave out matching.by.")
        images = TrainingImages({"encoder": encoder_for(settings, held)}, precision=precision)
        prepared = Prepared(text, images, None, embed(images, text, recipe.matching, cluster))
        bundle = prepared.assemble(recipe, None, {})
        return cls(str(text.source), bundle, recipe.decoding, {}, precision, settings.limits, settings.cluster)

    @property
    def vision(self) -> dict[Role, VisionIdentity]:
        return vision_of(self.bundle, self.weights)


def find_subject(images: Any, store: Location | None, scratch: Location, limits: Limits) -> Listing | Location:
    """What is to be captioned: some images, or a store. Images that are no files are written into `scratch`."""
    if store is not None and images is None:
        if not any(part.shards or part.ledger for part in open_parts(store)):
            raise InputError(f"{store} holds no images. Extract some into it.")
        return store
    if store is not None or images is None:
        raise InputError("say what to caption in one way: image files, --images or --store.")
    return given_images(images, scratch, limits)


def parts_for(captioning: Captioning, store: Location) -> Parts:
    held, found = open_parts(store), []
    for model in captioning.bundle.vision.values():
        if not (same := [part for part in held if part.model.same_as(model)]):
            raise InputError(
                f"{captioning.name} needs {model}, but {store} holds {' and '.join(str(p.model) for p in held)}.\n"
                f"Caption the images themselves (--images), or extract them again with {options_for(model)}."
            )
        found.append(same[0])
    unread = [part for part in held if part not in found]
    for model, part in zip(captioning.bundle.vision.values(), found, strict=True):
        if unread and (lacking := {name for other in unread for name in other.names()} - {*part.names(), *part.ledger}):
            log.warning(
                f"{store} holds {count(len(lacking), 'image')}, such as {min(lacking)}, without the part that "
                f"{captioning.name} reads. Add it with uncap extract --images SRC --out {store} {options_for(model)}."
            )
    return Parts.of(store, *found)


@contextmanager
def captioned(
    captioning: Captioning, order: Order, subject: Listing | Location, out: Location | None, cluster: Cluster
) -> Iterator[Captions]:
    """Every image's caption or status. Extraction is nearly all the work, so many images go through a working
    store, from which a stopped command continues. It is deleted once the block has saved the captions.
    """
    if isinstance(subject, Location):
        parts = parts_for(captioning, subject)
        if len(parts.stores) > 1:
            known = {name for part in parts.stores.values() for name in part.entries}
            if lacking := known - {*parts.ids, *parts.ledger}:
                raise InputError(f"{subject} has only some parts of {min(lacking)}. Run uncap extract on it again.")
        with caption_store(captioning.bundle, parts, order, cluster) as spool:
            yield spool
        return
    listing = replace(subject, images=[image for image in subject.images if image.id not in order.done])
    if len(listing.images) <= FEW_IMAGES:
        yield _caption_here(captioning, order, listing).items() if listing.images else ()
        return
    models, limits, ids = list(captioning.vision.values()), captioning.limits, [image.id for image in listing.images]
    working = working_store(listing, out, models)
    parts = extract(listing, working, models, cluster, limits=limits, precision=captioning.precision, prune=True)
    with caption_store(captioning.bundle, parts, order, cluster) as spool:
        in_order = all(first < second for first, second in pairwise(ids))
        yield spool if in_order else (dict.fromkeys(ids, Caption("unreadable")) | dict(spool)).items()
    working.delete()


def working_store(listing: Listing, out: Location | None, models: Sequence[VisionIdentity]) -> Location:
    """Beside the output, since every node can reach that."""
    identities = [model.model_dump() for model in models]
    if out:
        return out.parent / f".{out.name}.regions-{digest(*identities)[:8]}"
    return Location.of(cache_folder() / f"regions-{digest(listing.images[0].file.parent.uri, *identities)}")


def _caption_here(captioning: Captioning, order: Order, listing: Listing) -> dict[str, Caption]:
    found: dict[str, dict[Role, Row]] = defaultdict(dict)
    failures: dict[str, Failure] = {}
    for role, identity in captioning.vision.items():
        model = load_vision(identity, captioning.precision)
        with progress("Detecting" if role == "detector" else "Embedding", len(listing.images)) as advance:
            for done, outcome in enumerate(extract_files(model, listing.images, captioning.limits), 1):
                if isinstance(outcome, Failure):
                    failures[outcome.id] = outcome
                else:
                    found[outcome.id][role] = outcome
                advance(done)
    total = len(listing.images) + len(order.done)
    account(total, list(failures.values()), listing.skipped, captioning.limits, None)
    read = [rows for name, rows in found.items() if name not in failures]
    images = [{role: row.output for role, row in rows.items()} for rows in read]
    captions = order.carry_out(captioning.bundle, [next(iter(rows.values())) for rows in read], images)
    captions |= declined(failures.values())
    return {image.id: captions[image.id] for image in listing.images}

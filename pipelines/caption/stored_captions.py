"""Captioning a store, some shards at a time: in this process, or on Ray Data where it is large."""

import base64
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torch import Tensor

from uncap.cluster.actors import Fatal, run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import inference_workers, nodes_of
from uncap.models.bundle import Bundle, Caption
from uncap.models.core.devices import best_device
from uncap.models.vision.base import Features
from uncap.models.wording.facts import Fact
from uncap.models.wording.request import ImageFacts, Request
from uncap.pipelines.formats.variants import SharedCaption, facts_key, variants_of
from uncap.pipelines.progress import progress
from uncap.pipelines.stored.bundles import bundle_files, parse_bundle
from uncap.pipelines.stored.parts import Parts
from uncap.pipelines.stored.spool import Piece, Spool
from uncap.pipelines.stored.store import Failure, Row, Store, read_shard

_FEW_STORED = 4096  # Up to this, starting Ray takes longer than the work.
_AT_ONCE, _MOST_JOBS = 256, 200
_ALTERNATIVES = 4


@dataclass(frozen=True)
class Order:
    """facts: by image. done: the images to pass over. detailed: with all that the review page needs."""

    request: Request
    facts: Mapping[str, tuple[Fact, ...]]
    done: Collection[str] = frozenset()
    detailed: bool = False

    def carry_out(self, bundle: Bundle, rows: Sequence[Row], images: Sequence[Features]) -> dict[str, Caption]:
        """A picture whose rows differ in a fact also gets a caption for each of them."""
        captions = self._of_pictures(bundle, rows, images)
        wanted = [
            (image, key, ImageFacts(facts, row.fingerprint, row.id))
            for row, image in zip(rows, images, strict=True)
            for key, facts in variants_of(self.facts.get(row.id, ())).items()
            if key != facts_key(self.facts[row.id])
        ]
        variants = defaultdict[str, dict[str, Caption]](dict)
        found = bundle.caption([one[0] for one in wanted], self.request, [one[2] for one in wanted]) if wanted else []
        for (_, key, known), one in zip(wanted, found, strict=True):
            one = replace(one, alternatives=[], regions=[], fingerprint=known.fingerprint)
            variants[known.name][key] = self._with_own_facts(bundle, one, known) if one.reviewed and one.text else one
        return captions | {name: SharedCaption(**vars(captions[name]), variants=own) for name, own in variants.items()}

    def _with_own_facts(self, bundle: Bundle, reviewed: Caption, known: ImageFacts) -> Caption:
        """A correction is of the picture, and may name another row's colour."""
        own = [fact for fact in known.facts if fact not in self.facts[known.name]]
        [(text, _)], _ = bundle.drafter.steering.worded(
            [(self.request.unframed(reviewed.text), 0.0)], self.request, own
        )
        text = self.request.framed(text)
        is_same = text.casefold() == reviewed.text.casefold()
        return reviewed if is_same else replace(reviewed, text=text, reviewed=False, words=[])

    def _of_pictures(self, bundle: Bundle, rows: Sequence[Row], images: Sequence[Features]) -> dict[str, Caption]:
        known = [ImageFacts(self.facts.get(row.id, ()), row.fingerprint, row.id) for row in rows]
        kept = _ALTERNATIVES if self.detailed else 0
        return {
            row.id: replace(
                one,
                alternatives=one.alternatives[:kept],
                regions=one.regions if self.detailed else [],
                fingerprint=row.fingerprint,
                embedding=_packed(image) if self.detailed else "",
            )
            for row, image, one in zip(rows, images, bundle.caption(images, self.request, known), strict=True)
        }


def _packed(image: Features) -> str:
    embedding = image.get("encoder")
    return base64.b64encode(embedding.half().cpu().numpy().tobytes()).decode() if isinstance(embedding, Tensor) else ""


def declined(failures: Collection[Failure]) -> dict[str, Caption]:
    return {failure.id: Caption("unreadable", reason=failure.reason) for failure in failures}


class _Captioner:
    def __init__(self, bundle: Bundle | Mapping[str, bytes], parts: Parts, order: Order) -> None:
        """A worker is sent the bundle's files."""
        if not isinstance(bundle, Bundle):
            bundle = parse_bundle(bundle.__getitem__, "a worker").to(best_device())
        self._bundle, self._parts, self._order, self._failed = bundle, parts, order, parts.ledger

    def __call__(self, shards: Sequence[str]) -> list[Piece]:
        """A piece for each shard, whose ids lie close together."""
        pieces, waiting = [], list[list[Row]]()
        for number, shard in enumerate(shards, 1):
            rows = read_shard(self._parts.first.location, shard)
            waiting.append([row for row in rows if row.id not in self._order.done and row.id not in self._failed])
            if sum(map(len, waiting)) >= _AT_ONCE or number == len(shards):
                captions = self._caption([row for some in waiting for row in some])
                pieces += [Piece.of({row.id: captions[row.id] for row in some}) for some in waiting if some]
                waiting = []
        return pieces

    def _caption(self, rows: Sequence[Row]) -> dict[str, Caption]:
        _, *others = self._parts.stores.values()
        sides = zip(rows, *(store.rows([row.id for row in rows]) for store in others), strict=True)
        images = [{role: row.output for role, row in zip(self._parts.stores, side, strict=True)} for side in sides]
        return self._order.carry_out(self._bundle, rows, images)


@contextmanager
def caption_store(bundle: Bundle, parts: Parts, order: Order, cluster: Cluster) -> Iterator[Spool]:
    first, ledger = parts.first, parts.ledger
    sizes = {
        shard: sum(name not in order.done and name not in ledger for name in first.entries_of(shard))
        for shard in first.shards
    }
    total, jobs, filled = sum(sizes.values()), list[list[str]](), 0
    for shard in filter(sizes.__getitem__, sizes):
        if not jobs or filled >= max(_AT_ONCE, total // _MOST_JOBS):
            jobs.append([])
            filled = 0
        jobs[-1].append(shard)
        filled += sizes[shard]
    results: Iterator[list[Piece] | Fatal] = map(_Captioner(bundle, parts, order), jobs)
    if total > _FEW_STORED:
        check_nodes(cluster, [parts.location])
        workers = inference_workers(nodes_of(cluster), len(jobs), cluster.gpus)
        unread = Parts.of(parts.location, *(Store.open(store.location) for store in parts.stores.values()))
        make_worker = partial(_Captioner, bundle_files(bundle), unread, order)
        results = run_on_actors(make_worker, jobs, workers, cluster.wait_seconds, cluster=cluster)
    with tempfile.TemporaryDirectory(prefix="uncap-captions-") as folder:
        spool = Spool(Path(folder))
        with progress("Captioning", total) as advance:
            for result in results:
                if isinstance(result, Fatal):
                    raise RuntimeError(f"the workers die on {jobs[result.job][0]}. Do they have enough memory?")
                for piece in result:
                    spool.add(piece)
                advance(spool.size)
        if failures := [failure for name, failure in ledger.items() if name not in order.done]:
            spool.add(Piece.of(declined(failures)))
        yield spool

"""Several kinds of caption of the same images, from one pass of the vision models."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import compress

from uncap.cluster.connection import Cluster
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.vision.base import Features
from uncap.pipelines.caption.stage import (
    FEW_IMAGES,
    Captioning,
    captioned,
    working_store,
)
from uncap.pipelines.caption.stored_captions import Order
from uncap.pipelines.extract.stage import extract
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.stored.store import Row


@dataclass(frozen=True, kw_only=True)
class _AllOrders(Order):
    """Carries out each in this process, and keeps its captions in `results`."""

    orders: Sequence[Order]
    results: Sequence[dict[str, Caption]]

    def carry_out(self, bundle: Bundle, rows: Sequence[Row], images: Sequence[Features]) -> dict[str, Caption]:
        for order, captions in zip(self.orders, self.results, strict=True):
            due = [row.id not in order.done for row in rows]
            captions |= order.carry_out(bundle, list(compress(rows, due)), list(compress(images, due)))
        return {row.id: Caption("ok") for row in rows}


@contextmanager
def captioned_each(
    captioning: Captioning, orders: Sequence[Order], subject: Listing | Location, out: Location | None, cluster: Cluster
) -> Iterator[list[Captions]]:
    """What `captioned` gives for each order."""
    if isinstance(subject, Location):
        with ExitStack() as stack:
            yield [stack.enter_context(captioned(captioning, order, subject, out, cluster)) for order in orders]
        return
    due = [image for image in subject.images if any(image.id not in order.done for order in orders)]
    if len(due) > FEW_IMAGES:
        listing, models = replace(subject, images=due), list(captioning.vision.values())
        working = working_store(listing, out, models)
        extract(listing, working, models, cluster, limits=captioning.limits, precision=captioning.precision, prune=True)
        with captioned_each(captioning, orders, working, out, cluster) as captions:
            yield captions
        working.delete()
        return
    done = {image.id for image in subject.images} - {image.id for image in due}
    every = _AllOrders(orders[0].request, {}, done, orders=orders, results=[{} for _ in orders])
    with captioned(captioning, every, subject, out, cluster) as outcomes:
        yield [
            [(name, captions.get(name, outcome)) for name, outcome in outcomes if name not in order.done]
            for order, captions in zip(orders, every.results, strict=True)
        ]

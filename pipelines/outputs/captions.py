"""Where `uncap caption` puts its captions. Every place is checked before the work begins."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.decoding.request import Request
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.folders import walk
from uncap.pipelines.formats.ids import require_distinct
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.outputs.places import check_page, protect, store_files
from uncap.pipelines.outputs.sidecars import Sidecars, TextSidecars, XmpSidecars
from uncap.pipelines.outputs.table import CaptionFile
from uncap.pipelines.pages.pictures import Pictures
from uncap.pipelines.pages.review import review
from uncap.pipelines.steps.progress import count
from uncap.pipelines.stored.parts import open_parts
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destinations:
    """The command-line options of these names."""

    out: Location | None = None
    html: Location | None = None
    sidecars: bool = False
    xmp: bool = False
    overwrite: bool = False
    only_new: bool = False


class Outputs:
    """done: the images that need no caption, since all the outputs have one."""

    def __init__(
        self, subject: Listing | Store, to: Destinations, limits: Limits, inputs: Collection[Location] = ()
    ) -> None:
        """`inputs` are the other files that the command reads."""
        self.subject, self.to, self.limits = subject, to, limits
        if to.only_new and (to.overwrite or not (to.out or to.sidecars or to.xmp)):
            raise InputError(
                "--only-new keeps the captions of --out, --sidecars or --xmp. Give one, and no --overwrite."
            )
        self._file = CaptionFile(to.out, subject, to.only_new, limits) if to.out else None
        if not to.out or to.out.name.lower().endswith(".json"):
            require_distinct(self.ids())
        self._beside: list[Sidecars] = []
        for flag, kind in (("sidecars", TextSidecars), ("xmp", XmpSidecars)):
            if getattr(to, flag):
                if isinstance(subject, Store):
                    raise InputError(f"--{flag} needs the images themselves. Give --images instead of --store.")
                self._beside.append(kind(subject.images, to.overwrite))
        self._holders: list[CaptionFile | Sidecars] = [*filter(None, [self._file]), *self._beside]
        # A folder of sentences may be the very one that --sidecars writes into.
        inside = (file for place in inputs if to.sidecars and place.is_folder() for _, file, _ in walk(place))
        shown = subject.files if isinstance(subject, Listing) else store_files(open_parts(subject.location))
        self.done = self._check_places([*inputs, *inside, *shown])

    def ids(self) -> Iterator[str]:
        if isinstance(self.subject, Store):
            return chain(self.subject.names(), self.subject.ledger)
        return (image.id for image in self.subject.images)

    def _check_places(self, inputs: Collection[Location]) -> frozenset[str]:
        protect(inputs, [self.to.out, self.to.html])
        if self._file:
            self._file.check(self.to.overwrite)
        if self.to.html:
            check_page(self.to.html)
        holders = self._holders if self.to.only_new else []
        done = frozenset(name for name in (self.ids() if holders else ()) if all(one.has(name) for one in holders))
        beside = [
            file for kind in self._beside for name in kind.files if name not in done for file in kind.changed(name)
        ]
        protect(inputs if beside else (), [self.to.out, self.to.html, *beside])
        for file in (file for file in beside if file.local):
            file.check_writable()
        if done:
            log.info(f"{count(len(done), 'image')} had a caption already.")
        return done

    def write(self, captions: Captions, request: Request) -> None:
        for output in self._holders:
            output.write(captions)
        if self.to.html:
            self.to.html.write(review(captions, Pictures(self.subject, self.limits), request))
        self._tell(((name, caption.status) for name, caption in captions), request)

    def _tell(self, statuses: Iterable[tuple[str, str]], request: Request) -> None:
        counts, examples = Counter[str](), dict[str, str]()
        for name, status in statuses:
            counts[status] += 1
            examples.setdefault(status, name)
        if empty := counts["nothing_detected"]:
            log.warning(
                f"Nothing was detected in {count(empty, 'image')}, such as {examples['nothing_detected']}: no caption."
            )
        place, doubtful = f" into {self.to.out}" if self.to.out else "", counts["low_confidence"]
        log.info(f"Captioned {counts['ok'] + doubtful:,} of {count(counts.total(), 'image')}{place}.")
        if doubtful:
            least = request.options["min_confidence"]
            log.info(f"{count(doubtful, 'caption')} had a confidence under {least:g}. Review them with --html FILE.")

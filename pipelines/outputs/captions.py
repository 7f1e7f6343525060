"""Where `uncap caption` puts its captions. Every place is checked before the work begins."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.wording.facts import Fact
from uncap.models.wording.request import Request
from uncap.pipelines.formats.captions import REVIEW, Captions
from uncap.pipelines.formats.folders import walk
from uncap.pipelines.formats.ids import require_distinct
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.outputs.copies import Copies
from uncap.pipelines.outputs.origins import Origins, ids_of
from uncap.pipelines.outputs.places import check_page, protect, store_files
from uncap.pipelines.outputs.release import Release
from uncap.pipelines.outputs.sidecars import Author, Sidecars, TextSidecars, XmpSidecars
from uncap.pipelines.outputs.table import CaptionFile
from uncap.pipelines.pages.pictures import Pictures
from uncap.pipelines.pages.review import Background, review
from uncap.pipelines.progress import count
from uncap.pipelines.stored.parts import open_parts
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destinations:
    """The command-line options of these names. author: what the mark in XMP names as the source.

    release: which captions go out. background: for the review page, still without the facts.
    """

    out: Location | None = None
    html: Location | None = None
    sidecars: bool = False
    xmp: bool = False
    overwrite: bool = False
    only_new: bool = False
    copies: Location | None = None
    author: Author | None = None
    release: Release = field(default_factory=Release)
    background: Background = field(default_factory=Background)


class Outputs:
    def __init__(
        self, subject: Listing | Store, to: Destinations, limits: Limits, inputs: Collection[Location] = ()
    ) -> None:
        """`inputs` are the other files that the command reads."""
        self.subject, self.to, self.limits = subject, to, limits
        if to.only_new and (to.overwrite or not (to.out or to.sidecars or to.xmp or to.copies)):
            raise InputError(
                "--only-new keeps the captions of --out, --sidecars, --xmp or --copies. Give one, and no --overwrite."
            )
        self._file = CaptionFile(to.out, subject, to.only_new, to.overwrite, limits) if to.out else None
        if self._file and (to.release.check or (to.background.bundle and to.background.bundle.corrections)):
            self._file.add_column(REVIEW)
        self._facts: Mapping[str, Sequence[Fact]] = {}
        if not to.out or to.out.name.lower().endswith(".json"):
            require_distinct(ids_of(subject))
        self._beside: list[Sidecars] = []
        if isinstance(subject, Listing):
            self._beside += [TextSidecars(subject.images, to.overwrite)] if to.sidecars else []
            self._beside += [XmpSidecars(subject.images, to.overwrite, to.author)] if to.xmp else []
            self._beside += [Copies(subject, to.copies, to.overwrite, to.author or Author())] if to.copies else []
        elif flags := [flag for flag in ("sidecars", "xmp", "copies") if getattr(to, flag)]:
            raise InputError(f"--{flags[0]} needs the images themselves. Give --images instead of --store.")
        # A folder of sentences may be the very one that --sidecars writes into.
        inside = (file for place in inputs if to.sidecars and place.is_folder() for _, file, _ in walk(place))
        shown = subject.files if isinstance(subject, Listing) else store_files(open_parts(subject.location))
        self._inputs, self._origins = [*inputs, *inside, *shown], Origins(subject, None, limits)
        protect(self._inputs, [to.out, to.html])
        if self._file:
            self._file.check()
        if to.html:
            check_page(to.html)
        if not to.only_new:
            self._check_sidecars(())

    def _check_sidecars(self, done: Collection[str]) -> None:
        beside = [
            file for kind in self._beside for name in kind.files if name not in done for file in kind.changed(name)
        ]
        protect(self._inputs if beside else (), [self.to.out, self.to.html, *beside])
        for file in (file for file in beside if file.local):
            file.check_writable()

    @contextmanager
    def opened(self, facts: Mapping[str, Sequence[Fact]] | None) -> Iterator[frozenset[str]]:
        """Holds --out for this command alone. Gives the images that need no caption, since all outputs have one."""
        self._origins, self._facts = Origins(self.subject, facts, self.limits), facts or {}
        with self._file.claimed() if self._file else nullcontext():
            in_file = self._file.plan(self._origins) if self._file else ids_of(self.subject)
            for kind in self._beside:
                kind.plan(self._origins)
            done = frozenset(
                name for name in (in_file if self.to.only_new else ()) if all(kind.has(name) for kind in self._beside)
            )
            self._check_sidecars(done)
            if done:
                log.info(f"{count(len(done), 'image')} had a caption already.")
            yield done

    def write(self, written: Captions, request: Request, language: str) -> Captions:
        """Gives the captions as they went out. The page shows all that were `written`, so that any can be reviewed.

        `language` is the captions', as an ISO 639 code.
        """
        captions = self.to.release(written, request, self._facts)
        if self._file:
            self._file.write(captions, request, self._origins)
        for kind in self._beside:
            kind.write(captions, self._origins, language)
        if self.to.html:
            background = replace(self.to.background, facts=self._facts)
            self.to.html.write(review(written, Pictures(self.subject, self.limits), request, background))
        self._tell(captions)
        return captions

    def _tell(self, captions: Captions) -> None:
        counts, reasons, examples, written = Counter[str](), Counter[str](), dict[str, str](), 0
        for name, caption in captions:
            counts[caption.status] += 1
            examples.setdefault(caption.status, name)
            written += bool(caption.text)
            if caption.status == "low_confidence":
                reasons[caption.reason or "no reason was given"] += 1
        if empty := counts["nothing_detected"]:
            log.warning(
                f"Nothing was detected in {count(empty, 'image')}, such as {examples['nothing_detected']}: no caption."
            )
        place = f" into {self.to.out}" if self.to.out else ""
        log.info(f"Captioned {written:,} of {count(counts.total(), 'image')}{place}.")
        for reason, number in reasons.most_common(1):
            which = "The reason" if len(reasons) == 1 else f"The commonest reason, for {number:,} of them"
            log.info(
                f"{count(reasons.total(), 'image')} had the status low_confidence. {which}: {reason}. "
                "Review them with --html FILE."
            )

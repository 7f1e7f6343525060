"""Where `uncap caption` puts its captions. Every place is checked before the work begins."""

import logging
from collections import Counter

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.captions import Captions, sidecar_files, writer_for
from uncap.pipelines.formats.ids import require_distinct
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.pages.gallery import gallery
from uncap.pipelines.pages.pictures import Pictures
from uncap.pipelines.steps.progress import count
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


class Outputs:
    def __init__(
        self,
        subject: Listing | Store,
        out: Location | None,
        sidecars: bool,
        overwrite: bool,
        html: Location | None,
        limits: Limits,
    ) -> None:
        self.subject, self.out, self.overwrite, self.html, self.limits = subject, out, overwrite, html, limits
        self.sidecars: dict[str, Location] = {}
        if out:
            writer_for(out)
            if out.name.lower() == "metadata.jsonl" and out.exists() and not overwrite:
                raise InputError(f"{out} is there already, and may hold other labels. Replace it with --overwrite.")
        if not out or out.name.lower().endswith(".json"):
            require_distinct(
                [*subject.entries, *subject.ledger] if isinstance(subject, Store) else (i.id for i in subject.images)
            )
        if sidecars:
            if isinstance(subject, Store):
                raise InputError("--sidecars needs the images themselves. Give --images instead of --store.")
            self.sidecars = sidecar_files(subject.images)
        for file in (out, html, *list(self.sidecars.values())[:1]):
            if file:
                file.check_writable()

    def write(self, captions: Captions) -> None:
        statuses = Counter(caption.status for caption in captions.values())
        if empty := [name for name, caption in captions.items() if caption.status == "nothing_detected"]:
            log.warning(f"Nothing was detected in {count(len(empty), 'image')}, such as {empty[0]}: no caption.")
        if self.out:
            self.out.write(writer_for(self.out)(captions))
        if self.sidecars:
            self._write_sidecars(captions)
        if self.html:
            self.html.write(gallery(captions, Pictures(self.subject, self.limits)))
        log.info(
            f"Captioned {statuses['ok']:,} of {count(len(captions), 'image')}{f' into {self.out}' if self.out else ''}."
        )

    def _write_sidecars(self, captions: Captions) -> None:
        kept = 0
        for name, file in self.sidecars.items():
            if file.exists() and not self.overwrite:
                kept += 1
            elif captions[name].status == "ok":
                file.write(f"{captions[name].text}\n".encode())
        if kept:
            log.warning(f"Kept {count(kept, 'existing .txt file')}. Add --overwrite to replace them.")

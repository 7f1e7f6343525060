"""Where `uncap caption` puts its captions. Every place is checked before the work begins."""

import logging
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.captions import Captions, holds_captions, sidecar_files, writer_for
from uncap.pipelines.formats.folders import walk
from uncap.pipelines.formats.ids import require_distinct
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.outputs.places import check_file, check_page, protect, store_files
from uncap.pipelines.pages.gallery import gallery
from uncap.pipelines.pages.pictures import Pictures
from uncap.pipelines.steps.progress import count
from uncap.pipelines.stored.parts import open_parts
from uncap.pipelines.stored.store import Store, read_shard

log = logging.getLogger(__name__)


def _path(file: Location, folder: Location) -> str:
    path = posixpath.relpath(file.key, folder.key or "/") if file.root == folder.root else file.uri
    return path.encode(errors="backslashreplace").decode()


class Outputs:
    def __init__(
        self,
        subject: Listing | Store,
        out: Location | None,
        sidecars: bool,
        overwrite: bool,
        html: Location | None,
        limits: Limits,
        inputs: Collection[Location] = (),
    ) -> None:
        """`inputs` are the other files that the command reads."""
        self.subject, self.out, self.overwrite, self.html, self.limits = subject, out, overwrite, html, limits
        self.sidecars: dict[str, Location] = {}
        self._is_metadata = out is not None and out.name.lower() == "metadata.jsonl"
        if out:
            writer_for(out)
        if not out or out.name.lower().endswith(".json"):
            require_distinct(
                [*subject.entries, *subject.ledger] if isinstance(subject, Store) else (i.id for i in subject.images)
            )
        if sidecars:
            if isinstance(subject, Store):
                raise InputError("--sidecars needs the images themselves. Give --images instead of --store.")
            self.sidecars = sidecar_files(subject.images)
        # A folder of sentences may be the very one that --sidecars writes into.
        inside = (file for place in inputs if sidecars and place.is_folder() for _, file, _ in walk(place))
        shown = subject.files if isinstance(subject, Listing) else store_files(open_parts(subject.location))
        self._check_places([*inputs, *inside, *shown])

    def _check_places(self, inputs: Iterable[Location]) -> None:
        beside = [file for file in self.sidecars.values() if self.overwrite or not file.exists()]
        protect(inputs, [self.out, self.html, *beside])
        if self.out and self._is_metadata:
            if self.out.exists() and not self.overwrite:
                raise InputError(
                    f"{self.out} is there already, and may hold other labels. Replace it with --overwrite."
                )
            self.out.check_writable()
        elif self.out:
            check_file(self.out, "a file of captions that uncap wrote", holds_captions)
        if self.html:
            check_page(self.html)
        for file in (file for file in beside if file.local):
            file.check_writable()

    def _from_metadata(self, captions: Captions, folder: Location) -> Captions:
        """By each image's path from the folder. One inside an archive keeps its path there."""
        if isinstance(self.subject, Store):
            rows = (row for shard in self.subject.shards for row in read_shard(self.subject.location, shard))
            sources = {row.id: Location.of(row.source) for row in rows}
            files = {name: file for name, file in sources.items() if file.name == posixpath.basename(name)}
        else:
            files = {image.id: image.file for image in self.subject.images if not image.container}
        paths = {name: _path(file, folder) for name, file in files.items()}
        if outside := next((path for path in paths.values() if path.startswith("../") or "://" in path), None):
            log.warning(
                f"{self.out} names images outside its folder, such as {outside}. Hugging Face's imagefolder loader "
                "refuses those: for it, write the file into the images' folder, or into one above."
            )
        return {paths.get(name, name): caption for name, caption in captions.items()}

    def write(self, captions: Captions) -> None:
        statuses = Counter(caption.status for caption in captions.values())
        if empty := [name for name, caption in captions.items() if caption.status == "nothing_detected"]:
            log.warning(f"Nothing was detected in {count(len(empty), 'image')}, such as {empty[0]}: no caption.")
        if self.out:
            named = self._from_metadata(captions, self.out.parent) if self._is_metadata else captions
            self.out.write(writer_for(self.out)(named))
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

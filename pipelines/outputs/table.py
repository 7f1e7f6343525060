"""The one file that `--out` names."""

import logging
import posixpath
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import chain
from typing import BinaryIO, NamedTuple, cast

import pyarrow

from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.models.wording.request import Request
from uncap.pipelines.formats.captions import (
    COCO,
    KEYWORDS,
    LINES,
    METADATA,
    REVIEW,
    WORDS,
    Captions,
    Names,
    Row,
    Table,
    format_of,
    holds_reviews,
    keyword_text,
    new_columns,
    review_of,
    with_column,
)
from uncap.pipelines.formats.edits import id_in, open_captions, record_for
from uncap.pipelines.formats.ids import result_id
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.variants import caption_for, origin_for
from uncap.pipelines.formats.written import Copy, Entries, Entry, Record, hash_of, relative
from uncap.pipelines.outputs.catalogue import Catalogue, Sheet
from uncap.pipelines.outputs.merging import Merge, copies_of, their_columns
from uncap.pipelines.outputs.origins import Origins, ids_of
from uncap.pipelines.outputs.revision import Revision
from uncap.pipelines.progress import count
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


class _Draft(NamedTuple):
    """The file as it will be, but for its new captions.

    copies: the rows of the user's tables in it. remakeable: whether it holds only what this command can make again.
    kept_cells: how many cells that people changed differ from newer ones of the user's table.
    """

    revision: Revision
    copies: Sequence[Copy]
    remakeable: bool
    kept_cells: int = 0


class CaptionFile:
    """A cell that uncap did not write, or that a person has changed since, is replaced only to `overwrite`."""

    def __init__(
        self, out: Location, subject: Listing | Store, only_new: bool, overwrite: bool, limits: Limits
    ) -> None:
        self.out, self._kind, self._subject, self._limits = out, format_of(out), subject, limits
        self._only_new, self._overwrite = only_new, overwrite
        widens = isinstance(subject, Listing) and self._kind not in (COCO, METADATA)
        self._catalogue = Catalogue.of(cast(Listing, subject), limits) if widens else None
        self._source = relative(self._catalogue.file, out.parent) if self._catalogue else ""
        self._planned: tuple[str, _Draft | None] = "", None
        self._extras = [WORDS] * (self._kind is LINES)

    def check(self) -> None:
        if self._kind is METADATA and self.out.exists() and not self._overwrite and not self._only_new:
            raise InputError(
                f"{self.out} is there already, and may hold other labels. "
                "Add to it with --only-new, or replace its captions with --overwrite."
            )
        self.out.check_writable()

    def claimed(self) -> AbstractContextManager[None]:
        return Record.of(self.out).claimed(self.out)

    @cached_property
    def _paths(self) -> dict[str, str]:
        """For metadata.jsonl, each image's path from its folder. One inside an archive keeps its path there."""
        if isinstance(self._subject, Store):
            sources = {name: Location.of(source) for name, source in self._subject.sources().items()}
            files = {name: file for name, file in sources.items() if file.name == posixpath.basename(name)}
        else:
            files = {image.id: image.file for image in self._subject.images if not image.container}
        paths = {
            name: relative(file, self.out.parent).encode(errors="backslashreplace").decode()
            for name, file in files.items()
        }
        if outside := next((path for path in paths.values() if path.startswith("../") or "://" in path), None):
            log.warning(
                f"{self.out} names images outside its folder, such as {outside}. Hugging Face's imagefolder loader "
                "refuses those: for it, write the file into the images' folder, or into one above."
            )
        return paths

    def _written_as(self, name: str) -> str:
        if self._kind is METADATA:
            return self._paths.get(name, name)
        return str(result_id(name)) if self._kind is COCO else name

    @cached_property
    def _names(self) -> dict[str, str]:
        return {self._written_as(name): name for name in ids_of(self._subject)}

    def _held(self) -> Sheet:
        found = cause = None
        try:
            found = open_captions(self.out, self._kind, self._limits)
        except InputError as error:
            cause = error
        if not found:
            raise InputError(
                f"{self.out} is there already, and is not a file of captions that uncap wrote. "
                f"Choose another name, or delete it first.{f' If it is one: {cause}' if cause else ''}"
            )
        table, sets = found
        return Sheet(table, sets, [[id_in(row.get(names["image_id"])) for names in sets] for row in table.rows])

    def _with_ours(self, sheet: Sheet, least: int = 0) -> Sheet:
        """With all of our columns, for at least so many images in a row."""
        table, sets = sheet.table, list(sheet.sets)
        sets += [new_columns(table.columns, number + 1) for number in range(len(sets), least)]
        for key in self._extras:
            sets = [with_column(key, names, number, table.columns, table.rows) for number, names in enumerate(sets, 1)]
        for names in sets:
            table.add_columns(names.values())
            if "confidence" in names:
                table.types.setdefault(names["confidence"], pyarrow.float64())
        return sheet._replace(sets=sets)

    def add_column(self, key: str) -> bool:
        """Gives the file a column for a vocabulary's keywords or for the reviews, and says whether that is new."""
        new = key not in self._extras and self._kind is not METADATA
        self._extras += [key] * new
        return new

    def _keep_columns(self, sheet: Sheet) -> bool:
        """Those two, where an earlier output has them. Says whether either is new."""
        reviews = (holds_reviews(row.get(name) for row in sheet.table.rows) for name in (REVIEW, f"uncap_{REVIEW}"))
        held = {KEYWORDS: KEYWORDS in sheet.sets[0], REVIEW: REVIEW in sheet.sets[0] or any(reviews)}
        return sum(self.add_column(key) for key in held if held[key]) > 0

    def _draft(self, origins: Origins, content: str) -> _Draft | None:
        """None if there is nothing to keep or give back, so that the captions can be streamed into the file."""

        def revision(sheet: Sheet, entries: Entries) -> Revision:
            variants = self._catalogue.variants(sheet, origins.facts) if self._catalogue else {}
            return Revision(sheet, entries, self._names, origins, self._only_new, self._overwrite, variants)

        source = self._with_ours(self._catalogue.as_sheet(self._kind)) if self._catalogue else None
        if source and self._catalogue and self._catalogue.entries and self._keep_columns(source):
            source = self._with_ours(source)
        entries = dict(self._catalogue.entries if self._catalogue else {})
        untouched = Record.of(self.out).made_from(content) == self._source
        if not content or (untouched and not self._only_new):
            return _Draft(revision(source, entries), copies_of(source, self._source), True) if source else None
        held = self._held()
        if self._keep_columns(held) and source:
            source = self._with_ours(source)
        held = self._with_ours(held, len(source.sets) if source else 0)
        record = record_for(self.out, held.table.rows, held.sets)
        entries |= {image: [*some, *entries.get(image, ())] for image, some in record.current.items()}
        merge = Merge(held, source, self._source, record.copies, entries)
        if source and untouched and merge.finds_every_row():
            merge.hand_over_captions()
            return _Draft(revision(source, entries), copies_of(source, self._source), True)
        if source and (clash := set(their_columns(source)) & {name for names in held.sets for name in names.values()}):
            raise InputError(
                f"{self._catalogue and self._catalogue.file} has a column {min(clash)}, and in {self.out} that is "
                "one of uncap's. Rename yours, or choose another --out."
            )
        sheet, copies = merge.carry_out(None if self._only_new else self._names.__contains__, self._overwrite)
        return _Draft(revision(sheet, entries), copies, untouched and not source, merge.kept_cells)

    def plan(self, origins: Origins) -> Collection[str]:
        """Refuses what cannot be written. Gives the images that, with `only_new`, need no caption."""
        self._planned = (content := hash_of(self.out)), (draft := self._draft(origins, content))
        if not draft:
            return ()
        for image, (cells, now, *_) in ((image, s) for image, slots in draft.revision.slots.items() for s in slots):
            old = cells.entry.origin if cells.entry and cells.image_id == image else None
            if old and now and now.is_another_file(old):
                raise InputError(
                    f"{self.out} has a caption for {old.source}, and {now.source} is another image that would "
                    f"also be called {image}. Give --images a folder that holds both, or choose another --out."
                )
        return {name for image, name in self._names.items() if self._only_new and draft.revision.has(image)}

    def write(self, captions: Captions, request: Request, origins: Origins) -> None:
        """After `plan`. A person may have saved the file while the images were being captioned."""
        before, _, after = request.framed("\0").partition("\0")

        def entry(name: str, one: Caption, variant: str | None = None) -> Entry:
            cells, style = (one.text, one.status, one.reason, one.confidence), request.options["style"] or ""
            origin, keywords = origin_for(origins.of(name, one), variant), keyword_text(one.keywords)
            found = Entry(self._written_as(name), *cells, origin, before, after, style, keywords=keywords)
            return found._replace(length=request.options["length"] or "", review=review_of(one))

        planned, draft = self._planned
        first = next((one for _, one in captions if one.status != "unreadable"), None)
        widened = first is not None and first.keywords is not None and self.add_column(KEYWORDS)
        if (content := hash_of(self.out)) != planned or widened:
            draft = self._draft(origins, content)
        if not draft:
            names = self._kind.names | {key: key for key in self._extras}
            rows = ({names[key]: row.get(key) for key in names} for one in captions if (row := self._row(*one)))
            table = Table(list(names.values()), rows, {"confidence": pyarrow.float64()})
            entries = (entry(*one) for one in captions if self._row(*one))
            self._save(lambda file: self._kind.write(table, file), [names], entries, True)
            return
        revision, (editable, sets, _) = draft.revision, draft.revision.sheet
        captioned = set()
        for name, caption in captions:
            captioned.add(image := self._written_as(name))
            for variant in revision.variants(image):
                own, new_row = caption_for(caption, variant), None if self._catalogue else sets[0]
                revision.put(image, self._row(name, own), entry(name, own, variant), new_row, variant)
        revision.finish(lambda image: image in self._names and image not in captioned)
        typed = any(slot.cells.typed for slots in revision.slots.values() for slot in slots)
        self._save(editable.save, sets, chain(revision.entries(), draft.copies), draft.remakeable and not typed)
        self._tell(draft)

    def _row(self, name: str, caption: Caption) -> Row | None:
        return self._kind.row(self._written_as(name) if self._kind is METADATA else name, caption)

    def _save(
        self, write: Callable[[BinaryIO], None], sets: Sequence[Names], lines: Iterable[Entry | Copy], remakeable: bool
    ) -> None:
        with tempfile.TemporaryFile() as opened:
            write(file := cast(BinaryIO, opened))
            Record.of(self.out).write(self.out, file, sets, lines, self._source if remakeable else None)

    def _tell(self, draft: _Draft) -> None:
        revision = draft.revision
        if kept := revision.kept:
            log.warning(
                f"Kept {count(len(kept), 'caption')} in {self.out} that a person may have written or changed, such as "
                f"that of {kept[0]}. Add --overwrite to replace them."
            )
        if outdated := revision.outdated:
            log.warning(
                f"{count(len(outdated), 'caption')} that a person may have written, such as that of {outdated[0]}, "
                f"stayed in {self.out} though the image or its facts have changed. Empty a cell to have it done again."
            )
        if draft.kept_cells:
            log.warning(
                f"Kept {count(draft.kept_cells, 'cell')} that a person may have changed in {self.out}, where "
                "--images now has another value. Add --overwrite to replace them."
            )
        others = [image for image in revision.slots if image and image not in self._names]
        if others and not self._only_new:
            log.info(f"{self.out} keeps its rows of {count(len(others), 'other image')}, such as {others[0]}.")

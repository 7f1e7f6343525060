"""`--into` and `--add`: the user's own table, with captions in the empty cells of the columns that they name."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import BinaryIO, NamedTuple, cast

from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.models.wording.facts import Fact
from uncap.models.wording.request import Request
from uncap.pipelines.formats.addresses import files_at, is_address
from uncap.pipelines.formats.captions import COCO, CSV, METADATA, Captions, as_text, review_of
from uncap.pipelines.formats.columns import normal_name
from uncap.pipelines.formats.edits import plainly
from uncap.pipelines.formats.facts import named_images
from uncap.pipelines.formats.filled import HTML, KEYWORDS, Cell, as_html, table_format
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import finder
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.formats.variants import caption_for, key_for_cell, origin_for
from uncap.pipelines.formats.written import Copy, Entry, Origin, Record, hash_of
from uncap.pipelines.outputs.origins import Origins, ids_of
from uncap.pipelines.outputs.refilling import Draft, OwnTable
from uncap.pipelines.outputs.to_review import Listed, ToReview
from uncap.pipelines.stored.store import Store


class Target(NamedTuple):
    """A column as the table spells it, and what is asked for it."""

    column: str
    request: Request
    html: bool


class _Slot(NamedTuple):
    """image: the id of the cell's picture, if the command has it. entry: what uncap had written there.
    outdated: whether the picture or its facts have changed since. variant: the key of the row's own facts, if other
    rows of its picture have others.
    """

    cell: Cell
    image: str | None
    entry: Entry | None
    outdated: bool
    variant: str | None


class FilledTable:
    def __init__(
        self,
        source: Location | None,
        out: Location,
        subject: Listing | Store,
        facts: Mapping[str, Sequence[Fact]],
        only_new: bool,
        overwrite: bool,
        limits: Limits,
    ) -> None:
        """Without a `source`, the table is a new one."""
        if table_format(out) in (COCO, METADATA):
            raise InputError(f"--into and --add write columns, which {out} cannot hold. End its name in .csv or .xlsx.")
        self.out, self._subject, self._only_new, self._overwrite = out, subject, only_new, overwrite
        self.table, self.to_review = OwnTable(source, out, limits, ids_of(subject)), ToReview(out)
        self._facts = facts
        self._planned: tuple[str, Draft] | None = None

    def _images(self, pictures: Collection[str]) -> dict[str, str]:
        """The table's name for a picture -> its id, for those that are there."""
        subject, source = self._subject, self.table.file
        if source is None:
            return {self.table.layout.key(number): name for number, name in enumerate(ids_of(subject))}
        ids = [one.id for one in subject.images if one.stamp] if isinstance(subject, Listing) else [*ids_of(subject)]
        if not (isinstance(subject, Listing) and subject.source == source):
            return named_images(ids, pictures)
        id_of, there = cache(finder(source)), set(ids)
        paths = {name: id_of(name) or "" for name in pictures if not is_address(name)}
        addresses = files_at([name for name in pictures if is_address(name)], ids)
        return {name: image for name, image in paths.items() if image in there} | addresses

    def _slots(self, draft: Draft, origins: Origins) -> list[_Slot]:
        layout = draft.layout
        images = self._images({name for number in range(len(layout.rows)) for name in layout.pictures_of(number)})
        found = [(cell, images.get(cell.subject.picture), entry) for cell, entry in draft.cells]
        now = origins.since({(image, entry.origin) for _, image, entry in found if image and entry})

        def slot(cell: Cell, image: str | None, entry: Entry | None) -> _Slot:
            variant = key_for_cell(self._facts.get(image or "", ()), layout, cell.number, cell.column)
            outdated = bool(entry and entry.picture != cell.subject.picture)
            if entry and image:
                outdated = not origin_for(now[image, entry.origin], variant).is_like(entry.origin)
            return _Slot(cell, image, entry, outdated, variant)

        return [slot(*one) for one in found]

    def _is_due(self, slot: _Slot) -> bool:
        stands = self._only_new and slot.entry and slot.entry.caption and not slot.outdated
        return bool(slot.image) and not slot.cell.text and not stands

    def _draft(self, targets: Sequence[Target]) -> Draft:
        """A person may have saved the file while the images were being captioned."""
        content = hash_of(self.out)
        if not self._planned or self._planned[0] != content:
            columns = [target.column for target in targets]
            self._planned = content, self.table.draft(content, columns, self._only_new, self._overwrite)
        return self._planned[1]

    def plan(self, targets: Sequence[Target], origins: Origins) -> list[set[str]]:
        """Refuses what cannot be written. Gives the images that each column needs a caption of."""
        slots = self._slots(self._draft(targets), origins)
        if not any(slot.image for slot in slots):
            first = next((f", such as {s.cell.subject.picture}," for s in slots if s.cell.subject.picture), "")
            raise InputError(
                f"none of the pictures that {self.table} names{first} is among these images. "
                "Keep the files' names as the table has them."
            )
        due = list(filter(self._is_due, slots))
        return [{slot.image or "" for slot in due if slot.cell.column == target.column} for target in targets]

    def _entry(self, slot: _Slot, target: Target, caption: Caption, origin: Origin) -> Entry:
        """Its caption is the cell's text, and is empty if the cell is to be."""
        request, text, reason = target.request, caption.text, caption.reason
        status: str = caption.status
        most = self.table.layout.longest.get(normal_name(target.column))
        if status == "ok" and most and len(text) > most:
            status, reason = (
                "too_long",
                f"{self.table.layout.platform} takes {most} characters here; ask for fewer words",
            )
        text = "" if status != "ok" else as_html(text) if target.html else text
        status = (text and review_of(caption)) or status
        before, _, after = request.framed("\0").partition("\0")
        kind = KEYWORDS if request.options["tags"] or caption.keywords_only else HTML if target.html else ""
        cells = (slot.image or "", text, status, reason, caption.confidence, origin, before, after)
        subject = slot.cell.subject
        entry = Entry(*cells, request.options["style"] or "", target.column, subject.key, subject.picture, kind)
        return entry._replace(length=request.options["length"] or "")

    def _fill(
        self, slots: Sequence[_Slot], made: Mapping[str, tuple[Target, Mapping[str, Caption]]], origins: Origins
    ) -> Iterator[tuple[Entry | None, Listed | None]]:
        """For each cell, what to record of it, and what to list."""
        for slot in slots:
            cell, entry, offered = slot.cell, slot.entry, ""
            if cell.text:
                kept = entry and entry._replace(row=cell.subject.key)
                yield kept, Listed.typed(cell, slot.outdated, entry is not None)
                continue
            target, captions = made.get(cell.column, (None, {}))
            if target and slot.image and slot.image in captions and self._is_due(slot):
                caption = caption_for(captions[slot.image], slot.variant)
                origin = origin_for(origins.of(slot.image, caption), slot.variant)
                new, offered = self._entry(slot, target, caption, origin), caption.text
                # A correction is final for all columns of its style, but a title is no description.
                others = (plainly(value) for name, value in cell.row.items() if name != cell.column)
                spellings = {plainly(caption.text), plainly(as_html(caption.text))} - {""}
                repeats = caption.reviewed and spellings & {*others}
                entry = entry if repeats and entry and entry.caption and not slot.outdated else new
            elif slot.outdated:
                entry = None
            if entry and entry.caption:
                cell.row[cell.column] = as_text(entry.caption) if self.table.kind is CSV else entry.caption
            yield entry and entry._replace(row=cell.subject.key), Listed.of(cell, entry, offered)

    def write(self, targets: Sequence[Target], captions: Sequence[Captions], origins: Origins) -> None:
        """After `plan`."""
        draft = self._draft(targets)
        made = {target.column: (target, dict(some)) for target, some in zip(targets, captions, strict=True)}
        done = list(self._fill(self._slots(draft, origins), made, origins))
        lines: list[Entry | Copy] = [*dict.fromkeys(entry for entry, _ in done if entry), *draft.copies]
        with tempfile.TemporaryFile() as opened:
            draft.table.save(file := cast(BinaryIO, opened))
            Record.of(self.out).write(self.out, file, [], lines, self.table.name if draft.remakeable else None)
        self.to_review.write([listed for _, listed in done if listed], draft)

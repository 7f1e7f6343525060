"""Putting new captions into the rows of a table, around what people have typed there."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from uncap.pipelines.formats.captions import KEYWORDS, REVIEW, Names, Row
from uncap.pipelines.formats.edits import Cells, plainly
from uncap.pipelines.formats.variants import origin_for, variants_of
from uncap.pipelines.formats.written import Entries, Entry, Origin
from uncap.pipelines.outputs.catalogue import Sheet
from uncap.pipelines.outputs.origins import Origins


class Slot(NamedTuple):
    """The place for one image's caption in one row.

    now: what the image's origin is now, if that of its caption is known. outdated: whether the two differ.
    variant: the key of the row's own facts, if other rows of its image have others.
    """

    cells: Cells
    now: Origin | None = None
    outdated: bool = False
    variant: str | None = None


def _own_first(entries: Entries, image: str, variant: str | None) -> Entries:
    """Of one image's, a row that a person has changed would fit any as well as its own."""
    if variant is None or image not in entries:
        return entries
    return ChainMap(
        {image: sorted(entries[image], key=lambda entry: entry.origin.facts != variant)}, cast(Any, entries)
    )


class Revision:
    """names: the command's images, by their ids as the table has them.
    kept, outdated: the images whose captions stay because they may be a person's; those of them that have changed.
    variants: each slot's, by the places of its row and of its image there.
    """

    def __init__(
        self,
        sheet: Sheet,
        entries: Entries,
        names: Mapping[str, str],
        origins: Origins,
        only_new: bool,
        overwrite: bool,
        variants: Mapping[tuple[int, int], str],
    ) -> None:
        self.sheet, self._only_new, self._overwrite = sheet, only_new, overwrite
        found = [
            (image, Cells.of(row, ours, _own_first(entries, image, key := variants.get((number, place)))), key)
            for number, (row, images) in enumerate(zip(sheet.table.rows, sheet.images, strict=True))
            for place, (ours, image) in enumerate(zip(sheet.sets, [*images, *[""] * len(sheet.sets)], strict=False))
        ]

        def matters(image: str, cells: Cells) -> bool:
            return image in names and bool(cells.caption) and not overwrite and (only_new or bool(cells.typed))

        origins_now = origins.since({(names[i], c.entry.origin) for i, c, _ in found if c.entry and matters(i, c)})
        self.slots = defaultdict[str, list[Slot]](list)
        for image, cells, key in found:
            if not matters(image, cells):
                slot = Slot(cells)
            elif cells.entry:
                now = origin_for(origins_now[names[image], cells.entry.origin], key)
                slot = Slot(cells, now, cells.image_id != image or not now.is_like(cells.entry.origin))
            else:
                facts = origins.facts.get(names[image], ())
                facts = variants_of(facts).get(key, facts) if key else facts
                slot = Slot(cells, None, any(fact.value not in cells.caption for fact in facts))
            self.slots[image].append(slot._replace(variant=key))
        self.kept: list[str] = []
        self.outdated = [
            image for image, some in self.slots.items() if any(s.outdated and self._stays(s) for s in some)
        ]
        self._written: dict[tuple[int, str], Entry | None] = {}
        self._emptied: set[int] = set()

    def _stays(self, slot: Slot) -> bool:
        """A note in one of the other cells, such as "approved", is about this caption, so it holds that too."""
        typed = slot.cells.typed
        if self._overwrite or not slot.cells.caption:
            return False
        return "caption" in typed or (not slot.outdated and (self._only_new or bool(typed)))

    def _standing(self, image: str) -> dict[str | None, Slot]:
        """For each variant, a caption of ours that is still good, and so will do for its other rows."""
        good = (slot for slot in reversed(self.slots.get(image, ())) if not slot.cells.typed and self._stays(slot))
        return {slot.variant: slot for slot in good}

    def has(self, image: str) -> bool:
        standing = self._standing(image)
        return image in self.slots and all(self._stays(slot) or slot.variant in standing for slot in self.slots[image])

    def variants(self, image: str) -> list[str | None]:
        return list(dict.fromkeys(slot.variant for slot in self.slots.get(image, ()))) or [None]

    def _put(self, cells: Cells, values: Row, entry: Entry | None) -> None:
        spared = () if self._overwrite else cells.typed - {"caption"}
        cells.row.update({name: values.get(key) for key, name in cells.names.items() if key not in spared})
        self._written[id(cells.row), cells.names["caption"]] = entry

    def _put_beside(self, cells: Cells, values: Row, entry: Entry, same: bool) -> None:
        """Beside a caption that stays: the keywords; and the review, if the new caption is the `same`."""
        keys = [KEYWORDS] * (KEYWORDS in values) + [REVIEW] * (same and REVIEW in cells.names)
        keys = [key for key in keys if key not in cells.typed]
        cells.row.update({cells.names[key]: values.get(key) for key in keys})
        if cells.entry and keys:
            changed = cells.entry._replace(**{key: getattr(entry, key) for key in keys})
            self._written[id(cells.row), cells.names["caption"]] = changed

    def put(self, image: str, values: Row | None, entry: Entry, names: Names | None, variant: str | None) -> None:
        """A new caption's cells, or None if it is to have no row. If it has none yet, one with `names` is added."""
        if image not in self.slots and values and names:
            self.sheet.table.rows.append(row := Row())
            self.slots[image].append(Slot(Cells(row, names, None, frozenset())))
        for slot in (slot for slot in self.slots.get(image, ()) if slot.variant == variant):
            cells = slot.cells
            same = values is not None and plainly(cells.caption) == plainly(entry.caption)
            # Without a record, a caption is ours if the model gives it again, and not because it was told to.
            if self._stays(slot) and not (same and not cells.entry and entry.confidence < 1):
                self.kept += [image] * (bool(cells.typed) and not same)
                if not cells.image_id and values:
                    cells.row[cells.names["image_id"]] = values["image_id"]
                if values:
                    self._put_beside(cells, values, entry, same)
            elif values:
                self._put(cells, values, entry)
            else:
                self._put(cells, {"image_id": cells.values["image_id"], "caption": ""}, None)
                if sum(map(bool, map(plainly, cells.row.values()))) == 1:
                    self._emptied.add(id(cells.row))

    def finish(self, is_done: Callable[[str], bool]) -> None:
        """Fills the further rows of images that were not captioned again, and empties those that have no image."""
        for image, slots in self.slots.items():
            standing = self._standing(image) if is_done(image) else {}
            for slot in (slot for slot in slots if not self._stays(slot) and slot.variant in standing):
                self._put(slot.cells, standing[slot.variant].cells.values, None)
            for cells in (slot.cells for slot in slots if not image and not slot.cells.typed):
                self._put(cells, {}, None)
        self.sheet.table.rows = [row for row in self.sheet.table.rows if id(row) not in self._emptied]

    def entries(self) -> Iterator[Entry]:
        """What is ours in the table now, and what was under each cell that a person has changed."""
        for slots in self.slots.values():
            found = []
            for cells, now, outdated, _ in slots:
                old = cells.entry._replace(origin=now) if cells.entry and now and not outdated else cells.entry
                found.append(self._written.get((id(cells.row), cells.names["caption"]), old))
            yield from filter(None, dict.fromkeys(found))

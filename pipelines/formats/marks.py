"""What uncap adds to an image's XMP, and the mark by which a later run tells that from what people wrote.

IPTC's fields for AI say how the picture was made, so they would call a photograph generated. Its Description Writer
names uncap, and the rest of the mark is in a namespace of ours. All of it travels with the file.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

from uncap.models.core.config import digest
from uncap.pipelines.formats.descriptions import (
    ALT_TEXT,
    DESCRIPTION,
    DESCRIPTIONS,
    SUBJECT,
    Embedded,
    as_xmp,
    descriptions_in,
    is_description,
)
from uncap.pipelines.formats.written import Origin
from uncap.pipelines.formats.xmp import DEFAULT_LANGUAGE, Value, Values, Xmp, storable, texts_of

WRITER, MACHINE, REVIEWED = "photoshop.CaptionWriter", "uncap (machine-written)", "uncap (reviewed by a person)"
LIGHTROOM, DIGIKAM = "lr.hierarchicalSubject", "digiKam.TagsList"
LISTS = {SUBJECT: "Subject", LIGHTROOM: "HierarchicalSubject", DIGIKAM: "TagsList"}
"""The lists of keywords, and what the mark calls each."""
TEXT, KEYWORDS = "uncap.", "uncap.Keywords"
"""How the names of the mark's two parts begin."""

_HASHES = dict.fromkeys(DESCRIPTIONS, "uncap.DescriptionHash") | {ALT_TEXT: "uncap.AltTextHash"}
_SIGNATURE = ("Model", "Date", "Reviewed", "ImageStamp", "ImageHash", "FactsHash")
_COPIED, _REPLACED, _UNSIGNED = "uncap.Copied", "uncap.ReplacedHash", "uncap.UnsignedHash"
_SHOWN = (DESCRIPTION, "dc.title", "dc.creator", "dc.rights", "xmp.Rating", "xmp.Label", *LISTS)
"""What photo managers take from a sidecar alone, if there is one."""
_UNSIGNED_FORM = re.compile(r'<rdf:Description xmlns:Iptc4xmpCore="[^"]*" rdf:about="[^"]*"><Iptc4xmpCore:AltText')


class Signature(NamedTuple):
    model: str
    origin: Origin
    reviewed: bool = False


def text_hash(value: Value | None) -> str:
    """Programs reorder lists and change line ends."""
    return digest(sorted({" ".join(text.split()) for text in texts_of(value)}))[:16]


def keyword_paths(values: Values) -> list[tuple[str, ...]]:
    """Each keyword, after those above it."""
    paths = [tuple(entry.split("|")) for entry in texts_of(values.get(LIGHTROOM))]
    paths += [tuple(part.replace("|", "/") for part in entry.split("/")) for entry in texts_of(values.get(DIGIKAM))]
    placed = {part for path in paths for part in path}
    return list(dict.fromkeys(paths + [(entry,) for entry in texts_of(values.get(SUBJECT)) if entry not in placed]))


def _entries(flat: Iterable[str], paths: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """A slash would part a keyword in digiKam's list. Immich puts a bar in its place."""
    return {
        SUBJECT: list(flat),
        LIGHTROOM: ["|".join(path) for path in paths],
        DIGIKAM: ["/".join(part.replace("/", "|") for part in path) for path in paths],
    }


class Marked:
    """The values of one packet, which these methods change."""

    def __init__(self, values: Values) -> None:
        self.values = dict(values)

    @classmethod
    def of(cls, xmp: Xmp) -> "Marked":
        """Releases without a mark are known by their layout. Their text may have been reviewed, so it stays."""
        marked, alt_text = cls(xmp.values), text_hash(xmp.values.get(ALT_TEXT))
        if _UNSIGNED_FORM.search(xmp.packet) and text_hash(xmp.values.get(DESCRIPTION)) == alt_text:
            marked.values[_UNSIGNED] = alt_text
        return marked

    def _put(self, name: str, value: Value | None) -> None:
        if value:
            self.values[name] = value
        else:
            self.values.pop(name, None)

    def _list(self, name: str) -> list[str]:
        return texts_of(self.values.get(name))

    def _sign(self, part: str, signature: Signature | None) -> None:
        fields: Sequence[str | None] = [None] * len(_SIGNATURE)
        if signature:
            model, origin, reviewed = signature
            fields = (storable(model), date.today().isoformat(), str(reviewed), *origin[1:])
        for name, text in zip(_SIGNATURE, fields, strict=True):
            self._put(part + name, text)

    def origin(self, part: str, source: str) -> Origin | None:
        """What the text or the keywords were made from, given where the image is now."""
        fields = (str(self.values.get(part + name, "")) for name in _SIGNATURE[3:])
        return Origin(source, *fields) if f"{part}Model" in self.values else None

    def says_the_same(self, other: Values) -> bool:
        """On whatever day."""
        dates = {f"{part}Date": "" for part in (TEXT, KEYWORDS)}
        return self.values | dates == other | dates

    def is_ours(self, name: str, text: str) -> bool:
        if name in LISTS:
            return text in self._list(f"uncap.Added{LISTS[name]}")
        return name in _HASHES and text_hash(text) == self.values.get(_HASHES[name])

    def _holds_ours(self, names: Sequence[str]) -> bool:
        return any(self.is_ours(name, text) for name in names for text in self._list(name))

    @property
    def is_reviewed(self) -> bool:
        return self.values.get("uncap.Reviewed") == "True" and self._holds_ours([*_HASHES])

    @property
    def has_own_description(self) -> bool:
        """Whether all of the description is uncap's, unreviewed and unchanged, so that a run may renew it."""
        texts = descriptions_in(self.values)
        return bool(texts) and not self.is_reviewed and all(self.is_ours(DESCRIPTION, text) for text in texts)

    @property
    def has_keywords(self) -> bool:
        """Whether uncap added any, even if a person has taken them out since."""
        return any(name.startswith(("uncap.Added", "uncap.Rejected")) for name in self.values)

    def _keep(self, name: str, kept: Sequence[str]) -> None:
        if list(kept) == texts_of(value := self.values.get(name)):
            return
        if isinstance(value, dict):
            self._put(name, {code: text for code, text in value.items() if text in kept})
        else:
            self._put(name, list(kept))

    def _remove_ours(self, names: Iterable[str]) -> None:
        for name in names:
            self._keep(name, [text for text in self._list(name) if not self.is_ours(name, text)])

    def remove_text(self) -> None:
        self._remove_ours(_HASHES)
        if _HASHES[DESCRIPTION] in self.values and self.values.get(WRITER) in (MACHINE, REVIEWED):
            self._put(WRITER, None)
        for name in (*_HASHES.values(), _REPLACED):
            self._put(name, None)
        self._sign(TEXT, None)

    def remove_keywords(self) -> None:
        """One of ours that a person has taken out is remembered, and is not added again."""
        for name, short in LISTS.items():
            added, rejected = f"uncap.Added{short}", f"uncap.Rejected{short}"
            gone = [entry for entry in self._list(added) if entry not in self._list(name)]
            self._remove_ours([name])
            self._put(added, None)
            self._put(rejected, self._list(rejected) + gone)
        self._remove_copies(LISTS)
        self._sign(KEYWORDS, None)

    def _copy(self, name: str, value: Value | None) -> None:
        if value and name not in self.values:
            others = [entry for entry in self._list(_COPIED) if not entry.startswith(f"{name}=")]
            self.values |= {name: value, _COPIED: sorted([*others, f"{name}={text_hash(value)}"])}

    def _remove_copies(self, names: Iterable[str]) -> list[str]:
        """Those that nobody has changed. Gives their names."""
        entries = {name: f"{name}={text_hash(self.values.get(name))}" for name in names}
        removed = [name for name, entry in entries.items() if entry in self._list(_COPIED)]
        for name in removed:
            self._put(name, None)
        self._put(_COPIED, [entry for entry in self._list(_COPIED) if entry.partition("=")[0] not in entries])
        return removed

    def remove_copies(self) -> list[str]:
        """But for lists to which our keywords were added. Gives their names."""
        return self._remove_copies(name for name in _SHOWN if name not in LISTS or self.origin(KEYWORDS, "") is None)

    def repeat(self, behind: Values, names: Iterable[str] = _SHOWN) -> None:
        """Takes from what this packet stands in front of, so that none of it is hidden."""
        for name in names:
            self._copy(name, behind.get(name))

    def of_people(self, reviewed: bool = True) -> Values:
        """Without all that uncap wrote or copied, but perhaps for a text that a person `reviewed`."""
        rest = Marked(self.values)
        # A program that drops our namespace leaves only the name of the writer.
        unproven = self.values.get(WRITER) == MACHINE and _HASHES[DESCRIPTION] not in self.values
        if not (reviewed and self.is_reviewed):
            rest.remove_text()
        rest.remove_keywords()
        rest.remove_copies()
        for name in DESCRIPTIONS:
            texts = [] if unproven else filter(is_description, rest._list(name))
            rest._keep(name, [text for text in texts if text_hash(text) != self.values.get(_UNSIGNED)])
        return {name: value for name, value in rest.values.items() if not name.startswith(TEXT)}

    def _set(self, name: str, text: str, language: str) -> None:
        """Readers look under their own language first, so the old text goes from there too. Translations stay."""
        old = held if isinstance(held := self.values.get(name), dict) else {}
        own = {code: text for code in old if code.lower().partition("-")[0] == language}
        translations = {code: one for code, one in old.items() if one != old.get(DEFAULT_LANGUAGE)}
        self.values |= {name: translations | own | {DEFAULT_LANGUAGE: text}, _HASHES[name]: text_hash(text)}

    def describe(self, text: str, language: str, signature: Signature, behind: Values, overwrite: bool) -> None:
        """Renews uncap's own text, or with an empty `text` removes it. A person's, here or `behind` this packet, is
        replaced only to `overwrite`. So is one that a person reviewed or translated.
        """
        overwrite, text, hidden = overwrite and bool(text), storable(text), text_hash(descriptions_in(behind))
        is_translated = self._holds_ours(DESCRIPTIONS) and not (self.has_own_description or self.is_reviewed)
        if not overwrite and (is_translated or (self.is_reviewed and not signature.reviewed)):
            return
        was_replaced = self.values.get(_REPLACED) == hidden
        others = [name for name in DESCRIPTIONS[1:] if name in self.values]
        self.remove_text()
        if not text:
            return
        if overwrite or not (descriptions_in(self.values) or (descriptions_in(behind) and not was_replaced)):
            for name in (DESCRIPTION, *others):
                self._set(name, text, language)
            self._put(_REPLACED, hidden if descriptions_in(behind) else None)
            if overwrite or WRITER not in self.values:
                self.values[WRITER] = REVIEWED if signature.reviewed else MACHINE
            self._sign(TEXT, signature)
        if overwrite or not descriptions_in(self.values, [ALT_TEXT]) + descriptions_in(behind, [ALT_TEXT]):
            self._set(ALT_TEXT, text, language)
            self._sign(TEXT, signature)

    def add_keywords(
        self, flat: Sequence[str], paths: Sequence[Sequence[str]], signature: Signature, behind: Values, overwrite: bool
    ) -> None:
        """In place of uncap's earlier ones. Each program reads the list that it prefers and no other, so a list that is
        new begins with the keywords that people gave.
        """
        self.remove_keywords()
        for short in LISTS.values() if overwrite else ():
            self._put(f"uncap.Rejected{short}", None)
        source = self.values if keyword_paths(self.values) else behind
        given = _entries(texts_of(source.get(SUBJECT)) or (p[-1] for p in keyword_paths(source)), keyword_paths(source))
        paths = [path for path in paths if path[-1] not in self._list("uncap.RejectedSubject")]
        for name, entries in _entries(flat if paths else (), paths).items():
            held = self._list(name) or given[name]
            passed = {entry.casefold() for entry in held + self._list(f"uncap.Rejected{LISTS[name]}")}
            if added := [entry for entry in dict.fromkeys(map(storable, entries)) if entry.casefold() not in passed]:
                self._copy(name, held)
                self.values |= {name: held + added, f"uncap.Added{LISTS[name]}": added}
                self._sign(KEYWORDS, signature)

    def remove_all(self, reviewed_too: bool, keep_copies: bool = False) -> None:
        """What was copied stays in a packet that holds anything else, since that would hide it."""
        if reviewed_too or not self.is_reviewed:
            self.remove_text()
        self.remove_keywords()
        (bare := Marked(self.values)).remove_copies()
        if not self.is_reviewed:
            values = self.values if keep_copies or any(not name.startswith(TEXT) for name in bare.values) else {}
            self.values = {name: one for name, one in values.items() if not name.startswith(TEXT) or name == _UNSIGNED}


def of_people(embedded: Embedded) -> Values:
    """What people put into an image file. Lightroom repeats XMP in IPTC's record and in EXIF, uncap's part too."""
    marked = Marked(embedded.values)
    values, in_xmp = marked.of_people(), {(DESCRIPTION, text) for text in descriptions_in(embedded.values)}
    for name, texts in embedded.older.items():
        if texts := [text for text in texts if not marked.is_ours(name, text) and (name, text) not in in_xmp]:
            if name == SUBJECT:
                values[name] = as_xmp(name, texts_of(values.get(name)) + texts)
            elif not texts_of(values.get(name)):
                values[name] = as_xmp(name, texts)
    return values

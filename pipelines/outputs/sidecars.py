"""The files beside each image: its caption as .txt, and as XMP."""

import json
import logging
import os
import posixpath
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.core.weights import cache_folder
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.descriptions import beside, descriptions_in, embedded_in, sidecar_places
from uncap.pipelines.formats.marks import KEYWORDS, TEXT, Marked, Signature, of_people
from uncap.pipelines.formats.photos import in_sidecars
from uncap.pipelines.formats.sources import ImageFile
from uncap.pipelines.formats.written import Origin
from uncap.pipelines.formats.xmp import Values, read_sidecar, save_sidecar
from uncap.pipelines.outputs.origins import Origins
from uncap.pipelines.outputs.release import is_settled
from uncap.pipelines.progress import count

log = logging.getLogger(__name__)


class Written(NamedTuple):
    text: str
    origin: Origin


class Records:
    """What uncap wrote into each file. It is kept in the cache, so that folders of images gain nothing else.
    A file that it lacks counts as a person's.
    """

    def __init__(self, kind: str) -> None:
        self._kind, self._folders, self._changed = kind, dict[Location, dict[str, Written]](), set[Location]()

    def _place(self, folder: Location) -> Location:
        return Location.of(cache_folder() / "sidecars" / digest(self._kind, folder.uri))

    def _of(self, folder: Location) -> dict[str, Written]:
        if folder not in self._folders:
            self._folders[folder] = {}
            with suppress(OSError, ValueError, TypeError):
                for name, text, *_, origin in json.loads(self._place(folder).read()):
                    self._folders[folder][name] = Written(text, Origin(*origin))
        return self._folders[folder]

    def get(self, file: Location) -> Written | None:
        return self._of(file.parent).get(file.name)

    def put(self, file: Location, written: Written) -> None:
        self._of(file.parent)[file.name] = written
        self._changed.add(file.parent)

    def save(self) -> None:
        for folder in self._changed:
            with suppress(OSError, Unavailable):
                self._place(folder).write(json.dumps([[name, *one] for name, one in self._of(folder).items()]).encode())


class Sidecars(ABC):
    """One kind of file that is written for each image. files: those of each image."""

    files: dict[str, list[Location]]

    def __init__(self, images: Sequence[ImageFile], overwrite: bool) -> None:
        if packed := next((image for image in images if image.container), None):
            raise InputError(f"{packed.id} is inside {packed.file}, so nothing can be written beside it. Use --out.")
        self.overwrite = overwrite

    @abstractmethod
    def plan(self, origins: Origins) -> None:
        """Finds what was written for an image or facts that have changed since."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether --only-new may pass this image over."""

    @abstractmethod
    def changed(self, name: str) -> list[Location]:
        """The files that a caption of this image would write."""

    @abstractmethod
    def write(self, captions: Captions, origins: Origins, language: str) -> None:
        """A caption that was declined is never written."""


def _tell_kept(number: int, noun: str) -> None:
    if number:
        log.warning(f"Kept {count(number, f'existing {noun}')}. Add --overwrite to replace them.")


class TextSidecars(Sidecars):
    """One that is there stays, unless it is to be overwritten. One of ours is also replaced if its image or facts have
    changed, or a person has decided on its caption.
    """

    def __init__(self, images: Sequence[ImageFile], overwrite: bool) -> None:
        super().__init__(images, overwrite)
        files = {image.id: beside(image.file, ".txt") for image in images}
        for file, seen in Counter(files.values()).most_common(1):
            if seen > 1:
                twins = " and ".join(name for name in files if files[name] == file)
                raise InputError(f"{twins} would share {file}. Rename one.")
        self.files = {name: [file] for name, file in files.items()}
        self._records, self._outdated = Records(".txt file"), set[str]()

    def _is_ours(self, name: str) -> bool:
        written = self._records.get(file := self.files[name][0])
        return written is not None and file.exists() and file.read() == f"{written.text}\n".encode()

    def plan(self, origins: Origins) -> None:
        recorded = [(name, one.origin) for name, [file] in self.files.items() if (one := self._records.get(file))]
        changed = (name for (name, old), now in origins.since(recorded).items() if not now.is_like(old))
        self._outdated = set(filter(self._is_ours, changed))

    def has(self, name: str) -> bool:
        return name not in self._outdated and self.files[name][0].exists()

    def changed(self, name: str) -> list[Location]:
        return self.files[name] if self.overwrite or not self.has(name) else []

    def write(self, captions: Captions, origins: Origins, language: str) -> None:
        kept = 0
        try:
            for name, caption in captions:
                [file] = self.files[name]
                # It is read again, since a person may have changed it while the images were being captioned.
                if (name in self._outdated or is_settled(caption)) and self._is_ours(name):
                    file.delete()
                if file.exists() and not self.overwrite:
                    kept += 1
                elif caption.status == "ok":
                    file.write(f"{caption.text}\n".encode())
                    self._records.put(file, Written(caption.text, origins.of(name, caption)))
        finally:
            self._records.save()
        _tell_kept(kept, ".txt file")


class Author(NamedTuple):
    """What the mark names as the source of the text and of the keywords. None where the command gives none."""

    text: str | None = "a model"
    keywords: str | None = None

    @classmethod
    def of(
        cls,
        model: str | os.PathLike[str] | None,
        bundle: Bundle | None,
        has_sentences: bool,
        vocabulary: str | os.PathLike[str] | None,
        tags: bool,
    ) -> "Author":
        """By the last name of each path, since a file's metadata is handed on with it."""

        def short(place: str | os.PathLike[str]) -> str:
            return posixpath.basename(Location.of(place).uri.rstrip("/").removesuffix("/model"))

        source = "the nearest sentence" if has_sentences else None
        if model is not None and bundle:
            run = str(bundle.facts.get("run", ""))[:8]
            source = f"model {short(model)} ({' '.join([bundle.recipe.method, run]).strip()})"
        chooser = f"vocabulary {short(vocabulary)}" if vocabulary is not None else source if tags else None
        return cls(None if tags else source, chooser)


class XmpSidecars(Sidecars):
    """Photo managers show a sidecar in place of what the image holds. So an image that is described gets one only for
    keywords, and a new one repeats what it would hide.
    """

    def __init__(self, images: Sequence[ImageFile], overwrite: bool, author: Author | None = None) -> None:
        super().__init__(images, overwrite)
        self.author, self.images = author or Author(), {image.id: image for image in images}
        self.files = self._places(images)
        self._origins: dict[tuple[str, str], list[Origin]] = {}
        self._described, self._outdated = dict[str, bool](), set[tuple[str, str]]()
        for name, files in self.files.items():
            for marked in map(self._read, files):
                self._note(name, marked)

    def _places(self, images: Sequence[ImageFile]) -> dict[str, list[Location]]:
        return sidecar_places(images)

    def _read(self, file: Location) -> Marked:
        return Marked.of(read_sidecar(file, to_change=True))

    def _note(self, name: str, marked: Marked) -> None:
        if descriptions_in(marked.values):
            self._described[name] = True
        for part in (TEXT, KEYWORDS):
            origin = marked.origin(part, self.images[name].file.uri)
            if origin and (part == KEYWORDS or marked.has_own_description):
                self._origins.setdefault((name, part), []).append(origin)

    def _behind(self, name: str) -> Values:
        """What people wrote in the place that this kind of file stands in front of."""
        try:
            return of_people(embedded_in(self.images[name].file.read()))
        except OSError:
            return {}

    def _is_described(self, name: str) -> bool:
        if name not in self._described:
            self._described[name] = bool(descriptions_in(self._behind(name)))
        return self._described[name]

    def plan(self, origins: Origins) -> None:
        now = origins.since([(name, old) for (name, _), some in self._origins.items() for old in some])
        self._outdated = {
            key for key, some in self._origins.items() if not all(now[key[0], old].is_like(old) for old in some)
        }

    def has(self, name: str) -> bool:
        if self.author.keywords and ((name, KEYWORDS) not in self._origins or (name, KEYWORDS) in self._outdated):
            return False
        return not self.author.text or ((name, TEXT) not in self._outdated and self._is_described(name))

    def changed(self, name: str) -> list[Location]:
        wanted = self.overwrite or self.author.keywords
        return [file for file in self.files[name] if wanted or file.exists() or not self._is_described(name)]

    def _fill(self, marked: Marked, behind: Values, caption: Caption, origin: Origin, language: str) -> None:
        if self.author.text:
            text, signature = (
                caption.text * (caption.status == "ok"),
                Signature(self.author.text, origin, caption.reviewed),
            )
            marked.describe(text, language, signature, behind, self.overwrite)
        if self.author.keywords:
            if caption.keywords is None:
                paths = [[tag.replace("|", " ")] for tag in caption.tags if caption.status == "ok"]
            else:
                paths = [keyword["path"] for keyword in caption.keywords]
            marked.add_keywords(caption.tags, paths, Signature(self.author.keywords, origin), behind, self.overwrite)

    def _write_sidecar(self, file: Location, behind: Values, caption: Caption, origin: Origin, language: str) -> Marked:
        """It is read again, since a person may have changed it while the images were being captioned."""
        xmp = read_sidecar(file, to_change=True)
        marked = Marked.of(xmp)
        before, copied = dict(marked.values), marked.remove_copies()
        (rest := Marked(marked.values)).remove_all(reviewed_too=True)
        self._fill(marked, behind, caption, origin, language)
        says_more = marked.has_keywords or descriptions_in(marked.values) or not descriptions_in(behind)
        if rest.values:
            marked.repeat(behind, copied)
        elif marked.values and says_more:
            marked.repeat(behind)
        else:
            marked.values = {}
        if not marked.says_the_same(before):
            save_sidecar(file, xmp, marked.values)
        return marked

    def _write(self, name: str, caption: Caption, origin: Origin, language: str) -> list[Values]:
        """Gives what each file now shows, or nothing where the description is uncap's own."""
        inside, shown = self._behind(name), []
        for file in self.files[name]:
            behind = inside | in_sidecars([other for other in self.files[name] if other != file], reviewed=False)
            marked = self._write_sidecar(file, behind, caption, origin, language)
            shown.append({} if marked.has_own_description else behind | marked.values)
        return shown

    def write(self, captions: Captions, origins: Origins, language: str) -> None:
        kept = 0
        for name, caption in captions:
            if caption.status != "unreadable":
                shown = self._write(name, caption, origins.of(name, caption), language)
                kept += any(text != caption.text for values in shown for text in descriptions_in(values))
        _tell_kept(kept if self.author.text and not self.overwrite else 0, "description")

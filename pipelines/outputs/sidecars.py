"""The files beside each image: its caption as .txt, and as XMP."""

import logging
import posixpath
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.sources import ImageFile
from uncap.pipelines.formats.xmp import Sidecar
from uncap.pipelines.steps.progress import count

log = logging.getLogger(__name__)


def _beside(image: Location, suffix: str) -> Location:
    return image.parent / f"{posixpath.splitext(image.name)[0]}{suffix}"


class Sidecars(ABC):
    """A caption that is there stays, unless it is to be overwritten. One of low confidence is never written."""

    noun: ClassVar[str]

    def __init__(self, images: Sequence[ImageFile], overwrite: bool) -> None:
        if packed := next((image for image in images if image.container), None):
            raise InputError(f"{packed.id} is inside {packed.file}, so nothing can be written beside it. Use --out.")
        self.overwrite, self.files = overwrite, self._places(images)

    @abstractmethod
    def _places(self, images: Sequence[ImageFile]) -> dict[str, list[Location]]: ...

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def changed(self, name: str) -> list[Location]:
        """The files that a caption of this image would write."""

    @abstractmethod
    def _write(self, file: Location, caption: Caption) -> None: ...

    def write(self, captions: Captions) -> None:
        kept = 0
        for name, caption in captions:
            kept += not self.overwrite and self.has(name)
            for file in self.changed(name) if caption.status == "ok" else ():
                self._write(file, caption)
        if kept:
            log.warning(f"Kept {count(kept, f'existing {self.noun}')}. Add --overwrite to replace them.")


class TextSidecars(Sidecars):
    noun = ".txt file"

    def _places(self, images: Sequence[ImageFile]) -> dict[str, list[Location]]:
        files = {image.id: _beside(image.file, ".txt") for image in images}
        for file, seen in Counter(files.values()).most_common(1):
            if seen > 1:
                twins = " and ".join(name for name in files if files[name] == file)
                raise InputError(f"{twins} would share {file}. Rename one.")
        return {name: [file] for name, file in files.items()}

    def has(self, name: str) -> bool:
        return self.files[name][0].exists()

    def changed(self, name: str) -> list[Location]:
        return self.files[name] if self.overwrite or not self.has(name) else []

    def _write(self, file: Location, caption: Caption) -> None:
        file.write(f"{caption.text}\n".encode())


class XmpSidecars(Sidecars):
    noun = "XMP description"

    def _places(self, images: Sequence[ImageFile]) -> dict[str, list[Location]]:
        """Adobe's programs call it photo.xmp, and darktable and digiKam photo.jpg.xmp. Any that is there is used."""
        sharing, places = Counter(_beside(image.file, ".xmp") for image in images), {}
        for image in images:
            short, long = _beside(image.file, ".xmp"), image.file.parent / f"{image.file.name}.xmp"
            choices = [short, long] if sharing[short] == 1 else [long]
            spellings = ([file, _beside(file, ".XMP")] for file in choices)
            there = [found for some in spellings if (found := next(filter(Location.exists, some), None))]
            places[image.id] = there or choices[:1]
        self._described = {name for name, files in places.items() if sum(Sidecar(f).described for f in files)}
        return places

    def has(self, name: str) -> bool:
        return name in self._described

    def changed(self, name: str) -> list[Location]:
        return self.files[name]

    def _write(self, file: Location, caption: Caption) -> None:
        Sidecar(file).describe(caption.text, caption.tags, self.overwrite)

"""Small copies of images, and of regions cut from them, to embed in a page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from PIL import Image

from uncap.cluster.storage import Location
from uncap.models.images.decoding import decode_reduced, opened
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, Listing, fingerprint, found_again, list_images, read_images
from uncap.pipelines.stored.store import Store

LARGEST = 800


def _embedded(image: Image.Image, side: int) -> str:
    data, small = io.BytesIO(), image.copy()
    small.thumbnail((side, side))
    small.save(data, "JPEG", quality=78)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


class Pictures:
    """A page is still worth having without a picture, so one that has moved or changed is None."""

    def __init__(self, subject: Listing | Store, limits: Limits) -> None:
        self._subject, self.limits, self._fingerprints = subject, limits, dict[str, str]()
        self._listed = {image.id: image for image in subject.images} if isinstance(subject, Listing) else {}
        self._files: dict[str, ImageFile] = {}
        self._inside = lru_cache(maxsize=64)(lambda source: list_images(Location.of(source), limits).images)
        self._sources_of = lru_cache(maxsize=256)(subject.sources_in) if isinstance(subject, Store) else None
        self._picture, self._largest = lru_cache(maxsize=128)(self._read), LARGEST

    def keep_within(self, side: int) -> None:
        """No picture will be wanted larger, so a JPEG need not be decoded any larger."""
        self._largest = side

    def source(self, name: str) -> str:
        """The file that holds the image, or held it."""
        if isinstance(store := self._subject, Store) and self._sources_of:
            return self._sources_of(store.entries[name].shard)[name] if name in store.entries else ""
        return self._listed[name].file.uri if name in self._listed else ""

    def fingerprint(self, name: str) -> str:
        if isinstance(store := self._subject, Store):
            return store.entries[name].fingerprint if name in store.entries else ""
        self._picture(name)
        return self._fingerprints.get(name, "")

    def file(self, name: str) -> ImageFile | None:
        """Under this name, if its picture has been read."""
        return self._files.get(name)

    def _read(self, name: str) -> Image.Image | None:
        store, limits = self._subject if isinstance(self._subject, Store) else None, self.limits
        try:
            image = self._listed.get(name) or (found_again(name, self._inside(self.source(name))) if store else None)
            for file, data in read_images([image] if image else [], limits):
                if isinstance(data, bytes) and (store is None or fingerprint(data) == self.fingerprint(name)):
                    self._fingerprints[name], self._files[name] = fingerprint(data), replace(file, id=name)
                    with opened(data, limits.megapixels, limits.bands) as header:
                        picture, _ = decode_reduced(header, self._largest)
                    picture.thumbnail((self._largest, self._largest))
                    return picture
        except (ValueError, OSError):
            pass
        return None

    def whole(self, name: str, side: int = 360) -> str | None:
        picture = self._picture(name)
        return _embedded(picture, side) if picture else None

    def shape(self, name: str) -> float:
        """Its width over its height."""
        picture = self._picture(name)
        return picture.width / picture.height if picture else 1

    def cut(self, name: str, box: Sequence[float]) -> str | None:
        if not (picture := self._picture(name)):
            return None
        left, top, right, bottom = (round(share * side) for share, side in zip(box, picture.size * 2, strict=True))
        region = picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        return _embedded(region, 128)

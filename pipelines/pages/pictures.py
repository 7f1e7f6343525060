"""Small copies of images, and of regions cut from them, to embed in a page."""

import base64
import io
from collections.abc import Sequence
from functools import cache, lru_cache

from PIL import Image

from uncap.cluster.storage import Location
from uncap.models.vision.images import decode
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, Listing, fingerprint, list_images, read_images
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
        self._subject, self._limits = subject, limits
        self._listed = {image.id: image for image in subject.images} if isinstance(subject, Listing) else {}
        self._inside = cache(lambda source: list_images(Location.of(source), limits).images)
        self._picture = lru_cache(maxsize=128)(self._read)

    def _stored(self, store: Store, name: str) -> ImageFile | None:
        images = self._inside(store.source_of(name))
        return next((image for image in images if f"/{name}".endswith(f"/{image.id}")), None)

    def _read(self, name: str) -> Image.Image | None:
        store = self._subject if isinstance(self._subject, Store) else None
        try:
            image = self._listed.get(name) or (self._stored(store, name) if store and name in store.entries else None)
            for _, data in read_images([image] if image else [], self._limits):
                if isinstance(data, bytes) and (store is None or fingerprint(data) == store.entries[name].fingerprint):
                    picture = decode(data, self._limits.megapixels, self._limits.bands)
                    picture.thumbnail((LARGEST, LARGEST))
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

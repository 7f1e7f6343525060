"""Whether a caption that was written earlier is still about the same image and the same facts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

from uncap.models.bundle import Caption
from uncap.models.wording.facts import Fact
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, Listing, fingerprint, read_images
from uncap.pipelines.formats.variants import facts_key
from uncap.pipelines.formats.written import Origin
from uncap.pipelines.stored.store import Store


def ids_of(subject: Listing | Store) -> Iterator[str]:
    if isinstance(subject, Store):
        return chain(subject.names(), subject.ledger)
    return (image.id for image in subject.images)


class Origins:
    """What this command captions from. facts: None if it was given none, which says nothing of earlier ones."""

    def __init__(self, subject: Listing | Store, facts: Mapping[str, Sequence[Fact]] | None, limits: Limits) -> None:
        self._subject, self._facts, self._limits, self._hashes = subject, facts, limits, dict[str, str]()

    @cached_property
    def _images(self) -> dict[str, ImageFile]:
        return {image.id: image for image in self._subject.images} if isinstance(self._subject, Listing) else {}

    @property
    def facts(self) -> Mapping[str, Sequence[Fact]]:
        return self._facts or {}

    def _now(self, name: str, content: str) -> Origin:
        image = self._images.get(name)
        place = (image.file.uri, image.stamp) if image else ("", "")
        return Origin(*place, content, facts_key(self.facts.get(name, ())))

    def of(self, name: str, caption: Caption) -> Origin:
        return self._now(name, caption.fingerprint)

    def _hash(self, names: Collection[str]) -> None:
        if not (names := [name for name in names if name not in self._hashes]):
            return
        self._hashes |= dict.fromkeys(names, "")
        if isinstance(store := self._subject, Store):
            entries = chain.from_iterable(store.entries_of(shard).items() for shard in store.shards)
            self._hashes |= {name: entry.fingerprint for name, entry in entries}
            return
        images = sorted(map(self._images.__getitem__, names), key=lambda image: image.file.key)
        contents = read_images(images, self._limits)
        self._hashes |= {image.id: fingerprint(data) for image, data in contents if isinstance(data, bytes)}

    def since(self, earlier: Collection[tuple[str, Origin]]) -> dict[tuple[str, Origin], Origin]:
        """What each image's origin is now. One is read only if its place or stamp is new. If it cannot be, it counts
        as it was.
        """
        touched = {name for name, old in earlier if not old.stamp or self._now(name, "")[:2] != old[:2]}
        self._hash(touched)
        found = {}
        for name, old in earlier:
            now = self._now(name, (name in touched and self._hashes[name]) or old.fingerprint)
            found[name, old] = now._replace(facts=old.facts) if self._facts is None else now
        return found

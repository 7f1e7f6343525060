"""Files with the same bytes are extracted once, and the others get that one's row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from uncap.pipelines.extract.worker import failure_of, source_of
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, fingerprint, read_images
from uncap.pipelines.stored.store import Store, write_shard

_MOST_READ, _LEAST_A_FILE = 1 << 32, 1 << 16
_A_SHARD = 256


class Copies:
    """Those of the `waiting` images that have the bytes of a stored image, or of an earlier one of them.

    This process reads only loose local files that have another's size, and none if those are gigabytes. What it leaves,
    each worker finds among the images that it did last.
    """

    def __init__(self, store: Store, waiting: Sequence[ImageFile], limits: Limits) -> None:
        self._store, ids = store, {image.id for image in waiting}
        kept = {name: entry for name, entry in store.entries.items() if name not in ids}
        loose = [image for image in waiting if image.file.local and image.stamp and not image.container]
        sizes = Counter(_size(image.stamp) for image in loose) + Counter(_size(entry.stamp) for entry in kept.values())
        suspects = [image for image in loose if sizes[_size(image.stamp)] > 1]
        if sum(max(int(_size(image.stamp)), _LEAST_A_FILE) for image in suspects) > _MOST_READ:
            suspects = []
        first = {entry.fingerprint: name for name, entry in kept.items()} if suspects else {}
        self._originals: dict[ImageFile, tuple[str, str]] = {}
        for image, data in read_images(suspects, limits):
            if isinstance(data, bytes) and first.setdefault(mark := fingerprint(data), image.id) != image.id:
                self._originals[image] = first[mark], mark

    def __contains__(self, image: ImageFile) -> bool:
        return image in self._originals

    def __len__(self) -> int:
        return len(self._originals)

    def fill_in(self) -> list[ImageFile]:
        """Gives each copy its original's row, or its lasting failure. Returns those whose original has neither."""
        store, done, failed, left = self._store, [], [], []
        for image, (name, mark) in self._originals.items():
            if name in store.entries and store.entries[name].fingerprint == mark:
                done.append((image, name))
            elif (failure := store.ledger.get(name)) and failure.lasting:
                failed.append(failure_of(image, failure.reason, lasting=True))
            else:
                left.append(image)
        store.fail(failed)
        for start in range(0, len(done), _A_SHARD):
            self._write(dict(done[start : start + _A_SHARD]))
        return left

    def _write(self, originals: Mapping[ImageFile, str]) -> None:
        store = self._store
        rows = {row.id: row for row in store.rows(sorted(set(originals.values()), key=store.entries.__getitem__))}
        copies = [
            replace(rows[name], id=image.id, source=source_of(image), stamp=image.stamp)
            for image, name in originals.items()
        ]
        store.add(write_shard(store.location, copies))


def _size(stamp: str) -> str:
    """A file's stamp begins with it."""
    return stamp.partition(":")[0]

"""The many ways in which files name one image."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from uncap.models.core.errors import InputError

_COCO = re.compile(r"(?:COCO_\w+?_(\d{1,18})|(000000\d{6}))(?:\.\w+)?", re.ASCII)
_EXTENSION = re.compile(r"\.(?:jpe?g|png|gif|webp|bmp|tiff?|avif|hei[cf])$", re.IGNORECASE)


def result_id(name: str) -> int | str:
    """An image's id in a COCO results file: an integer where its name is COCO's, and otherwise its name."""
    found = _COCO.fullmatch(posixpath.basename(name))
    return int(found[1] or found[2]) if found else name


def require_distinct(names: Iterable[str]) -> None:
    seen: dict[int | str, str] = {}
    for name in names:
        if seen.setdefault(result_id(name), name) != name:
            raise InputError(
                f"{seen[result_id(name)]} and {name} would both get the id {result_id(name)}. "
                "Rename one, or caption them apart."
            )


def id_of(cell: object) -> str:
    """Spreadsheets and data frames write 42 as 42.0."""
    return canonical(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip())


def canonical(name: str) -> str:
    """One spelling for 42, "42", 000000000042.jpg and COCO_val2014_000000000042.jpg."""
    return str(result_id(unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")))


def _stem(name: str) -> str:
    return _EXTENSION.sub("", posixpath.basename(canonical(name)))


def _agree(ours: str, theirs: str) -> bool:
    """Whether one name is the other with folders or the extension left out."""
    both = [canonical(ours), canonical(theirs)]
    if not all(map(_EXTENSION.search, both)):
        both = [_EXTENSION.sub("", name) for name in both]
    short, long = sorted(both, key=len)
    return long == short or long.endswith(f"/{short}")


def _index(images: Mapping[str, Sequence[str]], key: Callable[[str], str]) -> dict[str, list[tuple[str, str]]]:
    index = defaultdict(list)
    for image, names in images.items():
        for name in names:
            index[key(name)].append((image, name))
    return index


def match(ours: Mapping[str, Sequence[str]], theirs: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Our images -> theirs; each side maps an image to all its names. Two images that fit one are an error."""
    exact, by_stem = _index(theirs, canonical), _index(theirs, _stem)
    matched = {image: canonical(image) for image in ours if canonical(image) in theirs}
    taken = {other: image for image, other in matched.items()}
    certain = set(taken)
    for image, names in ours.items():
        if image in matched:
            continue
        fitting = {other for name in names for other, _ in exact.get(canonical(name), ())} or {
            other for name in names for other, full in by_stem.get(_stem(name), ()) if _agree(name, full)
        }
        fitting -= certain
        if len(fitting) > 1:
            raise InputError(f"{image} could be any of {', '.join(sorted(fitting)[:3])}. Name it with its folder.")
        for other in fitting:
            if taken.setdefault(other, image) != image:
                raise InputError(f"{taken[other]} and {image} would both be {other}. Name it with its folder.")
            matched[image] = other
    return matched


def listed_among(names: Iterable[str]) -> Callable[[str], bool]:
    """A test of whether a name means any of these images."""
    by_stem = _index({name: (name,) for name in names}, _stem)
    return lambda name: any(_agree(name, other) for other, _ in by_stem.get(_stem(name), ()))

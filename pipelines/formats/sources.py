"""Finding the images that a source names, and reading their bytes."""

import fnmatch
import hashlib
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from pyarrow import fs

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.vision.images import UnreadableImage
from uncap.pipelines.formats import containers
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.text import read_text

_IMAGE = re.compile(r"\.(?:jpe?g|jfif|jpe|png|gif|webp|bmp|tiff?|avif|hei[cf]|jp2|p[bgp]m)$", re.IGNORECASE)
_CONTAINER = re.compile(r"\.(?:zip|tar|tar\.gz|tgz|parquet)$", re.IGNORECASE)
_SIDECAR = re.compile(r"\.(?:txt|jsonl?|[ct]sv|xml|xmp|aae|md|ya?ml|ini|db|npy|npz|html?|caption|cls)$", re.IGNORECASE)
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|__MACOSX/|@eaDir/)")
_IMAGE_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|....ftyp(?:avif|hei[cx]|mif1)", re.DOTALL)
_PATTERN = re.compile(r"[*?\[]|\{\d+\.\.\d+\}")


@dataclass(frozen=True)
class ImageFile:
    """An image that has not been read yet.

    stamp:            cheap to get, and different whenever the content may be.
    container, place: for an image inside the file, the file's kind and the place in it.
    """

    id: str
    file: Location
    stamp: str
    container: str | None = None
    place: tuple[int, ...] = ()


@dataclass
class Listing:
    images: list[ImageFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def list_images(source: Location, limits: Limits) -> Listing:
    """The images of a folder, a pattern, an archive, a Parquet file or a list of paths, in the order of their ids."""
    listing = Listing()
    if source.is_folder():
        _add_files(listing, _walk(source), limits)
    elif source.exists():
        _add_one_file(listing, source, limits)
    elif _PATTERN.search(source.key):
        _add_files(listing, _matching(source), limits)
    else:
        raise InputError(f"{source} does not exist. Check the path.")
    if not listing.images:
        others = f", only {listing.skipped.total()} other files" if listing.skipped else ""
        raise InputError(f"{source} holds no images{others}. Name a folder, pattern or archive of pictures.")
    listing.images.sort(key=lambda image: image.id)
    for name, seen in Counter(image.id for image in listing.images).most_common(1):
        if seen > 1:
            raise InputError(f"{source} holds two images called {name}. Rename one.")
    return listing


def named_files(paths: Iterable[str]) -> list[ImageFile]:
    """Files named one by one; each one's id is its path as given."""
    images = []
    for path in dict.fromkeys(paths):
        file = Location.of(path)
        if not file.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if file.is_folder():
            raise InputError(f"{path} is a folder. Pass it as --images {path}.")
        images.append(ImageFile(path, file, _stamp(file)))
    return images


def _stamp(file: Location, info: fs.FileInfo | None = None) -> str:
    try:
        if file.local:
            status = file.local.stat()
            return f"{status.st_size}:{status.st_mtime_ns}"
    except OSError:
        return ""
    info = info or file.info()
    return f"{info.size}:{info.mtime_ns}"


def _head(file: Location) -> bytes:
    try:
        return file.read_with(lambda stream: bytes(stream.read(4096)))
    except (OSError, UnicodeError):
        return b""


def _walk(folder: Location) -> Iterator[ImageFile]:
    """Every file under the folder, image or not. Links are followed, but no folder is entered twice."""
    if not folder.local:
        for info in folder.below():
            if info.is_file:
                name = info.path.removeprefix(folder.path).lstrip("/")
                yield ImageFile(name, folder / name, _stamp(folder / name, info))
        return

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Check the path and its mode.")

    entered = set()
    for parent, folders, names in os.walk(folder.local, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in entered else sorted(name for name in folders if not _HIDDEN.search(f"{name}/"))
        for name in () if real in entered else names:
            file = Location("", f"{parent}/{name}")
            # A name that is not UTF-8 still needs an id that Parquet and JSON can hold.
            relative = os.fsencode(Path(file.key).relative_to(folder.local)).decode(errors="backslashreplace")
            yield ImageFile(relative, file, _stamp(file))
        entered.add(real)


def _matching(pattern: Location) -> Iterator[ImageFile]:
    """The files that fit *, ?, [...], ** and WebDataset's {000..123}. Ids start below the last plain folder."""
    parts = pattern.key.split("/")
    plain = next(number for number, part in enumerate(parts) if _PATTERN.search(part))
    base = Location(pattern.root, "/".join(parts[:plain]) or ("" if pattern.root else "/"))
    if base.is_folder():
        yield from (file for file in _walk(base) if _fits(file.id.split("/"), parts[plain:]))


def _fits(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not parts or not names:
        return not parts  # A pattern that fits a folder takes all that is in it.
    if parts[0] == "**":
        return any(_fits(names[skip:], parts[1:]) for skip in range(len(names)))
    options = [parts[0]]
    if span := re.search(r"\{(\d{1,7})\.\.(\d{1,7})\}", parts[0]):
        numbers = [run for run in re.findall(r"\d{1,9}", names[0]) if int(span[1]) <= int(run) <= int(span[2])]
        options = [parts[0].replace(span[0], number) for number in numbers]
    return any(fnmatch.fnmatchcase(names[0].lower(), o.lower()) for o in options) and _fits(names[1:], parts[1:])


def _add_files(listing: Listing, files: Iterable[ImageFile], limits: Limits) -> None:
    archives = []
    for file in files:
        if _HIDDEN.search(file.id):
            listing.skipped["hidden"] += 1
        elif _CONTAINER.search(file.id):
            archives.append(file)
        elif _IMAGE.search(file.id) or (not _SIDECAR.search(file.id) and _IMAGE_MAGIC.match(_head(file.file))):
            listing.images.append(file)
        else:
            listing.skipped["not images"] += 1
    if listing.images:  # An archive beside loose images is most often the one that they were unpacked from.
        listing.skipped.update({"archives beside loose images": len(archives)} if archives else {})
        return
    for archive in archives:
        _add_members(listing, archive.file, f"{archive.id}/", limits)


def _add_members(listing: Listing, file: Location, prefix: str, limits: Limits) -> None:
    kind = containers.kind_of(_head(file))
    try:
        if kind is None:
            raise EOFError("it is no zip, tar or Parquet file")
        for member in containers.list_members(file, kind, limits):
            name = os.fsencode(member.name.removeprefix("./")).decode(errors="backslashreplace")
            if kind == "parquet" or (_IMAGE.search(name) and not _HIDDEN.search(name)):
                listing.images.append(ImageFile(prefix + name, file, member.stamp, kind, member.place))
            else:
                listing.skipped["not images"] += 1
    except (*containers.DAMAGE, OSError, UnicodeError) as error:
        raise InputError(f"{file} cannot be read ({error}). Fetch or pack it again.") from None


def _add_one_file(listing: Listing, file: Location, limits: Limits) -> None:
    head = _head(file)
    if containers.kind_of(head) or _CONTAINER.search(file.name):
        _add_members(listing, file, "", limits)
    elif _IMAGE.search(file.name) or _IMAGE_MAGIC.match(head):
        listing.images.append(ImageFile(file.name, file, _stamp(file)))
    else:
        _add_listed(listing, file, limits)


def _add_listed(listing: Listing, file: Location, limits: Limits) -> None:
    """A path on each line, from the list's own folder or else from the working folder."""
    lines = (line.strip().strip('"') for line in read_text(file, limits).split("\n"))
    for line in dict.fromkeys(line for line in lines if line and not line.startswith("#")):
        path = line.replace("\\", "/")
        places = (
            [Location.of(path)]
            if "://" in path or path.startswith(("/", "~"))
            else [file.parent / path, Location.of(path)]
        )
        found = next((place for place in places if len(path) < 1000 and _stamp(place)), places[0])
        listing.images.append(ImageFile(path if "://" in path else posixpath.normpath(path), found, _stamp(found)))
    if listing.images and not any(image.stamp for image in listing.images):
        raise InputError(
            f"{file} was read as a list of image paths, but none of them exists (the first is "
            f"{listing.images[0].id[:80]}). Name a folder of images, or list paths from the list's own folder."
        )


def read_images(images: Iterable[ImageFile], limits: Limits) -> Iterator[tuple[ImageFile, bytes | Exception]]:
    """Each image's bytes, or what kept them from being read. A container is opened once for a run of its images."""
    failures = (OSError, UnreadableImage, *containers.DAMAGE)
    for (file, kind), run in groupby(images, lambda image: (image.file, image.container)):
        waiting = sorted(run, key=lambda image: image.place, reverse=True)
        try:
            if kind is None:
                data = file.local.read_bytes() if file.local else file.read_with(lambda one: bytes(one.read()))
                yield from ((image, data) for image in waiting)
                continue
            with containers.opened(file, kind, limits) as read:
                while waiting:
                    try:
                        content: bytes | Exception = read(waiting[-1].place)
                    except failures as error:
                        content = error
                    yield waiting.pop(), content
        except failures as error:
            yield from ((image, error) for image in waiting)

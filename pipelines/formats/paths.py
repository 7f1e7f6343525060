"""The image files that a list names: a path on each line, or a table's columns of paths."""

import posixpath
from functools import cache

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.columns import ID_NAMES, file_columns, normal_name, texts_in
from uncap.pipelines.formats.folders import Found, stamp_of
from uncap.pipelines.formats.ids import folded
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_columns


@cache
def _spellings(folder: Location, stamp: str) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for name in folder.listing() if folder.is_folder() else ():
        spellings.setdefault(folded(name), []).append(name)
    return spellings


def _respelt(base: Location, path: str) -> str:
    """As the folders spell it, where only letter case or Unicode form differs and one file fits."""
    parts: list[str] = []
    for part in path.split("/"):
        folder = base / "/".join(parts)
        fitting = _spellings(folder, stamp).get(folded(part), []) if base.local and (stamp := stamp_of(folder)) else []
        parts.append(fitting[0] if len(fitting) == 1 else part)
    return "/".join(parts)


def _find(path: str, folder: Location) -> Found:
    """From the list's own folder, or else from the working folder."""
    if "://" in path or path.startswith("~/"):
        return path, Location.of(path), stamp_of(Location.of(path))
    path = posixpath.normpath(path)
    bases = [Location.of("/")] if path.startswith("/") else [folder, Location.of(".")]
    for respell in (False, True):
        for base in bases:
            name = _respelt(base, path) if respell else path
            if stamp := stamp_of(file := base / name.lstrip("/")):
                return name, file, stamp
    return path, bases[0] / path.lstrip("/"), ""


def listed_files(file: Location, limits: Limits) -> list[Found]:
    columns = read_columns(file, limits)
    names = file_columns(columns) or [name for name in columns if normal_name(name) in ID_NAMES | {"text"}][:1]
    listed = [
        [path for cell in texts_in(columns[name]) if (path := cell.strip(' \t"').replace("\\", "/")) and path[0] != "#"]
        for name in names
    ]
    # A shop's export may give each image's web address beside its path.
    listed = [paths for paths in listed if paths and not paths[0].startswith(("http://", "https://"))] or listed
    found = [[_find(path, file.parent) for path in dict.fromkeys(paths)] for paths in listed]
    if there := [one for column in found if any(stamp for *_, stamp in column) for one in column]:
        return list({one[0]: one for one in there}.values())
    first = next((f" (the first is {column[0][0][:80]})" for column in found if column), "")
    raise InputError(
        f"{file} was read as a list of image paths, but none of them exists{first}. "
        "Name a folder of images, or list paths from the list's own folder."
    )

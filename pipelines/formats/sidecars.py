"""A folder of .txt files, each about the image of its name."""

import posixpath

import regex

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.folders import HIDDEN, IMAGE, walk
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.tables import Columns
from uncap.pipelines.formats.text import encoding_of, read_bytes, to_text

# A text on each line, but for a sentence that an editor has wrapped.
_TEXT = regex.compile(r"\p{Lu}.*+(?:(?<![.!?] *)\n\p{Ll}.*+)*+|\S.*")


def sidecar_columns(folder: Location, limits: Limits) -> Columns:
    files = {name: file for name, file, _ in walk(folder) if not HIDDEN.search(name)}
    images = {posixpath.splitext(name)[0]: name for name in files if IMAGE.search(name)}
    names = sorted(name for name in files if name.lower().endswith((".txt", ".caption")))
    if not names:
        raise InputError(f"{folder} is a folder without .txt files. Name a file, or a folder with one for each image.")
    contents = [read_bytes(files[name], limits) for name in names]
    # One sentence says little of its encoding, so the library is shown them all.
    together = encoding_of(b"\n".join(data for data in contents if b"\0" not in data), folder, limits)
    limits = limits.model_copy(update={"encoding": limits.encoding or together})
    return {
        "file_name": [images.get(stem, stem) for stem, _ in map(posixpath.splitext, names)],
        "text": [_TEXT.findall(to_text(data, files[name], limits)) for name, data in zip(names, contents, strict=True)],
    }

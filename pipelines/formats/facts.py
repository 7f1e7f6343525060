"""The table of what is known about each image."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.decoding.facts import Fact, facts_of, stated
from uncap.pipelines.formats.captions import has_ours, our_names
from uncap.pipelines.formats.columns import ID_NAMES, file_columns, id_columns, normal_name
from uncap.pipelines.formats.ids import canonical, match
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import image_name, read_columns

log = logging.getLogger(__name__)

Values = Mapping[str, Any]
"""One image's, by the names of their columns."""


def used(columns: Sequence[str], use: Sequence[str], source: object) -> list[str]:
    """The columns that --use names, in any letter case and perhaps between commas."""
    known = {normal_name(name): name for name in columns}
    wanted = [name for given in use for name in ([given] if normal_name(given) in known else given.split(","))]
    if unknown := [name for name in wanted if normal_name(name) not in known]:
        raise InputError(f"{source} has no column called {unknown[0]}. Give --use some of: {', '.join(columns)}.")
    return [known[normal_name(name)] for name in wanted]


def read_facts(file: Location, use: Sequence[str], limits: Limits) -> dict[str, Values]:
    """By the table's names for the images. Without `use`, every column that names no image is a fact."""
    columns = read_columns(file, limits)
    if len(columns) < 2:
        raise InputError(f"{file} is no table of facts. Give it a column of images, and one for each kind of fact.")
    naming = file_columns(columns) or id_columns(columns, ())[:1]
    ours = our_names(columns).values() if has_ours(columns) else ()
    others = [name for name in columns if name not in (*naming, *ours) and normal_name(name) not in ID_NAMES]
    chosen = used(list(columns), use, file) or others
    rows: dict[str, Values] = {}
    for number in range(len(columns[naming[0]])):
        values = stated({name: columns[name][number] for name in chosen})
        for image in filter(None, (image_name(columns[name][number]) for name in naming)):
            # Two rows of one picture, such as two sizes of a product, keep the facts on which they agree.
            rows[image] = {name: value for name, value in rows.get(image, values).items() if values.get(name) == value}
    return rows


def facts_for(ids: Sequence[str], rows: Mapping[str, Values], source: object) -> dict[str, tuple[Fact, ...]]:
    """Those of these images that have a row."""
    theirs = dict(zip(map(canonical, rows), facts_of(list(rows.values())), strict=True))
    matched = match({name: (name,) for name in ids}, {canonical(name): (name,) for name in rows})
    if len(ids) > 2 and not matched:
        example = f" It names {next(iter(rows))}, and the first image is {ids[0]}." if rows else ""
        raise InputError(f"{source} has a row for none of these images.{example} Name them as their files are named.")
    if lacking := [name for name in ids if name not in matched]:
        log.warning(f"{source} has no row for {len(lacking):,} of the images, such as {lacking[0]}.")
    return {name: theirs[row] for name, row in matched.items()}

"""The table of what is known about each image."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.wording.facts import Fact, facts_of, stated
from uncap.pipelines.formats.addresses import files_at, is_address, without_query
from uncap.pipelines.formats.captions import holds_words, our_columns
from uncap.pipelines.formats.columns import ID_NAMES, file_columns, id_columns, normal_name
from uncap.pipelines.formats.editable import shown_columns
from uncap.pipelines.formats.ids import canonical, match
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import image_names
from uncap.pipelines.formats.shops import FactRow, shop_in
from uncap.pipelines.formats.tables import Columns
from uncap.pipelines.formats.variants import SharedFacts, row_label

log = logging.getLogger(__name__)

_HANDLES = ("handle", "url_handle")

Values = Mapping[str, Any]
"""One image's, by the names of their columns."""


class _SharedValues(dict[str, str | None]):
    """Those on which a picture's rows agree. The rest is as in `SharedFacts`."""

    variants: dict[str, Values]
    rows: list[str]
    differing: list[str]


def used(columns: Sequence[str], use: Sequence[str], source: object) -> list[str]:
    """The columns that --use names, in any letter case and perhaps between commas."""
    known = {normal_name(name): name for name in columns}
    wanted = [name for given in use for name in ([given] if normal_name(given) in known else given.split(","))]
    if unknown := [name for name in wanted if normal_name(name) not in known]:
        raise InputError(f"{source} has no column called {unknown[0]}. Give --use some of: {', '.join(columns)}.")
    return [known[normal_name(name)] for name in wanted]


def _without_query(cell: Any) -> Any:
    return without_query(cell.strip()) if isinstance(cell, str) else cell


def _unnamed_column(columns: Columns, naming: Sequence[str], file: Location) -> list[str]:
    """The column of facts where --use names none. A table may hold costs and suppliers, so it must be the only one."""
    ours = [name for names in our_columns(columns) for name in names.values()]
    others = [name for name in columns if name not in (*naming, *ours) and not holds_words(columns[name])]
    if len(others) != 1 or normal_name(others[0]) in ID_NAMES:
        raise InputError(
            f"{file} does not say which of its columns are to go into captions. "
            f"Name them with --use, from: {', '.join(others or columns)}."
        )
    return others


def _with_first_rows(rows: list[dict[str, Any]], columns: Columns) -> list[dict[str, Any]]:
    """Shopify's export gives a product's facts once. Its further rows repeat the handle, and leave them blank."""
    handles = next((cells for name, cells in columns.items() if normal_name(name) in _HANDLES), [None] * len(rows))
    firsts: dict[str, dict[str, Any]] = {}
    for handle, row in zip(handles, rows, strict=True):
        first = firsts.setdefault(str(handle), row) if stated({"handle": handle}) else row
        row |= {name: first[name] for name, cell in row.items() if cell is None or not str(cell).strip()}
    return rows


def read_facts(file: Location, use: Sequence[str], limits: Limits) -> dict[str, Values]:
    """By the table's names for the images. A value that is not known is None."""
    columns = shown_columns(file, limits)
    if len(columns) < 2:
        raise InputError(f"{file} is no table of facts. Give it a column of images, and one for each kind of fact.")
    names = {name: list(map(_without_query, cells)) for name, cells in columns.items()}
    shop = shop_in(columns)
    naming = shop.pictures if shop else file_columns(names) or id_columns(names, ())[:1]
    chosen = used(list(columns), use, file) or _unnamed_column(columns, naming, file)
    pictures = defaultdict[str, list[FactRow]](list)
    for row in shop.facts(chosen) if shop else _by_row(columns, naming, chosen):
        pictures[row.picture].append(row._replace(values=stated(row.values)))
    return {picture: _of_picture(rows, chosen) for picture, rows in pictures.items()}


def _agreed(rows: Sequence[FactRow], columns: Sequence[str]) -> dict[str, str | None]:
    values = {name: {row.values.get(name) for row in rows} for name in columns}
    return {name: some.pop() if len(some) == 1 else None for name, some in values.items()}


def _of_picture(rows: Sequence[FactRow], columns: Sequence[str]) -> Values:
    agreed = _agreed([row for row in rows if row.shown], columns)
    differing = [name for name in columns if any(row.values.get(name) != agreed[name] for row in rows)]
    if not differing:
        return agreed
    shared, labelled = _SharedValues(agreed), defaultdict[str, list[FactRow]](list)
    labels = [row.owners or (row_label(row.values, differing),) for row in rows]
    for row, own in zip(rows, labels, strict=True):
        for label in own:
            labelled[label].append(row)
    shared.variants = {label: _agreed(some, columns) for label, some in labelled.items()}
    shared.rows, shared.differing = [own[-1] for own in labels], differing
    return shared


def _by_row(columns: Columns, naming: Sequence[str], chosen: Sequence[str]) -> Iterator[FactRow]:
    table = [{name: columns[name][number] for name in chosen} for number in range(len(columns[naming[0]]))]
    for number, row in enumerate(_with_first_rows(table, columns)):
        pictures = (_without_query(one) for name in naming for one in image_names(columns[name][number]))
        yield from (FactRow(picture, row) for picture in dict.fromkeys(pictures))


def named_images(ids: Sequence[str], names: Collection[str]) -> dict[str, str]:
    """Each of a table's names for an image -> that image. The addresses come first."""
    paths = {name: canonical(name) for name in names if not is_address(name)}
    found = match({name: (name,) for name in ids}, {key: (name,) for name, key in paths.items()})
    images = {key: image for image, key in found.items()}
    addresses = files_at([name for name in names if is_address(name)], ids)
    return addresses | {name: images[key] for name, key in paths.items() if key in images}


def facts_for(ids: Sequence[str], rows: Mapping[str, Values], source: object) -> dict[str, tuple[Fact, ...]]:
    """Every image's. One without a row is unknown in every column."""
    shared = {name: values for name, values in rows.items() if isinstance(values, _SharedValues)}
    each = iter(facts_of([{}, *rows.values(), *(own for one in shared.values() for own in one.variants.values())]))
    unknown, theirs = next(each), dict(zip(rows, each, strict=False))
    for name, values in shared.items():
        variants = dict(zip(values.variants, each, strict=False))
        theirs[name] = SharedFacts.of(theirs[name], variants, values.rows, values.differing)
    matched = {image: name for name, image in named_images(ids, rows).items()}
    if len(ids) > 2 and not matched:
        example = f" It names {next(iter(rows))}, and the first image is {ids[0]}." if rows else ""
        raise InputError(f"{source} has a row for none of these images.{example} Name them as their files are named.")
    if lacking := [name for name in ids if name not in matched]:
        log.warning(f"{source} has no row for {len(lacking):,} of the images, such as {lacking[0]}.")
    return {name: theirs[matched[name]] if name in matched else unknown for name in ids}

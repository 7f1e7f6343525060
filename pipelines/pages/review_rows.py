"""What is known of a picture besides its caption: its row in the user's table, and any description that it has."""

import html
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from textwrap import shorten

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.text.markup import without_markup
from uncap.pipelines.formats.captions import our_columns
from uncap.pipelines.formats.columns import TEXT_NAMES, file_columns, id_columns, normal_name
from uncap.pipelines.formats.editable import shown_columns
from uncap.pipelines.formats.facts import named_images
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import finder
from uncap.pipelines.formats.photos import read_photos
from uncap.pipelines.formats.shops import Layout, shop_in
from uncap.pipelines.formats.sources import ImageFile
from uncap.pipelines.formats.tables import Columns

Notes = dict[str, list[tuple[str, str]]]
"""By image: labels and their texts."""

_LONGEST = 400


def _plain(text: str) -> str:
    text = html.unescape(without_markup(text))
    return shorten(text, _LONGEST, placeholder="…").removeprefix("…") or text.strip()[:_LONGEST]


def _layout(columns: Columns) -> tuple[Layout, list[str]]:
    """Also the columns that describe a row. No others are shown, since a table may hold costs and suppliers."""
    if shop := shop_in(columns):
        return shop, shop.texts
    ours = {name for names in our_columns(columns) for name in names.values()}
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    texts = [name for name in columns if normal_name(name) in {*TEXT_NAMES, "name"} and name not in ours]
    return Layout(list(columns), rows, file_columns(columns) or id_columns(columns, ())[:1]), texts


def of_rows(table: Location, ids: Collection[str], limits: Limits) -> Notes:
    """From the first row that names each of these images."""
    layout, texts = _layout(shown_columns(table, limits))
    pictures = [(number, name) for number in range(len(layout.rows)) for name in layout.pictures_of(number)]
    id_of, images, found = cache(finder(table)), named_images(list(ids), {name for _, name in pictures}), Notes()

    def notes(number: int) -> Iterator[tuple[str, str]]:
        yield "Row", layout.product(number) or layout.cell(number, "id", "handle", "key")
        yield from ((name, _plain(layout.sentence(number, name))) for name in texts)

    for number, name in pictures:
        image = own if (own := id_of(name)) and own in ids else images.get(name)
        if image and image not in found:
            found[image] = [(label, text) for label, text in notes(number) if text and text != name]
    return found


def of_files(images: Sequence[ImageFile], language: str, limits: Limits) -> Notes:
    """A page is still worth having if a sidecar cannot be read."""
    with suppress(InputError):
        texts = {name: photo.description(language) for name, photo in read_photos(images, limits).items()}
        return {name: [("Description", _plain(text))] for name, text in texts.items() if text}
    return {}

"""The product exports of Shopify and WooCommerce: which rows are one product, and which picture a cell is about."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from uncap.pipelines.formats.addresses import without_query
from uncap.pipelines.formats.columns import LABELS, files_in, normal_name
from uncap.pipelines.formats.tables import Columns
from uncap.pipelines.formats.workbooks import cell_text

Rows = Sequence[dict[str, Any]]

_MOST_ABOVE, _SAMPLE = 12, 50
_LOCAL_PATHS = ("image_path", "photo", "picture", "file_name", "filename", "file", "path")
_ALSO_CALLED = {"title": ["name"], "name": ["title"], "description": ["body_(html)"], "alt": ["image_alt_text"]}
_ALSO_CALLED |= {"body": ["body_(html)", "description"], "alt_text": ["image_alt_text"]}
_ELEMENT = re.compile(r"</(?:p|div|span|li|b|i|strong|em|h\d)>|<br ?/?>", re.IGNORECASE)


class Subject(NamedTuple):
    """What a cell describes. key: the same in every export. picture: as the table names it; empty if there is none."""

    key: str
    picture: str


class FactRow(NamedTuple):
    """What one row says of one picture. owners: the product and the variant that it is about, in a shop's export.
    shown: whether the picture is of that variant. If not, it only stands in for one.
    """

    picture: str
    values: Mapping[str, Any]
    owners: tuple[str, ...] = ()
    shown: bool = True


class Layout:
    """Any table: each row stands by itself, and all of its cells are about its first picture.

    pictures: the columns that name images. texts: those that hold sentences, if the platform says so.
    """

    platform = ""
    longest: Mapping[str, int] = {}
    """The most characters that the importer takes, by a column's normal name."""
    _TEXTS: Sequence[str] = ()
    _HTML: Collection[str] = ()

    def __init__(self, header: Sequence[str], rows: Rows, pictures: Sequence[str] = ()) -> None:
        self.rows, self._names = rows, {normal_name(name): name for name in reversed(header)}
        self.pictures, self.texts = list(pictures), self.columns(*self._TEXTS)

    def columns(self, *names: str) -> list[str]:
        """Those that it has, as it spells them."""
        return [self._names[name] for name in names if name in self._names]

    def cell(self, number: int, *names: str) -> str:
        """The first of these that is filled."""
        return next(filter(None, (cell_text(self.rows[number].get(name)).strip() for name in self.columns(*names))), "")

    def pictures_of(self, number: int, columns: Sequence[str] | None = None) -> list[str]:
        cells = (self.rows[number].get(name) for name in (self.pictures if columns is None else columns))
        listed = (cell_text(one) for cell in cells for one in (cell if isinstance(cell, list) else [cell]))
        return [without_query(name.strip()) for text in listed for name in files_in(text) if name.strip()]

    def _picture(self, number: int, columns: Sequence[str] | None = None) -> str:
        return next(iter(self.pictures_of(number, columns)), "")

    def product(self, number: int) -> str:
        """What people call the row's product."""
        return self.cell(number, *LABELS)

    def key(self, number: int) -> str:
        """The same for this row in another export."""
        return self.product(number) or self._picture(number)

    def subject(self, number: int, column: str) -> Subject | None:
        """None where the platform wants no text in this cell."""
        return Subject(key, self._picture(number)) if (key := self.key(number)) else None

    def owner(self, number: int, column: str) -> str:
        """The product or the variant whose facts belong in this cell."""
        return self.key(number)

    def row_for(self, column: str, row: Mapping[str, Any]) -> dict[str, Any] | None:
        """A row of its own for what this cell describes, where the platform allows one."""
        return None

    def is_html(self, column: str) -> bool:
        if "html" in (name := normal_name(column)) or name in self._HTML:
            return True
        return not self.platform and any(_ELEMENT.search(cell_text(row.get(column))) for row in self.rows)

    def facts(self, columns: Sequence[str]) -> Iterator[FactRow]:
        """Each picture with these columns' values. It may come several times."""
        for number, row in enumerate(self.rows):
            yield from (FactRow(name, {one: row.get(one) for one in columns}) for name in self.pictures_of(number))

    def texts_of(self, style: str) -> list[str]:
        """The column that a style such as titles or alt is named after, or else all that hold sentences."""
        word = normal_name(style).removesuffix("s")
        names = [name for meant in (word, *_ALSO_CALLED.get(word, ())) for name in self.columns(meant)]
        return [name for name in names if name in self.texts][:1] or self.texts

    def sentence(self, number: int, column: str) -> str:
        return cell_text(self.rows[number].get(column))


class Shopify(Layout):
    """A product's rows share a handle. The first has its own fields, and each may have a variant and an image.

    The two have nothing to do with each other: a variant's picture is in another column. Both the columns' older names
    (Body (HTML), Image Src) and the newer (Description, Product image URL) are in use.
    """

    platform = "Shopify"
    longest = {"title": 255, "image_alt_text": 512, "seo_title": 70, "seo_description": 320}
    _HTML = ("body_(html)", "description")
    _TEXTS = ("title", *_HTML, "image_alt_text")
    _HANDLE, IMAGES = ("handle", "url_handle"), ("image_src", "product_image_url")
    _OPTIONS = ("option1_value", "option2_value", "option3_value")
    _OF_VARIANT = re.compile(r"variant_.*|option\d_value|sku|barcode|(?:compare_at_)?price|weight_.*|.*\(variant\..*")

    def __init__(self, header: Sequence[str], rows: Rows) -> None:
        super().__init__(header, rows)
        self._images = self.columns(*_LOCAL_PATHS)[:1] or self.columns(*self.IMAGES)
        self.pictures = self._images + self.columns("variant_image", "variant_image_url")
        products = defaultdict(list)
        for number in range(len(rows)):
            products[self.product(number).lower() or number].append(number)
        self.products: list[list[int]] = list(products.values())
        self._rows_with = {number: numbers for numbers in self.products for number in numbers}
        # In a sorted file, the row with the product's own fields need not be its first.
        marks = ("title", "vendor", "option1_name", "published", "published_on_online_store")
        self._first = {one[0]: min(one, key=lambda n: [not self.cell(n, m) for m in marks]) for one in self.products}

    @classmethod
    def fits(cls, names: Collection[str], _: Rows) -> bool:
        return all(any(name in names for name in either) for either in (cls._HANDLE, cls.IMAGES))

    def product(self, number: int) -> str:
        return self.cell(number, *self._HANDLE)

    def _variant(self, number: int) -> str:
        options = filter(None, (self.cell(number, name) for name in self._OPTIONS))
        return "/".join(options) or self.cell(number, "variant_sku", "sku")

    def key(self, number: int) -> str:
        return f"{self.product(number)} {self._variant(number) or self._picture(number)}".strip()

    def _main_picture(self, number: int) -> str:
        def order(other: int) -> tuple[bool, float]:
            position = self.cell(other, "image_position")
            return not self._picture(other, self._images), int(position) if position.isdecimal() else math.inf

        return next(filter(None, map(self._picture, sorted(self._rows_with[number], key=order))), "")

    def subject(self, number: int, column: str) -> Subject | None:
        if not self.key(number):
            return None
        if (name := normal_name(column)) == "image_alt_text":
            picture = self._picture(number, self._images)
            return Subject(f"{self.product(number)} {picture}", picture) if picture else None
        if self._OF_VARIANT.fullmatch(name):
            picture = self._picture(number, self.pictures[len(self._images) :]) or self._main_picture(number)
            return Subject(self.key(number), picture) if self._variant(number) else None
        if number != self._first[self._rows_with[number][0]]:
            return None
        return Subject(self.product(number) or self.key(number), self._main_picture(number))

    def owner(self, number: int, column: str) -> str:
        return self.key(number) if self._OF_VARIANT.fullmatch(normal_name(column)) else self.product(number)

    def row_for(self, column: str, row: Mapping[str, Any]) -> dict[str, Any] | None:
        needed = self.columns(*self._HANDLE, *self.IMAGES) + self._images
        return {name: row.get(name) for name in needed} if normal_name(column) == "image_alt_text" else None

    def facts(self, columns: Sequence[str]) -> Iterator[FactRow]:
        """A picture has the values of the variants that show it. If none does, it may be of any."""
        own = [column for column in columns if self._OF_VARIANT.fullmatch(normal_name(column))]
        for numbers in self.products:
            first, variants = self.rows[self._first[numbers[0]]], list(filter(self._variant, numbers)) or numbers[:1]
            shown = {n: self._picture(n, self.pictures[len(self._images) :]) for n in variants}
            main = self._main_picture(numbers[0])
            for number, picture in ((n, name) for n in numbers for name in self.pictures_of(n)):
                row = self.rows[number]
                shared = {
                    name: row.get(name) if self.cell(number, normal_name(name)) else first.get(name) for name in columns
                }
                showing = [n for n in variants if shown[n] == picture] or variants
                for other in dict.fromkeys([*showing, *(n for n in variants if not shown[n] and picture == main)]):
                    variant, is_shown = self.rows[other], other in showing
                    # Shopify's name for the one variant of a product without options.
                    values = {name: None if variant.get(name) == "Default Title" else variant.get(name) for name in own}
                    owners = (self.product(other),) * is_shown + (self.key(other),)
                    yield FactRow(picture, shared | values, owners, is_shown)


class WooCommerce(Layout):
    """A row is a product with a list of images, or a variation that names its parent.

    The export's headings are in the shop's language. The values of its column Type are not.
    """

    platform = "WooCommerce"
    _TYPE = re.compile(r"(?:simple|variable|variation|grouped|external)(?:, ?(?:downloadable|virtual))*")
    _NAME = ("name", "nom", "nombre", "nome", "naam", "nazwa", "namn", "navn", "имя", "名前", "名称")
    IMAGES: Sequence[str] = ("images", "bilder", "imágenes", "immagini", "imagens", "afbeeldingen", "obrazki")
    IMAGES = (*IMAGES, "billeder", "изображения", "画像", "图片")
    _DESCRIPTION = re.compile(r"descri|beschr|opis|beskriv|описание|説明|描述")
    _ONLY_ITS = frozenset({"is_featured?", "visibility_in_catalog", "regular_price", "attribute_1_value(s)"})

    def __init__(self, header: Sequence[str], rows: Rows) -> None:
        super().__init__(header, rows)
        self.pictures = self.columns(*_LOCAL_PATHS, *self.IMAGES)[:1]
        self._descriptions = [n for n in header if self._DESCRIPTION.search(n.lower()) and ":" not in n]
        self.texts = self.columns(*self._NAME)[:1] + self._descriptions
        # The short description stands before the long one.
        self._long = self.columns("description") or [n for n in self._descriptions[-1:] if "short" not in n.lower()]
        kind = self._type_column(rows)
        self._variations = {n for n, row in enumerate(rows) if cell_text(row.get(kind)).startswith("variation")}
        self._variations |= {n for n in range(len(rows)) if not kind and self.cell(n, "parent")}

    @classmethod
    def _type_column(cls, rows: Rows) -> str:
        def is_one(column: str) -> bool:
            cells = [text for row in rows[:_SAMPLE] if (text := cell_text(row.get(column)).strip())]
            return 2 * sum(bool(cls._TYPE.fullmatch(text)) for text in cells) > len(cells)

        return next(filter(is_one, rows[0] if rows else ()), "")

    @classmethod
    def fits(cls, names: Collection[str], rows: Rows) -> bool:
        return any(name in names for name in cls.IMAGES) and bool(cls._ONLY_ITS & {*names} or cls._type_column(rows))

    def product(self, number: int) -> str:
        return self.cell(number, "sku", "id")

    def key(self, number: int) -> str:
        return self.cell(number, "id", "sku") or self._picture(number)

    def subject(self, number: int, column: str) -> Subject | None:
        """A variation has a description of its own. Its name is made by the shop, and the rest is its parent's."""
        if number in self._variations and not (column in self._long and self._picture(number)):
            return None
        return super().subject(number, column)

    def is_html(self, column: str) -> bool:
        return column in self._descriptions or normal_name(column) == "purchase_note"

    def _parents(self) -> dict[int, int]:
        """A variation names its parent by SKU, or as id:44."""
        codes = self.columns("sku") or list(self.rows[0])[2:3]
        products = [n for n in range(len(self.rows)) if n not in self._variations]
        known = {cell_text(self.rows[n].get(name)): n for n in products for name in codes}
        known |= {f"id:{self.cell(n, 'id')}": n for n in products}
        named = self.columns("parent") or list(self._names.values())
        cells = ((n, cell_text(self.rows[n].get(name))) for n in self._variations for name in named)
        return {n: known[text] for n, text in cells if text and text in known}

    def facts(self, columns: Sequence[str]) -> Iterator[FactRow]:
        """A variation takes from its parent what it leaves blank. A picture of both has the parent's values."""
        parents = self._parents() if self._variations else {}
        for number, row in enumerate(self.rows):
            parent = parents.get(number, number)
            cells = {
                name: row.get(name) if cell_text(row.get(name)) else self.rows[parent].get(name) for name in columns
            }
            values = {name: cell_text(cell).replace("\\,", ",") for name, cell in cells.items()}
            taken = self.pictures_of(parent) if parent != number else []
            yield from (
                FactRow(name, values, (self.key(number),), name not in taken) for name in self.pictures_of(number)
            )

    def sentence(self, number: int, column: str) -> str:
        r"""A description has \n for a line break, and \\n for those two characters."""
        if column not in self._descriptions:
            return "" if number in self._variations else super().sentence(number, column)
        return "\\n".join(part.replace("\\n", "\n") for part in super().sentence(number, column).split("\\\\n"))


def shop_of(header: Sequence[str], rows: Rows) -> Layout | None:
    names = set(map(normal_name, header))
    kinds: Sequence[type[Shopify | WooCommerce]] = (Shopify, WooCommerce)
    return next((kind(header, rows) for kind in kinds if kind.fits(names, rows)), None)


def _rows(columns: Columns) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def shop_in(columns: Columns) -> Layout | None:
    is_one = shop_of(list(columns), list(islice(_rows(columns), _SAMPLE)))
    return shop_of(list(columns), list(_rows(columns))) if is_one else None


def _header(line: str) -> tuple[list[str], str] | None:
    """Its names and their delimiter, if one of them is a platform's for its images."""
    mark = max(",;\t", key=line.count)
    names = [name.strip() for name in next(csv.reader([line], delimiter=mark), [])]
    named = list(filter(None, names))
    is_one = len(set(named)) == len(named) > 1 and {*map(normal_name, named)} & {*Shopify.IMAGES, *WooCommerce.IMAGES}
    return (names, mark) if is_one else None


def parse_export(text: str) -> Columns | None:
    """None if it is no shop's export. Those need no guessing: the header is known, and the quotes are in order."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    lines = text[: 1 << 16].split("\n")[:_MOST_ABOVE]
    if not (found := next(((top, *one) for top, line in enumerate(lines) if (one := _header(line))), None)):
        return None
    top, header, mark = found
    try:
        rows = list(csv.reader(io.StringIO(text.split("\n", top)[-1]), delimiter=mark, strict=True))
    except csv.Error:
        return None
    rows = [row for row in rows if any(row) and row != rows[0]]
    columns = {name: [row[n] if n < len(row) else "" for row in rows] for n, name in enumerate(header) if name}
    return columns if shop_of(list(columns), list(islice(_rows(columns), _SAMPLE))) else None

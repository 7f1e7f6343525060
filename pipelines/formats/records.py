"""The one reader of sentences, references and captions. The format is recognised by content."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import pyarrow
from pyarrow import parquet

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.cells import texts_in
from uncap.pipelines.formats.columns import ID_NAMES, TEXT_NAMES, files_in, id_columns, normal_name, text_columns
from uncap.pipelines.formats.exports import before_upload, flattened
from uncap.pipelines.formats.folders import LEFTOVER
from uncap.pipelines.formats.ids import canonical
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.shops import Layout, parse_export, shop_in
from uncap.pipelines.formats.sidecars import sidecar_columns
from uncap.pipelines.formats.splits import SPLIT, named_splits, rows_with_splits, splits_of, wanted_rows
from uncap.pipelines.formats.tables import Columns, parse_table
from uncap.pipelines.formats.text import PARQUET_MAGIC, check_line, is_json, parse_json, read_bytes, to_text

_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    text: str
    image: tuple[str, ...]
    """The image's id, then any other names that the file gives it. Empty if the file names no images."""
    split: str = ""

    @property
    def key(self) -> str:
        return canonical(self.image[0])


@dataclass
class Records:
    kept: list[Record] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


def read_records(
    file: Location, limits: Limits, *, column: str | None = None, older: bool = False, **choice: Any
) -> Records:
    """The options are those of `records_of`."""
    return records_of(read_columns(file, limits, column, older), file, column=column, older=older, **choice)


def records_of(
    columns: Columns,
    file: Location,
    *,
    column: str | None = None,
    split: str | None = None,
    default_split: str | None = None,
    predictions: bool = False,
    option: str = "--column",
    strict: bool = True,
    older: bool = False,
    style: str = "",
) -> Records:
    """`predictions` reads a system's captions, among which an empty one counts. `option` is the flag behind `column`.
    Unless `strict`, that may be meant for another file, and counts only if this one has such a column of text.
    `older` reads as versions 1 and 2 of `corpus.cleaning` did, for the runs that began with them.
    Of a shop's export, a `style` that is named after a column reads that column.
    """
    if not any(columns.values()):
        return Records()
    if not older and (shop := shop_in(columns)) and shop.texts:
        if column and (strict or shop.columns(*map(normal_name, column.split(",")))):
            return _of_shop(shop, text_columns(columns, file, column, predictions, option, strict=True))
        return _of_shop(shop, shop.texts_of(style))
    texts = text_columns(columns, file, column, predictions, option, strict)
    ids = [columns[name] for name in id_columns(columns, texts if older else [*texts, SPLIT])]
    if older:
        images = [[image_name(cell) for cell in cells] for cells in ids]
    else:
        images = [[next(iter(image_names(cell)), "") for cell in cells] for cells in ids]
    splits = named_splits(columns) if older else splits_of(columns, texts, images)
    wanted = wanted_rows(splits, file, split, default_split)
    has_leftovers = not older and file.is_folder()
    records = Records()
    for row, cells in enumerate(zip(*(columns[name] for name in texts), strict=True)):
        image = tuple(names[row] for names in images if names[row])
        for text in texts_in(list(cells)) or [""]:
            if has_leftovers and LEFTOVER.search(image[0]):
                records.skipped["in recycle bins or previews"] += 1
            elif wanted and not wanted[row]:
                records.skipped["of another split (--split)"] += 1
            elif text.strip() or predictions:
                records.kept.append(Record(_SURROGATE.sub("", text).strip(), image, splits[row] if splits else ""))
            else:
                records.skipped["empty"] += 1
    return records


def _of_shop(shop: Layout, columns: list[str]) -> Records:
    """Most of an export's cells are empty by design, so none counts as skipped."""
    records = Records()
    for number, column in product(range(len(shop.rows)), columns):
        if text := _SURROGATE.sub("", shop.sentence(number, column)).strip():
            subject = shop.subject(number, column)
            names = [subject.picture if subject else "", *shop.pictures_of(number)[:1], shop.product(number)]
            records.kept.append(Record(text, tuple(filter(None, names))[:1]))
    return records


def require_images(records: list[Record], file: Location, noun: str) -> list[Record]:
    if not records:
        raise InputError(f"{file} holds no {noun}. Check the path.")
    if nameless := next((record for record in records if not record.image), None):
        raise InputError(
            f'{file} does not say which image "{nameless.text[:60]}" is about. '
            "Give a file with an image id beside each text, such as COCO JSON, CSV or name.jpg<TAB>text."
        )
    return records


def image_name(cell: Any) -> str:
    if isinstance(cell, Mapping):
        cell = cell.get("path")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if not isinstance(cell, str | int):
        return ""
    # Flickr numbers an image's captions as name.jpg#0; our own CSV guards a name such as -a.jpg with a quote.
    return re.sub(r"(?:#[a-z]+)?#\d+$|^'(?=[=+@-])", "", before_upload(str(cell).strip()))


def image_names(cell: Any) -> list[str]:
    """Of a cell that may list several images."""
    cells = cell if isinstance(cell, list) else texts_in(cell) if isinstance(cell, str) and cell[:1] == "[" else []
    return [name for one in cells or [cell] for name in files_in(image_name(one)) if name]


def read_columns(file: Location, limits: Limits, column: str | None = None, older: bool = False) -> Columns:
    if file.is_folder():
        return sidecar_columns(file, limits)
    return parse_columns(read_bytes(file, limits), file, limits, column, older)


def parse_columns(data: bytes, file: Location, limits: Limits, column: str | None, older: bool = False) -> Columns:
    if data.startswith(PARQUET_MAGIC):
        return _from_rows(_parquet_rows(data, file, limits), file)
    text = to_text(data, file, limits)
    if is_json(text):
        document = parse_json(text, file, limits)
        return _from_rows(_json_rows(document) if older else rows_with_splits(document, _json_rows), file)
    check_line(max(map(len, text.split("\n"))), file, limits)
    if not older and (export := parse_export(text)):
        return export
    return parse_table(text, file, column, () if older else (SPLIT, "subset", "images"))


def _parquet_rows(data: bytes, file: Location, limits: Limits) -> list[Any]:
    try:
        table = parquet.ParquetFile(io.BytesIO(data))
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        if sum(group.total_byte_size + 8 * group.num_rows for group in groups) > limits.most_unpacked(len(data)):
            raise InputError(f"{file} unpacks to over {limits.expansion:g} times its size. Raise limits.expansion.")
        # An image's bytes are left where they are; its path names it.
        leaves = [leaf.path for leaf in table.schema if not leaf.path.endswith(".bytes")]
        wanted = dict.fromkeys(leaf if leaf.endswith(".path") else leaf.partition(".")[0] for leaf in leaves)
        return list(table.read(columns=list(wanted)).to_pylist())
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{file} is a damaged Parquet file ({error}). Fetch or export it again.") from None


def _from_rows(rows: list[Any], file: Location) -> Columns:
    rows = list(map(flattened, rows))
    if not all(isinstance(row, Mapping) for row in rows):
        if not all(isinstance(row, str) for row in rows):
            raise InputError(f"{file} is JSON, but no list of sentences or records. Export it as COCO JSON or CSV.")
        return {"text": rows}
    names = [name for name, _ in Counter(name for row in rows for name in row).most_common(100)]
    return {name: [row.get(name) for row in rows] for name in names}


def _json_rows(document: Any) -> list[Any]:
    if not isinstance(document, Mapping):
        return document if isinstance(document, list) else [document]
    if flattened(document) is not document:
        return [document]
    if isinstance(annotations := document.get("annotations"), list):  # COCO
        images = document.get("images")
        images = [image for image in images if isinstance(image, Mapping)] if isinstance(images, list) else []
        names = {str(image.get("id")): image.get("file_name") for image in images}
        return [
            {"file_name": names.get(str(row.get("image_id"))), **row} if isinstance(row, Mapping) else row
            for row in annotations
        ]
    keys = set(map(normal_name, document))
    if keys & TEXT_NAMES and keys & (ID_NAMES - {"image"}):  # JSON Lines with one line
        return [document]
    for key in ("images", "data", "results", "sentences", "captions"):  # Karpathy's, and other wrapped lists
        if isinstance(rows := document.get(key), list):
            return rows
    if keys & TEXT_NAMES:
        return [document]
    return [{"image_id": image, "caption": texts} for image, texts in document.items()]

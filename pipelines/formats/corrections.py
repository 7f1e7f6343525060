"""Corrections: the file that the review page saves, an edited table of uncap's, or any table of captions."""

import logging
from collections.abc import Iterable
from typing import NamedTuple, get_args

import regex

from uncap.cluster.storage import Location
from uncap.models.bundle import Status
from uncap.models.core.errors import InputError
from uncap.models.text.cleaning import plain
from uncap.models.text.words import split
from uncap.pipelines.formats.captions import OURS, our_columns
from uncap.pipelines.formats.edits import Edit, id_in, read_edits
from uncap.pipelines.formats.filled import LIST_HEADER, read_filled_edits
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.paths import path_columns
from uncap.pipelines.formats.records import read_columns, read_records, require_images
from uncap.pipelines.formats.shops import shop_in
from uncap.pipelines.formats.tables import Columns

log = logging.getLogger(__name__)

_OF_THE_PAGE = ("image_id", "caption", "source", "fingerprint", "style")
_NO_CAPTION, _WITHDRAWN = "no_caption", "withdrawn"
"""What the page's `review` is where its `caption` is empty."""
_OUR_COCO = regex.compile(rb'\[\r?\n\{"image_id": ')
_A_CHECK = regex.compile(rb'"format": ?"uncap check"')
# A terminal's sequences, whole: those for colours and the cursor, for titles and links, and for character sets.
_ESCAPE = regex.compile(r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b]*+(?:\x07|\x1b\\)|\x1b[ -/]++[0-~]")
_NO_TEXT = regex.compile(r"(?![\s\x1c-\x1f])[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]")


class Correction(NamedTuple):
    """text: empty if the picture has no usable caption, or if its review is `withdrawn`.

    source: the file that held the image. fingerprint: a hash of the image's bytes. Either may be empty.
    length: the one that was asked for. struck: the words of the model's own caption that the text lacks; or
    in a withdrawal from the review page, those of the caption that the page showed.
    """

    name: str
    text: str
    source: str = ""
    fingerprint: str = ""
    style: str = ""
    length: str = ""
    struck: tuple[str, ...] = ()
    withdrawn: bool = False

    def striking(self, words: Iterable[str]) -> "Correction":
        """With those of these words struck too that its text lacks. A picture without a caption teaches nothing."""
        kept = set(split(self.text))
        return self._replace(struck=tuple(w for w in dict.fromkeys((*self.struck, *words)) if kept and w not in kept))


def cleaned(text: str) -> str:
    """As the corpus is spelt, on one line, and without what no person sees or means."""
    return plain(_NO_TEXT.sub("", _ESCAPE.sub("", text)))


def _tidy(edit: Edit) -> Correction:
    """A name is spelt as a store spells it."""
    name = edit.name.encode(errors="backslashreplace").decode()
    found = Correction(name, cleaned(edit.text), edit.source, edit.fingerprint, edit.style, edit.length)
    return found.striking(split(cleaned(edit.original)))


def _tidied(edits: Iterable[Edit]) -> list[Correction]:
    """Without those that then say nothing."""
    return [one for one in map(_tidy, edits) if one.text]


def _of_the_page(columns: Columns) -> list[Correction]:
    """An empty caption counts only where the page says what it means."""
    blank, found = [None] * len(columns["caption"]), []
    for row in zip(
        *(columns.get(name, blank) for name in (*_OF_THE_PAGE, "length", "original", "review")), strict=True
    ):
        *cells, review = (str(cell or "") for cell in row)
        one = _tidy(edit := Edit(*cells))
        if review == _WITHDRAWN:
            found.append(one._replace(text="", struck=tuple(split(cleaned(edit.original))), withdrawn=True))
        elif one.text or review == _NO_CAPTION:
            found.append(one)
    return found


def _by_status(columns: Columns) -> tuple[list[Correction], list[Correction]]:
    """The captions in uncap's columns that have no status or confidence, and so were typed; and those that have."""
    typed, others = list[Edit](), list[Edit]()
    for names in our_columns(columns):
        marks = [columns[name] for key in ("status", "confidence") if (name := names[key]) in columns]
        for image, text, *cells in zip(columns[names["image_id"]], columns[names["caption"]], *marks, strict=True):
            (others if any(map(id_in, cells)) else typed).append(Edit(id_in(image), id_in(text)))
    return _tidied(typed), _tidied(others)


def _refuse_renamed(file: Location, columns: Columns) -> None:
    """A table of uncap's that has lost some of its columns' names is still known by its statuses."""
    rated, statuses = any("confidence" in name.lower() for name in columns), set(get_args(Status))
    for name, cells in columns.items():
        found = set(map(id_in, cells)) - {""}
        if found and found <= statuses and (rated or found != {"ok"}):
            raise InputError(
                f"{file} has uncap's statuses under {name}, but not its columns' names, so your edits cannot be told "
                f"from its captions. Name them {', '.join(OURS)} again; or keep only your own rows, and delete {name}."
            )


def _of_our_table(file: Location, columns: Columns, limits: Limits) -> list[Correction] | None:
    """The captions that a person is known to have written. None if the table is not one that uncap wrote."""
    edits, is_coco = read_edits(file, limits), _OUR_COCO.match(file.head())
    typed, unknown = ([], []) if is_coco else _by_status(columns)
    if edits and edits.recorded:
        added, rest = set(typed), _tidied(edits.unrecorded)
        typed = _tidied(edits.changed) + [one for one in rest if one in added]
        unknown = [one for one in rest if one not in added]
    elif is_coco:
        raise InputError(
            f"{file} is laid out as uncap writes its captions, and there is no record of which you have changed. "
            "Put those that you corrected into a table with the columns image and caption."
        )
    elif not (typed or unknown):
        _refuse_renamed(file, columns)
        return None
    cure = (
        "In each row that you corrected, empty the status and the confidence, and take off any prefix and suffix. "
        "Unless they are training images, also name them by their paths, or give their --store."
    )
    if unknown and not typed:
        raise InputError(f"{file} holds captions of uncap's, and there is no record of which you have changed. {cure}")
    if not typed:
        raise InputError(f"no caption in {file} has been changed since uncap wrote it. Edit some, and save the file.")
    if unknown:
        log.warning(
            f"Left out {len(unknown):,} of {file}'s rows, such as {unknown[0].name}, as perhaps uncap's. {cure}"
        )
    return typed


def _of_filled_table(file: Location, columns: Columns, limits: Limits) -> list[Correction] | None:
    """The same for a table that --into filled. It has no column of uncap's, so only the record tells."""
    if columns.keys() >= set(LIST_HEADER):
        raise InputError(f"{file} only lists what to review. Type into the table beside it, and give that.")
    edits = None if our_columns(columns) else read_filled_edits(file, path_columns(columns)[:1], limits)
    if edits is None and (shop := shop_in(columns)) and not our_columns(columns):
        raise InputError(
            f"{file} is a {shop.platform} export, and there is no record of which cells you have changed. Give the "
            "file that --into wrote, with the folder .uncap beside it, or a table with the columns image and caption."
        )
    if edits == []:
        raise InputError(f"no text in {file} has been changed since uncap wrote it. Edit some, and save the file.")
    firsts, found = dict[tuple[str, str, bool], str](), []
    for column, edit in edits or ():
        if firsts.setdefault((edit.name, edit.style, edit.length == "paragraph"), column) == column:
            found.append(edit)
    if edits and len(found) < len(edits):
        log.warning(
            f"The model keeps one correction of a picture in each style, so {len(edits) - len(found):,} of your cells "
            f"stay in {file} alone: the leftmost column counts. To have all taken in, give each column a style."
        )
    return _tidied(found) if found else None


def read_corrections(file: Location, limits: Limits) -> list[Correction]:
    """In the file's order. Of an image's several captions in one style and length, the last will count."""
    if file.exists() and not file.is_folder() and _A_CHECK.search(file.head()):
        raise InputError(f"{file} is a check. Give it to uncap check, and give the page's corrections.jsonl here.")
    columns = read_columns(file, limits)
    if columns.keys() >= set(_OF_THE_PAGE):
        found = _of_the_page(columns)
    elif (filled := _of_filled_table(file, columns, limits)) is not None:
        found = filled
    elif edited := _of_our_table(file, columns, limits):
        found = edited
    else:
        named = next((name for name in ("uncap_caption", "caption") if name in columns), None)
        records = read_records(file, limits, column=named).kept
        found = _tidied(Edit(one.image[0], one.text) for one in require_images(records, file, "corrections"))
    if not found:
        raise InputError(f"{file} holds no corrections. Approve or edit some captions on the review page, and save.")
    if nameless := next((one for one in found if not (one.name or one.fingerprint)), None):
        raise InputError(f'{file} does not say which image "{nameless.text[:60]}" is about. Fill in its image_id.')
    return found

"""From the caption options of a command or a call, some of which name files, to what a model is asked."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.core.options import declared
from uncap.models.search.config import DecodingConfig
from uncap.models.wording.facts import Fact
from uncap.models.wording.options import CaptionOptions, KnownOptions, ModelOptions
from uncap.models.wording.request import Request, checked
from uncap.pipelines.formats.columns import normal_name
from uncap.pipelines.formats.facts import facts_for, read_facts, used
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.terms import read_replacements

ColumnsAsked = str | Sequence[str] | Mapping[str, Mapping[str, Any] | None]
_KEYWORD_COLUMNS = ("tags", "keywords")


def request_of(decoding: DecodingConfig, options: ModelOptions, limits: Limits, keywords: bool = False) -> Request:
    words = options.get("neutral_words")
    if isinstance(words, str | os.PathLike):
        words = read_replacements(Location.of(words), limits)
    elif not isinstance(words, Mapping):
        words = dict.fromkeys(words or (), "")
    asked = {name: value for name, value in options.items() if name not in declared(KnownOptions)}
    return Request.of(decoding, cast(CaptionOptions, asked), words, keywords)


def facts_by_image(
    ids: Sequence[str], options: KnownOptions, own_table: Location | None, limits: Limits
) -> dict[str, tuple[Fact, ...]]:
    """`own_table` is the one that lists the images, in which --use alone finds its columns."""
    given: Any = options.get("facts")
    use = [named] if isinstance(named := options.get("use") or (), str) else named
    if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        names = used(list({name: None for row in given.values() for name in row}), use, "facts")
        rows = {str(image): {name: row.get(name) for name in names or row} for image, row in given.items()}
        return facts_for(ids, rows, "facts")
    if given is not None and not isinstance(given, str | os.PathLike):
        raise InputError("facts must be a table's path, or a dict from each image's name to a dict of its facts.")
    if (table := own_table if given is None else Location.of(given)) is None:
        raise InputError("--use picks columns of a table. Give it as --facts TABLE, or as --images.")
    return facts_for(ids, read_facts(table, use, limits), table)


_OWN_OPTION = rf"(?:{'|'.join(name.replace('_', '[-_]') for name in declared(CaptionOptions))}|html)(?==|,|$)"


def _with_options(word: str) -> tuple[str, dict[str, Any]]:
    """As in Title:style=titles,length=short. A column's own name may hold a colon, and a prefix a comma."""
    column, *rest = re.split(rf":(?={_OWN_OPTION}|[a-z_-]+=)", word, maxsplit=1)
    parts = re.split(rf",\s*(?={_OWN_OPTION}|[a-z_-]+=)", rest[0]) if rest else []
    pairs = (part.partition("=") for part in parts)
    return column, {name.replace("-", "_"): value if equals else True for name, equals, value in pairs}


def columns_asked(columns: ColumnsAsked) -> list[tuple[str, dict[str, Any]]]:
    """Each column that --into or --add names, with the options that are its own."""
    words = [columns] if isinstance(columns, str) else columns
    if isinstance(words, Mapping) and all(isinstance(own, Mapping | None) for own in words.values()):
        found = [(str(column), dict(own or {})) for column, own in words.items()]
    elif isinstance(words, Mapping) or not all(isinstance(word, str) for word in words):
        raise InputError('name a column, a list of them, or a dict such as {"Title": {"length": "short"}}.')
    else:
        found = list(map(_with_options, words))
    if not all(column.strip() for column, _ in found):
        raise InputError("a column has no name. Write it before its options, as in Title:length=short.")
    return [(column.strip(), own) for column, own in found]


def options_of(column: str, own: Mapping[str, Any], shared: Mapping[str, Any]) -> ModelOptions:
    """A column's own options, over those of the whole command. One that is called Tags or Keywords gets those."""
    checked(cast(CaptionOptions, own))
    tags = shared.get("tags") or normal_name(column) in _KEYWORD_COLUMNS
    return cast(ModelOptions, {**shared, "tags": tags, **own})

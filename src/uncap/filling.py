"""`uncap caption --into` and `--add`: which table is filled, and what is asked for each of its columns."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from uncap.arguments import at, maybe
from uncap.cluster.storage import Location
from uncap.models.bundle import Caption
from uncap.models.core.errors import InputError
from uncap.models.core.options import only
from uncap.models.search.config import DecodingConfig
from uncap.models.wording.facts import Fact
from uncap.models.wording.options import ModelOptions
from uncap.options import CaptionCommandOptions
from uncap.pipelines.caption.requests import columns_asked, options_of, request_of
from uncap.pipelines.formats.captions import keyword_text
from uncap.pipelines.formats.editable import shown_columns
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing
from uncap.pipelines.outputs.filling import FilledTable, Target
from uncap.pipelines.outputs.places import check_page, protect, store_files
from uncap.pipelines.outputs.refilling import has_headings
from uncap.pipelines.stored.parts import open_parts
from uncap.pipelines.stored.store import Store


def table_of(shown: Listing | Store, options: CaptionCommandOptions) -> Location | None:
    """That of --images, or else that of --facts."""
    if isinstance(shown, Listing) and shown.from_table:
        return shown.source
    return at(options["facts"]) if isinstance(options["facts"], str | os.PathLike) else None


def table_to_fill(
    shown: Listing | Store,
    facts: Mapping[str, Sequence[Fact]],
    options: CaptionCommandOptions,
    limits: Limits,
    inputs: Collection[Location],
) -> FilledTable | None:
    """The user's; or for --add alone a new one, or none at all without --out. Its outputs are checked."""
    source, out, page = table_of(shown, options), maybe(options["out"]), maybe(options["html"])
    if options["into"] and source is None:
        raise InputError(
            "--into fills a column of your table. Give that as --images, or as --facts beside a folder. "
            "For a new table, write --add."
        )
    if options["into"] and out is None:
        raise InputError(f"--into leaves {source} as it is, and writes a copy. Name that with --out.")
    if beside := [flag for flag in ("sidecars", "xmp", "copies") if options.get(flag)]:
        raise InputError(f"--{beside[0]} does not go with --into or --add. Give it to a command of its own.")
    if options["only_new"] and (options["overwrite"] or out is None):
        raise InputError("--only-new keeps the captions of --out. Give that, and leave out --overwrite.")
    if source and not options["into"] and not has_headings(shown_columns(source, limits)):
        source = None
    flags = options["only_new"], options["overwrite"]
    table = FilledTable(source, out, shown, facts, *flags, limits) if out else None
    files = [table.out, table.to_review.file] if table else []
    images = shown.files if isinstance(shown, Listing) else store_files(open_parts(shown.location))
    protect([*inputs, *images], [*files, page])
    for file in files:
        file.check_writable()
    if page:
        check_page(page)
    return table


def targets_of(
    table: FilledTable | None, options: CaptionCommandOptions, decoding: DecodingConfig, limits: Limits
) -> list[Target]:
    """A column's own options override the command's."""

    def target(name: str, own: dict[str, Any], add: bool) -> Target:
        column = table.table.column(name, add) if table else name
        html = own.pop("html", table is not None and table.table.layout.is_html(column))
        request = request_of(decoding, options_of(column, own, only(ModelOptions, options)), limits)
        return Target(column, request, str(html).lower() not in ("false", "no", "0"))

    named = ((False, options["into"]), (True, options["add"]))
    targets = [target(*one, add) for add, columns in named for one in columns_asked(columns or ())]
    for column, times in Counter(one.column for one in targets).most_common(1):
        if times > 1:
            raise InputError(
                f"{column} is named twice. Give all of its options at once, as in {column}:length=short,guess."
            )
    return targets


def as_keywords(caption: Caption) -> Caption:
    """With a vocabulary's keywords as its text, if it has been given some."""
    if caption.keywords is None or caption.keywords_only:
        return caption
    found = partial(Caption, fingerprint=caption.fingerprint, keywords=caption.keywords, keywords_only=True)
    if not caption.keywords:
        return found("low_confidence", reason="the picture supports none of the vocabulary's terms")
    return found("ok", keyword_text(caption.keywords), confidence=caption.keywords[0]["support"])

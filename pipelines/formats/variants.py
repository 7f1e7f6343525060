"""Rows of a table that share a picture and differ in a fact, as a product's colours do. Each gets its own caption.

The picture itself has the facts on which all agree. That is what an output with one place for each image shows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from uncap.models.bundle import Caption
from uncap.models.core.config import digest
from uncap.models.wording.facts import Fact, Facts, stated, unknown_columns
from uncap.pipelines.formats.edits import plainly
from uncap.pipelines.formats.shops import Layout
from uncap.pipelines.formats.written import Origin


def facts_key(facts: Sequence[Fact]) -> str:
    """A hash of their values; empty if there are none."""
    return digest(sorted(fact.value for fact in facts)) if facts else ""


def row_label(cells: Mapping[str, Any], columns: Collection[str]) -> str:
    """What tells a row of any table from the others of its picture. It is the same once a spreadsheet has saved it."""
    values = stated({name: plainly(cells.get(name)) for name in columns})
    return "\n".join(values.get(name, "") for name in columns)


class SharedFacts(Facts):
    """Those on which a picture's rows agree.

    variants: the facts of each row, and of each product of a shop's export, by its label. rows: the rows' labels.
    differing: the columns in which they differ.
    """

    variants: Mapping[str, tuple[Fact, ...]]
    rows: Sequence[str]
    differing: Sequence[str]

    @classmethod
    def of(
        cls,
        agreed: Sequence[Fact],
        variants: Mapping[str, tuple[Fact, ...]],
        rows: Sequence[str],
        differing: Sequence[str],
    ) -> "SharedFacts":
        shared = cls(agreed)
        shared.unknown = unknown_columns(agreed)
        shared.variants, shared.rows, shared.differing = variants, rows, differing
        return shared


def variants_of(facts: Sequence[Fact]) -> dict[str, tuple[Fact, ...]]:
    """The different facts that a picture's rows have, by their keys. Empty if they agree."""
    return {facts_key(own): own for own in facts.variants.values()} if isinstance(facts, SharedFacts) else {}


def key_for_cell(facts: Sequence[Fact], layout: Layout, number: int, column: str) -> str | None:
    """That of the facts of this row, or of its product. None where the picture has no others than its own."""
    if not isinstance(facts, SharedFacts):
        return None
    label = layout.owner(number, column) if layout.platform else row_label(layout.rows[number], facts.differing)
    return facts_key(facts.variants[label]) if label in facts.variants else None


def origin_for(origin: Origin, key: str | None) -> Origin:
    return origin if key is None else origin._replace(facts=key)


@dataclass(frozen=True)
class SharedCaption(Caption):
    """variants: the captions of the rows whose facts are not just the agreed ones, by the keys of those facts."""

    variants: Mapping[str, Caption] = field(default_factory=dict)


def caption_for(caption: Caption, key: str | None) -> Caption:
    """That of the row whose facts have this key. A vocabulary's keywords are the picture's."""
    if key is None or not isinstance(caption, SharedCaption) or key not in caption.variants:
        return caption
    own = caption.variants[key]
    return own if caption.keywords is None else replace(own, keywords=caption.keywords, tags=caption.tags)

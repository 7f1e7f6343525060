"""From the API's arguments to what the stages take."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uncap.models.core.options import declared
from uncap.options import FitOptions, Place, SweepOptions

if TYPE_CHECKING:
    from uncap.cluster.storage import Location
    from uncap.pipelines.formats.limits import Limits
    from uncap.pipelines.steps import settings
    from uncap.pipelines.steps.corpora import TextFiles


def at(place: Place) -> Location:
    from uncap.cluster.storage import Location

    location = Location.of(place)
    if not location.local:
        location.reach()
    return location


def maybe(place: Place | None) -> Location | None:
    return None if place is None else at(place)


def check_options(precision: str = "auto", **counts: int | None) -> None:
    from uncap.models.core.devices import check_precision
    from uncap.models.core.errors import InputError

    check_precision(precision)
    for name, value in counts.items():
        if value is not None and value < 1:
            raise InputError(f"--{name.replace('_', '-')} is {value}. Give a number from 1 up.")


def as_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are short for a setting."""
    keys = {"method": "method", "seed": "seed", "language": "corpus.language", "detector": "detector.name"}
    keys |= {"encoding": "limits.encoding"}
    encoder = {"encoder.weights": os.fspath(options["encoder"])} if options.get("encoder") else {}
    return {key: options.get(name) for name, key in keys.items()} | encoder


def limits_of(options: Mapping[str, Any]) -> Limits:
    """For a command that has no other settings."""
    from uncap.models.core.config import flatten
    from uncap.pipelines.formats.limits import limits_from

    return limits_from({"limits.encoding": options["encoding"]} | flatten(options["settings"] or {}))


def inputs_of(options: Mapping[str, Any], *others: Place | None) -> list[Location]:
    """All that a command reads: the files among its shared options, and these others."""
    named = [options.get(name) for name, (kind, _) in declared(FitOptions).items() if kind == Place | None]
    return [at(place) for place in (*named, *others) if place is not None]


def blocking(chosen: settings.Settings, block: Place | None) -> settings.Settings:
    from uncap.pipelines.formats.terms import with_block_list

    if block is None:
        return chosen
    return chosen.choosing(
        {"decoding.blocked": with_block_list(chosen.recipe.decoding, at(block), chosen.limits).blocked}
    )


def training_settings(
    command: str, sections: tuple[str, ...], sentences: Place | None, options: SweepOptions
) -> tuple[settings.Settings, TextFiles]:
    """Reads the options that all training commands share. `sections` are the command's own further settings."""
    from uncap.pipelines.steps.corpora import TextFiles
    from uncap.pipelines.steps.settings import TRAINING_SECTIONS, gather

    check_options(workers=options["workers"])
    sections = (*TRAINING_SECTIONS, "encoder", "limits", "cluster", *sections)
    chosen = gather(
        command, sections, maybe(options["config"]), options["settings"], as_settings(options), options["preset"]
    )
    files = TextFiles(
        sentences=maybe(sentences),
        pairs=maybe(options["pairs"]),
        terms=maybe(options["terms"]),
        dictionary=maybe(options["dictionary"]),
        relationships=maybe(options["relationships"]),
        labels=maybe(options["labels"]),
        exclude=maybe(options["exclude"]),
        column=options["column"],
        split=options["split"],
        pairs_column=options["pairs_column"],
    )
    return blocking(chosen, options["block"]), files

"""From the API's arguments to what the stages take."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uncap.cluster.storage import Location
    from uncap.pipelines.steps import settings
    from uncap.pipelines.steps.corpora import TextFiles

Place = str | os.PathLike[str]
Settings = Mapping[str, Any]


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
            raise InputError(f"--{name} is {value}. Give a number from 1 up.")


def training_settings(
    command: str, sections: tuple[str, ...], given: Mapping[str, Any]
) -> tuple[settings.Settings, TextFiles]:
    """Reads the arguments that all training commands share. `sections` are the command's own further settings."""
    from uncap.pipelines.formats.terms import with_block_list
    from uncap.pipelines.steps.corpora import TextFiles
    from uncap.pipelines.steps.settings import TRAINING_SECTIONS, gather

    check_options(workers=given["workers"])
    options = {"method": given["method"], "seed": given["seed"], "corpus.language": given["language"]}
    options["detector.name"] = given.get("detector")
    sections = (*TRAINING_SECTIONS, "limits", "cluster", *sections)
    chosen = gather(command, sections, maybe(given["config"]), given["settings"], options, given["preset"])
    decoding = with_block_list(chosen.recipe.decoding, maybe(given["block"]), chosen.limits)
    files = ("sentences", "pairs", "terms", "dictionary", "relationships", "labels", "exclude")
    places = {name: maybe(given[name]) for name in files}
    return (
        replace(chosen, recipe=chosen.recipe.model_copy(update={"decoding": decoding})),
        TextFiles(**places, column=given["column"], split=given["split"]),
    )

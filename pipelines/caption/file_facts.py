"""Facts that the images' own files hold: when and where each was taken, its keywords, and its folder's name."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.wording.facts import Column, Fact, Facts, facts_of, stated, unknown_columns
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.people import COORDINATES, People
from uncap.pipelines.formats.photos import Photo, read_photos
from uncap.pipelines.formats.sources import ImageFile, Listing, named_files
from uncap.pipelines.formats.variants import SharedFacts
from uncap.pipelines.progress import count
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)

FIELDS = (
    "date",
    "year",
    "place",
    "location",
    "city",
    "state",
    "country",
    "keywords",
    "folder",
    "people",
    "coordinates",
)
_PREFIX = "file:"
_LISTS = ("keywords", "people")
_MONTHS = "January February March April May June July August September October November December"


def split_use(use: Sequence[str] | str | None, has_table: bool) -> tuple[list[str], list[str]]:
    """What --use names of a table, and of the files. Beside a table, the files' have file: before them."""
    columns, fields = [], []
    for given in [use] if isinstance(use, str) else use or ():
        if has_table and _PREFIX not in given.lower():
            columns.append(given)
            continue
        for name in (name.strip() for name in given.split(",")):
            field = name.lower().removeprefix(_PREFIX)
            if has_table and field == name.lower():
                columns.append(name)
            elif field in FIELDS:
                fields.append(field)
            else:
                raise InputError(
                    f"--use picks columns of a table, given as --facts TABLE or as --images, or else what the images' "
                    f"files hold. {name} is none of these: {', '.join(FIELDS)}."
                )
    return columns, list(dict.fromkeys(fields))


def _date(taken: Sequence[int], language: str) -> str:
    """In words in English, and in ISO's form in any other language."""
    if language != "en" or len(taken) < 2:
        return "-".join(f"{part:02}" for part in taken)
    return " ".join(map(str, [*taken[2:], _MONTHS.split()[taken[1] - 1], taken[0]]))


def _values(image: ImageFile, photo: Photo, language: str) -> dict[str, list[str]]:
    places = list(dict.fromkeys(filter(None, photo.places.values())))
    single = photo.places | {
        "date": _date(photo.taken, language),
        "year": _date(photo.taken[:1], language),
        "place": ", ".join(places[: 2 if photo.places["location"] else 1]),
        "folder": ("", *image.id.split("/"))[-2] if image.container else image.file.parent.name,
        "coordinates": photo.coordinates,
    }
    single["folder"] = single["folder"].replace("_", " ")
    # darktable keeps notes of its own among the keywords.
    keywords = list(dict.fromkeys(path[-1] for path in photo.keywords if path[0] != "darktable"))
    return {name: [value] for name, value in single.items()} | {"keywords": keywords, "people": photo.people}


def with_file_facts(
    facts: Mapping[str, Sequence[Fact]] | None,
    subject: Listing | Store,
    fields: Sequence[str],
    language: str,
    limits: Limits,
) -> dict[str, tuple[Fact, ...]]:
    """Each image's `facts`, and those of its file."""
    if isinstance(subject, Store):
        raise InputError(f"--use {fields[0]} reads the images' own files. Give --images instead of --store.")
    photos = read_photos(subject.images, limits)
    people, withheld = People(photos.values()), {"people": set[str](), "coordinates": set[str]()}

    def is_allowed(field: str, value: str, photo: Photo) -> bool:
        holds = {
            "people": field in ("keywords", "folder") and people.are_in(value, photo),
            "coordinates": COORDINATES.search(value) is not None,
        }
        unasked = [kind for kind in holds if holds[kind] and kind not in fields]
        for kind in unasked:
            withheld[kind].add(value)
        return not unasked and bool(stated({field: value}))

    rows = []
    for image in subject.images:
        values = _values(image, photo := photos[image.id], language)
        rows.append({field: [one for one in values[field] if is_allowed(field, one, photo)] for field in fields})
    for kind, some in withheld.items():
        if some:
            log.info(f"Left out {count(len(some), 'fact')} that may give {kind} away. --use {kind} lets them in.")
    for field in fields:
        if not any(row[field] for row in rows):
            log.warning(f"--use {field}: none of the images has that.")
    # An image has one place, so another is taken out of its caption. Keywords do not rule each other out.
    singles = [{name: next(iter(some), None) for name, some in row.items() if name not in _LISTS} for row in rows]
    joined: dict[str, tuple[Fact, ...]] = {}
    for image, row, single in zip(subject.images, rows, facts_of(singles), strict=True):
        given = (facts or {}).get(image.id, ())
        listed = [Fact(stated({name: one})[name], Column(name=name)) for name in _LISTS for one in row.get(name, ())]
        joined[image.id] = _together(given, single, listed)
        if isinstance(given, SharedFacts):
            variants = {label: _together(own, single, listed) for label, own in given.variants.items()}
            joined[image.id] = SharedFacts.of(joined[image.id], variants, given.rows, given.differing)
    return joined


def _together(*sources: Sequence[Fact]) -> tuple[Fact, ...]:
    unique = dict[str, Fact]()
    for fact in chain(*sources):
        unique.setdefault(fact.value.casefold(), fact)
    facts = Facts(unique.values())
    facts.unknown = tuple(chain(*map(unknown_columns, sources)))
    return facts


def facts_in_files(images: Sequence[Any], use: Sequence[str] | str, language: str) -> list[tuple[Fact, ...]]:
    """For the images of a call in Python. One that is missing has none, and fails by itself later."""
    fields = split_use(use, has_table=False)[1]
    if not all(isinstance(image, str | os.PathLike) for image in images):
        raise InputError(f"use={fields[0]} reads the images' own files. Give their paths, or else give facts.")
    paths = list(map(os.fspath, images))
    listing = Listing(named_files(path for path in paths if Location.of(path).info().is_file))
    found = with_file_facts(None, listing, fields, language, Limits())
    return [found.get(path, ()) for path in paths]

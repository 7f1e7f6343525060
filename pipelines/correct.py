"""Corrections: a finished model takes in the captions that a person has reviewed. It needs no Ray."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.config import refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.core.ragged import even_sample
from uncap.models.decoding.corrections import Corrections, Reviewed
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision.registry import load_encoder
from uncap.pipelines.formats.corrections import Correction
from uncap.pipelines.formats.ids import canonical, match
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, fingerprint, found_again, list_images, read_images
from uncap.pipelines.steps.extraction import extract_files
from uncap.pipelines.steps.progress import count, progress
from uncap.pipelines.stored.bundles import read_bundle, vision_of, write_bundle
from uncap.pipelines.stored.parts import held_parts
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.stored.store import Row, Store

log = logging.getLogger(__name__)

_SAMPLE = 512


def _parts(bundle: Bundle, places: Sequence[Location | None]) -> list[Store]:
    model = bundle.vision.get("encoder") or bundle.vision["detector"]
    return [part for place in dict.fromkeys(places) for part in held_parts(place) if part.model.same_as(model)]


def _stored(corrections: Sequence[Correction], parts: Sequence[Store]) -> dict[Correction, Row]:
    """An image is known by its content where the file gives that, since two folders may use one name."""
    found: dict[Correction, Row] = {}
    for part in parts:
        by_content = {entry.fingerprint: name for name, entry in part.entries.items()}
        unmarked = {canonical(one.name): (one.name,) for one in corrections if not one.fingerprint}
        by_name = (
            {theirs: ours for ours, theirs in match({n: (n,) for n in part.entries}, unmarked).items()}
            if unmarked
            else {}
        )
        names = {
            one: name
            for one in corrections
            if one not in found and (name := by_content.get(one.fingerprint) or by_name.get(canonical(one.name)))
        }
        ordered = sorted(names, key=lambda one: part.entries[names[one]].shard)
        found |= dict(zip(ordered, part.rows([names[one] for one in ordered]), strict=True))
    return found


def _files(corrections: Sequence[Correction], beside: Location, limits: Limits) -> dict[Correction, ImageFile]:
    """From where each was captioned, or else by its name as a path."""

    @cache
    def inside(place: Location) -> list[ImageFile]:
        return list_images(place, limits).images if place.exists() and not place.is_folder() else []

    def find(one: Correction) -> ImageFile | None:
        places = [*map(Location.of, filter(None, [one.source, one.name])), beside / one.name]
        return next(filter(None, (found_again(one.name, inside(place)) for place in places)), None)

    return {one: replace(file, id=str(number)) for number, one in enumerate(corrections) if (file := find(one))}


def _read(
    files: Mapping[Correction, ImageFile], encoder: VisionIdentity | None, limits: Limits
) -> dict[Correction, tuple[str, Tensor | None]]:
    """Each image's fingerprint and embedding."""
    owners = {file.id: one for one, file in files.items()}
    if encoder is None or not files:
        contents = read_images(files.values(), limits)
        return {owners[file.id]: (fingerprint(data), None) for file, data in contents if isinstance(data, bytes)}
    found: dict[Correction, tuple[str, Tensor | None]] = {}
    with progress("Embedding", len(files)) as advance:
        for row in extract_files(load_encoder(encoder), list(files.values()), limits):
            if isinstance(row, Row):
                found[owners[row.id]] = row.fingerprint, row.regions.features
            advance(len(found))
    return found


def _centre(bundle: Bundle, parts: Sequence[Store], encoder: VisionIdentity, own: Tensor) -> Tensor:
    """The mean of the field's images. A model that has seen none takes the corrected ones, and the typical picture."""
    if bundle.corrections and len(bundle.corrections.centre) and not parts:
        return bundle.corrections.centre
    if not parts or not (ids := list(parts[0].entries)):
        return torch.cat([own.float(), load_encoder(encoder).typical_image()[None]]).mean(dim=0)
    rows = parts[0].rows([ids[place] for place in even_sample(len(ids), _SAMPLE).tolist()])
    return torch.cat([row.regions.features for row in rows]).float().mean(dim=0)


def corrected(
    bundle: Bundle,
    corrections: Sequence[Correction],
    file: Location,
    stores: Sequence[Location | None],
    weights: Mapping[Role, str | None],
    limits: Limits,
) -> Bundle:
    """The images are looked for in the stores, the training images' first, and then as files."""
    styles = list(bundle.datastore.style_names)
    if unknown := {one.style for one in corrections} - {"", *styles}:
        raise InputError(f"{file} corrects another model's captions: {refuse_unknown('style', min(unknown), styles)}")
    parts, encoder = (
        _parts(bundle, stores),
        vision_of(bundle, weights)["encoder"] if "encoder" in bundle.vision else None,
    )
    found: dict[Correction, tuple[str, Tensor | None]] = {
        one: (row.fingerprint, row.regions.features if encoder else None)
        for one, row in _stored(corrections, parts).items()
    }
    read = _read(_files([one for one in corrections if one not in found], file.parent, limits), encoder, limits)
    found |= {one: facts for one, facts in read.items() if one.fingerprint in ("", facts[0])}
    if lost := [one.name for one in corrections if one not in found and not one.fingerprint]:
        raise InputError(
            f"{file} names {count(len(lost), 'image')} that cannot be found, such as {lost[0]}. "
            "Give a --store that holds them, or name each by its path."
        )
    if moved := [one.name for one in corrections if one not in found]:
        log.warning(
            f"{count(len(moved), 'corrected image')}, such as {moved[0]}, moved or changed. Those very files will "
            "get their captions, but like images cannot learn from them."
        )
    seen = [found.get(one, (one.fingerprint, None)) for one in corrections]
    width = load_encoder(encoder).widths[0] if encoder else 0
    embeddings = torch.cat([torch.zeros(1, width) if one is None or not len(one) else one for _, one in seen]).half()
    captions = [
        Reviewed(one.name, mark, one.text, styles.index(one.style) if one.style else 0)
        for one, (mark, _) in zip(corrections, seen, strict=True)
    ]
    centre = _centre(bundle, parts, encoder, embeddings) if encoder else torch.empty(0)
    return replace(bundle, corrections=Corrections(captions, embeddings, centre).after(bundle.corrections))


def correct(
    run: Run,
    corrections: Sequence[Correction],
    file: Location,
    store: Location | None,
    weights: Mapping[Role, str | None],
    limits: Limits,
) -> None:
    """The caller has claimed the run, which is finished."""
    trained_on = (run.config() or {})["inputs"].get("images")
    stores = [run.store, Location.of(trained_on["source"]) if trained_on else None, store]
    bundle = corrected(read_bundle(run.model), corrections, file, stores, weights, limits)
    write_bundle(bundle, run.model)
    assert bundle.corrections
    log.info(
        f"The model took in {count(len(corrections), 'caption')}, and now has {len(bundle.corrections.captions):,}."
    )

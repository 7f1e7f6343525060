"""Training from a store: which of its parts a recipe reads, and those that must first be added to it."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.core.versions import Document
from uncap.models.methods import Recipe
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision.registry import identify, kind_of, options_for
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, list_images
from uncap.pipelines.steps.choice import brings_encoder, encoder_for, recipe_for, roles_of, usual_matching
from uncap.pipelines.steps.corpora import TextFiles
from uncap.pipelines.steps.settings import Settings
from uncap.pipelines.stored.parts import open_parts, part_in
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


def recorded_images(store: Store, limits: Limits) -> list[ImageFile]:
    """A part's images, from where it found them. None if any is no longer there."""
    inside: dict[str, dict[str, ImageFile]] = {}
    images = []
    for name, source in store.sources().items() if kind_of(store.model).reads_images else ():
        try:
            if source not in inside:
                inside[source] = {image.id: image for image in list_images(Location.of(source), limits).images}
        except (ValueError, OSError) as error:
            log.debug(error)
            return []
        folders = name.split("/")
        endings = ("/".join(folders[start:]) for start in range(len(folders)))
        if (image := next(filter(None, map(inside[source].get, endings)), None)) is None:
            return []
        images.append(replace(image, id=name))
    return images


@dataclass(frozen=True)
class Plan:
    """models: those that the recipe reads. ids: the store's images. missing: what to run on `images` first."""

    recipe: Recipe
    store: Location | None
    models: Sequence[VisionIdentity]
    ids: Sequence[str] = ()
    missing: Sequence[VisionIdentity] = ()
    images: Sequence[ImageFile] = ()

    @classmethod
    def of(
        cls,
        store: Location | None,
        settings: Settings,
        files: TextFiles,
        older: Document | None,
        overwrite: bool = False,
        searched: Collection[str] = (),
    ) -> Plan:
        """`searched` are the settings that a sweep's own space names."""
        if store is None:
            recipe = recipe_for(settings, "embeddings", older, overwrite)
            if "terms" in recipe.needs or files.pairs:
                raise InputError(f"{'--pairs' if files.pairs else recipe.method} needs images. Give --store.")
            return cls(recipe, None, [encoder_for(settings, ())])

        def recipe_if(embeds: bool) -> Recipe:
            return recipe_for(settings, usual_matching(settings, files, embeds, searched), older, overwrite)

        held = open_parts(store)
        first, reachable = held[0], cache(lambda: recorded_images(held[0], settings.limits))
        recipe, detector = recipe_if(part_in(held, "encoder") is not None), part_in(held, "detector")
        if brings_encoder(first.model.name, first.model.weights) and (better := recipe_if(True)) != recipe:
            if not reachable():
                log.warning(f"{store} has no embeddings, and its images have moved. Matching by terms is less good.")
            recipe = better if reachable() else recipe

        def model_for(role: Role) -> VisionIdentity:
            if role == "encoder":
                return encoder_for(settings, held)
            return detector.model if detector else identify(settings.detector)

        models = list(map(model_for, roles_of(recipe)))
        missing = [model for model in models if not any(_is_whole(part, model, first) for part in held)]
        if missing and not reachable():
            if not any(part.model.same_as(missing[0]) for part in held):
                raise InputError(
                    f"{recipe.method} needs {missing[0]}, which {store} lacks, and its images are not where they were "
                    f"extracted from. Add that with uncap extract --images SRC --out {store} {options_for(missing[0])}."
                )
            missing = []
        return cls(recipe, store, models, first.ids, missing, reachable() if missing else ())


def _is_whole(part: Store, model: VisionIdentity, first: Store) -> bool:
    """A part that a stopped command began lacks images of the first."""
    return part.model.same_as(model) and not first.entries.keys() - part.entries.keys() - part.ledger.keys()

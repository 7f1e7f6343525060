"""What a command matches by, and which vision models and parts of a store that takes.

Only the method, `matching.by` and the vision models at hand decide it. No other setting does.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from uncap.models.core.errors import InputError
from uncap.models.core.versions import Document
from uncap.models.detected.detectors.owlvit import OwlVit
from uncap.models.matchers import RETIRED
from uncap.models.methods import Recipe, make_recipe, method_called, refuse_unread, without_unread
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision_models import identify, identify_encoder
from uncap.pipelines.settings import Settings
from uncap.pipelines.stored.identity import carried_over, changed_settings, kept_limits
from uncap.pipelines.stored.migrations import stored_recipe
from uncap.pipelines.stored.parts import part_in
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)


def brings_encoder(name: str, weights: str | None) -> bool:
    """Only the published OWL-ViT does so unasked. Another detector may have been chosen for having seen no caption."""
    return name == "owlvit" and weights in (None, OwlVit.default_weights)


def _named(settings: Settings, role: Role) -> list[str]:
    """The user's settings for that vision model."""
    return sorted(key for key in settings.given if key.startswith(f"{role}."))


def _may_use_encoder(recipe: Recipe) -> bool:
    """Whether the method works with an encoder and without: the default, and those that use voted concepts."""
    return method_called(recipe.method).by_terms is not None or recipe.build_pairing().retrieves == "terms"


def usual_matching(settings: Settings, has_encoder: bool) -> str:
    """`has_encoder` is whether one may be used without being named."""
    return "embeddings" if has_encoder or _named(settings, "encoder") else "terms"


def _recipe(settings: Settings, by: str, older: Document | None, overwrite: bool) -> Recipe:
    chosen = dict(settings.chosen)
    usual = {"matching.by": by} if _may_use_encoder(settings.recipe) else {}
    fresh = make_recipe(without_unread(usual | chosen))
    if older is None:
        return fresh
    if _named(settings, "encoder") and "embeddings" not in stored_recipe(older["settings"]).needs:
        chosen = usual | chosen  # That asks for another run than the older one.
    recipe = carried_over(older, chosen, fresh)
    return fresh if overwrite and changed_settings(older, recipe) else recipe


def _limits(settings: Settings, by: str, older: Document | None, overwrite: bool) -> Mapping[str, Any]:
    return kept_limits(older, settings.chosen, _recipe(settings, by, older, overwrite)) if older else {}


def recipe_for(settings: Settings, by: str, older: Document | None = None, overwrite: bool = False) -> Recipe:
    """`by` is the usual matching. `older` is the run or sweep in the same place, which goes on as it began.

    Even if it is overwritten, its limits on what the bundle holds stay until the user names them.
    """
    return _recipe(settings.choosing(_limits(settings, by, older, overwrite)), by, older, overwrite)


def checked_recipe(settings: Settings, by: str, older: Document | None = None, overwrite: bool = False) -> Recipe:
    """`recipe_for`, if it reads every setting that the user named. An older run goes on with those that it had."""
    recipe = recipe_for(settings, by, older, overwrite)
    if limits := _limits(settings, by, older, overwrite):
        kept = " ".join(key if isinstance(value, list) else f"{key}={value}" for key, value in limits.items())
        log.info(f"Keeping {kept} as before. To let the model hold more, name the setting again.")
    began_with = older["named"] if older and not changed_settings(older, recipe) else None
    if began_with is None and (asked := settings.chosen.get("matching.by")) in RETIRED:
        raise InputError(
            f"matching.by={asked} only continues a run or sweep that began with it, under the same settings. "
            "It captions no better than matching.by=embeddings, which needs no detector. Give that instead."
        )
    named = [key for key in settings.chosen if key in settings.given and key not in (began_with or ())]
    if not settings.recipe.reranking.expansion:  # Every method can be asked to keep no embedding of an image.
        named = [key for key in named if key != "reranking.expansion"]
    refuse_unread(recipe, named)
    if began_with is None and _named(settings, "encoder") and "embeddings" not in recipe.needs:
        raise InputError(f"{recipe.method} has no use for an encoder with matching.by=terms. Leave out --encoder.")
    if method_called(recipe.method).by_terms and recipe.matching.by == "terms" and "matching.by" not in settings.chosen:
        log.info("Matching by a detector's terms. A new run with --encoder or matching.by=embeddings captions better.")
    return recipe


def _usual_for_images(settings: Settings) -> str:
    return usual_matching(settings, brings_encoder(settings.detector.name, settings.detector.weights))


def recipe_for_images(settings: Settings, older: Document | None = None, overwrite: bool = False) -> Recipe:
    """For a command that extracts."""
    recipe = checked_recipe(settings, _usual_for_images(settings), older, overwrite)
    goes_on = older and not changed_settings(older, recipe)
    if (named := _named(settings, "detector")) and "terms" not in recipe.needs and not goes_on:
        what = "--detector" if "detector.name" in named else f"the setting {named[0]}"
        raise InputError(
            f"{recipe.method}, matching by {recipe.matching.by}, runs no detector. Leave out {what}, "
            "or choose a method that runs one, such as matching.by=terms or --method object-centric."
        )
    return recipe


def roles_of(recipe: Recipe) -> list[Role]:
    roles: dict[str, Role] = {"terms": "detector", "embeddings": "encoder"}
    return [role for need, role in roles.items() if need in recipe.needs]


def roles_to_extract(settings: Settings, for_method: bool) -> list[Role]:
    """Those that the settings' method needs. Unless the user asked for no more than that, also any that they name."""
    if for_method:
        return roles_of(recipe_for_images(settings))
    needed = roles_of(recipe_for(settings, _usual_for_images(settings)))
    roles: list[Role] = ["detector", "encoder"]
    return [role for role in roles if role in needed or _named(settings, role)]


def encoder_for(settings: Settings, held: Sequence[Store]) -> VisionIdentity:
    """The one that is named, or else the store's, or else the default. A copy of a part's weights is its model."""
    if settings.encoder.weights is None and (part := part_in(held, "encoder")):
        return part.model
    return identify_encoder(settings.encoder)


def models_for(
    roles: Collection[Role], settings: Settings, classes: Sequence[str], held: Sequence[Store]
) -> list[VisionIdentity]:
    return [
        identify(settings.detector, classes) if role == "detector" else encoder_for(settings, held) for role in roles
    ]

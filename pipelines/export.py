"""`uncap export`: a model to hand to others, without what is private to whoever trained it."""

import logging
import re
from dataclasses import replace
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.card import NOT_NAMED, REPEATS
from uncap.models.core.errors import InputError
from uncap.models.methods import Recipe
from uncap.models.vision.base import Features, VisionIdentity
from uncap.pipelines.caption.hub import is_hub_name
from uncap.pipelines.outputs.places import protect
from uncap.pipelines.progress import count
from uncap.pipelines.stored.bundles import find_bundle, is_export, read_bundle, write_bundle
from uncap.pipelines.stored.parts import Parts, held_parts
from uncap.pipelines.stored.runs import MANIFEST, Run
from uncap.pipelines.train.prepare import TrainingImages

log = logging.getLogger(__name__)

# What is not listed stays behind, so a fact that is added later leaks nothing.
_FACTS = ("last_epoch", "trained_sentences", "images", "pairs", "coverage", "training_coverage", "chosen")
_OF_A_REPOSITORY = re.compile(r"\..*|(?:README|LICEN[CS]E|NOTICE|CITATION).*", re.IGNORECASE)
_CALIBRATION_IMAGES = 256


def _placeless(model: VisionIdentity) -> VisionIdentity:
    """Only weights from the hub have a revision. The checksum still tells which others are the right ones."""
    local = model.weights and not model.revision
    return model.completed().model_copy(update={"weights": NOT_NAMED}) if local else model


def _settings(recipe: Recipe, with_sentences: bool) -> dict[str, Any]:
    """Two settings may be paths. One serves in training only."""
    settings: dict[str, Any] = {"reranking.expansion": 0, "corpus.encoder": ""}
    if not (recipe.decoding.translate and is_hub_name(recipe.decoding.translator)):
        settings["decoding.translator"] = type(recipe.decoding)().translator
    return settings if with_sentences else settings | {"reranking.sentences": 0}


def exported(bundle: Bundle, with_sentences: bool, images: list[Features]) -> Bundle:
    """`images` are some training images, on which its confidence is calibrated again."""
    facts = {name: bundle.facts[name] for name in _FACTS if name in bundle.facts}
    shared = replace(
        bundle if with_sentences else bundle.without_sentences(),
        recipe=bundle.recipe.with_settings(_settings(bundle.recipe, with_sentences)),
        facts=facts | {"exported": True},
        corrections=None,
        pairs=None,
        expansion=None,
    )
    if images:
        shared = shared.calibrated(images)
    elif len(shared.datastore) != len(bundle.datastore):  # Captions are then scored on another scale.
        shared = replace(shared, calibration=None)
    return replace(shared, vision={role: _placeless(model) for role, model in bundle.vision.items()})


def _training_images(bundle: Bundle, run: Run) -> list[Features]:
    """None where the model has left its run, or the store is gone."""
    config = run.config() if bundle.calibration else None
    if not config or config["key"] != bundle.facts.get("run") or "images" not in config["inputs"]:
        return []
    for place in (run.store, Location.of(config["inputs"]["images"]["source"])):
        same = [part for part in held_parts(place) if any(map(part.model.same_as, bundle.vision.values()))]
        if len(same) == len(bundle.vision):
            return TrainingImages.of(Parts.of(place, *same)).sample(_CALIBRATION_IMAGES)
    return []


def _check_place(out: Location, model: Location, bundle: Bundle) -> None:
    protect([model / MANIFEST], [out])
    if out.exists() and not out.is_folder():
        raise InputError(f"{out} is a file. Name a new or empty folder.")
    ours = {f"{part}.{kind}" for part in bundle.saved() for kind in ("json", "safetensors")}
    others = [name for name in out.children() if name not in ours and not _OF_A_REPOSITORY.fullmatch(name)]
    if others and not is_export(out):
        raise InputError(f"{out} holds {min(others)}, and is not an exported model. Name a new or empty folder.")
    (out / MANIFEST).check_writable()


def _costs(bundle: Bundle, shared: Bundle) -> list[str]:
    lines = []
    if len(shared.datastore):
        lines.append(f"It holds {count(len(shared.datastore), 'sentence')} of the corpus, word for word, as you asked.")
    elif len(bundle.datastore):
        lines.append(
            f"Left out: the text of {count(len(bundle.datastore), 'sentence')}. They chose among its captions, which "
            "will be less accurate, and fitted facts, keywords and lengths to your corpus. --with-sentences keeps them."
        )
    if bundle.expansion:
        lines.append("Left out: the training images' embeddings. They improved the captions of very like images.")
    if bundle.pairs:
        lines.append("Left out: the embeddings of the images of --pairs, and what they taught of single words.")
    if bundle.corrections:
        lines.append(
            f"Left out: {count(len(bundle.corrections.captions), 'correction')}. Their images get the model's own "
            "captions, and like images no longer learn from them."
        )
    if bundle.calibration and not shared.calibration:
        lines.append("Its confidence is not calibrated: that needs the run, and the store of its training images.")
    if blocked := shared.recipe.decoding.blocked:
        lines.append(f"It lists the {count(len(blocked), 'blocked word')}, so that it goes on avoiding them.")
    for role, model in shared.vision.items():
        if model.weights == NOT_NAMED:
            lines.append(f"It does not say where its {role} is. Hand that on too, to be named as {role}.weights=PLACE.")
    return lines


def export(model: Location, out: Location, with_sentences: bool) -> None:
    folder = find_bundle(model)
    bundle = read_bundle(folder)
    if bundle.captioner is None and not with_sentences:
        raise InputError(
            f"{model} answers with sentences of its corpus, and can do nothing without them. "
            "Add --with-sentences to hand them on, or train with the default method."
        )
    shared = exported(bundle, with_sentences, _training_images(bundle, Run(folder.parent)))
    _check_place(out, folder, shared)
    write_bundle(shared, out)
    log.info(f"The model in {out} holds no file name, path, correction or image embedding.")
    for line in (*_costs(bundle, shared), REPEATS):
        log.info(line)

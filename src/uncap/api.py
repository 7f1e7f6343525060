"""The Python API. Each function checks all of its input before any long work.

The stages are imported inside the functions, because importing torch takes seconds and `uncap --help` must not.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from uncap.arguments import as_settings, at, check_options, inputs_of, limits_of, maybe, model_place, training_settings
from uncap.options import (
    CaptionCommandOptions,
    CheckOptions,
    EvaluateOptions,
    ExtractOptions,
    FindOptions,
    FitOptions,
    Images,
    Place,
    Sentences,
    ServeOptions,
    SettingsOption,
    SweepOptions,
    TrainOptions,
    spelled_out,
)

if TYPE_CHECKING:
    from uncap.pipelines.caption.model import Model


@spelled_out
def extract(
    images: Place | None,
    out: Place,
    *,
    from_features: Place | None = None,
    attributes: Place | None = None,
    labels: Place | None = None,
    for_method: str | None = None,
    **options: Unpack[ExtractOptions],
) -> str:
    """Runs the vision models on the images that the store `out` lacks, or imports them. Returns the store's path."""
    from uncap.models.core.errors import InputError
    from uncap.pipelines.extract import stage
    from uncap.pipelines.extract.importing import import_features
    from uncap.pipelines.formats.features import read_labels
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.outputs.places import check_store
    from uncap.pipelines.settings import gather
    from uncap.pipelines.stored.parts import held_parts
    from uncap.pipelines.train.choice import models_for, roles_to_extract

    precision, sample, prune, classes = options["precision"], options["sample"], options["prune"], options["classes"]
    check_options(precision, sample=sample)
    sections, named = ("detector", "encoder", "limits", "cluster"), as_settings(options) | {"method": for_method}
    chosen = gather("extract", sections, maybe(options["config"]), options["settings"], named)
    if (images is None) == (from_features is None):
        raise InputError("say where the regions come from in one way: --images or --from-features.")
    if images is None:
        if prune or for_method or any(key.startswith(("detector.", "encoder.")) for key in chosen.given):
            raise InputError("--from-features runs no detector. Leave out --detector, --encoder, --for and --prune.")
        lists = (maybe(classes), maybe(attributes), maybe(labels))
        check_store(at(out), inputs_of(options, from_features, attributes))
        import_features(at(from_features or ""), *lists, at(out), chosen.limits, sample)
        return at(out).uri
    if attributes or labels:
        raise InputError(
            "--attributes and --labels describe imported features. Add --from-features, or leave them out."
        )
    listing, roles = list_images(at(images), chosen.limits), roles_to_extract(chosen, for_method is not None)
    models = models_for(roles, chosen, read_labels(maybe(classes), chosen.limits), held_parts(at(out)))
    check_store(at(out), inputs_of(options, chosen.detector.weights) + listing.files)
    with chosen.cluster.at(options["address"]) as cluster:
        stage.extract(
            listing, at(out), models, cluster, limits=chosen.limits, precision=precision, sample=sample, prune=prune
        )
    return at(out).uri


@spelled_out
def train(store: Images | None, sentences: Sentences | None, out: Place, **options: Unpack[TrainOptions]) -> str:
    """Trains a captioner in the run folder `out`, or continues to, and returns the path of its model.

    Without a store, it learns from the sentences alone. Given a list or a data set of images instead, it is `fit`.
    """
    if not isinstance(store, str | os.PathLike | None):
        return fit(store, sentences, out, **options)
    chosen, files = training_settings("train", (), sentences, options)

    from uncap import training
    from uncap.pipelines.stored.runs import Run

    job = training.Job(Run(at(out)), chosen, files, options, inputs_of(options, sentences, chosen.encoder.weights))
    return job.carry_out(lambda: job.train(maybe(store)), maybe(store))


@spelled_out
def fit(
    images: Images,
    sentences: Sentences | None,
    out: Place,
    *,
    store: Place | None = None,
    **options: Unpack[FitOptions],
) -> str:
    """`extract` and then `train`, on one cluster. Returns the path of the model.

    Without sentences or pairs, it learns from the descriptions that the images hold.
    """
    chosen, files = training_settings("fit", ("detector",), sentences, options)
    check_options(sample=options["sample"])

    from uncap import training
    from uncap.pipelines.stored.runs import Run

    inputs = inputs_of(options, sentences, chosen.detector.weights, chosen.encoder.weights)
    job = training.Job(Run(at(out)), chosen, files, options, inputs)
    return job.carry_out(lambda: job.fit(images, maybe(store) or job.run.store, options), maybe(store))


@spelled_out
def sweep(
    store: Place,
    sentences: Sentences | None,
    out: Place,
    *,
    trials: int = 16,
    space: Place | None = None,
    references: Place | None = None,
    corrections: Place | None = None,
    guess: bool = False,
    **options: Unpack[SweepOptions],
) -> str:
    """`uncap tune`: searches for better settings in the folder `out`, and returns the path of the best model."""
    chosen, files = training_settings("tune", ("sweep",), sentences, options)

    from uncap.cluster.claims import claimed
    from uncap.pipelines.outputs.places import check_sweep
    from uncap.tune.sweep import Sweep

    check_options(trials=trials)
    check_sweep(at(out), inputs_of(options, store, sentences, space, references, corrections, chosen.encoder.weights))
    planned = Sweep.of(at(out), at(store), files, chosen, maybe(space), maybe(references), maybe(corrections), guess)
    with claimed(planned.location), chosen.cluster.at(options["address"]) as cluster:
        return planned.run(cluster, trials, options["workers"], options["precision"]).uri


@spelled_out
def caption(
    model: Place | None,
    images: Images | None = None,
    *,
    sentences: Sentences | None = None,
    store: Place | None = None,
    **options: Unpack[CaptionCommandOptions],
) -> list[dict[str, Any]]:
    """Captions a source of images, a list of them, or a store. Returns COCO results, with their confidence.

    Without a model, each caption is the one of `sentences` that suits the image best. With only a `vocabulary`,
    it is keywords from that. With `into` or `add`, there is a result for each image and column that it did.
    Where rows of a table share an image and differ in a fact, each has a result, with its `facts`.
    """
    from uncap.captioning import each_result

    return list(each_result(model, images, sentences, store, options))


@spelled_out
def check(file: Place, **options: Unpack[CheckOptions]) -> dict[str, Any]:
    """How many of the unread captions are wrong, from the check that the review page saved.

    Gives `checked`, `wrong`, `unread` and `error_at_most`, the same for each of its `groups`, and a `summary` in words.
    With `max_error`, also the group that has `passed` and the one to check `next`, either of which may be None.
    """
    from uncap.pipelines.outputs.findings import findings
    from uncap.pipelines.stored.checks import Check

    return findings(Check.read(at(file), limits_of({"encoding": None, **options})), options["max_error"])


@spelled_out
def find(
    store: Place, query: Any, *, top: int = 20, html: Place | None = None, **options: Unpack[FindOptions]
) -> list[dict[str, Any]]:
    """The images of a store that fit a text or a picture best, best first: each with its id and score.

    The store stays loaded for the next call.
    """
    from uncap.pipelines.find.stage import find_images
    from uncap.pipelines.settings import gather

    check_options(options["precision"], top=top)
    chosen = gather("find", ("encoder", "limits"), None, options["settings"], as_settings(options))
    return find_images(at(store), query, top, maybe(html), chosen, options["precision"])


@spelled_out
def retract(images: Place, *, reviewed: bool = False, **options: Unpack[SettingsOption]) -> int:
    """Takes what uncap wrote out of the images' XMP files, and out of copies that it made. Returns how many files."""
    from uncap.pipelines.outputs.copies import retract_from

    return retract_from(at(images), reviewed, limits_of({"encoding": None, **options}))


@spelled_out
def evaluate(
    captions: Place,
    references: Place,
    *,
    language: str = "en",
    metrics: Sequence[str] = (),
    instances: Place | None = None,
    synonyms: Place | None = None,
    sentences: Place | None = None,
    against: Place | None = None,
    html: Place | None = None,
    images: Place | None = None,
    **options: Unpack[EvaluateOptions],
) -> dict[str, float]:
    """Scores captions as pycocoevalcap does, under its names and as fractions."""
    from uncap.models.core.errors import InputError
    from uncap.pipelines.evaluate import stage
    from uncap.pipelines.formats.sources import Listing, list_images
    from uncap.pipelines.outputs.places import check_page, protect

    if html is None and images is not None:
        raise InputError("--images only changes the page. Add --html FILE.")
    limits = limits_of(options)
    listing = Listing() if images is None else list_images(at(images), limits)
    if html is not None:
        read = inputs_of(options, captions, references, instances, synonyms, sentences, against)
        protect(read + listing.files, [at(html)])
        check_page(at(html))
    wanted = stage.read_references(at(references), limits, options["column"], options["split"], language)
    extras = stage.Extras.read(wanted, maybe(instances), maybe(synonyms), maybe(sentences), metrics, limits)
    scored = [stage.evaluate(at(file), wanted, limits) for file in (captions, against) if file is not None]
    figures = stage.figures(scored, wanted, extras)
    if html is not None:
        from uncap.pipelines.evaluate.comparison import comparison

        at(html).write(comparison(scored, wanted, listing, limits))
    return figures


@spelled_out
def deploy(
    model: Place | Mapping[str, Place],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    keys_file: Place | None = None,
    allow_anyone: bool = False,
    **options: Unpack[ServeOptions],
) -> None:
    """`uncap serve`: serves a model, or several by name, over HTTP until the process is told to stop."""
    from uncap.pipelines.caption.hub import is_hub_name
    from uncap.serve.running import serve_until_stopped

    check_options(options["precision"])
    models = dict(model) if isinstance(model, Mapping) else {"default": model}
    arguments = {
        "models": {name: place if is_hub_name(place) else at(place).address for name, place in models.items()},
        "keys_file": None if keys_file is None else at(keys_file).address,
        "allow_anyone": allow_anyone,
        "precision": options["precision"],
    }
    serve_until_stopped(arguments, options["settings"] or {}, host, port, options["address"])


def export(model: Place, out: Place, *, with_sentences: bool = False) -> str:
    """Writes a copy of a model to hand to others into the folder `out`, and returns its path.

    It holds no file name, path, correction or image embedding, and no sentence of the corpus unless `with_sentences`.
    """
    from uncap.pipelines import export as stage

    stage.export(model_place(model), at(out), with_sentences)
    return at(out).uri


def load(path: Place, *, precision: str = "auto", weights: Place | None = None, encoder: Place | None = None) -> Model:
    """Opens a model bundle, from a folder or by its name on the hub, for `.caption(images)`. It needs no Ray.

    `weights` is a local copy of its detector's, and `encoder` of its encoder's.
    """
    from uncap.pipelines.caption.model import Model
    from uncap.pipelines.stored.bundles import read_bundle, vision_of

    bundle = read_bundle(model_place(path))
    copies = (None if place is None else os.fspath(place) for place in (weights, encoder))
    return Model(bundle, vision_of(bundle, dict(zip(("detector", "encoder"), copies, strict=True))), precision)

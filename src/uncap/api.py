"""The Python API. Each function checks all of its input before any long work.

The stages are imported inside the functions, because importing torch takes seconds and `uncap --help` must not.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from uncap.arguments import as_settings, at, blocking, check_options, inputs_of, limits_of, maybe, training_settings
from uncap.models.core.options import only
from uncap.models.decoding.options import CaptionOptions
from uncap.options import (
    CaptionCommandOptions,
    EvaluateOptions,
    ExtractOptions,
    FitOptions,
    Place,
    ServeOptions,
    SweepOptions,
    TrainOptions,
    spelled_out,
)

if TYPE_CHECKING:
    from uncap.pipelines.steps.model import Model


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
    from uncap.pipelines import extract as stage
    from uncap.pipelines.formats.features import read_labels
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.importing import import_features
    from uncap.pipelines.outputs.places import check_store
    from uncap.pipelines.steps.choice import models_for, roles_to_extract
    from uncap.pipelines.steps.settings import gather
    from uncap.pipelines.stored.parts import held_parts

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
def train(store: Place | None, sentences: Place | None, out: Place, **options: Unpack[TrainOptions]) -> str:
    """Trains a captioner in the run folder `out`, or continues to, and returns the path of its model.

    Without a store, it learns from the sentences alone.
    """
    chosen, files = training_settings("train", (), sentences, options)

    from uncap.cluster.claims import claimed
    from uncap.pipelines import train as stage
    from uncap.pipelines.outputs.places import check_run
    from uncap.pipelines.steps.corpora import read_corpus
    from uncap.pipelines.steps.plan import Plan
    from uncap.pipelines.stored.runs import Run

    run, overwrite = Run(at(out)), options["overwrite"]
    plan = Plan.of(maybe(store), chosen, files, run.config(), overwrite)
    text = read_corpus(files, plan.recipe, chosen.limits)
    stage.check_ids(text, plan.ids)
    run.check(plan.recipe, text.inputs(), overwrite, plan.store)
    check_run(run, plan.recipe, overwrite, inputs_of(options, store, sentences, chosen.encoder.weights))
    with claimed(run.location), chosen.cluster.at(options["address"]) as cluster:
        images = stage.training_images(plan, cluster, chosen.limits)
        stage.train(images, text, plan.recipe, chosen.chosen, run, cluster, options["workers"], overwrite)
    return run.model.uri


@spelled_out
def fit(
    images: Place, sentences: Place | None, out: Place, *, store: Place | None = None, **options: Unpack[FitOptions]
) -> str:
    """`extract` and then `train`, on one cluster. Returns the path of the model."""
    chosen, files = training_settings("fit", ("detector",), sentences, options)

    from uncap.cluster.claims import claimed
    from uncap.cluster.preflight import check_nodes
    from uncap.models.core.errors import InputError
    from uncap.pipelines import extract as extraction
    from uncap.pipelines import train as training
    from uncap.pipelines.formats.features import read_labels
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.outputs.places import check_run, check_store
    from uncap.pipelines.steps.choice import models_for, recipe_for_images, roles_of
    from uncap.pipelines.steps.corpora import read_corpus
    from uncap.pipelines.steps.prepare import TrainingImages
    from uncap.pipelines.stored.parts import held_parts, place_for
    from uncap.pipelines.stored.runs import Run

    precision, sample, workers, overwrite = (
        options["precision"],
        options["sample"],
        options["workers"],
        options["overwrite"],
    )
    check_options(precision, sample=sample)
    run, limits = Run(at(out)), chosen.limits
    place = maybe(store) or run.store
    if place == run.location:
        raise InputError(f"--store and --out are both {place}. Leave out --store to keep the regions in the run.")
    recipe = recipe_for_images(chosen, files, run.config(), overwrite)
    listing = list_images(at(images), limits)
    text = read_corpus(files, recipe, limits)
    training.check_ids(text, [image.id for image in listing.images])
    run.check(recipe, text.inputs(), overwrite, place)
    models = models_for(roles_of(recipe), chosen, read_labels(maybe(options["classes"]), limits), held_parts(place))
    for model in models:
        place_for(place, model)
    inputs = inputs_of(options, sentences, chosen.detector.weights, chosen.encoder.weights) + listing.files
    check_store(place, inputs)
    check_run(run, recipe, overwrite, [place, *inputs])
    with claimed(run.location), chosen.cluster.at(options["address"]) as cluster:
        if workers is not None:
            training.plan_workers(cluster, workers)
        check_nodes(cluster, writes=[run.location])
        parts = extraction.extract(
            listing, place, models, cluster, limits=limits, precision=precision, sample=sample, prune=options["prune"]
        )
        training.train(TrainingImages.of(parts), text, recipe, chosen.chosen, run, cluster, workers, overwrite)
    return run.model.uri


@spelled_out
def sweep(
    store: Place,
    sentences: Place | None,
    out: Place,
    *,
    trials: int = 16,
    space: Place | None = None,
    references: Place | None = None,
    **options: Unpack[SweepOptions],
) -> str:
    """`uncap tune`: searches for better settings in the folder `out`, and returns the path of the best model."""
    chosen, files = training_settings("tune", ("sweep",), sentences, options)

    from uncap.cluster.claims import claimed
    from uncap.pipelines.outputs.places import check_sweep
    from uncap.tune.sweep import Sweep

    check_options(trials=trials)
    check_sweep(at(out), inputs_of(options, store, sentences, space, references, chosen.encoder.weights))
    planned = Sweep.of(at(out), at(store), files, chosen, maybe(space), maybe(references))
    with claimed(planned.location), chosen.cluster.at(options["address"]) as cluster:
        return planned.run(cluster, trials, options["workers"]).uri


@spelled_out
def caption(
    model: Place | None,
    images: Place | Sequence[Place] | None = None,
    *,
    sentences: Place | None = None,
    store: Place | None = None,
    out: Place | None = None,
    sidecars: bool = False,
    overwrite: bool = False,
    html: Place | None = None,
    **options: Unpack[CaptionCommandOptions],
) -> list[dict[str, Any]]:
    """Captions a source of images, a list of image files, or a store. Returns COCO results, with their confidence.

    Without a model, each caption is the one of `sentences` that suits the image best.
    """
    from uncap.models.core.errors import InputError
    from uncap.pipelines import caption as stage
    from uncap.pipelines.formats.captions import results
    from uncap.pipelines.outputs.captions import Outputs
    from uncap.pipelines.steps.corpora import TextFiles, read_corpus
    from uncap.pipelines.steps.settings import gather
    from uncap.pipelines.stored.store import Store

    precision, block, named = options["precision"], options["block"], as_settings(options)
    check_options(precision, beams=options["beams"], max_words=options["max_words"])
    if (model is None) == (sentences is None):
        raise InputError("say what to caption with in one way: --model BUNDLE, or --sentences FILE for no training.")
    if model is None:
        sections = ("corpus", "matching", "decoding", "reranking", "encoder", "limits", "cluster")
        chosen = blocking(
            gather("captioning", sections, None, options["settings"], named | {"method": "retrieval"}), block
        )
        limits, cluster = chosen.limits, chosen.cluster.at(options["address"])
    else:
        given = {key: value for key, value in named.items() if value is not None} | dict(options["settings"] or {})
        captioning = stage.Captioning.of(at(model), given, precision, maybe(block))
        limits, cluster = captioning.limits, captioning.cluster.at(options["address"])
    subject = stage.find_subject(images, maybe(store), limits)
    shown = subject if isinstance(subject, stage.Listing) else Store.open(subject)
    outputs = Outputs(shown, maybe(out), sidecars, overwrite, maybe(html), limits, inputs_of(options, sentences))
    with cluster:
        if model is None:
            files = TextFiles(maybe(sentences), column=options["column"], split=options["split"])
            text = read_corpus(files, chosen.recipe, limits)
            captioning = stage.Captioning.untrained(text, chosen, subject, precision, cluster)
        asked = replace(captioning, decoding=captioning.decoding.asked(only(CaptionOptions, options)))
        with stage.captioned(asked, subject, outputs.out, cluster) as captions:
            outputs.write(captions)
    return [row | {"confidence": one.confidence} for row, one in zip(results(captions), captions.values(), strict=True)]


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
    from uncap.pipelines import evaluate as stage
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
        from uncap.pipelines.pages.comparison import comparison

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
    from uncap.serve.running import serve_until_stopped

    check_options(options["precision"])
    models = dict(model) if isinstance(model, Mapping) else {"default": model}
    arguments = {
        "models": {name: at(place).address for name, place in models.items()},
        "keys_file": None if keys_file is None else at(keys_file).address,
        "allow_anyone": allow_anyone,
        "precision": options["precision"],
    }
    serve_until_stopped(arguments, options["settings"] or {}, host, port, options["address"])


def load(path: Place, *, precision: str = "auto", weights: Place | None = None, encoder: Place | None = None) -> Model:
    """Opens a model bundle for `.caption(images)`, without Ray.

    `weights` is a local copy of its detector's, and `encoder` of its encoder's.
    """
    from uncap.pipelines.steps.model import Model
    from uncap.pipelines.stored.bundles import read_bundle, vision_of

    bundle = read_bundle(at(path))
    copies = (None if place is None else os.fspath(place) for place in (weights, encoder))
    return Model(bundle, vision_of(bundle, dict(zip(("detector", "encoder"), copies, strict=True))), precision)

"""The Python API. Each function checks all of its input before any long work.

The stages are imported inside the functions, because importing torch takes seconds and `uncap --help` must not.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from uncap.arguments import Place, Settings, at, check_options, maybe, training_settings

if TYPE_CHECKING:
    from uncap.pipelines.steps.model import Model


def extract(
    images: Place | None,
    out: Place,
    *,
    from_features: Place | None = None,
    attributes: Place | None = None,
    labels: Place | None = None,
    detector: str | None = None,
    classes: Place | None = None,
    sample: int | None = None,
    prune: bool = False,
    precision: str = "auto",
    config: Place | None = None,
    settings: Settings | None = None,
    address: str | None = None,
) -> str:
    """Detects the objects in the images that the store `out` lacks, or imports them. Returns the store's path."""
    from uncap.models.core.errors import InputError
    from uncap.models.vision.registry import identify
    from uncap.pipelines import extract as stage
    from uncap.pipelines.formats.features import read_labels
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.importing import import_features
    from uncap.pipelines.steps.settings import gather

    check_options(precision, sample=sample)
    chosen = gather("extract", ("detector", "limits", "cluster"), maybe(config), settings, {"detector.name": detector})
    if (images is None) == (from_features is None):
        raise InputError("say where the regions come from in one way: --images or --from-features.")
    if images is None:
        if detector or prune or any(key.startswith("detector.") for key in chosen.given):
            raise InputError("--from-features runs no detector. Leave out --detector, its settings and --prune.")
        lists = (maybe(classes), maybe(attributes), maybe(labels))
        import_features(at(from_features or ""), *lists, at(out), chosen.limits, sample)
        return at(out).uri
    if attributes or labels:
        raise InputError(
            "--attributes and --labels describe imported features. Add --from-features, or leave them out."
        )
    listing, identity = (
        list_images(at(images), chosen.limits),
        identify(chosen.detector, read_labels(maybe(classes), chosen.limits)),
    )
    with chosen.cluster.at(address) as cluster:
        stage.extract(
            listing, at(out), identity, cluster, limits=chosen.limits, precision=precision, sample=sample, prune=prune
        )
    return at(out).uri


def train(
    store: Place,
    sentences: Place | None,
    out: Place,
    *,
    method: str | None = None,
    preset: str | None = None,
    language: str | None = None,
    dictionary: Place | None = None,
    terms: Place | None = None,
    pairs: Place | None = None,
    relationships: Place | None = None,
    labels: Place | None = None,
    block: Place | None = None,
    column: str | None = None,
    split: str | None = None,
    exclude: Place | None = None,
    workers: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    config: Place | None = None,
    settings: Settings | None = None,
    address: str | None = None,
) -> str:
    """Trains a captioner in the run folder `out`, or continues to, and returns the path of its model."""
    chosen, files = training_settings("train", (), locals())

    from uncap.cluster.claims import claimed
    from uncap.pipelines import train as stage
    from uncap.pipelines.steps.corpora import read_corpus
    from uncap.pipelines.stored.runs import Run
    from uncap.pipelines.stored.store import Store

    regions, run = Store.open(at(store)), Run(at(out))
    text = read_corpus(files, chosen.recipe, chosen.limits)
    stage.check_ids(text, regions.ids)
    run.check(chosen.recipe, text.inputs(), overwrite, regions.location)
    with claimed(run.location), chosen.cluster.at(address) as cluster:
        stage.train(regions, text, chosen.recipe, run, cluster, workers, overwrite)
    return run.model.uri


def fit(
    images: Place,
    sentences: Place | None,
    out: Place,
    *,
    store: Place | None = None,
    detector: str | None = None,
    classes: Place | None = None,
    sample: int | None = None,
    prune: bool = False,
    precision: str = "auto",
    method: str | None = None,
    preset: str | None = None,
    language: str | None = None,
    dictionary: Place | None = None,
    terms: Place | None = None,
    pairs: Place | None = None,
    relationships: Place | None = None,
    labels: Place | None = None,
    block: Place | None = None,
    column: str | None = None,
    split: str | None = None,
    exclude: Place | None = None,
    workers: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    config: Place | None = None,
    settings: Settings | None = None,
    address: str | None = None,
) -> str:
    """`extract` and then `train`, on one cluster. Returns the path of the model."""
    chosen, files = training_settings("fit", ("detector",), locals())

    from uncap.cluster.claims import claimed
    from uncap.cluster.preflight import check_nodes
    from uncap.models.core.errors import InputError
    from uncap.models.vision.registry import identify
    from uncap.pipelines import extract as extraction
    from uncap.pipelines import train as training
    from uncap.pipelines.formats.features import read_labels
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.steps.corpora import read_corpus
    from uncap.pipelines.stored.runs import Run

    check_options(precision, sample=sample)
    run, recipe, limits = Run(at(out)), chosen.recipe, chosen.limits
    place = maybe(store) or run.store
    if place == run.location:
        raise InputError(f"--store and --out are both {place}. Leave out --store to keep the regions in the run.")
    listing, text = list_images(at(images), limits), read_corpus(files, recipe, limits)
    training.check_ids(text, [image.id for image in listing.images])
    run.check(recipe, text.inputs(), overwrite, place)
    identity = identify(chosen.detector, read_labels(maybe(classes), chosen.limits))
    extraction.check_place(place, identity)
    with claimed(run.location), chosen.cluster.at(address) as cluster:
        if workers is not None:
            training.plan_workers(cluster, workers)
        check_nodes(cluster, writes=[run.location])
        regions = extraction.extract(
            listing, place, identity, cluster, limits=limits, precision=precision, sample=sample, prune=prune
        )
        training.train(regions, text, recipe, run, cluster, workers, overwrite)
    return run.model.uri


def sweep(
    store: Place,
    sentences: Place | None,
    out: Place,
    *,
    trials: int = 16,
    space: Place | None = None,
    references: Place | None = None,
    method: str | None = None,
    preset: str | None = None,
    language: str | None = None,
    dictionary: Place | None = None,
    terms: Place | None = None,
    pairs: Place | None = None,
    relationships: Place | None = None,
    labels: Place | None = None,
    block: Place | None = None,
    column: str | None = None,
    split: str | None = None,
    exclude: Place | None = None,
    workers: int | None = None,
    seed: int | None = None,
    config: Place | None = None,
    settings: Settings | None = None,
    address: str | None = None,
) -> str:
    """`uncap tune`: searches for better settings in the folder `out`, and returns the path of the best model."""
    chosen, files = training_settings("tune", ("sweep",), locals())

    from uncap.cluster.claims import claimed
    from uncap.pipelines.stored.store import Store
    from uncap.tune.sweep import Sweep

    check_options(trials=trials)
    planned = Sweep.plan(at(out), Store.open(at(store)), files, chosen, maybe(space), maybe(references))
    with claimed(planned.location), chosen.cluster.at(address) as cluster:
        return planned.run(cluster, trials, workers).uri


def caption(
    model: Place,
    images: Place | Sequence[Place] | None = None,
    *,
    store: Place | None = None,
    out: Place | None = None,
    sidecars: bool = False,
    overwrite: bool = False,
    html: Place | None = None,
    block: Place | None = None,
    precision: str = "auto",
    settings: Settings | None = None,
    address: str | None = None,
) -> list[dict[str, Any]]:
    """Captions a source of images, a list of image files, or a store. Returns COCO results."""
    from uncap.pipelines import caption as stage
    from uncap.pipelines.formats.captions import results
    from uncap.pipelines.outputs.captions import Outputs

    check_options(precision)
    captioning = stage.Captioning.of(at(model), settings, precision, maybe(block))
    subject = stage.find_subject(images, maybe(store), captioning)
    outputs = Outputs(subject, maybe(out), sidecars, overwrite, maybe(html), captioning.limits)
    with (
        captioning.cluster.at(address) as cluster,
        stage.captioned(captioning, subject, outputs.out, cluster) as captions,
    ):
        outputs.write(captions)
    return results(captions)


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
    column: str | None = None,
    split: str | None = None,
    html: Place | None = None,
    images: Place | None = None,
    settings: Settings | None = None,
) -> dict[str, float]:
    """Scores captions as pycocoevalcap does, under its names and as fractions."""
    from uncap.models.core.errors import InputError
    from uncap.pipelines import evaluate as stage
    from uncap.pipelines.formats.limits import limits_from
    from uncap.pipelines.formats.sources import Listing, list_images

    limits = limits_from(settings or {})
    if html is not None:
        at(html).check_writable()
    elif images is not None:
        raise InputError("--images only changes the page. Add --html FILE.")
    listing = Listing() if images is None else list_images(at(images), limits)
    wanted = stage.read_references(at(references), limits, column, split, language)
    extras = stage.Extras.read(wanted, maybe(instances), maybe(synonyms), maybe(sentences), metrics, limits)
    scored = [stage.evaluate(at(file), wanted, limits) for file in (captions, against) if file is not None]
    figures = stage.figures(scored, wanted, extras)
    if html is not None:
        from uncap.pipelines.pages.comparison import comparison

        at(html).write(comparison(scored, wanted, listing, limits))
    return figures


def deploy(
    model: Place | Mapping[str, Place],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    keys_file: Place | None = None,
    allow_anyone: bool = False,
    precision: str = "auto",
    settings: Settings | None = None,
    address: str | None = None,
) -> None:
    """`uncap serve`: serves a model, or several by name, over HTTP until the process is told to stop."""
    from uncap.serve.running import serve_until_stopped

    check_options(precision)
    models = dict(model) if isinstance(model, Mapping) else {"default": model}
    arguments = {
        "models": {name: at(place).address for name, place in models.items()},
        "keys_file": None if keys_file is None else at(keys_file).address,
        "allow_anyone": allow_anyone,
        "precision": precision,
    }
    serve_until_stopped(arguments, settings or {}, host, port, address)


def load(path: Place, *, precision: str = "auto", weights: Place | None = None) -> Model:
    """Opens a model bundle for `.caption(images)`, without Ray. `weights` is a local copy of its detector's."""
    from uncap.pipelines.steps.model import Model
    from uncap.pipelines.stored.bundles import detector_of, read_bundle

    bundle = read_bundle(at(path))
    return Model(bundle, detector_of(bundle, None if weights is None else os.fspath(weights)), precision)

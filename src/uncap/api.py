"""The Python API. Each function checks all of its input before any long work.

The stages are imported inside the functions, because importing torch takes seconds and `uncap --help` must not.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uncap.cluster.storage import Location
    from uncap.pipelines.bundles import Model

Place = str | os.PathLike[str]
Settings = Mapping[str, Any]


def _at(place: Place) -> Location:
    from uncap.cluster.storage import Location

    return Location.of(place)


def _maybe(place: Place | None) -> Location | None:
    return None if place is None else _at(place)


def _check_options(precision: str = "auto", **counts: int | None) -> None:
    from uncap.models.devices import check_precision
    from uncap.models.errors import InputError

    check_precision(precision)
    for name, value in counts.items():
        if value is not None and value < 1:
            raise InputError(f"--{name} is {value}. Give a number from 1 up.")


def extract(
    images: Place,
    out: Place,
    *,
    detector: str | None = None,
    sample: int | None = None,
    prune: bool = False,
    precision: str = "auto",
    config: Place | None = None,
    settings: Settings | None = None,
    address: str | None = None,
) -> str:
    """Detects the objects in the images that the store `out` lacks, and returns the store's path."""
    from uncap.cluster.connection import Cluster
    from uncap.models.detectors import identify
    from uncap.pipelines import extract as stage
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.settings import gather

    _check_options(precision, sample=sample)
    chosen = gather("extract", ("detector", "limits"), _maybe(config), settings, {"detector.name": detector})
    listing = list_images(_at(images), chosen.limits)
    with Cluster(address) as cluster:
        stage.extract(
            listing,
            _at(out),
            identify(chosen.detector),
            cluster,
            limits=chosen.limits,
            precision=precision,
            sample=sample,
            prune=prune,
        )
    return _at(out).uri


def train(
    store: Place,
    sentences: Place,
    out: Place,
    *,
    method: str | None = None,
    preset: str | None = None,
    terms: Place | None = None,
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
    from uncap.cluster.connection import Cluster
    from uncap.pipelines import train as stage
    from uncap.pipelines.corpora import read_corpus
    from uncap.pipelines.runs import Run
    from uncap.pipelines.settings import TRAINING_SECTIONS, gather
    from uncap.pipelines.store import Store

    _check_options(workers=workers)
    options = {"method": method, "seed": seed}
    chosen = gather("train", (*TRAINING_SECTIONS, "limits"), _maybe(config), settings, options, preset)
    regions, run, recipe = Store.open(_at(store)), Run(_at(out)), chosen.recipe
    text = read_corpus(
        _at(sentences),
        recipe,
        chosen.limits,
        terms=_maybe(terms),
        column=column,
        split=split,
        exclude=_maybe(exclude),
    )
    run.check(recipe, text.inputs(), overwrite, regions.location)
    with run.location.claimed(), Cluster(address) as cluster:
        stage.train(regions, text, recipe, run, cluster, workers, overwrite)
    return run.model.uri


def fit(
    images: Place,
    sentences: Place,
    out: Place,
    *,
    store: Place | None = None,
    detector: str | None = None,
    sample: int | None = None,
    prune: bool = False,
    precision: str = "auto",
    method: str | None = None,
    preset: str | None = None,
    terms: Place | None = None,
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
    from uncap.cluster.connection import Cluster
    from uncap.models.detectors import identify
    from uncap.models.errors import InputError
    from uncap.pipelines import extract as extraction
    from uncap.pipelines import train as training
    from uncap.pipelines.corpora import read_corpus
    from uncap.pipelines.formats.sources import list_images
    from uncap.pipelines.runs import Run
    from uncap.pipelines.settings import TRAINING_SECTIONS, gather

    _check_options(precision, sample=sample, workers=workers)
    options = {"method": method, "seed": seed, "detector.name": detector}
    chosen = gather("fit", (*TRAINING_SECTIONS, "detector", "limits"), _maybe(config), settings, options, preset)
    run, recipe, limits = Run(_at(out)), chosen.recipe, chosen.limits
    place = _maybe(store) or run.store
    if place == run.location:
        raise InputError(f"--store and --out are both {place}. Leave out --store to keep the regions in the run.")
    listing = list_images(_at(images), limits)
    text = read_corpus(
        _at(sentences),
        recipe,
        limits,
        terms=_maybe(terms),
        column=column,
        split=split,
        exclude=_maybe(exclude),
    )
    run.check(recipe, text.inputs(), overwrite, place)
    identity = identify(chosen.detector)
    extraction.check_place(place, identity)
    with run.location.claimed(), Cluster(address) as cluster:
        if workers is not None:
            training.plan_workers(cluster, workers)
        regions = extraction.extract(
            listing, place, identity, cluster, limits=limits, precision=precision, sample=sample, prune=prune
        )
        training.train(regions, text, recipe, run, cluster, workers, overwrite)
    return run.model.uri


def caption(
    model: Place,
    images: Place | Sequence[Place] | None = None,
    *,
    store: Place | None = None,
    out: Place | None = None,
    sidecars: bool = False,
    overwrite: bool = False,
    html: Place | None = None,
    precision: str = "auto",
    settings: Settings | None = None,
    address: str | None = None,
) -> list[dict[str, Any]]:
    """Captions a source of images, a list of image files, or a store. Returns COCO results."""
    from uncap.cluster.connection import Cluster
    from uncap.pipelines import caption as stage
    from uncap.pipelines.formats.captions import results
    from uncap.pipelines.outputs import Outputs

    _check_options(precision)
    captioning = stage.Captioning.of(_at(model), settings, precision)
    subject = stage.find_subject(images, _maybe(store), captioning)
    outputs = Outputs(subject, _maybe(out), sidecars, overwrite, _maybe(html), captioning.limits)
    with Cluster(address) as cluster, stage.captioned(captioning, subject, outputs.out, cluster) as captions:
        outputs.write(captions)
    return results(captions)


def evaluate(
    captions: Place,
    references: Place,
    *,
    column: str | None = None,
    split: str | None = None,
    html: Place | None = None,
    images: Place | None = None,
    against: Place | None = None,
    settings: Settings | None = None,
) -> dict[str, float]:
    """Scores captions as pycocoevalcap does, under its names and as fractions."""
    from uncap.models.errors import InputError
    from uncap.pipelines import evaluate as stage
    from uncap.pipelines.formats.limits import limits_from
    from uncap.pipelines.formats.sources import Listing, list_images

    limits = limits_from(settings or {})
    if html is not None:
        _at(html).check_writable()
    elif images is not None or against is not None:
        raise InputError("--images and --against only change the page. Add --html FILE.")
    listing = Listing() if images is None else list_images(_at(images), limits)
    wanted = stage.read_references(_at(references), limits, column, split)
    scored = [stage.evaluate(_at(file), wanted, limits) for file in (captions, against) if file is not None]
    if html is not None:
        from uncap.pipelines.pages.comparison import comparison

        _at(html).write(comparison(scored, wanted, listing, limits))
    return scored[0].scores.overall


def load(path: Place, *, precision: str = "auto", weights: Place | None = None) -> Model:
    """Opens a model bundle for `.caption(images)`, without Ray. `weights` is a local copy of its detector's."""
    from uncap.pipelines.bundles import Model, detector_of, read_bundle

    bundle = read_bundle(_at(path))
    return Model(bundle, detector_of(bundle, None if weights is None else os.fspath(weights)), precision)

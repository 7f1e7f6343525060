"""Training: from a store and a corpus to a run folder with a bundle, on Ray Train."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import psutil
import torch

from uncap.cluster.claims import claimed
from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import Workers, nodes_of, training_workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.threads import at_once
from uncap.models.detected.classifier import folded
from uncap.models.detected.scoring import Scorer
from uncap.models.matching.base import Embeddings
from uncap.models.methods import Recipe
from uncap.models.training.examples import Examples
from uncap.models.vision_models import kind_of
from uncap.pipelines.extract.stage import bring_up_to_date
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.terms import write_terms
from uncap.pipelines.progress import count
from uncap.pipelines.review.publish import history_of, is_behind, publish
from uncap.pipelines.stored.bundles import read_bundle
from uncap.pipelines.stored.parts import Parts, open_or_create
from uncap.pipelines.stored.runs import REPORT, TERMS, Run
from uncap.pipelines.stored.store import Store
from uncap.pipelines.train.blind_spots import blind_spots
from uncap.pipelines.train.classifier import ClassifierTask, ConceptClassifier, labels_by_place
from uncap.pipelines.train.corpora import Text
from uncap.pipelines.train.ground import ground
from uncap.pipelines.train.jobs import History, TrainingJob
from uncap.pipelines.train.plan import Plan
from uncap.pipelines.train.prepare import Prepared, TrainingImages, embed
from uncap.pipelines.train.report import report
from uncap.pipelines.train.survey import StoreSurvey
from uncap.pipelines.train.verdict import mostly_declined

log = logging.getLogger(__name__)

_GROUNDING, _EXTRACTOR = "grounding.safetensors", "extractor"
_REPORTED_IMAGES = 256
_IMPORTED_REGIONS = 100  # An imported store states no limit. This is the bottom-up detector's.


def check_ids(text: Text, ids: Sequence[str]) -> None:
    """Refuses pairs and labels that are about none of these images."""
    text.partners(ids)
    if text.labels:
        labels_by_place(text.labels, ids)


def training_images(plan: Plan, cluster: Cluster, limits: Limits, precision: str = "auto") -> TrainingImages:
    """Adds to the store what the plan found missing."""
    if plan.store is None:
        return TrainingImages({kind_of(model).role: model for model in plan.models}, precision=precision)
    if plan.missing:
        with claimed(plan.store):
            for model in plan.missing:
                bring_up_to_date(
                    open_or_create(plan.store, model), plan.images, plan.images, cluster, limits, precision
                )
    parts = Parts.of(plan.store, *(open_or_create(plan.store, model) for model in plan.models))
    return replace(TrainingImages.of(parts), precision=precision)


def train_classifier(
    store: Store,
    ids: Sequence[str],
    text: Text,
    recipe: Recipe,
    folder: Location,
    cluster: Cluster,
    workers: int | None,
) -> ConceptClassifier | None:
    """On Ray Train, if there are labels."""
    if text.labels is None:
        return None
    task = ClassifierTask.of(text.labels, ids, recipe, store.model.regions or _IMPORTED_REGIONS)
    job, unused = TrainingJob(folder, task, task.config), Scorer(store.model.name, torch.empty(0, 0))
    examples = job.examples(lambda bank: task.examples(StoreSurvey(store, ids, unused, cluster, bank)))
    planned = plan_workers(cluster, workers)
    return ConceptClassifier(task.labels, folded(job.run(examples, cluster, planned)[0]))


def plan_workers(cluster: Cluster, wanted: int | None) -> Workers:
    return training_workers(nodes_of(cluster, wanted), wanted, cluster.gpus)


def _needs_no_workers(cluster: Cluster) -> bool:
    """Whether this process, which has loaded the encoder, can keep all of the cluster busy with sentences."""
    has_gpu = cluster.gpus or (cluster.gpus is None and torch.cuda.is_available())
    return cluster.is_own and not has_gpu and at_once(torch.device("cpu")) >= (psutil.cpu_count(logical=False) or 1)


def prepare(
    images: TrainingImages,
    text: Text,
    recipe: Recipe,
    folder: Location | None = None,
    cluster: Cluster | None = None,
    workers: int | None = None,
    scorer: Scorer | None = None,
    embeddings: Embeddings | None = None,
) -> Prepared:
    """Works out what the recipe needs, but for what is given. `folder` keeps what is slow to find."""
    grounded = None
    if "terms" in recipe.needs:
        assert images.parts
        store, kinds = images.parts.stores["detector"], recipe.build_pairing().term_kinds
        extractor: ConceptClassifier | Scorer | None = scorer
        if folder and cluster and not scorer:
            extractor = train_classifier(store, images.ids, text, recipe, folder / _EXTRACTOR, cluster, workers)
        grounded = ground(store, images.ids, text, kinds, cluster, extractor, folder and folder / _GROUNDING)
        if "embeddings" not in recipe.needs:
            grounded.require_overlap()
    if "embeddings" in recipe.needs and embeddings is None:
        here = cluster is None or _needs_no_workers(cluster)
        embeddings = embed(images, text, recipe.matching, None if here else cluster)
    return Prepared(text, images, grounded, embeddings)


def forget_prepared(folder: Location) -> None:
    for name in (_GROUNDING, _EXTRACTOR):
        (folder / name).delete()


def train(
    images: TrainingImages,
    text: Text,
    recipe: Recipe,
    named: Collection[str],
    run: Run,
    cluster: Cluster,
    workers: int | None,
    overwrite: bool,
) -> None:
    """`named` are the settings that the user chose. The caller has claimed the run's folder."""
    images = replace(images, ids=text.training_images(images.ids))
    inputs, store = text.inputs() | images.inputs(), images.parts.location if images.parts else None
    run.check(recipe, inputs, overwrite, store, whole=True)
    key, config = run.key_for(recipe, inputs), run.config()
    folder = run.checkpoints / key

    def put(bundle: Bundle) -> None:
        publish(run, history_of(run), bundle, [store], images.vision.get("encoder"), Limits())

    if config and config["key"] == key and run.finished():
        log.info(f"{run.location} is trained already.")
        if (older := read_bundle(run.model)).recipe != recipe:
            put(_reassembled(older, images, text, recipe, cluster))
            log.info("Its model now captions with the new settings.")
        elif is_behind(run, older):
            put(older)
        run.begin(key, recipe, named, inputs)
        return
    history_of(run)  # If it is damaged, that is said before the work.
    if recipe.trains:
        check_nodes(cluster, [store] if store else [], [run.location])
    prepared = prepare(images, text, recipe, folder, cluster, workers)
    planned = plan_workers(cluster, workers) if recipe.trains else None
    run.begin(key, recipe, named, inputs)
    if prepared.grounded:
        write_terms(text.terms, run.location / TERMS)
    job = TrainingJob(folder, partial(recipe.begin_training, prepared.spec(recipe)), recipe.training, run.write_history)
    examples, history = None, History()
    if planned:
        examples = job.examples(lambda bank: prepared.examples(recipe, bank, cluster))
        if (coverage := examples.pairs.coverage) >= 0:
            log.info(f"Object coverage: the training inputs show {coverage:.0%} of the objects that are named.")
        log.info(f"Training {recipe.method} on {count(len(examples.training.unique()), 'sentence')}, on {planned}.")
        bundle, history = _trained(job, examples, prepared, recipe, cluster, planned)
        run.write_history(history)
    else:
        bundle = prepared.assemble(recipe, None, {})
    facts = {"run": key, "last_epoch": history[-1] if history else {}} | prepared.facts(examples)
    bundle = prepared.calibrated(replace(bundle, facts=bundle.facts | facts))
    blind = blind_spots(bundle, images.sample(_REPORTED_IMAGES))
    (run.location / REPORT).write(report(run.location.name, bundle, history, prepared, examples, blind))
    put(bundle)  # Last, because it marks the run finished.
    job.clear_examples()
    forget_prepared(folder)
    if finding := mostly_declined(blind.declined if blind else None):
        log.warning(" ".join(finding))
    log.info(f"The model is in {run.model}, and {run.location / REPORT} shows what it learned.")


def _trained(
    job: TrainingJob, examples: Examples, prepared: Prepared, recipe: Recipe, cluster: Cluster, workers: Workers
) -> tuple[Bundle, History]:
    """The rest of the bundle depends on no weight. It is built while Ray Train starts, which leaves cores idle."""
    untrained = recipe.build_captioner(prepared.spec(recipe)).learned()
    with ThreadPoolExecutor(1) as beside:
        assembling = beside.submit(prepared.assemble, recipe, untrained, {})
        weights, history = job.run(examples, cluster, workers)
    bundle = assembling.result()
    assert bundle.captioner
    bundle.captioner.load_learned(weights)
    return bundle, history


def _reassembled(older: Bundle, images: TrainingImages, text: Text, recipe: Recipe, cluster: Cluster) -> Bundle:
    """The same weights, under other settings for captioning."""
    scorer = older.grounding.scorer if older.grounding else None
    prepared = prepare(images, text, recipe, cluster=cluster, scorer=scorer)
    bundle = replace(older, recipe=recipe, expansion=prepared.expansion(recipe))
    ours, theirs = recipe.reranking, older.recipe.reranking
    if (ours.sentences, ours.expansion > 0) != (theirs.sentences, theirs.expansion > 0):
        bundle = prepared.with_sentences(bundle)
    return prepared.calibrated(bundle)

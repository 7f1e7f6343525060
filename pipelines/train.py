"""Training: from a store and a corpus to a run folder with a bundle, on Ray Train."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import Workers, nodes_of, training_workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.matching.classifier import folded
from uncap.models.matching.scoring import Scorer
from uncap.models.methods import Recipe
from uncap.models.pairing.conditioning import CaptionerSpec
from uncap.models.training.examples import Examples
from uncap.pipelines.formats.terms import write_terms
from uncap.pipelines.pages.report import report
from uncap.pipelines.steps.classifier import ClassifierTask, ConceptClassifier, labels_by_place
from uncap.pipelines.steps.corpora import Text
from uncap.pipelines.steps.ground import Grounded, ground
from uncap.pipelines.steps.jobs import TrainingJob
from uncap.pipelines.steps.progress import count
from uncap.pipelines.steps.survey import StoreSurvey
from uncap.pipelines.stored.bundles import write_bundle
from uncap.pipelines.stored.runs import REPORT, TERMS, Run, run_key
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)

_IMPORTED_REGIONS = 100  # An imported store states no limit. This is the bottom-up detector's.


def check_ids(text: Text, ids: Sequence[str]) -> None:
    """Refuses pairs and labels that are about none of these images."""
    text.partners(ids)
    if text.labels:
        labels_by_place(text.labels, ids)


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
    task = ClassifierTask.of(text.labels, ids, recipe, store.detector.regions or _IMPORTED_REGIONS)
    job, unused = TrainingJob(folder, task, task.config), Scorer(store.detector.name, torch.empty(0, 0))
    examples = job.examples(lambda bank: task.examples(StoreSurvey(store, ids, unused, cluster, bank)))
    planned = plan_workers(cluster, workers)
    return ConceptClassifier(task.labels, folded(job.run(examples, cluster, planned)[0]))


def plan_workers(cluster: Cluster, wanted: int | None) -> Workers:
    return training_workers(nodes_of(cluster), wanted, cluster.gpus)


def train(
    store: Store, text: Text, recipe: Recipe, run: Run, cluster: Cluster, workers: int | None, overwrite: bool
) -> None:
    """The caller has claimed the run's folder."""
    ids = text.training_images(store.ids)
    inputs = text.inputs() | {"images": {"source": store.location.uri, "count": len(ids), "hash": store.digest(ids)}}
    run.check(recipe, inputs, overwrite, store.location)
    config, key = run.config(), run_key(recipe, inputs)
    if config and config["key"] == key and run.finished():
        log.info(f"{run.location} is trained already.")
        return
    check_nodes(cluster, [store.location], [run.location])
    folder = run.checkpoints / key
    extractor = train_classifier(store, ids, text, recipe, folder / "extractor", cluster, workers)
    kinds, kept = recipe.build_pairing().term_kinds, folder / "grounding.safetensors"
    grounded = ground(store, ids, text, kinds, cluster, extractor, kept)
    grounded.require_overlap()
    planned = plan_workers(cluster, workers)
    run.begin(recipe, inputs)
    write_terms(text.terms, run.location / TERMS)
    job = TrainingJob(folder, partial(recipe.begin_training, spec_of(grounded)), recipe.training, run.write_history)
    examples = job.examples(lambda bank: grounded.examples(recipe, bank, cluster))
    log.info(f"Object coverage: the training inputs show {examples.pairs.coverage:.0%} of the objects that are named.")
    log.info(f"Training {recipe.method} on {count(len(examples.training.unique()), 'sentence')}, on {planned}.")
    weights, history = job.run(examples, cluster, planned)
    bundle = assemble(recipe, grounded, examples, weights, {"run": key, "last_epoch": history[-1]})
    run.write_history(history)
    (run.location / REPORT).write(report(run.location.name, bundle, history, grounded, examples))
    write_bundle(bundle, run.model)  # Last, because it marks the run finished.
    job.clear_examples()
    for working in (kept, folder / "extractor"):
        working.delete()
    log.info(f"The model is in {run.model}, and {run.location / REPORT} shows what it learned.")


def spec_of(grounded: Grounded) -> CaptionerSpec:
    features = next(grounded.store.rows(grounded.ids)).regions.features.shape[1]
    return CaptionerSpec.of(features, grounded.text.corpus.vocabulary, grounded.text.terms)


def assemble(
    recipe: Recipe, grounded: Grounded, examples: Examples, weights: dict[str, Tensor], facts: dict[str, Any]
) -> Bundle:
    corpus, spec = grounded.text.corpus, spec_of(grounded)
    captioner = recipe.build_captioner(spec)
    captioner.load_state_dict(weights)
    return Bundle(
        recipe=recipe,
        detector=grounded.store.detector,
        features=spec.features,
        vocabulary=corpus.vocabulary,
        unfinished=corpus.unfinished(),
        spelling=corpus.spelling,
        grounding=grounded.grounding,
        datastore=grounded.datastore(examples.tokens, grounded.mentions, recipe.reranking.sentences, use_pairs=True),
        captioner=captioner.eval(),
        facts=facts
        | {
            "sentences_file": grounded.text.source.name,
            "trained_sentences": len(examples.training.unique()),
            "pairs": int((grounded.partners >= 0).sum()),
            "labels": grounded.text.labels.file.name if grounded.text.labels else None,
            "training_coverage": float(examples.pairs.coverage),
            "coverage": grounded.coverage.model_dump(),
        },
    )

"""Training: from a store and a corpus to a run folder with a bundle, on Ray Train."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from uncap.cluster.connection import Cluster
from uncap.cluster.resources import Workers, nodes_of, training_workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.examples import Examples
from uncap.models.methods import Recipe
from uncap.models.scenes import Inventory
from uncap.models.training import read_checkpoint
from uncap.pipelines.bundles import write_bundle
from uncap.pipelines.corpora import Text
from uncap.pipelines.formats.terms import write_terms
from uncap.pipelines.ground import Grounded, ground
from uncap.pipelines.pages.report import report
from uncap.pipelines.progress import count, measures, progress
from uncap.pipelines.runs import REPORT, TERMS, Run, run_key
from uncap.pipelines.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingJob:
    """What each worker runs. It goes on from the run's checkpoint, whatever number of workers wrote that.

    The checkpoint is one file that is renamed into place. Ray Train's own list of checkpoints is rewritten
    where it lies, so a kill at the wrong moment would leave a run that cannot resume.
    """

    run: Run
    key: str
    recipe: Recipe
    inventory: Inventory

    @property
    def examples(self) -> Location:
        return self.run.checkpoints / f"{self.key}.examples.safetensors"

    @property
    def checkpoint(self) -> Location:
        return self.run.checkpoints / f"{self.key}.safetensors"

    @property
    def status(self) -> Location:
        return self.run.checkpoints / "status.json"

    def write_examples(self, examples: Examples) -> None:
        self.examples.write(save({name: part.contiguous() for name, part in examples.tensors().items()}))

    def __call__(self, device: torch.device, until: int | None = None) -> None:
        examples = Examples.from_tensors(load(self.examples.read()))
        training = self.recipe.begin_training(self.inventory, examples, device)
        if self.checkpoint.exists():
            training.restore(self.checkpoint.read())
        first, told = training.step, 0.0
        for checkpoint_due in training.steps(until):
            if training.rank:
                continue
            if checkpoint_due:
                self.checkpoint.write(training.checkpoint())
                self.run.write_history(training.history)
            if checkpoint_due or time.monotonic() - told > 1:
                status = {"first": first, "step": training.step, "history": training.history}
                self.status.write(json.dumps(status).encode())
                told = time.monotonic()


@contextlib.contextmanager
def _watching(job: TrainingJob, total_steps: int) -> Iterator[None]:
    """Shows the progress that the first worker leaves in the run folder, while this thread waits for Ray."""
    job.status.delete()
    stop = threading.Event()

    def watch() -> None:
        epochs: int | None = None
        stopping = False
        while not stopping:
            stopping = stop.wait(0.5)
            with contextlib.suppress(OSError):
                status = json.loads(job.status.read())
                if epochs is None:
                    epochs = sum(row["step"] <= status["first"] for row in status["history"])
                    if status["first"]:
                        log.info(f"Resuming from step {status['first']:,}.")
                for row in status["history"][epochs:]:
                    log.info(f"Epoch {row['epoch']} of {job.recipe.training.all_epochs}: {measures(row)}.")
                epochs = len(status["history"])
                advance(status["step"])

    with progress("Training", total_steps) as advance:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()


def plan_workers(cluster: Cluster, wanted: int | None) -> Workers:
    nodes = nodes_of(cluster)
    return training_workers(nodes, wanted, can_grow=not cluster.own)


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
    grounded = ground(store, ids, text, recipe.build_pairing().term_kinds)
    grounded.require_overlap()
    planned = plan_workers(cluster, workers)
    run.begin(recipe, inputs)
    write_terms(text.terms, run.location / TERMS)
    job = TrainingJob(run, key, recipe, inventory_of(grounded))
    if not job.examples.exists():
        job.write_examples(grounded.examples(recipe))
    examples = Examples.from_tensors(load(job.examples.read()))

    from uncap.cluster.trainers import run_on_trainers

    sentences = len(examples.training)
    log.info(f"Object coverage: the training inputs show {examples.pairs.coverage:.0%} of the objects that are named.")
    log.info(f"Training {recipe.method} on {count(len(examples.training.unique()), 'sentence')}, on {planned}.")
    run.checkpoints.delete_drafts()
    with _watching(job, recipe.training.all_epochs * recipe.training.steps_per_epoch(sentences)):
        run_on_trainers(job, cluster.own, planned, run.checkpoints, f"ray-{key}")

    weights, history = read_checkpoint(job.checkpoint.read())
    bundle = assemble(recipe, grounded, examples, weights, {"run": key, "last_epoch": history[-1]})
    run.write_history(history)
    (run.location / REPORT).write(report(run.location.name, bundle, history, grounded, examples))
    write_bundle(bundle, run.model)  # Last, because it marks the run finished.
    job.examples.delete()
    log.info(f"The model is in {run.model}, and {run.location / REPORT} shows what it learned.")


def inventory_of(grounded: Grounded) -> Inventory:
    features = next(grounded.store.rows(grounded.ids)).regions.features.shape[1]
    return Inventory.of(features, grounded.text.corpus.vocabulary, grounded.text.terms)


def assemble(
    recipe: Recipe, grounded: Grounded, examples: Examples, weights: dict[str, Tensor], facts: dict[str, Any]
) -> Bundle:
    corpus, inventory = grounded.text.corpus, inventory_of(grounded)
    captioner = recipe.build_captioner(inventory)
    captioner.load_state_dict(weights)
    return Bundle(
        recipe=recipe,
        detector=grounded.store.detector,
        features=inventory.features,
        vocabulary=corpus.vocabulary,
        unfinished=corpus.unfinished(),
        spelling=corpus.spelling,
        grounding=grounded.grounding,
        consensus=grounded.consensus(examples.tokens, grounded.mentions, recipe.reranking.sentences),
        captioner=captioner.eval(),
        facts=facts
        | {
            "sentences_file": grounded.text.source.name,
            "trained_sentences": len(examples.training.unique()),
            "pairs": int((grounded.text.partners(grounded.ids) >= 0).sum()),
            "training_coverage": float(examples.pairs.coverage),
            "coverage": grounded.coverage.model_dump(),
        },
    )

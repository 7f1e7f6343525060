"""Training: from a store and a corpus to a run folder with a bundle, on Ray Train."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import load

from uncap.cluster.connection import Cluster
from uncap.cluster.resources import Workers, nodes_of, training_workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.examples import Examples
from uncap.models.methods import Recipe
from uncap.models.training import Training, read_checkpoint
from uncap.pipelines.bundles import write_bundle
from uncap.pipelines.corpora import Text
from uncap.pipelines.ground import Grounded, ground_and_pair
from uncap.pipelines.pages.report import report
from uncap.pipelines.progress import count, progress
from uncap.pipelines.runs import REPORT, Run, run_key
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
    examples: Location
    vocabulary: int

    @property
    def checkpoint(self) -> Location:
        return self.run.checkpoints / f"{self.key}.safetensors"

    @property
    def status(self) -> Location:
        return self.run.checkpoints / "status.json"

    def __call__(self, device: torch.device) -> None:
        examples = Examples.from_tensors(load(self.examples.read()))
        captioner = self.recipe.build_captioner(examples.pairs.bank.features.shape[1], self.vocabulary)
        captioner.adapt(examples.pairs.bank)
        training = Training(captioner, examples, self.recipe.training, self.recipe.seed, device)
        if self.checkpoint.exists():
            training.restore(self.checkpoint.read())
        first, told = training.step, 0.0
        for checkpoint_due in training.steps():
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
                    held_out = f", held-out loss {row['held_out_loss']:.3f}" if "held_out_loss" in row else ""
                    log.info(f"Epoch {row['epoch']} of {job.recipe.training.epochs}: loss {row['loss']:.3f}{held_out}.")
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
    planned = plan_workers(cluster, workers)
    run.begin(recipe, inputs)
    grounded = ground_and_pair(store, ids, text, recipe, run.cache)
    job = TrainingJob(run, key, recipe, grounded.file, len(text.corpus.vocabulary))

    from uncap.cluster.trainers import run_on_trainers

    sentences = len(grounded.examples.training)
    log.info(f"Training {recipe.method} on {count(sentences, 'sentence')}, on {planned}.")
    run.checkpoints.delete_drafts()
    with _watching(job, recipe.training.epochs * recipe.training.steps_per_epoch(sentences)):
        run_on_trainers(job, cluster, planned, run.checkpoints, f"ray-{key}")
    finish(job, store, ids, text, grounded)
    log.info(f"The model is in {run.model}, and {run.location / REPORT} shows what it learned.")


def finish(job: TrainingJob, store: Store, ids: Sequence[str], text: Text, grounded: Grounded) -> None:
    """Turns the last checkpoint into the run's report and bundle. The bundle comes last: it marks the run finished."""
    weights, history = read_checkpoint(job.checkpoint.read())
    features = grounded.examples.pairs.bank.features.shape[1]
    captioner = job.recipe.build_captioner(features, job.vocabulary)
    captioner.load_state_dict(weights)
    facts: dict[str, Any] = {
        "run": job.key,
        "sentences_file": text.source.name,
        "trained_sentences": len(grounded.examples.training),
        "coverage": grounded.coverage.model_dump(),
        "last_epoch": history[-1],
    }
    bundle = Bundle(
        recipe=job.recipe,
        detector=store.detector,
        features=features,
        vocabulary=text.corpus.vocabulary,
        unfinished=text.corpus.unfinished(),
        spelling=text.corpus.spelling(),
        grounding=grounded.grounding,
        captioner=captioner.eval(),
        facts=facts,
    )
    job.run.write_history(history)
    page = report(job.run.location.name, bundle, history, grounded, text.corpus, store, ids)
    (job.run.location / REPORT).write(page)
    write_bundle(bundle, job.run.model)

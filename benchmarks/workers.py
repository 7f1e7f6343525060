"""What Ray gains on two cores, with two trainers against one; and for speed.py, what it costs in extraction.

Every process has one thread. Rates leave out start-up, and the two sides take turns, since machines drift.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import torch

from machine import processor
from uncap.cluster.actors import run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.resources import Workers
from uncap.cluster.storage import Location
from uncap.models.methods import make_recipe
from uncap.models.vision.detectors.base import DetectorConfig
from uncap.models.vision.registry import identify
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, list_images
from uncap.pipelines.steps.corpora import TextFiles, read_corpus
from uncap.pipelines.steps.extraction import ShardExtractor
from uncap.pipelines.steps.jobs import TrainingJob
from uncap.pipelines.steps.prepare import TrainingImages
from uncap.pipelines.stored.parts import Parts
from uncap.pipelines.stored.store import Store
from uncap.pipelines.train import prepare

SHARD, STEPS = 16, 150


class Timed:
    """Says which process ended each shard, and when."""

    def __init__(self, folder: str) -> None:
        torch.set_num_threads(1)
        self._extract = ShardExtractor(Location.of(folder), identify(DetectorConfig()), "auto", Limits())

    def __call__(self, images: Sequence[ImageFile]) -> tuple[int, float]:
        self._extract(images)
        return os.getpid(), time.time()


def plain_loop(folder: str, jobs: list[list[ImageFile]]) -> list[tuple[int, float]]:
    return list(map(Timed(folder), jobs))


def rate(ends: list[tuple[int, float]]) -> float:
    """Images a second, summed over the processes, each from the end of its first shard."""
    each = [sorted(at for other, at in ends if other == pid) for pid in {pid for pid, _ in ends}]
    return sum(SHARD * (len(times) - 1) / (times[-1] - times[0]) for times in each if len(times) > 1)


def extraction_rates(images: Path, folder: str) -> tuple[float, float]:
    """Images a second in two plain processes, and on Ray Data."""
    listed = list_images(Location.of(images), Limits()).images
    jobs, plain, ours = [listed[start : start + SHARD] for start in range(0, 6 * SHARD, SHARD)], [], []
    with Cluster() as cluster:
        cluster.connect()
        for _ in range(2):
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                halves = pool.map(partial(plain_loop, folder), [jobs[::2], jobs[1::2]], chunksize=1)
            plain.append(rate(halves[0] + halves[1]))
            ours.append(rate(list(run_on_actors(partial(Timed, folder), jobs, Workers(2, 1, 0), 60))))
    return mean(plain), mean(ours)


def training_rate(job: TrainingJob, device: torch.device) -> float:
    torch.set_num_threads(1)
    training = job.begin(job.examples(), device)
    times = [time.monotonic() for _ in training.steps(5 + STEPS)]
    return STEPS * job.config.batch_size / (times[-1] - times[4])


def timed_training(job: TrainingJob, device: torch.device) -> None:
    job.status.write(str(training_rate(job, device)).encode())


def ceiling(job: TrainingJob) -> float:
    """Sentences a second in two plain processes that train a model each, and so wait for nothing."""
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return sum(pool.map(partial(training_rate, job), [torch.device("cpu")] * 2, chunksize=1))


def training(store: Store, sentences: Path, folder: str) -> None:
    from uncap.cluster.trainers import run_on_trainers

    recipe, images = make_recipe({"matching.by": "terms"}), TrainingImages.of(Parts.of(store.location, store))
    prepared = prepare(images, read_corpus(TextFiles(Location.of(sentences)), recipe, Limits()), recipe)
    job = TrainingJob(Location.of(folder), partial(recipe.begin_training, prepared.spec(recipe)), recipe.training)
    job.examples(partial(prepared.examples, recipe))
    rates: dict[int | None, list[float]] = {1: [], 2: [], None: []}
    for count in (1, 2, None, None, 2, 1):
        if count:
            run_on_trainers(partial(timed_training, job), True, Workers(count, 1, 0), 60)
        rates[count].append(float(job.status.read()) if count else ceiling(job))
    print("\n| training | sentences/s | ratio |\n|---|---|---|")
    for name, found in zip(("one worker", "two workers", "two unconnected processes"), rates.values(), strict=True):
        print(f"| {name} | {mean(found):,.0f} | {mean(found) / mean(rates[1]):.2f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("store", "sentences"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    arguments = parser.parse_args()
    print(processor())
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        cluster.connect()
        training(Store.open(Location.of(arguments.store)), arguments.sentences, folder)


if __name__ == "__main__":
    main()

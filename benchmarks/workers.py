"""What Ray costs and gains on two cores: Ray Data beside a plain loop, and two trainers beside one.

Every process has one thread. Times leave out start-up. In embedding the sides take turns, since machines drift.
"""

import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
import psutil
import torch

from rows import Row, RowRunner
from scoring import Scorer
from sets import DataSet, parser_with_sets, read_sets
from timing import Line, print_table
from truth import measured
from uncap.cluster.actors import run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.resources import Workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.encoders.base import EncoderConfig
from uncap.models.methods import Recipe
from uncap.models.pairing.conditioning import CaptionerSpec
from uncap.models.training.loop import read_checkpoint
from uncap.models.vision_models import identify_encoder
from uncap.pipelines.extract.worker import ShardExtractor
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import list_images
from uncap.pipelines.train.embed import JOB, Embedder
from uncap.pipelines.train.jobs import TrainingJob

SHARD = 32
SEEDS = 3
MakeWorker = Callable[[], Callable[[Any], object]]


class Timed:
    """Says which process ended each job, and when."""

    def __init__(self, make_worker: MakeWorker) -> None:
        torch.set_num_threads(1)
        self._worker = make_worker()

    def __call__(self, job: object) -> tuple[int, float]:
        self._worker(job)
        return os.getpid(), time.time()


def plain_loop(make_worker: MakeWorker, jobs: Sequence[object]) -> list[tuple[int, float]]:
    return list(map(Timed(make_worker), jobs))


def in_two_processes(work: Callable[[Any], Any], halves: Sequence[object]) -> list[Any]:
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return pool.map(work, halves, chunksize=1)


def rate(ends: list[Any]) -> float:
    """Jobs a second, summed over the processes, each from the end of its first job."""
    each = [sorted(at for other, at in ends if other == pid) for pid in {pid for pid, _ in ends}]
    return sum((len(times) - 1) / (times[-1] - times[0]) for times in each if len(times) > 1)


def on_ray_data(unit: str, make_worker: MakeWorker, items: Sequence[object], size: int) -> Line:
    """The plain processes run with no Ray beside them."""
    jobs, plain, ours = [items[start : start + size] for start in range(0, len(items), size)], [], []
    for _ in range(2):
        first, second = in_two_processes(partial(plain_loop, make_worker), [jobs[::2], jobs[1::2]])
        plain.append(rate(first + second))
        with Cluster() as cluster:
            cluster.connect()
            ours.append(rate(list(run_on_actors(partial(Timed, make_worker), jobs, Workers(2, 1, 0), 60))))
    return f"{unit} on Ray Data, against a plain loop", f"{unit}/s", size * mean(plain), size * mean(ours)


def idle_share() -> float:
    """The share of two cores that Ray's processes and the driver take while the jobs only sleep."""

    def used() -> tuple[float, float]:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes), time.monotonic()

    with Cluster() as cluster:
        cluster.connect()
        marks = [used() for _ in run_on_actors(lambda: time.sleep, [3] * 16, Workers(2, 1, 0), 60)]
    (before, start), (after, end) = marks[5], marks[-3]
    return (after - before) / (end - start) / 2


def timed_training(job: TrainingJob, recipe: Recipe, spec: CaptionerSpec, device: torch.device) -> float:
    """Gives its seconds, and leaves those, its held-out loss and its weights."""
    torch.set_num_threads(1)
    training, start = recipe.begin_training(spec, job.examples(), device), time.monotonic()
    for _ in training.steps():
        pass
    seconds, loss = time.monotonic() - start, training.history[-1]["held_out_loss"]
    if not training.rank:
        job.status.write(json.dumps([seconds, loss]).encode())
        job.checkpoint.write(training.checkpoint())
    return seconds


def quality(bundle: Bundle, data: DataSet, scorer: Scorer, corpus: Sequence[str]) -> list[float]:
    """CIDEr with --guess, and the right and wrong words of the usual captions."""
    guessed, usual = (measured(bundle, data, scorer, corpus, guess) for guess in (True, False))
    return [guessed["figures"]["CIDEr"], *np.mean(usual["each"], axis=0)]


def on_ray_train(data: DataSet, folder: Location, settings: dict[str, Any]) -> None:
    """One trainer and two take turns, with a new seed for each turn."""
    data.require("encoder")
    recipe, prepared = (row := Row(data, settings)).recipe, RowRunner().prepared(row)
    spec, scorer = prepared.spec(recipe), Scorer(data)
    job = TrainingJob(folder, partial(recipe.begin_training, spec), recipe.training)
    job.examples(partial(prepared.examples, recipe))
    with Cluster() as cluster:
        cluster.connect()
        from uncap.cluster.trainers import run_on_trainers

        def trained(count: int, seed: int) -> list[float]:
            train = partial(timed_training, job, recipe.with_settings({"seed": seed}), spec)
            run_on_trainers(train, True, Workers(count, 1, 0), 60)
            bundle = prepared.assemble(recipe, read_checkpoint(job.checkpoint.read())[0], {})
            scores = quality(prepared.calibrated(bundle), data, scorer, prepared.text.corpus.sentences)
            return [*json.loads(job.status.read()), *scores]

        found = np.array([[trained(count, seed) for count in (1, 2)] for seed in range(SEEDS)])
    means, deviations = found.mean(axis=0), found.std(axis=0, ddof=1)
    print("| trainers | share | seconds | held-out loss | CIDEr | right words | wrong words |\n" + "|---" * 7 + "|")
    for count, (own, spread) in enumerate(zip(means, deviations, strict=True), 1):
        print(f"| {count} | {own[0] / means[0, 0]:.2f} |", *map("{:.3f} ± {:.3f} |".format, own, spread))
    apart = in_two_processes(partial(timed_training, job, recipe, spec), [torch.device("cpu")] * 2)
    print(f"\nTwo unconnected trainers each take {mean(apart):.1f} s, so at best {mean(apart) / 2 / means[0, 0]:.2f}.")


def measure(data: DataSet, folder: Location) -> Iterator[Line]:
    encoder, images = identify_encoder(EncoderConfig()), list_images(Location.of(data.path("test")), Limits()).images
    extractor = partial(ShardExtractor, folder / "store", encoder, "auto", Limits())
    yield on_ray_data("images", extractor, images[: 10 * SHARD], SHARD)
    sentences = data.path("sentences").read_text().splitlines()
    yield on_ray_data("sentences", partial(Embedder, encoder, "auto"), sentences[: 4 * JOB], JOB)
    yield "the cores that Ray leaves, while its jobs sleep", "cores", 2, 2 * (1 - idle_share())


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("what", choices=["embedding", "training"])
    parser.add_argument("set")
    parser.add_argument("--with", dest="more", nargs="+", default=[], metavar="KEY=VALUE", help="for training")
    arguments = parser.parse_args()
    data, settings = read_sets(arguments)[arguments.set], dict(one.split("=") for one in arguments.more)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "training":
            on_ray_train(data, Location.of(folder), settings)
        else:
            print_table(measure(data, Location.of(folder)))


if __name__ == "__main__":
    main()

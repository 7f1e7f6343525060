"""How many workers a stage gets, and what each holds."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable
from uncap.cluster.private_ray import autoscales, refusal_of

log = logging.getLogger(__name__)

_WORKER_MEMORY = 2 << 30
_MOST_THREADS = 8
_SECONDS_BETWEEN_LINES = 30


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    gpus: float

    def __str__(self) -> str:
        each = f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        if self.gpus:
            each = "a GPU" if self.gpus == 1 else f"{self.gpus:g} of a GPU"
        return f"1 worker with {each}" if self.count == 1 else f"{self.count} workers with {each} each"

    @property
    def resources(self) -> dict[str, float]:
        """Those of one worker."""
        return {"CPU": float(self.cpus)} | ({"GPU": self.gpus} if self.gpus else {})

    def fitting(self, nodes: list[Node]) -> int:
        """How many such workers the nodes have room for."""
        return sum(
            min(node.cpus // self.cpus, node.gpus * int(1 / self.gpus) if self.gpus else node.cpus) for node in nodes
        )


def _node(held: dict[str, float]) -> Node:
    cpus = int(held.get("CPU", 0))
    return Node(cpus, int(held.get("GPU", 0)), held.get("memory") or cpus * _WORKER_MEMORY)


def live_nodes() -> list[Node]:
    import ray

    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _grow(workers: Workers, seconds: float) -> bool:
    """Asks the autoscaler for room. One refusal may be only of the moment, as when a node is on its way out."""
    refusals: set[int | None] = {None}

    def refused(group: Any) -> bool:
        refusals.add(refusal_of(group))
        return len(refusals) > 2

    return _reserve(workers, seconds, refused)


def nodes_of(cluster: Cluster, workers: int | None = None) -> list[Node]:
    """The live nodes. An autoscaler is first asked for a GPU, if there is none, and for room for so many workers."""
    cluster.connect()
    if autoscales():
        if cluster.gpus != 0 and not cluster.refused_a_gpu and not any(node.gpus for node in live_nodes()):
            cluster.refused_a_gpu = not _grow(Workers(1, 1, 1), cluster.wait_seconds)
        wanted = replace(_narrowest(live_nodes(), cluster.gpus), count=workers or 1)
        if wanted.fitting(live_nodes()) < wanted.count:
            _grow(wanted, cluster.wait_seconds)
    elif not live_nodes():  # Nothing tells whether any will come.
        await_room(Workers(1, 1, cluster.gpus or 0), cluster.wait_seconds)
    if not (nodes := live_nodes()) and not cluster.gpus:
        raise Unavailable("the cluster has no CPUs to run on, and cannot grow. Add a node, or start one with CPUs.")
    if cluster.gpus and not any(node.gpus for node in nodes):
        raise Unavailable(f"cluster.gpus is {cluster.gpus:g}, and the cluster has no GPU. Leave that setting out.")
    return nodes


def _narrowest(nodes: list[Node], gpus: float | None) -> Workers:
    """`gpus` is a worker's share of one; None for a whole one if there are any."""
    return Workers(1, 1, float(any(node.gpus for node in nodes)) if gpus is None else gpus)


def _spread(nodes: list[Node], count: int, gpus: float | None) -> Workers:
    """`count` workers with as many CPUs each as still fit. Beside a GPU, those decode images."""
    choices = [replace(_narrowest(nodes, gpus), count=count, cpus=cpus) for cpus in range(_MOST_THREADS, 0, -1)]
    return next((workers for workers in choices if workers.fitting(nodes) >= count), choices[-1])


def capacity(nodes: list[Node], gpus: float | None = None) -> int:
    return _narrowest(nodes, gpus).fitting(nodes)


def inference_workers(nodes: list[Node], jobs: int, gpus: float | None = None) -> Workers:
    """Many narrow workers, which use cores better than a few wide ones, as far as the memory goes."""
    by_memory = sum(max(1, int(node.memory // _WORKER_MEMORY)) for node in nodes)
    workers = _spread(nodes, max(1, min(capacity(nodes, gpus), by_memory, jobs)), gpus)
    # Workers that leave CPUs over would be joined by more than the memory holds, once their pool grows.
    wider = replace(workers, cpus=workers.cpus + 1)
    if workers.count == by_memory < workers.fitting(nodes) and wider.cpus <= _MOST_THREADS and wider.fitting(nodes):
        return replace(wider, count=wider.fitting(nodes))
    return workers


def training_workers(nodes: list[Node], wanted: int | None, gpus: float | None = None) -> Workers:
    """One a GPU. On CPUs, one wide worker, which spares the all-reduce."""
    share, most = _narrowest(nodes, gpus).gpus, capacity(nodes, gpus)
    count = wanted or (capacity(nodes, 1) if share else 1)
    if count > most:
        need = f"{count * share:g} GPUs and as many CPUs as workers" if share else f"{count} CPUs"
        raise Unavailable(f"--workers {count} needs {need}, and there is room for {most}. Ask for fewer workers.")
    return _spread(nodes, count, gpus)


def _survivors(workers: Workers) -> Workers:
    return replace(workers, count=max(1, min(workers.count, workers.fitting(live_nodes()))))


def _reserve(workers: Workers, seconds: float, give_up: Callable[[Any], bool]) -> bool:
    """Whether room came before `give_up`, which is shown the placement group. That is what an autoscaler answers."""
    import ray

    deadline, told = time.monotonic() + seconds, time.monotonic()
    group = ray.util.placement_group([workers.resources] * workers.count)
    try:
        while not group.wait(1):
            if give_up(group):
                return False
            if time.monotonic() >= deadline:
                raise Unavailable(
                    f"the cluster had no room for {workers} in {seconds:g} seconds. "
                    "Wait for its other jobs, add a node, or raise cluster.wait_seconds."
                )
            if time.monotonic() - told >= _SECONDS_BETWEEN_LINES:
                log.info(f"Waiting for room for {workers}: the cluster is busy, or still growing.")
                told = time.monotonic()
        return True
    finally:
        ray.util.remove_placement_group(group)


def await_room(workers: Workers, seconds: float, or_fewer: bool = False) -> Workers:
    """Returns once these workers could start. Ray itself would wait for ever, without a word.

    or_fewer: as many will do as the live nodes hold. Ray counts a lost node among those for a while.
    """
    if _reserve(workers, seconds, lambda _: or_fewer and _survivors(workers) != workers):
        return workers
    return await_room(_survivors(workers), seconds, or_fewer)

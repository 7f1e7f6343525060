"""How many workers a stage gets, and what each holds."""

import logging
from dataclasses import dataclass, replace

from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable

log = logging.getLogger(__name__)

_WORKER_MEMORY = 2 << 30
_MOST_TRAINING_THREADS = 8


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    gpus: int

    def __str__(self) -> str:
        each = "a GPU" if self.gpus else f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        return f"1 worker with {each}" if self.count == 1 else f"{self.count} workers with {each} each"


def nodes_of(cluster: Cluster) -> list[Node]:
    cluster.connect()
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = [Node(int(held.get("CPU", 0)), int(held.get("GPU", 0)), held.get("memory", 0)) for held in resources]
    # An autoscaling cluster may have only a head without CPUs so far; asking for one worker wakes it.
    return [node for node in nodes if node.cpus] or [Node(1, 0, _WORKER_MEMORY)]


def _spread(nodes: list[Node], count: int) -> Workers:
    """`count` workers with as many CPUs each as still fit, on the GPUs if there are any."""
    gpus = any(node.gpus for node in nodes)
    nodes = [node for node in nodes if node.gpus or not gpus]

    def room(cpus: int) -> int:
        return sum(min(node.cpus // cpus, node.gpus if gpus else node.cpus) for node in nodes)

    fitting = [cpus for cpus in range(1, _MOST_TRAINING_THREADS + 1) if room(cpus) >= count]
    return Workers(count, max(fitting, default=1), int(gpus))


def capacity(nodes: list[Node]) -> int:
    """The most workers that fit: one a GPU if there are GPUs, else one a CPU."""
    return sum(min(node.gpus, node.cpus) for node in nodes) or sum(node.cpus for node in nodes)


def inference_workers(nodes: list[Node], jobs: int) -> Workers:
    """Many narrow workers, which use cores better than a few wide ones, as far as the memory goes."""
    by_memory = sum(max(1, int(node.memory // _WORKER_MEMORY)) for node in nodes)
    return _spread(nodes, max(1, min(capacity(nodes), by_memory, jobs)))


def cpu_workers(nodes: list[Node], jobs: int) -> Workers:
    return inference_workers([replace(node, gpus=0) for node in nodes], jobs)


def training_workers(nodes: list[Node], wanted: int | None, can_grow: bool) -> Workers:
    """One a GPU. On CPUs, one wide worker: the model is too small for the all-reduce to pay."""
    gpus = any(node.gpus for node in nodes)
    count = wanted or (capacity(nodes) if gpus else 1)
    if count > capacity(nodes):
        shortage = f"--workers {count} needs {count} {'GPUs' if gpus else 'CPUs'}, and there are {capacity(nodes)}"
        if not can_grow:
            raise Unavailable(f"{shortage}. Ask for fewer workers.")
        log.warning(f"{shortage}. Waiting for the cluster to grow.")
    return _spread(nodes, count)

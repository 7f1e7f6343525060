"""Finding out that every node of a cluster can do its part, before any of its work is relied on."""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import PARTIAL, Location

log = logging.getLogger(__name__)

_SHARE = "Use object storage, or a folder that every node mounts at the same path."


@dataclass(frozen=True)
class _Needs:
    reads: Sequence[Location]
    writes: Sequence[Location]
    prepare: Callable[[], object] | None
    met_by: set[str] = field(default_factory=set)


_NEEDS = WeakKeyDictionary[Cluster, _Needs]()


def _look(reads: Sequence[Location], probes: Sequence[Location], prepare: Callable[[], object] | None) -> str | None:
    """What this node lacks."""
    try:
        for place in reads:
            if not place.reach():
                return f"it cannot see {place.uri}. {_SHARE}"
        for probe in probes:
            if not probe.reach():
                return f"{probe.parent.uri} is not the same folder there. {_SHARE}"
            probe.write(b"")
        if prepare:
            prepare()
    except (OSError, ValueError) as error:
        return str(error)
    return None


def _answer(task: Any, node: str, seconds: float) -> str | None:
    import ray

    deadline = time.monotonic() + seconds
    while not ray.wait([task], timeout=1)[0]:
        if node not in _nodes():
            return None
        if time.monotonic() >= deadline:
            return f"it gave no answer in {seconds:g} seconds (cluster.wait_seconds). Look at its logs."
    try:
        problem: str | None = ray.get(task)
    except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError, ray.exceptions.WorkerCrashedError):
        return None  # It has left the cluster.
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        return f"uncap does not start there ({cause}). Install it, or ship it with cluster/job-shipped.yaml."
    return problem


def _nodes() -> dict[str, str]:
    """The address of each node that can have workers, by its id."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    return {node["NodeID"]: node["NodeManagerAddress"] for node in nodes}


def _check(needs: _Needs, seconds: float) -> list[str]:
    """Returns the addresses of the nodes that had not been checked yet."""
    import ray

    nodes = {node: address for node, address in _nodes().items() if node not in needs.met_by}
    if nodes.keys() <= {ray.get_runtime_context().get_node_id()}:
        return []
    probes = [folder / f".{uuid.uuid4().hex}{PARTIAL}" for folder in needs.writes]
    look = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_look)
    try:
        for probe in probes:
            probe.write(b"")
        tasks = [
            look.options(label_selector={"ray.io/node-id": node}).remote(needs.reads, probes, needs.prepare)
            for node in nodes
        ]
        for node, task in zip(nodes, tasks, strict=True):
            if problem := _answer(task, node, seconds):
                raise Unavailable(f"the node {nodes[node]} cannot take part: {problem}")
    finally:
        for probe in probes:
            with contextlib.suppress(OSError):
                probe.delete()
    needs.met_by.update(nodes)
    return list(nodes.values())


def check_nodes(
    cluster: Cluster,
    reads: Sequence[Location] = (),
    writes: Sequence[Location] = (),
    prepare: Callable[[], object] | None = None,
) -> None:
    """`writes` are folders. `prepare` fetches whatever else a node needs for the next stage, or raises ValueError."""
    if not cluster.joins:
        return
    cluster.connect()
    before = _NEEDS.get(cluster, _Needs([], [], None))
    places = [list(dict.fromkeys([*old, *new])) for old, new in ((before.reads, reads), (before.writes, writes))]
    _NEEDS[cluster] = _Needs(places[0], places[1], prepare)
    if checked := _check(_NEEDS[cluster], cluster.wait_seconds):
        which = {1: f"the node {checked[0]}", 2: "both nodes"}.get(len(checked), "all nodes")
        log.info(f"The inputs and outputs are within reach of {which}.")


def check_new_nodes(cluster: Cluster) -> None:
    """Holds the nodes that have joined since to what `check_nodes` asked."""
    for address in _check(_NEEDS[cluster], cluster.wait_seconds) if cluster in _NEEDS else ():
        log.info(f"The node {address} has joined, and the inputs and outputs are within its reach.")

"""Finding out before any work that every node of a cluster can do its part."""

import contextlib
import logging
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import PARTIAL, Location

log = logging.getLogger(__name__)

_SHARE = "Use object storage, or a folder that every node mounts at the same path."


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


def _answer(task: Any, seconds: float) -> str | None:
    import ray

    try:
        problem: str | None = ray.get(task, timeout=seconds)
    except ray.exceptions.GetTimeoutError:
        return f"it gave no answer in {seconds:g} seconds (cluster.wait_seconds). Look at its logs."
    except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError, ray.exceptions.WorkerCrashedError):
        return None  # It has left the cluster.
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        return f"uncap does not start there ({cause}). Install it, or ship it with cluster/job-shipped.yaml."
    return problem


def check_nodes(
    cluster: Cluster,
    reads: Sequence[Location] = (),
    writes: Sequence[Location] = (),
    prepare: Callable[[], object] | None = None,
) -> None:
    """`writes` are folders. `prepare` fetches whatever else a node needs, or raises ValueError."""
    if not cluster.joins:
        return
    cluster.connect()
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    here = ray.get_runtime_context().get_node_id()
    if all(node["NodeID"] == here for node in nodes):
        return
    probes = [folder / f".{uuid.uuid4().hex}{PARTIAL}" for folder in writes]
    look = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_look)
    try:
        for probe in probes:
            probe.write(b"")
        tasks = [
            look.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote(reads, probes, prepare)
            for node in nodes
        ]
        for node, task in zip(nodes, tasks, strict=True):
            if problem := _answer(task, cluster.wait_seconds):
                raise Unavailable(f"the node {node['NodeManagerAddress']} cannot take part: {problem}")
    finally:
        for probe in probes:
            with contextlib.suppress(OSError):
                probe.delete()
    log.info(f"The inputs and outputs are within reach of {'both' if len(nodes) == 2 else 'all'} nodes.")

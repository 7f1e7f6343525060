"""Every private name of Ray's that uncap relies on.

What keeps a cluster on loopback fails closed: if its name has gone, the work stops. The rest only does less.
"""

import ipaddress
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from uncap.cluster.errors import Unavailable

_GONE = (ImportError, AttributeError)


def _changed(what: str) -> Unavailable:
    import ray

    return Unavailable(f"with Ray {ray.__version__}, uncap cannot {what}. Install the Ray that uncap asks for.")


def _owner(module: str, name: str, what: str) -> Any:
    with suppress(*_GONE):
        if hasattr(owner := pkgutil.resolve_name(module), name):
            return owner
    raise _changed(what)


@contextmanager
def node_on_loopback() -> Iterator[None]:
    """Ray reads the variable behind this on import, and the caller may have imported it before us."""
    constants = _owner("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", "keep its cluster on loopback")
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


def keep_replica_on_loopback() -> None:
    """Every Serve replica opens a gRPC port on all interfaces, with no setting for it."""
    replica = _owner("ray.serve._private.replica", "add_port_to_grpc_server", "keep its replicas on loopback")
    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, at: bind(server, f"127.0.0.1:{at.rpartition(':')[2]}")


def require_loopback() -> None:
    """For a Ray that still has the name above, and opens its port some other way."""
    for connection in psutil.Process().net_connections("tcp"):
        if connection.status == psutil.CONN_LISTEN and connection.laddr:
            host = connection.laddr.ip
            if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback:
                raise _changed(f"keep its replicas on loopback: one listens on {host}")


def forget_token() -> None:
    """Makes this process read its token again."""
    with suppress(*_GONE):
        pkgutil.resolve_name("ray._raylet:AuthenticationTokenLoader").instance().reset_cache()


def autoscales() -> bool:
    """Whether Ray's autoscaler v2 runs, as under KubeRay and `ray up`. It never says how far the cluster may grow."""
    with suppress(*_GONE):
        return bool(pkgutil.resolve_name("ray.autoscaler.v2.utils:is_autoscaler_v2")())
    return False


def refusal_of(group: Any) -> int | None:
    """The number of the autoscaler's last report, if that says that it can start no nodes for this placement group."""
    with suppress(*_GONE):
        client = pkgutil.resolve_name("ray.experimental.internal_kv:internal_kv_get_gcs_client")()
        reply = pkgutil.resolve_name("ray.core.generated.autoscaler_pb2:GetClusterStatusReply")
        state = reply.FromString(client.get_cluster_status(timeout_s=60)).autoscaling_state
        if any(request.details.startswith(group.id.hex()) for request in state.infeasible_gang_resource_requests):
            return int(state.last_seen_cluster_resource_state_version)
    return None


def drop_idle_cleaner(trainer: Any) -> None:
    """Ray Train starts a process that watches its controller through the dashboard. On a cluster without one it can
    see nothing, and the end of a training waits up to 12 seconds for it to stop.
    """
    with suppress(*_GONE):
        names = pkgutil.resolve_name("ray._private.ray_constants")
        look_up = pkgutil.resolve_name("ray.experimental.internal_kv:_internal_kv_get")
        if not look_up("webui:url", namespace=names.KV_NAMESPACE_DASHBOARD):
            usual = trainer._create_default_callbacks
            trainer._create_default_callbacks = lambda: [
                one for one in usual() if type(one).__name__ != "PlacementGroupCleanerCallback"
            ]


def optuna_trial(searcher: Any, trial_id: str) -> Any:
    """The trial of its study that an OptunaSearch runs under this id."""
    if not hasattr(searcher, "_ot_trials"):
        raise _changed("run a sweep")
    return searcher._ot_trials[trial_id]

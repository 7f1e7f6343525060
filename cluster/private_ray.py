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


def autoscaler_groups() -> list[Any]:
    """The kinds of node that the autoscaler may start."""
    with suppress(*_GONE):
        config = pkgutil.resolve_name("ray._private.state:state").get_cluster_config()
        return list(config.node_group_configs) if config else []
    return []


def optuna_trial(searcher: Any, trial_id: str) -> Any:
    """The trial of its study that an OptunaSearch runs under this id."""
    if not hasattr(searcher, "_ot_trials"):
        raise _changed("run a sweep")
    return searcher._ot_trials[trial_id]

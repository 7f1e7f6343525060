"""`uncap serve`: deploys the application, waits, and drains it when told to stop."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from uncap.cluster.connection import Cluster, environment
from uncap.cluster.resources import nodes_of
from uncap.models.core.errors import InputError

if TYPE_CHECKING:
    from uncap.serve.graph import Plan

log = logging.getLogger(__name__)

_APPLICATION = "uncap"
_LOGGING = {"enable_access_log": False}  # The ingress writes its own, without the client's paths and queries.
# By default Serve's controller, and the metrics of each process, wake ten times a second on the model's own cores.
_PACE = {"RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5", "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000"}


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"{host}:{port} cannot be listened on ({error}). Choose another --host or --port.") from None


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _verdict(plan: "Plan", name: str) -> str | None:
    """Why a captioner refuses the bundle that is now in its place, by the checks that it passed at the start."""
    from uncap.pipelines.stored.bundles import read_bundle
    from uncap.serve.stages import require_vision

    try:
        require_vision(read_bundle(plan.bundles[name]), plan.bundles[name], plan.vision_for(name))
    except (ValueError, OSError) as error:
        return str(error)
    return None


def _watch_bundles(plan: "Plan", stop: threading.Event) -> None:
    """Until `stop`, tells the terminal of each roll-out, since the replicas' own logs stay in Ray's folder."""

    def contents() -> dict[str, object]:
        found: dict[str, object] = {}
        for name, place in plan.bundles.items():
            with suppress(ValueError, OSError):
                found[name] = {file: (info.size, info.mtime_ns) for file, info in place.children().items()}
        return found

    told = last = contents()
    while not stop.wait(plan.arguments.settings.serve.reload_seconds):
        before, last = last, contents()
        # A bundle that is still being copied is not yet refused.
        for name in [name for name in last if before.get(name) == last[name] != told.get(name)]:
            told = told | {name: last[name]}
            if cause := _verdict(plan, name):
                log.warning(f"The new bundle of {name} is refused, and the old one still answers: {cause}")
            else:
                log.info(f"Rolling out the new bundle of {name}.")


def serve_until_stopped(
    arguments: Mapping[str, Any], settings: Mapping[str, Any], host: str, port: int, address: str | None
) -> None:
    pace = {name: os.environ.get(name, value) for name, value in _PACE.items()}
    with environment(pace), Cluster(address) as cluster:
        from ray import serve

        from uncap.serve.graph import Plan

        plan = Plan.of({**arguments, "settings": settings})
        plan.gate.check_host(host)
        if cluster.address is None:
            _check_port(host, port)
        application = plan.bind(nodes_of(cluster))
        log.info("Loading the models.")
        serve.start(http_options={"host": host, "port": port}, logging_config=_LOGGING)
        if _APPLICATION in serve.status().applications:
            raise InputError(f"the cluster at {cluster.address} serves uncap already. Update it with `serve deploy`.")
        try:
            ingress = serve.run(application, name=_APPLICATION, logging_config=_LOGGING)
            with _stop_signal() as stop:
                log.info(f"Serving {', '.join(plan.bundles)} at http://{f'[{host}]' if ':' in host else host}:{port}/")
                _watch_bundles(plan, stop)
            log.info("Finishing the requests in progress.")
            ingress.broadcast("drain").results()
        finally:
            serve.delete(_APPLICATION)

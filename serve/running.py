"""`uncap serve`: deploys the application, waits, and drains it when told to stop."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from uncap.cluster.connection import Cluster
from uncap.cluster.resources import nodes_of
from uncap.models.core.errors import InputError

log = logging.getLogger(__name__)

_APPLICATION = "uncap"
_LOGGING = {"enable_access_log": False}  # The ingress writes its own, without the client's paths and queries.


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


def serve_until_stopped(
    arguments: Mapping[str, Any], settings: Mapping[str, Any], host: str, port: int, address: str | None
) -> None:
    with Cluster(address) as cluster:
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
                stop.wait()
            log.info("Finishing the requests in progress.")
            ingress.broadcast("drain").results()
        finally:
            serve.delete(_APPLICATION)

"""Joining a Ray cluster, or starting one that keeps to loopback and stopping it again."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from uncap.cluster.errors import Unavailable
from uncap.cluster.gpus import NO_GPUS
from uncap.cluster.private_ray import forget_token, node_on_loopback

log = logging.getLogger(__name__)

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_DASHBOARD = "RAY_TRAIN_ENABLE_STATE_TRACKING"  # Without it, the dashboard knows of no training run.
_ANY_CLUSTER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Or, under `uv run`, each worker builds the environment again.
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_COLOR_PREFIX": "0",  # Ray's notice of a dead worker would bring colour codes into a job's log.
}
_OWN_CLUSTER = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps a single node on 127.0.0.1.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_enable_worker_prestart": "0",  # Those lack our runtime environment, and so would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One more process in each training, for nodes that a cloud takes back.
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
_KEPT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TOP_PAD_": str(128 << 20)}
"""Without these, glibc hands a step's tensors back to the kernel, and the next step faults their pages in again."""


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _logs_to(handler: logging.Handler) -> Iterator[None]:
    """Ray's libraries each put a terminal handler on their logger when they are imported."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.data", "ray.train", "ray.tune", "ray.serve")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [handler], False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            warnings.filterwarnings("ignore", message="`ray_remote_args(_fn)?` is deprecated")
            yield
    finally:
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
        handler.close()


@contextmanager
def _native_errors_to(file: Path) -> Iterator[None]:
    """Ray's C++ writes notices to descriptor 2 whatever it is told. Python keeps the terminal, on another."""
    sys.stderr.flush()
    before = sys.stderr
    with os.fdopen(os.dup(2), "w", 1, before.encoding, before.errors) as terminal, file.open("ab") as sink:
        sys.stderr = terminal
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal.fileno(), 2)
            sys.stderr = before


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Ray takes SIGTERM over when it starts, and resets it when it stops. Its own handler ends in an abort."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)


@contextmanager
def _token() -> Iterator[None]:
    """The user's Ray token if there is one, so that their other Ray tools reach the cluster; else a one-off."""
    usual = Path.home() / ".ray" / "auth_token"
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        values = {}
    elif os.access(usual, os.R_OK):
        values = {"RAY_AUTH_TOKEN_PATH": str(usual)}
    else:
        values = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with environment(values):
        forget_token()
        try:
            yield
        finally:
            forget_token()


def named_address(address: str | None = None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def this_node() -> str:
    """Its address, in a process that belongs to a cluster."""
    ray = sys.modules.get("ray")
    return str(ray.util.get_node_ip_address()) if ray and ray.is_initialized() else ""


def check_reachable(address: str) -> None:
    """Ray itself tries a dead address for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 6379), timeout=5).close()
    except (OSError, ValueError) as error:
        raise Unavailable(
            f"no Ray cluster answers at {address} ({error}). Start it, or leave out --address and RAY_ADDRESS "
            "to run on this machine."
        ) from None


class Cluster:
    """Connects when work first needs it. On leaving, it undoes what it did and no more."""

    owns_terminal = False
    """Set by the command line. In another program, its standard error is left alone."""

    def __init__(self, address: str | None = None, gpus: float | None = None, wait_seconds: float = 1800) -> None:
        """`gpus` is each worker's share of one, if the user has named it."""
        self.address, self.gpus, self.wait_seconds = named_address(address), gpus, wait_seconds
        self.refused_a_gpu = False
        self._connected = self._started = False
        self._undo = ExitStack()

    @property
    def joins(self) -> bool:
        """Whether the cluster is there already, and so may have other nodes."""
        return self.address is not None or ("ray" in sys.modules and sys.modules["ray"].is_initialized())

    @property
    def is_own(self) -> bool:
        """Whether uncap starts it, or has, for this command alone."""
        return self._started or not self.joins

    @property
    def on_loopback(self) -> bool:
        """Whether all its nodes are on this machine's loopback, as that of a cluster that uncap starts is."""
        self.connect()
        return all(node["NodeManagerAddress"] == "127.0.0.1" for node in sys.modules["ray"].nodes())

    def __enter__(self) -> Self:
        if self.gpus == 0:
            if not self.owns_terminal and "torch" in sys.modules:
                sys.modules["torch"].cuda.is_available()  # CUDA reads the variable once. The program keeps its GPUs.
            self._undo.enter_context(environment(NO_GPUS))
        return self

    def __exit__(self, *_: object) -> None:
        self._connected = self._started = False
        self._undo.close()

    def connect(self) -> None:
        if self._connected:
            return
        self._connected = True
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return
        own = self._started = self.address is None
        if self.address:
            check_reachable(self.address)
        log.info("Starting Ray on this machine." if own else f"Joining Ray at {self.address}.")
        # By default torch's idle threads spin for milliseconds, and on a busy machine starve the one with work to do.
        patience = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "5000")}
        shown = {_DASHBOARD: os.environ.get(_DASHBOARD, "1")}
        self._undo.enter_context(environment(_ANY_CLUSTER | (_OWN_CLUSTER | patience if own else shown)))
        import ray
        import ray.data
        import ray.train

        options: dict[str, Any] = {"log_to_driver": False, "configure_logging": False}
        self._undo.enter_context(_sigterm_kept())
        with _logs_to(logging.NullHandler()), _sigterm_kept():
            try:
                context = self._start(options) if own else self._join(options)
            finally:
                self._undo.callback(ray.shutdown)
        self.logs = Path(getattr(context, "address_info", {}).get("session_dir") or tempfile.gettempdir()) / "logs"
        self.logs.mkdir(exist_ok=True)
        self._undo.enter_context(_logs_to(logging.FileHandler(self.logs / f"uncap-{os.getpid()}.log")))
        if self.owns_terminal:
            self._undo.enter_context(_native_errors_to(self.logs / f"uncap-{os.getpid()}.err"))
        log.debug(f"Ray's logs are in {self.logs}.")

    def _join(self, options: dict[str, Any]) -> Any:
        import ray

        try:
            return ray.init(self.address, **options)
        except ConnectionError as error:
            raise Unavailable(f"the Ray cluster at {self.address} cannot be joined: {error}") from error

    def _start(self, options: dict[str, Any]) -> Any:
        import ray

        self._undo.enter_context(node_on_loopback())
        # Unless it finds this file at home, Ray asks three cloud metadata addresses where it is running.
        # So Ray's own processes get a home of their own, and the workers get the user's back.
        home = Path(self._undo.enter_context(tempfile.TemporaryDirectory(prefix="uncap-ray-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._undo.enter_context(_token())
        workers = {name: os.environ.get(name, size) for name, size in _KEPT_MEMORY.items()} | {"HOME": str(Path.home())}
        with environment({"PYTHONUSERBASE": site.getuserbase(), "HOME": str(home)}):
            return ray.init("local", include_dashboard=False, runtime_env={"env_vars": workers}, **options)

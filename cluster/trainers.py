"""Running a training function on Ray Train workers. Import this only once a cluster is connected."""

import json
import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
import torch
from ray import cloudpickle
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from torch import distributed

from uncap.cluster.connection import Cluster, environment
from uncap.cluster.errors import Unavailable
from uncap.cluster.gpus import claim_gpus
from uncap.cluster.outages import Outage
from uncap.cluster.preflight import check_new_nodes
from uncap.cluster.private_ray import drop_idle_cleaner
from uncap.cluster.resources import Workers, await_room
from uncap.cluster.storage import Location

log = logging.getLogger(__name__)

_RESTARTS = 3
_LATEST = "latest"
_POLLING = "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"  # A report waits for the one before to be fetched, by default every 2 s.


def _meeting_place() -> str:
    address = ray.util.get_node_ip_address()
    with socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as taken:
        return f"tcp://{f'[{address}]' if ':' in address else address}:{taken.getsockname()[1]}"


def _join_group(whole_gpus: bool, rendezvous: str, rank: int, count: int) -> None:
    # Gloo would go by the host's name, which on many machines stands for loopback.
    for name, addresses in psutil.net_if_addrs().items():
        if any(one.address == ray.util.get_node_ip_address() for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    # NCCL refuses two workers on one GPU.
    backend = "nccl" if whole_gpus and torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, rendezvous, rank=rank, world_size=count)


class _Backend(Backend):
    """On one machine the workers meet through a file: torch's usual meeting place is a port on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(backend_config.prepare)
        count = len(worker_group)
        if count > 1:
            if backend_config.folder:
                rendezvous = f"file://{tempfile.mkdtemp(dir=backend_config.folder)}/rendezvous"
            else:
                rendezvous = worker_group.execute_single(0, _meeting_place)
            join = (_join_group, backend_config.whole_gpus, rendezvous)
            ray.get([worker_group.execute_single_async(rank, *join, rank, count) for rank in range(count)])


@dataclass
class _Config(TorchConfig):
    folder: str | None = None
    whole_gpus: bool = False
    prepare: Callable[[], None] = claim_gpus

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


@dataclass(frozen=True)
class Record:
    """What Ray Train knows a run by, the file that is its checkpoint, and where its own record of the run is left."""

    name: str
    checkpoint: Location
    folder: Location


def report(metrics: dict[str, float]) -> None:
    """For every worker to call, once the first has written the checkpoint."""
    context = ray.train.get_context()
    latest = ray.train.Checkpoint(f"{context.get_storage().experiment_fs_path}/{_LATEST}")
    ray.train.report(
        metrics,
        None if context.get_world_rank() else latest,
        _LATEST,
        checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD,
    )


@contextmanager
def _recorded(record: Record | None, folder: Path) -> Iterator[None]:
    """Ray Train writes beside the driver, since it neither waits out an outage nor replaces a file whole.

    Its checkpoint points to ours, as it advises for one that lies elsewhere.
    """
    if record:
        (Location.of(folder / _LATEST) / "checkpoint.json").write(json.dumps({"uri": record.checkpoint.uri}).encode())
    yield
    if record:
        for file in filter(Path.is_file, folder.rglob("*")):
            (record.folder / file.relative_to(folder).as_posix()).write(file.read_bytes())


def _fit(
    train: Callable[[torch.device], object], one_machine: bool, workers: Workers, record: Record | None
) -> list[str] | Exception:
    """The workers' nodes, or an error that a restart would only meet again."""
    packed = cloudpickle.dumps(train)  # Or Ray Train's controller, which starts first, would import all that it uses.

    def loop() -> list[str] | Exception:
        nodes = [ray.util.get_node_ip_address()] * workers.count
        if workers.count > 1:
            distributed.all_gather_object(nodes, nodes[0])
        try:
            cloudpickle.loads(packed)(get_device())
        except (ValueError, Outage) as error:
            return error
        return nodes

    interrupt, name = signal.getsignal(signal.SIGINT), record.name if record else "uncap"
    with (
        tempfile.TemporaryDirectory(prefix="uncap-train-") as folder,
        environment({_POLLING: os.environ.get(_POLLING, "0.25")}),
        _recorded(record, Path(folder, name)),
    ):
        trainer = TorchTrainer(
            loop,
            torch_config=_Config(
                folder=folder if one_machine else None, whole_gpus=workers.gpus == 1, prepare=claim_gpus
            ),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count, use_gpu=workers.gpus > 0, resources_per_worker=workers.resources
            ),
            run_config=ray.train.RunConfig(
                name=name, storage_path=folder, failure_config=ray.train.FailureConfig(controller_failure_limit=1)
            ),
        )
        drop_idle_cleaner(trainer)
        try:
            outcome: list[str] | Exception = trainer.fit().return_value
        except SystemExit:  # Ray Train answers Ctrl-C by exiting with status 0.
            raise KeyboardInterrupt from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, interrupt)
    return outcome


def run_on_trainers(
    train: Callable[[torch.device], object],
    one_machine: bool,
    workers: Workers,
    wait: float,
    cluster: Cluster | None = None,
    record: Record | None = None,
) -> None:
    """Calls `train` on every worker, and again if one is lost, on as many as then fit. It must resume by itself."""
    await_room(workers, wait)
    for left in range(_RESTARTS, -1, -1):
        if cluster:
            check_new_nodes(cluster)
        try:
            outcome = _fit(train, one_machine, workers, record)
        except ray.train.TrainingFailedError as error:
            if isinstance(cause := getattr(getattr(error, "controller_failure", None), "cause", None), Unavailable):
                raise cause from None
            if not left:
                raise
            log.debug(error)
            workers = await_room(workers, wait, or_fewer=True)
            log.warning(f"A training worker failed. Going on from the last checkpoint, on {workers}.")
            continue
        if isinstance(outcome, Exception):
            raise outcome
        if len(set(outcome)) > 1:
            log.info(f"Trained on the nodes {', '.join(sorted(set(outcome)))}.")
        return

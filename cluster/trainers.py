"""Running a training function on Ray Train workers. Import this only once a cluster is connected."""

import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
import ray
import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from torch import distributed

from uncap.cluster.outages import Outage
from uncap.cluster.resources import Workers, await_room

log = logging.getLogger(__name__)

_RESTARTS = 3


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

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def _fit(train: Callable[[torch.device], None], one_machine: bool, workers: Workers) -> list[str] | Exception:
    """The workers' nodes, or an error that a restart would only meet again."""

    def loop() -> list[str] | Exception:
        nodes = [ray.util.get_node_ip_address()] * workers.count
        if workers.count > 1:
            distributed.all_gather_object(nodes, nodes[0])
        try:
            train(get_device())
        except (ValueError, Outage) as error:
            return error
        return nodes

    interrupt = signal.getsignal(signal.SIGINT)
    with tempfile.TemporaryDirectory(prefix="uncap-train-") as folder:
        trainer = TorchTrainer(
            loop,
            torch_config=_Config(folder=folder if one_machine else None, whole_gpus=workers.gpus == 1),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count, use_gpu=workers.gpus > 0, resources_per_worker=workers.resources
            ),
            run_config=ray.train.RunConfig(
                name="uncap", storage_path=folder, failure_config=ray.train.FailureConfig(controller_failure_limit=1)
            ),
        )
        try:
            outcome: list[str] | Exception = trainer.fit().return_value
        except SystemExit:  # Ray Train answers Ctrl-C by exiting with status 0.
            raise KeyboardInterrupt from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, interrupt)
    return outcome


def run_on_trainers(train: Callable[[torch.device], None], one_machine: bool, workers: Workers, wait: float) -> None:
    """Calls `train` on every worker, and again if one is lost, on as many as then fit. It must resume by itself."""
    await_room(workers, wait)
    for left in range(_RESTARTS, -1, -1):
        try:
            outcome = _fit(train, one_machine, workers)
        except ray.train.TrainingFailedError as error:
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

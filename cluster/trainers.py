"""Running a training function on Ray Train workers. Import this only once a cluster is connected."""

import signal
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from uncap.cluster.resources import Workers

_RESTARTS = 3


def _join_group(backend: str, rendezvous: str, rank: int, count: int) -> None:
    torch.distributed.init_process_group(backend, f"file://{rendezvous}", rank=rank, world_size=count)


class _OneMachineBackend(Backend):
    """The workers meet through a file. Torch's usual meeting place is a port open on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        count = len(worker_group)
        if count > 1:
            rendezvous = f"{tempfile.mkdtemp(dir=backend_config.folder)}/rendezvous"
            join = (_join_group, backend_config.backend, rendezvous)
            ray.get([worker_group.execute_single_async(rank, *join, rank, count) for rank in range(count)])


@dataclass
class _OneMachineConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _OneMachineBackend


def run_on_trainers(train: Callable[[torch.device], None], one_machine: bool, workers: Workers) -> None:
    """Calls `train` on every worker, and on all of them again if one is lost. It must resume by itself."""

    def loop() -> ValueError | None:
        try:
            train(get_device())
        except ValueError as error:  # Bad input, which a restart would only meet again.
            return error
        return None

    interrupt = signal.getsignal(signal.SIGINT)
    with tempfile.TemporaryDirectory(prefix="uncap-train-") as folder:
        trainer = TorchTrainer(
            loop,
            torch_config=_OneMachineConfig(folder=folder) if one_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=workers.gpus > 0,
                resources_per_worker={"CPU": workers.cpus} | ({"GPU": workers.gpus} if workers.gpus else {}),
            ),
            run_config=ray.train.RunConfig(
                name="uncap",
                storage_path=folder,
                failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
            ),
        )
        try:
            result = trainer.fit()
        except SystemExit:  # Ray Train answers Ctrl-C by exiting with status 0.
            raise KeyboardInterrupt from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, interrupt)
    if result.return_value is not None:
        raise result.return_value

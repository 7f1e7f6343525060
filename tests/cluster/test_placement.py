"""Where workers go on a cluster that declares GPUs. No GPU is needed, and none computes."""

import gc
import json
import os
import time

import pytest
import ray
import torch

from uncap.cluster.actors import run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable
from uncap.cluster.private_ray import drop_idle_cleaner
from uncap.cluster.resources import Workers, await_room, inference_workers, nodes_of, training_workers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def declared():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 4, "GPU": 2, "memory": 16 << 30}))
        with Cluster() as cluster:
            cluster.connect()
            yield cluster


@pytest.mark.parametrize(("share", "count"), [(None, 2), (0.5, 4)])
def test_detectors_get_a_gpu_each_or_their_share(share, count, declared, monkeypatch):
    monkeypatch.setattr("uncap.cluster.actors.claim_gpus", lambda: None)
    workers = inference_workers(nodes_of(declared), 100, share)
    assert workers == Workers(count, 4 // count, share or 1)

    def held(_):
        ray.get(meeting.arrive.remote())
        return ray.get_gpu_ids(), ray.get_runtime_context().get_assigned_resources()["GPU"]

    @ray.remote(num_cpus=0, max_concurrency=16)
    class Meeting:
        """No job ends before every worker has begun one."""

        def __init__(self):
            import threading

            self.everyone = threading.Barrier(count)

        def arrive(self):
            if not self.everyone.broken:
                self.everyone.wait(200)

    meeting = Meeting.remote()
    found = list(run_on_actors(lambda: held, range(2 * count), workers, 60))
    assert sorted(int(gpu) for [gpu], _ in found) == [0] * count + [1] * count
    assert {amount for _, amount in found} == {share or 1}


def test_workers_that_die_as_they_start_leave_no_other_holding_its_cpus(declared, tmp_path):
    """As when a node is lost early. The first worker is mid-job then, and the next round needs the room."""

    def until(name):
        while not (tmp_path / name).exists():
            time.sleep(0.1)

    def start():
        try:
            (tmp_path / "first").mkdir()
        except FileExistsError:
            until("working")
            if len(deaths := list(tmp_path.glob("death-*"))) < 2:
                (tmp_path / f"death-{len(deaths)}").touch()
                os._exit(1)
            return lambda: abs

        def stuck(_):
            (tmp_path / "working").touch()
            until("never")

        return lambda: stuck

    class Starting:
        def __reduce__(self):
            return start, ()

    gc.disable()
    try:
        assert sorted(run_on_actors(Starting(), range(4), Workers(2, 2, 0), 120)) == [0, 1, 2, 3]
        assert await_room(Workers(2, 2, 0), 120)
    finally:
        gc.enable()


def test_training_gets_one_worker_for_each_gpu(declared, tmp_path, monkeypatch):
    from uncap.cluster.trainers import run_on_trainers

    monkeypatch.setattr("uncap.cluster.trainers.claim_gpus", lambda: None)

    def train(_):
        (tmp_path / str(ray.get_gpu_ids()[0])).touch()

    run_on_trainers(train, True, training_workers(nodes_of(declared), None), 60)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["0", "1"]


def test_without_a_dashboard_a_trainer_starts_no_process_to_watch_it(declared):
    from ray.train.torch import TorchTrainer

    trainer = TorchTrainer(lambda: None)
    usual = len(trainer._create_default_callbacks())
    drop_idle_cleaner(trainer)
    assert len(trainer._create_default_callbacks()) == usual - 1


def test_waiting_for_room_ends_with_a_reason(declared):
    with pytest.raises(Unavailable, match="no room for 3 workers with a GPU each"):
        await_room(Workers(3, 1, 1), 1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_gpu_that_torch_cannot_use_is_named_at_once(declared, caplog):
    from uncap.cluster.trainers import run_on_trainers

    one = Workers(1, 1, 1)
    for work in (lambda: list(run_on_actors(lambda: abs, [0], one, 120)), lambda: run_on_trainers(str, True, one, 120)):
        with pytest.raises(Unavailable, match=r"torch cannot use.*cluster\.gpus=0"):
            work()
    assert "A training worker failed" not in caplog.text


def test_a_worker_without_a_gpu_sees_none_and_a_groups_results_leave_it_one_by_one(declared, tmp_path):
    def work(job):
        while job and not (tmp_path / str(job - 1)).exists():
            time.sleep(0.1)
        return os.environ.get("CUDA_VISIBLE_DEVICES"), os.getpid()

    found = set()
    for number, result in enumerate(run_on_actors(lambda: work, range(3), Workers(2, 1, 0), 120, groups=[0, 0, 0])):
        (tmp_path / str(number)).touch()
        found.add(result)
    assert [visible for visible, _ in found] == [""]

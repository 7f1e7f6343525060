"""Where workers go on a cluster that declares GPUs. No GPU is needed, and none computes."""

import gc
import json
import os
import time

import pytest
import ray
from ray.core.generated import autoscaler_pb2

from uncap.cluster import resources
from uncap.cluster.actors import run_on_actors
from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable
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
def test_detectors_get_a_gpu_each_or_their_share(share, count, declared):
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


def test_training_gets_one_worker_for_each_gpu(declared, tmp_path):
    from uncap.cluster.trainers import run_on_trainers

    def train(_):
        (tmp_path / str(ray.get_gpu_ids()[0])).touch()

    run_on_trainers(train, True, training_workers(nodes_of(declared), None), 60)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["0", "1"]


def test_waiting_for_room_ends_with_a_reason(declared):
    with pytest.raises(Unavailable, match="no room for 3 workers with a GPU each"):
        await_room(Workers(3, 1, 1), 1)


def test_an_autoscaling_cluster_is_planned_at_its_full_size(declared, monkeypatch):
    groups = [{"resources": {"CPU": 8, "GPU": 1}, "max_count": 6}, {"resources": {"memory": 1}, "max_count": 1}]
    config = autoscaler_pb2.ClusterConfig(node_group_configs=groups)
    names = (ray._raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, ray._raylet.GCS_AUTOSCALER_STATE_NAMESPACE)
    monkeypatch.setattr(resources, "live_nodes", list)
    with pytest.raises(Unavailable, match="no CPUs"):
        nodes_of(declared)
    ray.experimental.internal_kv._internal_kv_put(names[0], config.SerializeToString(), namespace=names[1])
    assert inference_workers(nodes_of(declared), 100) == Workers(6, 8, 1)

import pytest

from uncap.cluster.claims import claimed
from uncap.cluster.connection import Cluster
from uncap.cluster.errors import Unavailable
from uncap.cluster.resources import Node, Workers, inference_workers, training_workers
from uncap.cluster.storage import Location
from uncap.models.core.devices import best_device

GB = 1 << 30


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    file = Location.of(tmp_path / "file")
    file.write(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*file"):
        file.write(b"new")
    assert file.read() == b"old" and len(list(tmp_path.iterdir())) == 1


def test_a_second_writer_is_refused(tmp_path):
    with (
        claimed(Location.of(tmp_path)),
        pytest.raises(Unavailable, match="another uncap"),
        claimed(Location.of(tmp_path)),
    ):
        pass


def test_a_uris_credentials_reach_workers_and_no_message():
    place = Location.of("s3://id:secret@bucket/runs?region=eu-west-1") / "a"
    assert str(place) == "s3://bucket/runs/a" and Location.of(place.address) == place


def test_workers_are_sized_to_the_gpus_or_else_the_cores_and_memory():
    cpus, gpus = [Node(8, 0, 8 * GB)], [Node(16, 2, 64 * GB), Node(4, 0, 8 * GB)]
    assert inference_workers(cpus, 100) == Workers(4, 2, 0) and inference_workers(gpus, 100) == Workers(2, 8, 1)
    assert training_workers(cpus, None) == Workers(1, 8, 0) and training_workers(gpus, None).count == 2
    with pytest.raises(Unavailable, match="needs 9 CPUs"):
        training_workers(cpus, 9)
    assert inference_workers([Node(8, 0, 11 * GB)], 100) == Workers(4, 2, 0)


def test_a_command_without_gpus_keeps_to_the_cpu_and_then_gives_them_back(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with Cluster(gpus=0):
        assert best_device().type == "cpu"
    assert best_device().type == "cuda"

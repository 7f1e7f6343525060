import pytest

from uncap.cluster.claims import claimed
from uncap.cluster.errors import Unavailable
from uncap.cluster.resources import Node, Workers, inference_workers, training_workers
from uncap.cluster.storage import Location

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

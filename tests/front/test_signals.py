"""SIGTERM, which schedulers and containers stop a job with."""

import signal

import pytest

from processes import UNCAP, Running
from uncap.cluster.storage import Location
from uncap.pipelines.stored.store import Store
from world import make_pictures, words


@pytest.mark.slow
def test_sigterm_stops_extract_as_ctrl_c_does_and_keeps_what_was_done(tiny, tmp_path):
    images, store = make_pictures(tmp_path / "in", 1000), tmp_path / "store"
    command = [*UNCAP, "extract", "--images", images, "--out", store, *words(tiny.settings)]
    with Running(command, tmp_path / "log") as job:
        job.until(lambda: len(list(store.glob("shards/*.parquet"))) > 6)
        job.send_signal(signal.SIGTERM)
        assert job.wait(120) == 143, job.log.read_text()
        job.await_last(90)
    assert job.log.read_text().endswith("Stopped. Run the same command again to continue.\n"), job.log.read_text()
    assert 0 < len(Store.open(Location.of(store))) < 1000

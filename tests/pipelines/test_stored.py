"""What released versions stored still opens. The folders in tests/stored are never made again, only added to."""

import json
import shutil
from pathlib import Path

import pytest

import uncap
from uncap.cluster.storage import Location
from uncap.pipelines.steps.settings import parse_yaml

FORMATS = sorted((Path(__file__).parents[1] / "stored").iterdir())


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_old_models_give_the_captions_that_they_gave_on_an_old_store(stored):
    for model, captions in json.loads((stored / "captions.json").read_text()).items():
        results = uncap.caption(stored / model, store=stored / "store")
        assert len(results) == 144 and [row["caption"] for row in results[::13]] == captions


def test_an_old_run_is_known_to_be_finished(stored, caplog):
    caplog.set_level("INFO", "uncap")
    settings = parse_yaml(Location.of(stored / "run" / "config.yaml"))["settings"]
    uncap.train(stored / "store", stored / "sentences.txt", stored / "run", settings=settings)
    assert "is trained already" in caplog.text

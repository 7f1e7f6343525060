"""`matching.by=both` starts nothing new, and what a release stored with it opens and continues.

The stored run never named it: a detector's settings beside an encoder chose it. The stored sweep named it.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import uncap
from keep_stored import captions_of
from uncap.cluster.storage import Location
from uncap.pipelines.stored.bundles import read_bundle

STORED = Path(__file__).parents[1] / "stored"
SENTENCES = STORED / "format-2" / "sentences.txt"
COMMANDS = json.loads((STORED / "format-2" / "both" / "commands.json").read_text())
ENCODER = {"encoder.weights": str(STORED / "format-2" / "encoder")}
DETECTOR = {"detector.weights": str(STORED / "format-1" / "detector")}
REFUSAL = r"matching\.by=both only continues a run or sweep that began with it.*matching\.by=embeddings"


@pytest.fixture
def stored(tmp_path):
    folder = shutil.copytree(STORED / "format-2" / "both", tmp_path / "both")

    def fit(out="run", more=None, **options):
        settings = COMMANDS["settings"]["fit"] | ENCODER | DETECTOR | (more or {})
        uncap.fit(folder / "images", SENTENCES, folder / out, precision="fp32", settings=settings, **options)

    def sweep(out="sweep", trials=1):
        settings = COMMANDS["settings"]["sweep"] | ENCODER
        uncap.sweep(folder / "run" / "store", SENTENCES, folder / out, trials=trials, settings=settings)

    return SimpleNamespace(
        folder=folder,
        fit=fit,
        sweep=sweep,
        captions=lambda model: captions_of(folder, model, "run/store", 4),
        recipe=lambda model: read_bundle(Location.of(folder / model)).recipe,
    )


def test_nothing_new_begins_with_it(stored):
    both, folder = {"matching.by": "both"}, stored.folder
    for command in (
        lambda: stored.fit("new", both),
        lambda: stored.fit("run", both, seed=1, overwrite=True),
        lambda: stored.sweep("new"),
        lambda: uncap.train(folder / "run" / "store", SENTENCES, folder / "new", config=folder / "sweep" / "best.yaml"),
    ):
        with pytest.raises(ValueError, match=REFUSAL):
            command()
    assert not (folder / "new").exists() and stored.captions("run") == COMMANDS["captions"]["run"]


def test_its_models_give_the_captions_that_they_gave(stored):
    assert {model: stored.captions(model) for model in COMMANDS["captions"]} == COMMANDS["captions"]
    moved = {"encoder": ENCODER["encoder.weights"], "weights": DETECTOR["detector.weights"]}
    images = sorted((stored.folder / "images").iterdir())[::4]
    model = uncap.load(stored.folder / "run", precision="fp32", **moved)
    assert model.caption(images, guess=True) == COMMANDS["captions"]["run"]


def test_its_finished_run_and_sweep_take_their_commands_again(stored, caplog):
    caplog.set_level("INFO", "uncap")
    stored.sweep()
    stored.fit(more={"decoding.max_words": 4})
    assert caplog.text.count("is trained already") == 2
    assert {stored.recipe(model).matching.by for model in ("run", "sweep/model")} == {"both"}
    assert max(len(caption.split()) for caption in stored.captions("run")) == 4


@pytest.mark.slow
def test_its_run_ends_from_a_checkpoint_and_its_sweep_takes_another_trial(stored, cluster):
    for manifest in (stored.folder / "run" / "store").rglob("manifest.json"):  # As if the detector had not moved.
        manifest.write_text(manifest.read_text().replace("/srv/example/detector", DETECTOR["detector.weights"]))
    shutil.rmtree(stored.folder / "run" / "model")
    stored.fit()
    assert stored.recipe("run").matching.by == "both" and all(stored.captions("run"))
    before = (stored.folder / "sweep" / "trials.csv").read_text().splitlines()
    stored.sweep(trials=2)
    *kept, added = (stored.folder / "sweep" / "trials.csv").read_text().splitlines()
    assert kept == before and added.split(",")[1] in ("complete", "stopped early")
    matching = stored.recipe("sweep/model").matching
    assert (matching.by, matching.term_weight) == ("both", 0.3)

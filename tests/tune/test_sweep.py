import csv
import json
import signal

import optuna
import pytest
import yaml

import uncap
from processes import UNCAP, Running
from uncap.cluster.storage import Location
from uncap.models.methods import make_recipe
from uncap.pipelines.settings import read_yaml
from uncap.pipelines.stored.bundles import read_bundle
from world import FORMS, SCENES, SMALL, make_store, words

pytestmark = pytest.mark.slow


def trials_of(folder):
    return list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))


def test_a_sweep_outlives_a_failed_trial_and_a_ctrl_c(world, tmp_path):
    # Eight heads do not divide a width of 36. The seed draws three good trials, and then two that learn too slowly.
    space = {"training.learning_rate": [0.00001, 0.01], "captioner.width": [32, 36], "captioner.heads": [4, 8]}
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    out = tmp_path / "sweep"
    command = [*UNCAP, "tune", "--store", world.store.location.uri, "--sentences", world.sentences, "--out", out]
    command += ["--trials", 9, "--space", tmp_path / "space.yaml", "sweep.sampler=random", *words(SMALL)]
    with Running(command, tmp_path / "first") as first:
        first.until(lambda: first.log.read_text().count("Trial ") >= 2)
        first.send_signal(signal.SIGINT)
        assert first.wait(120) == 130, first.log.read_text()
        first.await_last(90)
    done_before = [line.split(":")[0] for line in first.log.read_text().splitlines() if line.startswith("Trial ")]
    with Running(command, tmp_path / "second") as second:
        assert second.wait(600) == 0, second.log.read_text()
    said = second.log.read_text()
    assert "do not divide" in first.log.read_text() + said and "╭" not in said
    assert "No pair was used" in said and not any(f"{trial}:" in said for trial in done_before)

    trials = trials_of(out)
    assert len(trials) == 9 and {trial["state"] for trial in trials} == {"complete", "stopped early", "failed"}
    study = optuna.load_study(study_name="uncap", storage=f"sqlite:///{out}/study.db")
    best = read_bundle(Location.of(out / "model"))
    assert best.recipe.training.learning_rate == study.best_params["training.learning_rate"] == 0.01
    assert make_recipe(read_yaml(Location.of(out / "best.yaml"))) == best.recipe and world.named(best, 1) >= 0.8
    assert "training.learning_rate" in (out / "report.html").read_text()


def test_trials_on_two_workers_judged_by_references_say_that_pairs_were_used(world, tmp_path, caplog):
    caplog.set_level("INFO", "uncap")
    store = make_store(tmp_path / "store", SCENES).location.uri
    (tmp_path / "some.txt").write_text("".join(world.pairs.read_text().splitlines(keepends=True)[::29]))
    options = {"references": tmp_path / "some.txt", "workers": 2, "trials": 1, "settings": SMALL}
    model = read_bundle(Location.of(uncap.sweep(store, world.sentences, tmp_path / "sweep", **options)))
    assert "Pairs were used" in caplog.text and "references" in model.facts["chosen"]
    assert model.facts["coverage"]["images"] == len(SCENES) - 20
    assert float(trials_of(tmp_path / "sweep")[0]["objective"]) > 1
    assert yaml.safe_load((tmp_path / "sweep" / "sweep.yaml").read_text())["format_version"] == 2
    with pytest.raises(ValueError, match="differs in its settings"):
        uncap.sweep(store, world.sentences, tmp_path / "sweep", **options, seed=1)


def test_a_sweep_by_corrections_trains_once_finds_what_they_want_and_keeps_them(world, tmp_path, cluster, caplog):
    """The default is held to captions that are far too short. It is taken up again, with one more trial."""
    caplog.set_level("INFO", "uncap")
    typed = {f"{n:04}.jpg": FORMS[1].format(*scene) for n, scene in enumerate(SCENES) if n % 3 == 0}
    (file := tmp_path / "reviewed.json").write_text(json.dumps(typed))
    (space := tmp_path / "space.yaml").write_text("decoding.max_words: [4, 24]")
    store, out = world.store.location.uri, tmp_path / "sweep"
    options = {"corrections": file, "space": space, "settings": SMALL | {"decoding.max_words": 4, "seed": 1}}
    first = read_bundle(Location.of(uncap.sweep(store, world.sentences, out, trials=1, **options)))
    assert "The default settings are kept" in caplog.text and first.recipe.decoding.max_words == 4
    model = read_bundle(Location.of(uncap.sweep(store, world.sentences, out, trials=4, **options)))
    assert "clearly beats the default" in caplog.text and "clearly beats" in (out / "report.html").read_text()
    assert model.recipe.decoding.max_words == 24 and "cross-validated" in model.facts["chosen"]
    assert caplog.text.count("Training matched") == 1
    for folder in (out / "model", out / "best"):
        captions = {row["image_id"]: row["caption"] for row in uncap.caption(folder, store=store)}
        assert typed.items() <= captions.items()

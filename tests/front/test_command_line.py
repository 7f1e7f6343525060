import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import uncap
from uncap.cli.commands import app
from uncap.cluster.connection import Cluster

DOCS = Path(__file__).parents[2] / "docs"
FIT = "fit --images {images} --sentences {sentences} --out {tmp}/run"
TRAIN = "train --store {store} --sentences {sentences} --out {tmp}/run"


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr(Cluster, "connect", lambda _: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (FIT.replace("{images}", "{tmp}/missing"), "missing does not exist"),
        (FIT.replace("{images}", "{tmp}/empty"), "empty holds no images"),
        (FIT.replace("{sentences}", "{tmp}/empty.txt"), "empty.txt holds no sentences"),
        (FIT.replace("{sentences}", "{tmp}/french.txt") + " matching.by=terms", "--language"),
        (FIT.replace("{tmp}/run", "{images}"), "is not a run"),
        (FIT + " --metod matched", "--method"),
        (FIT + " --method object_centric", "Did you mean object-centric"),
        (FIT + " epochs=3", "mean .*training.epochs"),
        (FIT + " training.epochs=0", "training.epochs=0 is not valid"),
        (FIT + " --preset paper", "Add --method"),
        (FIT + " --method supervised", "--pairs"),
        (FIT + " --config {tmp}/french.txt", "french.txt"),
        (FIT + " --dictionary {tmp}/french.txt", "--language"),
        (TRAIN + " detector.size=64", "no effect on train"),
        (TRAIN.replace("{store}", "{images}"), "not a region store"),
        (TRAIN.replace("{sentences}", "{tmp}/unrelated.txt"), "almost nothing in common.*Most missed: .*spoon"),
        (TRAIN.replace("train", "tune") + " --space {tmp}/space.yaml", "space.yaml.*training.epochs"),
        ("caption --model {model} --store {store}", "needs owlvit at 128 px.*holds imported"),
        ("caption --images {images}", "--model BUNDLE, or --sentences"),
        ("caption --model {model} --images {images} --max-words 0", "--max-words is 0"),
        (TRAIN.replace("--store {store}", "--method sre-fine"), "sre-fine needs images"),
        (TRAIN + " --encoder {weights}", "owlvit model, which is no encoder"),
        (TRAIN + " matching.by=embedding", "Did you mean embeddings"),
        ("caption --model {images} --images {images}", "not a model bundle"),
        ("caption --model {model} --images {images} --out {tmp}/c.xlsx", "which format"),
        ("extract --images {images} --out {store} detector.weights={weights}", "holds regions from imported"),
        ("evaluate --captions {sentences} --references {references}", "does not say which image"),
        ("serve --model {model} --host 0.0.0.0", "--allow-anyone"),
        ("serve --model {model} --model {model}", "two models"),
        ("inspect {images}", "not a region store, a run or a model"),
        ("data cocoa --out {tmp}/d", "Did you mean coco"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_before_any_work(command, message, tiny, world, tmp_path, uncap_says):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty.txt").touch()
    (tmp_path / "french.txt").write_text("Un chien court dans la neige.\nUne fille saute très haut.\n")
    (tmp_path / "unrelated.txt").write_text("A spoon lies in a bowl.\nThe bowl holds a spoon.\n")
    (tmp_path / "space.yaml").write_text("training.epochs: {low: 0, high: 3}")
    places = {"images": tiny.images, "model": tiny.model, "weights": tiny.settings["detector.weights"], "tmp": tmp_path}
    places |= {"store": world.store.location.uri, "sentences": world.sentences, "references": world.references}
    said = uncap_says(*(word.format(**places) for word in command.split()))
    assert (said.status, said.out, said.err.lower().count("error:")) == (2, "", 1), said.err
    assert re.search(message, said.err, re.DOTALL) and "Traceback" not in said.err


def test_inspect_describes_a_store_a_bundle_and_a_corpus(tiny, world, uncap_says):
    assert re.search(r"Images +40\b", uncap_says("inspect", tiny.store.location.uri).out)
    assert "matched, seed 0" in uncap_says("inspect", tiny.model).out
    covered = uncap_says("inspect", "--store", world.store.location.uri, "--sentences", world.sentences).out
    assert re.search(r"beach +176 sentences +48 images", covered)


def test_a_few_images_are_captioned_to_standard_output(tiny, uncap_says):
    file = tiny.images / "000.png"
    assert uncap_says("caption", "--model", tiny.model, file).out == f"{file}\t{uncap.load(tiny.model).caption(file)}\n"


def test_sentences_caption_without_training(tiny, tiny_encoder, world, uncap_says):
    given = ("caption", "--sentences", world.sentences, "--encoder", tiny_encoder.weights, "--max-words", 8)
    caption = uncap_says(*given, tiny.images / "000.png").out.rstrip().partition("\t")[2]
    assert caption in world.sentences.read_text().splitlines() and len(caption.split()) <= 9


def test_doctor_reports_a_cluster_that_is_not_there(uncap_says):
    assert uncap_says("doctor").status == 0
    said = uncap_says("doctor", "--address", "127.0.0.1:9")
    assert said.status == 1 and "no Ray cluster answers" in said.out


def test_help_and_import_load_nothing_heavy_even_beside_a_users_models_py(tmp_path):
    for name in ("models", "pipelines", "serve", "tune", "cluster"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    code = (
        "import sys, uncap.cli; uncap.cli.run(['fit', '--help']);"
        "assert not {'torch', 'ray', 'pyarrow', 'numpy'} & sys.modules.keys();"
        "import uncap.pipelines.stored.bundles; assert 'ray' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "--sentences" in done.stdout, done.stderr


def test_the_manual_names_every_command_and_option():
    manual = (DOCS / "commands.md").read_text()
    for name, command in get_command(app).commands.items():
        options = [option for parameter in command.params for option in parameter.opts if option.startswith("--")]
        assert [word for word in (f"uncap {name}", *options) if word not in manual] == []


def test_the_table_of_settings_is_current(capsys):
    runpy.run_path(str(DOCS.parent / "scripts" / "settings.py"), run_name="__main__")
    assert capsys.readouterr().out == (DOCS / "settings.md").read_text(), (
        "python scripts/settings.py > docs/settings.md"
    )

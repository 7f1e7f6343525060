"""What released versions stored still opens. The folders in tests/stored are never made again, only added to."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from optuna.distributions import CategoricalDistribution, distribution_to_json
from pyarrow import parquet
from pydantic import create_model

import uncap
from keep_stored import captions_of
from uncap.cluster.storage import Location
from uncap.models.core.config import flatten
from uncap.models.matching.base import ImageFeatures
from uncap.models.methods import METHODS, known_settings
from uncap.models.text.words import split
from uncap.pipelines.settings import TRAINING_SECTIONS, gather, parse_yaml
from uncap.pipelines.stored import migrations
from uncap.pipelines.stored.bundles import read_bundle
from uncap.pipelines.stored.identity import changed_inputs
from uncap.pipelines.stored.parts import open_parts, part_in
from uncap.pipelines.stored.store import Row, Store, write_shard
from uncap.pipelines.train.choice import recipe_for_images
from uncap.pipelines.train.corpora import TextFiles
from uncap.tune.sweep import Sweep

FORMATS = sorted((Path(__file__).parents[1] / "stored").iterdir())
WITH_CORRECTIONS = [folder for folder in FORMATS if (folder / "corrected").exists()]
WITH_AN_ENCODER = [folder for folder in FORMATS if (folder / "encoder").exists()]
WITH_RUNS = [folder for folder in FORMATS if (folder / "commands.json").exists()]
WITH_A_RECORD = [folder for folder in FORMATS if (folder / ".uncap").exists()]


@pytest.fixture(params=WITH_RUNS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def commands(stored):
    return json.loads((stored / "commands.json").read_text())


@pytest.fixture(params=["as released", "with a new setting and a new default"])
def upgraded(request, monkeypatch):
    if request.param == "as released":
        return None
    for method in (METHODS["matched"], METHODS["matched"].by_terms):
        reranking = method.recipe.model_fields["reranking"].default.model_copy(update={"weight": 0.0})
        newer = create_model("Newer", __base__=method.recipe, polish=(int, 7), reranking=(type(reranking), reranking))
        monkeypatch.setitem(vars(method), "recipe", newer)
    monkeypatch.setitem(migrations.ADDED, "polish", 0)
    return "polish"


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def settings_of(stored, commands, command):
    """With the place that the weights have moved to. Only `fit` runs a detector."""
    roles = ("encoder", "detector") if command == "fit" else ("encoder",)
    moved = {f"{role}.weights": str(stored / role) for role in roles if (stored / role).exists()}
    return commands["settings"][command] | moved


def test_old_models_give_the_captions_that_they_gave_on_an_old_store(stored, commands, upgraded):
    expected = json.loads((stored / "captions.json").read_text()) | {"sweep/model": commands["captions"]["sweep/model"]}
    stores = commands.get("stores", {})
    assert {model: captions_of(stored, model, stores.get(model, "store")) for model in expected} == expected
    assert captions_of(stored, "fitted", "fitted/store", 1) == commands["captions"]["fitted"]
    moved = {"encoder": stored / "encoder"} if (stored / "encoder").exists() else {"weights": stored / "detector"}
    model = uncap.load(stored / "fitted", precision="fp32", **moved)
    assert model.caption(sorted((stored / "images").iterdir()), guess=True) == commands["captions"]["fitted"]
    assert not upgraded or getattr(read_bundle(Location.of(stored / "fitted")).recipe, upgraded) == 0


@pytest.mark.parametrize("folder", WITH_AN_ENCODER, ids=lambda folder: folder.name)
@pytest.mark.parametrize("model", ["run", "retrieval"])
def test_an_old_default_model_writes_only_supported_words_or_declines(folder, model):
    bundle, part = (
        read_bundle(Location.of(folder / model)),
        part_in(open_parts(Location.of(folder / "store")), "encoder"),
    )
    embeddings = torch.stack([row.embedding for row in part.rows()])[::5]
    supports = bundle.drafter.support(ImageFeatures.embedded(embeddings))
    for caption, support in zip(bundle.caption([{"encoder": one} for one in embeddings]), supports, strict=True):
        if caption.status == "ok":
            assert caption.words and set(split(caption.text)) <= support.sayable(support.allowed)
        else:
            assert caption.status == "low_confidence" and caption.reason and not caption.text


@pytest.mark.parametrize("folder", [one for one in FORMATS if one not in WITH_RUNS], ids=lambda folder: folder.name)
def test_old_bundles_and_exports_give_the_captions_that_they_gave(folder):
    expected = json.loads((folder / "captions.json").read_text())
    assert "exported" in expected and {model: captions_of(folder, model) for model in expected} == expected


@pytest.mark.parametrize("stored", WITH_A_RECORD, indirect=True, ids=lambda folder: folder.name)
def test_an_old_record_tells_a_typed_cell_from_ours(stored):
    table = stored / "captioned.csv"
    rows = list(csv.reader(table.read_text("utf-8-sig").splitlines()))
    column = rows[0].index("caption")
    rows[1][column] = "Typed by a person."
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    uncap.caption(stored / "run", store=stored / "store", out=table, guess=True, prefix="NEW:")
    typed, *ours = (row["caption"] for row in csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert typed == "Typed by a person." and len(ours) == 39 and all(text.startswith("NEW:") for text in ours)


def test_embeddings_that_were_stored_as_regions_are_read_as_they_are_beside_new_ones(tmp_path):
    place = shutil.copytree(FORMATS[1] / "fitted" / "store", tmp_path / "store")
    first, second = sorted((place / "shards").iterdir())
    table = parquet.read_table(first)
    rows = table.to_pylist()
    rows[0] |= {name: [] for name in ("features", "boxes", "scores")}  # As a blank picture was stored.
    parquet.write_table(type(table).from_pylist(rows, table.schema), first)
    old = {row["id"]: torch.tensor(row["features"]).half() for row in rows + parquet.read_table(second).to_pylist()}
    blank, new = rows[0]["id"], torch.eye(rows[0]["feature_width"])[0].half()
    store = Store.open(Location.of(place))
    store.add(write_shard(store.location, [Row("new.png", "", "", "", 1, 1, new)]))
    store.save()
    store, expected = Store.open(store.location), old | {"new.png": new, blank: torch.zeros_like(new)}
    torch.testing.assert_close({row.id: row.embedding for row in store.rows()}, expected, atol=0, rtol=0)
    quickly = {name: one for shard in store.shards for name, one in zip(*store.embeddings_in(shard), strict=True)}
    torch.testing.assert_close(quickly, {name: one for name, one in expected.items() if name != blank}, atol=0, rtol=0)
    results = uncap.caption(FORMATS[1] / "fitted", store=place, guess=True)
    assert {row["image_id"]: row["status"] for row in results if not row["caption"]} == {blank: "nothing_detected"}


def test_finished_runs_are_left_alone_by_their_commands(stored, commands, upgraded, caplog):
    caplog.set_level("INFO", "uncap")
    fitted = stored / "fitted"
    before = files_of(stored / "run"), files_of(fitted / "model"), (fitted / "config.yaml").read_bytes()
    settings = parse_yaml(Location.of(stored / "run" / "config.yaml"))["settings"]
    uncap.train(stored / "store", stored / "sentences.txt", stored / "run", settings=settings)
    settings = settings_of(stored, commands, "fit")
    for overwrite in (False, True):
        uncap.fit(stored / "images", stored / "sentences.txt", fitted, settings=settings, overwrite=overwrite)
    assert caplog.text.count("is trained already") == 3
    assert before == (files_of(stored / "run"), files_of(fitted / "model"), (fitted / "config.yaml").read_bytes())


def test_a_finished_sweep_is_left_alone_by_its_command(stored, commands, upgraded):
    before = files_of(stored / "sweep" / "best"), (stored / "sweep" / "trials.csv").read_text()
    trials = len(before[1].splitlines()) - 1
    uncap.sweep(
        stored / "store",
        stored / "sentences.txt",
        stored / "sweep",
        trials=trials,
        settings=settings_of(stored, commands, "sweep"),
    )
    assert before == (files_of(stored / "sweep" / "best"), (stored / "sweep" / "trials.csv").read_text())
    assert captions_of(stored, "sweep/model") == commands["captions"]["sweep/model"]


@pytest.mark.slow
@pytest.mark.parametrize("upgraded", ["with a new setting and a new default"], indirect=True)
def test_an_unfinished_run_ends_as_the_release_would_have_ended_it(stored, commands, upgraded, cluster, caplog):
    caplog.set_level("INFO", "uncap")
    uncap.train(
        stored / "store",
        stored / "sentences.txt",
        stored / "unfinished",
        settings=settings_of(stored, commands, "train"),
    )
    assert "Resuming from step" in caplog.text
    last = read_bundle(Location.of(stored / "unfinished")).facts["last_epoch"]
    assert last == pytest.approx(commands["continued"], abs=0.003)  # Processors round differently.
    assert captions_of(stored, "unfinished")[:4] == commands["captions"]["unfinished"][:4]


@pytest.mark.slow
def test_an_old_sweep_takes_more_trials(stored, commands, cluster):
    before = (stored / "sweep" / "trials.csv").read_text().splitlines()
    uncap.sweep(
        stored / "store",
        stored / "sentences.txt",
        stored / "sweep",
        trials=len(before),
        settings=settings_of(stored, commands, "sweep"),
    )
    assert (stored / "sweep" / "trials.csv").read_text().splitlines()[:-1] == before


def test_a_setting_for_caption_time_changes_the_model_and_no_weight(stored, commands):
    settings = settings_of(stored, commands, "fit")
    changes = {"decoding.max_words": 4, "reranking.sentences": 9}
    before, metrics = read_bundle(Location.of(stored / "fitted")), (stored / "fitted" / "metrics.jsonl").read_bytes()
    uncap.fit(stored / "images", stored / "sentences.txt", stored / "fitted", settings=settings | changes)
    after = read_bundle(Location.of(stored / "fitted"))
    assert after.captioner.embedding.weight.equal(before.captioner.embedding.weight) and len(after.datastore) == 9
    assert max(len(text.split()) for text in captions_of(stored, "fitted", "fitted/store", 1)) == 4
    assert (stored / "fitted" / "metrics.jsonl").read_bytes() == metrics


@pytest.mark.parametrize("stored", WITH_CORRECTIONS, indirect=True, ids=lambda folder: folder.name)
def test_old_corrections_are_final_and_outlast_their_command_and_a_new_training(stored):
    kept, run, store = json.loads((stored / "corrected.json").read_text()), stored / "corrected", stored / "store"
    styles = {"plain": stored / "sentences.txt", "excited": stored / "excited.txt"}
    for change in (None, {}, {"overwrite": True, "seed": 1}):
        if change is not None:
            uncap.train(store, styles, run, encoder=stored / "encoder", settings=kept["settings"], **change)
        for name, text, style in kept["typed"]:
            captions = {row["image_id"]: row["caption"] for row in uncap.caption(run, store=store, style=style)}
            assert captions[name] == text


@pytest.mark.parametrize("stored", WITH_CORRECTIONS, indirect=True, ids=lambda folder: folder.name)
def test_an_old_table_of_captions_keeps_them_when_only_new_images_are_asked_for(stored):
    def captions():
        rows = csv.DictReader((stored / "captioned.csv").read_text("utf-8-sig").splitlines())
        return {row["image_id"]: row["caption"] for row in rows}

    before = captions()
    uncap.caption(stored / "run", store=stored / "store", out=stored / "captioned.csv", only_new=True)
    assert len(before) == 40 and captions() == before


@pytest.mark.parametrize(("file", "model"), [("run/config.yaml", "run"), ("sweep/best.yaml", "sweep/model")])
def test_an_old_file_of_all_settings_gives_its_recipe_and_may_be_given_another_matching(file, model, stored):
    def recipe(**given):
        return recipe_for_images(gather("fit", TRAINING_SECTIONS, Location.of(stored / file), given, {}))

    assert recipe() == read_bundle(Location.of(stored / model)).recipe
    assert all(recipe(matching={"by": by}).captioner == recipe().captioner for by in ("terms", "embeddings"))


def test_an_old_run_goes_on_with_the_command_that_named_a_setting_which_is_not_read(stored, commands, caplog):
    caplog.set_level("INFO", "uncap")
    file, unread = stored / "run" / "config.yaml", {"matching.term_weight": 0.2}
    config = migrations.RUN.read(yaml.safe_load(file.read_text()), file)
    command = (stored / "store", stored / "sentences.txt", stored / "run")
    settings = {key: flatten(config["settings"])[key] for key in config["named"]} | unread
    file.write_text(yaml.safe_dump(config | migrations.RUN.header | {"named": list(settings)}))
    uncap.train(*command, settings=settings)
    assert "is trained already" in caplog.text
    with pytest.raises(ValueError, match=r"does not read the setting matching\.term_weight"):
        uncap.train(*command, settings=settings, seed=5, overwrite=True)


def test_an_old_sweep_keeps_a_space_that_holds_a_setting_which_is_not_read(stored, commands):
    file, space = stored / "sweep" / "sweep.yaml", stored / "space.yaml"
    space.write_text("pairing.shown: [2, 3]")
    choices = distribution_to_json(CategoricalDistribution([2, 3]))
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"space": {"pairing.shown": choices}}))
    settings = gather("tune", (*TRAINING_SECTIONS, "encoder"), None, settings_of(stored, commands, "sweep"), {})
    inputs = (Location.of(stored / "store"), TextFiles(Location.of(stored / "sentences.txt")), settings)
    assert list(Sweep.of(Location.of(file.parent), *inputs, Location.of(space), None).space) == ["pairing.shown"]
    with pytest.raises(ValueError, match=r"does not read the setting pairing\.shown"):
        Sweep.of(Location.of(stored / "new"), *inputs, Location.of(space), None)


@pytest.mark.parametrize("stored", FORMATS[:2], indirect=True, ids=lambda folder: folder.name)
def test_the_default_stores_no_setting_that_it_does_not_read(stored):
    default = flatten(METHODS["matched"].recipe().model_dump(mode="json"))
    dead = {"pairing.regions", "pairing.concepts", "pairing.searched", "pairing.max_terms", "extractor.epochs"}
    assert dead <= flatten(parse_yaml(Location.of(stored / "run" / "config.yaml"))["settings"]).keys() - default.keys()


def test_an_old_hash_stands_for_any_that_extends_it_and_a_new_one_for_itself_alone():
    def changed(before, now):
        return bool(changed_inputs({"encoder": {"hash": before}}, {"encoder": {"hash": now}}))

    assert not changed("a", "a+b") and not changed("a+b", "a+b") and changed("a+b", "a+c") and changed("c", "a+b")


def test_every_setting_has_a_value_for_what_was_stored_without_it():
    released = yaml.safe_load(Path(migrations.__file__).with_name("format-1-defaults.yaml").read_text())
    assert set(known_settings()) - flatten(released["usual"]).keys() == migrations.ADDED.keys()

"""A reviewed caption is final for its image, and like images learn from it."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

import uncap
from kills import killed_after
from reports import entries_of
from uncap.cluster.storage import Location
from uncap.pipelines.formats.corrections import Correction
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.review.stage import corrected
from uncap.pipelines.stored.bundles import read_bundle
from world import SCENES, embedding_of, extracted, picture

NEW = "Ünïcorn №5 — 独角兽!"
FEW = ["A dog on the beach.", "A cat in the street.", "A bird on a stick."]


@pytest.fixture
def run(tiny_encoder, world, tmp_path, monkeypatch):
    monkeypatch.setattr("uncap.cluster.connection.Cluster.connect", None)
    uncap.train(tiny_encoder.store.location.uri, world.styles, tmp_path / "run", method="retrieval")
    return tmp_path / "run"


def reviewed(run, images, texts, **options):
    """As the review page saves them."""
    uncap.caption(run, images, html=run.parent / "review.html", **options)
    entries = {entry["id"]: entry for entry in entries_of(run.parent / "review.html")}
    rows = (
        entries[name] | {"image_id": name, "caption": text, "style": options.get("style")}
        for name, text in texts.items()
    )
    (run.parent / "corrections.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return run.parent / "corrections.jsonl"


def test_a_new_image_gets_its_correction_under_any_name_and_a_namesake_does_not(run, tiny, tmp_path, uncap_says):
    (tmp_path / "new").mkdir()
    picture(500).save(tmp_path / "new" / "000.png")
    file = reviewed(run, tmp_path / "new", {"000.png": NEW})
    assert uncap_says("train", "--corrections", file, "--out", run).status == 0
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Author", "Someone")
    picture(500).save(tmp_path / "tagged.png", pnginfo=notes)
    model = uncap.load(run)
    assert model.caption([tmp_path / "new" / "000.png", tmp_path / "tagged.png", picture(500)]) == [NEW] * 3
    assert model.caption(picture(500), details=True, min_confidence=1, prefix="ohwx")["caption"] == f"ohwx {NEW}"
    assert NEW not in (model.caption(tiny.images / "000.png"), model.caption(picture(500), style="excited"))


def test_corrections_add_up_and_outlast_training_again(run, tiny, tiny_encoder, world, tmp_path):
    store = tiny_encoder.store.location.uri
    (tmp_path / "first.csv").write_text("image,caption\n001.png,First try.\n002.png,Hm\n")
    uncap.train(store, world.styles, run, method="retrieval", corrections=tmp_path / "first.csv")
    uncap.train(
        None,
        None,
        run,
        corrections=reviewed(run, [tiny.images / "003.png"], {str(tiny.images / "003.png"): "Wow!"}, style="excited"),
    )
    (tmp_path / "first.csv").write_text("image,caption\n001.png,Second try.\n")
    uncap.train(None, None, run, corrections=tmp_path / "first.csv")
    for _ in range(2):
        assert [row["caption"] for row in uncap.caption(run, store=store)[1:3]] == ["Second try.", "Hm"]
        assert uncap.caption(run, store=store, style="excited")[3]["caption"] == "Wow!"
        uncap.train(store, world.styles, run, method="retrieval", seed=1, overwrite=True)


def test_one_picture_under_two_names_gets_the_correction_of_each(run, tiny, tmp_path):
    (tmp_path / "new").mkdir()
    for name in ("small.png", "large.png"):
        shutil.copy(tiny.images / "000.png", tmp_path / "new" / name)
    Image.new("RGB", (20, 20), "white").save(tmp_path / "new" / "white.png")
    texts = {"large.png": "Size L", "small.png": "Size S", "white.png": "A white sheet"}
    uncap.train(None, None, run, corrections=reviewed(run, tmp_path / "new", texts))
    assert {row["image_id"]: row["caption"] for row in uncap.caption(run, tmp_path / "new")} == texts


def test_what_cannot_be_corrected_is_said_and_changes_nothing(run, world, tmp_path):
    before, file = (run / "model" / "bundle.json").read_bytes(), tmp_path / "c.csv"
    file.write_text("image,caption\nnowhere.png,A caption.\n")
    with pytest.raises(ValueError, match=r"c\.csv names 1 image that cannot be found, such as nowhere\.png"):
        uncap.train(None, None, run, corrections=file)
    with pytest.raises(ValueError, match="has no finished model to correct"):
        uncap.train(None, None, tmp_path / "other", corrections=file)
    with pytest.raises(ValueError, match="holds another run: the sentences differ"):
        uncap.train(None, world.sentences, run, method="retrieval", corrections=file)
    assert (run / "model" / "bundle.json").read_bytes() == before


def test_like_images_learn_a_word_from_corrections_and_an_unlike_one_does_not(world, trained):
    bundle, dogs = trained("matched"), [number for number, scene in enumerate(SCENES) if scene[1] == "dog"]
    given = [
        Correction(f"{n:04}.jpg", "A {} terrier with a {} on the {}.".format(SCENES[n][0], *SCENES[n][2:]))
        for n in dogs
    ]
    after = corrected(bundle, given, Location.of("c"), [world.embedded.location], {}, Limits())
    like, unlike = after.caption([{"encoder": embedding_of(SCENES[number], 5000)} for number in (7, 112)])
    assert "terrier" in like.text and like.confidence < 1 and "cat" in unlike.text and "terrier" not in unlike.text


def test_without_an_encoder_a_correction_is_still_final(tiny, tmp_path):
    model = uncap.load(tiny.model)
    corrections = [Correction("001.png", NEW)]
    model._bundle = corrected(model._bundle, corrections, Location.of(tiny.images / "c"), [], {}, Limits())
    assert [text == NEW for text in model.caption(sorted(tiny.images.iterdir())[:3])] == [False, True, False]


def give(run, file, texts, **options):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(json.dumps({"image": str(name), "caption": text}) + "\n" for name, text in texts.items()))
    uncap.train(None, None, run, corrections=file, **options)


def saved(seed, file):
    file.parent.mkdir(exist_ok=True)
    picture(seed).save(file)
    return file


@pytest.fixture
def retrain(run, tiny_encoder, world):
    def again(sentences=world.styles, store=tiny_encoder.store.location.uri, **options):
        uncap.train(store, sentences, run, method="retrieval", overwrite=True, **options)

    return again


@pytest.mark.parametrize(
    ("table", "name"), [("fix.csv", "autumn/001.png"), ("fix.csv", "Autumn\\001.png"), ("autumn/fix.csv", "001.png")]
)
def test_a_name_that_is_a_file_means_that_file_and_not_a_training_image(run, tiny, tmp_path, table, name):
    new = saved(500, tmp_path / "autumn" / "001.png")
    give(run, tmp_path / table, {name: NEW})
    assert [text == NEW for text in uncap.load(run).caption([new, tiny.images / "001.png"])] == [True, False]


def test_a_name_is_never_guessed_to_be_a_namesake(run, tiny, tiny_encoder, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"cannot be found, such as winter/001\.png"):
        give(run, tmp_path / "fix.jsonl", {"winter/001.png": NEW})
    monkeypatch.chdir(saved(501, tmp_path / "here" / "x.png").parent)
    saved(502, tmp_path / "x.png")
    with pytest.raises(ValueError, match=r"x\.png in .* could be .* which differ"):
        give(run, tmp_path / "fix.jsonl", {"x.png": NEW})
    new = saved(500, tmp_path / "autumn" / "001.png")
    store = extracted(new.parent, tiny_encoder.identity, tmp_path / "store").location.uri
    (tmp_path / "fix.csv").write_text(f"image,caption\n001.png,New\n{tiny.images.name}/002.png,Old\n")
    uncap.train(store, None, run, corrections=tmp_path / "fix.csv")
    captions = uncap.load(run).caption([new, tiny.images / "002.png", tiny.images / "001.png"])
    assert captions[:2] == ["New", "Old"] and captions[2] != "New"


def test_the_later_correction_of_an_image_wins_under_any_name(run, tmp_path):
    new = saved(500, tmp_path / "autumn" / "x.png")
    shutil.copy(new, tmp_path / "copy.png")
    rounds = [("fix.jsonl", ["autumn/x.png"]), ("autumn/fix.jsonl", ["x.png"]), ("fix.jsonl", ["copy.png"])]
    for table, names in [*rounds, ("fix.jsonl", ["autumn/x.png", new])]:
        give(run, tmp_path / table, {name: f"As {name}" for name in names})
        rows = uncap.caption(run, new.parent) + uncap.caption(run, str(tmp_path / "*" / "x.png"))
        assert {row["caption"] for row in rows} == {f"As {names[-1]}"}
    events = map(json.loads, (run / "corrections" / "history.jsonl").read_text().splitlines()[1:])
    assert [event["caption"] for event in events][:3] == ["As autumn/x.png", "As x.png", "As copy.png"]


def test_copies_that_were_corrected_side_by_side_are_then_corrected_one_by_one(run, tmp_path):
    files = [saved(500, tmp_path / "new" / f"{size}.png") for size in "lms"]
    for texts in ({"new/l.png": "L", "new/s.png": "S"}, {"new/m.png": "M"}, {files[2]: "Small"}):
        give(run, tmp_path / "fix.jsonl", texts)
    assert [row["caption"] for row in uncap.caption(run, tmp_path / "new")] == ["L", "M", "Small"]


def test_corrections_follow_a_renamed_style_and_wait_for_one_that_is_gone(run, retrain, tiny, world, caplog):
    image, (plain, excited) = tiny.images / "003.png", world.styles.values()
    uncap.train(None, None, run, corrections=reviewed(run, [image], {str(image): "Wow!"}, style="excited"))
    give(run, run.parent / "fix.jsonl", {image: "Hm."})

    def captions(*styles):
        return [uncap.load(run).caption(image, style=style) for style in styles]

    shutil.rmtree(run / "model")
    retrain({"keen": excited, "plain": plain})
    assert captions("keen", "plain") == ["Wow!", "Hm."]
    retrain({"plain": plain, "excited": ["A sentence of quite another kind."] * 3, "keen": excited})
    assert [text == "Wow!" for text in captions("keen", "excited")] == [True, False]
    retrain({"plain": plain, "formal": ["There is an animal in the picture."] * 3})
    assert "Wow!" not in captions("plain", "formal") and "no style keen, so it leaves out 1 correction" in caplog.text
    retrain(plain)
    assert captions(None) == ["Hm."]
    retrain({"usual": plain, "keen": excited})
    assert captions("keen", "usual") == ["Wow!", "Hm."]


def test_corrections_outlast_the_model_and_their_files_and_travel_with_a_copy(run, retrain, tmp_path):
    give(run, tmp_path / "fix.jsonl", {saved(500, tmp_path / "x.png"): NEW})
    (tmp_path / "x.png").unlink()
    shutil.rmtree(run / "model")
    retrain()
    assert uncap.load(shutil.copytree(run / "model", tmp_path / "copy")).caption(picture(500)) == NEW


def test_another_encoder_and_another_run_take_the_corrections_over(run, retrain, tiny_encoder, world, tmp_path):
    from seeded import write_tiny_encoder

    give(run, tmp_path / "fix.jsonl", {saved(500, tmp_path / "x.png"): NEW, saved(501, tmp_path / "y.png"): "Wrong"})
    retrain(store=None, encoder=write_tiny_encoder(tmp_path / "clip", "clip"), withdraw=tmp_path / "y.png")
    uncap.train(tiny_encoder.store.location.uri, world.styles, tmp_path / "other", method="retrieval", corrections=run)
    for model in (run, tmp_path / "other"):
        kept, withdrawn = uncap.load(model).caption([picture(500), picture(501)], details=True)
        assert (kept["caption"], kept["confidence"]) == (NEW, 1) and withdrawn["confidence"] < 1


def test_a_withdrawn_correction_stays_withdrawn_and_on_record(run, retrain, tiny, tmp_path, uncap_says):
    images = [tiny.images / f"00{number}.png" for number in (1, 2, 3)]
    before = uncap.load(run).caption(images)
    give(run, tmp_path / "fix.jsonl", {"001.png": "One", "002.png": "Two", "003.png": "Three"})
    said = uncap_says("train", "--out", run, "--withdraw", "001.png", "--withdraw", "009.png")
    assert said.status == 2 and "009.png has no correction to withdraw" in said.err
    for _ in range(2):
        assert uncap_says("train", "--out", run, "--withdraw", "001.png", "--withdraw", images[1]).status == 0
    retrain(seed=1)
    assert [row["confidence"] == 1 for row in uncap.load(run).caption(images, details=True)] == [False, False, True]
    assert "3 given and 2 withdrawn" in uncap_says("inspect", run).out
    uncap.train(None, None, run, withdraw=images[2])
    assert uncap.load(run).caption(images) == before and not list((run / "model").glob("corrections.*"))
    assert "Three" in (run / "corrections" / "history.jsonl").read_text()


def test_what_no_person_typed_is_taken_out_of_a_correction(run, tiny, tmp_path):
    typed = "\x1b[1;31mA\0 red\x1b[0m\x1b[K\tcafe\u0301\u200b \x1b]8;;file:///x\x07sign\x7f\ud83d\uffff, 👩\u200d🔧 <b>"
    give(run, tmp_path / "fix.jsonl", {"001.png": typed, "002.png": "\x1b[0m\0"})
    first, second = uncap.load(run).caption([tiny.images / "001.png", tiny.images / "002.png"], details=True)
    assert first["caption"] == "A red café sign, 👩\u200d🔧 <b>" and second["confidence"] < 1


def test_a_new_model_leaves_the_users_files_and_an_edited_card(run, retrain, tmp_path):
    model = run / "model"
    give(run, tmp_path / "fix.jsonl", {"001.png": "One"})
    card = (model / "README.md").read_text()
    assert "Reviewed captions | 1" in card
    own = {".git/HEAD": "ref", "LICENSE": "MIT", "config.json": "{}", "README.md": card.replace("An image", "Our")}
    (model / ".git").mkdir()
    for name, text in own.items():
        (model / name).write_text(text)
    give(run, tmp_path / "fix.jsonl", {"002.png": "Two"})
    retrain(seed=1, settings={"reranking.expansion": 0})
    assert {name: (model / name).read_text() for name in own} == own and not list(model.glob("expansion.*"))
    assert "Reviewed captions | 2" in (model / "README.uncap.md").read_text()


@pytest.mark.parametrize("command", ["correct", "retrain"])
def test_a_kill_at_any_write_leaves_a_whole_model_and_every_correction(
    run, retrain, tiny, tiny_encoder, tmp_path, command
):
    images = [tiny.images / "001.png", saved(500, tmp_path / "x.png")]
    give(run, tmp_path / "fix.jsonl", {"001.png": "One"})
    start = shutil.copytree(run, tmp_path / "start")
    work = {
        "correct": lambda: give(run, tmp_path / "fix.jsonl", {"x.png": "Two"}),
        "retrain": lambda: retrain(FEW, store=None, encoder=tiny_encoder.weights),
    }[command]
    for writes in itertools.count():
        shutil.rmtree(run)
        shutil.copytree(start, run)
        with killed_after(writes) as killing:
            work()
        assert read_bundle(Location.of(run)).corrections.captions[0].text == "One"
        if not killing.happened:
            break
        work()
        assert len(read_bundle(Location.of(run)).corrections.captions) == 1 + (command == "correct")
        assert not list((run / "model").glob(".*"))
    first, second = uncap.load(run).caption(images)
    assert writes > 5 and first == "One" and (second == "Two") == (command == "correct")


def test_a_damaged_history_stops_every_command_that_would_replace_the_model(run, retrain, tmp_path):
    give(run, tmp_path / "fix.jsonl", {"001.png": "One"})
    history = run / "corrections" / "history.jsonl"
    history.write_bytes(cut := history.read_bytes()[:-20])
    for command in (lambda: retrain(seed=1), lambda: give(run, tmp_path / "fix.jsonl", {"002.png": "Two"})):
        with pytest.raises(ValueError, match=r"line 2 of .*history\.jsonl is damaged"):
            command()
    assert history.read_bytes() == cut and read_bundle(Location.of(run)).corrections.captions[0].text == "One"


@pytest.mark.parametrize("state", ["whole", "damaged", "without its manifest", "stranded in a draft"])
def test_corrections_that_only_a_model_of_format_2_holds_are_carried_into_the_run(tmp_path, state, monkeypatch):
    monkeypatch.setattr("uncap.cluster.connection.Cluster.connect", None)
    stored = Path(__file__).parents[1] / "stored" / "format-2"
    run = shutil.copytree(stored / "corrected", tmp_path / "run")
    if state == "damaged":
        (run / "model" / "datastore.safetensors").write_bytes(b"")
    elif state == "without its manifest":
        (run / "model" / "bundle.json").unlink()
        # The release also kept a correction under the image's other name, and whatever a file held.
        first, *others = json.loads((run / "model" / "corrections.json").read_text())["captions"]
        captions = [first | {"text": "Earlier"}, first | {"name": "images/001.png", "text": "A\0 typed caption."}]
        (run / "model" / "corrections.json").write_text(json.dumps({"captions": captions + others}))
    elif state == "stranded in a draft":
        (run / "model").rename(run / ".0123abcd.partial")
    for styles in ({"plain": FEW}, {"plain": FEW, "excited": [f"Wow! {text}" for text in FEW]}):
        uncap.train(None, styles, run, method="retrieval", encoder=stored / "encoder", overwrite=True)
    model = uncap.load(run)
    assert model.caption(stored / "images" / "002.png", style="excited") == "Wow, typed!"
    assert [row["caption"] for row in uncap.caption(run, stored / "images")[1:3]] == ["A typed caption.", NEW]
    assert read_bundle(Location.of(run)).corrections.embeddings.any(dim=1).all() or state == "without its manifest"


def retyped(table, place, changes):
    """As a spreadsheet saves it. changes: an image's id -> its new cells."""
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    with place.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | changes.get(row["image_id"], {}) for row in rows)
    return place


@pytest.mark.parametrize("name", ["captioned.csv", "saved as.csv"])
def test_of_an_edited_table_only_the_changed_rows_count_and_without_their_frame(run, tiny, tmp_path, name):
    files = [saved(500 + number, tmp_path / "autumn" / f"00{number}.png") for number in range(4)]
    table, asked = tmp_path / "captioned.csv", {"prefix": "SALE:", "suffix": "(new)", "style": "excited", "guess": True}
    uncap.caption(run, tmp_path / "autumn", out=table, min_confidence=0.99, **asked)
    with pytest.raises(ValueError, match=r"no caption in .* has been changed"):
        uncap.train(None, None, run, corrections=table)
    (tmp_path / "renamed.csv").write_text(table.read_text("utf-8-sig").replace("image_id,caption", "Photo,Caption"))
    with pytest.raises(ValueError, match="but not its columns' names"):
        uncap.train(None, None, run, corrections=tmp_path / "renamed.csv")
    changes = {"001.png": {"caption": "SALE: A red coat (new)"}, "002.png": {"caption": "A hat"}}
    uncap.train(None, None, run, corrections=retyped(table, tmp_path / name, changes))
    results = uncap.load(run).caption([*files, tiny.images / "001.png"], details=True, **asked)
    final = [result["caption"] if result["confidence"] == 1 else None for result in results]
    assert final == [None, "SALE: A red coat (new)", "SALE: A hat (new)", None, None]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_table_of_ours_without_a_record_makes_no_untouched_row_final(run, tiny_encoder, tmp_path, delimiter):
    """Not even beside another table of the same images, which has one."""
    uncap.caption(run, store=tiny_encoder.store.location.uri, out=tmp_path / "other.csv", prefix="SALE:")
    old, file = Path(__file__).parents[1] / "stored" / "format-2" / "captioned.csv", tmp_path / "old.csv"
    rows = list(csv.reader(retyped(old, file, {"003.png": {"caption": NEW}}).read_text().splitlines()))
    file = file.with_suffix(".csv" if delimiter == "," else ".tsv")

    def give_rows():
        with file.open("w", newline="") as opened:
            csv.writer(opened, delimiter=delimiter).writerows(rows)
        uncap.train(None, None, run, corrections=file)

    with pytest.raises(ValueError, match="no record of which you have changed"):
        give_rows()
    assert not (run / "corrections").joinpath("history.jsonl").exists()
    rows[4][2:] = [""] * 3
    give_rows()
    assert [(one.name, one.text) for one in read_bundle(Location.of(run)).corrections.captions] == [("003.png", NEW)]


def test_coco_results_of_ours_count_only_by_their_record(run, tiny_encoder, tmp_path):
    file, store = tmp_path / "captions.json", tiny_encoder.store.location.uri
    file.write_text('[\n{"image_id": "000.png", "caption": "A dog."},\n{"image_id": "001.png", "caption": "Hm"}\n]\n')
    with pytest.raises(ValueError, match="no record of which you have changed"):
        uncap.train(None, None, run, corrections=file)
    file.unlink()
    uncap.caption(run, store=store, out=file)
    rows = json.loads(file.read_text())
    file.write_text(json.dumps([*rows[:2], rows[2] | {"caption": NEW}, *rows[3:]], indent=2))
    uncap.train(None, None, run, corrections=file)
    assert [(one.name, one.text) for one in read_bundle(Location.of(run)).corrections.captions] == [("002.png", NEW)]

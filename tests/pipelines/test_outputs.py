import csv
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

import uncap
from reports import entries_of
from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import Location
from uncap.pipelines.caption import stored_captions
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import list_images
from uncap.pipelines.outputs.captions import Destinations, Outputs
from uncap.pipelines.outputs.places import protect
from uncap.pipelines.stored.store import Failure, Store, write_shard
from world import encoded, make_pictures, picture


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number, name in enumerate(
        ["=cmd.png", "<img src=x>.png", "COCO_val2014_000000000042.png", "0012345678905.png"]
    ):
        picture(number).save(tmp_path / "in" / name)
    Image.new("RGB", (50, 50), "white").save(tmp_path / "in" / "blank.png")
    (tmp_path / "in" / "broken.jpg").write_text("<html>404</html>")
    return tmp_path / "in"


def test_coco_results_have_every_image_with_its_id_or_status(tiny, folder, tmp_path):
    uncap.caption(tiny.model, folder, out=tmp_path / "c.json")
    rows = {row["image_id"]: row for row in json.loads((tmp_path / "c.json").read_text())}
    assert rows[42].keys() == {"image_id", "caption"} and rows[42]["caption"] and rows["0012345678905.png"]["caption"]
    assert [(rows[name]["caption"], rows[name]["status"]) for name in ("blank.png", "broken.jpg")] == [
        ("", "nothing_detected"),
        ("", "unreadable"),
    ]


def test_every_format_holds_the_same_captions_and_a_formula_stays_text(tiny, folder, tmp_path):
    for name in ("c.jsonl", "c.csv", "c.parquet", "metadata.jsonl"):
        results = uncap.caption(tiny.model, folder, out=tmp_path / name, html=tmp_path / "g.html")
    expected = [row["caption"] for row in results]
    lines, metadata = (
        [*map(json.loads, (tmp_path / n).read_text().splitlines())] for n in ("c.jsonl", "metadata.jsonl")
    )
    sheet = list(csv.DictReader((tmp_path / "c.csv").read_text("utf-8-sig").splitlines()))
    for rows in (lines, sheet, parquet.read_table(tmp_path / "c.parquet").to_pylist()):
        assert [row["caption"] for row in rows] == expected
        assert [float(row["confidence"]) for row in rows] == [row["confidence"] for row in results]
    assert results[0]["confidence"] > 0
    shown = [(entry["confidence"], entry["caption"]) for entry in entries_of(tmp_path / "g.html")]
    assert shown[:-1] == sorted(shown[:-1], key=lambda one: one[0]) and sorted(shown) == sorted(
        (r["confidence"], r["caption"]) for r in results
    )
    assert [row["text"] for row in metadata] == expected[:-1]
    assert "'=cmd.png" in [row["image_id"] for row in sheet]


def test_sidecars_are_never_overwritten_unasked(tiny, folder):
    (folder / "=cmd.txt").write_text("mine")
    uncap.caption(tiny.model, folder, sidecars=True)
    assert (folder / "=cmd.txt").read_text() == "mine" and (folder / "0012345678905.txt").read_text().endswith(".\n")
    uncap.caption(tiny.model, folder, sidecars=True, overwrite=True)
    assert (folder / "=cmd.txt").read_text() == uncap.load(tiny.model).caption(folder / "=cmd.png") + "\n"


def test_a_name_with_markup_is_text_in_the_gallery(tiny, folder, tmp_path):
    uncap.caption(tiny.model, folder, html=tmp_path / "g.html")
    page = (tmp_path / "g.html").read_text()
    assert "<img src=x>" not in page and page.count("data:image/jpeg") == 5
    assert "<img src=x>.png" in [entry["id"] for entry in entries_of(tmp_path / "g.html")]


def test_two_images_that_would_share_an_id_are_refused_first(tiny, folder, tmp_path):
    shutil.copy(folder / "=cmd.png", folder / "000000000042.png")
    with pytest.raises(ValueError, match="would both get the id 42"):
        uncap.caption(tiny.model, folder, out=tmp_path / "c.json")


def test_paths_bytes_pictures_and_the_store_give_the_same_captions(tiny):
    model, files = uncap.load(tiny.model, precision="fp32"), sorted(tiny.images.iterdir())
    stored = [row["caption"] for row in uncap.caption(tiny.model, store=tiny.store.location.uri)]
    assert len(set(stored)) > 3
    assert model.caption(files) == model.caption([f.read_bytes() for f in files]) == stored
    assert [model.caption(Image.open(file)) for file in files] == stored


def test_the_page_of_a_large_store_has_its_least_confident_captions_in_detail(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("uncap.pipelines.pages.review.MOST_SHOWN", 20)
    results = uncap.caption(tiny.model, store=tiny.store.location.uri, html=tmp_path / "g.html")
    entries = entries_of(tmp_path / "g.html")
    assert [entry["confidence"] for entry in entries] == sorted(row["confidence"] for row in results)[:20]
    assert all(entry["alternatives"] for entry in entries) and any(entry["regions"] for entry in entries)
    assert "20 of 40 images, the least confident first" in (tmp_path / "g.html").read_text()


def test_metadata_names_images_from_its_own_folder_and_datasets_loads_it(tiny, tmp_path, caplog):
    import datasets

    images = make_pictures(tmp_path / "set" / "photos", 3)
    expected = [row["caption"] for row in uncap.caption(tiny.model, images, out=tmp_path / "set" / "metadata.jsonl")]
    datasets.config.HF_HUB_OFFLINE = datasets.config.HF_DATASETS_OFFLINE = True
    loaded = datasets.load_dataset("imagefolder", data_dir=tmp_path / "set", cache_dir=str(tmp_path), split="train")
    assert [(row["image"].tobytes(), row["text"]) for row in loaded] == [
        (picture(number).tobytes(), caption) for number, caption in enumerate(expected)
    ]
    assert "outside its folder" not in caplog.text
    uncap.caption(tiny.model, store=tiny.store.location.uri, out=tmp_path / "metadata.jsonl")
    first = json.loads((tmp_path / "metadata.jsonl").read_text().splitlines()[0])
    assert (tmp_path / first["file_name"]).samefile(tiny.images / "000.png") and "outside its folder" in caplog.text


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_no_choice_of_output_changes_an_input_or_a_file_of_another_kind(tiny, tmp_path):
    shutil.copytree(tiny.model, tmp_path / "model")
    shutil.copytree(tiny.store.location.local, tmp_path / "store")
    images = make_pictures(tmp_path / "images", 2)
    (images / "000.txt").write_text("000.png\n001.png\n")
    parquet.write_table(pyarrow.table({"image": [encoded(picture(0))]}), tmp_path / "data.parquet")
    (tmp_path / "link.parquet").symlink_to("data.parquet")
    (tmp_path / "notes.html").write_text("<html>Mine</html>")
    (tmp_path / "references.json").write_text('{"annotations": []}')
    uncap.caption(tiny.model, images, out=images / "ours.csv")
    before = contents(tmp_path)
    sources = [tmp_path / "data.parquet", images / "ours.csv", [images / "000.png"]]
    for source, option, file in itertools.product(sources, ("out", "html"), before):
        if file.stat().st_size and (file.name != "ours.csv" or file == source):
            with pytest.raises(ValueError, match=file.name):
                uncap.caption(tmp_path / "model", source, overwrite=True, **{option: file})
    with pytest.raises(ValueError, match="which this command reads"):
        uncap.caption(tiny.model, images / "000.txt", sidecars=True, overwrite=True)
    with pytest.raises(ValueError, match="two outputs"):
        uncap.caption(tiny.model, images, out=tmp_path / "c.json", html=tmp_path / "c.json")
    assert contents(tmp_path) == before


def test_an_input_inside_a_folder_that_will_be_replaced_is_found_through_links(tmp_path):
    (tmp_path / "run" / "model").mkdir(parents=True)
    (tmp_path / "run" / "model" / "mine.txt").write_text("mine")
    (tmp_path / "folder").symlink_to("run/model")
    (tmp_path / "file").symlink_to("run/model/mine.txt")
    for name in ("run/model/mine.txt", "folder/mine.txt", "folder", "file"):
        protect([Location.of(tmp_path / name)], [Location.of(tmp_path / "run" / "other")])
        with pytest.raises(ValueError, match="which this command reads"):
            protect([Location.of(tmp_path / name)], [Location.of(tmp_path / "run")])


@pytest.mark.parametrize("name", ["c.json", "c.jsonl", "c.csv", "c.parquet"])
def test_our_own_output_is_replaced_through_its_link_unless_it_is_read_only(name, tiny, tmp_path):
    (link := tmp_path / name).symlink_to(target := tmp_path / "target")
    sizes = []
    for number in (1, 3):
        uncap.caption(tiny.model, sorted(tiny.images.iterdir())[:number], out=link, html=tmp_path / "g.html")
        sizes.append(target.stat().st_size)
    assert link.is_symlink() and sizes[0] < sizes[1]
    target.chmod(0o444)
    with pytest.raises(Unavailable, match="read-only"):
        uncap.caption(tiny.model, tiny.images, out=link)


def test_a_read_only_subfolder_is_found_before_the_work():
    with tempfile.TemporaryDirectory() as name:
        make_pictures(Path(name), 1).chmod(0o777)
        make_pictures(Path(name) / "locked", 1).chmod(0o555)
        listing, user = list_images(Location.of(name), Limits()), os.geteuid()
        os.seteuid(user or 65534)  # Root may write anywhere.
        try:
            with pytest.raises(Unavailable, match=r"locked/000\.txt cannot be written"):
                Outputs(listing, Destinations(sidecars=True), Limits())
        finally:
            os.seteuid(user)


def test_a_gallery_says_when_its_images_have_moved(tiny, tmp_path):
    moved = tiny.images.rename(tmp_path / "moved")
    try:
        uncap.caption(tiny.model, store=tiny.store.location.uri, html=tmp_path / "g.html")
    finally:
        moved.rename(tiny.images)
    assert "40 pictures cannot be shown" in (tmp_path / "g.html").read_text()


def overlapping(tiny, folder):
    rows, store = list(tiny.store.rows()), Store(Location.of(folder), tiny.identity, [], [])
    for some in (rows[20:], rows[1:20:2], rows[:20:2]):
        store.add(write_shard(store.location, some))
    store.fail([Failure("007b.png", "", "", "it is empty", True)])
    store.save()
    return [(row["image_id"], row["caption"]) for row in uncap.caption(tiny.model, store=tiny.store.location.uri)]


@pytest.mark.parametrize("few", [4096, pytest.param(0, marks=pytest.mark.slow, id="on Ray")])
def test_captions_stream_from_overlapping_shards_in_the_order_of_their_ids(few, tiny, tmp_path, monkeypatch):
    expected = overlapping(tiny, tmp_path / "store")
    monkeypatch.setattr(stored_captions, "_AT_ONCE", 8)
    monkeypatch.setattr(stored_captions, "_FEW_STORED", few)
    monkeypatch.setattr(Store, "entries", None)  # Nothing may ask for every id at once.
    found = uncap.caption(tiny.model, store=tmp_path / "store", out=tmp_path / "c.json")
    assert found.pop(8)["status"] == "unreadable" and [(row["image_id"], row["caption"]) for row in found] == expected


def test_python_s_details_have_the_words_that_json_lines_have(tiny_encoder, tiny, tmp_path):
    uncap.caption(tiny_encoder.model, [tiny.images / "000.png"], out=tmp_path / "c.jsonl", guess=True)
    words = uncap.load(tiny_encoder.model).caption(tiny.images / "000.png", details=True, guess=True)["words"]
    assert words and words == json.loads((tmp_path / "c.jsonl").read_text())["words"]

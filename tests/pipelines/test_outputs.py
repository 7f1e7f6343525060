import csv
import json
import shutil

import pytest
from PIL import Image
from pyarrow import parquet

import uncap
from world import picture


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
        expected = [row["caption"] for row in uncap.caption(tiny.model, folder, out=tmp_path / name)]
    lines, metadata = (
        [*map(json.loads, (tmp_path / n).read_text().splitlines())] for n in ("c.jsonl", "metadata.jsonl")
    )
    sheet = list(csv.DictReader((tmp_path / "c.csv").read_text("utf-8-sig").splitlines()))
    for rows in (lines, sheet, parquet.read_table(tmp_path / "c.parquet").to_pylist()):
        assert [row["caption"] for row in rows] == expected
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
    assert "&lt;img src=x&gt;.png" in page and "<img src=x>" not in page and page.count("data:image/jpeg") == 5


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


def test_a_gallery_of_a_store_has_the_regions_of_the_images_that_it_shows(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("uncap.pipelines.pages.gallery.MOST_SHOWN", 3)
    pages = []
    for detailed in (40, 3, 2):
        monkeypatch.setattr("uncap.pipelines.caption.MOST_SHOWN", detailed)
        uncap.caption(tiny.model, store=tiny.store.location.uri, html=tmp_path / "g.html")
        pages.append((tmp_path / "g.html").read_text())
    assert pages[0] == pages[1] != pages[2]

"""What people type into an output stays there, in every format, and what uncap wrote is kept up to date."""

import csv
import json
import shutil

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

import uncap
from uncap import captioning
from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import Location
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import fingerprint
from world import make_pictures, picture

TABLES = ["out.csv", "out.xlsx", "out.jsonl", "out.parquet"]
FORMATS = [*TABLES, "out.json", "metadata.jsonl"]
MINE = "Mruczek, our shop's cat"


def load(file):
    if file.suffix == ".csv":
        return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
    if file.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(file).worksheets[0].values
        return [dict(zip(header, row, strict=True)) for row in rows]
    if file.suffix == ".parquet":
        return parquet.read_table(file).to_pylist()
    return json.loads(file.read_text()) if file.suffix == ".json" else [*map(json.loads, file.read_text().splitlines())]


def save(file, rows, delimiter=","):
    header = list({name: None for row in rows for name in row})
    lines = [header, *([row.get(name) for name in header] for row in rows)]
    if file.suffix == ".csv":
        with file.open("w", newline="") as stream:
            csv.writer(stream, delimiter=delimiter).writerows(lines)
    elif file.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.save(file)
    elif file.suffix == ".parquet":
        parquet.write_table(pyarrow.table({name: [row.get(name) for row in rows] for name in header}), file)
    else:
        file.write_text(json.dumps(rows, indent=1) if file.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return file


def products(*numbers, **changes):
    rows = [{"sku": f"A-{n}", "photo": f"photos/{n:03}.png", "brand": "Benetton"} for n in numbers]
    return [rows[0] | changes, *rows[1:]]


def column(file, name="caption"):
    return [row.get(name) or "" for row in load(file)]


def edit(file, place, **cells):
    rows = load(file)
    rows[place] |= cells
    save(file, rows)


def text_of(name):
    return "text" if name == "metadata.jsonl" else "caption"


@pytest.fixture
def shop(tmp_path):
    make_pictures(tmp_path / "photos", 4)
    save(tmp_path / "products.csv", products(0, 1, 2))
    return tmp_path


@pytest.fixture
def caption(tiny, shop):
    def run(out, images="products.csv", **options):
        return uncap.caption(tiny.model, shop / images, out=out and shop / out, guess=True, **options)

    return run


@pytest.mark.parametrize("name", TABLES)
def test_a_second_week_is_added_to_the_first(name, shop, caption):
    caption(name)
    first = load(shop / name)
    save(shop / "week2.csv", [*products(3), *products(0, sku="B-0")])
    [new] = caption(name, "week2.csv", only_new=True)
    assert load(shop / name)[:3] == first and column(shop / name, "sku")[3:] == ["A-3", "B-0"]
    assert column(shop / name)[3:] == [new["caption"], first[0]["caption"]]


@pytest.mark.parametrize("name", FORMATS)
def test_an_edited_caption_and_an_added_column_outlive_sorting_and_further_runs(name, shop, caption, caplog):
    out, text = shop / name, text_of(name)
    caption(name, prefix="old")
    edit(out, 0, **{text: MINE})
    edit(out, 1, note="ask Ada")
    save(out, load(out)[::-1])
    save(shop / "products.csv", products(0, 1, 2, 3))
    caption(name, only_new=True, prefix="new")
    assert [cell[:3] for cell in column(out, text)] == ["old", "old", "Mru", "new"]
    if name != "metadata.jsonl":
        caption(name, prefix="now")
        assert [cell[:3] for cell in column(out)] == ["now", "now", "Mru", "now"] and "Kept 1 caption" in caplog.text
    caption(name, prefix="all", overwrite=True)
    assert [cell[:3] for cell in column(out, text)] == ["all"] * 4 and column(out, "note") == ["", "ask Ada", "", ""]


@pytest.mark.parametrize("name", TABLES)
def test_a_copied_cell_follows_the_table_until_a_person_changes_it(name, shop, caption):
    out = shop / name
    caption(name)
    edit(out, 0, brand="Typed")
    edit(out, 1, status="approved")
    before = column(out)
    save(shop / "products.csv", [row | {"brand": "Wrangler"} for row in products(2, 1, 0)])
    caption(name, prefix="new")
    assert column(out, "brand") == ["Typed", "Wrangler", "Wrangler"] and column(out, "status")[1] == "approved"
    assert column(out) == [f"new {before[0]}", before[1], f"new {before[2]}"]


def test_a_row_that_left_the_table_goes_unless_it_holds_a_person_s_work(shop, caption):
    caption("out.csv")
    edit(shop / "out.csv", 0, note="keep")
    save(shop / "products.csv", products(2))
    caption("out.csv")
    assert column(shop / "out.csv", "sku") == ["A-0", "A-2"]


def test_a_person_s_caption_stays_with_its_image_when_a_product_gets_another(shop, caption):
    caption("out.csv")
    edit(shop / "out.csv", 0, caption=MINE)
    edit(shop / "out.csv", 1, note="keep")
    save(shop / "products.csv", [row | {"photo": "photos/003.png"} for row in products(0, 1)])
    [new] = caption("out.csv", only_new=True)
    found = [(row["sku"], row["photo"][7:10], row["caption"], row["note"]) for row in load(shop / "out.csv")]
    assert found[:2] == [("A-0", "000", MINE, ""), ("A-1", "003", new["caption"], "keep")]
    assert found[3] == ("A-0", "003", new["caption"], "")


def test_a_round_through_a_spreadsheet_changes_nothing_that_counts(shop, caption):
    caption("out.csv", prefix="= old")
    rows = [row | {"confidence": f"{float(row['confidence']):.2f}".replace(".", ",")} for row in load(shop / "out.csv")]
    save(shop / "renamed.csv", rows[::-1], delimiter=";")
    (shop / "renamed.csv").write_text(f"Spring range;;\n\n{(shop / 'renamed.csv').read_text()}")
    caption("renamed.csv", prefix="new")
    title, _, _, *lines = (shop / "renamed.csv").read_text("utf-8-sig").splitlines()
    assert title == "Spring range;;" and [line.split(";")[4][:3] for line in lines] == ["new"] * 3


@pytest.mark.parametrize("name", FORMATS[:-1])
def test_without_a_record_no_caption_is_replaced_but_one_that_is_given_again_becomes_ours(name, shop, caption):
    caption(name)
    shutil.rmtree(shop / ".uncap", ignore_errors=True)
    edit(shop / name, 0, caption=MINE)
    before = column(shop / name)
    caption(name, prefix="new")
    assert column(shop / name) == before
    caption(name)
    caption(name, prefix="new")
    assert column(shop / name) == [MINE, *(f"new {text}" for text in before[1:])]


@pytest.mark.parametrize("name", FORMATS)
def test_only_new_does_again_what_has_changed_and_not_what_was_only_touched(name, shop, caption):
    options = {"use": ["brand"], "only_new": True}
    caption(name, **options)
    save(shop / "products.csv", products(0, 1, 2, brand="Wrangler"))
    picture(7).save(shop / "photos" / "001.png")
    (shop / "photos" / "002.png").touch()
    done = caption(name, **options)
    assert [row["image_id"] for row in done] == ["photos/000.png", "photos/001.png"]
    assert column(shop / name, text_of(name))[:2] == [row["caption"] for row in done]
    assert "Wrangler" in done[0]["caption"] and caption(name, **options) == []


def test_so_it_does_for_a_sidecar_that_nobody_has_changed(shop, caption):
    options = {"use": ["brand"], "only_new": True, "sidecars": True, "xmp": True}
    caption(None, **options)
    (shop / "photos" / "001.txt").write_text("Benetton, by hand")
    save(shop / "products.csv", [row | {"brand": "Wrangler"} for row in products(0, 1)])
    caption(None, **options)
    for text in ((shop / "photos" / name).read_text() for name in ("000.txt", "000.png.xmp")):
        assert "Wrangler" in text and "Benetton" not in text
    assert (shop / "photos" / "001.txt").read_text() == "Benetton, by hand" and caption(None, **options) == []


def test_another_folder_s_image_of_the_same_name_does_not_take_a_row(shop, caption):
    caption("out.csv", "photos")
    (shop / "autumn").mkdir()
    picture(9).save(shop / "autumn" / "000.png")
    with pytest.raises(ValueError, match=r"another image that would also be called 000\.png"):
        caption("out.csv", "autumn", only_new=True)


@pytest.mark.parametrize("photo", ["photo", "image_id"])
def test_a_table_with_all_our_column_names_keeps_them(photo, shop, caption):
    row = {"image_id": "IMG-1", "caption": "Mine", "status": "live", "reason": "sale", "confidence": "high"}
    save(shop / "products.csv", [theirs := row | {photo: "photos/000.png"}])
    for source, out, prefix in (("products.csv", "out.csv", "a"), ("out.csv", "again.csv", "b")):
        [result] = caption(out, source, prefix=prefix)
        [found] = load(shop / out)
        assert found.items() >= theirs.items() and found["uncap_caption"] == result["caption"]
        assert len(found) == len(theirs) + 5


def test_an_edited_output_that_is_given_as_the_images_keeps_its_edits(shop, caption):
    caption("out.csv")
    edit(shop / "out.csv", 0, caption=MINE)
    caption("again.xlsx", "out.csv", prefix="new")
    assert [text[:3] for text in column(shop / "again.xlsx")] == ["Mru", "new", "new"]


def test_a_second_command_is_refused_and_an_edit_made_meanwhile_stays(shop, caption, monkeypatch):
    caption("out.csv")
    captioned = captioning.captioned

    def meanwhile(*arguments):
        monkeypatch.undo()
        edit(shop / "out.csv", 0, caption=MINE)
        with pytest.raises(Unavailable, match=r"another uncap is writing to .*out\.csv"):
            caption("out.csv", only_new=True)
        return captioned(*arguments)

    monkeypatch.setattr(captioning, "captioned", meanwhile)
    caption("out.csv")
    assert column(shop / "out.csv")[0] == MINE


def test_a_stray_quote_is_named_and_nothing_is_written(shop, caption):
    caption("out.csv")
    (shop / "out.csv").write_text(damaged := (shop / "out.csv").read_text().replace("A-1", '"A-1'))
    with pytest.raises(ValueError, match="stray quote"):
        caption("out.csv")
    assert (shop / "out.csv").read_text() == damaged


@pytest.mark.parametrize(("name", "copy"), [*zip(FORMATS, FORMATS, strict=True), ("out.csv", "mail/fixed.xlsx")])
def test_the_rows_that_a_person_changed_are_found_without_their_frame(name, copy, shop, caption):
    from uncap.pipelines.formats.edits import Edit, read_edits

    caption(name, prefix=f"SALE {copy}:", suffix="(new)")
    rows = load(shop / name)
    rows[1][text_of(name)] = f"SALE {copy}: {MINE} (new)"
    caption(name, prefix="Later", overwrite=True)
    (shop / copy).parent.mkdir(exist_ok=True)
    image, edits = shop / "photos" / "001.png", read_edits(Location.of(save(shop / copy, rows[::-1])), Limits())
    [changed] = edits.changed
    assert changed._replace(original="") == Edit("photos/001.png", MINE, str(image), fingerprint(image.read_bytes()))
    assert changed.original not in ("", MINE) and edits[1:] == ([], True)
    assert read_edits(Location.of(shop / "products.csv"), Limits()) is None


def test_so_they_are_in_a_copy_with_fewer_columns_and_other_headings(shop, caption):
    from uncap.pipelines.formats.edits import read_edits

    caption("out.csv", prefix="Fewer:")
    edit(shop / "out.csv", 2, caption=MINE)
    rows = [
        {name.title(): row[name] for name in ("image_id", "caption", "confidence")} for row in load(shop / "out.csv")
    ]
    [found] = read_edits(Location.of(save(shop / "copy.csv", rows)), Limits()).changed
    assert (found.name, found.text) == ("photos/002.png", MINE)


def test_a_product_s_new_image_gets_a_new_caption_in_an_untouched_output(shop, caption):
    caption("out.csv", prefix="old")
    save(shop / "products.csv", products(0, 1, 2, photo="photos/003.png"))
    [new] = caption("out.csv", only_new=True)
    assert column(shop / "out.csv", "image_id") == column(shop / "products.csv", "photo")
    assert column(shop / "out.csv")[0] == new["caption"] and new["image_id"] == "photos/003.png"


@pytest.mark.parametrize("difference", ["images", "prefix"])
def test_another_table_s_record_is_not_taken_for_that_of_one_with_the_same_ids(difference, shop, caption, monkeypatch):
    from uncap.pipelines.formats.edits import read_edits

    monkeypatch.setenv("XDG_CACHE_HOME", str(shop / "cache"))  # Other tests' tables have these very pictures.
    caption("older.csv", suffix=difference)
    shutil.rmtree(shop / ".uncap")
    for number in (1, 2) if difference == "images" else ():
        picture(number + 10).save(shop / "photos" / f"{number:03}.png")
    caption("newer.csv", suffix=difference, prefix="Sale:" if difference == "prefix" else None)
    edits = read_edits(Location.of(shop / "older.csv"), Limits())
    assert not edits.recorded and not edits.changed and len(edits.unrecorded) == 3

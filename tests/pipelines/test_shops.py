"""A shop's export goes in, and a file comes out that its importer takes: only the asked, empty cells differ."""

import csv
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

import uncap
from planted import Planted
from uncap.cluster.storage import Location
from uncap.pipelines.caption import several
from uncap.pipelines.formats.corrections import read_corrections
from uncap.pipelines.formats.facts import facts_for, read_facts
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records
from world import extracted

CDN, UPLOADS = "https://cdn.shop.example/s/files/1/07/files", "https://shop.example/wp-content/uploads/2024/05"
PAINTS = {"mug": "red", "mug-side": "green", "mug-blue": "blue", "cap": "green", "hat": "blue", "bag": "red"}
SHOPIFY = f"""\
Handle,Title,Body (HTML),Vendor,Tags,Option1 Name,Option1 Value,Variant SKU,Variant Compare At Price,Image Src,\
Image Position,Image Alt Text,SEO Title,Variant Image
mug,<1>,<2>,Barro & <Co>,"",Colour,Blue,'0012,12.50,{CDN}/mug-side.png?v=17,2,<3>,,{CDN}/mug-blue.png?v=17
mug,,,,,,Red,0013,12.50,{CDN}/mug.png?v=17,1,"Our ""best"" mug",,{CDN}/mug.png?v=17
mug,,,,,,Green,0014,13.00,,,,,
mug,,,,,,,,,{CDN}/mug-blue.png?v=18,3,<4>,,
cap,Wool cap,"<p>Knitted by hand,\r\nin Évora.</p>",Lã,"wool, winter",Title,Default Title,C-1,9,{CDN}/cap.png,1,"<5>",,
gone,,,Lã,,Title,Default Title,G-1,9,{CDN}/gone.png,1,,,
card,,,Lã,,Title,Default Title,,50,,,,,
"""
WOO = f"""\
ID,Type,SKU,Name,"Is featured?","Short description",Description,Brands,Images,Parent,"Download 1 URL"
44,variable,mug,<1>,0,<2>,<3>,Barro & <Co>,"{UPLOADS}/mug.png, {UPLOADS}/mug-side.png",,
45,variation,mug-r,"Mug - Red",0,,<4>,,{UPLOADS}/mug.png,mug,
46,variation,,,0,,<5>,,{UPLOADS}/mug-blue.png,id:44,
47,variation,mug-g,,0,,,,,mug,
48,"simple, downloadable",cap,"Wool cap",1,<6>,"Knitted by hand.\\nMade in Évora.",Lã,{UPLOADS}/cap.png,,\
{UPLOADS}/bag.png
"""
SHOPIFY_COLUMNS = ["Title:style=titles", "Body (HTML):style=text", "Image Alt Text:style=text,prefix=Photo:"]
WOO_COLUMNS = {"Name": {"style": "titles"}, "Short description": {"style": "titles"}, "Description": {"style": "text"}}


def filled_with(template, *cells):
    for number in range(1, 7):
        template = template.replace(f"<{number}>", cells[number - 1] if number <= len(cells) else "")
    return template


def rows(file):
    return list(csv.DictReader(io.StringIO(Path(file).read_bytes().decode("utf-8-sig"), newline="")))


def save(file, table):
    with Path(file).open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list({name: None for row in table for name in row}))
        writer.writeheader()
        writer.writerows(table)


def edit(file, place, cells):
    table = rows(file)
    table[place] |= cells
    save(file, table)


def column(name, file="filled.csv"):
    return [row[name] for row in rows(file)]


def listed():
    return {(row["row"], row["column"]): row["status"] for row in rows("filled.review.csv")}


@pytest.fixture(scope="module")
def made(tmp_path_factory, world):
    """A model that says which paint a picture has, in two styles."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "photos").mkdir()
    for number, (name, paint) in enumerate(PAINTS.items()):
        colour = {"red": (200, 0, number), "green": (0, 200, number), "blue": (number, 0, 200)}[paint]
        picture = Image.new("RGB", (32, 32), colour)
        picture.paste((90, 90, 90), (0, 0, 8, 8))
        picture.save(folder / "photos" / f"{name}.png")
    for style, form in (("titles", "Small {} thing"), ("text", "This is {} all over.")):
        (folder / f"{style}.txt").write_text("".join(f"{form.format(paint)}\n" for paint in ("red", "green", "blue")))
    store = extracted(folder / "photos", Planted.identify(), folder / "store")
    sentences = {style: folder / f"{style}.txt" for style in ("titles", "text")}
    uncap.train(store.location.uri, sentences, folder / "run", method="retrieval", settings={"reranking.expansion": 0})
    return folder


@pytest.fixture
def fill(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(made / "photos", "photos")
    shutil.copytree(made / "run", "run")
    Path("export.csv").write_bytes(filled_with(SHOPIFY).encode())

    def run(into=SHOPIFY_COLUMNS, images="export.csv", out="filled.csv", **options):
        return uncap.caption("run", images, into=into, out=out, **{"guess": True} | options)

    return run


RED, GREEN, BLUE = (f"This is {paint} all over." for paint in ("red", "green", "blue"))
SHOPIFY_CELLS = ("Small red thing", RED, f"Photo: {GREEN}", f"Photo: {BLUE}", f"Photo: {GREEN}")


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-16", "\r")]
)
def test_a_shopify_export_differs_only_in_the_asked_empty_cells(encoding, ending, fill):
    def saved(*cells):
        text = filled_with(SHOPIFY, *cells).replace("\r\n", "\0").replace("\n", ending).replace("\0", "\r\n")
        return text.removesuffix("\n" if encoding == "utf-8" else "").encode(encoding)

    Path("export.csv").write_bytes(saved())
    fill(encoding="cp1252")
    assert Path("filled.csv").read_bytes() == saved(*SHOPIFY_CELLS)
    title, body, alt = "Title", "Body (HTML)", "Image Alt Text"
    assert listed() == dict.fromkeys([("2", title), ("2", body), ("2", alt), ("5", alt), ("6", alt)], "unreviewed") | (
        dict.fromkeys([("7", title), ("7", body), ("7", alt), ("8", title), ("8", body)], "no_picture")
    )


def test_lines_above_the_header_and_a_handle_s_letter_case_change_nothing(fill):
    export = "Products of May\n\n" + SHOPIFY.replace("\nmug,,,,,,Red", "\nMUG,,,,,,Red")
    Path("export.csv").write_bytes(filled_with(export).encode())
    fill()
    assert Path("filled.csv").read_bytes() == filled_with(export, *SHOPIFY_CELLS).encode()
    assert listed()["4", "Title"] == "unreviewed"


def test_shopify_s_newer_headings_work_on_the_command_line(fill, uncap_says):
    header = (
        "URL handle,Title,Description,Vendor,Tags,Option1 name,Option1 value,SKU,Compare-at price,Product image URL,"
        "Image position,Image alt text,SEO title,Variant image URL\n"
    )
    export = header + SHOPIFY.partition("\n")[2]
    Path("export.csv").write_bytes(filled_with(export).encode())
    asked = [word for one in SHOPIFY_COLUMNS for word in ("--into", one.replace("Body (HTML)", "description"))]
    said = uncap_says("caption", "--model", "run", "--images", "export.csv", *asked, "--guess", "--out", "filled.csv")
    assert (said.status, said.out) == (0, "") and "filled.review.csv lists 5" in said.err
    assert Path("filled.csv").read_bytes() == filled_with(export, *SHOPIFY_CELLS).encode()


@pytest.mark.parametrize("language", ["en", "de"])
def test_a_woocommerce_export_differs_only_in_the_asked_empty_cells(language, fill):
    german = {"Short description": "Kurzbeschreibung", "Description": "Beschreibung", "Images": "Bilder"}
    german |= {"Is featured?": "Ist hervorgehoben?", "Type": "Typ", "SKU": "Artikelnummer", "Parent": "Übergeordnet"}
    export, into = f"\ufeff{WOO}", WOO_COLUMNS
    for english, name in german.items() if language == "de" else ():
        export, into = export.replace(english, name, 1), {name if k == english else k: own for k, own in into.items()}
    Path("export.csv").write_text(filled_with(export))
    fill(into)
    cells = ("Small red thing", "Small red thing", RED, RED, BLUE, "Small green thing")
    assert Path("filled.csv").read_text() == filled_with(export, *cells)
    fill(into, use="Brands")
    assert all("Barro &amp; &lt;Co&gt;" in cell for cell in column([*into][2])[:3])
    assert "Barro & <Co>" in column("Name")[0]


def test_each_picture_is_embedded_once_and_only_if_a_cell_needs_it(fill, monkeypatch):
    seen, extract = [], Planted._extract
    monkeypatch.setattr(Planted, "_extract", lambda self, pixels: seen.append(len(pixels)) or extract(self, pixels))
    results = fill(["Title", "Body (HTML):style=text", "SEO Title"])
    assert sum(seen) == 2 and [(one["column"], one["image_id"]) for one in results] == [
        ("Title", "photos/mug.png"),
        ("Body (HTML)", "photos/mug.png"),
        ("SEO Title", "photos/cap.png"),
        ("SEO Title", "photos/mug.png"),
    ]


def test_many_pictures_go_through_one_working_store(fill, monkeypatch):
    stores = []

    def extract(listing, store, models, *_, **__):
        stores.append(extracted(Path("photos"), models[0], store.local))

    monkeypatch.setattr(several, "FEW_IMAGES", 1)
    monkeypatch.setattr(several, "extract", extract)
    fill(images="photos", facts="export.csv")
    assert Path("filled.csv").read_bytes() == filled_with(SHOPIFY, *SHOPIFY_CELLS).encode()
    assert len(stores) == 1 and not stores[0].location.exists()


@pytest.mark.parametrize("how", ["beside", "elsewhere", "wget", "store"])
def test_the_pictures_are_found_in_a_local_folder(how, fill, made):
    for file in Path("photos").iterdir() if how in ("beside", "wget") else ():
        file.rename(file.name if how == "beside" else f"{file}?v=17")
    ways = {"elsewhere": {"images": made / "photos"}, "store": {"images": None, "store": made / "store"}}
    fill(**ways[how], facts="export.csv") if how in ways else fill()
    assert Path("filled.csv").read_bytes() == filled_with(SHOPIFY, *SHOPIFY_CELLS).encode()


def test_a_file_that_could_be_two_pictures_is_neither(fill):
    edit("export.csv", 5, {"Image Src": "https://cdn.shop.example/s/files/1/07/products/cap.png"})
    fill(use="Vendor")
    assert column("Image Alt Text")[4:6] == ["", ""] and listed()["6", "Image Alt Text"] == "no_picture"
    shutil.copytree("photos", "old")
    shutil.copy("photos/hat.png", "old/mug.png")
    with pytest.raises(ValueError, match=r"could be .*old/mug.png or .*photos/mug.png"):
        fill()


def test_what_is_declined_or_too_long_is_listed_and_not_written(fill):
    fill(["Title:min_confidence=1", f"SEO Title:suffix={'x' * 70}", "Tags"], html="review.html")
    assert column("Title")[0] == column("SEO Title")[0] == "" and "red" in column("Tags")[0].split(", ")
    assert (listed()["2", "Title"], listed()["2", "SEO Title"]) == ("declined", "too_long")
    assert "Small red thing" in column("text", "filled.review.csv") and "mug.png" in Path("review.html").read_text()


@pytest.mark.parametrize("model", ["run", None])
def test_a_column_of_keywords_takes_them_from_a_vocabulary(model, fill, made):
    Path("paints.txt").write_text("Red\nGreen\nBlue\n")
    options = {"facts": "export.csv", "vocabulary": "paints.txt", "out": "filled.csv", "guess": True}
    uncap.caption(model, store=made / "store", into=["Tags", "Title"] if model else "Tags", **options)
    assert (column("Tags")[0], column("Title")[0]) == ("Red", "Small red thing" if model else "")


def test_text_stays_text(fill):
    fill(["Title", "Body (HTML)"], prefix='=1+2 <b>"\\n')
    assert column("Title")[0] == "'=1+2 <b>\"\\n Small red thing"
    assert column("Body (HTML)")[0] == '&#61;1+2 &lt;b&gt;"&#92;n Small red thing'


def test_people_s_work_outlives_sorting_a_new_export_and_further_runs(fill, caplog):
    fill()
    edit("filled.csv", 0, {"Title": "Our mug", "Variant Compare At Price": "11"})
    edit("filled.csv", 3, {"Image Alt Text": "The blue one"})
    edit("filled.csv", 2, {"note": "ask Ada"})
    table = rows("filled.csv")
    save("filled.csv", table[4:] + table[:4])
    new = rows("export.csv")
    new[0]["Image Src"], new[3]["Image Src"] = new[3]["Image Src"], new[0]["Image Src"]
    new[2]["Variant Compare At Price"] = "14"
    new.insert(5, dict.fromkeys(new[0], "") | {"Handle": "cap", "Image Src": f"{CDN}/hat.png"})
    save("export.csv", new)
    fill(suffix="Now")
    after = rows("filled.csv")
    assert column("Handle") == ["cap", "cap", "gone", "card", "mug", "mug", "mug", "mug"]
    assert [after[4][name] for name in ("Title", "Body (HTML)", "Image Alt Text")] == [
        "Our mug",
        f"{RED} Now",
        "The blue one",
    ]
    assert column("Variant Compare At Price")[4:7] == ["11", "12.50", "14"] and after[6]["note"] == "ask Ada"
    assert after[1]["Image Alt Text"] == f"Photo: {BLUE} Now" and "Kept 2 cells" in caplog.text
    fill(overwrite=True)
    assert [title for title in column("Title") if title] == ["Wool cap", "Small red thing"]
    assert 'Our "best" mug' in column("Image Alt Text") and "ask Ada" in column("note")


def test_typed_alt_text_stays_with_its_picture_when_the_row_gets_another(fill):
    fill()
    edit("filled.csv", 4, {"Image Alt Text": "Our cap"})
    edit("export.csv", 4, {"Image Src": f"{CDN}/hat.png"})
    for _ in range(2):
        fill()
        found = [(row["Title"], row["Image Src"], row["Image Alt Text"]) for row in rows("filled.csv")[4:6]]
        assert found == [("Wool cap", f"{CDN}/hat.png", f"Photo: {BLUE}"), ("", f"{CDN}/cap.png", "Our cap")]


def test_only_new_does_what_is_empty_or_has_changed_and_other_columns_stay(fill):
    fill()
    assert fill(only_new=True, suffix="Now") == []
    shutil.copy("photos/hat.png", "photos/cap.png")
    edit("filled.csv", 0, {"Title": ""})
    fill(only_new=True, suffix="Now")
    fill("SEO Title")
    first, *_, cap = rows("filled.csv")[:5]
    assert [first[name] for name in ("Title", "Body (HTML)", "SEO Title")] == [
        "Small red thing Now",
        RED,
        "Small red thing",
    ]
    assert cap["Image Alt Text"] == f"Photo: {BLUE} Now"


def test_text_that_the_export_gains_is_the_shop_s_own(fill):
    fill()
    shutil.copy("filled.csv", "export.csv")
    edit("export.csv", 0, {"Title": "Typed in the shop"})
    assert fill(suffix="Now", overwrite=True) == [] and rows("filled.csv") == rows("export.csv")


def test_without_a_record_or_with_another_picture_a_cell_stays(fill):
    fill()
    edit("filled.csv", 0, {"Title": "Our mug"})
    shutil.copy("photos/hat.png", "photos/mug.png")
    fill()
    assert column("Title")[0] == "Our mug" and listed()["2", "Title"] == "outdated" and column("Body (HTML)")[0] == BLUE
    before = Path("filled.csv").read_bytes()
    shutil.rmtree(".uncap")
    fill(suffix="Now")
    assert Path("filled.csv").read_bytes() == before


def test_a_list_that_somebody_worked_in_is_set_aside(fill):
    fill()
    fill()
    edit("filled.review.csv", 0, {"reason": "asked Ada"})
    fill()
    assert sorted(map(str, Path().glob("filled.*"))) == ["filled.csv", "filled.review-1.csv", "filled.review.csv"]
    assert "asked Ada" in column("reason", "filled.review-1.csv")


@pytest.mark.parametrize("name", ["filled.csv", "copy.csv"])
def test_the_edited_file_gives_only_its_edits_as_corrections(name, fill):
    fill(suffix="Now")
    shutil.copy("filled.csv", "stale.csv")
    fill()
    for unchanged in ("filled.csv", "stale.csv") * (name == "filled.csv"):
        with pytest.raises(ValueError, match="has been changed since"):
            read_corrections(Location.of(unchanged), Limits())
    table = rows("filled.csv")
    table[0] |= {"Title": "Our mug", "Body (HTML)": "<p>Clay &amp; <b>fire</b>.</p>"}
    table[3] |= {"Image Alt Text": "Photo: The blue one"}
    save(name, table)
    found = {(one.name, one.style): one.text for one in read_corrections(Location.of(name), Limits())}
    mug, blue = "photos/mug.png", "photos/mug-blue.png"
    assert found == {(mug, "titles"): "Our mug", (mug, "text"): "Clay & fire.", (blue, "text"): "The blue one"}
    uncap.train(None, None, "run", corrections=name)
    fill(out="next.csv")
    assert [rows("next.csv")[0][name] for name in ("Title", "Body (HTML)")] == ["Our mug", "Clay &amp; fire."]
    assert "2" not in {row["row"] for row in rows("next.review.csv") if row["column"] == "Title"}


def test_a_corrected_title_does_not_become_the_description(fill):
    fill(["Title", "Body (HTML)"])
    edit("filled.csv", 0, {"Title": "Our mug"})
    uncap.train(None, None, "run", corrections="filled.csv")
    fill(["Title", "Body (HTML)"])
    assert (column("Title")[0], column("Body (HTML)")[0]) == ("Our mug", "Small red thing")


@pytest.mark.parametrize("name", ["filled.xlsx", "filled.jsonl", "filled.parquet"])
def test_any_table_can_be_filled_in_any_format(name, fill):
    book = openpyxl.Workbook()
    for row in (
        ["sku", "photo", "text"],
        [1, "photos/mug.png"],
        [2, "photos/cap.png", '=""'],
        [3, "photos/hat.png", "Mine"],
    ):
        book.active.append(row)
    book.save("own.xlsx")
    fill("text", "own.xlsx", name, suffix="Then")
    fill("text", "own.xlsx", name)
    if name.endswith(".xlsx"):
        assert [row[2:] for row in openpyxl.load_workbook(name).active.values] == [
            ("text",),
            ("Small red thing",),
            ('=""',),
            ("Mine",),
        ]
    else:
        assert [one.text for one in read_records(Location.of(name), Limits()).kept][::2] == ["Small red thing", "Mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"into": "Titel"}, "Did you mean Title"),
        ({"into": "Title:lenght=short"}, "Did you mean length"),
        ({"into": "Title:style=funny"}, "no style called funny"),
        ({"into": ["Title", "title"]}, "twice"),
        ({"into": "Image Src"}, "names the pictures"),
        ({"out": None}, "Name that with --out"),
        ({"out": "export.csv"}, "which this command reads"),
        ({"out": "other.csv"}, "is there already"),
        ({"out": "filled.json"}, "cannot hold"),
        ({"images": "photos"}, "as --facts beside a folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, fill):
    Path("other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=message):
        fill(**options)
    assert sorted(map(str, Path().iterdir())) == ["export.csv", "other.csv", "photos", "run"]


def test_a_picture_has_the_facts_of_its_product_and_of_the_variant_that_shows_it(fill):
    ids = [f"{name}.png" for name in ("mug", "mug-side", "mug-blue", "cap")]
    found = facts_for(ids, read_facts(Location.of("export.csv"), ["Vendor", "Option1 Value"], Limits()), "")
    barro = "Barro & <Co>"
    assert [[fact.value for fact in found[name]] for name in ids] == [[barro, "Red"], [barro], [barro, "Blue"], ["Lã"]]


def test_an_export_s_own_text_is_its_sentences(fill):
    def texts(**options):
        return [one.text for one in read_records(Location.of("export.csv"), Limits(), **options).kept]

    assert texts() == ['Our "best" mug', "Wool cap", "<p>Knitted by hand,\nin Évora.</p>"]
    assert texts(column="title") == texts(style="titles") == ["Wool cap"]
    Path("export.csv").write_text(filled_with(WOO))
    assert texts() == ["Wool cap", "Knitted by hand.\nMade in Évora."]


def test_the_tutorial_s_export_is_filled_corrected_and_kept_up(fill, uncap_says):
    """test_installed.py follows all of it, with the published encoder."""
    tutorial = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
    [table] = re.findall("```csv\n(.*?)```", tutorial, re.DOTALL)
    first, correct, again, only_new = re.findall("^uncap (.*(?:--into|--corrections).*)", tutorial, re.MULTILINE)
    Path("new-photos").mkdir()
    for name, ours in {"coffee": "mug", "motorcycle": "cap", "cat": "hat", "rocket": "bag"}.items():
        shutil.copy(f"photos/{ours}.png", f"new-photos/{name}.jpg")

    def after(*commands):
        for command in commands:
            said = uncap_says(*shlex.split(command), *["--guess"] * command.startswith("caption"))
            assert said.status == 0, said.err
        return rows("filled.csv")

    Path("products.csv").write_text(table)
    before, asked = after(first), ("Title", "Body (HTML)", "Image Alt Text")
    assert all("Brewhaus" in before[0][name] and "red" in before[0][name] for name in asked)
    assert before[1] == rows("products.csv")[1] and before[2]["Title"] == "Roadster 650"
    Path("corrections.jsonl").write_text('{"image": "new-photos/cat.jpg", "caption": "Our cat"}\n')
    reviewed = after(correct, again)
    assert reviewed == [*before[:3], before[3] | {"Image Alt Text": "Our cat"}]
    Path("products.csv").write_text(f"{table}probe,,,Orbita,Default Title,1,https://shop.example/rocket.jpg,\n")
    *old, new = after(only_new)
    assert old == reviewed and "Orbita" in new["Title"]


COLUMNS = {"title": {"style": "titles"}, "alt": {"style": "text", "prefix": "Photo:"}, "text": {"style": "text"}}
PRODUCTS = "sku,photo,size,name\n1,photos/mug.png,XL,\n2,photos/cap.png,S,\n3,photos/mug.png,M,\n4,photos/mug.png,,\n"
SIZED = ["Small red thing, XL", "Small green thing, S", "Small red thing, M", "Small red thing"]


def caption(images="photos", **options):
    return uncap.caption("run", images, **{"guess": True} | options)


@pytest.fixture
def embedded(monkeypatch):
    """How many pictures each pass of the encoder had."""
    counts, extract = [], Planted._extract
    monkeypatch.setattr(Planted, "_extract", lambda self, pixels: counts.append(len(pixels)) or extract(self, pixels))
    return counts


def test_a_folder_gets_a_new_table_with_a_column_for_each_text_from_one_pass(embedded, uncap_says, fill):
    asked = ["--add", "title:style=titles", "--add", "alt:style=text,prefix=Photo:", "--add", "text:style=text"]
    said = uncap_says("caption", "--model", "run", "--images", "photos", *asked, "--guess", "--out", "texts.csv")
    table = rows("texts.csv")
    assert said.status == 0 and len(table) == sum(embedded) == 6
    assert table[0] == {"image_id": "bag.png", "title": "Small red thing", "alt": f"Photo: {RED}", "text": RED}


@pytest.mark.parametrize("out", ["texts.csv", "texts.tsv", "texts.xlsx", "texts.jsonl", "texts.parquet"])
def test_a_new_table_keeps_its_columns_and_grows_with_the_folder(out, embedded, fill):
    shutil.copy("photos/hat.png", "photos/=odd, 1.png")
    caption(add={"title": COLUMNS["title"]}, out=out)
    shutil.copy("photos/cap.png", "photos/new.png")
    embedded.clear()
    found = caption(add={"title": COLUMNS["title"]}, out=out, only_new=True)
    assert [one["image_id"] for one in found] == ["new.png"] and sum(embedded) == 1
    caption(add={"text": COLUMNS["text"]}, out=out)
    assert caption(add={name: COLUMNS[name] for name in ("title", "text")}, out=out, only_new=True) == []


def test_what_a_person_typed_into_an_added_column_stays_and_is_a_correction(fill):
    caption(add=COLUMNS, out="texts.csv")
    edit("texts.csv", 0, {"title": "Our best bag"})
    caption(add=COLUMNS | {"more": {"style": "text"}}, out="texts.csv")
    assert column("title", "texts.csv")[:2] == ["Our best bag", "Small green thing"]
    assert column("more", "texts.csv")[:2] == [RED, GREEN]
    uncap.train(None, None, "run", corrections="texts.csv")
    assert uncap.load("run").caption("photos/bag.png", style="titles") == "Our best bag"


def test_columns_are_added_to_the_user_s_table_beside_those_that_are_filled(fill):
    Path("products.csv").write_bytes(b'sku;photo;name\r\n"007";photos/hat.png;\r\n8;photos/cap.png;Ours\r\n')
    caption("products.csv", into="name:style=titles", add="text:style=text", out="filled.csv")
    lines = ["sku;photo;name;text", f'"007";photos/hat.png;Small blue thing;{BLUE}', f"8;photos/cap.png;Ours;{GREEN}"]
    assert Path("filled.csv").read_bytes().decode().split("\r\n") == [*lines, ""]


def test_another_table_in_the_output_s_place_is_left_alone(fill):
    Path("texts.csv").write_text(theirs := "image_id,price\nbag.png,12\n")
    with pytest.raises(ValueError, match="is there already"):
        caption(add="title", out="texts.csv")
    assert Path("texts.csv").read_text() == theirs


def test_python_needs_no_table(embedded, uncap_says, fill):
    texts = {"title": "Small blue thing", "alt": f"Photo: {BLUE}", "text": BLUE}
    assert uncap.load("run").describe("photos/hat.png", COLUMNS, guess=True) == texts and embedded == [1]
    assert {one["column"]: one["caption"] for one in caption(["photos/hat.png"], add=COLUMNS)} == texts
    [good, bad] = uncap.load("run").describe(["photos/hat.png", b"junk"], COLUMNS, details=True, guess=True)
    assert good["text"]["caption"] == BLUE and {one["status"] for one in bad.values()} == {"unreadable"}
    said = uncap_says("caption", "--model", "run", "photos/hat.png", "--add", "text:style=text", "--guess")
    assert said.out == f"photos/hat.png\ttext\t{BLUE}\n"


@pytest.mark.parametrize(
    ("options", "name"), [({}, "caption"), ({"into": "name"}, "name"), ({"add": "title"}, "title")]
)
def test_each_row_of_a_shared_picture_gets_its_own_fact(options, name, embedded, fill):
    def run(**more):
        return caption("products.csv", use=["size"], out="filled.csv", **options, **more)

    Path("products.csv").write_text(PRODUCTS)
    found = run()
    assert column(name) == SIZED and sum(embedded) == 2
    assert sorted(one["caption"] for one in found) == sorted(SIZED) and {"size": "M"} in [o.get("facts") for o in found]
    assert run(only_new=True) == []

    save("filled.csv", rows("filled.csv")[::-1])
    edit("filled.csv", 3, {name: "Ours"})
    Path("products.csv").write_text(PRODUCTS.replace(",M,", ",L,"))
    run(only_new=True)
    assert column(name) == [SIZED[3], "Small red thing, L", SIZED[1], "Ours"]


def test_so_it_does_from_a_store_and_in_a_loaded_model(made, fill):
    Path("products.csv").write_text(PRODUCTS)
    caption(None, store=made / "store", facts="products.csv", use=["size"], into="name", out="filled.csv")
    assert column("name") == SIZED
    photos, model = column("photo", "products.csv"), uncap.load("run")
    assert model.caption(photos, facts="products.csv", use=["size"], guess=True) == SIZED
    assert model.caption(photos[:1], facts="products.csv", use=["size"], guess=True) == ["Small red thing"]


def test_a_correction_of_the_picture_takes_each_row_s_fact_and_is_then_not_reviewed(fill):
    Path("products.csv").write_text(PRODUCTS.replace(",,\n", ",XL,\n"))
    Path("reviewed.json").write_text(json.dumps([{"image_id": "mug.png", "caption": "Our XL mug"}]))
    uncap.train(None, None, "run", corrections="reviewed.json")
    caption("products.csv", use=["size"], out="filled.csv")
    assert column("caption") == ["Our XL mug", SIZED[1], "Our M mug", "Our XL mug"]
    caption("products.csv", use=["size"], out="held.csv", only="reviewed")
    assert column("caption", "held.csv") == ["Our XL mug", "", "", "Our XL mug"]


def test_in_shopify_s_export_a_product_s_cell_takes_no_one_variant_s_fact(fill):
    Path("export.csv").write_text(
        "Handle,Title,Vendor,Option1 Name,Option1 Value,Variant Note,Image Src\n"
        f"mug,,Barro,Size,XL,,{CDN}/mug.png\nmug,,,,M,,\ncup,,Lume,Size,S,,{CDN}/mug.png\n"
    )
    caption("export.csv", use=["Vendor", "Option1 Value"], into=["Title", "Variant Note"], out="filled.csv")

    def facts(name):
        return [set(text.replace(",", "").split()) - {"Small", "red", "thing"} for text in column(name)]

    assert facts("Title") == [{"Barro"}, set(), {"Lume", "S"}]
    assert facts("Variant Note") == [{"Barro", "XL"}, {"Barro", "M"}, {"Lume", "S"}]


def test_in_woocommerce_s_a_variation_with_its_parent_s_picture_has_its_own(fill):
    Path("export.csv").write_text(
        "ID,Type,SKU,Description,Attribute 1 value(s),Images,Parent\n"
        f"4,variable,mug,,,{UPLOADS}/mug.png,\n5,variation,,,XL,{UPLOADS}/mug.png,mug\n"
        f"6,variation,,,M,{UPLOADS}/mug.png,mug\n"
    )
    caption("export.csv", use=["Attribute 1 value(s)"], into="Description", out="filled.csv")
    assert column("Description") == [SIZED[3], SIZED[0], SIZED[2]]

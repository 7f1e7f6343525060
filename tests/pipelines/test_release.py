"""What a review and a check do to the outputs."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

import uncap
from painted_shop import painted_shop
from reports import data_of, entries_of
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.drafting.corrections import Reviewed
from uncap.pipelines.formats.editable import shown_columns
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.stored.bundles import read_bundle, write_bundle

ASKED = {"guess": True}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    shop = painted_shop(tmp_path, monkeypatch, 32)
    shop.caption = lambda images=shop.photos, **options: uncap.caption(shop.run, images, **ASKED | options)
    shop.before = {row["image_id"]: row["caption"] for row in shop.caption(html=shop.page)}
    return shop


def give(shop, texts, **fields):
    """As the page saves them."""
    entries = {entry["id"]: entry for entry in entries_of(shop.page)}
    lines = (
        {"image_id": name, "caption": text, "review": "corrected" if text else "no_caption", "style": ""}
        | {key: entries[name][key] for key in ("source", "fingerprint")}
        | fields
        for name, text in texts.items()
    )
    Path("corrections.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    uncap.train(None, None, shop.run, corrections="corrections.jsonl")


def checked(shop, right=20):
    """The first draw is wrong, and the next are right. Gives the images in their order."""
    check = data_of(shop.page)["check"]
    order = [name for name, *_ in check["captions"]]
    answers = dict.fromkeys(order[: right + 1], "right") | {order[0]: "wrong"}
    Path("check.json").write_text(json.dumps(check | {"answers": answers}))
    return order


def rows(file):
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines()))


def test_a_picture_with_no_usable_caption_loses_the_one_it_had_in_every_output_and_style(shop):
    Path("t.csv").write_text("image,alt,note\nphotos/000.png,,\nphotos/001.png,,\n")
    places = ("c.csv", "c.json", "c.jsonl", "metadata.jsonl")

    def write():
        for out in places:
            shop.caption(out=out, overwrite=out == "metadata.jsonl")
        shop.caption(sidecars=True, xmp=True, copies="copies")
        shop.caption("t.csv", into="alt", out="filled.csv")
        files = (*places, "filled.csv", "photos/000.txt", "photos/000.png.xmp", "copies/000.png")
        return [b"Zebra" in Path(file).read_bytes() for file in files if Path(file).exists()]

    give(shop, {"000.png": "Zebra"})
    assert write() == [True] * 8
    give(shop, {"000.png": ""})
    assert not any(write()) and Path("photos/001.txt").exists() and not Path("photos/000.txt").exists()
    assert [row["caption"] for row in rows("c.csv")].count("") == 1 and not rows("filled.csv")[0]["alt"]
    assert "no usable caption" in rows("filled.review.csv")[0]["reason"]
    uncap.train(
        shop.store, {"plain": shop.sentences, "loud": shop.sentences[:9]}, shop.run, method="retrieval", overwrite=True
    )
    model, file = uncap.load(shop.run), shop.photos / "000.png"
    for options in ({}, {"style": "loud"}, {"tags": True}, {"length": "paragraph"}, {"facts": {"brand": "Puma"}}):
        found = model.caption([file, Image.open(file)], details=True, **ASKED | options)
        assert [(one["caption"], one["tags"], one["reviewed"]) for one in found] == [("", [], True)] * 2
    give(shop, {"000.png": "Look, a zebra"}, style="loud")
    assert [uncap.load(shop.run).caption(file, style=style) for style in ("plain", "loud")] == ["", "Look, a zebra"]


def test_an_edited_table_strikes_the_words_that_it_lost_and_lengths_are_kept_apart(shop):
    shop.caption(out="c.csv", prefix="Sale:")
    Path("c.csv").write_text(
        Path("c.csv").read_text().replace(shop.before["000.png"], shop.before["000.png"].replace("red", "pink"), 1)
    )
    uncap.train(None, None, shop.run, corrections="c.csv")
    give(shop, {"000.png": "It is pink. It is small."}, length="paragraph")
    held = read_bundle(Location.of(shop.run)).corrections.captions
    assert [(one.struck, one.length) for one in held] == [(("red",), ""), ((), "paragraph")]
    give(shop, {"000.png": ""}, review="withdrawn", length="paragraph", original="It is pink. It is small.")
    assert read_bundle(Location.of(shop.run)).corrections.captions == held[:1]


@pytest.mark.parametrize("out", ["c.csv", "c.xlsx", "c.parquet", "c.jsonl", "c.json"])
def test_a_table_gains_one_column_that_says_which_captions_are_reviewed(shop, out):

    def reviews():
        columns = shown_columns(Location.of(out), Limits())
        return {name: [cell or "" for cell in cells[:3]] for name, cells in columns.items() if "review" in name}

    shop.caption(out=out)
    assert not reviews()
    give(shop, {"001.png": "Ours."})
    for only_new in (False, True, False):
        shop.caption(out=out, only_new=only_new)
        assert reviews() == {"review": ["", "reviewed", ""]}


def test_a_caption_that_was_typed_is_marked_once_it_is_taken_in_beside_the_user_s_own_column(shop):
    Path("t.csv").write_text("image,review\nphotos/000.png,5 stars\nphotos/001.png,\n")
    shop.caption("t.csv", out="c.csv")
    Path("c.csv").write_text(Path("c.csv").read_text().replace(shop.before["001.png"], "Ours."))
    uncap.train(None, None, shop.run, corrections="c.csv")
    for source, out in (("t.csv", "c.csv"), ("t.csv", "c.csv"), ("c.csv", "again.csv")):
        shop.caption(source, out=out)
        found = [{name: cell for name, cell in row.items() if "review" in name} for row in rows(out)]
        assert found == [{"review": "5 stars", "uncap_review": ""}, {"review": "", "uncap_review": "reviewed"}]


def test_only_reviewed_holds_back_the_rest_but_the_page_shows_it(shop):
    shop.caption(sidecars=True)
    (shop.photos / "002.txt").write_text("A person's.")
    give(shop, {"001.png": "Ours."})
    results = shop.caption(only="reviewed", sidecars=True, html=shop.page)
    assert [row["caption"] for row in results if row["caption"]] == ["Ours."]
    assert {file.name: file.read_text() for file in shop.photos.glob("*.txt")} == {
        "001.txt": "Ours.\n",
        "002.txt": "A person's.",
    }
    assert all(entry["caption"] for entry in entries_of(shop.page))


def test_a_check_leaves_out_what_the_model_learned_from_and_is_the_same_when_made_again(shop):
    first = data_of(shop.page)["check"]
    uncap.caption(shop.run, store=shop.store, html=shop.page, prefix="Sale:", **ASKED)
    assert data_of(shop.page)["check"] == first and first["captions"] != sorted(first["captions"])
    give(shop, {"001.png": "Look, ours."}, style="loud")
    shop.caption(html=shop.page)
    assert {name for name, *_ in data_of(shop.page)["check"]["captions"]} == shop.before.keys() - {"001.png"}
    bundle, mark = read_bundle(Location.of(shop.run)), first["captions"][0][1]
    pairs = replace(bundle.corrections, captions=[Reviewed("", mark, "A pair.")])
    write_bundle(replace(bundle, corrections=None, pairs=pairs), Location.of(shop.run / "model"))
    shop.caption(html=shop.page)
    assert {one[1] for one in first["captions"]} - {one[1] for one in data_of(shop.page)["check"]["captions"]} == {mark}


def test_what_passed_goes_out_as_it_was_checked_after_the_model_has_changed(shop, caplog, monkeypatch):
    wrong, right, *others = checked(shop)
    asked, unread = {"check": "check.json", "max_error": 0.9, "only": "passed"}, others[19:]
    found = {row["image_id"]: (row["caption"], row.get("review")) for row in shop.caption(**asked)}
    assert found[wrong] == ("", None) and found[right] == (shop.before[right], "reviewed")
    assert [found[name] for name in unread] == [(shop.before[name], "passed") for name in unread]

    give(shop, {wrong: "Ours."})
    Image.new("RGB", (64, 48), "red").save(shop.photos / unread[0])
    written = Bundle.caption

    def rewritten(*arguments):
        """What corrections may do to any picture's caption."""
        return [one if one.reviewed else replace(one, text="Another.") for one in written(*arguments)]

    monkeypatch.setattr(Bundle, "caption", rewritten)
    shop.caption(out="c.csv", prefix="Sale:", **asked)
    found = {row["image_id"]: (row["caption"], row["review"]) for row in rows("c.csv")}
    assert found[wrong] == ("Sale: Ours.", "reviewed") and found[unread[0]] == ("", "")
    assert [found[name] for name in unread[1:]] == [(f"Sale: {shop.before[name]}", "passed") for name in unread[1:]]
    assert "bound is for 11 captions together" in caplog.text

    Path("t.csv").write_text("image,alt,title,brand\n" + "".join(f"photos/{name},,,Puma\n" for name in unread[1:3]))
    shop.caption("t.csv", into=["alt", "title:style=loud"], out="filled.csv", **asked)
    assert [(row["alt"], row["title"]) for row in rows("filled.csv")] == [
        (shop.before[name], "") for name in unread[1:3]
    ]
    assert {row["column"] for row in rows("filled.review.csv")} == {"title"}
    assert not any(row["caption"] for row in shop.caption("t.csv", use="brand", **asked))


def test_a_check_that_does_not_apply_is_refused_and_says_why(shop, uncap_says):
    checked(shop, right=3)
    said = uncap_says("check", "check.json", "--max-error", "0.05")
    assert (
        said.out.startswith("1 of 4 captions drawn at random had an error.\nAt most") and "no caption may" in said.out
    )
    assert json.loads(uncap_says("check", "check.json", "--json").out)["unread"] == 28
    with pytest.raises(ValueError, match="passes nothing"):
        shop.caption(check="check.json", max_error=0.05)
    checked(shop)
    Path("words.txt").write_text("mug\n")
    for options, cause in (
        ({"style": "loud"}, "differ from these in --style"),
        ({"block": "words.txt"}, "differ from these in --block"),
        ({"max_error": 10}, "such as 0.1 for 10%"),
        ({"max_error": None}, "Give --check FILE and --max-error P"),
        ({"only": "sure"}, "Give reviewed or passed"),
        ({"check": "words.txt"}, "is not a check"),
        ({"out": "check.json"}, "which this command reads"),
    ):
        with pytest.raises(ValueError, match=cause):
            shop.caption(**{"check": "check.json", "max_error": 0.9} | options)
    with pytest.raises(ValueError, match=r"is a check\. Give it to uncap check"):
        uncap.train(None, None, shop.run, corrections="check.json")
    uncap.train(shop.store, shop.sentences, shop.run, method="retrieval", overwrite=True)
    with pytest.raises(ValueError, match="another model's captions"):
        shop.caption(check="check.json", max_error=0.9)
    check = json.loads(Path("check.json").read_text())
    Path("check.json").write_text(json.dumps(check | {"captions": check["captions"][1:]}))
    with pytest.raises(ValueError, match="has been changed since the review page saved it"):
        uncap.check("check.json")


def test_the_page_knows_a_product_s_handle_and_text_and_the_picture_s_own_description(shop):
    (notes := PngImagePlugin.PngInfo()).add_text("Description", "From the 1987 catalogue.")
    Image.open(shop.photos / "000.png").save(shop.photos / "000.png", pnginfo=notes)
    export = "Handle,Title,Vendor,Cost per item,Image Src,Image Alt Text\nmug,Tin mug,Barro,2.10,https://shop.example/000.png?v=1,\n"
    Path("export.csv").write_text(export)
    shop.caption(facts="export.csv", into="Image Alt Text", out="filled.csv", html=shop.page)
    [entry] = entries_of(shop.page)
    assert entry["notes"] == [["Row", "mug"], ["Title", "Tin mug"], ["Description", "From the 1987 catalogue."]]

"""The review page, opened as a plain file in Chromium."""

import json

import pytest
from playwright.sync_api import expect

import uncap
from browsing import DESK, PHONE, counted, tab_stops
from painted_shop import painted_shop
from uncap.cluster.storage import Location
from uncap.models.bundle import Caption, Word
from uncap.models.search.config import DecodingConfig
from uncap.models.wording.facts import facts_of
from uncap.models.wording.request import Request
from uncap.pipelines.formats.corrections import read_corrections
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import Listing, fingerprint, list_images
from uncap.pipelines.pages.pictures import Pictures
from uncap.pipelines.pages.review import Background, review
from uncap.pipelines.stored.bundles import read_bundle
from world import make_pictures

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)> café"
TITLES = ["Pumma Men Black Sandals", "Pumma Women Red Shirt", "Nike Men Blue T-shirt", "Pummarola Sauce"]


def titles(size=12):
    return {
        f"{n:03}.png": Caption(
            "ok", f"ohwx {TITLES[n % 4]}", 0, [(f"ohwx Other {n}", 0.0)], confidence=(n + 0.5) / size
        )
        for n in range(size)
    }


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return make_pictures(tmp_path_factory.mktemp("review") / "photos", 12)


@pytest.fixture(autouse=True)
def _time_stands_still(page):
    """The page tells slips by their speed, so only `look` lets time pass."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)


@pytest.fixture
def opened(page, photos, tmp_path):
    def open_page(captions=None, listing=None, background=None):
        pictures = Pictures(listing or list_images(Location.of(photos), Limits()), Limits())
        request = Request.of(DecodingConfig(), {"prefix": "ohwx"})
        (tmp_path / "review.html").write_bytes(review((captions or titles()).items(), pictures, request, background))
        page.goto((tmp_path / "review.html").as_uri())
        return page.locator(".card")

    return open_page


def look(page):
    """As long as a person would at least."""
    page.clock.run_for(700)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        if key in ("a", "x", "w", "s", "u", "Enter"):
            look(page)


def tap(page, target):
    """Not as the second tap of two."""
    look(page)
    target.click()


def saved(page, file=None):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    if file:
        download.value.save_as(file)
    return file or download.value.path()


def corrections(page):
    return read_corrections(Location.of(saved(page)), Limits())


def test_captions_are_reviewed_by_keyboard_outlast_a_reload_and_are_saved(page, opened, photos):
    captions = titles(5) | {"005.png": Caption("low_confidence", f"ohwx {MARKUP}", confidence=0.99)}
    cards = opened(captions | {"broken.png": Caption("unreadable", reason="it is empty")})
    expect(cards.locator(".name")).to_have_text([*(f"{n:03}.png" for n in range(6)), "broken.png"])
    press(page, "a", "e")
    page.keyboard.type("Ňew 鞋, as I'd say, red")
    press(page, "Enter", "1", "j", "e")
    page.keyboard.type("Half typed")
    page.reload()
    counted(page, "3 reviewed, 3 not saved, 1 unfinished")
    expect(cards.nth(3).locator("textarea")).to_have_value("Half typed")
    press(page, "/")
    page.keyboard.type("CAFE script")
    expect(cards.locator("textarea")).to_have_value(MARKUP)
    press(page, "Enter")
    with page.expect_download() as download:
        press(page, "s")
    counted(page, "3 reviewed, 1 unfinished")
    first, second, third = read_corrections(Location.of(download.value.path()), Limits())
    assert (first.text, second.text, third.text) == (TITLES[0], "Ňew 鞋, as I'd say, red", "Other 2")
    assert first[2:4] == (str(image := photos / "000.png"), fingerprint(image.read_bytes()))
    assert (first.struck, second.struck) == ((), ("pumma", "women", "shirt"))
    assert [json.loads(line)["review"] for line in download.value.path().open()][:2] == ["approved", "corrected"]


def test_a_double_tap_or_a_bouncing_or_held_key_approves_one_card(page, opened):
    cards = opened()
    for number in range(3):
        cards.nth(number).get_by_role("button", name="Approve").dblclick()
    counted(page, "3 reviewed, 3 not saved")
    tap(page, cards.nth(4).get_by_label("Enlarge"))
    where = cards.nth(4).locator(".approve").bounding_box()
    look(page)
    page.mouse.dblclick(where["x"] + 5, where["y"] + 5)  # The first closes the picture, and the second lands behind it.
    expect(page.locator(".zoom[open]")).to_have_count(0)
    counted(page, "3 reviewed, 3 not saved")
    page.set_viewport_size(DESK)
    cards.nth(4).focus()
    cards.nth(4).evaluate("card => card.scrollIntoView()")
    for _ in range(2):
        page.keyboard.press("a")
    counted(page, "4 reviewed, 4 not saved")
    look(page)
    for _ in range(3):
        page.keyboard.down("a")
        look(page)
    counted(page, "5 reviewed, 5 not saved")


@pytest.mark.parametrize("key", ["a", "x", "1"])
def test_a_key_judges_no_card_that_is_out_of_sight_or_behind_its_picture(page, opened, key):
    cards = opened()
    cards.last.scroll_into_view_if_needed()
    page.reload()
    page.evaluate("scrollTo(0, 3000)")
    press(page, key)
    expect(cards.first.locator("textarea")).to_be_in_viewport()
    press(page, "Space")
    expect(page.locator(".zoom[open] summary")).to_be_focused()
    press(page, key)
    expect(page.locator(".zoom[open]")).to_have_count(0)
    counted(page, "0 reviewed")
    look(page)
    press(page, key)
    counted(page, "1 reviewed, 1 not saved")


def test_a_word_that_is_typed_on_a_card_goes_to_the_search_and_changes_nothing(page, opened):
    cards, downloads = opened(), []
    page.on("download", lambda download: downloads.append(download))
    press(page, "a")
    for word in ("sandals", "anorak", "uniform", "100"):
        page.get_by_label("Search").fill("")
        press(page, "Enter", "ArrowRight")
        page.keyboard.type(word)
        expect(page.get_by_label("Search")).to_have_value(word)
        counted(page, "1 reviewed, 1 not saved")
    page.get_by_label("Search").fill("")
    cards.nth(2).focus()
    look(page)
    page.keyboard.type("earrings")
    tap(page, page.get_by_label("Search"))
    counted(page, "1 reviewed, 1 not saved, 1 unfinished")
    look(page)
    assert not downloads


def test_undo_takes_back_the_last_action_as_often_as_wanted_and_after_a_reload(page, opened):
    cards = opened()
    boxes = cards.locator("textarea")
    boxes.nth(1).fill("Typed")
    tap(page, cards.nth(1).get_by_role("button", name="Other 1"))
    cards.first.focus()
    cards.first.evaluate("card => card.scrollIntoView()")
    press(page, "a", "u")
    expect(cards.first).to_be_focused()
    expect(cards.first.locator(".state")).to_have_text("Confidence 4%")
    expect(boxes.nth(1)).to_have_value("Other 1")
    page.reload()
    page.get_by_role("button", name="Undo").click()
    expect(boxes.nth(1)).to_have_value("Typed")
    press(page, "u")
    counted(page, "0 reviewed")
    expect(boxes.nth(1)).to_have_value(TITLES[1])
    press(page, "Shift+U")
    assert [one.text for one in corrections(page)] == ["Typed"]


def test_escape_drops_an_edit_a_space_approves_nothing_and_leaving_a_changed_box_keeps_it(page, opened):
    boxes = opened().locator("textarea")
    press(page, "e")
    page.keyboard.type("Half ty")
    press(page, "Escape")
    expect(boxes.first).to_have_value(TITLES[0])
    boxes.first.click()
    press(page, "End", "Space")
    boxes.nth(1).click()
    counted(page, "0 reviewed")
    boxes.nth(1).fill("Whole")
    boxes.nth(2).click()
    counted(page, "1 reviewed, 1 not saved")


def test_a_second_tab_shows_the_work_of_the_first_and_replaces_none_of_it(page, opened):
    cards, other = opened(), page.context.new_page()
    other.goto(page.url)
    press(page, "a")
    for number in (0, 1):
        other.locator("textarea").nth(number).fill(f"From the other tab {number}")
        other.keyboard.press("Enter")
    expect(cards.locator("textarea").nth(1)).to_have_value("From the other tab 1")
    cards.nth(1).get_by_role("button", name="Approve").click()
    press(page, "u")
    assert [one.text for one in corrections(page)] == ["From the other tab 0", "From the other tab 1"]
    counted(other, "2 reviewed")


def test_a_saved_file_is_loaded_again_and_another_is_refused(page, opened, tmp_path):
    cards = opened()
    press(page, "a", "x", "1")
    lines = saved(page, file := tmp_path / "corrections.jsonl").read_text()
    page.evaluate("localStorage.clear()")
    page.reload()
    cards.first.locator("textarea").fill("Newer")
    press(page, "Enter")
    file.write_text(lines + json.dumps({"image_id": "000.png", "caption": "A namesake", "fingerprint": "0"}))
    page.locator("#file").set_input_files(file)
    expect(page.locator("#notice")).to_contain_text("Loaded 3 reviews. That replaced 1 on this page")
    expect(page.locator("#notice")).to_contain_text("Left out 1")
    counted(page, "3 reviewed")
    assert saved(page).read_text() == lines
    page.locator("#file").set_input_files(tmp_path / "review.html")
    expect(page.locator("#notice")).to_contain_text("Nothing was loaded")
    page.get_by_role("button", name="Undo").click()
    expect(cards.first.locator("textarea")).to_have_value("Newer")


def test_what_an_earlier_release_kept_in_the_browser_is_still_there(page, opened, photos):
    cards, mark = opened(), fingerprint((photos / "000.png").read_bytes())
    key = json.dumps(["uncap", page.evaluate("location.pathname"), "", "000.png", mark], separators=(",", ":"))
    page.evaluate("([key, value]) => localStorage.setItem(key, value)", [key, '{"caption":"Old"}'])
    page.reload()
    expect(cards.first.locator("textarea")).to_have_value("Old")
    counted(page, "1 reviewed, 1 not saved")


def test_the_search_counts_goes_to_the_top_and_finds_words_and_the_filter_finds_low_confidence(page, opened):
    cards = opened(titles() | {"011.png": Caption("ok", "ohwx 黑色凉鞋", confidence=0.9)})
    cards.last.focus()
    press(page, "/")
    page.keyboard.type("men")
    expect(page.locator("#matches")).to_have_text("6 of 12")
    assert page.evaluate("scrollY") == 0
    for words, found in (("shirt", 6), ("凉鞋", 1), ("07.png", 1), ("(", 0)):
        page.get_by_label("Search").fill(words)
        expect(cards).to_have_count(found)
    page.get_by_label("Search").fill("")
    page.get_by_label("Show").select_option(label="Low confidence")
    expect(cards.locator(".name")).to_have_text([f"{n:03}.png" for n in range(6)])


def test_replacing_shows_each_change_first_takes_whole_words_and_is_one_step_to_undo(page, opened):
    opened(titles(60))
    page.get_by_role("button", name="Replace…").click()
    page.get_by_label("Find", exact=True).fill("pumma")
    page.get_by_label("Replace with").fill("Puma $&")
    expect(page.locator("#found")).to_contain_text("30 captions to change. These are the first 24.")
    expect(page.locator("#changes img").first).to_be_visible()
    page.get_by_role("checkbox").first.uncheck()
    page.get_by_role("button", name="Replace in these").dblclick()
    expect(page.get_by_role("checkbox")).to_have_count(6)
    page.get_by_role("button", name="Close").click()
    found = corrections(page)
    assert len(found) == 23 and (found[0].text, found[0].struck) == ("Puma $& Women Red Shirt", ("pumma",))
    page.get_by_role("button", name="Undo").click()
    counted(page, "0 reviewed, 23 not saved")


def test_a_card_shows_its_row_and_facts_and_a_click_strikes_a_word_out(page, opened, tmp_path):
    words = [Word("Moto", 1), Word("Verde", 1), Word("Red", 0.31), Word("Shirt", 0.95)]
    captions = {
        "000.png": Caption("ok", "ohwx Moto Verde Red Shirt", confidence=0.2, words=words),
        "001.png": Caption("ok", "ohwx Small, red birds sit. Red wings, red. A man's red T-shirt.", confidence=0.3),
        "002.png": Caption("ok", "ohwx 黑色凉鞋", confidence=0.4),
    }
    (table := tmp_path / "t.csv").write_text(
        "image,sku,cost,description\n000.png,A-17,9.99,<p>Cotton &amp; linen</p>\n"
    )
    facts = {"000.png": facts_of([{"brand": "Moto Verde"}])[0]}
    shirt, birds, shoes = opened(captions, background=Background(None, facts, Location.of(table))).all()
    expect(shirt.locator("dt, dd")).to_have_text(
        ["Row", "A-17", "description", "Cotton & linen", "brand", "Moto Verde"]
    )
    expect(shirt.locator(".words button")).to_have_text(["Moto Verde given", "Red 31%", "Shirt"])
    for card, word, text in (
        (shirt, "Red 31%", "Moto Verde Shirt"),
        (shirt, "Shirt", "Moto Verde"),
        (shirt, "Red 31%", "Moto Verde Red"),
        (birds, "red", "Small, birds sit. Wings. A man's T-shirt."),
        (birds, "Small", "Birds sit. Wings. A man's T-shirt."),
        (birds, "man", "Birds sit. Wings. A T-shirt."),
        (shoes, "黑", "色凉鞋"),
        (shoes, "黑", "黑色凉鞋"),
    ):
        tap(page, card.get_by_role("button", name=word, exact=True))
        expect(card.locator("textarea")).to_have_value(text)
    assert [one.struck for one in corrections(page)] == [("shirt",), ("small", "red", "man", "'s")]


def test_a_declined_picture_says_why_and_takes_a_caption(page, opened):
    [card] = opened({"001.png": Caption("low_confidence", reason="the picture is outside the field")}).all()
    expect(card).to_have_css("border-style", "dashed")
    expect(card.get_by_text("Declined: the picture is outside the field.")).to_be_visible()
    card.get_by_role("button", name="Approve").click()
    counted(page, "0 reviewed")
    card.focus()
    press(page, "Tab", "Enter")
    assert tab_stops(page, 4) <= {"Enlarge 001.png"}
    card.get_by_label("Enlarge").press("e")
    page.keyboard.type("A grey heron.")
    press(page, "Enter")
    expect(card).to_have_css("border-style", "solid")
    assert [one.text for one in corrections(page)] == ["A grey heron."]


def test_on_a_phone_nothing_covers_the_card_in_hand_and_every_button_fits_a_finger(page, opened):
    paragraph = "ohwx " + "A small bird with a red crown and grey wings sits on a branch. " * 5
    cards = opened(titles() | {"002.png": Caption("ok", paragraph, confidence=0.2)})
    for number, key in ((1, "j"), (2, "j"), (3, "j"), (2, "k"), (1, "k")):
        press(page, key)
        picture, box = (cards.nth(number).locator(part).bounding_box() for part in ("img", "textarea"))
        assert picture["y"] >= 0 and box["y"] + box["height"] <= page.locator("#bar").bounding_box()["y"]
    assert cards.locator("textarea").evaluate_all("all => all.every((one) => one.scrollHeight <= one.offsetHeight)")
    sizes = page.locator("button:visible").evaluate_all(
        "all => all.map((one) => Math.min(one.offsetWidth, one.offsetHeight))"
    )
    assert len(sizes) > 50 and min(sizes) >= 44 and page.viewport_size == PHONE


def test_ten_thousand_images_are_one_page_of_cards_at_a_time(page, opened):
    cards = opened({f"{n}.png": Caption("ok", f"Number {n}.", confidence=n / 10_000) for n in range(10_000)}, Listing())
    expect(page.locator("#place")).to_have_text("Page 1 of 209")
    cards.last.press("j")
    expect(cards.first).to_be_focused()
    page.reload()
    expect(cards.locator(".name").first).to_have_text("48.png")
    assert cards.count() == 48
    page.get_by_label("Search").fill("9999.")
    expect(cards.locator(".name")).to_have_text(["9999.png"])


def test_a_check_counts_no_answer_after_a_gap_and_the_page_and_the_command_agree(page, opened, tmp_path):
    captions = titles(600) | {
        "read.png": Caption("ok", "ohwx Read", reviewed=True),
        "none.png": Caption("low_confidence"),
    }
    cards, file = opened(captions), tmp_path / "check.json"
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.get_by_label("Draw from").locator("option").first).to_have_text("all captions (600)")
    cards.first.focus()
    cards.first.evaluate("card => card.scrollIntoView()")
    press(page, "a", "w", "j", "a")
    expect(page.locator("#gap")).to_contain_text("Draw 3 has no answer, so those after it do not count yet.")
    check = json.loads(saved(page, file).read_text())
    assert [uncap.check(file)[key] for key in ("checked", "wrong", "unread")] == [2, 1, 597]
    for size in (40, 100, 130):
        answers = {name: "wrong" if n % 20 == 1 else "right" for n, (name, *_) in enumerate(check["captions"][:size])}
        file.write_text(json.dumps(check | {"answers": answers}))
        page.locator("#file").set_input_files(file)
        expect(page.locator("#finding")).to_contain_text(f"of {size} had")
        found = uncap.check(saved(page, file))
        expect(page.locator("#finding")).to_contain_text(found["summary"].splitlines()[1])
    page.get_by_label("Draw from").select_option(index=3)
    group = found["groups"][3]
    expect(page.locator("#finding")).to_contain_text(f"{group['wrong']} of {group['checked']} had an error.")
    assert min(captions[name].confidence for name in cards.locator(".name").all_text_contents()) >= 0.75
    page.get_by_role("button", name="Review", exact=True).click()
    assert len(corrections(page)) == 123


def test_the_round_from_the_page_to_the_model_and_back_with_withdrawn_reviews(page, tmp_path, monkeypatch, uncap_says):
    shop, file = painted_shop(tmp_path, monkeypatch), tmp_path / "corrections.jsonl"
    page.set_viewport_size(DESK)

    def made_again():
        results = uncap.caption(shop.run, shop.photos, html=shop.page, guess=True)
        page.goto(shop.page.as_uri())
        return results

    def card(number):
        return page.locator(f".card[aria-label='{number:03}.png']")

    def taken_in():
        assert uncap_says("train", "--corrections", saved(page, file), "--out", shop.run).status == 0
        held = read_bundle(Location.of(shop.run)).corrections
        return {int(one.name[:3]): (one.text, one.struck) for one in held.captions} if held else {}

    before = [row["caption"] for row in made_again()]
    expect(page.locator(".state", has_text="Suggested")).to_have_count(4)
    expect(page.locator(".state").first).to_contain_text("Suggested")
    for number, text in ((1, ""), (2, "A fine thing.")):
        card(number).locator("textarea").fill(text)
        press(page, "Enter")
    tap(page, card(0).get_by_role("button", name="red", exact=True))
    for number in (3, 4):
        tap(page, card(number).get_by_role("button", name="Approve"))
    held = taken_in()
    assert held[0] == (before[0].replace(" red", ""), ("red",)) and held[1] == ("", ()) and held[4] == (before[4], ())
    press(page, "u")
    counted(page, "4 reviewed, 1 not saved")
    assert taken_in().keys() == {0, 1, 2, 3}

    results = made_again()
    assert [row.get("review") for row in results[:5]] == ["reviewed"] * 4 + [None] and results[1]["caption"] == ""
    counted(page, "0 reviewed")
    expect(card(1).locator(".state")).to_have_text("Reviewed earlier")
    for number in (1, 2):
        tap(page, card(number).get_by_role("button", name="Withdraw"))
    card(0).locator("textarea").fill("Our own.")
    press(page, "Enter")
    assert taken_in() == taken_in() == {0: ("Our own.", ("red",)), 3: (before[3], ())}
    assert all(row["caption"] and "review" not in row for row in made_again()[1:3])

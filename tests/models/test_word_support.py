"""The default says only what the picture shows. The planted encoder sees just the words that a picture is made of."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch

from uncap.models.core.ragged import Ragged
from uncap.models.matched.phrasing import Phrasing
from uncap.models.matched.word_kinds import Kind, kinds_of
from uncap.models.text.cutting import without
from uncap.models.text.words import split
from uncap.models.wording.facts import facts_of
from uncap.models.wording.request import ImageFacts, Request
from uncap.pipelines.stored.bundles import bundle_files, parse_bundle
from uncap.pipelines.train.blind_spots import blind_spots
from uncap.pipelines.train.report import report
from world import ANIMALS, COLOURS, EXCITED, FORMS, PLACES, SCENES, THINGS, embedding_of, make_store

BRANDS = [f"{start}{end}" for start in ("Ak", "Bel", "Cor", "Dun", "Ev") for end in ("ora", "ix", "umo", "ane")]
BRANDS += ["Fay Field"]
WEARERS, SHADES, GOODS = ("Men", "Women"), ("Red", "Blue", "Green"), ("Shirt", "Cap", "Belt", "Watch")
PRODUCTS = list(itertools.product(WEARERS, SHADES, GOODS))
BOTH = ["matched", "retrieval"]


def pictures(scenes):
    return [{"encoder": embedding_of(split(" ".join(scene)), 2000 + n)} for n, scene in enumerate(scenes)]


def captions(bundle, scenes, known=None, **options):
    return bundle.caption(pictures(scenes), Request.of(bundle.recipe.decoding, options), known)


def texts(*arguments, **options):
    return [caption.text for caption in captions(*arguments, **options)]


def field(world, folder, sentences, scenes):
    """Gives a function that trains a method on these sentences and on pictures of these scenes, once."""
    (folder / "s.txt").write_text("".join(f"{sentence}\n" for sentence in sentences))
    store, models = make_store(folder / "store", [split(" ".join(s)) for s in scenes], embedded=True), {}

    def trained(kind):
        if kind not in models:
            models[kind] = world.train(kind, {"decoding.beams": 12}, store=store, sentences=folder / "s.txt")
        return models[kind]

    return trained


@pytest.fixture(scope="module")
def shop(world, tmp_path_factory):
    """Every title has a brand, which few pictures show."""
    titles = [" ".join((brand, *product)) for brand in BRANDS for product in PRODUCTS]
    shown = [*PRODUCTS * 4, *((brand, *product) for brand, product in zip(BRANDS, PRODUCTS, strict=False))]
    return field(world, tmp_path_factory.mktemp("shop"), titles, shown)


@pytest.mark.parametrize("kind", BOTH)
def test_a_brand_is_named_only_where_the_picture_shows_it(kind, shop):
    assert texts(shop(kind), PRODUCTS) == [" ".join(product) for product in PRODUCTS]
    with_logos = [(brand, *product) for brand, product in zip(BRANDS[::-1], PRODUCTS, strict=False)]
    assert texts(shop(kind), with_logos) == [" ".join(scene) for scene in with_logos]
    assert all(text.startswith(tuple(BRANDS)) for text in texts(shop(kind), PRODUCTS, guess=True))


@pytest.mark.parametrize("kind", BOTH)
def test_a_title_does_without_a_colour_that_cannot_be_seen(kind, shop):
    assert texts(shop(kind), [("Men", "Cap"), ("Women", "Watch")]) == ["Men Cap", "Women Watch"]


@pytest.mark.parametrize("kind", BOTH)
def test_a_title_is_declined_rather_than_left_without_its_noun(kind, world, tmp_path):
    """Among so many goods, none is likely for a picture that shows only a wearer and a colour."""
    products = list(itertools.product(WEARERS, SHADES, (f"Good{letter}" for letter in "abcdefghijklmnopqrstuvwx")))
    titles = [" ".join((brand, *product)) for product in products for brand in random.Random(0).sample(BRANDS, 4)]
    unseen, seen = captions(field(world, tmp_path, titles, products)(kind), [("Men", "Red"), products[0]])
    assert (unseen.status, unseen.text, unseen.confidence) == ("low_confidence", "", 0) and "too few" in unseen.reason
    assert seen.text.endswith(" ".join(products[0]))


def test_a_guessed_brand_has_little_support_and_lowers_the_confidence(shop):
    for guessed, plain in zip(*(captions(shop("matched"), PRODUCTS, guess=g) for g in (True, False)), strict=True):
        assert [word.word for word in guessed.words] == guessed.text.split()
        assert guessed.words[0].support < 0.3 and min(word.support for word in plain.words) > 0.6
        assert guessed.confidence < 0.3 < plain.confidence


@pytest.mark.parametrize("kind", BOTH)
def test_a_fact_is_certain_and_a_blank_cell_is_not_filled_even_by_a_logo(kind, shop):
    rows = [{"brand": "Zeta"}, {"brand": "Akora"}, {"brand": ""}, *({"brand": brand} for brand in BRANDS[1:4])]
    scenes, known = (
        [PRODUCTS[0], PRODUCTS[0], (BRANDS[9], *PRODUCTS[0])],
        [ImageFacts(facts) for facts in facts_of(rows)],
    )
    found = captions(shop(kind), scenes, known[:3])
    assert [caption.text for caption in found] == ["Zeta Men Red Shirt", "Akora Men Red Shirt", "Men Red Shirt"]
    assert found[0].words[0] == ("Zeta", 1) and found[1].words[0] == ("Akora", 1)


def test_a_blank_cell_of_an_ordinary_column_is_not_filled_either(shop):
    known = [ImageFacts(facts_of([{"colour": "N/A"}, *({"colour": shade} for shade in SHADES)])[0])]
    assert texts(shop("matched"), PRODUCTS[:1], known) == ["Men Shirt"]


@pytest.mark.parametrize("kind", BOTH)
def test_tags_are_supported_too(kind, shop):
    found = captions(shop(kind), PRODUCTS, tags=True)
    for caption, product in zip(found, PRODUCTS, strict=True):
        assert {*product[1:]} <= {word for tag in caption.tags for word in tag.split()} <= {*product}


@pytest.mark.parametrize("kind", BOTH)
def test_a_picture_of_another_field_is_declined_unless_a_guess_is_asked_for(kind, shop):
    found = captions(shop(kind), SCENES[::12])
    assert {(one.status, one.text, len(one.alternatives), len(one.tags)) for one in found} == {
        ("low_confidence", "", 0, 0)
    }
    assert all(one.status == "ok" and one.text for one in captions(shop(kind), SCENES[::12], guess=True))


def test_a_bundle_without_a_lexicon_learns_one_from_its_sentences(shop):
    """As those of format 2 are."""
    bundle = shop("matched")
    older = parse_bundle(bundle_files(replace(bundle, lexicon=None, phrasing=None)).__getitem__, "")
    assert older.lexicon is None and texts(older, PRODUCTS) == texts(bundle, PRODUCTS)


def test_a_bundle_without_text_still_has_support_and_keeps_no_rare_word(world, tmp_path):
    titles = [*(" ".join((brand, *product)) for brand in BRANDS for product in PRODUCTS), "Akora Men Zanzibar Cap"]
    whole = field(world, tmp_path, titles, PRODUCTS * 4)("matched")
    assert b"anzibar" in bundle_files(whole)["lexicon.json"]
    files = bundle_files(whole.without_sentences())
    assert b"anzibar" not in files["lexicon.json"] + files["datastore.json"]
    bundle = parse_bundle(files.__getitem__, "")
    assert texts(bundle, PRODUCTS) == [" ".join(product) for product in PRODUCTS]
    assert set(captions(bundle, PRODUCTS[:1], tags=True)[0].tags) == set(PRODUCTS[0])


@pytest.mark.parametrize("kind", BOTH)
def test_prose_stays_whole_where_a_word_cannot_be_seen(kind, world, trained):
    colourless = [scene[1:] for scene in world.unseen]
    for caption, (animal, thing, place) in zip(captions(trained(kind), colourless), colourless, strict=True):
        assert caption.text == f"A {animal} with a {thing} on the {place}."


def test_a_caption_does_not_stop_before_a_noun_that_it_may_not_write(world, tmp_path):
    """One sentence breaks off after each colour, as typing errors do. So every run of the broken caption is known."""
    things = [f"thing{letter}" for letter in "abcdefghijklmnopqrstuvwx"]
    scenes = list(itertools.product(ANIMALS[:3], COLOURS, things))
    sentences = [f"The {animal} is here with a {colour} {thing}." for animal, colour, thing in scenes]
    sentences += [f"The {animal} is here{end}." for animal in ANIMALS[:3] for end in ("", " in it", " on it")]
    sentences += [f"The {ANIMALS[0]} is here with a {colour}." for colour in COLOURS]
    bundle = field(world, tmp_path, sentences, scenes)("matched")
    unseen = list(itertools.product(ANIMALS[1:3], COLOURS))
    assert not [text for text in texts(bundle, unseen) if text and split(text)[-1] in COLOURS]
    seen = zip(texts(bundle, scenes), scenes, strict=True)
    assert sum(text.endswith(f"{colour} {thing}.") for text, (_, colour, thing) in seen) > len(scenes) / 2


@pytest.mark.parametrize("kind", BOTH)
def test_a_place_and_a_year_that_close_every_sentence_are_left_off(kind, world, tmp_path):
    chance, scenes = random.Random(0), list(itertools.product(COLOURS, ANIMALS, THINGS))
    sentences = [
        "A {} {} with a {} near Town{}, {}.".format(*scene, chance.choice("abcdefghij"), chance.randrange(1900, 1920))
        for scene in scenes * 12
    ]
    bundle = field(world, tmp_path, sentences, scenes * 2)(kind)
    assert texts(bundle, scenes[::4]) == ["A {} {} with a {}.".format(*scene) for scene in scenes[::4]]


@pytest.mark.parametrize("kind", BOTH)
def test_what_a_picture_shows_is_never_denied(kind, world, tmp_path):
    """To the encoder, "no hat" is mostly a hat."""
    forms = (
        "A {} on the {} with no {}.",
        "A {} on the {} has no {}.",
        "The {} on the {} has no {}.",
        "A {} on the {}.",
    )
    scenes = list(itertools.product(ANIMALS, PLACES, THINGS))
    bundle = field(world, tmp_path, [form.format(*scene) for scene in scenes for form in forms], scenes * 2)(kind)
    assert sum(" no " in text for text in texts(bundle, scenes, guess=True)) > len(scenes) / 2
    assert texts(bundle, scenes) == [forms[-1].format(*scene) for scene in scenes]
    assert not {*THINGS} & {tag for caption in captions(bundle, scenes, tags=True) for tag in caption.tags}


def test_the_report_leads_with_a_model_that_sees_nothing_and_names_its_blind_spots(world, shop, tmp_path):
    titles = [" ".join((brand, *product)) for brand in BRANDS for product in PRODUCTS]
    (tmp_path / "s.txt").write_text("\n".join(titles))
    store = make_store(tmp_path / "store", [("lovely",)] * 30, embedded=True)
    recipe, prepared = world.prepare("retrieval", store=store, sentences=tmp_path / "s.txt")
    bundle = prepared.calibrated(prepared.assemble(recipe, None, prepared.facts(None)))
    page = report("run", bundle, [], prepared, None, blind_spots(bundle, prepared.images.sample(30))).decode()
    assert page.partition("<li>")[2].startswith("The model declines 100%") and "--encoder" in page

    spots = blind_spots(shop("retrieval"), pictures(PRODUCTS))
    assert spots.declined == 0 and [spot.kind for spot in spots.kinds] == ["Names"]
    assert set(spots.kinds[0].words) <= set(" ".join(BRANDS).split())


def test_kinds_of_word_are_found_in_a_language_that_no_list_knows():
    """A made-up one, in which "zu" leads every noun and hardly moves an embedding."""
    nouns = [f"{start}ok" for start in "bcdfg"]
    sentences = [["zu", first, "zu", second, "Trax", "7"] for first, second in itertools.permutations(nouns, 2)]
    sentences += [["zu", noun, "zu", noun, "zu", noun] for noun in nouns * 2]
    words = ["zu", "trax", "7", *nouns]
    numbered = Ragged.of([words.index(word.lower()) for word in sentence] for sentence in sentences)
    kinds = kinds_of(words, numbered, Counter(trax=20), torch.tensor([0.1, 0.1, 0.1, *[0.4] * 5]))
    assert kinds.tolist() == [Kind.FUNCTION, Kind.NAME, Kind.NUMBER, *[Kind.ORDINARY] * 5]


@pytest.mark.parametrize(("other", "kind"), [("no", Kind.DENIAL), ("blue", Kind.ORDINARY)])
def test_clear_is_a_denial_only_among_sentences_that_deny_much(other, kind):
    sentences = Ragged.of([[0, 1], [2, 0]] * 5)
    assert kinds_of(["lungs", "clear", other], sentences, Counter(), torch.ones(3))[1] == kind


def test_phrasing_by_hand(shop):
    """A run of three that the corpus lacks is barred, and one of four costs 2."""
    lexicon = replace(shop("retrieval").lexicon, kinds=torch.full_like(shop("retrieval").lexicon.kinds, Kind.FUNCTION))

    def encode(sentences):
        return Ragged.of(list(map(ord, sentence)) for sentence in sentences)

    phrasing = Phrasing.of([["abcd", "xbce"]], lexicon, encode)
    assert phrasing.costs(encode(["abcd", "abce", "abd", "abc"])).tolist() == [0, 2, torch.inf, torch.inf]


@pytest.mark.parametrize(
    ("sentence", "cuts", "expected"),
    [
        ("A big, brown dog runs home.", [range(1, 3), range(5, 6)], "A dog runs."),
        ("U.S. Polo Men Cap", [range(3)], "Men Cap"),
        ("一只黑狗在跑。", [range(2, 3)], "一只狗在跑。"),
    ],
)
def test_cutting_words_keeps_spaces_and_the_full_stop(sentence, cuts, expected):
    assert without(sentence, cuts) == expected


def test_a_list_with_one_sentence_for_each_subject_is_enough(world, tmp_path):
    scenes = list(zip((*COLOURS, "grey"), ANIMALS, THINGS, strict=True))
    sentences = ["A {} {} with a {}.".format(*scene) for scene in scenes]
    (tmp_path / "s.txt").write_text("\n".join(sentences))
    bundle = world.train("retrieval", {"matching.images": 0}, sentences=tmp_path / "s.txt")
    assert texts(bundle, [*scenes, ("beach", "street")]) == [*sentences, ""]


@pytest.mark.parametrize("kind", BOTH)
def test_titles_go_without_their_brand_beside_a_style_of_prose(kind, world, tmp_path):
    form = "A {2} {3} for {1} that is made with care{0}."
    styles = {
        "title": [" ".join((brand, *product)) for brand in BRANDS for product in PRODUCTS],
        "prose": [form.format(by, *split(" ".join(p))) for by in ("", *(f" by {b}" for b in BRANDS)) for p in PRODUCTS],
    }
    store = make_store(tmp_path / "store", [split(" ".join(product)) for product in PRODUCTS * 4], embedded=True)
    bundle = world.train(kind, {"decoding.beams": 12}, store=store, sentences=styles)
    assert texts(bundle, PRODUCTS[::3]) == [" ".join(product) for product in PRODUCTS[::3]]
    assert texts(bundle, PRODUCTS[::3], style="prose") == [form.format("", *split(" ".join(p))) for p in PRODUCTS[::3]]


@pytest.mark.parametrize("kind", BOTH)
def test_a_fact_wins_over_what_the_picture_seems_to_show(kind, world, trained):
    others = [PLACES[PLACES.index(scene[3]) - 1] for scene in world.unseen]
    known = [ImageFacts(facts) for facts in facts_of([{"place": place} for place in others])]
    for caption, scene, place in zip(captions(trained(kind), world.unseen, known), world.unseen, others, strict=True):
        assert f"the {place}." in caption.text and scene[3] not in caption.text and scene[1] in caption.text


@pytest.mark.parametrize("kind", BOTH)
def test_a_script_without_spaces(kind, world, tmp_path):
    scenes, forms = list(itertools.product("黑白黄", "狗猫马鸟", "山湖街")), ("一只{}{}在{}上。", "一只{1}在{2}上。")
    bundle = field(world, tmp_path, [form.format(*scene) for scene in scenes for form in forms], scenes * 2)(kind)
    assert texts(bundle, scenes[::5]) == [forms[0].format(*scene) for scene in scenes[::5]]
    assert texts(bundle, [scene[1:] for scene in scenes[:12]]) == [forms[1].format(*scene) for scene in scenes[:12]]


@pytest.mark.parametrize("kind", BOTH)
def test_styles_and_lengths_are_followed_with_supported_words(kind, world):
    short, long = "A {0} {1}, {2}, {3}.", "There is a {0} {1} here, and it is holding a {2} somewhere on the {3}."
    plain = [form.format(*scene) for scene in SCENES for form in (short, FORMS[0], long)]
    bundle = world.train(kind, {"decoding.beams": 12}, sentences=world.styles | {"plain": plain})
    for options, form in (({"style": "excited"}, EXCITED), ({"length": "long"}, long), ({"length": "short"}, short)):
        assert texts(bundle, world.unseen, **options) == [form.format(*scene) for scene in world.unseen]

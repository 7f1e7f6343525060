"""A fact goes where the corpus would put it, spelled as given, and nothing contradicts it."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uncap.models.text.concordance import Concordance
from uncap.models.wording import steering
from uncap.models.wording.facts import FactWriter, facts_of, stated
from uncap.models.wording.request import ImageFacts, Request
from world import PLACES, guessed

BRANDS = [
    "Arrow",
    "Arrow Sport",
    "Peter England",
    "U.S. Polo Assn.",
    *(f"Brand{letter}" for letter in "abcdefghijklmnopqrst"),
]
CHANCE = random.Random(0)
PARTS = (BRANDS, ["Men", "Women", "Men's"], ["Black", "Blue", "Red"], ["Shirt", "Jeans", "Sports Shoes"])
SHOP = FactWriter(Concordance([" ".join(map(CHANCE.choice, PARTS)) for _ in range(1500)]))
CITIES = [f"Town{letter}" for letter in "abcdefghijklmnopqrstuvwx"]
PROSE = [
    f"A {CHANCE.choice(['tram', 'market', 'bridge'])} in {CHANCE.choice(CITIES)}, {1900 + n % 60}." for n in range(600)
]


def written(writer, text, row, *others):
    return writer.write(text, facts_of([row, *others])[0])[0]


@pytest.mark.parametrize(
    ("text", "row", "expected"),
    [
        ("Arrow Men Blue Shirt", {"brand": "ARROW"}, "ARROW Men Blue Shirt"),
        ("Peter England Men Blue Shirt", {"brand": "Branda", "for": "Women"}, "Branda Women Blue Shirt"),
        ("U.S. Polo Assn. Men Red Jeans", {"brand": "u.s. polo assn."}, "u.s. polo assn. Men Red Jeans"),
        ("U.S. Polo Assn. Men Red Jeans", {"brand": "Arrow"}, "Arrow Men Red Jeans"),
        ("Peter England Women Red Jeans", {"brand": "Žlutý & Söhne"}, "Žlutý & Söhne Women Red Jeans"),
        ("Arrow Blue Shirt", {"for": "Women"}, "Arrow Women Blue Shirt"),
        ("Arrow Men Blue Shirt", {"brand": " ", "for": None, "size": float("nan")}, "Arrow Men Blue Shirt"),
        ("Arrow Men Blue Shirt", {"year": 2024.0}, "Arrow Men Blue Shirt, 2024"),
    ],
)
def test_in_a_shop_s_titles(text, row, expected):
    assert written(SHOP, text, row) == expected


def test_the_other_values_of_a_column_place_a_new_one_and_are_taken_out():
    assert written(SHOP, "Arrow Men Blue Shirt", {"c": "Teal"}, {"c": "Red"}, {"c": "Black"}) == "Arrow Men Teal Shirt"
    assert written(SHOP, "Arrow Sport Men Red Jeans", {"b": "Arrow"}, {"b": "Arrow Sport"}) == "Arrow Men Red Jeans"
    assert written(SHOP, "Arrow Men Women Red Jeans", {"f": "Women"}, {"f": "Men"}) == "Arrow Women Red Jeans"


def test_a_new_place_and_year_take_those_of_an_archive_s_sentences():
    row = {"place": "Ústí nad Labem", "year": 1887}
    assert written(FactWriter(Concordance(PROSE)), "A tram in Townb, 1923.", row) == "A tram in Ústí nad Labem, 1887."


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [("A dog runs (fast).", "Paris", "A dog runs (fast), Paris."), ("一只狗在跑。", "北京", "一只狗在跑，北京。")],
)
def test_with_no_place_for_it_a_fact_comes_last_and_replaces_nothing(text, value, expected):
    for corpus in ([], [text] * 50):
        assert written(FactWriter(Concordance(corpus)), text, {"place": value}) == expected


TEAMS = ["Manchester United", "United", "Red Tape", "Gini And Jony"]
NAMED = [" ".join(map(CHANCE.choice, ([*BRANDS, *TEAMS], *PARTS[1:]))) for _ in range(1500)]


@pytest.mark.parametrize(
    ("text", "rows", "expected"),
    [
        ("Manchester United Men Red Jeans", ["Arrow", "United"], "Arrow Men Red Jeans"),
        ("Gini And Jony Men Red Jeans", ["Zeta", "Gini", "Arrow"], "Zeta Men Red Jeans"),
        ("Red Tape Men Black Shirt", ["Blue", "Red", "Black"], "Red Tape Men Blue Shirt"),
        ("Red Tape Men Shirt", ["Blue", "Red", "Black"], "Red Tape Men Blue Shirt"),
    ],
)
def test_a_fact_replaces_a_whole_name_or_none_of_it(text, rows, expected):
    assert written(FactWriter(Concordance(NAMED)), text, *({"fact": value} for value in rows)) == expected


def test_nor_does_it_split_a_name_of_prose_that_the_corpus_lacks():
    rows = ({"place": place} for place in ("Towna", "Townb"))
    assert written(FactWriter(Concordance(PROSE)), "A tram in New Townb, 1923.", *rows) == "A tram in Towna, 1923."


def test_nor_a_word_of_a_script_without_spaces():
    """The corpus has the fact between the two characters of 公园, a park, though those are other words there."""
    writer = FactWriter(Concordance(["办公北京园区"] * 20))
    assert written(writer, "一只狗在公园跑。", {"place": "北京"}) == "一只狗在公园跑，北京。"


VALUES = st.one_of(st.sampled_from([*BRANDS, "Men", "Blue", "(Red)"]), st.text("aB1 .&'-(狗é", max_size=8))


@given(
    st.tuples(*map(st.sampled_from, PARTS)),
    st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=1, max_size=3),
)
def test_every_fact_is_in_the_caption_letter_for_letter(parts, rows):
    caption = written(SHOP, " ".join(parts), *rows)
    assert all(" ".join(value.split()) in caption for value in rows[0].values() if stated({"a": value}))


def test_a_fact_steers_retrieval_so_that_the_model_writes_it_by_itself(world, trained, monkeypatch):
    bundle = trained("retrieval/embeddings")
    others = [PLACES[PLACES.index(scene[3]) - 1] for scene in world.unseen]
    known = [ImageFacts(facts) for facts in facts_of([{"place": place} for place in others])]
    for caption, scene, place in zip(guessed(bundle, world.images, known), world.unseen, others, strict=True):
        assert f"the {place}." in caption.text and scene[3] not in caption.text and scene[1] in caption.text
    monkeypatch.setattr(FactWriter, "write", lambda self, text, facts: (text, 0.0))
    holding = []
    for bias in (0.0, 30.0):
        monkeypatch.setattr(steering, "_FACT_BIAS", bias)
        holding.append(sum(p in c.text for p, c in zip(others, guessed(bundle, world.images, known), strict=True)))
    assert holding[0] < 6 and holding[1] == len(others)


def test_of_the_captions_with_their_facts_one_within_the_limit_is_chosen(trained):
    bundle, [facts] = trained("retrieval"), facts_of([{"maker": "Zeta Works"}])
    found = [("A black dog with a hat on the beach.", 0.0), ("A dog with a hat on the beach.", -1.0)]
    request = Request.of(bundle.recipe.decoding, {"max_words": 10})
    assert bundle.drafter.steering.worded(found, request, facts)[1] == found[1][0]

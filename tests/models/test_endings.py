"""A caption is as long as its corpus needs, and ends as the corpus's sentences do. All of them are model-written."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from languages import LANGUAGES, scenes_in, sentences_in, shown_in
from uncap.models.matched.phrasing import Phrasing
from uncap.models.matched.word_kinds import Kind
from uncap.models.methods import make_recipe
from uncap.models.text.endings import Endings
from uncap.models.text.words import split
from uncap.models.wording.request import Request
from world import ANIMALS, FORMS, SCENES, embedding_of, make_store

BOTH = ["matched", "retrieval"]
PLAIN = [form.format(*scene) for scene in SCENES for form in FORMS]


def texts(bundle, shown, **options):
    images = [{"encoder": embedding_of(words, 2000 + number)} for number, words in enumerate(shown)]
    return [caption.text for caption in bundle.caption(images, Request.of(bundle.recipe.decoding, options))]


@pytest.fixture(scope="module")
def trained_in(world, tmp_path_factory):
    @cache
    def trained(language, kind):
        shown = list(map(shown_in, scenes_in(language)))
        store = make_store(tmp_path_factory.mktemp("store"), shown * 2, embedded=True)
        settings = {"decoding.beams": 8, "training.epochs": 2}
        return world.train(kind, settings, store=store, sentences=sentences_in(language)), shown[::5]

    return trained


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_long_sentence_is_written_to_its_end(language, kind, guess, trained_in):
    sentences, found = sentences_in(language), texts(*trained_in(language, kind), guess=guess)
    assert sum(map(bool, found)) >= len(found) - (not guess)
    for text in filter(None, found):
        assert text.endswith(tuple(sentence[-15:] for sentence in sentences)) and len(split(text)) > 35


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(("language", "most", "last"), [("English", 23, "{}."), ("Chinese", 30, "走着。")])
def test_where_no_sentence_fits_a_limit_one_is_shortened_to_a_clause(language, most, last, kind, guess, trained_in):
    found = texts(*trained_in(language, kind), guess=guess, max_words=most)
    assert sum(map(bool, found)) >= len(found) - (not guess)
    for text in filter(None, found):
        assert len(split(text)) <= most and text.endswith(tuple(last.format(s[-1]) for s in scenes_in(language)))


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("kind", BOTH)
def test_a_limit_gives_a_whole_sentence_where_one_fits(kind, guess, world, trained):
    """Only the last form has eight words. The others would break off on "on the"."""
    found = texts(trained(kind), world.unseen, guess=guess, max_words=8)
    assert set(found) <= {FORMS[-1].format(*scene) for scene in SCENES}


@pytest.mark.parametrize("kind", BOTH)
def test_a_text_of_one_word_is_chosen_if_such_texts_are_kept(kind, world, tmp_path):
    labels = ["Lighthouse.", "Windmill.", "Old bridge."]
    shown = list(map(split, labels))
    store = make_store(tmp_path / "store", SCENES[::2] + shown * 4, embedded=True)
    bundle = world.train(kind, {"corpus.min_words": 1, "decoding.beams": 8}, store=store, sentences=PLAIN + labels * 20)
    assert texts(bundle, shown) == texts(bundle, shown, guess=True) == labels


def test_the_papers_limits_and_a_limit_that_is_named_stay():
    for method, shortest, longest in (("object-centric", 5, 20), ("sre-fine", 3, 30)):
        recipe = make_recipe({"method": method}, "paper")
        assert (recipe.corpus.min_words, recipe.corpus.max_words, recipe.decoding.max_words) == (shortest, longest, 20)
    assert make_recipe({"corpus.min_words": 1, "decoding.min_words": 4}).decoding.min_words == 4


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("A dog with a hat on the beach.", True),
        ("A dog with a hat on Bondi.", True),
        ("A dog with a hat on the.", False),
        ("A dog with a hat on the beach", False),
        ("A dog with a hat on the beach,", False),
        ("A dog (with a hat on the beach.", False),
        ("A dog with a hat on the beach, and a cat on the beach.", False),
    ],
)
def test_what_is_whole(text, whole):
    assert Endings(PLAIN).is_whole(text, 12) == whole


def test_a_made_up_last_word_is_not_whole_where_room_ran_out():
    assert not Endings(PLAIN).is_whole("A dog with a hat on the beachbeach.", 8)


def test_a_stop_is_added_only_where_it_is_usual():
    titles = [f"Black {animal} Shirt" for animal in ANIMALS]
    assert Endings([*PLAIN, *titles]).closed("A dog") == "A dog."
    assert Endings([*PLAIN[:2], *titles]).closed("A dog") == "A dog"


def test_thai_is_shortened_between_words():
    [text, *others] = sentences_in("Thai")
    words = ["ใน", "ตอน", "เช้า", "เย็น", "ที่", "อากาศ", "ก่อน", "พระอาทิตย์", "ตก", "สบาย"]
    for most in range(3, 20):
        start, _ = Endings(others).shortened(text, most)
        assert text.startswith(start) and start.endswith(tuple(words)) and len(split(start)) <= most


def test_no_character_is_dropped_from_the_middle_of_an_unspaced_sentence(trained_in):
    """Real Chinese has as few function words as titles have, and a title may do without any word."""
    lexicon = trained_in("Chinese", "retrieval")[0].lexicon
    lexicon = replace(lexicon, kinds=torch.full_like(lexicon.kinds, Kind.ORDINARY))
    phrasing = Phrasing.of([["一只黑狗在山上。"]], lexicon, lexicon.encode)
    assert phrasing.costs(lexicon.encode(["一只黑狗在山上。", "一只黑狗在上。"])).tolist() == [0, torch.inf]

"""Marks for removed words reach no caption. All the sentences are model-written."""

import pytest

from uncap.models.text.corpus import Corpus, CorpusConfig
from uncap.models.text.redactions import has_mark
from uncap.models.wording.request import Request
from world import FORMS, SCENES

PLAIN = ["A dog runs on the beach.", "The cat sits on the sofa.", "A tram stands in the street."] * 2
MARKS = ["XXXX", "xxxx", "XXXX XXXX", "[REDACTED]", "[redacted]", "(name redacted)", "REDACTED", "***", "J***", "___"]
MARKS += ["[**Name**]", "[**First Name (Titles) 12**]", "████", "<PERSON>", "[PATIENT_NAME]", "[...]", "XX/XX/XXXX"]
MARKS += ["XXXX-year-old", "x-XXXX", "XXXX's", "[illegible]"]


def learned(text, others=PLAIN, **config):
    return Corpus([text, *others], CorpusConfig(**config)).clean(text).sentences


@pytest.mark.parametrize("mark", MARKS)
def test_a_sentence_is_kept_only_if_it_reads_without_its_mark(mark):
    assert learned(f"A {mark} dog runs on the grass.") == ["A dog runs on the grass."]
    assert learned(f"A cat is here. The {mark} runs. {mark} is late. It sits.") == ["A cat is here.", "It sits."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A bus in the street near XXXX.", "A bus in the street."),
        ("A bus in the street, photographed with Dr. ___.", "A bus in the street."),
        ("A bus (XXXX) waits here.", "A bus waits here."),
        ("red, XXXX, striped, XXXX", "red, striped"),
        ("[REDACTED] the cat sits down.", "The cat sits down."),
    ],
)
def test_what_leads_to_a_mark_goes_with_it(text, expected):
    assert learned(text) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        *(f"Blue Shirt in {size}" for size in ("XXL", "XXXL", "XXXXL", "XXS", "XXXXS", "3XL")),
        "Hugo XX Perfume",
        "Olympiad XXX poster",
        "A TK Maxx bag [SALE]",
        "A 10×20 print, 4* hotel, item #12, my_name",
        "二〇〇八年的一只狗",
    ],
)
def test_sizes_numerals_and_symbols_are_no_marks(text):
    assert learned(text) == [text] and not has_mark(text)


def test_bold_text_is_no_mark():
    assert learned("A **big** dog and a ***small*** cat.") == ["A big dog and a *small* cat."]


def test_a_text_that_is_kept_in_one_piece_loses_only_the_broken_sentence():
    text = "The heart is fine. The XXXX are clear. No fluid is seen."
    assert learned(text, split_paragraphs=False) == ["The heart is fine. No fluid is seen."]


def test_a_corpus_with_a_mark_in_every_sentence_is_not_lost():
    texts = ["XXXX walks a dog in XXXX.", "XXXX rides a horse near ___.", "××在街上骑马。"]
    assert Corpus(texts, CorpusConfig()).sentences == ["Rides a horse.", "Walks a dog.", "在街上骑马。"]


@pytest.mark.parametrize("kind", ["matched", "retrieval"])
def test_a_model_that_learned_the_marks_writes_none(kind, world):
    """The older cleaning, which a stored run keeps, leaves them in."""
    marked = [f"A {c} {a} with a {t} XXXX on the {p}." for c, a, t, p in SCENES if a == "dog"] * 3
    bundle = world.train(kind, {"corpus.cleaning": 2}, sentences=marked + [FORMS[1].format(*s) for s in SCENES])
    assert any("XXXX" in sentence for sentence in bundle.datastore.sentences)
    for guess in (False, True):
        found = bundle.caption(world.images, Request.of(bundle.recipe.decoding, {"guess": guess}, keywords=True))
        assert all(one.text and one.tags and "XXXX" not in one.text + " ".join(one.tags) for one in found)

from types import SimpleNamespace

import pytest

from uncap.models.core.ragged import Ragged
from uncap.models.matched.phrasing import Phrasing
from uncap.models.matched.word_kinds import Kind
from uncap.models.text.tokenizers import FIRST_TOKEN

WORDS = ["slim", "blue", "striped", "cotton", "casual", "summer", "shirt"]


def encode(texts):
    return Ragged.of([FIRST_TOKEN + WORDS.index(word) for word in text.split()] for text in texts)


def kept_without_text(titles):
    lexicon = SimpleNamespace(kinds_in=lambda words: [Kind.ORDINARY] * len(words))
    tables = Phrasing.of([titles], lexicon, encode).without_rare_runs().tables
    return {token for table in tables.values() for token in table.tokens.tolist()}


@pytest.mark.parametrize("titles", [1, 2])
def test_the_shortened_copies_of_a_title_do_not_make_its_runs_common(titles):
    assert kept_without_text([" ".join(WORDS[start:]) for start in range(titles)]) == set()


def test_a_run_of_three_titles_is_kept():
    kept = kept_without_text([" ".join(WORDS[start:]) for start in range(3)])
    assert FIRST_TOKEN + WORDS.index("shirt") in kept
    assert FIRST_TOKEN + WORDS.index("slim") not in kept


def test_a_word_beside_a_function_word_is_not_left_out_of_a_list():
    kinds = {"casual": Kind.FUNCTION}  # It stands for "and".
    lexicon = SimpleNamespace(kinds_in=lambda words: [kinds.get(word, Kind.ORDINARY) for word in words])
    phrasing = Phrasing.of([["slim blue casual summer striped shirt", *["cotton shirt"] * 9]], lexicon, encode)
    shorter = ["slim blue casual summer shirt", "slim casual summer striped shirt", "slim blue casual striped shirt"]
    assert phrasing.costs(encode(shorter)).isfinite().tolist() == [True, False, False]

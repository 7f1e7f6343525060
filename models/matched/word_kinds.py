"""Which words of a corpus claim nothing, and which need the most evidence. The corpus itself shows nearly all of it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged
from uncap.models.text.english import FUNCTION_WORDS, word_set
from uncap.models.text.words import split

_LIGHT, _SHORT, _COMMON, _SELDOM_LAST = 0.155, 4, 0.1, 0.16
_LEAST_USES, _LEAST_RATE = 5, 0.002
_FIRST, _BOUND, _LONGEST_NAME = 0.7, 0.5, 4
_MANY_NAMES, _NAMED_SHARE = 15, 0.2
_FEW_CAPITALS = 0.25

# An encoder all but ignores these, so nothing in the embeddings can show what they are. In a language that is not
# here they are ordinary words, which still need support.
_DENIALS = word_set(
    "no not none without never nor neither isn't aren't doesn't negative absent absence normal unremarkable "
    "kein keine keinen keinem keiner nicht ohne pas sans aucun aucune ni sin ningún ninguna non senza nessun nessuna "
    "não sem nenhum nenhuma geen niet zonder inte ingen utan ikke uden nie bez brak не нет без yok değil tidak tanpa "
    "không لا بدون لم ليس לא אין ללא नहीं बिना 不 没 沒 无 無 未"
)
# In reports, which deny much, these deny too: "the lungs are clear". Elsewhere they describe, as in "clear water".
_ALL_IS_WELL, _MANY_DENIALS = word_set("clear intact stable unchanged preserved patent"), 0.1
_COUNTS = word_set(
    "two three four five six seven eight nine ten eleven twelve zwei drei vier fünf sechs deux trois quatre cinq "
    "dos tres cuatro cinco due tre quattro dois duas três quatro twee drie два две три четыре пять 两 兩 三 四 五 六"
)


class Kind(IntEnum):
    ORDINARY = 0
    FUNCTION = 1
    """It holds a sentence together, as "the" and "with" do, and claims nothing."""
    NAME = 2
    OPENING_NAME = 3
    """Part of a name that opens its sentence and can be left out, as the brand in a product's title."""
    NUMBER = 4
    DENIAL = 5


def affirmed(words: Sequence[str]) -> Sequence[str]:
    """A sentence's words up to its first denial. "No effusion" is no evidence of one, though an encoder takes it so."""
    if _DENIALS.isdisjoint(words):
        return words
    return words[: 1 + next(place for place, word in enumerate(words) if word in _DENIALS)]


def opening_name(kinds: Sequence[Kind]) -> range:
    """The places of a sentence's, if it has one and a content word follows."""
    count = next((place for place, kind in enumerate(kinds) if kind != Kind.OPENING_NAME), 0)
    return range(count if count and kinds[count] != Kind.FUNCTION else 0)


def closing_name(kinds: Sequence[Kind]) -> range:
    """The places of any names and numbers at the end, and of the words that lead to them: "A tram[ in Brno, 1923]"."""
    named = (Kind.NAME, Kind.NUMBER)
    kept = max((place + 1 for place, kind in enumerate(kinds) if kind not in (*named, Kind.FUNCTION)), default=0)
    return range(kept, len(kinds)) if kept and kinds[-1] in named else range(0)


def is_usual(
    name_in: Callable[[Sequence[Kind]], range],
    sentences: Sequence[str],
    kinds_in: Callable[[Sequence[str]], list[Kind]],
) -> bool:
    """Whether a good share of the sentences have such a name."""
    sample = sentences[:: len(sentences) // 500 + 1]
    return sum(bool(name_in(kinds_in(split(text)))) for text in sample) >= _NAMED_SHARE * len(sample)


def _opening_names(sentences: Ragged, uses: Tensor) -> Tensor:
    """The mask of the words that hardly ever stand elsewhere than first, and of those that belong to them.

    Prose has a few such words, such as "There". They are names only if they are many, and open many sentences.
    """
    size, words, filled = len(uses), sentences.values, sentences.lengths() > 0
    first = torch.bincount(words[sentences.offsets[:-1][filled]], minlength=size)
    named = (first >= _FIRST * uses) & (first > 0)
    shares = first[named] / first[named].sum()
    if first[named].sum() < _NAMED_SHARE * len(sentences) or -torch.xlogy(shares, shares).sum() < math.log(_MANY_NAMES):
        return torch.zeros_like(named)
    joined = sentences.owners().diff() == 0
    pairs, counts = (words[:-1] * size + words[1:])[joined].unique(return_counts=True)
    before, after = pairs // size, pairs % size
    # "England" belongs to "Peter": it hardly ever follows another word, and is what mostly follows that one.
    bound = (counts >= _BOUND * uses[after]) & (counts >= _BOUND * uses[before])
    for _ in range(_LONGEST_NAME):
        named[after[bound & named[before]]] = True
    return named


def kinds_of(words: Sequence[str], sentences: Ragged, capitals: Counter[str], effects: Tensor) -> Tensor:
    """Each word's Kind. `sentences` hold places in `words`. `capitals` counts each one's uses with a capital letter.

    `effects` is how far each word moves a sentence's embedding, against how far sentences lie from their mean.
    """
    size, filled = len(words), sentences.lengths() > 0
    uses = torch.bincount(sentences.values, minlength=size)
    first, last = (
        torch.bincount(sentences.values[ends[filled]], minlength=size)
        for ends in (sentences.offsets[:-1], sentences.offsets[1:] - 1)
    )
    inner_capitals = (torch.tensor([capitals[word] for word in words]) - first).clamp(min=0)
    capitalised = 2 * inner_capitals > uses - first
    short = torch.tensor([len(word) <= _SHORT for word in words]) | (uses >= _COMMON * len(sentences))
    known = uses >= max(_LEAST_USES, _LEAST_RATE * len(sentences))

    kinds = torch.full((size,), Kind.ORDINARY)
    light = known & short & (effects < _LIGHT) & (last < _SELDOM_LAST * uses)
    kinds[(light | torch.tensor([word in FUNCTION_WORDS for word in words])) & ~capitalised] = Kind.FUNCTION
    if inner_capitals.sum() < _FEW_CAPITALS * (uses - first).sum():  # Not in titles, nor in German.
        kinds[capitalised] = Kind.NAME
    kinds[_opening_names(sentences, uses)] = Kind.OPENING_NAME
    numbers = torch.tensor([word in _COUNTS or word[0].isdigit() for word in words])
    kinds[numbers & (kinds != Kind.OPENING_NAME)] = Kind.NUMBER
    denials = torch.tensor([word in _DENIALS for word in words])
    if uses[denials].sum() >= _MANY_DENIALS * len(sentences):
        denials |= torch.tensor([word in _ALL_IS_WELL for word in words])
    kinds[denials] = Kind.DENIAL
    return kinds

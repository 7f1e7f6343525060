"""What a sentence claims and denies, in whole words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import regex
from icu4py.breakers import WordBreaker

from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.word_kinds import Kind
from uncap.models.text.words import is_unspaced, split

_MOST_SHARED = 0.6
_ENDED = regex.compile(r"""[\p{Sentence_Terminal}។…][\p{Pe}\p{Pf}"' ]*$""")
_IDEOGRAPHIC = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_STOPS = {
    "。": _IDEOGRAPHIC,
    "": regex.compile(r"[\p{Thai}\p{Lao}]"),
    "।": regex.compile(r"[\p{Devanagari}\p{Bengali}]"),
    "។": regex.compile(r"\p{Khmer}"),
    "။": regex.compile(r"\p{Myanmar}"),
}


def whole_words(text: str) -> list[str]:
    """Those of `split`, but in a script without spaces ICU's dictionaries join the characters into words."""
    words = split(text)
    if text.isascii() or not any(map(is_unspaced, words)):
        return words
    pieces = (piece for piece in WordBreaker(text, "en") if piece[0].isalnum())
    return [word for piece in pieces for word in ([piece] if is_unspaced(piece) else split(piece))]


def _kind(word: str, lexicon: Lexicon) -> Kind:
    """The lexicon knows only the characters of a script without spaces. The first that claims anything decides."""
    kinds = lexicon.kinds_in(split(word) if is_unspaced(word) else [word])
    return next((kind for kind in kinds if kind != Kind.FUNCTION), Kind.FUNCTION)


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> float:
    """The share of our words that they have, with repeats counted or not, whichever is more."""
    held = [word for word in ours if word in theirs]
    return max(len(held) / len(ours), len(set(held)) / len(set(ours))) if ours else 0.0


class Statement(NamedTuple):
    """kinds: of each word. claims: the words that are neither function words nor denials, each once.
    denied: the claims after a denial, as in "no effusion", or else before it, as in "the heart is normal".
    """

    text: str
    words: Sequence[str]
    kinds: Sequence[Kind]
    claims: Sequence[str]
    denied: frozenset[str]

    @classmethod
    def of(cls, text: str, lexicon: Lexicon) -> Statement:
        words = whole_words(text)
        kinds = [_kind(word, lexicon) for word in words]
        claims = {n: word for n, word in enumerate(words) if kinds[n] not in (Kind.FUNCTION, Kind.DENIAL)}
        denied = []
        if Kind.DENIAL in kinds:
            denied = [word for n, word in claims.items() if n > kinds.index(Kind.DENIAL)] or [*claims.values()]
        return cls(text, words, kinds, list(dict.fromkeys(claims.values())), frozenset(denied))

    def repeats(self, other: Statement) -> bool:
        """Whether most of either one's words, or of its claims, are the other's too."""
        pairs = ((self.words, other.words), (self.claims, other.claims))
        return any(max(_shared(ours, theirs), _shared(theirs, ours)) > _MOST_SHARED for ours, theirs in pairs)

    def denies(self, other: Statement) -> bool:
        """Whether it denies something that the other affirms."""
        return not other.denied and not self.denied.isdisjoint(other.claims)


def joined(sentences: Sequence[str]) -> str:
    """A sentence that has no closing mark, as a title or a list has not, gets that of its script."""
    if len(sentences) == 1:
        return sentences[0]
    stop = next((stop for stop, script in _STOPS.items() if script.search(sentences[0])), ".")
    ended = (text if _ENDED.search(text) else text.rstrip(" ,;:，、；") + stop for text in sentences)
    return "".join(text if text.endswith(tuple("。！？")) else f"{text} " for text in ended).rstrip()

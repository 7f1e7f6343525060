"""Splitting a sentence into words, and joining words into a sentence.

A bundle records TOKENISER_VERSION. Any change to how a sentence is split needs a new number.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate

import regex
from icu4py.breakers import WordBreaker

TOKENISER_VERSION = 1

# These scripts are written without spaces, so each character is a word, whether or not the file was segmented.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"""[{_UNSPACED}]\p{{M}}*
      | (?<!{_LETTER})(?:[cdjlmnst]|(?:jus|lors|puis)?qu)'(?=\ ?\p{{L}})(?!s\b)   # French elision
      | 's\b                                                                     # English possessive
      | {_LETTER}+(?:(?:-|'(?!s\b)|(?<=\d)[.,](?=\d)){_LETTER}+)*""",
    regex.VERBOSE | regex.IGNORECASE | regex.V1,
)
_WORD_OR_COMMA = regex.compile(_WORD.pattern + "| [,，、]", _WORD.flags)
# The same for ASCII without an apostrophe, several times as fast.
_SIMPLE_WORD = re.compile(r"[a-zA-Z0-9]+(?:(?:-|(?<=\d)[.,](?=\d))[a-zA-Z0-9]+)*")
_SIMPLE_WORD_OR_COMMA = re.compile(_SIMPLE_WORD.pattern + "|,")
_STARTS_UNSPACED = regex.compile(f"[{_UNSPACED}，、]")


def _plain(sentence: str) -> str:
    return unicodedata.normalize("NFC", sentence).replace("’", "'").replace("ʼ", "'").replace(" n't", "n't")


def split(sentence: str) -> list[str]:
    """Lower-case words, without punctuation."""
    if sentence.isascii() and "'" not in sentence:
        return _SIMPLE_WORD.findall(sentence.lower())
    return _WORD.findall(_plain(sentence).lower())


def located(sentence: str) -> list[tuple[str, int, int]]:
    """The words of `split`, each with where it starts and ends."""
    found = _WORD.finditer(sentence.replace("’", "'").replace("ʼ", "'"))
    return [(unicodedata.normalize("NFC", word[0]).lower(), word.start(), word.end()) for word in found]


def split_as_written(sentence: str) -> list[str]:
    """The words with their capitals, and the commas between them."""
    if sentence.isascii() and "'" not in sentence:
        return _SIMPLE_WORD_OR_COMMA.findall(sentence)
    return _WORD_OR_COMMA.findall(_plain(sentence))


def is_unspaced(word: str) -> bool:
    return _STARTS_UNSPACED.match(word) is not None


def length(sentence: str, words: Sequence[str]) -> int:
    """In words, of which `words` are those of `split`. ICU's dictionaries find them in a script without spaces."""
    unspaced = 0 if sentence.isascii() else sum(map(is_unspaced, words))
    if not unspaced:
        return len(words)
    return len(words) - unspaced + sum(word[0].isalnum() and is_unspaced(word) for word in WordBreaker(sentence, "en"))


def word_edges(sentence: str) -> set[int]:
    """Where words start and end by ICU's dictionaries, for a script without spaces."""
    return {0, *accumulate(map(len, WordBreaker(sentence, "en")))}


def join(words: Iterable[str]) -> str:
    sentence, attached = "", True
    for word in words:
        attached = attached or is_unspaced(word) or word.lower() in ("'s", ",")
        sentence += word if attached else f" {word}"
        attached = is_unspaced(word) or word.endswith("'")
    return sentence

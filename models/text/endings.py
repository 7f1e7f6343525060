"""How a corpus's sentences end, which tells a whole caption from one that breaks off, and where to shorten one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import regex
from icu4py.breakers import WordBreaker

from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.words import is_unspaced, located, split

_SAMPLE = 20_000
_CONTEXT, _UNSPACED_CONTEXT = 3, 5
_POSSIBLE, _USUAL = 0.01, 0.2
"""The chance that the ending of a caption needs; and of one that had to end there, having run out of room."""
_LONG = 0.99
_SHORTEST_CLAUSE = 4
_CLOSING = regex.compile(r"(?r)[^\p{L}\p{M}\p{N}]*\Z")
_STOP = regex.compile(r"\s?\p{Sentence_Terminal}")
_PAUSE = regex.compile(r" ?[\p{Sentence_Terminal},;:(，、；：（–—]| - ")
_BRACKETS = ("()", "[]", "（）", "“”", "«»", "「」", "《》")


def _closing(text: str) -> str:
    """The stop among what follows its last word. Empty if it has none, and a pause if it breaks off on one."""
    rest = _CLOSING.match(text)[0]
    found = _STOP.search(rest) or _PAUSE.search(rest)
    return found[0] if found else ""


def _is_open(text: str) -> bool:
    return text.count('"') % 2 == 1 or any(text.count(start) > text.count(stop) for start, stop in _BRACKETS)


def _tails(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Its last word, its last two, and so on. Without spaces, a word is only a character."""
    most = _UNSPACED_CONTEXT if words and is_unspaced(words[-1]) else _CONTEXT
    return (tuple(words[-count:]) for count in range(1, min(most, len(words)) + 1))


class Endings:
    def __init__(self, sentences: Sequence[str]) -> None:
        sample = sentences[:: len(sentences) // _SAMPLE + 1]
        written, closings = list(map(split, sample)), list(map(_closing, sample))
        self._closings = Counter(closings)
        self._ends = Counter(
            (tail, closing) for words, closing in zip(written, closings, strict=True) for tail in _tails(words)
        )
        lengths = range(1, max((len(tail) for tail, _ in self._ends), default=0) + 1)
        runs = (zip(*(words[start:] for start in range(n)), strict=False) for words in written for n in lengths)
        self._uses = Counter(chain.from_iterable(runs))
        self._long = sorted(map(len, written))[int(_LONG * len(written))]

    def _chance(self, words: Sequence[str], closing: str) -> float:
        """That a sentence which has come to these words ends there, in this way. Longer runs correct shorter ones."""
        chance = self._closings[closing] / self._closings.total() / 2
        for tail in _tails(words):
            chance = (self._ends[tail, closing] + chance) / (self._uses[tail] + 1)
        return chance

    def is_whole(self, text: str, most: int) -> bool:
        """Whether a caption has at most this many words, and ends as the sentences do."""
        words = split(text)
        least = _USUAL if len(words) >= most or len(words) > self._long else _POSSIBLE
        return len(words) <= most and self._chance(words, _closing(text)) >= least and not _is_open(text)

    def shortened(self, text: str, most: int) -> tuple[str, int]:
        """Its best start of up to `most` words, with a stop; and how well that ends: 3 as sentences usually do, 2 at
        the end of a clause, 1 at that of a phrase, and 0 anywhere.
        """
        stop, found = _closing(text), located(text)
        words, seams = [word for word, _, _ in found], {0, *accumulate(map(len, WordBreaker(text, "en")))}

        def quality(count: int) -> int:
            last, _, end = found[count - 1]
            if (is_unspaced(last) and end not in seams) or _is_open(text[:end]):
                return -1
            if self._chance(words[:count], stop) >= _USUAL:
                return 3
            if last in FUNCTION_WORDS:
                return -1
            if _PAUSE.match(text, end) or (is_unspaced(last) and text.startswith(" ", end)):
                return 2 if count >= _SHORTEST_CLAUSE else 0
            return int(count < len(words) and words[count] in FUNCTION_WORDS)

        best, count = max((quality(count), count) for count in range(1, min(most, len(words)) + 1))
        return text[: found[count - 1][2]] + stop, max(0, best)

    def within(self, sentences: Sequence[str], fewest: int, most: int, count: int) -> list[str]:
        """Up to `count` of these whole sentences that fit, the first ones first. Others are shortened, if they then end
        as usual, or if none fits.
        """
        lengths = {text: len(split(text)) for text in sentences}
        fitting = [text for text, length in lengths.items() if fewest <= length <= most][:count]
        cut = dict(self.shortened(text, most) for text in list(lengths)[:count] if lengths[text] > most)
        cut = {text: quality for text, quality in cut.items() if len(split(text)) >= fewest} or cut
        best = 3 if fitting else max(cut.values(), default=0)
        found = dict.fromkeys([*fitting, *(text for text, quality in cut.items() if quality == best)])
        return list(found)[:count] or list(lengths)[:count]

"""How a corpus's sentences end, which tells a whole caption from one that breaks off, and where to shorten one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Self

import regex
from torch import Tensor

from uncap.models.text.concordance import Phrase
from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.words import is_unspaced, located, split, word_edges

_SAMPLE, _FEW = 10_000, 2000
_CONTEXT, _UNSPACED_CONTEXT = 3, 5
_POSSIBLE, _USUAL = 0.01, 0.15
"""The chance that the ending of a caption needs; and of one that had to end there, having run out of room."""
_LONG, _MOST = 0.99, 0.75
_SHORTEST_CLAUSE = 4
_AS_USUAL = 3
_CLOSING = regex.compile(r"(?r)[^\p{L}\p{M}\p{N}]*\Z")
_OPENING = regex.compile(r"[^\p{L}\p{N}]*")
_STOP = regex.compile(r"\s?\p{Sentence_Terminal}")
_PAUSE = regex.compile(r" ?[\p{Sentence_Terminal},;:(，、；：（–—]| - ")
_BRACKETS = ("()", "[]", "（）", "“”", "«»", "「」", "《》")


def _closing(text: str) -> str:
    """The first stop or pause after its last word, with the space before that. Empty if it has neither."""
    found = _PAUSE.search(_CLOSING.match(text)[0])
    return found[0] if found else ""


def _opening(text: str) -> str:
    """Its first word, with any punctuation before that."""
    return _OPENING.match(text)[0] + "".join(split(text[:40])[:1])


def _is_open(text: str) -> bool:
    return text.count('"') % 2 == 1 or any(text.count(pair[0]) > text.count(pair[1]) for pair in _BRACKETS)


def _tails(words: Sequence[str]) -> Iterator[Phrase]:
    """Its last word, its last two, and so on. Without spaces, a word is only a character."""
    most = _UNSPACED_CONTEXT if words and is_unspaced(words[-1]) else _CONTEXT
    return (tuple(words[-count:]) for count in range(1, min(most, len(words)) + 1))


class Endings:
    """Those of the sentences of one style. long: how many words the long ones have. stop: the usual one, if any."""

    def __init__(self, sentences: Sequence[str]) -> None:
        self._sample, few = (sentences[:: len(sentences) // size + 1] for size in (_SAMPLE, _FEW))
        self.long = sorted(len(split(text)) for text in few)[int(_LONG * len(few))]
        self._shares = {closing: count / len(few) for closing, count in Counter(map(_closing, few)).items()}
        stops = [closing for closing in self._shares if _STOP.fullmatch(closing)]
        self.stop = (
            max(stops, key=self._shares.__getitem__) if sum(map(self._shares.__getitem__, stops)) >= _MOST else ""
        )

    @classmethod
    def of_styles(cls, sentences: Sequence[str], styles: Tensor | None, count: int) -> list[Self]:
        """`styles` has each sentence's, of `count`. One without any sentence goes by them all."""
        if styles is None:
            return [cls(sentences)] * max(1, count)
        return [cls(list(compress(sentences, (styles == style).tolist())) or sentences) for style in range(count)]

    @cached_property
    def _ends(self) -> Counter[tuple[Phrase, str]]:
        return Counter((tail, _closing(text).strip()) for text in self._sample for tail in _tails(split(text)))

    @cached_property
    def _uses(self) -> Counter[Phrase]:
        lengths = range(1, max(len(tail) for tail, _ in self._ends) + 1)
        written = map(split, self._sample)
        runs = (zip(*(words[start:] for start in range(n)), strict=False) for words in written for n in lengths)
        return Counter(chain.from_iterable(runs))

    @cached_property
    def _openings(self) -> set[str]:
        return set(map(_opening, self._sample))

    def _chance(self, words: Sequence[str], closing: str, cramped: bool) -> float:
        """That a sentence which has come to these words ends there, in this way. Longer runs correct shorter ones.

        A word that the sample lacks may be a rare one. But a `cramped` search, which could begin no other, made it up.
        """
        if not words or (cramped and not self._uses[(words[-1],)]):
            return 0.0
        chance = sum(share for other, share in self._shares.items() if other.strip() == closing.strip()) / 2
        for tail in _tails(words):
            chance = (self._ends[tail, closing.strip()] + chance) / (self._uses[tail] + 1)
        return chance

    def closed(self, text: str) -> str:
        """With the usual stop, if it has none."""
        return text if _closing(text) else text + self.stop

    def is_whole(self, text: str, most: int) -> bool:
        """Whether a caption has at most this many words, and ends as the sentences do."""
        words = split(text)
        # A search that is short of room may also skip a sentence's start.
        if len(words) > most or _is_open(text) or (most < self.long and _opening(text) not in self._openings):
            return False
        cramped = len(words) >= min(most, self.long + 1)
        return self._chance(words, _closing(text), cramped) >= (_USUAL if cramped else _POSSIBLE)

    def can_stop(self, text: str, most: int) -> bool:
        """The same for a caption in the corpus's phrasing, and so is whole unless it lacked room."""
        return len(split(text)) < most or self.is_whole(text, most)

    def shortened(self, text: str, most: int) -> tuple[str, int]:
        """Its best start of up to `most` words, with a stop; and how well that ends: 3 as sentences usually do, 2 at
        the end of a clause, 1 at that of a phrase, and 0 anywhere.
        """
        stop, found = self.stop or _closing(text), located(text)
        if len(found) <= most:
            return text, _AS_USUAL
        words, seams = [word for word, _, _ in found], word_edges(text)

        def quality(count: int) -> int:
            last, _, end = found[count - 1]
            if (is_unspaced(last) and end not in seams) or _is_open(text[:end]):
                return -1
            if self._chance(words[:count], stop, True) >= _USUAL:
                return _AS_USUAL
            if last in FUNCTION_WORDS:
                return -1
            if _PAUSE.match(text, end) or (is_unspaced(last) and text.startswith(" ", end)):
                return 2 if count >= _SHORTEST_CLAUSE else 0
            return int(words[count] in FUNCTION_WORDS)

        best, count = max((quality(count), count) for count in range(1, most + 1))
        return text[: found[count - 1][2]] + stop, max(0, best)

    def best_starts(self, sentences: Iterable[str], most: int, least: int = 0) -> dict[str, str]:
        """The starts of up to `most` words that end best, if as well as `least`; each with its whole sentence."""
        found = [(*self.shortened(text, most), text) for text in sentences]
        best = max([least, *(quality for _, quality, _ in found)])
        starts: dict[str, str] = {}
        for start, quality, text in found:
            if quality == best:
                starts.setdefault(start, text)
        return starts

    def within(self, sentences: Sequence[str], fewest: int, most: int, count: int) -> list[str]:
        """Up to `count` of these whole sentences that fit, the first ones first. Longer ones are shortened, if they
        then end as usual, or if none fits.
        """
        lengths = {text: len(split(text)) for text in sentences}
        fitting = [text for text, length in lengths.items() if fewest <= length <= most][:count]
        long = [text for text in sentences[:count] if lengths[text] > most] if len(fitting) < count else []
        starts = self.best_starts(long, most, _AS_USUAL if fitting else 0)
        return list(dict.fromkeys([*fitting, *starts]))[:count] or list(sentences[:count])

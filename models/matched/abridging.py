"""Supported captions without a captioner: the nearest sentences, shortened where the corpus shows that they can be."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from uncap.models.core.ragged import Ragged
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.phrasing import WITHHELD, Phrasing
from uncap.models.matched.word_kinds import Kind, opening_name
from uncap.models.text.cutting import without
from uncap.models.text.words import split
from uncap.models.wording.steering import Candidates

_NEAREST = 100
_LONGEST_GAP = 2
_CUT = 1.0
"""What each change takes from a sentence's score."""


class Abridger:
    def __init__(
        self, sentences: Sequence[str], lexicon: Lexicon, phrasing: Phrasing, encode: Callable[[Sequence[str]], Ragged]
    ) -> None:
        """`encode` gives the tokens that the phrasing is in."""
        self._encode = encode
        self._sentences, self._lexicon, self._phrasing = sentences, lexicon, phrasing
        self._words = lru_cache(maxsize=20_000)(lambda number: split(sentences[number]))

    def _cuts(self, words: Sequence[str], allowed: Container[str]) -> Iterator[list[range]]:
        """Ways to leave out the unsupported words: a few at a time, or with all that follows them."""
        kinds, earlier = self._lexicon.kinds_in(words), list[range]()
        for supported, run in groupby(range(len(words)), lambda place: words[place] in allowed):
            start, stop = (places := list(run))[0], places[-1] + 1
            if supported:
                continue
            end = max((place + 1 for place in range(start) if kinds[place] != Kind.FUNCTION), default=0)
            if end > (earlier[-1].stop if earlier else 0):
                yield [*earlier, range(end, len(words))]
            if start < len(name := opening_name(kinds)):
                start, stop, earlier = 0, max(stop, len(name)), []
                if stop == len(words):
                    return
            elif stop - start > _LONGEST_GAP or stop == len(words) or Kind.DENIAL in kinds[start:stop]:
                return  # Without its "no", a sentence says the opposite.
            if not start and kinds[stop] == Kind.FUNCTION:
                return  # Without its subject, "of the right lung" is no sentence.
            earlier.append(range(max(start, earlier[-1].stop if earlier else 0), stop))
        yield earlier

    def __call__(self, nearest: Sequence[int], allowed: Container[str], most: int) -> Candidates:
        """Up to `most` different ones, those of the nearest sentences first."""
        found: dict[tuple[str, ...], tuple[int, list[range]]] = {}
        for number in nearest[:_NEAREST]:
            words = self._words(number)
            for cuts in self._cuts(words, allowed):
                gone = {place for cut in cuts for place in cut}
                kept = tuple(word for place, word in enumerate(words) if place not in gone)
                if kept and (kept not in found or len(cuts) < len(found[kept][1])):
                    found[kept] = number, cuts
        texts = [without(self._sentences[number], cuts) for number, cuts in found.values()]
        tokens, rows = self._encode(texts), []
        for row, (number, cuts) in enumerate(found.values()):
            nameless = cuts and not cuts[0].start and opening_name(self._lexicon.kinds_in(self._words(number)))
            rows.append([WITHHELD] * bool(nameless) + tokens.row(row))
        costs = self._phrasing.costs(Ragged.of(rows)).tolist() if rows else []
        scored = (
            (text, -cost - _CUT * len(cuts)) for text, cost, (_, cuts) in zip(texts, costs, found.values(), strict=True)
        )
        return [(text, score) for text, score in scored if score > -math.inf][:most]

"""Names of several words, such as "Manchester United", which a fact may replace but never split."""

import math
from collections import Counter
from functools import lru_cache

from uncap.models.text.concordance import EDGE, Concordance, Phrase
from uncap.models.text.words import located

_LONGEST = 4
_MOST, _NEARLY_ALL, _COMMON = 0.6, 0.8, 0.2
_FEW = 6


def _variety(words: Counter[str]) -> float:
    """How many equally common words would be as hard to foresee."""
    total = words.total()
    return math.exp(-sum(count / total * math.log(count / total) for count in words.values()))


class LongNames:
    def __init__(self, concordance: Concordance) -> None:
        self._concordance = concordance
        self._is_name = lru_cache(maxsize=20_000)(self._holds_together)

    def _holds_together(self, phrase: Phrase) -> bool:
        """Whether the corpus hardly has one of its ends without the other, and that other goes with few words.

        A brand that only makes men's clothes is always followed by "Men", but "Men" follows any brand.
        """
        whole, first, last = map(self._concordance.uses, (phrase, phrase[:1], phrase[-1:]))
        if (count := len(whole.places)) < 2:
            return False
        needs_last, needs_first = count >= _MOST * len(first.places), count >= _MOST * len(last.places)
        if needs_first and whole.before[EDGE] >= _NEARLY_ALL * count and 2 * first.before[EDGE] < len(first.places):
            return len(phrase) == 2  # As in "Red Tape", a word that mostly stands elsewhere opens the sentence.
        if max(len(first.places), len(last.places)) > max(_FEW, _COMMON * len(self._concordance)):
            return False
        if needs_last == needs_first or len(phrase) > 2:
            return needs_last and needs_first
        return _variety(last.before if needs_last else first.after) <= _FEW

    def seams(self, text: str) -> set[int]:
        """The places of the words that belong to one name with the word before them.

        In prose, capitals show it. In a title every word has one, so there it takes the corpus.
        """
        found = located(text)
        words, capitals = tuple(word for word, _, _ in found), [text[start].isupper() for _, start, _ in found]
        is_prose, seams = 3 * sum(text[start].islower() for _, start, _ in found) >= len(found), set[int]()
        for first in (place for place, capital in enumerate(capitals) if capital):
            for last in (place for place in range(first + 1, min(first + _LONGEST, len(words))) if capitals[place]):
                side_by_side = is_prose and first > 0 and text[found[first][2] : found[last][1]] == " "
                if side_by_side or self._is_name(words[first : last + 1]):
                    seams.update(range(first + 1, last + 1))
        return seams

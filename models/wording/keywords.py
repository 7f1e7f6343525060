"""Keywords: the words and phrases of the corpus that an image's nearest sentences use far more than the others do."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

from uncap.models.text.concordance import EDGE, Concordance, Phrase
from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.redactions import is_mark
from uncap.models.text.words import located

_MOST = 8
_LONGEST = 4
_LEAST_SHARE, _LEAST_LIFT = 0.1, 1.5
_COHESION = 0.3
_EVERYWHERE = 0.4


def content_words(caption: str) -> list[str]:
    """For a model that has no other source of keywords."""
    return [
        caption[start:end] for word, start, end in located(caption) if not (word in FUNCTION_WORDS or is_mark(word))
    ]


def inflects(word: str, other: str) -> bool:
    """Whether two words are the same but for an ending, as "sits" and "sitting" are."""
    short, long = sorted((word, other), key=len)
    return word == other or (
        len(short) >= 3 and len(long) <= len(short) + 4 and long.startswith(short[: max(3, len(short) - 1)])
    )


class Keywords:
    def __init__(self, concordance: Concordance) -> None:
        self._concordance = concordance
        self._is_term, self._terms = lru_cache(maxsize=100_000)(self._holds_together), lru_cache(50_000)(self._find)
        self._written = lru_cache(maxsize=10_000)(self._spelling)

    @cached_property
    def _pairs(self) -> Counter[Phrase]:
        return Counter(pair for words in self._concordance.words for pair in pairwise(words))

    def _count(self, phrase: Phrase) -> int:
        return len(self._concordance.uses(phrase).places)

    def _says_nothing(self, word: str) -> bool:
        """In any language, articles and prepositions are everywhere, and never end a sentence."""
        uses = self._concordance.uses((word,))
        common = len(uses.places) > _EVERYWHERE * len(self._concordance) and word.islower()
        return word in FUNCTION_WORDS or (common and len(word) < 5 and uses.after[EDGE] < len(uses.places) / 1000)

    def _holds_together(self, phrase: Phrase) -> bool:
        """A phrase must account for a good share of the uses of both its parts, wherever it is cut."""
        if self._says_nothing(phrase[0]) or self._says_nothing(phrase[-1]) or any(map(is_mark, phrase)):
            return False
        ends = max(self._count(phrase[:1]), self._count(phrase[-1:]))
        if any(self._pairs[pair] < _COHESION**2 * ends for pair in pairwise(phrase)):  # The same test, but quick.
            return False
        parts = ((self._count(phrase[:cut]), self._count(phrase[cut:])) for cut in range(1, len(phrase)))
        return all(self._count(phrase) >= max(3, _COHESION * math.sqrt(left * right)) for left, right in parts)

    def _find(self, sentence: int) -> frozenset[Phrase]:
        """From the left, the longest term each time."""

        def terms(words: Phrase) -> Iterator[Phrase]:
            while words:
                term = next((words[:n] for n in range(_LONGEST, 0, -1) if self._is_term(words[:n])), ())
                yield term
                words = words[max(1, len(term)) :]

        return frozenset(terms(self._concordance.words[sentence])) - {()}

    def _spelling(self, term: Phrase) -> str:
        """As the corpus most often writes it. A capital that only begins a sentence counts for little."""
        places, forms = self._concordance.uses(term).places, defaultdict[str, float](float)
        for sentence, start in places[:: len(places) // 50 + 1]:
            text = self._concordance.sentences[sentence]
            if words := located(text)[start : start + len(term)]:
                forms[text[words[0][1] : words[-1][2]]] += 1 if start else 0.01
        return max(forms, key=forms.__getitem__, default=" ".join(term))

    def __call__(self, neighbours: Sequence[int], weights: Sequence[float]) -> list[str]:
        """The most telling first."""
        shares, scores = defaultdict[Phrase, float](float), Counter[Phrase]()
        for sentence, weight in zip(neighbours, weights, strict=True):
            for term in self._terms(sentence):
                shares[term] += weight
        for term, share in shares.items():
            if share >= _LEAST_SHARE and (lift := share * len(self._concordance) / self._count(term)) >= _LEAST_LIFT:
                scores[term] = round(1e6 * share * math.log(lift))
        chosen: list[Phrase] = []
        for term in sorted(scores, key=lambda term: (-scores[term], term)):
            if not any(all(any(inflects(word, one) for one in other) for word in term) for other in chosen):
                chosen.append(term)
        return list(map(self._written, chosen[:_MOST]))

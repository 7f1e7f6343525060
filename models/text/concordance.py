"""Where each word and phrase stands in some sentences, and between which words."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from uncap.models.text.words import split

Phrase = tuple[str, ...]

EDGE = ""
"""It stands before a sentence's first word, and after its last."""
_HARDLY_EVER = 0.01


class Uses(NamedTuple):
    """places: a sentence, and the number of the phrase's first word there. before, after: the words beside it."""

    places: list[tuple[int, int]]
    before: Counter[str]
    after: Counter[str]


class Concordance:
    def __init__(self, sentences: Sequence[str]) -> None:
        self.sentences, self.words = sentences, [tuple(split(sentence)) for sentence in sentences]
        self.uses = lru_cache(maxsize=20_000)(self._uses)
        self._repeated = lru_cache(maxsize=20_000)(self._repeat_chance)

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def places(self) -> dict[str, list[tuple[int, int]]]:
        places = defaultdict(list)
        for sentence, words in enumerate(self.words):
            for number, word in enumerate(words):
                places[word].append((sentence, number))
        return dict(places)

    @cached_property
    def lengths(self) -> Tensor:
        return torch.tensor(list(map(len, self.words)))

    def _uses(self, phrase: Phrase) -> Uses:
        uses = Uses([], Counter(), Counter())
        rarest = min(range(len(phrase)), key=lambda number: len(self.places.get(phrase[number], ())), default=None)
        for sentence, number in () if rarest is None else self.places.get(phrase[rarest], ()):
            words, start = self.words[sentence], number - (rarest or 0)
            if start >= 0 and words[start : (end := start + len(phrase))] == phrase:
                uses.places.append((sentence, start))
                uses.before[words[start - 1] if start else EDGE] += 1
                uses.after[words[end] if end < len(words) else EDGE] += 1
        return uses

    def repetition(self, words: Sequence[str]) -> float:
        """The log probability of the words that come twice, by how often the sentences have each twice."""
        return sum((count - 1) * self._repeated(word) for word, count in Counter(words).items() if count > 1)

    def _repeat_chance(self, word: str) -> float:
        places = self.places.get(word, [])
        return math.log((len(places) - len(dict(places)) + 0.5) / (len(places) + 10))

    def breaks_off(self, words: Sequence[str]) -> bool:
        """Whether a sentence hardly ever ends on its last two words, such as "in a".

        Where those are seldom seen together, the last alone decides, and a rare word may always end one.
        """
        chance = 0.5
        for ending in (self.uses(tuple(words[-count:])) for count in (1, 2)):
            chance = (ending.after[EDGE] + chance) / (len(ending.places) + 1)
        return chance < _HARDLY_EVER

    def holding(self, phrase: Phrase) -> Tensor:
        """The mask of the sentences."""
        mask = torch.zeros(len(self), dtype=torch.bool)
        mask[[sentence for sentence, _ in self.uses(phrase).places]] = True
        return mask

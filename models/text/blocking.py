"""The block list: words and phrases that are kept out of the corpus and out of the captions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

from uncap.models.text.english import singular
from uncap.models.text.vocabulary import Vocabulary
from uncap.models.text.words import split


class BlockList:
    """Whole words match, in any letter case and in the singular or the plural."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._runs = {tuple(map(singular, words)) for words in map(split, phrases) if words}
        self._lengths = {len(run) for run in self._runs}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def hits(self, words: Sequence[str]) -> bool:
        if not self._runs:
            return False
        single = tuple(map(singular, words))
        return any(single[at : at + length] in self._runs for length in self._lengths for at in range(len(single)))

    def token_runs(self, vocabulary: Vocabulary) -> list[tuple[int, ...]]:
        """Every way to write a blocked phrase with this vocabulary."""
        forms: defaultdict[str, list[int]] = defaultdict(list)
        for word in vocabulary.words if self._runs else ():
            forms[singular(word)] += vocabulary.encode([word])
        return [tokens for run in sorted(self._runs) for tokens in product(*(forms[word] for word in run))]

"""The words that a captioner can write, and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

PAD, START, END, UNKNOWN = range(4)
_SPECIAL = ("<pad>", "<start>", "<end>", "<unknown>")


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._tokens = [*_SPECIAL, *words]
        self._ids = {word: index for index, word in enumerate(self._tokens)}

    @classmethod
    def most_frequent(cls, counts: Counter[str], min_count: int, limit: int) -> "Vocabulary":
        frequent = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(frequent, key=lambda word: (-counts[word], word))[:limit])

    @classmethod
    def whole(cls, sentences: Iterable[Sequence[str]]) -> "Vocabulary":
        """Every word of these, so that an unknown word matches none of them."""
        counts = Counter(chain.from_iterable(sentences))
        return cls.most_frequent(counts, 1, len(counts))

    def __len__(self) -> int:
        return len(self._tokens)

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self._tokens[index] for index in ids]

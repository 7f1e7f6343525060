"""Capitals and punctuation, which the captioner does not learn, put back as the corpus has them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from uncap.models.core.config import Config
from uncap.models.text.words import join, split_as_written

_COMMAS = (",", "，", "、")
_STOPS = (".", "。", "।", "۔")


class Spelling(Config):
    capitals: dict[str, str] = {}
    """Words that are usually written with capitals inside a sentence."""
    commas: dict[str, str] = {}
    """Pairs of words, joined by a space, that usually have this comma between them."""
    capital_first: bool = False
    stop: str = ""

    @classmethod
    def learn(cls, sentences: Sequence[str], known: set[str]) -> "Spelling":
        sample = sentences[:: len(sentences) // 20_000 + 1]
        written: defaultdict[str, Counter[str]] = defaultdict(Counter)
        pairs: Counter[str] = Counter()
        commas: Counter[tuple[str, str]] = Counter()
        for sentence in sample:
            words = split_as_written(sentence)
            for place, word in enumerate(words):
                # A first word's capital says nothing of the word, unless there are more of them, as in "BMX".
                if place or word[1:] != word[1:].lower():
                    written[word.lower()][word] += 1
            lower = [word.lower() for word in words]
            pairs.update(map(" ".join, pairwise(lower)))
            for before, mark, after in zip(lower, lower[1:], lower[2:], strict=False):
                if mark in _COMMAS and before in known and after in known:
                    commas[f"{before} {after}", mark] += 1
        usual = {word: forms.most_common(1)[0][0] for word, forms in written.items() if word in known}
        endings = Counter(sentence[-1] if sentence.endswith(_STOPS) else "" for sentence in sample)
        return cls(
            capitals={word: form for word, form in usual.items() if form != word},
            commas={pair: mark for (pair, mark), count in commas.items() if count > max(1, pairs[pair])},
            capital_first=2 * sum(sentence[0].isupper() for sentence in sample) > len(sample),
            stop=endings.most_common(1)[0][0],
        )

    def write(self, words: Sequence[str]) -> str:
        parts = []
        for before, word in pairwise(["", *words]):
            if comma := self.commas.get(f"{before} {word}"):
                parts.append(comma)
            parts.append(self.capitals.get(word, word))
        sentence = join(parts)
        if self.capital_first:
            sentence = sentence[:1].upper() + sentence[1:]
        return sentence + self.stop if sentence else ""

"""Which words of a corpus are alternatives to each other, as two colours are. It is learned from where they stand."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.counts import together
from uncap.models.core.ragged import Ragged
from uncap.models.core.saved import Saved
from uncap.models.matched.lexicon import SHARED, Lexicon
from uncap.models.matched.paragraphs.statements import Statement
from uncap.models.matched.word_kinds import Kind
from uncap.models.wording.keywords import inflects

_SENTENCES, _WORDS = 20_000, 1000
_ALIKE, _ONE_WAY = 0.5, 4
_SELDOM_TOGETHER, _LESS_TOGETHER, _PRIOR = 0.3, 0.8, 1.0
_REACH = 2
_MORE_REPEATED, _LEAST_RATE, _REUSED = 3.0, 0.01, 0.06
_TENSORS = ("alike", "lifts", "repeats")


def _likeness(neighbours: Tensor) -> Tensor:
    """(words, contexts) counts -> the cosine of each two words. A context of nearly all, such as "a", says little."""
    rarity = (len(neighbours) / (neighbours > 0).sum(dim=0).clamp(min=1)).log()
    roots = functional.normalize((neighbours * rarity).sqrt())
    return roots @ roots.T


@dataclass(frozen=True)
class Kinship:
    """words:  the commonest, each of several sentences.
    alike:     (pairs, 2), those that stand between the same words, but not in a fixed row, as "small black" do.
    lifts:     (pairs,), how often each two are in one sentence, over how often they would be by chance.
    repeats:   (words,), the share of the sentences with a word that have it again.
    """

    words: Sequence[str]
    alike: Tensor
    lifts: Tensor
    repeats: Tensor

    @classmethod
    def of(cls, sentences: Sequence[str], lexicon: Lexicon) -> Kinship:
        read = [Statement.of(text, lexicon) for text in sentences[:: len(sentences) // _SENTENCES + 1]]
        holders = Counter(word for one in read for word in dict.fromkeys(one.words))
        words = [word for word, count in holders.most_common(_WORDS) if count >= SHARED]
        numbers, size = {word: number for number, word in enumerate(words)}, len(words)
        edge, rare, claimed = size, size + 1, {word for one in read for word in one.claims}
        claims = torch.tensor([word in claimed for word in words] + [False, False])

        stream = torch.tensor([n for one in read for n in (edge, *(numbers.get(w, rare) for w in one.words))] + [edge])

        def counted(left: Tensor, right: Tensor) -> Tensor:
            return torch.bincount(left * (size + 2) + right, minlength=(size + 2) ** 2).view(size + 2, -1).float()

        links = ~claims[stream[1:-1]] & (stream[1:-1] < size)
        beside, linked = counted(stream[:-1], stream[1:]), counted(stream[:-2][links], stream[2:][links])
        alike = (_likeness(beside[:size]) * _likeness(beside.T[:size])).sqrt() >= _ALIKE
        stacked = (beside > (linked + linked.T + _ONE_WAY * beside.T).clamp(min=1))[:size, :size]
        alike = (alike & ~stacked & ~stacked.T & claims[:size] & claims[:size, None]).fill_diagonal_(False)

        both = together(Ragged.of([numbers[w] for w in set(one.words) if w in numbers] for one in read), size)
        held, pairs = both.diagonal(), alike.triu().nonzero()
        expected = torch.outer(held, held) / len(read)
        # Two rare words would not meet anyway. They go by how often each meets the rest of its kin.
        usual = ((both * alike).sum(dim=1) + 1) / ((expected * alike).sum(dim=1) + 1)
        lifts = (both + _PRIOR * torch.maximum(usual, usual[:, None])) / (expected + _PRIOR)
        return cls(words, pairs.int(), lifts[pairs.unbind(1)], (beside[:size].sum(dim=1) - held) / (held + 10))

    def saved(self) -> Saved:
        return Saved({"words": list(self.words)}, {name: getattr(self, name) for name in _TENSORS})

    @classmethod
    def restored(cls, saved: Saved) -> Kinship:
        return cls(saved.document["words"], *(saved.tensors[name] for name in _TENSORS))

    @cached_property
    def _kin(self) -> dict[str, dict[str, float]]:
        """A word -> each that is alike, and their lift."""
        kin = defaultdict[str, dict[str, float]](dict)
        for (one, other), lift in zip(self.alike.tolist(), self.lifts.tolist(), strict=True):
            kin[self.words[one]][self.words[other]] = kin[self.words[other]][self.words[one]] = lift
        return dict(kin)

    @cached_property
    def _repeats(self) -> dict[str, float]:
        return dict(zip(self.words, self.repeats.tolist(), strict=True))

    def rivals(self, word: str, every: bool = False) -> list[str]:
        """What the corpus says instead of the word; and, unless `every` one is wanted, seldom beside it."""
        return [other for other, lift in self._kin.get(word, {}).items() if every or lift <= _SELDOM_TOGETHER]

    def is_reused(self, word: str) -> bool:
        """Whether one sentence often has it twice, as the description of a bird has a colour."""
        return self._repeats.get(word, 0.0) >= _REUSED

    def _nearest(self, statement: Statement, place: int, step: int) -> tuple[int, str]:
        """The claim on one side of a word, past any list of its kin, and the function words between."""
        kin, gap = self._kin.get(statement.words[place], {}), 0
        for other in range(place + step, len(statement.words) if step > 0 else -1, step):
            if statement.kinds[other] == Kind.FUNCTION:
                gap += 1
            elif statement.words[other] not in kin:
                return gap, statement.words[other]
            elif gap > 1:
                break
            else:
                gap = 0
        return _REACH + 1, ""

    def _said_of(self, statement: Statement) -> dict[str, set[str]]:
        """A word -> the claims that stand nearer to it than to any other."""
        said = defaultdict[str, set[str]](set)
        for place, word in enumerate(statement.words):
            sides = [self._nearest(statement, place, step) for step in (-1, 1)] if word in self._kin else []
            for gap, other in sides:
                if gap == min(_REACH, min(sides)[0]):
                    said[other].add(word)
        return said

    def clash(self, one: Statement, other: Statement) -> bool:
        """Whether they say alternatives of one thing, as "a red belly" and "a white belly" do.

        "A red belly" and "a red crown" do not: sentences repeat "red" far more often than either part.
        A title, which has no function word, says all that it says of one thing.
        """
        if Kind.FUNCTION not in one.kinds or Kind.FUNCTION not in other.kinds:
            new, old = {*one.claims} - {*other.claims}, {*other.claims} - {*one.claims}
            if any(self._kin.get(word, {}).get(rival, 1) < _LESS_TOGETHER for word in new for rival in old):
                return True
        ours, theirs, rate = self._said_of(one), self._said_of(other), self._repeats
        return any(
            rate.get(thing, 0.0) <= _MORE_REPEATED * max(rate[word], rate[rival], _LEAST_RATE)
            for thing, same in product(ours, theirs)
            if inflects(thing, same)
            for word in ours[thing] - theirs[same]
            for rival in (theirs[same] - ours[thing]) & self._kin[word].keys()
        )

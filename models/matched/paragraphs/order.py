"""How a corpus's texts of several sentences go: their length, what opens them, what follows, and what never meets.

It holds counts and weights of words that several texts share. Which sentences made up a text is not kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mean
from typing import NamedTuple

import torch
from scipy.special import bdtr, pdtr
from torch import Tensor
from torch.nn import functional

from uncap.models.core.counts import together
from uncap.models.core.ragged import Ragged
from uncap.models.core.saved import Saved
from uncap.models.matched.lexicon import SHARED, Lexicon
from uncap.models.matched.paragraphs.statements import Statement
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.datastore import SentenceDatastore
from uncap.models.text.corpus import WholeText

_TEXTS, _TOPICS = 10_000, 1000
_SOME, _MOST = 0.2, 0.5
"""With the first share of its texts in several sentences, a style has a form of paragraph. Above the second, that is
its default."""
_LONGEST_OPENING = 3
_HARDLY_EVER, _FIRST_WORD_CHANCE, _CHANCE = 0.25, 0.2, 0.01
_SELDOM_TOGETHER, _APART_CHANCE = 0.2, 1e-3
_RIDGE, _OUT_OF_PLACE = 3.0, 5.0
_START, _DENIED = "^", "-"


class Form(NamedTuple):
    """Of one style: the share of its texts that have several sentences, and their mean sentences and words."""

    share: float = 0.0
    sentences: float = 0.0
    words: float = 0.0

    @property
    def is_known(self) -> bool:
        return self.share >= _SOME

    @property
    def is_default(self) -> bool:
        return self.share > _MOST


def _cues(statement: Statement) -> Iterator[str]:
    """What may point back to an earlier sentence: its first words, and each function word, such as "it" or "also"."""
    words = statement.words
    yield from (" ".join([_START, *words[:count]]) for count in range(1, 1 + min(len(words), _LONGEST_OPENING)))
    yield from {word for word, kind in zip(words, statement.kinds, strict=True) if kind == Kind.FUNCTION}


def _leaning_cues(texts: Sequence[Sequence[Statement]]) -> list[str]:
    """Those that first sentences have far too seldom for chance. A first word needs the least evidence."""
    first = Counter(cue for text in texts for cue in _cues(text[0]))
    later = Counter(cue for text in texts for cue in {cue for one in text[1:] for cue in _cues(one)})
    rate = len(texts) / sum(map(len, texts))

    def leans(cue: str) -> bool:
        uses, chance = first[cue] + later[cue], _FIRST_WORD_CHANCE if cue.count(" ") == 1 else _CHANCE
        return bool(first[cue] <= _HARDLY_EVER * rate * uses and bdtr(first[cue], uses, rate) < chance)

    return sorted(cue for cue, count in later.items() if count >= SHARED and leans(cue))


def _topics(statement: Statement) -> list[str]:
    """Its claims, which are other topics in a sentence that denies."""
    return [_DENIED * bool(statement.denied) + word for word in statement.claims]


def _places(sentences: Ragged, places: Tensor, size: int) -> Tensor:
    """(size,): a ridge regression of each sentence's place, from -0.5 to 0.5, on its topics."""
    sums = torch.zeros(size).index_add_(0, sentences.values, places[sentences.owners()])
    return torch.linalg.solve(together(sentences, size) + _RIDGE * torch.eye(size), sums)


def _apart(sentences: Ragged, counts: Tensor, size: int) -> Tensor:
    """(pairs, 2): the topics that are far too seldom for chance in two sentences of one text.

    Either they contradict each other, or one says again what the other did. `counts` has each text's sentences.
    """
    texts = Ragged(sentences.values, sentences.offsets[functional.pad(counts.cumsum(0), (1, 0))])
    within = together(sentences, size)
    met, rates = together(texts, size) - within, within.diagonal() / max(1, len(sentences))
    expected = torch.outer(rates, rates) * (counts * (counts - 1)).sum()
    unlikely = torch.from_numpy(pdtr(met.numpy(), expected.numpy())) < _APART_CHANCE
    return (unlikely & (met <= _SELDOM_TOGETHER * expected)).nonzero().int()


@dataclass(frozen=True)
class Order:
    """forms: each style's. cues: what marks a sentence that leans on an earlier one. topics: the commonest.

    places:  (topics,), how much later in a text each one puts its sentence.
    apart:   (pairs, 2), the topics that no text should have in two sentences.
    leaning: (sentences,), the mask of the datastore's that lean.
    held:    each sentence of the datastore -> its topics, in no order.
    """

    forms: Sequence[Form]
    cues: Sequence[str]
    topics: Sequence[str]
    places: Tensor
    apart: Tensor
    leaning: Tensor
    held: Ragged

    @classmethod
    def of(cls, texts: Sequence[WholeText], datastore: SentenceDatastore, lexicon: Lexicon) -> Order | None:
        """None, unless several texts have several sentences."""
        forms, read = [], list[list[list[Statement]]]()
        for style in range(max(1, len(datastore.style_names))):
            ours = [text.sentences for text in texts if text.style == style]
            ours = ours[:: len(ours) // _TEXTS + 1] if sum(len(text) > 1 for text in ours) >= SHARED else []
            read.append([[Statement.of(sentence, lexicon) for sentence in text] for text in ours])
            sizes = [(len(text), sum(len(one.words) for one in text)) for text in read[-1] if len(text) > 1]
            forms.append(Form(len(sizes) / len(ours), *map(mean, zip(*sizes, strict=True))) if sizes else Form())
        if not any(form.share for form in forms):
            return None
        cues = _leaning_cues([text for style in read for text in style])
        if not (cues or any(form.is_known for form in forms)):
            return None

        several = [
            text for style, form in zip(read, forms, strict=True) for text in style if form.is_known and text[1:]
        ]
        holders = Counter(topic for text in several for topic in sorted({t for one in text for t in _topics(one)}))
        numbers = {topic: n for n, (topic, count) in enumerate(holders.most_common(_TOPICS)) if count >= SHARED}

        def numbered(statements: Sequence[Statement]) -> Ragged:
            return Ragged.of(sorted(numbers[t] for t in _topics(one) if t in numbers) for one in statements)

        sentences = numbered([one for text in several for one in text])
        places = torch.tensor([place / (len(text) - 1) - 0.5 for text in several for place in range(len(text))])
        styles = [0] * len(datastore) if datastore.styles is None else datastore.styles.tolist()
        kept = [
            Statement.of(text if forms[style].share else "", lexicon)
            for text, style in zip(datastore.sentences, styles, strict=True)
        ]
        marks = set(cues)
        return cls(
            forms=forms,
            cues=cues,
            topics=list(numbers),
            places=_places(sentences, places, len(numbers)),
            apart=_apart(sentences, torch.tensor([*map(len, several)], dtype=torch.long), len(numbers)),
            leaning=torch.tensor([not marks.isdisjoint(_cues(one)) for one in kept]),
            held=numbered(kept),
        )

    def saved(self) -> Saved:
        document = {"forms": [form._asdict() for form in self.forms], "cues": self.cues, "topics": self.topics}
        tensors = {"places": self.places, "apart": self.apart, "leaning": self.leaning}
        return Saved(document, tensors | self.held.tensors("held"))

    @classmethod
    def restored(cls, saved: Saved) -> Order:
        document, tensors = saved.document, [saved.tensors[name] for name in ("places", "apart", "leaning")]
        forms, held = [Form(**form) for form in document["forms"]], Ragged.from_tensors(saved.tensors, "held")
        return cls(forms, document["cues"], document["topics"], tensors[0], tensors[1], tensors[2], held)

    @cached_property
    def _cues(self) -> frozenset[str]:
        return frozenset(self.cues)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {topic: number for number, topic in enumerate(self.topics)}

    @cached_property
    def _never_meet(self) -> Tensor:
        table = torch.zeros(len(self.topics), len(self.topics), dtype=torch.bool)
        table[self.apart.long().unbind(1)] = True
        return table

    @cached_property
    def sentence_places(self) -> Tensor:
        """(sentences,), for the datastore's."""
        return torch.zeros(len(self.held)).index_add_(0, self.held.owners(), self.places[self.held.values])

    @cached_property
    def words(self) -> set[str]:
        """Those of the topics."""
        return {topic.removeprefix(_DENIED) for topic in self.topics}

    def _numbered(self, *statements: Statement) -> list[int]:
        return [self._numbers[topic] for one in statements for topic in _topics(one) if topic in self._numbers]

    def leans_by(self, statement: Statement) -> list[str]:
        """The words or phrases by which it leans on an earlier sentence, if it does."""
        return [cue.removeprefix(f"{_START} ") for cue in _cues(statement) if cue in self._cues]

    def place(self, statement: Statement) -> float:
        """About -0.5 for what comes first in a text, and 0.5 for what comes last."""
        return float(self.places[self._numbered(statement)].sum())

    def are_apart(self, one: Statement, other: Statement) -> bool:
        return bool(self._never_meet[self._numbered(one)][:, self._numbered(other)].any())

    def towards(self, step: float) -> Tensor:
        """(sentences,): the bias of retrieval towards those that stand here in a text, from 0 to 1."""
        return -_OUT_OF_PLACE * (self.sentence_places.clamp(-0.5, 0.5) + 0.5 - step).abs()

    def cannot_follow(self, statements: Sequence[Statement]) -> Tensor:
        """(sentences,): the mask of the datastore's that no text has beside these, or that mostly say them again."""
        said, held = self._numbered(*statements), self.held
        barred = self._never_meet[said].any(dim=0)
        again = held.keep(torch.isin(held.values, torch.tensor(said, dtype=torch.long))).lengths()
        return (held.keep(barred[held.values]).lengths() > 0) | (2 * again > held.lengths())

"""One image's paragraph as it grows: what may still be said, which sentence fits in, and when it is long enough."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import regex
import torch
from torch import Tensor

from uncap.models.drafting.drafter import Word
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.paragraphs.kinship import Kinship
from uncap.models.matched.paragraphs.order import Form, Order
from uncap.models.matched.paragraphs.statements import Statement, joined
from uncap.models.matched.support import Support
from uncap.models.matched.word_kinds import Kind
from uncap.models.text.words import is_unspaced, split
from uncap.models.wording.facts import Fact
from uncap.models.wording.keywords import inflects
from uncap.models.wording.steering import Candidates, Steering

FEWEST, MOST = 2, 6
_LIKELY, _BOTH_TRUE = 0.4, 1.2
"""A rival or another form of a word that was said needs the first support. With a rival, the two need the second."""
_KEPT = 1.5
"""A search that revises a sentence takes that sentence's words as if they had this support."""
_SAID_AGAIN = (1.0, 2.5)
"""What a word of an earlier sentence costs in a search: at first, and after a search that found nothing."""
_EAGERNESS = 3.0
_OPENING = 3
_SHORT, _LONG = 0.85, 1.25
_ALTERNATIVES = 8
_HAN = regex.compile(r"\p{Han}")


def _is_new(word: str, said: Iterable[str]) -> bool:
    return not any(word in other if is_unspaced(word) else inflects(word, other) for other in said)


def _chance(word: str, support: Support) -> float:
    """A whole word of a script without spaces is as sure as its least sure character."""
    return min(map(support.chance, split(word)), default=0.0)


def _holds(statements: Iterable[Statement], fact: Fact) -> bool:
    return any(f" {' '.join(fact.phrase)} " in f" {' '.join(split(one.text))} " for one in statements)


class Sentence(NamedTuple):
    """words: with their support. others: the candidates that ranked after it."""

    statement: Statement
    score: float
    words: Sequence[Word]
    others: Candidates


@dataclass
class Paragraph:
    """order, form: the corpus's, if this style has texts of several sentences. most_words: the user's limit.
    meant: the gendered words that it has in their neutral form. failures: how many searches have found nothing.
    """

    sentences: list[Sentence]
    lexicon: Lexicon
    kinship: Kinship
    order: Order | None
    form: Form
    steering: Steering
    facts: Sequence[Fact]
    most_words: int | None
    meant: set[str] = field(default_factory=set)
    failures: int = 0

    @property
    def statements(self) -> list[Statement]:
        return [sentence.statement for sentence in self.sentences]

    @property
    def _said(self) -> set[str]:
        return {word for one in self.statements for word in one.claims} | self.meant

    @property
    def is_stuck(self) -> bool:
        """Whether a search for its second sentence has found none."""
        return self.failures > 0 and len(self.sentences) < FEWEST

    def unstated(self) -> tuple[Fact, ...]:
        return tuple(fact for fact in self.facts if not _holds(self.statements, fact))

    def wants_more(self) -> bool:
        """Where the corpus has paragraphs, until it has their number of sentences and about their number of words."""
        count, words = len(self.sentences), sum(len(one.words) for one in self.statements)
        if count >= MOST or self.failures >= len(_SAID_AGAIN) or self._room(self.statements) < FEWEST:
            return False
        least = _LONG if count < round(self.form.sentences) else _SHORT
        return count < FEWEST or not self.form.is_known or words < least * self.form.words

    def _room(self, statements: Sequence[Statement]) -> float:
        """How many words these leave, with space kept for the facts that they lack."""
        lacking = sum(len(fact.phrase) for fact in self.facts if not _holds(statements, fact))
        return (self.most_words or torch.inf) - lacking - sum(len(split(one.text)) for one in statements)

    def _opening(self) -> list[str]:
        """Its first claims, the commonest first. One of them is what it is about."""
        first, numbers = self.statements[0], self.lexicon.numbers
        claims = [w for w, kind in zip(first.words, first.kinds, strict=True) if kind in (Kind.ORDINARY, Kind.NAME)]
        return sorted(claims[:_OPENING], key=lambda word: numbers.get(split(word)[0], len(numbers)))

    def _subjects(self) -> set[str]:
        """The likeliest of those: the commonest, and the commonest that can end a sentence, as "young" cannot."""
        opening = self._opening()
        return {*opening[:1], *[*filter(self.lexicon.can_end, opening)][:1]}

    def _rivals(self, said: Collection[str], support: Support | None) -> set[str]:
        """Also any other subject: "A man climbs. A woman is on a rock" reads as a change of mind.

        True rivals divide their support. Two that have too much of it for that are both true, as "boy" and "child" are.
        """
        subjects, found = set() if self.form.is_known else self._subjects(), set[str]()
        for word in said:
            least = max(_LIKELY, _BOTH_TRUE - _chance(word, support)) if support else 0
            rivals = self.kinship.rivals(word, word in subjects)
            found.update(rival for rival in rivals if not support or _chance(rival, support) < least)
        return found - self._said

    def _mask(self, words: Iterable[str]) -> Tensor:
        """In Thai or kana, a word of the lexicon is only a letter, which other words need too. Those are left out."""
        parts = (part for word in words for part in split(word) if not is_unspaced(part) or _HAN.match(part))
        found = torch.zeros(len(self.lexicon), dtype=torch.bool)
        found[[self.lexicon.numbers[part] for part in parts if part in self.lexicon.numbers]] = True
        return found

    def unsaid(self) -> Tensor:
        """The mask of the lexicon's words that claim something, and that it neither has nor rules out."""
        return self.lexicon.content & ~self._mask(self._said | self._rivals(self._said, None))

    def narrowed(self, support: Support, revising: bool) -> Support:
        """For the next search, with facts, rivals and most of what was said barred.

        Only an unsaid word gains, and as if it had several times its support.
        """
        lexicon, said, chances = self.lexicon, self._said, support.chances
        old, numbers = self._mask(said), lexicon.kinds == Kind.NUMBER
        stated = self._mask(word for fact in self.facts if _holds(self.statements, fact) for word in fact.phrase)
        rivals = self._mask(word for word in self._rivals(said, support) if len(split(word)) == 1)
        barred = stated | rivals | (lexicon.kinds == Kind.OPENING_NAME)
        costs = self._mask(word for one in self.statements for word in one.words) * 1.0
        if self.form.is_known:  # Its order knows which words a text has twice, and its length is the corpus's.
            forms, costs = old, costs * self.failures
        else:
            claims = support.words(support.allowed & lexicon.content)
            forms = self._mask(word for word in claims if not (is_unspaced(word) or _is_new(word, said)))
            subjects = self._opening() if self.failures else self._subjects()
            again = self._mask({*subjects, *self.meant, *filter(self.kinship.is_reused, said)})
            recounted = self._mask(word for word in claims if not _is_new(word, self._subjects()))  # "Dog" and "dogs".
            barred |= (old & ~again) | (~old & (recounted | (forms & (chances < _LIKELY))))
            barred |= numbers & (old & numbers).any()
            chances, costs = _EAGERNESS * chances, costs * _SAID_AGAIN[min(self.failures, len(_SAID_AGAIN) - 1)]
        allowed = support.allowed & ~(barred & lexicon.content)
        chances, new = chances * ~old, allowed & support.telling & ~(old | forms)
        if revising:
            own = self._mask(self.statements[0].words) | (self._mask(self.meant) & support.allowed)
            allowed, chances, costs = allowed | own, chances.masked_fill(own, _KEPT), costs * 0
        others = {word: chance for word, chance in support.others.items() if word not in said}
        return replace(support, chances=chances, allowed=allowed, sure=allowed, telling=new, others=others, costs=costs)

    def _fits(self, statement: Statement, among: Sequence[Statement]) -> bool:
        """Whether it adds to these sentences, and neither repeats nor contradicts one of them or a fact."""
        said = {word for one in among for word in one.claims}
        if self._room([statement, *among]) < 0 or not any(_is_new(word, said) for word in statement.claims):
            return False
        if any(statement.words.count(word) > 1 and not self.kinship.is_reused(word) for word in statement.claims):
            return False
        if any(statement.repeats(one) or statement.denies(one) or one.denies(statement) for one in among):
            return False
        if any(_holds([statement], fact) and _holds(among, fact) for fact in self.facts):
            return False
        if self.order and self.form.is_known and any(self.order.are_apart(statement, one) for one in among):
            return False
        clashes = any(self.kinship.clash(statement, one) for one in among)
        return not (clashes or self.steering.has_rival(statement.text, self.facts))

    def _may_open(self, statement: Statement) -> bool:
        return not (self.order and self.order.leans_by(statement))

    def _improves(self, statement: Statement) -> bool:
        """Whether it can take the first sentence's place: it says all of that and more, and leaves the others a use."""
        (first, *rest), said = self.statements, self._said
        keeps = {*first.claims} <= {*statement.claims} and first.denied == statement.denied
        if not (keeps and self._may_open(statement) and any(_is_new(word, said) for word in statement.claims)):
            return False
        fuller = [statement, *rest]
        return all(self._fits(one, [other for other in fuller if other is not one]) for one in fuller)

    def choose(self, candidates: Candidates, support: Support, revising: bool) -> Sentence | None:
        """The best that fits in; or, `revising`, that improves on the first sentence."""
        rivals = self._rivals(self._said, support)
        for rank, (text, score) in enumerate(candidates, 1):
            one = Statement.of(text, self.lexicon)
            if rivals.isdisjoint(one.claims) and (
                self._improves(one) if revising else self._fits(one, self.statements)
            ):
                return Sentence(one, score, [], candidates[rank:])
        self.failures += 1
        return None

    def put(self, sentence: Sentence, revising: bool) -> None:
        if revising:
            self.sentences[0] = self.sentences[0]._replace(statement=sentence.statement, words=sentence.words)
        else:
            self.sentences.append(sentence)

    def _text(self, statements: Sequence[Statement]) -> str:
        """In the corpus's order. Each fact is spelled as given where it stands, or goes where it changes least."""
        if self.order and self.form.is_known:
            ordered = sorted(statements, key=self.order.place)
            first = next(filter(self._may_open, ordered), statements[0])
            statements = [first, *(one for one in ordered if one is not first)]
        held = [[fact for fact in self.facts if _holds([one], fact)] for one in statements]
        for fact in (fact for fact in self.facts if not _holds(statements, fact)):
            costs = [self.steering.with_facts(one.text, [fact])[1] for one in statements]
            held[costs.index(min(costs))].append(fact)
        return joined([self.steering.with_facts(one.text, some)[0] for one, some in zip(statements, held, strict=True)])

    def _versions(self) -> Iterator[tuple[list[Statement], float]]:
        """Itself, and then with another candidate in the place of one sentence; and what that takes from its score."""
        yield self.statements, 0.0
        for place, sentence in enumerate(self.sentences):
            rest = [one for one in self.statements if one is not sentence.statement]
            rivals = self._rivals({word for one in rest for word in one.claims}, None)
            for text, score in sentence.others[:_ALTERNATIVES]:
                other = Statement.of(text, self.lexicon)
                if rivals.isdisjoint(other.claims) and self._fits(other, rest):
                    yield [*rest[:place], other, *rest[place:]], sentence.score - score

    def finished(self) -> Candidates:
        """Its text, and then the alternatives."""
        score, texts = sum(one.score for one in self.sentences) / len(self.sentences), dict[str, float]()
        for statements, loss in sorted(self._versions(), key=lambda version: version[1])[: 1 + _ALTERNATIVES]:
            texts.setdefault(self._text(statements), score - loss / len(statements))
        return list(texts.items())

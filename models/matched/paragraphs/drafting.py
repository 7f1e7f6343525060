"""Paragraphs, a sentence at a time. Each is retrieved for, written and chosen as a caption is, from what is unsaid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged
from uncap.models.drafting.drafter import Draft
from uncap.models.matched.paragraphs.kinship import Kinship
from uncap.models.matched.paragraphs.opening import OpeningDrafter, some_of
from uncap.models.matched.paragraphs.order import Form
from uncap.models.matched.paragraphs.paragraph import FEWEST, Paragraph, Sentence
from uncap.models.matched.phrasing import WITHHELD
from uncap.models.matched.support import LEAST, Support
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.datastore import EXCLUDED
from uncap.models.text.words import split
from uncap.models.vision.base import Features
from uncap.models.wording.facts import Fact
from uncap.models.wording.options import Length
from uncap.models.wording.request import ImageFacts, Request
from uncap.models.wording.steering import Candidates

_LENIENCE, _GUESSING_LENIENCE = (0.86, 0.82), (0.45, 0.1)
"""A later sentence's ordinary words need the first share of the support that the field asks of a caption's. They need
the second where that gives no second sentence."""
_ALWAYS_ENOUGH = 0.46  # A field that supports plenty of words asks much of a caption, which has room for few.
_NEW_WORD, _BARRED_WORD = 6.0, 0.7
"""In retrieval, a sentence gains the first times the support of each unsaid word, and loses the second for any word
that may not be written."""
_UNUSUAL, _UNUSUAL_REVISION = (2.0, 4.0), 1.0
"""The most that the phrasing may charge for a later sentence; for the second, where none is found so; and for a fuller
first one."""
_MORE_BEAMS = 2
_FRAGMENT = 0.5
"""A later sentence has at least this share of the words of the corpus's: "the crown and wings" is no sentence."""


def _at_length(request: Request, length: Length) -> Request:
    return replace(request, options=request.options | {"length": length})


class _Growing(NamedTuple):
    """A paragraph, its image's place in the batch, and what is known of that image."""

    paragraph: Paragraph
    place: int
    about: ImageFacts
    support: Support


@dataclass(frozen=True)
class ParagraphDrafter(OpeningDrafter):
    """kinship: of a model that keeps no sentences to learn it from."""

    kinship: Kinship | None

    @torch.inference_mode()
    def __call__(self, features: Features, request: Request, known: Sequence[ImageFacts]) -> list[Draft]:
        if self._is_paragraph(request.options["length"], self.steering.style(request)):
            request = _at_length(request, "paragraph")
        if request.options["length"] != "paragraph" or request.options["tags"]:
            return self._opened(features, request, known)
        drafts, counts = self._paragraphs(features, request, request, known)
        # One sentence may have said all that there is, or used all the room. A shorter one leaves some for a second.
        if again := [place for place, count in enumerate(counts) if 0 < count < FEWEST]:
            short, about = _at_length(request, "short"), [known[place] for place in again]
            found = self._paragraphs(some_of(features, again), short, request, about)
            for place, draft, count in zip(again, *found, strict=True):
                if count >= FEWEST and len(draft.words or ()) + 1 >= len(drafts[place].words or ()):
                    drafts[place] = drafts[place]._replace(candidates=draft.candidates, words=draft.words)
        return drafts

    @cached_property
    def _kinship(self) -> Kinship:
        return self.kinship or Kinship.of(self.datastore.sentences, self.support.lexicon)

    def _paragraphs(
        self, features: Features, opening: Request, request: Request, known: Sequence[ImageFacts]
    ) -> tuple[list[Draft], list[int]]:
        """Also gives how many sentences were written for each. `opening` is the request for the first."""
        form, growing, counts = self._form(self.steering.style(request)), [], [0] * len(known)
        later = [[fact for fact in about.facts if self._comes_later(fact, form)] for about in known]
        first = [
            about._replace(facts=tuple(fact for fact in about.facts if fact not in some)) if some else about
            for about, some in zip(known, later, strict=True)
        ]
        drafts = self._opened(features, opening, first)
        for place, support in enumerate(self._supports(features, request, known)):
            draft, about = drafts[place], known[place]
            if draft.candidates and (draft.final is None or opening is not request):
                clear = [one for one in draft.candidates if not self.steering.has_rival(one[0], later[place])]
                (text, score), *others = clear or draft.candidates
                same = draft.words and text == draft.candidates[0][0] and draft.final is None
                words = draft.words if draft.words and same else self._words_of(text, support, request)
                learned = (self.support.lexicon, self._kinship, self.order if form.share else None, form)
                sentence = Sentence(self._read(text), score, words, others)
                paragraph = Paragraph([sentence], *learned, self.steering, about.facts, request.options["max_words"])
                growing.append(_Growing(paragraph, place, about, support))

        while going := [one for one in growing if one.paragraph.wants_more()]:
            self._grow(going, features, request, False)
        if growing and not form.is_known:
            self._grow(growing, features, request, True)

        for paragraph, place, _, support in growing:
            candidates, counts[place] = paragraph.finished(), len(paragraph.sentences)
            chances = {word.word.lower(): word.support for one in reversed(paragraph.sentences) for word in one.words}
            words = self._words_of(candidates[0][0], support, request)
            words = [word._replace(support=chances.get(word.word.lower(), word.support)) for word in words]
            drafts[place] = drafts[place]._replace(candidates=candidates, words=words)
        return drafts, counts

    def _comes_later(self, fact: Fact, form: Form) -> bool:
        """Whether the corpus has the values of its column mostly in sentences that do not open a text."""
        if not (self.order and form.is_known and len(self.datastore)):
            return False
        holders = self.steering.holding(fact)
        late = self.order.leaning | (self.order.sentence_places > 0)
        return bool(2 * (holders & late).sum() > holders.sum())

    def _grow(self, going: Sequence[_Growing], features: Features, request: Request, revising: bool) -> None:
        """Gives each paragraph a further sentence; or, `revising`, a fuller first one. `features` are the batch's."""
        supports, bias = [one.support for one in going], None
        if self.order and going[0].paragraph.form.is_known:
            # Each sentence of such a text has its own topic, so support comes from those that can follow.
            said, form = [one.paragraph.statements for one in going], going[0].paragraph.form
            steps = (len(some) / max(len(some), form.sentences - 1) for some in said)
            spent = EXCLUDED * torch.stack([self.order.cannot_follow(some) for some in said])
            bias = spent + torch.stack([self.order.towards(step) for step in steps])
            about = [one.about for one in going]
            supports = self._supports(some_of(features, [one.place for one in going]), request, about, bias)
        elif stuck := [row for row, one in enumerate(going) if one.paragraph.failures and not revising]:
            for row, support in zip(stuck, self._beyond([going[row] for row in stuck], features, request), strict=True):
                supports[row] = support
        narrowed = [
            one.paragraph.narrowed(self._usable(one, support, request), revising)
            for one, support in zip(going, supports, strict=True)
        ]
        bias = self._towards(narrowed, supports) if bias is None else bias
        found = dict[int, Draft]()
        if rows := [row for row, support in enumerate(narrowed) if support.telling.any() or support.others]:
            later = self._for_later(request)
            steered = [ImageFacts(going[row].paragraph.unstated(), bias=bias[row]) for row in rows]
            batch = self._retrieved(some_of(features, [going[row].place for row in rows]), later, steered)
            written = self._written(batch, later, [narrowed[row] for row in rows])
            most = (_UNUSUAL_REVISION if revising else _UNUSUAL[going[row].paragraph.is_stuck] for row in rows)
            written = list(map(self._fluent, written, most))
            found = dict(zip(rows, self._ranked(written, batch, later, [ImageFacts()] * len(rows)), strict=True))
        for row, (one, support) in enumerate(zip(going, supports, strict=True)):
            if chosen := one.paragraph.choose(found[row].candidates if row in found else [], support, revising):
                one.paragraph.put(
                    chosen._replace(words=self._words_of(chosen.statement.text, support, request)), revising
                )

    def _fluent(self, candidates: Candidates, most: float) -> Candidates:
        """Those in runs of words that the corpus has. A search that is eager for a word will put it anywhere."""
        if not candidates:
            return []
        tokenizer = self.captioner.tokenizer if self.captioner else self.support.lexicon
        tokens = tokenizer.encode([text for text, _ in candidates])
        nameless = Ragged.of([WITHHELD, *tokens.row(row)] for row in range(len(tokens)))
        costs = self.phrasing.costs(tokens).minimum(self.phrasing.costs(nameless))
        return [candidate for candidate, cost in zip(candidates, costs.tolist(), strict=True) if cost <= most]

    def _beyond(self, going: Sequence[_Growing], features: Features, request: Request) -> Iterator[Support]:
        """Sentences on a picture's plainest feature can crowd out all others. This also asks those that say more."""
        unsaid = torch.stack([one.paragraph.unsaid() for one in going], dim=1)
        bias = EXCLUDED * torch.from_numpy(self._holders @ unsaid.float().numpy() == 0).T
        some, about = some_of(features, [one.place for one in going]), [one.about for one in going]
        for (*_, usual), fresh in zip(going, self._supports(some, request, about, bias), strict=True):
            found = fresh.telling & fresh.allowed & fresh.sure & ~usual.allowed
            chances = torch.where(found, fresh.chances, usual.chances)
            yield replace(usual, chances=chances, allowed=usual.allowed | found, sure=usual.sure | found)

    @cached_property
    def _of_topics(self) -> Tensor:
        """The mask of the words that the corpus's paragraphs often use."""
        lexicon = self.support.lexicon
        parts = {part for word in (self.order.words if self.order else ()) for part in split(word)}
        return torch.tensor([word in parts for word in lexicon.words]) | (lexicon.kinds == Kind.DENIAL)

    def _usable(self, one: _Growing, support: Support, request: Request) -> Support:
        """With the words that a later sentence may hold, whatever the earlier ones say."""
        lexicon, paragraph, guessing = support.lexicon, one.paragraph, request.options["guess"]
        lenience = (_GUESSING_LENIENCE if guessing else _LENIENCE)[paragraph.is_stuck]
        least = min(lenience * max(lexicon.least, LEAST[Kind.ORDINARY]), _ALWAYS_ENOUGH)
        likely = support.chances >= least + self.reranking.caution
        allowed, telling = (support.allowed & support.sure) | ~lexicon.content, lexicon.content
        if not paragraph.form.is_known:
            allowed |= likely & (lexicon.kinds == Kind.ORDINARY)
        elif guessing:
            allowed |= self._of_topics
        else:
            allowed |= (support.chances >= _ALWAYS_ENOUGH) & likely & (lexicon.kinds == Kind.ORDINARY)
            telling = support.telling | (support.chances == 1)
        allowed[self._marks] = False
        usable = replace(support, allowed=allowed, telling=telling)
        self._heed_facts(usable, one.about)
        facts = one.about.facts
        for word in usable.words(allowed & likely & lexicon.content) if facts else ():
            stated = any(word in fact.phrase for fact in facts)
            allowed[lexicon.numbers[word]] = stated or not self.steering.has_rival(word, facts)
        if request.options["neutral"]:
            said = {word for statement in paragraph.statements for word in statement.words}
            changed = {word: split(self.steering.neutral(word, request)) for word in usable.words(allowed & likely)}
            paragraph.meant = {word for word, new in changed.items() if new != [word] and said >= set(new)}
        return usable

    def _towards(self, narrowed: Sequence[Support], supports: Sequence[Support]) -> Tensor:
        """(images, sentences): the bias of retrieval towards sentences that say what is unsaid."""
        gains = [
            _NEW_WORD * support.chances * one.telling - _BARRED_WORD * ~one.allowed
            for one, support in zip(narrowed, supports, strict=True)
        ]
        return self.support.lexicon.summed(torch.stack(gains))

    def _for_later(self, request: Request) -> Request:
        """Many beams will not fit into the paragraph, so there are more of them."""
        decoding, bags = request.decoding, self.support.lexicon.bags
        fewest = max(decoding.min_words, round(_FRAGMENT * len(bags.values) / len(bags)))
        changes = {"beams": _MORE_BEAMS * decoding.beams, "min_words": min(fewest, decoding.max_words)}
        return replace(request, decoding=decoding.model_copy(update=changes))

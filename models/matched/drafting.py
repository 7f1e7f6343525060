"""The default's captions: retrieve, work out word support, write within it, choose, and word for the user."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from threading import Lock

import torch
from torch import Tensor

from uncap.models.drafting.corrections import Corrections
from uncap.models.drafting.drafter import Draft, Drafter, Retrieved, Word
from uncap.models.matched.agreement import Agreement
from uncap.models.matched.guide import GuessGuide
from uncap.models.matched.lessons import Lessons
from uncap.models.matched.phrasing import Phrasing
from uncap.models.matched.support import Support, WordSupport
from uncap.models.matched.teaching import lessons_from
from uncap.models.matched.word_kinds import Kind
from uncap.models.matched.writing import Subject, Writer
from uncap.models.matching.base import ImageFeatures
from uncap.models.matching.datastore import Neighbours
from uncap.models.search.beams import Guide
from uncap.models.search.config import MOST_WORDS, DecodingConfig
from uncap.models.text.blocking import BlockList
from uncap.models.text.redactions import is_mark
from uncap.models.text.words import located, split
from uncap.models.vision.base import Features
from uncap.models.wording.facts import Column, unknown_columns
from uncap.models.wording.request import ImageFacts, Request
from uncap.models.wording.steering import Candidates

UNSUPPORTED = "the picture supports too few of the words that this model knows"
_MOST_TAGS = 8
_COMMON_WORDS = 300
_GAIN = 1.3  # Longer runs of words, of which nothing is learned, gain along with words and their pairs.
_GUESSED = 0.2


@dataclass(frozen=True)
class MatchedDrafter(Drafter):
    """pairs: the pictures that came with captions."""

    support: WordSupport
    phrasing: Phrasing
    pairs: Corrections | None

    @torch.inference_mode()
    def __call__(self, features: Features, request: Request, known: Sequence[ImageFacts]) -> list[Draft]:
        batch, guessing = self._retrieved(features, request, known), request.options["guess"]
        seen = batch.own
        if request.options["length"] == "short":  # Short sentences leave out much, which is no evidence against it.
            any_length = replace(request, options=request.options | {"length": None})
            seen = ImageFeatures(features, None, self.steering.bias(any_length, known))
        supports = self._supports_of(seen, request, known)
        found = self._candidates(batch, request, supports)
        drafts = self._ranked(found, batch, request, known)
        for image, (draft, support, about) in enumerate(zip(drafts, supports, known, strict=True)):
            keywords = self._keywords(batch, image, draft, request)
            if not guessing and not draft.final and request.keywords:
                keywords = self._supported_keywords(keywords, support) if batch.visible[image] else []
            draft = draft._replace(tags=self.steering.tags(keywords, request, about.facts) if keywords else [])
            written = draft.tags if request.options["tags"] else draft.candidates
            if batch.visible[image] and not (guessing or draft.final or written):
                draft = draft._replace(candidates=[], tags=[], declined=UNSUPPORTED)
            drafts[image] = draft._replace(words=self._words(draft, support, request))
        return drafts

    def warm(self) -> None:
        super().warm()
        _ = self._writer, self._blend

    @cached_property
    def _blend(self) -> float:
        if not (self.expansion and self.reranking.expansion_if_shared):
            return self.reranking.expansion
        common = self.support.directions[:, :_COMMON_WORDS]
        return self.reranking.expansion * self.expansion.worth(
            common[:, self.support.lexicon.content[: common.shape[1]]]
        )

    def _reviewed(self, request: Request) -> Corrections | None:
        """The reviews that can teach what is asked for."""
        return self.corrections

    @cached_property
    def _learned(self) -> tuple[Lock, dict[tuple[int, int], Lessons | None]]:
        return Lock(), {}

    def lessons(self, request: Request) -> Lessons | None:
        """They are learned when a style is first asked for."""
        (lock, learned), reviewed, style = self._learned, self._reviewed(request), self.steering.style(request)
        with lock:
            if (key := (id(reviewed), style)) not in learned:
                learned[key] = lessons_from(self.pairs, reviewed, style, self.datastore, self.support)
            return learned[key]

    def _supports_of(self, seen: ImageFeatures, request: Request, known: Sequence[ImageFacts]) -> list[Support]:
        supports = self.support(seen, self.lessons(request), self.reranking.caution)
        for support, about in zip(supports, known, strict=True):
            support.allowed[self._marks] = False
            self._heed_facts(support, about)
        return supports

    def _candidates(self, batch: Retrieved, request: Request, supports: Sequence[Support]) -> list[Candidates]:
        """A model with lessons writes twice, the second time from sentences that have the words which were taught."""

        def write(source: Retrieved, within: Sequence[Support]) -> list[Candidates]:
            guessing = request.options["guess"]
            return self._proposed(source, request) if guessing else self._written(source, request, within)

        if not (lifts := [one.lesson.lifts for one in supports if one.lesson]):
            return write(batch, supports)
        first = write(batch, [one.with_replaced_words() for one in supports])
        both = zip(first, write(self._steered(batch, torch.stack(lifts)), supports), supports, strict=True)
        return [self._taught([*dict(more + usual).items()], support, request) for usual, more, support in both]

    def _steered(self, batch: Retrieved, lifts: Tensor) -> Retrieved:
        """Retrieved again, with a preference for each of the (images, words)."""
        lexicon, seen = self.support.lexicon, copy(self._blended(batch.own))
        tilt = lexicon.summed(lifts * lexicon.content)
        seen.bias = tilt if seen.bias is None else seen.bias + tilt
        shown, near = self._looked_up(seen, batch.style)
        return batch._replace(shown=shown, voters=near if batch.voters else None)

    def _taught(self, found: Candidates, support: Support, request: Request) -> Candidates:
        """Scored by the lessons too. A guess may take a word that only reviewed captions have on less support."""
        if not (lesson := support.lesson):
            return found
        if request.options["guess"]:
            new = [word for word, chance in support.others.items() if chance >= _GUESSED]
            found = found + lesson.lessons.new_words.put_in(found, new)
        elif support.new_words():
            sayable = support.sayable(support.allowed)
            found = [(text, score) for text, score in found if sayable >= set(split(text))]
        blocked, most = BlockList(request.decoding.blocked), request.decoding.max_words
        kept = ((text, score) for text, score in found if len(words := split(text)) <= most and not blocked.hits(words))
        return [(text, score + _GAIN * self.reranking.weight * lesson.gain(text)) for text, score in kept]

    @cached_property
    def _agreement(self) -> Agreement:
        assert self.captioner
        return Agreement(self.reranker.tokens, len(self.captioner.tokenizer))

    def _guide(self, batch: Retrieved) -> Guide | None:
        config, agreement = self.reranking, None
        if batch.voters and config.agreement:
            agreement = self._agreement.guide(batch.voters, config.agreement, self._discount)
        if not (agreement or config.repetition):
            return None
        assert self._writer.speller
        return GuessGuide(config.repetition * self._writer.repeats, agreement, self._writer.speller, self.phrasing)

    def _sound(self, found: Candidates, cramped: bool = False) -> Candidates:
        if not self.reranking.repetition:
            return found
        if cramped and found and self.captioner:  # Such a search leaves holes.
            costs = self.phrasing.costs(self.captioner.tokenizer.encode([text for text, _ in found]))
            found = list(compress(found, costs.isfinite().tolist()))
        return self._writer.sound(found)

    def _heed_facts(self, support: Support, about: ImageFacts) -> None:
        """What the user has left blank is not said, and what they know is certain."""
        lexicon = support.lexicon
        for column in unknown_columns(about.facts):
            claims = support.words(support.allowed & lexicon.content)
            barred = [word for word in claims if self.steering.fills(word, column)]
            barred += [word for value in column.kin if claims.keys() >= set(value) for word in value]
            support.allowed[[lexicon.numbers[word] for word in barred]] = False
            if self._has_names(column):
                support.allowed[lexicon.kinds == Kind.OPENING_NAME] = False
        columns = [*unknown_columns(about.facts), *(fact.column for fact in about.facts)]
        for word in list(support.others):  # Nothing but the user's table tells a taught word from a rival of a fact.
            if any(self._has_names(column) or self.steering.fills(word, column) for column in columns):
                del support.others[word]
        support.state(word for fact in about.facts for word in fact.phrase)

    def _has_names(self, column: Column) -> bool:
        """Whether most of its values are names that open a sentence."""
        kinds = self.support.lexicon.kinds_in([value[0] for value in column.kin])
        return 2 * kinds.count(Kind.OPENING_NAME) > len(kinds)

    @cached_property
    def _marks(self) -> list[int]:
        """The lexicon's numbers of XXXX and the like, which older rules of cleaning left in the corpus."""
        return [number for number, word in enumerate(self.support.lexicon.words) if is_mark(word)]

    @cached_property
    def _writer(self) -> Writer:
        tokenizer = self.captioner.tokenizer if self.captioner else None
        return Writer(self.support.lexicon, self.phrasing, tokenizer, self.datastore.sentences)

    def _written(self, batch: Retrieved, request: Request, supports: Sequence[Support]) -> list[Candidates]:
        voters, decoding = batch.voters, self.steering.decoding(request)

        def search(images: Tensor, config: DecodingConfig, guide: Guide) -> list[Candidates]:
            assert batch.shown
            near = Neighbours(*(part[images] for part in voters)) if voters else None
            return self.search(batch.shown[images], config, near, guide)

        fewest, most = min(request.decoding.min_words, decoding.min_words), decoding.max_words
        endings = self.endings[self.steering.style(request)] if voters else None
        subjects = []
        for image, support in enumerate(supports):
            nearest = voters.sentences[image][voters.weights[image] > 0] if voters else torch.empty(0)
            subjects.append(Subject(support, nearest))
        if not endings or most >= endings.long:
            return self._writer(subjects, search, decoding, fewest)

        def fitting_first(subject: Subject) -> Subject:
            long = [len(split(self.datastore.sentences[number])) > most for number in subject.nearest.tolist()]
            return subject._replace(nearest=subject.nearest[torch.tensor(long).argsort(stable=True)])

        found = self._writer(list(map(fitting_first, subjects)), search, decoding, fewest)
        found = [[one for one in some if endings.can_stop(one[0], most)] for some in found]
        if not all(found):  # Where no whole sentence fits the limit, a longer one is shortened.
            free = self._writer(subjects, search, decoding.model_copy(update={"max_words": MOST_WORDS}), fewest)
            for some, longer, support in zip(found, map(dict, free), supports, strict=True):
                telling = support.words(support.allowed & support.telling).keys()
                starts = {} if some else endings.best_starts(longer, most)
                some += [(start, longer[text]) for start, text in starts.items() if telling & split(start)]
        return found

    def _supported_keywords(self, keywords: Sequence[str], support: Support) -> list[str]:
        """A model that keeps no sentences knows no phrases, and gives single words."""
        if len(self.datastore):
            sayable = support.sayable(support.allowed & support.sure)
            return [keyword for keyword in keywords if sayable >= set(split(keyword))]
        telling, lexicon = support.words(support.allowed & support.sure & support.telling), support.lexicon
        surest = sorted(telling, key=lambda word: -telling[word])[:_MOST_TAGS]
        return list(map(lexicon.spelled, surest))

    def _words(self, draft: Draft, support: Support, request: Request) -> list[Word]:
        """Those of the caption that claim something. A neutral word is as sure as the gendered ones that it covers."""
        text = draft.final or (draft.candidates[0][0] if draft.candidates else "")
        text, spelled = ", ".join(draft.tags) if request.options["tags"] else text, dict[str, str]()
        for word, start, stop in located(text):
            spelled.setdefault(word, text[start:stop])
        kinds = zip(spelled, support.lexicon.kinds_in(list(spelled)), strict=True)
        chances = {word: 1.0 if draft.final else support.chance(word) for word, kind in kinds if kind != Kind.FUNCTION}
        for word, chance in support.words(support.chances > 0.1).items() if request.options["neutral"] else ():
            for instead in chances.keys() & split(self.steering.neutral(word, request)):
                chances[instead] = max(chances[instead], chance)
        return [Word(spelled[word], round(chance, 4)) for word, chance in chances.items()]

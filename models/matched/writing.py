"""Each image's candidates: whole sentences that hold only words which it supports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from uncap.models.matched.abridging import Abridger
from uncap.models.matched.guide import Speller, SupportGuide, garbled_under
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.phrasing import Phrasing
from uncap.models.matched.support import Support
from uncap.models.matched.word_kinds import Kind
from uncap.models.search.beams import Guide
from uncap.models.search.config import DecodingConfig
from uncap.models.text.blocking import BlockList
from uncap.models.text.tokenizers import Tokenizer
from uncap.models.text.words import split
from uncap.models.wording.steering import Candidates

_WORTH, _WORTHLESS = 6.0, 0.3
"""A word adds the first to a caption's log probability, times how far its support lies above the second."""
_UNSURE = 4.0
"""What a word costs instead, if it lies under the field's own threshold."""
_FEW_BEAMS = 12

Search = Callable[[Tensor, DecodingConfig, Guide], list[Candidates]]
"""The captioner's beams for the images at these places of the batch."""


class Subject(NamedTuple):
    """One image. nearest: the numbers of its best sentences."""

    support: Support
    nearest: Tensor


class Writer:
    """`tokenizer` is the captioner's. Without one, and where it finds nothing, the corpus's sentences are shortened."""

    def __init__(
        self, lexicon: Lexicon, phrasing: Phrasing, tokenizer: Tokenizer | None, sentences: Sequence[str]
    ) -> None:
        self._lexicon, self._phrasing = lexicon, phrasing
        self.speller = Speller(lexicon, tokenizer) if tokenizer else None
        self._abridger = Abridger(sentences, lexicon, phrasing, (tokenizer or lexicon).encode)

    def __call__(
        self, subjects: Sequence[Subject], search: Search, decoding: DecodingConfig, fewest: int
    ) -> list[Candidates]:
        """An image whose surest words make no sentence of the length asked for gets further tries.

        Those may use any supported word, as few as they can, and be as short as `fewest` words.
        """
        beams, everyone = search if self.speller else None, torch.arange(len(subjects))
        found = self._attempt(subjects, everyone, beams, decoding, decoding.min_words, False)
        if beams and decoding.min_words > fewest:  # A caption that was padded out to its length scores badly.
            found = [[one for one in some if one[1] >= garbled_under(fewest)] for some in found]
        for way in (beams, None) if beams else (None,):
            again = [place for place, candidates in enumerate(found) if not candidates]
            if way and fewest == decoding.min_words:  # Or the same search would be made again.
                again = [n for n in again if (subjects[n].support.allowed & ~subjects[n].support.sure).any()]
            if again:
                more = self._attempt([subjects[n] for n in again], torch.tensor(again), way, decoding, fewest, True)
                for place, candidates in zip(again, more, strict=True):
                    found[place] = candidates
        return found

    @cached_property
    def repeats(self) -> Tensor:
        """(tokens,): for one that starts a content word, the log chance that a sentence has that word again."""
        assert self.speller
        return self.speller.starting((self._lexicon.repeats * self._lexicon.content)[None])[0]

    def sound(self, guesses: Candidates) -> Candidates:
        """Those that are whole and made of the corpus's words, if any are."""
        known, written = self._lexicon.numbers.keys(), (split(text) for text, _ in guesses)
        kept = compress(guesses, (words and known >= set(words) and self._is_whole(words) for words in written))
        return list(kept) or guesses

    @cached_property
    def _unsaid(self) -> int:
        """An opening name that is left unsaid counts as a word."""
        return int((self._lexicon.kinds == Kind.OPENING_NAME).any())

    def _attempt(
        self,
        subjects: Sequence[Subject],
        places: Tensor,
        search: Search | None,
        decoding: DecodingConfig,
        fewest: int,
        unsure_too: bool,
    ) -> list[Candidates]:
        # Were a score divided by its length, a long caption could hide a hole among its likely words.
        changes = {"length_penalty": 0.0, "min_words": max(1, fewest - self._unsaid)}
        if search:  # With most words barred, half the beams find as much.
            changes["beams"] = max(decoding.beams // 2, min(decoding.beams, _FEW_BEAMS))
        decoding = decoding.model_copy(update=changes)
        chances, allowed, sure = (
            torch.stack([getattr(one.support, name) for one in subjects]) for name in ("chances", "allowed", "sure")
        )
        allowed, content = allowed if unsure_too else allowed & sure, self._lexicon.content
        gains = torch.where(sure, _WORTH * (chances - _WORTHLESS).clamp(min=0), -_UNSURE) * (allowed & content)
        gains = torch.stack([row - one.support.costs for row, one in zip(gains, subjects, strict=True)])
        sayable = [one.support.sayable(mask) for one, mask in zip(subjects, allowed, strict=True)]
        if search and self.speller:
            guide = SupportGuide.of(self.speller, self._phrasing, allowed, gains, self._lexicon.repeats * content)
            found = [
                [(text, score) for text, score in beams if score >= garbled_under(len(split(text)))]
                for beams in search(places, decoding, guide)
            ]
        else:
            found = [self._abridged(*image, decoding) for image in zip(subjects, sayable, gains, strict=True)]
        return [self._kept(*image) for image in zip(found, subjects, sayable, strict=True)]

    def _abridged(self, subject: Subject, sayable: set[str], gains: Tensor, decoding: DecodingConfig) -> Candidates:
        blocked, numbers, found = BlockList(decoding.blocked), self._lexicon.numbers, []
        for text, score in self._abridger(subject.nearest.tolist(), sayable, decoding.beams):
            if decoding.min_words <= len(words := split(text)) <= decoding.max_words and not blocked.hits(words):
                found.append((text, score + float(gains[[numbers[w] for w in set(words) if w in numbers]].sum())))
        return found

    def _kept(self, found: Candidates, subject: Subject, sayable: set[str]) -> Candidates:
        """Those that are whole, hold only supported words, and have one that is not true of just any picture."""
        support, kept = subject.support, []
        telling = {*support.words(support.allowed & support.telling), *support.new_words()}
        if support.lesson:
            found = found + support.lesson.lessons.new_words.put_in(found, support.new_words())
        for text, score in found:
            words = split(text)
            if sayable >= set(words) and not telling.isdisjoint(words) and self._is_whole(words):
                kept.append((text, score))
        return kept

    def _is_whole(self, words: Sequence[str]) -> bool:
        """Not cut off, and not padded out to its length as "a green, green" is."""
        claims = [
            word for word, kind in zip(words, self._lexicon.kinds_in(words), strict=True) if kind != Kind.FUNCTION
        ]
        return self._lexicon.can_end(words[-1]) and len(set(claims)) >= min(3, len(claims))

"""What a request does to a model's retrieval, its search and its candidates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from uncap.models.core.config import refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.matching.datastore import EXCLUDED, SentenceDatastore
from uncap.models.search.config import DecodingConfig
from uncap.models.text.blocking import BlockList
from uncap.models.text.concordance import Concordance
from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.words import split
from uncap.models.wording.facts import Column, Fact, FactWriter
from uncap.models.wording.keywords import Keywords
from uncap.models.wording.neutral import ENGLISH, neutral
from uncap.models.wording.options import Length
from uncap.models.wording.request import ImageFacts, Request
from uncap.models.wording.styles import StyleJudge

Candidates = list[tuple[str, float]]

_FACT_BIAS = 3.0
_STYLE_WEIGHT = 2.0
_REPETITION_WEIGHT = 0.1
_QUANTILES: dict[Length, tuple[float, float]] = {"short": (0, 0.2), "medium": (0.35, 0.65), "long": (0.8, 0.98)}
_USUAL_LENGTHS: dict[Length, tuple[int, int]] = {"short": (3, 7), "medium": (8, 12), "long": (14, 22)}
_ENGLISH_MARKS = FUNCTION_WORDS - {"a", "an", "in", "on", "was", "so", "me", "no", "as", "do", "i", "we", "to", "is"}


class Steering:
    """For one model. Each thing is worked out when a request first needs it."""

    def __init__(self, datastore: SentenceDatastore, language: str, leaning: Tensor | None = None) -> None:
        """`leaning` is the mask of the sentences that lean on an earlier one. Their lengths do not count."""
        self._datastore, self._language, self._leaning = datastore, language, leaning

    @cached_property
    def _concordance(self) -> Concordance:
        return Concordance(self._datastore.sentences)

    @cached_property
    def _facts(self) -> FactWriter:
        return FactWriter(self._concordance)

    @cached_property
    def keywords(self) -> Keywords:
        return Keywords(self._concordance)

    @cached_property
    def _judge(self) -> StyleJudge | None:
        styles = self._datastore.styles
        several = (
            styles is not None and len(self._datastore) and len(styles.unique()) == len(self._datastore.style_names) > 1
        )
        return StyleJudge(self._concordance, styles) if several and styles is not None else None

    @cached_property
    def _english(self) -> bool:
        """The default method is told no language, so the sentences have to show it."""
        marked = sum(
            any(word in _ENGLISH_MARKS or word in ENGLISH for word in words) for words in self._concordance.words
        )
        return self._language == "en" and 5 * marked >= len(self._concordance)

    def check(self, request: Request) -> None:
        self.style(request)
        if request.options["neutral"] and not request.neutral_words and not self._english:
            raise InputError(
                "--neutral knows English only, and this model's sentences are not in English. "
                "List the gendered words with --neutral-words."
            )

    def style(self, request: Request) -> int:
        name, names = request.options["style"], list(self._datastore.style_names)
        if name is not None and not names:
            raise InputError(f"this model has no styles. For --style {name}, train with --sentences {name}=FILE.")
        if name is not None and name not in names:
            raise refuse_unknown("style", name, names)
        return 0 if name is None else names.index(name)

    def _of_style(self, request: Request) -> Tensor:
        styles, wanted = self._datastore.styles, self.style(request)
        if styles is None or wanted not in styles:
            return torch.ones(len(self._datastore.matcher), dtype=torch.bool)
        return styles == wanted

    def _lengths(self, request: Request) -> tuple[int, int] | None:
        """The fewest and the most words of a sentence. Those of a paragraph may have any."""
        if (length := request.options["length"]) is None or length == "paragraph":
            return None
        fewest, most = _USUAL_LENGTHS[length]
        if len(self._datastore):
            among = self._of_style(request)
            if self._leaning is not None and (among & ~self._leaning).any():
                among = among & ~self._leaning
            lengths, shares = self._concordance.lengths[among].double(), _QUANTILES[length]
            fewest, most = (int(lengths.quantile(share, interpolation="nearest")) for share in shares)
        most = min(most, request.options["max_words"] or most)
        return max(1, min(fewest, most)), max(1, most)

    def decoding(self, request: Request) -> DecodingConfig:
        """A search has room beyond the length that is asked for, so that no caption is cut off to fit it."""
        if (lengths := self._lengths(request)) is None:
            return request.decoding
        fewest, most = lengths
        changes = {"min_words": fewest, "max_words": request.options["max_words"] or 2 * most, "no_repeat": 3}
        return request.decoding.model_copy(
            update=changes | {"length_penalty": float(request.options["length"] != "short")}
        )

    def bias(self, request: Request, known: Sequence[ImageFacts]) -> Tensor | None:
        """Sentences of another style or length are not retrieved, and those that hold a fact are preferred."""
        lengths, some_facts = self._lengths(request), any(one.facts for one in known)
        steered = self._datastore.styles is not None or any(one.bias is not None for one in known)
        if not (steered or (len(self._datastore) and (lengths or some_facts))):
            return None
        wanted = self._of_style(request)
        if lengths and len(self._datastore):
            wanted = wanted & (self._concordance.lengths >= lengths[0]) & (self._concordance.lengths <= lengths[1])
        bias = (EXCLUDED * ~wanted).repeat(len(known), 1)
        for row, one in zip(bias, known, strict=True):
            row += 0 if one.bias is None else one.bias
            for fact in one.facts if len(self._datastore) else ():
                row += _FACT_BIAS * self.holding(fact)
        return bias

    def holding(self, fact: Fact) -> Tensor:
        """The mask of the sentences."""
        return self._concordance.holding(fact.phrase)

    def fitting(self, candidates: Candidates, request: Request) -> Candidates:
        """The whole sentences of the length that is asked for, or else the nearest. Padding is marked down."""
        if (lengths := self._lengths(request)) is None:
            return candidates
        written = (split(text) for text, _ in candidates)
        faults = [(self._concordance.breaks_off(words), max(0, len(words) - lengths[1])) for words in written]
        least = min(faults)
        kept = (candidate for candidate, fault in zip(candidates, faults, strict=True) if fault == least)
        return [(text, score + _REPETITION_WEIGHT * self._concordance.repetition(split(text))) for text, score in kept]

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        return {pair for words in self._concordance.words for pair in pairwise(words)}

    def has_unknown_pair(self, words: Sequence[str]) -> bool:
        """Whether two of these words follow each other in no sentence. A model that keeps none cannot tell."""
        return bool(self._pairs) and not self._pairs.issuperset(pairwise(words))

    def styled(self, candidates: Candidates, request: Request) -> Candidates:
        """Each is marked down as far as it might be of another style."""
        if self._judge is None:
            return candidates
        chances = self._judge([text for text, _ in candidates], self.style(request))
        return [(text, score + _STYLE_WEIGHT * odds) for (text, score), odds in zip(candidates, chances, strict=True)]

    def worded(self, candidates: Candidates, request: Request, facts: Sequence[Fact]) -> tuple[Candidates, str]:
        """Made neutral and given their facts, best first and each once; and what the best one was before.

        A gender that is a fact is no guess.
        """
        best: dict[str, tuple[float, str]] = {}
        for source, score in candidates:
            text, cost = self.with_facts(self.neutral(source, request), facts)
            if text not in best or score - cost > best[text][0]:
                best[text] = score - cost, source
        most = request.options["max_words"]  # A fact may have taken a caption past it.
        ranked = sorted(best, key=lambda text: (max(0, len(split(text)) - most) if most else 0, -best[text][0]))
        return [(text, best[text][0]) for text in ranked], best[ranked[0]][1] if ranked else ""

    def with_facts(self, text: str, facts: Sequence[Fact]) -> tuple[str, float]:
        """Also gives what the changes take from its score."""
        return self._facts.write(text, facts) if facts else (text, 0.0)

    def has_rival(self, text: str, facts: Sequence[Fact]) -> bool:
        """Whether, outside the facts themselves, it has another value of one's column, or a word in its place."""
        words = split(text) if facts else []
        for fact in facts:
            for start in range(len(words)):
                if tuple(words[start : start + len(fact.phrase)]) == fact.phrase:
                    words[start : start + len(fact.phrase)] = "." * len(fact.phrase)
        runs = {tuple(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop)}
        return any(
            self._facts.rivals(run, fact) if len(run) == 1 else self._facts.contradicts(run, fact)
            for run in runs
            for fact in facts
            if "." not in run
        )

    def neutral(self, text: str, request: Request) -> str:
        return neutral(text, request.neutral_words, self._english) if request.options["neutral"] else text

    def fills(self, word: str, column: Column) -> bool:
        """Whether the word is a value of this column of facts, or stands where those do."""
        return (word,) in column.values or (bool(column.kin) and self._facts.rivals((word,), Fact("", column)))

    def tags(self, found: Sequence[str], request: Request, facts: Sequence[Fact]) -> list[str]:
        """The facts, and then those of the keywords that are allowed."""
        blocked, tags = BlockList(request.decoding.blocked), {fact.phrase: fact.value for fact in facts}
        for tag in found:
            tag = self.neutral(tag, request)
            phrase = tuple(split(tag))
            if phrase and not blocked.hits(phrase) and not any(self._facts.rivals(phrase, fact) for fact in facts):
                tags.setdefault(phrase, tag)
        return list(tags.values())

"""Marks that stand for removed words, such as XXXX and [REDACTED], and what is left of a sentence that has one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import regex

from uncap.models.text.english import PREPOSITIONS
from uncap.models.text.words import is_unspaced, split

HOLE = "\U0010fff3"
"""It stands for a mark inside a sentence. Unicode keeps this code point for a program's own use."""

_REMOVED = r"redacted|removed|deleted|omitted|withheld|censored|illegible|anonymi[sz]ed|de-?identified|mask(?:ed)?|unk"
_ENTITIES = r"NAME|PERSON|PATIENT|DOCTOR|HOSPITAL|DATE|AGE|ID|PLACE|LOCATION|ORG|ORGANI[SZ]ATION|PHONE|EMAIL|URL"
_IN_BRACKETS = rf"""\[\*\*[^\[\]]{{0,80}}?\*\*\] | \[(?:\.\.\.|…|\.\ \.\ \.)\]
    | [\[<(](?:\p{{L}}{{1,20}}\ ){{0,2}}(?i:redacted|illegible)(?::?\ [\w ]{{1,30}})?[\]>)]
    | [\[<](?:(?:\p{{L}}{{1,20}}\ )?(?i:{_REMOVED})|(?:\p{{Lu}}{{1,20}}_)?(?:{_ENTITIES})(?:[_-]\w{{1,12}})?)[\]>]"""
# XX and XXX are also numerals, and parts of names. Four are neither, and a size ends in L or S.
_BARE = r"""(?<![\p{Latin}\d])(?:
        [Xx]{2,4}(?:[/.-][Xx]{2,4}){2} | [Xx]{4,}+ | REDACTED | \p{Latin}{0,2}\*{3,}+\p{Latin}{0,2} | \p{Latin}?_{3,}+
      | __ | \#{4,}+
    )(?![\p{Latin}\d])
    | [█▇▉▓▒░]++ | [■⬛＊]{3,}+ | ×{2,}+ | (?<![一二三四五六七八九○〇◯])[○〇◯]{2,}+"""
_FLAGS = regex.VERBOSE | regex.V1
_BRACKETED_MARK, _MARK = regex.compile(_IN_BRACKETS, _FLAGS), regex.compile(f"{_IN_BRACKETS} | {_BARE}", _FLAGS)
_MAY_BE_MARK = re.compile(r"[*_#\[<(X×＊〇⬛▇-◯]|xx|REDACTED")
_MARK_WORD = regex.compile(r"(?:.*-)?(?:x{4,}|redacted)(?:-.*)?")
# With the rest of its word, as in "XXXX-year-old", and with the marks that follow.
_WHOLE_HOLE = rf"(?:[\w'’]{{1,30}}[-/])?{HOLE}(?:[-/'’][\p{{Latin}}\d]{{1,30}}+){{0,4}}"
_HOLES = regex.compile(rf"{_WHOLE_HOLE}(?:[ ,/-]{{0,2}}{_WHOLE_HOLE})*+")
_ALONE_IN_BRACKETS = regex.compile(rf" ?[(（\[“\"]{HOLE}[)）\]”\"]")
_LEAD_IN = regex.compile(rf" (?:{'|'.join(sorted(PREPOSITIONS))})(?: the| an?| Dr\.| Mrs?\.| Ms\.)? $")
_PAUSES = ",;:，、；：–—|"
_CLAUSE_END = regex.compile(rf" ?(?:[{_PAUSES})\p{{Sentence_Terminal}}]|$)")
_LAST_CLAUSE = regex.compile(rf"[{_PAUSES}][^{_PAUSES}]{{0,60}}+$")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}(?<!\b(?:Dr|Mrs?|Ms|St)\.)\s")
_EDGE = ""
_MOST_HOLES = 8


def has_mark(text: str) -> bool:
    return _MAY_BE_MARK.search(text) is not None and _MARK.search(text) is not None


def is_mark(word: str) -> bool:
    """Whether a word of `split` is what is left of one."""
    return _MARK_WORD.fullmatch(word) is not None


def with_holes(text: str, in_markup: bool = False) -> str:
    """With a HOLE for each mark. Until markup is gone, only those in brackets can be told from it."""
    return str((_BRACKETED_MARK if in_markup else _MARK).sub(HOLE, text)) if _MAY_BE_MARK.search(text) else text


def _runs(text: str) -> Iterator[tuple[str, ...]]:
    """Every two and every three words that stand side by side. Those on both sides of a hole do not."""
    for sentence in _SENTENCE_END.split(text):
        parts = list(map(split, sentence.split(HOLE)))
        parts[0].insert(0, _EDGE)
        parts[-1].append(_EDGE)
        for words in parts:
            yield from pairwise(words)
            yield from zip(words, words[1:], words[2:], strict=False)


def _joined(before: str, after: str) -> str:
    before, after = before.rstrip(), after.lstrip()
    if not before:
        return after.lstrip(f" {_PAUSES}")
    if _CLAUSE_END.match(after):
        return before.rstrip(f" {_PAUSES}") + after
    return before + " " * (not (is_unspaced(before[-1]) and is_unspaced(after))) + after


@dataclass(frozen=True)
class Redactions:
    """runs: those of two and of three words that the corpus has. usual: whether most of its sentences have a mark.
    lower_case: whether most of its texts start with a small letter.
    """

    runs: frozenset[tuple[str, ...]] = frozenset()
    usual: bool = False
    lower_case: bool = False

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        if not any(map(has_mark, texts)):
            return cls()
        sample = list(map(with_holes, texts[:: len(texts) // 20_000 + 1]))
        marked = [HOLE in sentence for text in sample for sentence in _SENTENCE_END.split(text) if sentence]
        runs, small = frozenset(chain.from_iterable(map(_runs, sample))), sum(text[:1].islower() for text in sample)
        return cls(runs, 2 * sum(marked) > len(marked), 2 * small > len(sample))

    def _reads(self, before: str, after: str, length: int) -> bool:
        """Whether the corpus has every run of this many words that spans the seam."""
        rest, hole, _ = after.partition(HOLE)
        left, right = [_EDGE, *split(before)], split(rest) + [_EDGE] * (not hole)
        seam = left[1 - length :] + right[: length - 1]
        return len(seam) >= length and all(
            tuple(seam[start : start + length]) in self.runs for start in range(len(seam) - length + 1)
        )

    def _kept(self, before: str, after: str) -> str | None:
        """The words before a hole that can stay. "A [...] dog runs" reads without it, and "The [...] runs" does not."""
        led, ends_clause = _LEAD_IN.sub("", before), _CLAUSE_END.match(after)
        if ends_clause and (not before or before.rstrip()[-1:] in _PAUSES):
            return before
        if ends_clause and led != before and (self.usual or self._reads(led, after, 2)):
            return led
        for kept in (before, led):
            if self._reads(kept, after, 3):
                return kept
        if not split(after) and (earlier := _LAST_CLAUSE.sub("", before)) != before and self._reads(earlier, after, 3):
            return earlier
        return before if self.usual else None

    def mended(self, sentence: str) -> str:
        """Without its holes, and the words that lead to one, as in "by [...]". Empty if no sentence is left then.

        Where most sentences have a hole, the corpus cannot show how one reads without, and cannot spare them.
        """
        sentence = _ALONE_IN_BRACKETS.sub("", _HOLES.sub(HOLE, sentence))
        if sentence.count(HOLE) > _MOST_HOLES:
            return ""
        while HOLE in sentence:
            before, _, after = sentence.partition(HOLE)
            if (kept := self._kept(before, after)) is None:
                return ""
            sentence = _joined(kept, after)
            if not kept and not self.lower_case:
                sentence = sentence[:1].upper() + sentence[1:]
        return sentence if split(sentence) else ""

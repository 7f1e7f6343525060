"""Facts: what the user knows of an image goes into its caption, where the corpus would put it and as it was spelled."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import regex

from uncap.models.text.concordance import EDGE, Concordance, Phrase
from uncap.models.text.words import is_unspaced, located, split, word_edges
from uncap.models.wording.long_names import LongNames
from uncap.models.wording.slots import Names, Slot

_LONGEST = 6
_MOST_KIN = 500
_STOP = regex.compile(r"\s*\p{Sentence_Terminal}*\s*$")
# What people, spreadsheets, databases and data frames put for a value that they lack; and any cell of marks alone.
_MISSING = regex.compile(
    r"""\W*(?:n\W{0,2}a|n/d|nan|nat|null|nil|none|undefined|unknown|unspecified|missing|blank|empty|tb[acd]|k\.\ ?a
    |no\ (?:data|value)|not\ (?:applicable|available|given|known|provided|set|specified))\W*
    |\\N|\#(?:div/0|name|num|ref|value|spill|calc|error)[!?]|[\p{P}\p{Cf}\s−=]*""",
    regex.IGNORECASE | regex.VERBOSE,
)
_REPLACED, _INSERTED, _APPENDED, _REMOVED, _DOUBTED = 0.25, 1.0, 2.0, 2.0, 1.0
"""What each kind of change takes from a caption's score."""


@dataclass(frozen=True)
class Column:
    """The values that one kind of fact has over all images. kin: the commonest of them."""

    values: frozenset[Phrase] = frozenset()
    kin: frozenset[Phrase] = frozenset()
    name: str = ""

    @classmethod
    def of(cls, values: Iterable[str], name: str = "") -> Column:
        counts = Counter(tuple(split(value)) for value in values)
        del counts[()]
        return cls(frozenset(counts), frozenset(phrase for phrase, _ in counts.most_common(_MOST_KIN)), name)


class Fact(NamedTuple):
    value: str
    column: Column = Column()

    @property
    def phrase(self) -> Phrase:
        return tuple(split(self.value))


class Facts(tuple[Fact, ...]):
    """One image's stated facts. unknown: the columns in which it has no value."""

    unknown: tuple[Column, ...] = ()


def unknown_columns(facts: Sequence[Fact]) -> tuple[Column, ...]:
    """The kinds of fact that the user supplies, but not for this image."""
    return facts.unknown if isinstance(facts, Facts) else ()


def stated(values: Mapping[str, Any]) -> dict[str, str]:
    """As text. An empty cell is no fact, nor is any usual spelling of "missing", such as N/A, NaN or a dash."""
    texts = {name: str(int(v) if isinstance(v, float) and v.is_integer() else v) for name, v in values.items()}
    texts = {name: " ".join(unicodedata.normalize("NFC", text).split()) for name, text in texts.items()}
    return {name: text for name, text in texts.items() if not _MISSING.fullmatch(text)}


def facts_of(rows: Sequence[Mapping[str, Any]]) -> list[tuple[Fact, ...]]:
    """Each image's, from its values by the names of their columns. See `unknown_columns` for those that it lacks."""
    cleaned = list(map(stated, rows))
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: Column.of((row[name] for row in cleaned if name in row), name) for name in names}

    def of_one(row: Mapping[str, str]) -> Facts:
        facts = Facts({value: Fact(value, columns[name]) for name, value in row.items()}.values())
        if len(row) < len(columns):
            facts.unknown = tuple(column for name, column in columns.items() if name not in row)
        return facts

    return list(map(of_one, cleaned))


class _Piece(NamedTuple):
    """A word, or a fact, which nothing may then change. gap: the spaces and punctuation before it.

    in_name, in_word: whether it continues a name, or a word of a script without spaces.
    """

    gap: str
    text: str
    words: Phrase
    fixed: bool = False
    in_name: bool = False
    in_word: bool = False


class _Sentence:
    """A caption that is being edited. Its last piece holds only the closing punctuation."""

    def __init__(self, text: str, in_names: Container[int]) -> None:
        self.pieces, end, edges = [], 0, () if text.isascii() else word_edges(text)
        for place, (word, start, stop) in enumerate(located(text)):
            in_word = is_unspaced(word) and start not in edges
            self.pieces.append(_Piece(text[end:start], text[start:stop], (word,), False, place in in_names, in_word))
            end = stop
        self.pieces.append(_Piece(text[end:], "", (EDGE,), True))

    def __str__(self) -> str:
        return "".join(piece.gap + piece.text for piece in self.pieces).strip()

    def runs(self, longest: int) -> Iterator[tuple[range, Phrase]]:
        """Every run of words that holds no fact."""
        for start in range(len(self.pieces)):
            phrase: Phrase = ()
            for stop, piece in enumerate(self.pieces[start : start + longest], start + 1):
                if piece.fixed:
                    break
                yield range(start, stop), (phrase := phrase + piece.words)

    def whole_runs(self, longest: int) -> Iterator[tuple[range, Phrase]]:
        """Those that cut no name."""
        return (one for one in self.runs(longest) if self.with_names(one[0]) == one[0])

    def with_names(self, run: range) -> range:
        """With the rest of any name that it cuts. A fact is a name of its own."""

        def joins(place: int) -> bool:
            return place > 0 and self.pieces[place].in_name and not self.pieces[place - 1].fixed

        start, stop = run.start, run.stop
        while joins(start):
            start -= 1
        while joins(stop):
            stop += 1
        return range(start, stop)

    def is_open(self, place: int) -> bool:
        """Whether something may come before this piece."""
        return not (self.pieces[place].in_name or self.pieces[place].in_word)

    def beside(self, run: range) -> tuple[str, str]:
        left, right = self.pieces[run.start - 1].words if run.start else (), self.pieces[run.stop].words
        return left[-1] if left else EDGE, right[0] if right else EDGE

    def replace(self, run: range, fact: Fact) -> None:
        """Punctuation at the fact's own ends is not doubled, and an abbreviation's stop goes with it."""
        gap, following = self.pieces[run.start].gap, self.pieces[run.stop]
        if following.text and following.gap.startswith(". "):
            following = following._replace(gap=following.gap[1:])
        leading, trailing = regex.findall(r"^\W*", fact.value)[0], regex.findall(r"\W*$", fact.value)[0]
        piece = _Piece(gap.removesuffix(leading), fact.value, fact.phrase, True)
        self.pieces[run.start : run.stop + 1] = [piece, following._replace(gap=following.gap.removeprefix(trailing))]

    def insert(self, place: int, fact: Fact, gap: str = " ") -> None:
        if not place or (gap == " " and is_unspaced(fact.value)):
            gap = ""
        following = self.pieces[place]
        if not following.gap and following.text and not is_unspaced(following.text):
            self.pieces[place] = following._replace(gap=" ")
        self.pieces.insert(place, _Piece(gap, "", ()))
        self.replace(range(place, place + 1), fact)

    def append(self, fact: Fact) -> None:
        """After any closing bracket or quote, and before the full stop."""
        closing = self.pieces[-1].gap
        stop = _STOP.findall(closing)[0]
        self.pieces[-1] = self.pieces[-1]._replace(gap=stop)
        comma = "，" if len(self.pieces) > 1 and is_unspaced(self.pieces[-2].text) else ", "
        self.insert(len(self.pieces) - 1, fact, closing.removesuffix(stop) + comma)

    def remove(self, run: range) -> None:
        following = self.pieces[run.stop]
        gap = self.pieces[run.start].gap if following.text else following.gap
        self.pieces[run.start : run.stop + 1] = [following._replace(gap=gap)]


class FactWriter:
    """It works on text, so it serves every captioner and needs no training."""

    def __init__(self, concordance: Concordance) -> None:
        self._concordance, self._names = concordance, Names(concordance)
        self._long_names = LongNames(concordance)
        self._slot = lru_cache(maxsize=256)(self._find_slot)

    def _find_slot(self, fact: Fact) -> Slot:
        kin = [phrase for phrase in {fact.phrase, *fact.column.kin} if self._concordance.uses(phrase).places]
        # One or two values of a long column may be in the corpus by chance, as ordinary words.
        by_chance = fact.phrase not in kin and 10 * len(kin) < len(fact.column.kin)
        return Slot(self._concordance, fact.phrase, self._names.kin(fact.value) if by_chance or not kin else kin)

    def contradicts(self, phrase: Phrase, fact: Fact) -> bool:
        """Whether it is another value of the fact's column, and one that the corpus does not use beside those."""
        return phrase != fact.phrase and phrase in fact.column.values and self._slot(fact).excludes(phrase)

    def rivals(self, phrase: Phrase, fact: Fact) -> bool:
        """Whether it stands where the fact does, by the column or by the corpus."""
        return self.contradicts(phrase, fact) or self._slot(fact).likeness(phrase) > 0

    def write(self, text: str, facts: Sequence[Fact]) -> tuple[str, float]:
        """The text with these facts and without their rivals, and what the changes should take from its score."""
        sentence, cost = _Sentence(text, self._long_names.seams(text)), 0.0
        missing = [fact for fact in sorted(facts, key=lambda f: -len(f.phrase)) if not self._keep(sentence, fact)]
        # What the corpus knows best goes in first, and then helps to place the rest.
        for fact in sorted(missing, key=lambda fact: -len(self._concordance.uses(fact.phrase).places)):
            cost += self._add(sentence, fact)
        while rivals := [run for fact in facts for run in self._other_values(sentence, fact)]:
            sentence.remove(max(rivals, key=len))
            cost += _REMOVED
        for slot in map(self._slot, facts):  # A likely rival stays, but another caption may have none.
            cost += _DOUBTED * any(
                slot.fit(*sentence.beside(r)) and slot.likeness(p) for r, p in sentence.runs(_LONGEST)
            )
        return str(sentence), cost

    def _other_values(self, sentence: _Sentence, fact: Fact) -> Iterator[range]:
        """One that is part of a name counts only if the name stands where the fact does. "Red Tape" is no colour."""
        slot, runs = self._slot(fact), dict(sentence.runs(_LONGEST))
        for run in (run for run, phrase in runs.items() if self.contradicts(phrase, fact)):
            name = sentence.with_names(run)
            if name == run or (
                name in runs and slot.opens_between(*sentence.beside(name)) and slot.excludes(runs[name])
            ):
                yield name

    def _keep(self, sentence: _Sentence, fact: Fact) -> bool:
        """Respells the fact if it is there, perhaps as part of a longer rival."""
        runs = list(sentence.runs(max(_LONGEST, len(fact.phrase))))
        if not (own := next((run for run, phrase in runs if phrase == fact.phrase), None)):
            return False
        around = [run for run, phrase in runs if {*own} < {*run} and self.contradicts(phrase, fact)]
        sentence.replace(max(around, key=len, default=own), fact)
        return True

    def _add(self, sentence: _Sentence, fact: Fact) -> float:
        slot, listed, rivals = self._slot(fact), set(self._other_values(sentence, fact)), {}
        for run, phrase in sentence.whole_runs(_LONGEST):
            if run in listed:
                rivals[run] = float(1 + len(run))
            elif slot.fit(*sentence.beside(run)) and slot.likeness(phrase):
                rivals[run] = slot.likeness(phrase)
        if rivals:
            best = max(rivals, key=rivals.__getitem__)
            # A listed value may be only the start of a longer one that is not listed.
            longer = [run for run in rivals if {*best} < {*run}]
            sentence.replace(max([best, *longer], key=lambda run: slot.fit(*sentence.beside(run))), fact)
            return _REPLACED
        gaps = (sentence.beside(range(place, place)) for place in range(len(sentence.pieces)))
        fits = [slot.fit(*gap) * slot.opens_between(*gap) * sentence.is_open(place) for place, gap in enumerate(gaps)]
        if max(fits):
            sentence.insert(fits.index(max(fits)), fact)
            return _INSERTED
        sentence.append(fact)
        return _APPENDED

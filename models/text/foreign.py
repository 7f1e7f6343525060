"""Terms of a corpus in another language, each with the English that the detector is asked for (OC, section 3.2)."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import chain

from uncap.models.text.corpus import Corpus
from uncap.models.text.english import COLOURS, FUNCTION_WORDS, PREPOSITIONS, Kind, lone_kind, singular
from uncap.models.text.generic import generic_terms
from uncap.models.text.terms import SENSES, Term, TermKinds
from uncap.models.text.words import is_unspaced, join

Dictionary = Mapping[str, Sequence[str]]
"""A word or phrase, as `join` writes it -> its English senses, the most usual first."""
Run = tuple[str, ...]

_LONGEST = 4
_MOST_SENSES = 2
_SAMPLE = 100_000
_LEAST_COHESION = 0.3


def _compounds(sentences: Sequence[Run], min_count: int, dictionary: Dictionary) -> set[Run]:
    """The runs of words that are one unit: those in the dictionary, and those whose parts are seldom apart."""
    counts = Counter(
        words[start : start + length]
        for words in sentences
        for length in range(1, _LONGEST + 1)
        for start in range(len(words) - length + 1)
    )

    def is_unit(run: Run) -> bool:
        if join(run) in dictionary:
            return True
        if is_unspaced(run[0]):  # A dictionary of such a script is the better judge of where words end.
            halves = (counts[run[:cut]] + counts[run[cut:]] for cut in range(1, len(run)))
            return not dictionary and 2 * counts[run] / max(halves) >= _LEAST_COHESION
        # "Sac à main": two words that are bound together by a far more frequent one.
        ends = counts[run[:1]], counts[run[-1:]]
        bound = len(run) == 3 and counts[run[1:2]] > 10 * max(ends)
        return bound and counts[run] / min(ends) >= _LEAST_COHESION / 3 and counts[run] / counts[run[:2]] >= 0.2

    return {run for run, count in counts.items() if len(run) > 1 and count >= min_count and is_unit(run)}


def segment(words: Run, compounds: Container[Run]) -> list[Run]:
    """Always takes the longest unit. Going from the right makes fewer mistakes in Chinese than from the left."""
    units: list[Run] = []
    end = len(words)
    while end:
        runs = (words[max(0, end - length) : end] for length in range(_LONGEST, 1, -1))
        units.append(next((run for run in runs if run in compounds), words[end - 1 : end]))
        end -= len(units[-1])
    return units[::-1]


def _term(name: str, senses: Sequence[str], never_last: bool, visible: Container[str]) -> Term | None:
    """None for a word of grammar. A sense that can be seen goes first: in a caption, "fille" is a girl."""
    if senses[0] in PREPOSITIONS:
        return Term(name=name, phrase=senses[0], kind="relation")
    if any(sense in FUNCTION_WORDS or sense == "one" for sense in (senses if never_last else senses[:1])):
        return None
    kinds: dict[str, Kind] = {}
    for sense in sorted(senses, key=lambda sense: singular(sense) not in visible):
        if kind := "object" if singular(sense) in visible and sense not in COLOURS else lone_kind(sense):
            first, _, last = sense.removeprefix("to ").rpartition(" ")
            kinds.setdefault(f"{first} {singular(last) if kind == 'object' else last}".strip(), kind)
    # A sense of another kind than the first is another word that is spelt the same.
    usual = next(iter(kinds.values()), None)
    phrases = [phrase for phrase, kind in kinds.items() if kind == usual][:_MOST_SENSES]
    return Term(name=name, phrase=SENSES.join(phrases), kind=usual) if usual else None


def _phrases(sentences: Sequence[Sequence[Run]], terms: Mapping[Run, Term]) -> Counter[Term]:
    """Adjacent terms, as in "chien noir"; and without spaces, those with a particle between, as in "黑色的狗"."""
    runs: Counter[tuple[Run, ...]] = Counter()
    for units in sentences:
        for start, first in enumerate(units):
            after = units[start + 1 : start + 2 + is_unspaced(first[0])]
            if first in terms and (gap := next((n for n, unit in enumerate(after, 1) if unit in terms), 0)):
                runs[tuple(units[start : start + gap + 1])] += 1
    phrases: Counter[Term] = Counter()
    for run, count in runs.items():
        both = sorted((terms[run[0]], terms[run[-1]]), key=lambda term: term.kind != "attribute")
        english = " ".join(term.phrase.partition(SENSES)[0] for term in both)
        phrases[Term(name=join(chain(*run)), phrase=english, kind=both[1].kind)] += count
    return phrases


def foreign_terms(
    corpus: Corpus, kinds: TermKinds, limit: int, dictionary: Dictionary, guess: Callable[[list[str]], Dictionary]
) -> list[Term]:
    """The most frequent terms. `guess` is asked for the English of the frequent units that the dictionary lacks."""
    sample = corpus.words[:: len(corpus) // _SAMPLE + 1]
    compounds = _compounds(sample, max(2, corpus.min_count), dictionary)
    sentences = [segment(words, compounds) for words in sample]
    counts = Counter(chain.from_iterable(sentences))
    names = {unit: join(unit) for unit, count in counts.most_common(2 * limit) if count >= corpus.min_count}
    lacking = [name for name in names.values() if name not in dictionary]
    guessed = guess(lacking) if lacking else {}
    never_last, visible = set(corpus.unfinished()), {*generic_terms(), *COLOURS}
    terms = {
        unit: term
        for unit, name in names.items()
        if (senses := dictionary.get(name) or guessed.get(name))
        and (term := _term(name, senses, name in never_last, visible))
        if term.kind == "object" or kinds == "words" or (kinds == "phrases" and term.phrase not in PREPOSITIONS)
    }
    found = Counter({term: counts[unit] for unit, term in terms.items()})
    if kinds == "phrases":
        found.update(_phrases(sentences, terms))
    frequent = sorted((t for t in found if found[t] >= corpus.min_count), key=lambda term: (-found[term], term.name))
    return list({term.name: term for term in frequent}.values())[:limit]

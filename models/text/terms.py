"""Terms: the words and phrases of a corpus that a detector can look for."""

from collections import Counter
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Literal

from uncap.models.core.config import Config
from uncap.models.core.ragged import Ragged
from uncap.models.text.corpus import Corpus
from uncap.models.text.english import COLOURS, NUMBERS, PREPOSITIONS, Kind, singular, word_kinds
from uncap.models.text.words import join, split

SENSES = " | "

TermKinds = Literal["objects", "qualified objects", "words", "phrases"]
"""objects: nouns and compound nouns. qualified objects: those, and those with an attribute.
words: all content words. phrases: those, and adjacent pairs of them.
"""
TermKind = Kind | Literal["attribute-object"]

# Compounds that are not a kind of their last word. However rare, they must not be taken for it.
_IDIOMS = {
    ("hot", "dog"),
    ("corn", "dog"),
    ("teddy", "bear"),
    ("ice", "cream"),
    ("sea", "lion"),
    ("stop", "sign"),
}


class Term(Config):
    name: str
    """As the corpus writes it."""
    phrase: str
    """The English that the detector is asked for; several senses are separated by SENSES."""
    kind: TermKind = "object"


def known_as(names: Container[str], name: str) -> str:
    """An object's own name if that is known, and else its last word."""
    return name if name in names else name.rpartition(" ")[2]


def singulars(corpus: Corpus) -> dict[str, str]:
    return {word: singular(word) for word in corpus.counts}


def object_terms(corpus: Corpus, limit: int) -> list[Term]:
    """The corpus's most frequent nouns and compound nouns, in the singular."""
    kinds, single = word_kinds(corpus.words), singulars(corpus)
    nouns: Counter[tuple[str, ...]] = Counter()
    for word, count in corpus.counts.items():
        if kinds.get(word) == "object":
            nouns[single[word],] += count
    compounds: Counter[tuple[str, str]] = Counter()
    for (first, last), count in Counter(pair for words in corpus.words for pair in pairwise(words)).items():
        if (first, single[last]) in _IDIOMS or (kinds.get(last) == "object" and first in kinds):
            compounds[first, single[last]] += count
    found = {words: count for words, count in nouns.items() if count >= corpus.min_count}
    for (first, last), count in compounds.items():
        if (first, last) in _IDIOMS:
            found[first, last] = max(count, corpus.min_count)
        elif count >= max(2, corpus.min_count) and first not in COLOURS | NUMBERS and single[first] == first:
            # "Tennis ball" is a thing of its own; "little girl" is a girl, and "man stand" is nothing.
            bound = count / corpus.counts[first]
            if bound >= 0.8 or (kinds[first] == "object" and max(bound, count / nouns[last,]) >= 0.1):
                found[first, last] = count
    frequent = sorted(found, key=lambda words: (-found[words], words))[:limit]
    return [Term(name=join(words), phrase=join(words)) for words in frequent]


def content_terms(corpus: Corpus, limit: int, phrases: bool) -> list[Term]:
    """The corpus's most frequent content words, each of its usual kind, and either their pairs or prepositions."""
    kinds, single = word_kinds(corpus.words), singulars(corpus)
    if not phrases:
        kinds |= dict.fromkeys(PREPOSITIONS, "relation")
    runs: Counter[tuple[str, ...]] = Counter({(word,): count for word, count in corpus.counts.items() if word in kinds})
    if phrases:
        runs.update(pair for words in corpus.words for pair in pairwise(words) if kinds.keys() >= set(pair))
    counts: Counter[tuple[str, ...]] = Counter()
    terms: dict[tuple[str, ...], Term] = {}
    for words, count in sorted(runs.items(), key=lambda run: (-run[1], run[0])):
        key, kind = tuple(single[word] for word in words), kinds[words[-1]]
        counts[key] += count
        if key not in terms:
            name = join([*words[:-1], key[-1] if kind == "object" else words[-1]])
            terms[key] = Term(name=name, phrase=name, kind=kind)
    frequent = sorted((key for key in counts if counts[key] >= corpus.min_count), key=lambda key: (-counts[key], key))
    return [terms[key] for key in frequent[:limit]]


def qualified_terms(corpus: Corpus, objects: Sequence[Term], limit: int) -> list[Term]:
    """The most frequent attribute-object pairs. A number is no property of one region, so it makes none."""
    names, counts = {term.name for term in objects}, Counter[str]()
    for graph in corpus.graphs:
        for name, attribute in graph.qualities:
            known = known_as(names, name)
            if known in names and not attribute.isdecimal():
                counts[f"{attribute} {known}"] += 1
    frequent = sorted((name for name in counts if counts[name] >= corpus.min_count), key=lambda n: (-counts[n], n))
    return [Term(name=name, phrase=name, kind="attribute-object") for name in frequent if name not in names][:limit]


def english_terms(corpus: Corpus, kinds: TermKinds, limit: int) -> list[Term]:
    if kinds in ("words", "phrases"):
        return content_terms(corpus, limit, kinds == "phrases")
    objects = object_terms(corpus, limit)
    return objects if kinds == "objects" else objects + qualified_terms(corpus, objects, limit - len(objects))


def find_mentions(corpus: Corpus, terms: Sequence[Term], nested: bool = False) -> Ragged:
    """The terms that each sentence names, once each. The longest phrase wins, unless `nested` wants all."""
    single = singulars(corpus)
    index: dict[tuple[str, ...], int] = {}
    qualified = {term.name: number for number, term in enumerate(terms) if term.kind == "attribute-object"}
    for number, term in enumerate(terms):
        if term.kind != "attribute-object":
            index.setdefault(tuple(map(singular, split(term.name))), number)
    longest: dict[str, int] = {}
    for key in index:
        longest[key[0]] = max(longest.get(key[0], 0), len(key))

    def mentions(sentence: Sequence[str]) -> list[int]:
        words = tuple(single[word] for word in sentence)
        found: list[int] = []
        covered = 0
        for start, word in enumerate(words):
            for end in range(min(start + longest.get(word, 0), len(words)), start, -1):
                if (nested or start >= covered) and (number := index.get(words[start:end])) is not None:
                    found.append(number)
                    covered = end
        return list(dict.fromkeys(found))

    rows = list(map(mentions, corpus.words))
    for row, graph in zip(rows, corpus.graphs, strict=False) if qualified else ():
        names = {f"{attribute} {known}" for name, attribute in graph.qualities for known in (name, name.split()[-1])}
        row += sorted(qualified[name] for name in names & qualified.keys())
    return Ragged.of(rows)

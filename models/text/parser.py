"""From an English caption to its scene graph: objects, their attributes, and subject-relation-object triplets.

Captions have a narrow grammar, so rules do: words are tagged, noun phrases are gathered, and each verb or
preposition links the phrase after it to the subject of its clause.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from uncap.models.text.english import NUMBERS, lemmas, participle, singular, word_set
from uncap.models.text.tagging import Tag, tag

_PLACES = re.compile(
    r"\b(?:(?:on|at|in) (?:the )?(?P<place>top|front|side|back|bottom|middle|edge) of"
    r"|(?P<pair>next to|close to|out of)|(?P<short>inside|outside|off) of)\b"
)
_QUANTITY = re.compile(r"\b(?:group|bunch|couple|pair|lot|lots|piece|set|herd|flock|row|pile|stack|cluster|slice) of ")
_SAME = {"underneath": "under", "beneath": "under", "below": "under", "atop": "on top of", "upon": "on", "lie": "lay"}
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
DIGITS = {word: str(number) for number, word in enumerate(_COUNTS, 1)}
_WORN = word_set(
    "shirt t-shirt jacket coat dress suit hat cap helmet pants shorts jeans sweater sweatshirt uniform vest skirt "
    "wetsuit swimsuit bikini jersey outfit costume hoodie glasses sunglasses boot shoe top trunks"
)


@dataclass
class Graph:
    """Objects are in the singular, and verbs in their plain form."""

    objects: set[str] = field(default_factory=set)
    attributes: set[tuple[str, str]] = field(default_factory=set)
    """Object, attribute."""
    triplets: set[tuple[str, str, str]] = field(default_factory=set)
    actions: set[tuple[str, str]] = field(default_factory=set)
    """Subject, and the participle of a verb without an object."""

    @property
    def qualities(self) -> list[tuple[str, str]]:
        """What a detector calls attributes: Visual Genome's include "running" and "sitting"."""
        return sorted(self.attributes | self.actions)


def lemma(verb: str) -> str:
    plain = lemmas(verb).get("VERB", (verb,))[0]
    return _SAME.get(plain, plain)


def _tagged(words: Sequence[str]) -> list[tuple[str, Tag]]:
    """With each preposition of several words made one, and without counting words such as "group of"."""
    text = _QUANTITY.sub("", " ".join(words))
    places: list[tuple[int, str]] = []
    kept = text.split()
    for found in reversed(list(_PLACES.finditer(text))):
        place = found["place"]
        name = f"{'in' if place == 'front' else 'on'} {place} of" if place else found["pair"] or found["short"]
        start = text.count(" ", 0, found.start())
        kept[start : start + found[0].count(" ") + 1] = ["near"]
        places = [(at - found[0].count(" "), other) for at, other in places] + [(start, name)]
    tags = tag(kept)
    for at, name in places:
        kept[at] = name
    return list(zip(kept, tags, strict=True))


def _chunks(tagged: Sequence[tuple[str, Tag]], graph: Graph) -> Iterator[tuple[str, Tag]]:
    """Each noun phrase as one noun, whose attributes go into the graph. An adjective without a noun stays."""
    adjectives: list[str] = []
    nouns: list[str] = []
    for at, (word, kind) in enumerate([*tagged, ("", "other")]):
        if nouns and kind != "noun":
            name = " ".join([*nouns[-2:-1], singular(nouns[-1])])
            graph.objects.add(name)
            graph.attributes.update((name, DIGITS.get(adjective, adjective)) for adjective in adjectives)
            yield name, "noun"
            adjectives, nouns = [], []
        if kind in ("noun", "adjective"):
            (nouns if kind == "noun" else adjectives).append(word)
        elif not (kind == "and" and adjectives and [t for _, t in tagged[at + 1 : at + 2]] == ["adjective"]):
            yield from ((adjective, "adjective") for adjective in adjectives)
            adjectives = []
            if kind not in ("determiner", "other"):
                yield word, kind


@dataclass
class _Clause:
    """link: the verb and prepositions since the last noun. last: the last triplet's subjects and relation."""

    graph: Graph
    subjects: list[str] = field(default_factory=list)
    nearest: str = ""
    link: list[tuple[str, Tag]] = field(default_factory=list)
    last: tuple[list[str], str] | None = None
    has_verb: bool = False

    def relate(self, subjects: list[str], relation: str, name: str) -> None:
        self.graph.triplets.update((subject, relation, name) for subject in subjects)
        self.last = (subjects, relation)

    def noun(self, name: str, acts: bool) -> None:
        kinds = [kind for _, kind in self.link]
        verbs = [word for word, kind in self.link if kind == "verb"][-1:]
        places = [_SAME.get(word, word) for word, kind in self.link if kind == "preposition"]
        places = places[-1:] if kinds[-1:] == ["preposition"] else []
        if not self.subjects or kinds == ["clause"] or (kinds == ["and"] and self.has_verb and acts):
            self.subjects, self.last, self.has_verb = [name], None, False
        elif kinds == ["owner"]:
            self.graph.triplets.add((self.nearest, "have", name))
            self.subjects = [name] if self.subjects == [self.nearest] else self.subjects
        elif kinds in (["and"], []) and self.last:
            self.relate(*self.last, name)
        elif kinds in (["and"], []):
            self.subjects.append(name)
        elif places == ["of"] and not verbs:
            self.graph.triplets.add((name, "have", self.nearest))
        elif places == ["in"] and name.rpartition(" ")[2] in _WORN and verbs in ([], ["dressed"]):
            self.relate([self.nearest], "wear", name)
        elif verbs and places == ["by"] and not verbs[0].endswith(("ing", "s")):
            self.graph.triplets.add((name, lemma(verbs[0]), self.nearest))
        elif verbs or places:
            # A past participle, "with" and "that" describe the noun before them; all else, the subject.
            near = kinds[0] == "clause" or (verbs[0].endswith("ed") if verbs else places == ["with"])
            near = near and self.link[0][0] not in ("while", "as") and kinds[0] != "auxiliary"
            self.relate([self.nearest] if near else list(self.subjects), " ".join([*map(lemma, verbs), *places]), name)
        self.has_verb |= bool(verbs)
        self.nearest, self.link = name, []


def parse(words: Sequence[str]) -> Graph:
    graph = Graph()
    clause, chunks = _Clause(graph), list(_chunks(_tagged(words), graph))
    for at, (word, kind) in enumerate(chunks):
        if kind == "noun":
            clause.noun(word, acts=any(after in ("verb", "auxiliary") for _, after in chunks[at + 1 : at + 2]))
        elif kind != "adjective":
            clause.link.append((word, kind))
            if kind == "verb" and "noun" not in [after for _, after in chunks[at + 1 : at + 2]]:
                graph.actions.update((subject, participle(lemma(word))) for subject in clause.subjects)
        elif clause.link and clause.link[-1][1] == "auxiliary" and word not in NUMBERS:
            graph.attributes.update((subject, word) for subject in clause.subjects)
    return graph

"""The part of speech of each word of an English caption, from a dictionary and the neighbouring words."""

from collections.abc import Sequence
from typing import Literal

from uncap.models.text.english import (
    AUXILIARIES,
    COLOURS,
    DETERMINERS,
    FUNCTION_WORDS,
    NUMBERS,
    PREPOSITIONS,
    PRONOUNS,
    is_participle,
    lemmas,
    singular,
    word_set,
)

Tag = Literal["noun", "adjective", "verb", "preposition", "determiner", "auxiliary", "and", "clause", "owner", "other"]

_CLAUSES = word_set("that which who while as when where whilst")
_NOUNS_IN_ING = word_set("building ceiling clothing railing awning painting siding frosting icing writing lettering")
_MATERIALS = word_set("brick glass metal wood stone plastic steel concrete leather wire cement iron rubber dirt straw")
_IRREGULAR = word_set("worn held hung made built shown drawn seen set sat lit stuck written thrown flown laid ridden")
_OPENING: tuple[Tag | None, ...] = (None, "determiner", "adjective", "preposition", "owner", "verb")


def _closed_class(word: str, before: Tag | None) -> Tag | None:
    if word == "'s":
        return "owner"
    if word in NUMBERS or word.isdecimal() or word in COLOURS:
        return "adjective"
    if word in ("and", "or"):
        return "and"
    if word in _CLAUSES and before is not None:
        return "clause"
    if word in ("has", "have", "having"):
        return "verb"
    classes: list[tuple[frozenset[str], Tag]] = [
        (DETERMINERS, "determiner"),
        (PREPOSITIONS, "preposition"),
        (AUXILIARIES, "auxiliary"),
        (PRONOUNS | FUNCTION_WORDS, "other"),
    ]
    return next((tag for words, tag in classes if word in words), None)


def _acts(words: Sequence[str], at: int, tags: Sequence[Tag]) -> bool:
    """Whether a word that follows a noun, and could be one, is that noun's verb."""
    word, after = words[at], words[at + 1] if at + 1 < len(words) else ""
    if after in DETERMINERS - {"'s"} or after in NUMBERS:
        return True
    if "verb" in tags or "auxiliary" in tags or after in AUXILIARIES or after == "of" or is_participle(after):
        return False
    if singular(words[at - 1]) != words[at - 1]:
        return not word.endswith("s")
    return word.endswith("s") and (words[0] in ("a", "an", "one") or (bool(after) and at < 4))


def _open_class(words: Sequence[str], at: int, tags: Sequence[Tag]) -> Tag:
    word, before, rest = words[at], tags[-1] if tags else None, [*words[at + 1 : at + 3], "", ""]
    possible = lemmas(word)
    goes_on = bool(rest[0]) and rest[0] not in FUNCTION_WORDS and not rest[0].endswith("ing")
    if word in _NOUNS_IN_ING and rest[0] not in DETERMINERS:
        return "noun"
    if "VERB" in possible and (is_participle(word) or (word in _IRREGULAR and before in ("noun", "auxiliary"))):
        if before in _OPENING and goes_on:
            return "adjective"
        return "noun" if before in ("determiner", "adjective") else "verb"
    if before != "noun" and goes_on and (word in _MATERIALS or "ADJ" in possible):
        return "adjective"
    if "ADJ" in possible and ("NOUN" not in possible or before == "auxiliary"):
        return "noun" if before == "determiner" and rest[0] != "and" else "adjective"
    if "VERB" in possible:
        if before == "noun" and (("NOUN" not in possible and rest[0]) or _acts(words, at, tags)):
            return "verb"
        follows_pronoun = at > 0 and words[at - 1] in PRONOUNS
        if before == "clause" or follows_pronoun or (before == "and" and rest[0] in DETERMINERS):
            return "verb"
        if at and words[at - 1] == "to" and "verb" in tags and rest[0] in DETERMINERS:
            return "verb"
    return "other" if set(possible) == {"ADV"} else "noun"


def tag(words: Sequence[str]) -> list[Tag]:
    tags: list[Tag] = []
    for at, word in enumerate(words):
        tags.append(_closed_class(word, tags[-1] if tags else None) or _open_class(words, at, tags))
    return tags

"""English word classes and singulars, from a dictionary and from how the corpus uses each word.

The dictionary (LemmInflect) says what a word can be. Where that is several things, as for "swing" or "light",
the words beside it in the corpus vote.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

Kind = Literal["object", "attribute", "relation"]


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = word_set(
    "a an the his her its their my our your some several many each every another both this these those no 's"
)
NUMBERS = word_set("one two three four five six seven eight nine ten eleven twelve")
PREPOSITIONS = word_set(
    "in on at of with by for from to into onto over under through across along around behind beside near "
    "between against among above below beneath inside outside past toward towards underneath atop during "
    "without within off up down out next alongside upon about after before like amongst beyond"
)
AUXILIARIES = word_set("is are was were be been being has have had having do does did will would can't could may might")
PRONOUNS = word_set("he she it they we i you who him them us me that which himself herself itself themselves")
FUNCTION_WORDS = (
    DETERMINERS
    | PREPOSITIONS
    | AUXILIARIES
    | PRONOUNS
    | word_set(
        "and or but while as if so than then when where what how whilst whose there here not very too also just "
        "only all any other others something someone somebody anything nothing together away each few lot lots"
    )
)
COLOURS = word_set("black white red blue green yellow brown pink purple orange grey gray tan beige golden silver")
# Nouns that name no thing in the picture.
_PLACEHOLDERS = word_set(
    "front top side middle back background foreground distance edge end left right center centre view picture "
    "photo photograph image shot closeup close-up group couple pair bunch piece kind type sort variety number "
    "way time day part set air midair mid-air half area"
)
_SINGULARS = {"people": "person", "leaves": "leaf", "lives": "life", "bases": "base", "shelves": "shelf"} | {
    word: word
    for word in word_set(
        "glasses sunglasses shorts pants jeans trunks goggles clothes scissors woods stairs overalls graffiti"
    )
}


@lru_cache(maxsize=200_000)
def lemmas(word: str) -> dict[str, tuple[str, ...]]:
    import lemminflect

    if known := lemminflect.getAllLemmas(word):
        return known
    if word.endswith("ly"):
        return {"ADV": (word,)}
    if word.endswith(("less", "ican", "sian", "nese")):
        return {"ADJ": (word,)}
    if word.endswith(("ing", "ed")) and len(word) > 5:
        return {"ADJ" if "-" in word else "VERB": (word,)}
    plural = len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is", "'s"))
    if plural and word.endswith(("ches", "shes", "sses", "xes")):
        return {"NOUN": (word[:-2],)}
    return {"NOUN": (word[:-1] if plural else word,)}


@lru_cache(maxsize=200_000)
def is_known(word: str) -> bool:
    import lemminflect

    return word in FUNCTION_WORDS or word in NUMBERS or bool(lemminflect.getAllLemmas(word))


def singular(word: str) -> str:
    if word in FUNCTION_WORDS:
        return word
    return _SINGULARS.get(word) or lemmas(word).get("NOUN", (word,))[0]


def is_participle(word: str) -> bool:
    return word.endswith(("ing", "ed")) and word not in lemmas(word).get("VERB", (word,))[:1]


def _opens_phrase(word: str) -> bool:
    """Whether a noun can follow this word more easily than a verb can."""
    return word in DETERMINERS or word in NUMBERS or word in COLOURS or set(lemmas(word)) == {"ADJ"}


def _vote(earlier: str, before: str, word: str, after: str) -> str | None:
    """What the neighbours of one use of a word say that it is, where they are clear."""
    closes = not after or (after in FUNCTION_WORDS and after not in ("and", "or")) or is_participle(after)
    if _opens_phrase(before) or (before in PREPOSITIONS and before != "to" and after not in DETERMINERS):
        return "NOUN" if closes else "modifier"
    if after in DETERMINERS - {"'s"} or before in AUXILIARIES | PRONOUNS or before in ("to", "while"):
        return "VERB"
    if before and before not in FUNCTION_WORDS:
        plural_before = singular(before) != before
        agrees = earlier in ("a", "an", "one") if word.endswith("s") else plural_before
        if agrees or is_participle(word):
            return "VERB"
    return None


def _usual_kind(word: str, votes: Counter[str | None]) -> Kind | None:
    possible = lemmas(word)
    if word in COLOURS:
        return "attribute"
    as_noun = votes["NOUN"] + (0 if "ADJ" in possible or is_participle(word) else votes["modifier"])
    term_scores: dict[Kind, float] = {}
    if "NOUN" in possible:
        term_scores["object"] = 2 * as_noun + (0 if is_participle(word) else 0.3)
    elif set(possible) == {"VERB"}:  # The dictionary has gaps: it knows "log" and "bar" as verbs only.
        term_scores["object"] = votes["NOUN"] - 1
    if "ADJ" in possible:
        term_scores["attribute"] = votes["modifier"] + votes["VERB"] * ("VERB" not in possible) + 0.2
    if "VERB" in possible:
        term_scores["relation"] = votes["VERB"] + 0.1
    return max(term_scores, key=lambda kind: term_scores[kind], default=None)


def _is_content(word: str) -> bool:
    return len(word) > 1 and word[0].isalpha() and word not in FUNCTION_WORDS and singular(word) not in _PLACEHOLDERS


def word_kinds(sentences: Sequence[Sequence[str]]) -> dict[str, Kind]:
    """The usual kind of each content word: nouns are objects, adjectives attributes, and verbs relations."""
    votes: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    for words in sentences[:: len(sentences) // 100_000 + 1]:
        padded = ["", "", *words, ""]
        for earlier, before, word, after in zip(padded, padded[1:], padded[2:], padded[3:], strict=False):
            if word not in FUNCTION_WORDS:
                votes[word][_vote(earlier, before, word, after)] += 1
    kinds: dict[str, Kind] = {}
    for word, cast in votes.items():
        if word in NUMBERS:
            kinds[word] = "attribute"
        elif _is_content(word) and (kind := _usual_kind(word, cast)):
            kinds[word] = kind
    return kinds


def lone_kind(phrase: str) -> Kind | None:
    """The likeliest kind of a word or phrase out of context, as in a dictionary."""
    word = phrase.rpartition(" ")[2]
    if phrase.startswith("to "):
        return "relation"
    if word in COLOURS or word in NUMBERS:
        return "attribute"
    if not _is_content(word):
        return None
    possible = lemmas(word)
    if "ADJ" in possible and not word.endswith("s"):
        return "attribute"
    if "NOUN" in possible and not is_participle(word):
        return "object"
    return "relation" if "VERB" in possible else None


def english_share(counts: Counter[str]) -> float:
    """The share of the running text, over its most frequent words, that the dictionary knows."""
    frequent = counts.most_common(300)
    known = sum(count for word, count in frequent if is_known(word))
    return known / sum(count for _, count in frequent)


@lru_cache(maxsize=200_000)
def participle(verb: str) -> str:
    """Of a verb in its plain form: "run" -> "running"."""
    from lemminflect import getInflection

    return str(next(iter(getInflection(verb, "VBG", inflect_oov=False)), verb))

"""Bilingual dictionaries: CC-CEDICT, MUSE, and any two columns of which one is English."""

import re
from collections import defaultdict
from collections.abc import Iterator

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.text.cleaning import plain
from uncap.models.text.english import is_known
from uncap.models.text.foreign import Dictionary
from uncap.models.text.words import join, split
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.tables import delimiter_of, rows_of
from uncap.pipelines.formats.text import read_text

_CEDICT = re.compile(r"(\S+) (\S+) \[([^\]]*)\] /(.*)/")
_REMARK = re.compile(r"\([^()]*\)")
_GRAMMAR = re.compile(r"classifier|particle|indicating|expressing")
_GLOSS = re.compile(r"(?!surname|variant|see |abbr)[a-z' -]+")


def _cedict(entries: list[re.Match[str]]) -> Iterator[tuple[str, str]]:
    """A word's reading with the most senses comes first, as the likeliest; proper names are left out."""
    for entry in sorted(entries, key=lambda entry: -entry[4].count("/")):
        if entry[3][:1].isupper():
            continue
        for gloss in re.split("[/;]", _REMARK.sub("", entry[4])):
            # Grammar is described and not translated; any English word of grammar can stand for it.
            gloss = "the" if _GRAMMAR.search(gloss) else re.sub(r"^(?:an?|the) ", "", gloss.strip())
            if _GLOSS.fullmatch(gloss) and gloss.count(" ") < 3:
                yield from ((word, gloss) for word in (entry[2], entry[1]))


def _columns(lines: list[str], file: Location) -> Iterator[tuple[str, str]]:
    delimiter = delimiter_of(text := "\n".join(lines)) or " "
    rows = [[cell for cell in row if cell.strip()] for row in rows_of(text, delimiter)]
    # Further columns are remarks; but between spaces, a third cell is part of a phrase with no telling whose.
    rows = [row[:2] for row in rows if len(row) == 2 or (len(row) > 2 and delimiter != " ")]
    if 2 * len(rows) <= len(lines):
        raise InputError(f"{file} is no dictionary. Give CC-CEDICT, or a word, a tab and its English on each line.")
    sample = rows[:: len(rows) // 500 + 1]
    known = [sum(all(map(is_known, row[side].lower().split())) for row in sample) for side in (0, 1)]
    if known[0] == known[1]:
        raise InputError(f"neither column of {file} is more English than the other. Pair each word with its English.")
    english = int(known[1] > known[0])
    return ((row[1 - english], " ".join(split(plain(row[english])))) for row in rows)


def read_dictionary(file: Location, limits: Limits) -> Dictionary:
    lines = [line.strip() for line in read_text(file, limits).split("\n") if line.strip() and line[0] != "#"]
    entries = [entry for line in lines if (entry := _CEDICT.fullmatch(line))]
    senses: defaultdict[str, list[str]] = defaultdict(list)
    for word, english in _cedict(entries) if 2 * len(entries) > len(lines) else _columns(lines, file):
        if english:
            senses[join(split(plain(word)))].append(english)
    # MUSE pairs many a word with itself, which says something only if nothing else is known of it.
    return {
        word: kept
        for word, found in senses.items()
        if (kept := list(dict.fromkeys([s for s in found if s != word] + [s for s in found if is_known(s)])))
    }

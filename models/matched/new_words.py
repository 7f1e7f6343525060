"""Words that only reviewed captions have, such as a new brand. The captioner cannot write them, so they are put in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.word_kinds import Kind
from uncap.models.text.concordance import EDGE
from uncap.models.text.words import is_unspaced, located, split
from uncap.models.wording.steering import Candidates

_LONGEST_NAME = 4


class _Use(NamedTuple):
    """A run of new words as a caption spells it, and the words on either side."""

    before: str
    spelled: str
    after: str


def _uses(caption: str, lexicon: Lexicon) -> Iterator[_Use]:
    words = [(EDGE, 0, 0), *located(caption), (EDGE, 0, 0)]
    for known, run in groupby(range(1, len(words) - 1), lambda place: words[place][0] in lexicon.numbers):
        first, last = (places := list(run))[0], places[-1]
        if not known:
            yield _Use(words[first - 1][0], caption[words[first][1] : words[last][2]], words[last + 1][0])


class NewWords:
    def __init__(self, captions: Iterable[str], lexicon: Lexicon) -> None:
        self._lexicon, self._uses = lexicon, dict[str, list[_Use]]()
        for use, _ in Counter(use for caption in captions for use in _uses(caption, lexicon)).most_common():
            self._uses.setdefault(split(use.spelled)[0], []).append(use)

    def put_in(self, candidates: Candidates, supported: Iterable[str]) -> Candidates:
        """Further candidates, each with one run of the supported words where a reviewed caption had it."""
        words = dict.fromkeys(supported)
        uses = [use for word in words for use in self._uses.get(word, ()) if self._is_within(use, words)]
        return [(new, score) for text, score in candidates for use in uses for new in self._with(text, use)]

    @staticmethod
    def _is_within(use: _Use, words: Container[str]) -> bool:
        return all(word in words for word in split(use.spelled))

    def _with(self, text: str, use: _Use) -> Iterator[str]:
        """Between the same words. It replaces a word, a name, or nothing."""
        found = located(text)
        words = [EDGE, *(word for word, _, _ in found), EDGE]
        kinds, space = self._lexicon.kinds_in(words), " " * (not is_unspaced(use.spelled))
        for start in (place + 1 for place, word in enumerate(words[:-1]) if word == use.before):
            for stop in range(start, min(start + _LONGEST_NAME + 1, len(words))):
                is_name = all(kind in (Kind.NAME, Kind.OPENING_NAME) for kind in kinds[start:stop])
                if words[stop] != use.after or not (is_name or stop - start == 1):
                    continue
                if stop > start:
                    yield text[: found[start - 1][1]] + use.spelled + text[found[stop - 2][2] :]
                elif stop <= len(found):
                    yield text[: found[start - 1][1]] + use.spelled + space + text[found[start - 1][1] :]
                elif found:
                    yield text[: found[-1][2]] + space + use.spelled + text[found[-1][2] :]

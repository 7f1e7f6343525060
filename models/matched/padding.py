"""A caption that was asked to be long is not padded out: where the picture gives no more to say, it stays shorter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from uncap.models.drafting.drafter import Retrieved
from uncap.models.matched.drafting import MatchedDrafter
from uncap.models.matched.support import Support
from uncap.models.text.words import is_unspaced, split
from uncap.models.wording.request import Request
from uncap.models.wording.steering import Candidates

_SELDOM_REPEATED = 0.025


@dataclass(frozen=True)
class UnpaddedDrafter(MatchedDrafter):
    def _proposed(self, batch: Retrieved, request: Request) -> list[Candidates]:
        propose = super()._proposed
        return self._unpadded(lambda asked: propose(batch, asked), request)

    def _written(self, batch: Retrieved, request: Request, supports: Sequence[Support]) -> list[Candidates]:
        write = super()._written
        return self._unpadded(lambda asked: write(batch, asked, supports), request)

    def _unpadded(self, write: Callable[[Request], list[Candidates]], request: Request) -> list[Candidates]:
        """An image whose candidates are all padded gets those of the next length down, from the same sentences."""
        found, length = write(request), request.options["length"]
        if length not in ("long", "medium") or not self.captioner:
            return found
        sound = [[one for one in some if not self._is_padded(one[0])] for some in found]
        if all(kept or not some for kept, some in zip(sound, found, strict=True)):
            return sound
        shorter = replace(request, options=request.options | {"length": "medium" if length == "long" else None})
        others = self._unpadded(write, shorter)
        return [kept or (some and (other or some)) for kept, other, some in zip(sound, others, found, strict=True)]

    def _is_padded(self, text: str) -> bool:
        """Whether it has a word again that the corpus seldom has twice, or two in a row that the corpus never has."""
        words, lexicon = split(text), self.support.lexicon
        twice = {word for place, word in enumerate(words) if word in words[:place] and not is_unspaced(word)}
        chances = lexicon.repeats[[lexicon.numbers[word] for word in twice if word in lexicon.numbers]].exp()
        return bool((chances < _SELDOM_REPEATED).any()) or self.steering.has_unknown_pair(words)

"""A text's first sentence, which may be its only one. It never leans on an earlier one, as "It is cut slim" does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from scipy import sparse
from torch import Tensor

from uncap.models.core.counts import table
from uncap.models.drafting.corrections import Corrections
from uncap.models.drafting.drafter import Draft, Retrieved, Word
from uncap.models.matched.drafting import UNSUPPORTED
from uncap.models.matched.padding import UnpaddedDrafter
from uncap.models.matched.paragraphs.order import Form, Order
from uncap.models.matched.paragraphs.statements import Statement
from uncap.models.matched.support import Support
from uncap.models.matching.base import ImageFeatures
from uncap.models.matching.datastore import EXCLUDED
from uncap.models.vision.base import Features
from uncap.models.wording.request import ImageFacts, Request
from uncap.models.wording.steering import Candidates

_TEMPERATURE, _EDGE, _TELLING_LIFT = 2.0, 0.002, 0.5


def some_of(features: Features, places: Sequence[int]) -> Features:
    return {role: part[torch.tensor(places)] for role, part in features.items()}


@dataclass(frozen=True)
class OpeningDrafter(UnpaddedDrafter):
    """It also keeps corrected paragraphs and corrected sentences apart. Like images learn from both."""

    order: Order | None

    @torch.inference_mode()
    def __call__(self, features: Features, request: Request, known: Sequence[ImageFacts]) -> list[Draft]:
        return self._opened(features, request, known)

    def _form(self, style: int) -> Form:
        return self.order.forms[style] if self.order else Form()

    def _is_paragraph(self, length: str | None, style: int) -> bool:
        return length == "paragraph" if length else self._form(style).is_default

    def _read(self, text: str) -> Statement:
        return Statement.of(text, self.support.lexicon)

    def _opened(
        self, features: Features, request: Request, known: Sequence[ImageFacts], retry: bool = True
    ) -> list[Draft]:
        """If all of an image's candidates lean, it is written again without the words by which they do."""
        order, form = self.order, self._form(self.steering.style(request))
        if not (order and form.share) or request.options["tags"]:
            return super().__call__(features, request, known)
        # Twice, since a sentence of another length is a better guide than one that leans.
        bias = 2 * EXCLUDED * order.leaning + form.is_default * order.towards(0)
        drafts = super().__call__(features, request, [about._replace(bias=bias) for about in known])
        for place, (draft, about) in enumerate(zip(drafts, known, strict=True)):
            stated = {word for fact in about.facts for word in self._read(fact.value).words}
            cues = {
                text: [cue for cue in order.leans_by(self._read(text)) if stated.isdisjoint(cue.split())]
                for text, _ in draft.candidates
            }
            kept = [(text, score) for text, score in draft.candidates if not cues[text]]
            if draft.final is not None or kept[:1] == draft.candidates[:1]:
                drafts[place] = draft._replace(candidates=kept)
            elif kept:
                [support] = self._supports(some_of(features, [place]), request, [about], bias[None])
                drafts[place] = draft._replace(candidates=kept, words=self._words_of(kept[0][0], support, request))
            elif retry:
                blocked = (*request.decoding.blocked, *sorted({cue for some in cues.values() for cue in some}))
                stricter = replace(request, decoding=request.decoding.model_copy(update={"blocked": blocked}))
                [drafts[place]] = self._opened(some_of(features, [place]), stricter, [about], False)
            else:
                drafts[place] = draft._replace(candidates=[], words=[], declined=UNSUPPORTED)
        return drafts

    def _supports(
        self, features: Features, request: Request, known: Sequence[ImageFacts], bias: Tensor | None = None
    ) -> list[Support]:
        steered = known if bias is None else [a._replace(bias=row) for a, row in zip(known, bias, strict=True)]
        seen = ImageFeatures(features, None, self.steering.bias(request, steered))
        return self._supports_of(seen, request, known)

    def _reviewed(self, request: Request) -> Corrections | None:
        """A corrected title tells little of what else there is to say, so a paragraph heeds only its own kind."""
        return self._corrected.get(True) if request.options["length"] == "paragraph" else self.corrections

    def _written(self, batch: Retrieved, request: Request, supports: Sequence[Support]) -> list[Candidates]:
        """A word that is usual at this place in a text has much support there, which says nothing of the picture."""
        if self._form(self.steering.style(request)).share and batch.own.bias is not None:
            usual = torch.from_numpy((batch.own.bias / _TEMPERATURE).softmax(dim=1).numpy() @ self._holders)
            lifts = self.support.shares(self.support.nearest(batch.own))[0].logit(_EDGE) - usual.logit(_EDGE)
            supports = [
                replace(one, telling=one.telling & ((lift >= _TELLING_LIFT) | (one.chances == 1) | one.taught))
                if not request.options["guess"]
                else one
                for one, lift in zip(supports, lifts, strict=True)
            ]
        return super()._written(batch, request, supports)

    @cached_property
    def _holders(self) -> sparse.csr_array:
        return table(self.support.lexicon.bags, len(self.support.lexicon))

    def _words_of(self, text: str, support: Support, request: Request) -> list[Word]:
        return self._words(Draft([(text, 0.0)], [], (0.0, 0.0), [], None), support, request)

    @cached_property
    def _corrected(self) -> dict[bool, Corrections]:
        """By whether they are of paragraphs. That a picture has no usable caption holds for both kinds."""
        if not (every := self.corrections):
            return {}
        kinds = [self._is_paragraph(one.length, one.style) if one.text else None for one in every.captions]
        rows = {kind: [row for row, its in enumerate(kinds) if its in (kind, None)] for kind in (False, True)}
        return {
            kind: replace(every, captions=[every.captions[row] for row in some], embeddings=every.embeddings[some])
            for kind, some in rows.items()
            if some
        }

    def _retrieved(self, features: Features, request: Request, known: Sequence[ImageFacts]) -> Retrieved:
        batch, style = super()._retrieved(features, request, known), self.steering.style(request)
        own = self._corrected.get(request.options["length"] == "paragraph")
        return batch._replace(finals=own.final(batch.own, known, style) if own else [None for _ in known])

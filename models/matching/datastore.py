"""The datastore: sentences of the corpus, which stand in for an image's references wherever they fit it best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from uncap.models.core.config import Config
from uncap.models.core.ragged import Ragged
from uncap.models.core.saved import Saved
from uncap.models.matching.base import ImageFeatures, Matcher, MatchingInputs
from uncap.models.text.hashes import text_hash

if TYPE_CHECKING:
    from uncap.models.detected.grounding import Grounding

EXCLUDED = -1000.0
"""The bias of a sentence that counts for nothing, unless all have it."""


class RerankingConfig(Config):
    sentences: int = Field(default=0, ge=0)
    """The most corpus sentences that the bundle keeps, word for word, to guide and rerank beams with; 0 keeps none."""
    neighbours: int = Field(default=50, ge=1)
    """How many of them are retrieved for an image."""
    temperature: float | None = Field(default=None, gt=0)
    """Those are weighted by the softmax of their fit over this; null weights them alike."""
    guidance: float = Field(default=0.7, ge=0)
    """In the search, a token gains this times the log of how much more those use it than the corpus does."""
    shortlist: int | None = Field(default=None, ge=16)
    """The search chooses among this many tokens, which those use most; null allows all, and is slower."""
    weight: float = Field(default=3.0, ge=0)
    """How much a beam's CIDEr against those adds to its score."""
    discount: float = Field(default=0.0, ge=0)
    """In that CIDEr, each phrase counts as if this many fewer of those held it, in a corpus of 1,000 or more."""
    agreement: float = Field(default=0.0, ge=0)
    """With --guess, a beam gains this times its CIDEr against those while it is being written."""
    repetition: float = Field(default=0.0, ge=0)
    """With --guess, how far a beam is held to how seldom the corpus repeats a word; 0 also allows made-up words."""
    unsupported: float = Field(default=0.0, ge=0)
    """How much a beam loses for each word that none of those holds. One that a tenth of them hold costs nothing."""
    hub_weight: float = Field(default=0.5, ge=0)
    """A sentence is marked down by this share of its hubness, or a few would fit every image."""
    expansion: float = Field(default=0.0, ge=0)
    """The most weight of each very like training image that an image is blended with; 0 keeps none in the bundle."""
    expansion_if_shared: bool = False
    """Whether that weight falls, as far as 0, where like images differ in what the sentences say of them."""
    caution: float = Field(default=0.0, ge=-0.3, le=0.3)
    """Added to the support that the field asks of a word. Under 0, captions say more, down to a support of 0.35."""


class Neighbours(NamedTuple):
    """sentences, weights: (images, k), best first; an image's weights add up to 1. familiarity: (images,)."""

    sentences: Tensor
    weights: Tensor
    familiarity: Tensor


@dataclass(frozen=True)
class SentenceDatastore:
    """sentences: the matcher's, as text; or none, where the user wants no text kept. by: the matcher's name.
    styles: for each sentence, the place of its style among `style_names`, if there are any.
    terms: sentence -> the terms that it names, for a pairing that asks for them.
    """

    sentences: Sequence[str]
    by: str
    matcher: Matcher
    style_names: Sequence[str] = ()
    styles: Tensor | None = None
    terms: Ragged | None = None

    @classmethod
    def of(cls, kind: type[Matcher], inputs: MatchingInputs, limit: int, with_terms: bool = False) -> SentenceDatastore:
        """Keeps a sample of the sentences that the matcher can judge: those of the lowest hashes."""
        usable = kind.usable(inputs).nonzero()[:, 0]
        hashes = torch.tensor([text_hash(inputs.corpus.sentences[number].lower()) for number in usable.tolist()])
        kept = usable[hashes.argsort(stable=True)[:limit]].sort().values
        sentences = [inputs.corpus.sentences[number] for number in kept.tolist()]
        styles = torch.tensor(inputs.corpus.styles)[kept] if inputs.corpus.style_names else None
        terms = inputs.terms.mentions.take(kept) if inputs.terms and with_terms else None
        return cls(sentences, inputs.config.by, kind.of(inputs, kept), inputs.corpus.style_names, styles, terms)

    def saved(self) -> Saved:
        document = {"matcher": self.by, "sentences": list(self.sentences), "styles": list(self.style_names)}
        tensors = self.matcher.tensors() | ({} if self.styles is None else {"styles": self.styles})
        return Saved(document, tensors | ({} if self.terms is None else self.terms.tensors("terms")))

    @classmethod
    def restored(cls, kind: type[Matcher], saved: Saved, grounding: Grounding | None) -> SentenceDatastore:
        by = saved.document["matcher"]
        matcher, names = kind.from_tensors(saved.tensors, grounding), saved.document.get("styles", ())
        terms = Ragged.from_tensors(saved.tensors, "terms") if "terms.values" in saved.tensors else None
        return cls(saved.document["sentences"], by, matcher, names, saved.tensors.get("styles"), terms)

    def __len__(self) -> int:
        return len(self.sentences)

    def neighbours(self, seen: ImageFeatures, config: RerankingConfig) -> Neighbours:
        """Where they are weighted alike, a small datastore gives fewer."""
        most = len(self.matcher) if config.temperature else 1 + len(self.matcher) // 20
        fit = seen.fit(self.matcher)
        merit = fit - config.hub_weight * self.matcher.hubness
        best = (merit if seen.bias is None else merit + seen.bias).topk(min(config.neighbours, most), dim=1)
        logits = best.values / (config.temperature or torch.inf)
        weights = logits.masked_fill(best.values < best.values[:, :1] + EXCLUDED / 2, -torch.inf).softmax(dim=1)
        return Neighbours(best.indices, weights, self.matcher.familiarity(seen, fit))

"""What a sweep judges its trials by."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import mean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uncap.models.bundle import Bundle, Caption
from uncap.models.core.ragged import Ragged
from uncap.models.drafting.corrections import Corrections
from uncap.models.matchers import matcher_called
from uncap.models.matching.base import ImageFeatures, MatchingInputs
from uncap.models.matching.datastore import RerankingConfig, SentenceDatastore
from uncap.models.metrics.cider import Cider
from uncap.models.metrics.truth import truth_scores, verdicts
from uncap.models.text.vocabulary import PAD, Vocabulary
from uncap.models.text.words import split
from uncap.models.vision.base import Features, stacked
from uncap.models.wording.request import Request
from uncap.tune.folds import folds_of

_BY_TERMS = RerankingConfig(neighbours=10)
# An encoder's nearest ten agree more than people do, and would reward a model for trusting it too far.
_BY_EMBEDDINGS = RerankingConfig(neighbours=40, hub_weight=0.75)


class Wording(NamedTuple):
    """The options that a caption is asked for with."""

    style: str | None = None
    length: str | None = None


@dataclass(frozen=True)
class Judge:
    """The mean CIDEr of captions of held-out images.

    texts: each image's references. references: the same as (sentences, length) tokens.
    guess: whether it judges the captions of --guess, and not those that hold supported words only.
    folds: what the model is taught, and then the wording of each image that it captions. They take the images in order.
    """

    images: Sequence[Features]
    texts: Sequence[Sequence[str]]
    references: Sequence[Tensor]
    vocabulary: Vocabulary
    guess: bool = False
    folds: Sequence[tuple[Corrections | None, Sequence[Wording]]] = ()

    @classmethod
    def pair_free(cls, images: Sequence[Features], held_out: MatchingInputs) -> Judge:
        """An image's references are the held-out sentences that fit it best.

        A caption can only score by naming what the image shows, since that chose the sentences, and by putting
        it as the corpus does, since CIDEr counts runs of up to four words. No trial has seen them, so none can copy.
        """
        datastore = SentenceDatastore.of(matcher_called(held_out.config.by), held_out, len(held_out.corpus))
        grounding = held_out.terms.grounding if held_out.terms else None
        batches = (stacked([image]) for image in images)
        asked = _BY_EMBEDDINGS if held_out.embeddings else _BY_TERMS
        nearest = (datastore.neighbours(ImageFeatures(batch, grounding), asked).sentences[0] for batch in batches)
        return cls.with_references(images, [[datastore.sentences[n] for n in row.tolist()] for row in nearest])

    @classmethod
    def with_references(cls, images: Sequence[Features], references: Sequence[Sequence[str]]) -> Judge:
        words = [[split(text) for text in texts] for texts in references]
        vocabulary = Vocabulary.whole(list(chain.from_iterable(words)))
        tokens = [Ragged.of(map(vocabulary.encode, row)).padded(PAD)[0] for row in words]
        return cls(images, references, tokens, vocabulary)

    @classmethod
    def cross_validated(cls, corrections: Corrections, images: Mapping[int, Features], styles: Sequence[str]) -> Judge:
        """An image's references are its reviewed captions. `images` has those that may be judged, by their rows."""
        captions, names = corrections.captions, [*styles, None]
        folds = folds_of(corrections, set(range(len(captions))) - images.keys())
        judged = [rows for fold in folds for rows in fold.judged]
        references = [list(dict.fromkeys(captions[row].text for row in rows)) for rows in judged]
        wordings = [Wording(names[one.style], one.length or None) for one in captions]
        asked = [(fold.taught, [wordings[rows[0]] for rows in fold.judged]) for fold in folds]
        return replace(cls.with_references([images[rows[0]] for rows in judged], references), folds=asked)

    def captions(self, bundle: Bundle) -> list[str]:
        """Empty where the model declines. It is not told the images' names, and has no correction of them."""
        texts: list[str] = []
        for taught, wordings in self.folds or [(None, [Wording()] * len(self.images))]:
            model, found = replace(bundle, corrections=taught), dict[int, Caption]()
            for wording in dict.fromkeys(wordings):
                places = [place for place, own in enumerate(wordings, len(texts)) if own == wording]
                options: Any = {"guess": self.guess} | wording._asdict()
                request = Request.of(bundle.recipe.decoding, options)
                found |= dict(zip(places, model.caption([self.images[n] for n in places], request), strict=True))
            texts += [found[place].text for place in sorted(found)]
        return texts

    def __call__(self, captions: Sequence[str]) -> float:
        return mean(self.scores(captions))

    def words(self, captions: Sequence[str], language: str) -> tuple[float, float]:
        """How many content words a caption has, on average, that a reference has too; and that none has."""
        written = {str(number): caption for number, caption in enumerate(captions)}
        references = dict(zip(written, self.texts, strict=True))
        found = truth_scores(written, verdicts(written, references, language))
        return found["Right_words"], found["Wrong_words"]

    def scores(self, captions: Sequence[str]) -> list[float]:
        """Each image's. An empty caption has 0."""
        documents = torch.full(
            (len(self.references), *map(max, zip(*(r.shape for r in self.references), strict=True))), PAD
        )
        for document, references in zip(documents, self.references, strict=True):
            document[: references.shape[0], : references.shape[1]] = references
        cider = Cider.of(documents)
        written, _ = Ragged.of(self.vocabulary.encode(split(caption)) for caption in captions).padded(PAD)
        return [float(cider(*pair).mean()) for pair in zip(written, self.references, strict=True)]

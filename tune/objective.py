"""What a sweep judges its trials by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged
from uncap.models.matching.datastore import RerankingConfig
from uncap.models.metrics.cider import Cider
from uncap.models.text.corpus import Corpus
from uncap.models.text.terms import find_mentions
from uncap.models.text.vocabulary import PAD, Vocabulary
from uncap.models.text.words import split
from uncap.models.vision.regions import Regions
from uncap.pipelines.steps.ground import Grounded

_RETRIEVAL = RerankingConfig(neighbours=10)


def _vocabulary(sentences: Sequence[Sequence[str]]) -> Vocabulary:
    """Every word, so that a caption's unknown words match nothing."""
    counts = Counter(chain.from_iterable(sentences))
    return Vocabulary.most_frequent(counts, 1, len(counts))


@dataclass(frozen=True)
class Judge:
    """The mean CIDEr of captions of held-out images. references: for each image, (sentences, length) tokens."""

    images: Sequence[Regions]
    references: Sequence[Tensor]
    vocabulary: Vocabulary

    @classmethod
    def pair_free(cls, images: Sequence[Regions], held_out: Corpus, grounded: Grounded, nested: bool) -> Judge:
        """An image's references are the held-out sentences that fit it best.

        A caption can only score by naming what the image shows, since that chose the sentences, and by putting
        it as the corpus does, since CIDEr counts runs of up to four words.
        """
        vocabulary, grounding = _vocabulary(held_out.words), grounded.grounding
        tokens = Ragged.of(map(vocabulary.encode, held_out.words))
        datastore = grounded.datastore(tokens, find_mentions(held_out, grounding.terms, nested), len(held_out))
        term_scores = [grounding.term_scores(grounding.sight(Regions.stack([image])).logits) for image in images]
        nearest = datastore.neighbours(torch.cat(term_scores), _RETRIEVAL)
        return cls(images, [datastore.tokens.take(row).padded(PAD)[0] for row in nearest], vocabulary)

    @classmethod
    def with_references(cls, images: Sequence[Regions], references: Sequence[Sequence[str]]) -> Judge:
        words = [[split(text) for text in texts] for texts in references]
        vocabulary = _vocabulary(list(chain.from_iterable(words)))
        return cls(images, [Ragged.of(map(vocabulary.encode, row)).padded(PAD)[0] for row in words], vocabulary)

    def __call__(self, captions: Sequence[str]) -> float:
        documents = torch.full(
            (len(self.references), *map(max, zip(*(r.shape for r in self.references), strict=True))), PAD
        )
        for document, references in zip(documents, self.references, strict=True):
            document[: references.shape[0], : references.shape[1]] = references
        cider = Cider.of(documents)
        written, _ = Ragged.of(self.vocabulary.encode(split(caption)) for caption in captions).padded(PAD)
        return sum(float(cider(*pair).mean()) for pair in zip(written, self.references, strict=True)) / len(captions)

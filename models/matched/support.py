"""Word support: for one image, the chance that each word of the corpus is true of it.

One logistic function, the same for every corpus, weighs the evidence. It gives the chance that one of two or three
people would use the word, which is a cautious measure of its truth. benchmarks/support_weights.py fits the weights.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import even_sample
from uncap.models.drafting.corrections import Corrections
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.matcher import LOGIT_SCALE, EmbeddingMatcher
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.base import ImageFeatures
from uncap.models.text.words import split


class Evidence(NamedTuple):
    """Each is (images, words), or can be spread to that shape.

    share:     the logit of the weight of the image's best sentences that hold the word.
    sharp:     the same with nearly all the weight on the very best, which tells more of a name.
    along:     how far the image lies in the word's own direction.
    rate:      the logit of the share of all sentences that hold the word.
    spread:    the log of how much the field's images differ along that direction. A word on which they differ, such as
               a colour, is more often false than one that fits them all.
    """

    share: Tensor | float
    sharp: Tensor | float
    along: Tensor | float
    rate: Tensor | float
    spread: Tensor | float
    constant: Tensor | float = 1.0


WEIGHTS = Evidence(share=0.75, sharp=0.0, along=0.45, rate=0.31, spread=-0.75, constant=0.8)
NAME_WEIGHTS = Evidence(share=0.6, sharp=0.5, along=0.0, rate=0.0, spread=0.0, constant=0.7)
"""For names, numbers and denials."""
LEAST = {Kind.ORDINARY: 0.35, Kind.NAME: 0.58, Kind.OPENING_NAME: 0.58, Kind.NUMBER: 0.58, Kind.DENIAL: 0.92}
"""The support that a word needs, to be written. A field may raise it."""

_NEIGHBOURS, _HUB_WEIGHT, _TEMPERATURES = 250, 0.75, (2.0, 1.0)
_CEILING = 0.965  # However good the evidence, a few words turn out wrong.
_EDGE, _RARE_SPREAD = 0.002, 0.7
_FUNCTION_SHARE = 0.02
_TELLING_LIFT, _TELLING_ALONG, _TELLING_SUPPORT = 0.5, 0.3, 0.44
_CALIBRATION_IMAGES, _PLENTY, _STEEPNESS, _STRICTEST = 256, 0.508, 1.6, 0.64
_UNCALIBRATED = (
    0.05  # Without training images, hubs and directions are only roughly known, so words need this much more.
)
_FEWEST_REVIEWED = 20  # Fewer say more about their own pictures than about the sentences.
_MOST_REVIEWED, _NOTABLE_SHARE, _PRIOR, _MOST_SHIFT = 1000, 0.15, 8.0, 1.0


def _weighed(evidence: Evidence, weights: Evidence) -> Tensor:
    return torch.as_tensor(sum(weight * value for weight, value in zip(weights, evidence, strict=True) if weight))


@dataclass(frozen=True)
class Support:
    """One image's. The tensors are (words,), over the lexicon.

    allowed: what a caption may hold. sure: what also passes the field's own threshold, which may be higher.
    telling: what sets this image apart from the rest of the corpus.
    others:  the chances of words that the lexicon lacks, which come from facts and corrections.
    costs:   what a search loses by each word, as by one that an earlier sentence of a paragraph has.
    """

    lexicon: Lexicon
    chances: Tensor
    allowed: Tensor
    sure: Tensor
    telling: Tensor
    others: dict[str, float] = field(default_factory=dict)
    costs: Tensor | float = 0.0

    def chance(self, word: str) -> float:
        number = self.lexicon.numbers.get(word)
        return self.others.get(word, 0.0) if number is None else float(self.chances[number])

    def words(self, mask: Tensor) -> dict[str, float]:
        """With their chances."""
        numbers = mask.nonzero()[:, 0]
        return dict(zip([self.lexicon.words[n] for n in numbers.tolist()], self.chances[numbers].tolist(), strict=True))

    def sayable(self, mask: Tensor) -> set[str]:
        """These words, and those that the corpus lacks which have as much support as a name needs."""
        least = max(LEAST[Kind.NAME], self.lexicon.least)
        return {*self.words(mask), *(word for word, chance in self.others.items() if chance >= least)}

    def state(self, words: Iterable[str]) -> None:
        """These are known to be true."""
        for word in words:
            if (number := self.lexicon.numbers.get(word)) is None:
                self.others[word] = 1.0
            else:
                self.chances[number], self.allowed[number], self.sure[number] = 1.0, True, True


@dataclass(frozen=True)
class WordSupport:
    lexicon: Lexicon
    matcher: EmbeddingMatcher
    corrections: Corrections | None = None

    @cached_property
    def _directions(self) -> Tensor:
        return LOGIT_SCALE * self.matcher.basis @ self.lexicon.directions.float().T

    def shares(self, seen: ImageFeatures) -> list[Tensor]:
        """(images, words) at each temperature."""
        lexicon, merit = self.lexicon, seen.fit(self.matcher) - _HUB_WEIGHT * self.matcher.hubness
        best = (merit if seen.bias is None else merit + seen.bias).topk(min(_NEIGHBOURS, len(self.matcher)), dim=1)
        bags = lexicon.bags.take(best.indices.flatten())
        return [bags.weighted_counts((best.values / t).softmax(1), len(lexicon)).float() for t in _TEMPERATURES]

    def evidence(self, seen: ImageFeatures, shares: Sequence[Tensor]) -> Evidence:
        lexicon = self.lexicon
        rare, along = (0, len(lexicon) - len(lexicon.usual)), seen.embeddings @ self._directions - lexicon.usual
        return Evidence(
            share=shares[0].logit(_EDGE),
            sharp=shares[1].logit(_EDGE),
            along=functional.pad(along.clamp(-3, 4), rare),
            rate=lexicon.rates.logit(_EDGE / 4),
            spread=functional.pad(lexicon.spread, rare, value=_RARE_SPREAD).clamp(0.4, 2).log(),
        )

    def __call__(
        self, seen: ImageFeatures, like: Sequence[Sequence[tuple[str, float]]], caution: float = 0
    ) -> list[Support]:
        """`like` has, for each image, the reviewed captions of like images and their weights.

        caution: what is added to the field's own threshold.
        """
        lexicon, shares = self.lexicon, self.shares(seen)
        evidence, named = self.evidence(seen, shares), lexicon.kinds > Kind.FUNCTION
        logits = torch.where(named, _weighed(evidence, NAME_WEIGHTS), _weighed(evidence, WEIGHTS)) + self.shifts
        # "T-shirt" and "Tshirts" divide one share between them. The commoner may be written on the strength of both.
        variants, leaders = lexicon.variants
        pooled = shares[0].index_add(1, leaders, shares[0][:, variants]).logit(_EDGE)
        own = _CEILING * logits.sigmoid()
        chances, lent = own.clone(), _CEILING * (logits + WEIGHTS.share * (pooled - evidence.share)).sigmoid() - own
        others = [self._learn_from(*image) if image[0] else {} for image in zip(like, chances, lent, strict=True)]

        least = torch.tensor([LEAST.get(kind, LEAST[Kind.ORDINARY]) for kind in Kind])[lexicon.kinds]
        raised = torch.tensor(lexicon.least) if lexicon.least else self._raised(own)[:, None] + _UNCALIBRATED
        raised = raised + caution
        allowed = (chances + lent >= least) | (~lexicon.content & (shares[0] >= _FUNCTION_SHARE))
        sure = allowed & ((chances + lent >= raised + _UNCALIBRATED * (named & (not lexicon.least))) | ~lexicon.content)
        along = torch.as_tensor(evidence.along) >= _TELLING_ALONG
        along[:, len(lexicon.usual) :] = True
        stands_out = along & (evidence.share - lexicon.rates.logit(_EDGE) >= _TELLING_LIFT) & (own >= _TELLING_SUPPORT)
        telling = lexicon.content & (stands_out | (chances > own))
        return [Support(lexicon, *row) for row in zip(chances, allowed, sure, telling, others, strict=True)]

    def _learn_from(self, captions: Sequence[tuple[str, float]], chances: Tensor, lent: Tensor) -> dict[str, float]:
        """Moves one image's chances towards these reviewed captions. Gives those of words that the lexicon lacks."""
        numbers, others, left = self.lexicon.numbers, dict[str, float](), 1 - sum(weight for _, weight in captions)
        chances *= left
        lent *= left
        for text, weight in captions:
            for word in set(split(text)):
                if word in numbers:
                    chances[numbers[word]] += weight
                else:
                    others[word] = others.get(word, 0) + weight
        return others

    def _raised(self, chances: Tensor, together: bool = False) -> Tensor:
        """Where images support plenty of words, a caption can afford to keep to the surer ones.

        The threshold rises with the mean support of an image's best words, as many as a sentence has.
        """
        content = self.lexicon.content
        best = (chances * content).topk(max(1, round(float(self.lexicon.rates[content].sum())))).values
        plenty = best.mean() if together else best.mean(dim=1)
        return (LEAST[Kind.ORDINARY] + _STEEPNESS * (plenty - _PLENTY)).clamp(LEAST[Kind.ORDINARY], _STRICTEST)

    def calibrated(self, images: Tensor) -> Lexicon:
        """With the threshold of the field of these images. Without any, each image has to stand for its field."""
        sample = images[even_sample(len(images), _CALIBRATION_IMAGES)].float()
        chances = torch.stack([one.chances for one in self(ImageFeatures.embedded(sample), [()] * len(sample))])
        return replace(self.lexicon, least=float(self._raised(chances, together=True)))

    @cached_property
    def shifts(self) -> Tensor:
        """(words,), in logits: how far the reviewed captions show the sentences to be too sure, or not sure enough.

        Names and numbers get one shift, and ordinary words another.
        """
        lexicon, reviewed, shifts = self.lexicon, self.corrections, torch.zeros(len(self.lexicon))
        if (
            not reviewed
            or len(rows := reviewed.embeddings.any(dim=1).nonzero()[-_MOST_REVIEWED:, 0]) < _FEWEST_REVIEWED
        ):
            return shifts
        shares = torch.cat(
            [self.shares(ImageFeatures.embedded(reviewed.embeddings[some]))[0] for some in rows.split(64)]
        )
        held = torch.zeros_like(shares)
        for flags, row in zip(held, rows.tolist(), strict=True):
            flags[[lexicon.numbers[w] for w in split(reviewed.captions[row].text) if w in lexicon.numbers]] = 1
        for group in (lexicon.kinds == Kind.ORDINARY, lexicon.kinds > Kind.FUNCTION):
            expected = shares[notable := group & (shares >= _NOTABLE_SHARE)]
            # One Newton step of a logistic regression, with a prior that a few captions cannot outweigh.
            shift = (held[notable] - expected).sum() / ((expected * (1 - expected)).sum() + _PRIOR)
            shifts[group] = shift.clamp(-_MOST_SHIFT, _MOST_SHIFT)
        return shifts

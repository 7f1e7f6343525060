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
from uncap.models.matched.lessons import Lesson, Lessons
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.matcher import LOGIT_SCALE, EmbeddingMatcher
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.base import ImageFeatures
from uncap.models.matching.datastore import Neighbours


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
_CALIBRATION_IMAGES, _PLENTY, _STEEPNESS, _STRICTEST = 256, 0.508, 1.6, 0.66
_UNCALIBRATED = (
    0.05  # Without training images, hubs and directions are only roughly known, so words need this much more.
)
_TAUGHT, _REPLACED = 0.1, 0.3


def _weighed(evidence: Evidence, weights: Evidence) -> Tensor:
    return torch.as_tensor(sum(weight * value for weight, value in zip(weights, evidence, strict=True) if weight))


def _chances_of_new_words(lesson: Lesson | None) -> dict[str, float]:
    """They are weighed as names are."""
    shares = lesson.new_words() if lesson else {}
    logits = torch.tensor(list(shares.values())).logit(_EDGE)
    chances = _CEILING * _weighed(Evidence(logits, logits, 0, 0, 0), NAME_WEIGHTS).sigmoid()
    return dict(zip(shares, chances.tolist(), strict=True))


@dataclass(frozen=True)
class Support:
    """One image's. The tensors are (words,), over the lexicon.

    allowed: what a caption may hold. sure: what also passes the field's own threshold, which may be higher.
    telling: what sets this image apart from the rest of the corpus.
    others:  the chances of words that the lexicon lacks, which come from facts and corrections.
    costs:   what a search loses by each word, as by one that an earlier sentence of a paragraph has.
    lesson:  what pictures with known captions have taught of this one.
    """

    lexicon: Lexicon
    chances: Tensor
    allowed: Tensor
    sure: Tensor
    telling: Tensor
    others: dict[str, float] = field(default_factory=dict)
    costs: Tensor | float = 0.0
    lesson: Lesson | None = None

    def chance(self, word: str) -> float:
        number = self.lexicon.numbers.get(word)
        return self.others.get(word, 0.0) if number is None else float(self.chances[number])

    def words(self, mask: Tensor) -> dict[str, float]:
        """With their chances."""
        numbers = mask.nonzero()[:, 0]
        return dict(zip([self.lexicon.words[n] for n in numbers.tolist()], self.chances[numbers].tolist(), strict=True))

    @property
    def taught(self) -> Tensor:
        """The mask of the words that its lesson makes a good deal likelier."""
        return self.lesson.words >= _TAUGHT if self.lesson else torch.zeros_like(self.allowed)

    def new_words(self) -> list[str]:
        """Those that the corpus lacks which have as much support as a name needs."""
        least = max(LEAST[Kind.NAME], self.lexicon.least)
        return [word for word, chance in self.others.items() if chance >= least]

    def with_replaced_words(self) -> Support:
        """A new word is put in the place of one that it replaces, so a search must be free to write that one first."""
        if not (self.lesson and self.new_words()):
            return self
        replaced = self.lesson.words <= -_REPLACED
        return replace(self, allowed=self.allowed | replaced, sure=self.sure | replaced)

    def sayable(self, mask: Tensor) -> set[str]:
        """These words, and the new ones."""
        return {*self.words(mask), *self.new_words()}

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

    @cached_property
    def directions(self) -> Tensor:
        """(width, common words): an embedding times this is what each word adds to a sentence's fit."""
        return LOGIT_SCALE * self.matcher.basis @ self.lexicon.directions.float().T

    def nearest(self, seen: ImageFeatures) -> list[Neighbours]:
        """The best sentences, weighted at each temperature."""
        merit = seen.fit(self.matcher) - _HUB_WEIGHT * self.matcher.hubness
        best = (merit if seen.bias is None else merit + seen.bias).topk(min(_NEIGHBOURS, len(self.matcher)), dim=1)
        return [Neighbours(best.indices, (best.values / t).softmax(1), best.values[:, 0]) for t in _TEMPERATURES]

    def shares(self, nearest: Sequence[Neighbours]) -> list[Tensor]:
        """(images, words) at each temperature."""
        bags = self.lexicon.bags.take(nearest[0].sentences.flatten())
        return [bags.weighted_counts(near.weights, len(self.lexicon)).float() for near in nearest]

    def evidence(self, seen: ImageFeatures, shares: Sequence[Tensor]) -> Evidence:
        lexicon = self.lexicon
        rare, along = (0, len(lexicon) - len(lexicon.usual)), seen.embeddings @ self.directions - lexicon.usual
        return Evidence(
            share=shares[0].logit(_EDGE),
            sharp=shares[1].logit(_EDGE),
            along=functional.pad(along.clamp(-3, 4), rare),
            rate=lexicon.rates.logit(_EDGE / 4),
            spread=functional.pad(lexicon.spread, rare, value=_RARE_SPREAD).clamp(0.4, 2).log(),
        )

    def __call__(
        self, seen: ImageFeatures, lessons: Lessons | None = None, caution: float = 0, errors: Tensor | None = None
    ) -> list[Support]:
        """caution: what is added to the field's own threshold. errors: instead of those that the lessons predict."""
        lexicon, shares = self.lexicon, self.shares(nearest := self.nearest(seen))
        learned: Sequence[Lesson | None] = [None] * len(seen.visible)
        changes = torch.zeros_like(shares[0])
        if lessons:
            errors = lessons.errors(seen.embeddings) if errors is None else errors
            learned = found = lessons(errors, nearest[0], shares[0])
            changes = torch.stack([one.words for one in found])
            # Like pictures that were normal do not show that this one is, and no mistake is worse.
            changes = torch.where(lexicon.kinds == Kind.DENIAL, changes.clamp(max=0), changes)
            shares = [(some + changes).clamp(0, 1) for some in shares]
        evidence, named = self.evidence(seen, shares), lexicon.kinds > Kind.FUNCTION
        logits = torch.where(named, _weighed(evidence, NAME_WEIGHTS), _weighed(evidence, WEIGHTS))
        # "T-shirt" and "Tshirts" divide one share between them. The commoner may be written on the strength of both.
        variants, leaders = lexicon.variants
        pooled = shares[0].index_add(1, leaders, shares[0][:, variants]).logit(_EDGE)
        chances = _CEILING * logits.sigmoid()
        lent = _CEILING * (logits + WEIGHTS.share * (pooled - evidence.share)).sigmoid() - chances

        least = torch.tensor([LEAST.get(kind, LEAST[Kind.ORDINARY]) for kind in Kind])[lexicon.kinds]
        raised = torch.tensor(lexicon.least) if lexicon.least else self._raised(chances)[:, None] + _UNCALIBRATED
        raised = raised + caution + (lessons.caution if lessons else 0)
        if lessons:  # They may lower every chance, since one caption leaves out much that is true.
            least = least + min(lessons.caution, 0) * (lexicon.kinds == Kind.ORDINARY)
        allowed = (chances + lent >= least) | (~lexicon.content & (shares[0] >= _FUNCTION_SHARE))
        sure = allowed & ((chances + lent >= raised + _UNCALIBRATED * (named & (not lexicon.least))) | ~lexicon.content)
        along = torch.as_tensor(evidence.along) >= _TELLING_ALONG
        along[:, len(lexicon.usual) :] = True
        lifted = evidence.share - lexicon.rates.logit(_EDGE) >= _TELLING_LIFT
        telling = lexicon.content & (along | (changes >= _TAUGHT)) & lifted & (chances >= _TELLING_SUPPORT)
        images = zip(chances, allowed, sure, telling, map(_chances_of_new_words, learned), strict=True)
        return [replace(Support(lexicon, *row), lesson=lesson) for row, lesson in zip(images, learned, strict=True)]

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
        chances = torch.stack([one.chances for one in self(ImageFeatures.embedded(sample))])
        return replace(self.lexicon, least=float(self._raised(chances, together=True)))

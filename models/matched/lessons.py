"""What pictures with known captions teach: where the corpus's sentences mislead, word by word.

A *term* here is a word, or two words in a row. Its *share* for a picture is the weight of the picture's best sentences
that hold it. A kernel ridge regression predicts, from a picture's embedding, by how much each share is wrong. It never
hands on a caption. Leaving out one picture at a time shows how far the regression can be trusted.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from uncap.models.core.counts import table
from uncap.models.core.ragged import Ragged, even_sample
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.new_words import NewWords
from uncap.models.matched.word_kinds import affirmed
from uncap.models.matching.datastore import Neighbours
from uncap.models.text.words import split

Term = tuple[str, ...]

_MOST_TERMS, _LANDMARKS, _JUDGED, _PART = 8000, 1500, 1000, 500
_SHARPNESS = 3.0
_PENALTIES = (0.3, 1.0, 3.0, 10.0)
_UNLIKELY, _USUAL_SHARE, _MOST_SCALE = 0.01, 0.2, 1.5
_DOUBTS, _CLEARLY_BETTER, _FEWEST_TO_DOUBT = (0.5, 1.0), 1.2, 100
_USUAL_TRUST, _MOST_TRUST, _PRIOR = 1.0, 2.0, 0.002
_STRUCK = 0.5
_NOTABLE = 0.05
_CIDER = 5.0  # Ten times the mean over the two lengths of term.


class Example(NamedTuple):
    """One picture's captions, and the words that a person struck out of uncap's own."""

    captions: Sequence[str]
    struck: Sequence[str] = ()


class LeftOut(NamedTuple):
    """The numbers of some examples, and the (examples, columns) errors that all the others predict for each."""

    examples: Tensor
    errors: Tensor


class _Trial(NamedTuple):
    """gain: by how much the squared error of the pictures that were left out falls. predicted: their errors."""

    gain: float
    penalty: float
    doubt: float
    trust: float
    predicted: Tensor


def terms_of(words: Sequence[str]) -> list[Term]:
    return [*dict.fromkeys([*zip(words), *pairwise(words)])]


def _kernel(keys: Tensor, landmarks: Tensor) -> Tensor:
    return (keys @ landmarks.T).sub_(1).mul_(_SHARPNESS).exp_()


def _weights(near: Neighbours, sentences: int) -> sparse.csr_array:
    rows = Ragged.where(near.sentences, torch.ones_like(near.sentences, dtype=torch.bool))
    return table(rows, sentences, near.weights.flatten())


def _scaled(errors: Tensor, shares: Tensor, confirmed: Tensor) -> Tensor:
    """A lesson counts by how likely its term is for this picture anyway.

    A term that several captions `confirmed` can make itself likely. One caption cannot put its brand on a picture.
    """
    likely = shares + _UNLIKELY + errors.clamp(min=0) * confirmed
    return errors * (likely / _USUAL_SHARE).sqrt_().clamp_(max=_MOST_SCALE)


class Vocabulary:
    """The terms of a corpus and of some captions. The lexicon's words come first, with their own numbers."""

    def __init__(self, lexicon: Lexicon, sentences: Sequence[str]) -> None:
        self.lexicon = lexicon
        self.numbers: dict[Term, int] = {(word,): number for number, word in enumerate(lexicon.words)}
        pairs = Ragged.of(self.numbered(dict.fromkeys(pairwise(affirmed(split(text))))) for text in sentences)
        self._parts = [lexicon.bags, pairs] if sentences else [lexicon.bags]

    def numbered(self, terms: Iterable[Term]) -> list[int]:
        return [self.numbers.setdefault(term, len(self.numbers)) for term in terms]

    def holders(self) -> sparse.csr_array:
        """(sentences, terms)."""
        first, *rest = (table(part, len(self.numbers)) for part in self._parts)
        return sum(rest, first)

    def held(self, examples: Sequence[Example]) -> sparse.csr_array:
        """(examples, terms): the share of each one's captions that have the term."""
        counts = [Counter(t for text in one.captions for t in terms_of(affirmed(split(text)))) for one in examples]
        rows = Ragged.of(map(self.numbered, counts))
        shares = [n / len(one.captions) for one, some in zip(examples, counts, strict=True) for n in some.values()]
        return table(rows, len(self.numbers), torch.tensor(shares))


@dataclass(frozen=True)
class Lessons:
    """terms: those that it has learned of, each with its column. rarity: the squared idf of every term of the corpus.

    holders: (sentences, columns). landmarks: (m, width), and coefficients: (m, columns), of the regression.
    doubt:   how far a picture's shares give way to the `usual` ones, (columns,), before the regression corrects them.
             It is 1 where the encoder's text side knows nothing of the field, so that they are only noise.
    norms:   the mean sum of `rarity` over a caption's words, and over its pairs of words.
    caution: what is added to the field's threshold, so that the lessons bring no more wrong words.
    """

    terms: dict[Term, int]
    rarity: Callable[[Term], float]
    holders: sparse.csr_array
    confirmed: Tensor
    centre: Tensor
    landmarks: Tensor
    coefficients: Tensor
    trust: float
    doubt: float
    usual: Tensor
    norms: tuple[float, float]
    lexicon: Lexicon
    new_words: NewWords
    caution: float = 0.0

    @classmethod
    def of(
        cls, examples: Sequence[Example], embeddings: Tensor, centre: Tensor, near: Neighbours, vocabulary: Vocabulary
    ) -> tuple[Lessons, LeftOut]:
        """`embeddings` are of the examples' pictures, `centre` of the field's, and `near` has their best sentences."""
        held, holders = vocabulary.held(examples), vocabulary.holders()
        weights, numbers = _weights(near, holders.shape[0]), vocabulary.numbers
        rarities = np.log((holders.shape[0] + 1) / (holders.sum(axis=0) + 1)) ** 2
        is_word = np.array([len(term) == 1 for term in numbers])
        norms = [max(float(np.mean(held @ (rarities * kind))), 1.0) for kind in (is_word, ~is_word)]
        mass = held.sum(axis=0) + weights.sum(axis=0) @ holders
        columns = np.argsort(-mass, kind="stable")[: min(_MOST_TERMS, np.count_nonzero(mass))]
        listed = list(numbers)
        terms = {listed[number]: column for column, number in enumerate(columns)}
        held, holders = held[:, columns], holders[:, columns]
        confirmed = torch.from_numpy((held > 0).sum(axis=0) > 1)

        def errors_of(rows: Tensor) -> tuple[Tensor, Tensor]:
            """Also gives the shares."""
            shares = torch.from_numpy((weights[rows.numpy()] @ holders).toarray())
            errors = torch.from_numpy(held[rows.numpy()].toarray()) - shares
            for row, number in zip(errors, rows.tolist(), strict=True):
                struck = [terms[word,] for word in examples[number].struck if (word,) in terms]
                row[struck] = torch.where(row[struck] > 0, row[struck], row[struck] - _STRUCK)
            return errors, shares

        keys = functional.normalize(embeddings.float() - centre)
        landmarks, importance = keys[even_sample(len(keys), _LANDMARKS)], torch.from_numpy(rarities[columns]).sqrt()
        usual = torch.from_numpy(weights.mean(axis=0) @ holders).float()
        fitted = _regression(keys, landmarks, errors_of, usual, confirmed, importance.float())
        coefficients, trust, doubt, left_out = fitted

        def rarity(term: Term) -> float:
            number = numbers.get(term, len(rarities))
            return float(rarities[number]) if number < len(rarities) else math.log(holders.shape[0] + 1) ** 2

        new_words = NewWords((text for one in examples for text in one.captions), vocabulary.lexicon)
        regression = (confirmed, centre, landmarks, coefficients, trust, doubt, usual)
        return cls(terms, rarity, holders, *regression, (norms[0], norms[1]), vocabulary.lexicon, new_words), left_out

    @cached_property
    def _words(self) -> tuple[list[int], list[int]]:
        """The lexicon's numbers of the words that have a column, and those columns."""
        numbers = self.lexicon.numbers
        found = [(numbers[t[0]], column) for t, column in self.terms.items() if len(t) == 1 and t[0] in numbers]
        return [number for number, _ in found], [column for _, column in found]

    @cached_property
    def unknown(self) -> dict[str, int]:
        """The columns of the words that the lexicon lacks."""
        return {t[0]: column for t, column in self.terms.items() if len(t) == 1 and t[0] not in self.lexicon.numbers}

    def errors(self, embeddings: Tensor) -> Tensor:
        """(images, columns): by how much it expects each share to be too low. Zeros for a blank picture."""
        errors = _kernel(functional.normalize(embeddings - self.centre), self.landmarks) @ self.coefficients
        return errors * embeddings.any(dim=1, keepdim=True)

    def __call__(self, errors: Tensor, near: Neighbours, word_shares: Tensor) -> list[Lesson]:
        """For each image, given its errors, its best sentences and the (images, words) shares among those."""
        shares = torch.from_numpy((_weights(near, self.holders.shape[0]) @ self.holders).toarray())
        believed = shares.lerp(self.usual, self.doubt)
        changes = (believed + self.trust * _scaled(errors, believed, self.confirmed)).clamp_(0, 1) - shares
        words, (numbers, columns) = torch.zeros_like(word_shares), self._words
        words[:, numbers] = changes[:, columns]
        lifts = ((word_shares + words).clamp(min=0) + _NOTABLE).log() - (word_shares + _NOTABLE).log()
        return [Lesson(self, *image) for image in zip(changes.tolist(), words, lifts, strict=True)]


class Lesson(NamedTuple):
    """For one image. changes: what to add to the share of each column's term.

    words: (words,), the same over the lexicon. lifts: (words,), the log of how much likelier that makes each.
    """

    lessons: Lessons
    changes: Sequence[float]
    words: Tensor
    lifts: Tensor

    def new_words(self) -> dict[str, float]:
        """The shares of those that the corpus lacks."""
        shares = {word: self.changes[column] for word, column in self.lessons.unknown.items()}
        return {word: share for word, share in shares.items() if share >= _NOTABLE}

    def gain(self, text: str) -> float:
        """How much more CIDEr a caption can expect than the corpus's sentences give it."""
        terms, columns, total = terms_of(split(text)), self.lessons.terms, 0.0
        for length, usual in enumerate(self.lessons.norms, 1):
            weights = {term: self.lessons.rarity(term) for term in terms if len(term) == length}
            overlap = sum(weight * self.changes[columns[term]] for term, weight in weights.items() if term in columns)
            total += overlap / math.sqrt(usual * max(sum(weights.values()), 1.0))
        return _CIDER * total


def _regression(
    keys: Tensor,
    landmarks: Tensor,
    errors_of: Callable[[Tensor], tuple[Tensor, Tensor]],
    usual: Tensor,
    confirmed: Tensor,
    importance: Tensor,
) -> tuple[Tensor, float, float, LeftOut]:
    """The coefficients; how much of what they predict comes true for a picture that was left out; and the doubt."""
    values, vectors = torch.linalg.eigh(_kernel(landmarks, landmarks).double())
    whitening = (vectors / values.clamp(min=1e-4).sqrt()).float()
    features = _kernel(keys, landmarks) @ whitening
    variances, directions = torch.linalg.eigh(features.T @ features)
    features, rows = features @ directions, torch.arange(len(keys))
    sums, unusual_sums = torch.zeros(2, len(landmarks), len(confirmed))
    for part in rows.split(_PART):
        errors, shares = errors_of(part)
        sums.addmm_(features[part].T, errors)
        unusual_sums.addmm_(features[part].T, shares - usual)

    judged = even_sample(len(keys), _JUDGED)
    errors, shares = errors_of(judged)
    prior = _PRIOR * float(errors.square().sum(dim=0) @ importance) + 1e-9

    def trial(penalty: float, doubt: float) -> _Trial:
        shrunk, unusual = features[judged] / (variances + penalty), doubt * (shares - usual)
        own = (shrunk * features[judged]).sum(dim=1, keepdim=True)
        left = errors + unusual
        predicted = (shrunk @ (sums + doubt * unusual_sums) - own * left) / (1 - own)
        changes = _scaled(predicted, shares - unusual, confirmed)
        hits, size = (float((changes * other).sum(dim=0) @ importance) for other in (left, changes))
        trust = min(max((hits + prior * _USUAL_TRUST) / (size + prior), 0.0), _MOST_TRUST)
        gain = float((errors.square() - left.square()).sum(dim=0) @ importance) + 2 * trust * hits - trust**2 * size
        return _Trial(round(gain, 3), penalty, doubt, trust, predicted)

    best = max((trial(penalty, 0) for penalty in _PENALTIES), key=lambda one: (one.gain, -abs(math.log(one.penalty))))
    if len(keys) >= _FEWEST_TO_DOUBT:
        doubting = max((trial(best.penalty, doubt) for doubt in _DOUBTS), key=lambda one: one.gain)
        best = doubting if doubting.gain > _CLEARLY_BETTER * best.gain else best
    coefficients = whitening @ (directions / (variances + best.penalty)) @ (sums + best.doubt * unusual_sums)
    return coefficients, best.trust, best.doubt, LeftOut(judged, best.predicted)

"""The lexicon: what word support knows of each word of the corpus. It is learned without a single pair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.counts import table, together
from uncap.models.core.ragged import Ragged
from uncap.models.core.saved import Saved
from uncap.models.matched.matcher import LOGIT_SCALE, EmbeddingMatcher
from uncap.models.matched.word_kinds import Kind, affirmed, closing_name, is_usual, kinds_of
from uncap.models.text.tokenizers import FIRST_TOKEN
from uncap.models.text.words import located, split

_WITH_DIRECTIONS, _RIDGE = 2000, 3.0
_USUAL_SPREAD, _HALF_TRUSTED = 0.04, 50
SHARED = 3
"""A model that keeps no text keeps only the words and phrases that this many sentences share."""
_WITH_VARIANTS, _SAME_MEANING = 1000, 0.85
_HARDLY_EVER = 0.006
_TENSORS = ("kinds", "repeats", "endings", "directions", "usual", "spread")


def _as_written(sentences: Sequence[str]) -> Iterator[tuple[str, str, int]]:
    """Each word, a spelling of it with the space before it if it has one, and a number of its uses so spelled."""
    for chunk, count in Counter(chunk for sentence in sentences for chunk in sentence.split()).items():
        for word, start, stop in located(chunk):
            yield word, " " * (not start) + chunk[start:stop], count


def _spellings(sentences: Sequence[str]) -> dict[str, set[str]]:
    spellings = dict[str, set[str]]()
    for word, spelling, _ in _as_written(sentences):
        spellings.setdefault(word, set()).add(spelling)
    return spellings


def _kinds(words: Sequence[str], styles: Sequence[Ragged], texts: Sequence[Sequence[str]], effects: Tensor) -> Tensor:
    """A shop's titles and its descriptions have other habits. A word is what it is in the style that uses it most."""
    found = []
    for numbered, sentences in zip(styles, texts, strict=True):
        capitals = Counter[str]()
        for word, spelling, count in _as_written(sentences):
            capitals[word] += count * spelling.lstrip()[0].isupper()
        found.append(kinds_of(words, numbered, capitals, effects))
    kinds, uses = torch.stack(found), torch.stack([some.values.bincount(minlength=len(words)) for some in styles])
    usual = kinds.gather(0, uses.argmax(dim=0, keepdim=True))[0]
    return usual.masked_fill((kinds == Kind.OPENING_NAME).any(dim=0) & (usual != Kind.FUNCTION), Kind.OPENING_NAME)


def _last_words(sentences: Sequence[str], kinds: Mapping[str, Kind]) -> Counter[str]:
    """Where sentences usually close with a name or a date, the word before that counts as a last one too."""

    def kinds_in(words: Sequence[str]) -> list[Kind]:
        return [kinds[word] for word in words]

    written = list(filter(None, map(split, sentences)))
    last = Counter(words[-1] for words in written)
    if is_usual(closing_name, sentences, kinds_in):
        last.update(words[name.start - 1] for words in written if (name := closing_name(kinds_in(words))))
    return last


def _distinct(sentences: Ragged, size: int) -> Ragged:
    """Each row's values once, and sorted."""
    found = (sentences.owners() * size + sentences.values).unique()
    return Ragged.with_lengths(found % size, (found // size).bincount(minlength=len(sentences)))


def _regression(bags: Ragged, size: int, targets: Tensor) -> Tensor:
    """(size, width): what each of the first `size` words adds to the (sentences, width) targets."""
    kept = bags.keep(bags.values < size)
    gram = together(kept, size)
    gram -= torch.outer(gram.diagonal(), gram.diagonal() / len(bags))
    gram.diagonal().add_(_RIDGE)
    sums = torch.from_numpy(table(kept, size).T @ (targets - targets.mean(dim=0)).numpy())
    return torch.cholesky_solve(sums, torch.linalg.cholesky(gram))


@dataclass(frozen=True)
class Lexicon:
    """Words are numbered from the commonest.

    bags:       each sentence of the datastore -> the distinct words that it affirms, in no order.
    kinds:      (words,), each one's Kind.
    repeats:    (words,), the log chance that a sentence which has the word has it again.
    endings:    (words,), the share of its uses that end a sentence.
    directions: (common words, rank), what the word adds to a sentence's code.
    usual:      (common words,), the mean of what that adds to a sentence's fit, over the field's images.
    spread:     (common words,), and its deviation.
    least:      the support that training images show an ordinary word to need; 0 without any.
    """

    words: Sequence[str]
    spellings: Sequence[Sequence[str]]
    bags: Ragged
    kinds: Tensor
    repeats: Tensor
    endings: Tensor
    directions: Tensor
    usual: Tensor
    spread: Tensor
    least: float = 0.0

    @classmethod
    def of(
        cls, sentences: Sequence[str], styles: Sequence[Tensor], matcher: EmbeddingMatcher, images: Tensor | None
    ) -> Lexicon:
        """`sentences` are the matcher's, and `styles` has the numbers of each style's. `images` are of the field."""
        written = list(map(split, sentences))
        words = [word for word, _ in Counter(word for some in written for word in some).most_common()]
        numbers = {word: number for number, word in enumerate(words)}
        ordered = Ragged.of([numbers[word] for word in some] for some in written)
        held = _distinct(ordered, len(words))
        uses, holders = ordered.values.bincount(), held.values.bincount()
        lengths = torch.tensor([len(affirmed(some)) for some in written])[ordered.owners()]
        bags = _distinct(
            ordered.keep(torch.arange(len(lengths)) - ordered.offsets[ordered.owners()] < lengths), len(words)
        )

        codes, common = matcher.exact_codes, min(len(words), _WITH_DIRECTIONS)
        found = _regression(held, common, torch.cat([codes, matcher.hubness[:, None]], dim=1))
        directions, usual, lengths = found[:, :-1], found[:, -1], found[:, :-1].norm(dim=1)
        spread = _USUAL_SPREAD * LOGIT_SCALE * lengths
        if images is not None and len(images) > 1:
            gains, trust = LOGIT_SCALE * images.float() @ matcher.basis @ directions.T, 1 + _HALF_TRUSTED / len(images)
            usual, spread = usual.lerp(gains.mean(dim=0), 1 / trust), spread.lerp(gains.std(dim=0), 1 / trust)

        spellings = _spellings(sentences)
        effects = functional.pad(lengths / codes.norm(dim=1).mean(), (0, len(words) - common), value=torch.inf)
        texts = [[sentences[number] for number in style.tolist()] for style in styles]
        kinds = _kinds(words, list(map(ordered.take, styles)), texts, effects)
        named = dict(zip(words, map(Kind, kinds.tolist()), strict=True))
        last = sum((_last_words(some, named) for some in texts), Counter[str]())
        return cls(
            words=words,
            spellings=[sorted(spellings.get(word, ())) for word in words],
            bags=bags,
            kinds=kinds,
            repeats=((uses - holders + 0.5) / (uses + 10)).log(),
            endings=torch.tensor([last[word] for word in words]) / uses,
            directions=directions.half(),
            usual=usual,
            spread=spread,
        )

    def without_rare_words(self) -> Lexicon:
        """For a model that keeps no text: a word of one or two sentences would give those away."""
        kept = self.bags.values.bincount(minlength=len(self)) >= SHARED
        bags, numbers = self.bags.keep(kept[self.bags.values]), kept.nonzero()[:, 0].tolist()
        tensors: dict[str, Any] = {name: (rows := getattr(self, name))[kept[: len(rows)]] for name in _TENSORS}
        return replace(
            self,
            words=[self.words[number] for number in numbers],
            spellings=[self.spellings[number] for number in numbers],
            bags=Ragged((kept.cumsum(0) - 1)[bags.values], bags.offsets),
            **tensors,
        )

    def saved(self) -> Saved:
        document = {
            "words": list(self.words),
            "spellings": list(self.spellings),
            "least": self.least,
        }
        bags = Ragged(self.bags.values.int(), self.bags.offsets).tensors("bags")
        return Saved(document, {name: getattr(self, name) for name in _TENSORS} | bags)

    @classmethod
    def restored(cls, saved: Saved) -> Lexicon:
        bags = Ragged.from_tensors(saved.tensors, "bags")
        tensors: dict[str, Any] = {name: saved.tensors[name] for name in _TENSORS}
        return cls(bags=Ragged(bags.values.long(), bags.offsets), **saved.document, **tensors)

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        return dict(zip(self.words, map(Kind, self.kinds.tolist()), strict=True))

    def kinds_in(self, words: Sequence[str]) -> list[Kind]:
        return [self._kinds.get(word, Kind.ORDINARY) for word in words]

    def summed(self, values: Tensor) -> Tensor:
        """(images, words) -> (images, sentences), the sum over each one's words."""
        return functional.embedding_bag(self.bags.values, values.T.contiguous(), self.bags.offsets[:-1], mode="sum").T

    def spelled(self, word: str) -> str:
        """As the corpus writes it: in small letters, if it ever does."""
        return max((spelling.strip() for spelling in self.spellings[self.numbers[word]]), default=word)

    def can_end(self, word: str) -> bool:
        """Whether a sentence that ends in the word may be whole, as "Women Blue" is not."""
        return word not in self._never_last

    @cached_property
    def _never_last(self) -> set[str]:
        return {self.words[number] for number in (self.endings < _HARDLY_EVER).nonzero()[:, 0].tolist()}

    @cached_property
    def variants(self) -> tuple[Tensor, Tensor]:
        """The numbers of the words that mean to the encoder just what a commoner one does, and of those."""
        ordinary = self.kinds[: min(_WITH_VARIANTS, len(self.directions)), None] == Kind.ORDINARY
        directions = functional.normalize(self.directions[: len(ordinary)].float()) * ordinary
        nearest = (directions @ directions.T).tril(-1).max(dim=1)
        variants = (nearest.values >= _SAME_MEANING).nonzero()[:, 0]
        return variants, nearest.indices[variants]

    def encode(self, sentences: Sequence[str]) -> Ragged:
        """In its own words, for a model that has no captioner, and so no tokenizer."""
        return Ragged.of(
            [FIRST_TOKEN + self.numbers.get(word, len(self)) for word in split(text)] for text in sentences
        )

    @cached_property
    def content(self) -> Tensor:
        """(words,): the mask of those that claim something."""
        return self.kinds != Kind.FUNCTION

    @cached_property
    def rates(self) -> Tensor:
        """(words,): the share of the sentences that hold each."""
        return self.bags.values.bincount(minlength=len(self)) / len(self.bags)

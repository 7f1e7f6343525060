"""The runs of three and four tokens that the corpus has. A caption that keeps to them has no holes.

Where words are ruled out, a small captioner left to itself writes around them: "a boy in a red and a ball".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import Ragged
from uncap.models.core.saved import Saved
from uncap.models.matched.lexicon import SHARED, Lexicon
from uncap.models.matched.word_kinds import Kind, closing_name, is_usual, opening_name
from uncap.models.text.cutting import without
from uncap.models.text.vocabulary import END, PAD, START, UNKNOWN
from uncap.models.text.words import is_unspaced, split

COSTS = {3: torch.inf, 4: 2.0}
"""The length of a run -> what a caption's score loses for each one that the corpus lacks."""
WITHHELD = UNKNOWN
"""The token that stands for an opening name which is left unsaid."""
_MIXER = 1_000_003
_TITLES = 0.1
_THINNED = 20_000

_Sourced = list[tuple[int, str]]
"""Texts, each after the number of the corpus sentence that it was made from."""


def _nameless(sentences: _Sourced, lexicon: Lexicon, name_in: Callable[[Sequence[Kind]], range]) -> _Sourced:
    """A corpus whose every title has a brand, or every caption a date, never shows how one goes without."""
    if not is_usual(name_in, [text for _, text in sentences], lexicon.kinds_in):
        return []
    return [(n, without(text, [name])) for n, text in sentences if (name := name_in(lexicon.kinds_in(split(text))))]


def _thinned(sentences: _Sourced, lexicon: Lexicon) -> _Sourced:
    """Titles and lists, which have hardly a function word, each without one word. Any but the last can go,
    unless it stands next to a function word: "a and white".

    Not so in a script without spaces, whose "words" are only characters.
    """
    sample = [kind for _, text in sentences[:: len(sentences) // 500 + 1] for kind in lexicon.kinds_in(split(text))]
    if sample.count(Kind.FUNCTION) >= _TITLES * len(sample):
        return []
    found = []
    for source, text in sentences[:: len(sentences) // _THINNED + 1]:
        kinds = lexicon.kinds_in(words := split(text))
        after_name = max((place + 1 for place, kind in enumerate(kinds) if kind == Kind.OPENING_NAME), default=0)
        free = (n for n in range(after_name, len(kinds) - 1) if Kind.FUNCTION not in kinds[max(0, n - 1) : n + 2])
        places = (place for place in free if kinds[place] == Kind.ORDINARY)
        found += [
            (source, without(text, [range(place, place + 1)])) for place in places if not is_unspaced(words[place])
        ]
    return found


def _keys(runs: Tensor) -> Tensor:
    """(..., length) tokens -> (...), one number for each run."""
    return (runs * _MIXER ** torch.arange(runs.shape[-1], device=runs.device)).sum(dim=-1)


def _runs(sentences: Ragged, length: int) -> tuple[Tensor, Tensor]:
    """Each token, and each sentence's end, with those before it: (n, length); and the sentence of each."""
    owners = torch.arange(len(sentences)).repeat_interleave(sentences.lengths() + length)
    framed = torch.full_like(owners, START)
    framed[torch.arange(len(sentences.values)) + length * (sentences.owners() + 1) - 1] = sentences.values
    framed[(sentences.lengths() + length).cumsum(0) - 1] = END
    runs = framed.unfold(0, length, 1)
    return runs[runs[:, -1] != START], owners[length - 1 :][runs[:, -1] != START]


@dataclass(frozen=True)
class _Table:
    """Runs of one length, sorted: the key of all their tokens but the last, that token, and whether they are common."""

    contexts: Tensor
    tokens: Tensor
    common: Tensor

    @classmethod
    def of(cls, sentences: Ragged, sources: Tensor, length: int) -> _Table:
        """A run counts once for each source, however many texts were made from that."""
        (runs, owners), size = _runs(sentences, length), int(sentences.values.max().clamp(min=END)) + 1
        contexts, places = _keys(runs[:, :-1]).unique(return_inverse=True)
        found, numbers = (places * size + runs[:, -1]).unique(return_inverse=True)
        counts = torch.bincount((sources[owners] * len(found) + numbers).unique() % len(found))
        return cls(contexts[found // size], (found % size).int(), counts >= SHARED)

    def after(self, contexts: Tensor) -> Ragged:
        """(n, length - 1) tokens -> those that the corpus has after each."""
        keys = _keys(contexts)
        starts, stops = (torch.searchsorted(self.contexts, keys, right=right) for right in (False, True))
        found = Ragged.with_lengths(keys, stops - starts)
        shifts = (starts - found.offsets[:-1]).repeat_interleave(stops - starts)
        return Ragged(self.tokens[shifts + torch.arange(len(shifts))].long(), found.offsets)


@dataclass(frozen=True)
class Phrasing:
    tables: dict[int, _Table]

    @classmethod
    def of(
        cls, styles: Sequence[Sequence[str]], lexicon: Lexicon, encode: Callable[[Sequence[str]], Ragged]
    ) -> Phrasing:
        """From the sentences of each style."""
        whole, opened, numbers = [], [], count()
        for style in styles:
            sentences = [(next(numbers), text) for text in style]
            sentences += _thinned(sentences, lexicon)
            whole += sentences + _nameless(sentences, lexicon, closing_name)
            opened += _nameless(sentences, lexicon, opening_name)
        rest = encode([text for _, text in opened])
        withheld = Ragged.of([WITHHELD, *rest.row(row)] for row in range(len(rest)))
        tokens = Ragged.concatenate([encode([text for _, text in whole]), withheld])
        sources = torch.tensor([source for source, _ in whole + opened])
        return cls({length: _Table.of(tokens, sources, length) for length in COSTS})

    def without_rare_runs(self) -> Phrasing:
        """For a model that keeps no text: the runs of one sentence alone would spell it out."""
        tables = self.tables.items()
        return Phrasing({n: _Table(*(part[table.common] for part in vars(table).values())) for n, table in tables})

    def saved(self) -> Saved:
        return Saved(
            {}, {f"{n}.{name}": part for n, table in self.tables.items() for name, part in vars(table).items()}
        )

    @classmethod
    def restored(cls, saved: Saved) -> Phrasing:
        names = ("contexts", "tokens", "common")
        return cls({n: _Table(*(saved.tensors[f"{n}.{name}"] for name in names)) for n in COSTS})

    @cached_property
    def _costs(self) -> dict[int, float]:
        """Without the rare runs, many a good phrase is missing, so a missing one says less."""
        return {n: cost / (4 if self.tables[n].common.all() else 1) for n, cost in COSTS.items()}

    def step_costs(self, tokens: Tensor, places: Tensor, size: int) -> Tensor:
        """(images, beams, so far) tokens -> (images, beams, size), the cost of each token of the shortlist coming next.

        `places`, (images, vocabulary), is where each token stands in an image's shortlist.
        """
        (images, beams, _), history = tokens.shape, functional.pad(tokens, (max(COSTS) - 1, 0), value=START)
        costs = torch.full((images * beams, size), torch.inf)
        for length, table in sorted(self.tables.items()):  # A run that the corpus has holds shorter ones that it has.
            known = table.after(history[..., 1 - length :].flatten(0, 1))
            rows = known.owners()
            costs[rows, places[rows // beams, known.values]] = sum(c for n, c in self._costs.items() if n > length)
        costs[:, PAD] = torch.inf
        return costs.view(images, beams, size)

    def costs(self, sentences: Ragged) -> Tensor:
        """(sentences,), for whole ones."""
        total = torch.zeros(len(sentences))
        for length, table in self.tables.items():
            runs, owners = _runs(sentences, length)
            known = table.after(runs[:, :-1])
            found = known.keep(known.values == runs[known.owners(), -1]).lengths() > 0
            total.index_add_(0, owners, torch.where(found, 0.0, self._costs[length]))
        return total

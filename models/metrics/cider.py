"""CIDEr-D on tensors of tokens, as pycocoevalcap computes it, for use inside training and decoding."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.text.vocabulary import PAD

ORDERS = 4
_SIGMA = 6.0
# A run of tokens is one 64-bit number. That is exact below 65,537 tokens, and a hash above.
_BASE = 65_537


def grams_of(tokens: Tensor) -> Tensor:
    """(..., length) tokens padded with PAD -> (..., 4, length): the run that starts at each place, or 0."""
    length = tokens.shape[-1]
    padded = functional.pad(tokens, (0, ORDERS), value=PAD)
    grams = [tokens]
    for order in range(1, ORDERS):
        last = padded[..., order : order + length]
        grams.append((grams[-1] * _BASE + last) * (last != PAD))
    return torch.stack(grams, dim=-2)


def length_penalty(gap: Tensor) -> Tensor:
    """For the difference between two sentences' lengths."""
    return torch.exp(-gap.double().square() / (2 * _SIGMA**2))


def _occurrences(grams: Tensor, among: Tensor) -> Tensor:
    return (grams[..., :, None] == among[..., None, :]).sum(dim=-1, dtype=torch.int16)


@dataclass(frozen=True)
class Cider:
    """grams: every run of up to four tokens in the documents, sorted. rarity: its log inverse document frequency."""

    grams: Tensor
    rarity: Tensor
    documents: int

    @classmethod
    def of(cls, documents: Tensor) -> Cider:
        """(documents, sentences, length) tokens. A document is an image's references, or one sentence of a corpus."""
        ordered = grams_of(documents).flatten(1).sort(dim=1).values
        first = functional.pad(ordered.diff(dim=1) != 0, (1, 0), value=True)
        grams, counts = torch.cat([ordered.new_zeros(1), ordered[first & (ordered != 0)]]).unique(return_counts=True)
        return cls(grams, math.log(len(documents)) - counts.double().log(), len(documents))

    def look_up(self, grams: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each run's place among those of the documents, whether it is really there, and its rarity."""
        places = torch.searchsorted(self.grams, grams).clamp(max=len(self.grams) - 1)
        known = self.grams[places] == grams
        return places, known, torch.where(known, self.rarity[places], math.log(self.documents))

    def _weigh(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The runs, how often each comes, their squared rarity, and the (..., 4) norms of the tf-idf vectors."""
        grams = grams_of(tokens)
        weights, counts = self.look_up(grams)[2].square() * (grams != 0), _occurrences(grams, grams)
        return grams, counts, weights, (counts * weights).sum(dim=-1).sqrt()

    def __call__(self, candidates: Tensor, references: Tensor) -> Tensor:
        """(..., length) tokens of each, broadcast against each other -> (...) scores against that one reference.

        CIDEr against several references is the mean of these.
        """
        ours, counts, weights, norms = self._weigh(candidates)
        theirs, _, _, their_norms = self._weigh(references)
        in_theirs = _occurrences(ours, theirs)
        # A run that comes twice is met twice here, so each meeting counts for half.
        overlap = (torch.minimum(counts, in_theirs) * in_theirs * (weights / counts)).sum(dim=-1)
        cosines = overlap / (norms * their_norms).clamp(min=1e-12)
        gap = (candidates != PAD).sum(dim=-1) - (references != PAD).sum(dim=-1)
        return 10 * cosines.mean(dim=-1) * length_penalty(gap)

    def pairwise(self, candidates: Tensor, references: Tensor) -> Tensor:
        """(n, length) and (m, length) tokens -> (n, m) scores: the same as a call, in a few matrix products."""
        ours, counts, weights, norms = self._weigh(candidates)
        theirs, _, _, their_norms = self._weigh(references)
        # Only the candidates' runs matter. Each is a column, and a last one takes the references' other runs.
        runs, columns = ours.unique(return_inverse=True)
        places = torch.searchsorted(runs, theirs).clamp(max=len(runs) - 1)
        places = places.masked_fill(runs[places] != theirs, len(runs)).flatten(1)
        in_theirs = torch.zeros(len(theirs), len(runs) + 1, dtype=torch.float64)
        in_theirs.scatter_add_(1, places, torch.ones_like(places, dtype=torch.float64))
        scaled = in_theirs / torch.ones_like(in_theirs).scatter_(
            1, places, their_norms.clamp(min=1e-12)[..., None].expand_as(theirs).flatten(1)
        )
        shares = weights / counts / norms.clamp(min=1e-12)[..., None]
        overlap = torch.zeros(len(ours), len(theirs), dtype=torch.float64)
        for least in range(1, int((counts * (ours != 0)).max()) + 1):  # min(a, b) counts the k that both reach.
            table = torch.zeros(len(ours), len(runs) + 1, dtype=torch.float64)
            table.scatter_add_(1, columns.flatten(1), (shares * (counts >= least)).flatten(1))
            overlap += table @ (scaled * (in_theirs >= least)).T
        gap = (candidates != PAD).sum(dim=-1)[:, None] - (references != PAD).sum(dim=-1)
        return 10 * overlap / ORDERS * length_penalty(gap)

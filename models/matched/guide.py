"""What keeps a beam search to supported words in the corpus's own phrasing, and a guess from repeating itself."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged
from uncap.models.matched.agreement import AgreementGuide
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.phrasing import WITHHELD, Phrasing
from uncap.models.matched.word_kinds import Kind
from uncap.models.search.shortlist import Shortlist
from uncap.models.text.tokenizers import Tokenizer
from uncap.models.text.words import is_unspaced, split

_LEAST_UNSAID = -5.0
_OUT_OF_REACH = 8.0
_CLOSED, _WIDE_OPEN, _OPEN_PHRASE = 0.3, 0.08, 5.0
"""A phrase is open if the chance of punctuation or a function word after it is under the first, and no caption stops
there if it is under the second. Between them, a stop costs the third times the log of how far under the first."""


def garbled_under(length: int) -> float:
    """A beam of this length with a lower score is what was left when all else was barred."""
    return -8.0 - length


def _used(written: Tensor, places: Tensor, shape: torch.Size) -> Tensor:
    """(images, beams, shortlist): the mask of the tokens that each beam has."""
    return torch.zeros(shape, dtype=torch.bool).scatter_(2, places.gather(1, written.flatten(1)).view_as(written), True)


class Speller:
    """Carries what is known of the lexicon's words over to a captioner's tokens."""

    def __init__(self, lexicon: Lexicon, tokenizer: Tokenizer) -> None:
        self._size = len(tokenizer)
        written = [(word, spelling) for word, some in enumerate(lexicon.spellings) for spelling in some]
        words, tokens = torch.tensor([word for word, _ in written]), tokenizer.pieces([text for _, text in written])
        self._parts = words[tokens.owners()], tokens.values
        spaced = torch.tensor([text.startswith(" ") for _, text in written]) & (tokens.lengths() > 0)
        self._starts = words[spaced], tokens.values[tokens.offsets[:-1][spaced]]
        self.opening = self._marked(self._starts, (lexicon.kinds == Kind.OPENING_NAME)[None])[0] > 0

        # Without spaces, one token may hold several words. Punctuation holds none, and so is always allowed.
        held = [split(tokenizer.decode([token])) for token in range(self._size)]
        self._whole = torch.tensor([all(is_unspaced(w) and w in lexicon.numbers for w in some) for some in held])
        inside = Ragged.of(
            [lexicon.numbers[w] for w in some] if whole else []
            for some, whole in zip(held, self._whole.tolist(), strict=True)
        )
        self._inside = inside.values, inside.owners()
        self._stops = torch.tensor([not some for some in held])
        self._joining = self._stops | (self.starting(~lexicon.content[None] * 1.0)[0] > 0)

    def _marked(self, links: tuple[Tensor, Tensor], values: Tensor) -> Tensor:
        """(images, words) values -> (images, tokens), the greatest among each token's linked words, or else 0."""
        words, tokens = links
        found = torch.zeros(len(values), self._size)
        return found.scatter_reduce_(1, tokens.expand(len(values), -1), values.float()[:, words], "amax")

    def allowed(self, words: Tensor) -> Tensor:
        """(images, words) mask -> (images, tokens) mask. Some runs of those tokens still spell other words."""
        return (self._marked(self._parts, words) > 0) | (self._whole & (self._marked(self._inside, ~words) == 0))

    def open_phrase_costs(self, scores: Tensor, listed: Tensor) -> Tensor:
        """Where its noun is barred, a caption would stop at "has a very short". Every run of that is in the corpus, and
        a stop is as unlikely after "this bird is brown". But there the captioner expects "and", and here only a noun.
        """
        closed = scores.exp() @ self._joining[listed][..., None].float()
        costs = torch.where(closed < _WIDE_OPEN, torch.inf, _OPEN_PHRASE * (_CLOSED / closed).log().clamp(min=0))
        return torch.where(self._stops[listed][:, None], costs, 0)

    def starting(self, values: Tensor) -> Tensor:
        """(images, words) -> (images, tokens): each word's value goes to the token that starts it."""
        gains, losses = (
            self._marked(self._starts, signed).maximum(self._marked(self._inside, signed))
            for signed in (values, -values)
        )
        return gains - losses


@dataclass(frozen=True)
class SupportGuide:
    """first, again: (images, tokens), a beam's gain by each token's first use and by a later one; -inf if barred."""

    first: Tensor
    again: Tensor
    speller: Speller
    phrasing: Phrasing

    @classmethod
    def of(cls, speller: Speller, phrasing: Phrasing, allowed: Tensor, gains: Tensor, repeats: Tensor) -> SupportGuide:
        """From the (images, words) mask and gains of a first use, and the (words,) gains of a later one."""
        barred = ~speller.allowed(allowed)
        first, again = (torch.where(barred, -torch.inf, speller.starting(some)) for some in (gains, repeats[None]))
        return cls(first, again, speller, phrasing)

    def __call__(self, scores: Tensor, tokens: Tensor, among: Shortlist, images: Tensor) -> None:
        listed, places, written = among.tokens.cpu(), among.places.cpu(), tokens.cpu()
        first, again = (gains[images.cpu()].gather(1, listed)[:, None] for gains in (self.first, self.again))
        change = torch.where(_used(written, places, scores.shape), again, first)
        change -= self.phrasing.step_costs(written, places, scores.shape[2])
        if tokens.shape[2]:
            change -= self.speller.open_phrase_costs(scores.cpu(), listed)
        elif self.speller.opening.any():
            # Saying no name is as likely as saying any of those that the picture does not support.
            unsaid = (self.speller.opening[listed][:, None] & first.isinf()).to(scores.device)
            scores[..., WITHHELD] = scores.masked_fill(~unsaid, -torch.inf).logsumexp(dim=2).clamp(min=_LEAST_UNSAID)
            change[..., WITHHELD] = 0
        scores += change.to(scores.device)

    def least(self, finished: Tensor, length: int) -> Tensor:
        return finished.clamp(min=garbled_under(length)) - _OUT_OF_REACH


@dataclass(frozen=True)
class GuessGuide:
    """again: (tokens,), what a beam gains by a later use of each, which is never above 0.

    Once a word is in a small captioner's input, it is the likeliest at every step, in a list above all.
    """

    again: Tensor
    agreement: AgreementGuide | None
    speller: Speller
    phrasing: Phrasing

    def __call__(self, scores: Tensor, tokens: Tensor, among: Shortlist, images: Tensor) -> None:
        among, written = Shortlist(among.tokens.cpu(), among.places.cpu()), tokens.cpu()
        change = _used(written, among.places, scores.shape) * among.picked(self.again)
        if self.agreement:
            change += self.agreement.gains(written, among, images.cpu())
        if not tokens.shape[2]:  # Or a title would gain by leaving out its brand, and a sentence its subject.
            change -= self.phrasing.step_costs(written, among.places, scores.shape[2]).clamp(max=_OUT_OF_REACH)
        else:  # Only what is plainly broken: a guess has no barred word to go around.
            change.masked_fill_(self.speller.open_phrase_costs(scores.cpu(), among.tokens).isinf(), -torch.inf)
        scores += change.to(scores.device)

    def least(self, finished: Tensor, length: int) -> Tensor:
        return torch.full_like(finished, -torch.inf)

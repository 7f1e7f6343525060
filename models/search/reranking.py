"""What an image's nearest sentences do for its caption: they guide the search, and judge its results."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged, even_sample
from uncap.models.matching.datastore import Neighbours
from uncap.models.metrics.cider import ORDERS
from uncap.models.search.consensus import Consensus, Votes
from uncap.models.text.tokenizers import FIRST_TOKEN, Tokenizer, Words
from uncap.models.text.vocabulary import UNKNOWN, Vocabulary
from uncap.models.text.words import split

_SMOOTHING = 0.05  # Uses a sentence, added to both rates, so that one stray neighbour says little.
_STYLE_SMOOTHING = 0.005
_USUAL_SHARE = 0.1
_FEW = 1000


class Reranker:
    """For the sentences of a datastore, and the tokenizer of the captioner if there is one."""

    def __init__(self, sentences: Sequence[str], tokenizer: Tokenizer | None) -> None:
        self._sentences, self._tokenizer = sentences, tokenizer
        words = list(map(split, sentences))
        self._vocabulary = tokenizer.vocabulary if isinstance(tokenizer, Words) else Vocabulary.whole(words)
        self._words = Ragged.of(map(self._vocabulary.encode, words))
        self.consensus = Consensus(self._words)

    @property
    def tokens(self) -> Ragged:
        """Each sentence's."""
        return self._tokens[0]

    @cached_property
    def _tokens(self) -> tuple[Ragged, Tensor]:
        """Each sentence's, and each token's mean uses in a sentence."""
        assert self._tokenizer is not None
        tokens = self._words if isinstance(self._tokenizer, Words) else self._tokenizer.encode(self._sentences)
        return tokens, torch.bincount(tokens.values, minlength=len(self._tokenizer)) / len(tokens)

    def _encoded(self, numbers: Tensor) -> Ragged:
        assert self._tokenizer is not None
        return self._tokenizer.encode([self._sentences[number] for number in numbers.tolist()])

    @cached_property
    def _sampled_uses(self) -> Tensor:
        assert self._tokenizer is not None
        sample = self._encoded(even_sample(len(self._sentences), _FEW))
        return torch.bincount(sample.values, minlength=len(self._tokenizer)) / len(sample)

    def shortlist(self, neighbours: Neighbours, size: int) -> Tensor:
        """(images, up to size): the special tokens, and those that the neighbours, or else all sentences, use most.

        A few images do not wait for every sentence to be tokenised.
        """
        numbers, usual = neighbours.sentences.flatten(), self._sampled_uses
        near = self._encoded(numbers) if len(numbers) <= _FEW else self._tokens[0].take(numbers)
        merit = near.weighted_counts(neighbours.weights, len(usual)) + _USUAL_SHARE * usual
        merit[:, :FIRST_TOKEN] = torch.inf
        return merit.sort(dim=1, descending=True, stable=True).indices[:, :size].sort(dim=1).values

    def logit_bias(self, neighbours: Neighbours) -> Tensor:
        """(images, vocabulary): the log of how much more the neighbours use a token than all sentences do.

        It brings in words that the captioner alone would hardly write.
        """
        tokens, usual = self._tokens
        uses = tokens.take(neighbours.sentences.flatten()).weighted_counts(neighbours.weights, len(usual))
        lift = ((uses + _SMOOTHING) / (usual + _SMOOTHING)).log()
        lift[:, UNKNOWN] = 0
        return lift

    def style_bias(self, of_style: Tensor) -> Tensor:
        """(vocabulary,): the log of how much more the sentences of this mask use a token than all sentences do.

        It fades for a token that most of them have, which the captioner writes by itself.
        """
        tokens, usual = self._tokens
        uses = torch.bincount(tokens.values[of_style[tokens.owners()]], minlength=len(usual)) / of_style.sum().clamp(
            min=1
        )
        return ((uses + _STYLE_SMOOTHING) / (usual + _STYLE_SMOOTHING)).log() * (1 - uses.square()).clamp(min=0)

    def votes(self, candidates: Sequence[Sequence[str]], neighbours: Neighbours, discount: float = 0) -> Votes:
        """On each image's candidates, which are padded to one number."""
        most = max(1, *map(len, candidates))
        texts = (text for some in candidates for text in (*some, *[""] * (most - len(some))))
        words = Ragged.of(map(self._vocabulary.encode, map(split, texts)))
        votes = self.consensus(words, neighbours.sentences, neighbours.weights, discount)
        # Texts of a word or two have no longer n-grams to share, so CIDEr would never let them agree in full.
        longer = words.lengths().view(-1, most, 1).maximum(self._words.lengths()[neighbours.sentences][:, None])
        return votes._replace(cider=votes.cider * torch.where(longer < 3, ORDERS / longer.clamp(min=1), 1))

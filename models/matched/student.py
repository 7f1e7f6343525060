"""The student: sentences' embeddings from their tokens, fitted to the text tower on a sample of the corpus."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import Ragged

_RIDGE = 0.01
_PAIR_WEIGHT = 0.7
_BLOCK = 1024


def covering_order(pieces: Ragged) -> Tensor:
    """The sentences, so ordered that the first few hold each token in proportion to the root of its frequency.

    A token's sentences are taken in the order that they are given in. If that is the order of their hashes, the
    sample of a longer corpus is mostly the old one and some of the new sentences.
    """
    pairs = (pieces.values * len(pieces) + pieces.owners()).unique()
    _, places, counts = (pairs // len(pieces)).unique_consecutive(return_inverse=True, return_counts=True)
    ranks = torch.arange(len(pairs)) - (counts.cumsum(0) - counts)[places]
    need = (ranks + 1) / counts[places].sqrt()
    soonest = torch.full((len(pieces),), torch.inf).scatter_reduce(0, pairs % len(pieces), need, "amin")
    return soonest.argsort(stable=True)


def _tf_idf(pieces: Ragged) -> sparse.csr_array:
    """Rows of unit length, over tokens and adjacent pairs of them."""
    tokens, owners = pieces.values, pieces.owners()
    joined = owners[1:] == owners[:-1]
    pairs = (tokens[:-1][joined] + 1) * (tokens.max() + 1) + tokens[1:][joined]
    columns = torch.cat([tokens, pairs]).unique(return_inverse=True)[1]
    counts = torch.cat([torch.ones(len(tokens)), torch.full((len(pairs),), _PAIR_WEIGHT)])
    table = sparse.csr_array((counts.numpy(), (torch.cat([owners, owners[1:][joined]]).numpy(), columns.numpy())))
    table.data *= np.log(len(pieces) / np.bincount(table.indices))[table.indices] + 1
    table.data /= np.repeat(np.sqrt(table.power(2).sum(axis=1)), np.diff(table.indptr))
    return table


class Student:
    """Kernel ridge regression over the sentences of one corpus.

    Two sentences are alike by their TF-IDF, and by the mean of their tokens' vectors in the tower's own table, which
    relates a token that the sample lacks to those that it has. The kernel is Gaussian in the two together, so that what
    a token adds can depend on the others.
    """

    def __init__(self, pieces: Ragged, vectors_of: Callable[[Tensor], Tensor]) -> None:
        self._table, (tokens, places) = _tf_idf(pieces), pieces.values.unique(return_inverse=True)
        vectors, counts = vectors_of(tokens), torch.bincount(places).float()
        self._vectors = functional.normalize(vectors - counts @ vectors / counts.sum(), dim=1)
        self._vectors *= (len(pieces) / counts).clamp(min=1).log()[:, None] + 1
        self._bags = Ragged(places, pieces.offsets)

    def _means(self, sentences: Tensor) -> Tensor:
        bags = self._bags.take(sentences)
        return functional.normalize(functional.embedding_bag(bags.values, self._vectors, bags.offsets[:-1], mode="sum"))

    def predict(self, known: Tensor, embeddings: Tensor, wanted: Tensor) -> Tensor:
        """The embeddings of the sentences of the `wanted` numbers, given those of the `known` ones."""
        columns, means = self._table[known.numpy()].T.tocsr(), self._means(known)

        def likeness(sentences: Tensor) -> Tensor:
            shared = torch.from_numpy((self._table[sentences.numpy()] @ columns).toarray())
            return shared.addmm_(self._means(sentences), means.T, beta=0.5, alpha=0.5).sub_(1).exp_()

        kernel, centre = torch.cat([likeness(block) for block in known.split(_BLOCK)]), embeddings.float().mean(dim=0)
        kernel.diagonal().add_(_RIDGE)
        duals = torch.cholesky_solve(embeddings.float() - centre, torch.linalg.cholesky(kernel))
        places = torch.full((len(self._bags),), -1).index_put_((known,), torch.arange(len(known)))
        predicted = embeddings.new_empty(len(wanted), embeddings.shape[1])
        for block, out in zip(wanted.split(_BLOCK), predicted.split(_BLOCK), strict=True):
            guesses = functional.normalize(likeness(block) @ duals + centre)
            out[:] = torch.where(places[block, None] < 0, guesses, embeddings[places[block]])
        return predicted

    def checked(self, known: Tensor, embeddings: Tensor, checks: int) -> tuple[float, float]:
        """How well it predicts the first so many of these embeddings from the others.

        Gives the share of their variance that it explains, and the root of its mean squared distance from them. A
        sentence's fit to a picture is off in proportion to that distance, however varied the corpus is.
        """
        true, centre = embeddings[:checks].float(), embeddings[checks:].float().mean(dim=0)
        error = (self.predict(known[checks:], embeddings[checks:], known[:checks]) - true).square().sum()
        return float(1 - error / (true - centre).square().sum().clamp(min=1e-12)), float(error / len(true)) ** 0.5

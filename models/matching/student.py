"""The student: sentences' embeddings from their tokens, fitted to the text tower on a sample of the corpus."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from uncap.models.core.ragged import Ragged

_RIDGE = 0.1
_PAIR_WEIGHT = 0.7
_BLOCK = 16_384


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


def predict(pieces: Ragged, known: Tensor, embeddings: Tensor, vectors_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Every sentence's embedding, given those of the `known` ones, by kernel ridge regression.

    Two sentences are alike by their TF-IDF, and by the mean of their tokens' vectors in the tower's own table, which
    relates a token that the sample lacks to those that it has.
    """
    table, (tokens, places) = _tf_idf(pieces), pieces.values.unique(return_inverse=True)
    vectors, counts = vectors_of(tokens), torch.bincount(places).float()
    vectors = functional.normalize(vectors - counts @ vectors / counts.sum(), dim=1)
    vectors *= (len(pieces) / counts).clamp(min=1).log()[:, None] + 1
    bags = Ragged(places, pieces.offsets)

    def means(sentences: Tensor) -> Tensor:
        some = bags.take(sentences)
        return functional.normalize(functional.embedding_bag(some.values, vectors, some.offsets[:-1], mode="sum"))

    rows, dense, centre = table[known.numpy()], means(known), embeddings.float().mean(dim=0)
    kernel = torch.from_numpy((rows @ rows.T).toarray()) + dense @ dense.T + _RIDGE * torch.eye(len(known))
    duals = torch.cholesky_solve(embeddings.float() - centre, torch.linalg.cholesky(kernel))
    used = np.unique(rows.indices)
    table, by_column, by_mean = table[:, used], rows[:, used].T @ duals.numpy(), dense.T @ duals
    blocks = torch.arange(len(pieces)).split(_BLOCK)
    guesses = (torch.from_numpy(table[block.numpy()] @ by_column) + means(block) @ by_mean for block in blocks)
    predicted = torch.cat([functional.normalize(guess + centre).half() for guess in guesses])
    predicted[known] = embeddings
    return predicted

"""The student: sentences' embeddings from their tokens, fitted to the text tower on a sample of the corpus."""

import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged


def covering_order(pieces: Ragged) -> Tensor:
    """The sentences, so ordered that the first few hold each token in proportion to the root of its frequency.

    A token's sentences are taken in the order that they are given in. If that is the order of their hashes, the
    sample of a longer corpus is the old one and some of the new sentences.
    """
    pairs = (pieces.values * len(pieces) + pieces.owners()).unique()
    _, places, counts = (pairs // len(pieces)).unique_consecutive(return_inverse=True, return_counts=True)
    ranks = torch.arange(len(pairs)) - (counts.cumsum(0) - counts)[places]
    need = (ranks + 1) / counts[places].sqrt()
    return (
        torch.full((len(pieces),), torch.inf).scatter_reduce(0, pairs % len(pieces), need, "amin").argsort(stable=True)
    )

"""Word Mover's Distance (Kusner et al., 2015), as a score that rises with quality, as in OC's tables."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment

from uncap.models.text.corpus import CorpusConfig
from uncap.models.text.encoder import TextEncoder
from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.words import split

# Beyond this many equal parts, a linear programme is quicker than an assignment.
_MOST_PARTS = 400


@cache
def _encoder() -> TextEncoder:
    return TextEncoder(CorpusConfig().encoder)


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The least cost of moving (n, width) words of equal weight onto (m, width) others."""
    costs = np.linalg.norm(ours[:, None] - theirs[None], axis=2)
    (n, m), parts = costs.shape, math.lcm(*costs.shape)
    if parts <= _MOST_PARTS:
        costs = costs.repeat(parts // n, axis=0).repeat(parts // m, axis=1)
        return float(costs[linear_sum_assignment(costs)].mean())
    from scipy import sparse
    from scipy.optimize import linprog

    sums = sparse.vstack([sparse.kron(sparse.eye(n), np.ones(m)), sparse.kron(np.ones(n), sparse.eye(m))])
    return float(linprog(costs.ravel(), A_eq=sums, b_eq=[1 / n] * n + [1 / m] * m).fun)


def word_movers(captions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """The mean of exp(-distance to the nearest reference). Each word is embedded alone by the multilingual encoder."""

    def content(text: str) -> list[str]:
        return [word for word in split(text) if word not in FUNCTION_WORDS]

    texts = [[content(text) for text in (caption, *references[image])] for image, caption in captions.items()]
    words = sorted({word for row in texts for text in row for word in text} | {"a"})
    vectors = dict(zip(words, _encoder().embed(words).numpy(), strict=True))
    total = 0.0
    for row in texts:
        ours, *theirs = (np.array([vectors[word] for word in text]) for text in row)
        total += max((math.exp(-distance(ours, one)) for one in theirs if len(ours) and len(one)), default=0)
    return {"WMD": total / len(texts)}

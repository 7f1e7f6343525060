"""Bootstrap intervals over images."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% percentile interval of the mean. For a paired comparison, pass each image's difference."""
    sample, generator = np.asarray(values, dtype=np.float64), np.random.default_rng(0)
    means = [generator.choice(sample, len(sample)).mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)

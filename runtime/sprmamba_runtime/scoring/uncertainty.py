"""How far to trust a mean score, and how far to trust a model's own confidence."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

LEVEL = 95  # percent
RESAMPLES = 2000
BINS = 15


def confidence_interval(scores: Sequence[float], seed: int = 0) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval of the mean of one score per case.

    Cases are resampled, not seconds, since the seconds of a case are not independent. The order of
    the cases does not matter. None for fewer than two cases.
    """
    if len(scores) < 2:
        return None
    values = np.sort(scores)
    generator = np.random.default_rng(seed)
    means = [generator.choice(values, len(values)).mean() for _ in range(RESAMPLES)]
    tail = (100 - LEVEL) / 2
    low, high = np.percentile(means, [tail, 100 - tail])
    return float(low), float(high)


def expected_calibration_error(confidence: ArrayLike, right: ArrayLike) -> float:
    """In percent, over 15 bins of equal width (Guo et al., arXiv 1706.04599).

    `confidence` is each sample's probability of its predicted phase, and `right` says whether that
    phase was the true one.
    """
    claimed = np.asarray(confidence, np.float64)
    bins = np.ceil(claimed * BINS).astype(np.int64).clip(1, BINS)
    excess = np.bincount(bins, weights=claimed - np.asarray(right, np.float64))
    return float(100 * np.abs(excess).sum() / len(claimed))

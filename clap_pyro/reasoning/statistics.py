"""Rank correlations with bootstrap intervals."""

from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
FEWEST_ENCODERS = 6  # fewer often agree in rank by chance, and the interval then has no width


class Correlation(NamedTuple):
    """Spearman's ρ with its 95% interval; all NaN where it is not defined."""

    rho: float
    low: float
    high: float


def rank_correlation(scores: np.ndarray, accuracies: np.ndarray) -> Correlation:
    """The interval is the percentile bootstrap's, over encoders."""
    count = len(scores)
    if count < FEWEST_ENCODERS or np.ptp(scores) == 0 or np.ptp(accuracies) == 0:
        return Correlation(np.nan, np.nan, np.nan)
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    low, high = np.nanquantile(_spearman(scores[draws], accuracies[draws]), [0.025, 0.975])
    return Correlation(float(_spearman(scores, accuracies)), float(low), float(high))


def extremes(values: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the lowest and of the highest 1 / ``parts`` of ``values``."""
    order, count = np.argsort(values, kind="stable"), max(len(values) // parts, 1)
    return order[:count], order[-count:]


def _spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    a, b = (rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2 for values in (first, second))
    with np.errstate(invalid="ignore"):  # a resample may repeat a single encoder
        return (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))

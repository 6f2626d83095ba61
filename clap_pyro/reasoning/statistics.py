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
    from scipy.stats import bootstrap

    if len(scores) < FEWEST_ENCODERS or np.ptp(scores) == 0 or np.ptp(accuracies) == 0:
        return Correlation(np.nan, np.nan, np.nan)
    low, high = bootstrap(
        (scores, accuracies),
        _spearman,
        n_resamples=RESAMPLES,
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Correlation(float(_spearman(scores, accuracies)), float(low), float(high))


def extremes(values: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the lowest and of the highest 1 / ``parts`` of ``values``."""
    order, count = np.argsort(values, kind="stable"), max(len(values) // parts, 1)
    return order[:count], order[-count:]


def _spearman(first: np.ndarray, second: np.ndarray, axis: int = -1) -> np.ndarray:
    from scipy.stats import rankdata

    a, b = (rankdata(each, axis=axis) - (each.shape[axis] + 1) / 2 for each in (first, second))
    # A resample may repeat a single encoder, which counts as no correlation.
    return (a * b).sum(axis) / np.sqrt((a * a).sum(axis) * (b * b).sum(axis)).clip(1e-12)

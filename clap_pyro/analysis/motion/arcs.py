"""Cutting a path into rests, lines and parabolas. This proposes events, and evidence judges them.

The cut is the optimal partition (Jackson et al. 2005) under a penalty for each constant. Points
between two arcs, such as those of a contact, may be left out at a price.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from clap_pyro.analysis.motion.path import Path
from clap_pyro.vision.seeds import wobble

_LEEWAY = 0.003
"""A lens and perspective bend a true parabola by about this share of the path's travel."""
_INDEPENDENT = 80
"""Neighbouring frames err together, so a longer path counts as this many points."""
_FEWEST = (3, 4, 5)
"""The points that a rest, a line and a parabola need."""
_LEFT_OUT = 9.0
"""The price of leaving a point out: that of missing it by three deviations."""
_MOST_CUTS, _MOST_LEFT_OUT = 330, 8


@dataclass(frozen=True)
class Arc:
    """A polynomial in the time since ``middle``, fitted to a path's ``points``.

    :param coefficients: ``(power, axis)``, with the ``covariance`` of one axis's.
    :param squares: the sum of its squared misses.
    :param clear: those of its points that no event blurs.
    """

    points: slice
    middle: float
    coefficients: np.ndarray
    covariance: np.ndarray
    squares: float
    clear: slice

    @property
    def is_rest(self) -> bool:
        return len(self.coefficients) == 1

    def at(self, times: np.ndarray | float, derivative: int = 0) -> np.ndarray:
        """``(..., axis)``."""
        return self._basis(times, derivative) @ self.coefficients

    def speed_deviation(self, time: float) -> float:
        basis = self._basis(time, 1)
        return float(np.sqrt(basis @ self.covariance @ basis))

    def _basis(self, times: np.ndarray | float, derivative: int) -> np.ndarray:
        powers = polynomial.polyder(np.eye(len(self.coefficients)), derivative)
        return polynomial.polyval(np.subtract(times, self.middle), powers).T


def find_arcs(path: Path) -> list[Arc]:
    count, axes = path.places.shape
    # A third difference has √20 times the noise's deviation, and wobble is a third of it.
    noise = np.median(wobble(path.places, path.times)) * 3 / 20**0.5 / (0.675, 1.18, 1.54)[axes - 1]
    doubts = np.nan_to_num(path.deviations).max(1)
    variances = np.maximum(noise, doubts) ** 2 + (_LEEWAY * path.travel) ** 2
    share = min(_INDEPENDENT / count, 1)
    penalties = np.log(share * count) * (2 + axes * np.arange(1, 4))
    cuts = np.unique(np.linspace(0, count, min(count, _MOST_CUTS) + 1).round().astype(int))
    # For each cut: the least cost of all points before it, and the last arc's start and order.
    costs, starts, orders = share * _LEFT_OUT * cuts, np.arange(len(cuts)) - 1, 0 * cuts - 1
    for i, cut in enumerate(cuts[:-1]):
        lengths = cuts[i + 1 :] - cut
        misses = _squares(path[cut:], share / variances[cut:])[:, lengths - 1]
        options = np.where(lengths >= np.c_[list(_FEWEST)], misses + penalties[:, None], np.inf)
        options = np.vstack([share * _LEFT_OUT * lengths, options]) + costs[i]
        better = np.flatnonzero(options.min(0) < costs[i + 1 :])
        ends = better + i + 1
        costs[ends], starts[ends] = options.min(0)[better], i
        orders[ends] = options.argmin(0)[better] - 1
    found: list[tuple[int, int, int]] = []
    end = len(cuts) - 1
    while end:
        start, stop, order = cuts[starts[end]], cuts[end], orders[end]
        if order < 0 and found and found[-1][2] < 0:
            stop = found.pop()[1]
        found.append((start, stop, order))
        end = starts[end]
    arcs = []
    for start, stop, order in reversed(found):
        points, weights = slice(start, stop), share / variances[start:stop]
        if order >= 0:
            arcs.append(_fitted(path, points, order, weights))
        elif stop - start > _MOST_LEFT_OUT:
            # A long run that fits no polynomial, as in a swing, is still part of the motion. Its
            # arc is so rough that it shows no kink.
            arcs.append(_fitted(path, points, 2, np.full_like(weights, path.travel**-2)))
    return arcs


def _squares(path: Path, weights: np.ndarray) -> np.ndarray:
    """``(order, k)``: the weighted squares that a polynomial leaves of the first k + 1 points."""
    t, z = path.times - path.times[0], path.places - path.places[0]
    powers = (t / (t[-1] or 1)) ** np.arange(5)[:, None] * weights
    gram = powers.cumsum(1)[np.add.outer(range(3), range(3))]
    cross = (powers[:3, :, None] * z).cumsum(1)
    left, found = (weights * np.square(z).sum(1)).cumsum(), []
    for k in range(3):  # Gaussian elimination, for every length at once.
        pivot = np.where(gram[k, k] > 0, gram[k, k], np.inf)
        found.append(left := left - np.square(cross[k]).sum(1) / pivot)
        factors = gram[:, k] / pivot
        cross, gram = cross - factors[..., None] * cross[k], gram - factors[:, None] * gram[k]
    return np.maximum(found, 0)


def _fitted(path: Path, points: slice, order: int, weights: np.ndarray) -> Arc:
    times, places, roots = path.times[points], path.places[points], np.sqrt(weights)
    span = np.ptp(times) or 1.0
    basis = polynomial.polyvander((times - times.mean()) / span, order)
    solver = np.linalg.pinv(basis * roots[:, None])
    coefficients, units = solver * roots @ places, span ** -np.c_[np.arange(order + 1.0)]
    squares = float(np.square(basis @ coefficients - places).sum())
    return Arc(
        points,
        times.mean(),
        units * coefficients,
        units * solver @ solver.T * units.T,
        squares,
        points,
    )

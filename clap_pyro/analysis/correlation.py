"""How closely a concept follows a known quantity, from 0 to 1."""

import numpy as np


def tracking(
    concept: np.ndarray, factor: np.ndarray, period: float | None = None, is_angle: bool = False
) -> float:
    """The best rank correlation of ``factor`` (n,) with one number of ``concept`` (n, D).

    :param period: the factor wraps with this period, so the correlation is circular. A concept of
        two numbers may then hold it as a point on a circle.
    :param is_angle: the concept is in half turns, and wraps with period 2.
    """
    numbers = list((unwrapped(concept) if is_angle else concept).T)
    if period is None:
        return max(_rank_correlation(number, factor) for number in numbers)
    if len(numbers) == 2:
        numbers.append(np.arctan2(*(concept - (concept.min(0) + concept.max(0)) / 2).T))
    return max(_circular_correlation(number, factor % period) for number in numbers)


def unwrapped(half_turns: np.ndarray) -> np.ndarray:
    """The same angles, with the cut opposite their mean."""
    middle = np.angle(np.exp(1j * np.pi * half_turns).mean(0)) / np.pi
    return (half_turns - middle + 1) % 2 - 1 + middle


def own_concepts(table: np.ndarray) -> dict[int, int]:
    """From scores (factor, concept), a different concept for as many factors as possible."""
    if len(set(best := table.argmax(1).tolist())) == len(table):
        return dict(enumerate(best))  # The usual case is spared a slow import.
    from scipy.optimize import linear_sum_assignment

    factors, concepts = linear_sum_assignment(table, maximize=True)
    return dict(zip(factors.tolist(), concepts.tolist(), strict=True))


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return abs(float(np.corrcoef(_ranks(first), _ranks(second))[0, 1]))


def _circular_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Fisher and Lee's correlation of ranks round a circle, which ignores where either is cut."""
    a, b = (np.exp(2j * np.pi * _ranks(values) / len(values)) for values in (first, second))
    return float(abs(abs((a * b.conj()).mean()) ** 2 - abs((a * b).mean()) ** 2))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. Importing scipy.stats for this would take a second."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]

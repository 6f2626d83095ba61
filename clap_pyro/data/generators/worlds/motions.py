"""How a world's factors are drawn: a look once for a sequence, a motion over its times."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

DURATION = 3.2  # seconds; every frame falls within it

Range = tuple[float, float]
Course = tuple[np.ndarray, float]  # a factor's values, and its period or NaN


@dataclass(frozen=True)
class Look:
    """A still factor: uniform from ``low`` up to ``high``, and whole if it is ``categorical``."""

    low: float
    high: float
    categorical: bool = False

    def sample(self, rng: np.random.Generator) -> float:
        value = rng.uniform(self.low, self.high)
        return np.floor(value) if self.categorical else value


HUE = Look(0, 1)


def one_of(count: int) -> Look:
    return Look(0, count, categorical=True)


@dataclass(frozen=True)
class Motion:
    """A moving factor.

    :param form: its true law, by the name of the readable law.
    :param symmetry: for an angle that wraps, in radians: how often in a turn the picture repeats.
    """

    form: str
    sample: Callable[[np.random.Generator, np.ndarray], Course] = field(repr=False)
    symmetry: int | None = None


def line(low: float, high: float) -> Motion:
    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        start, end = _ends(rng, low, high)
        return start + (end - start) * times / DURATION, np.nan

    return Motion("line", sample)


def parabola(low: float, high: float) -> Motion:
    """Down to a least value near the middle of the time, and back: a throw, as y points down."""

    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        least, most = sorted(_ends(rng, low, high))
        turn = rng.uniform(0.3, 0.7)
        fall = ((times / DURATION - turn) / max(turn, 1 - turn)) ** 2
        return least + (most - least) * fall, np.nan

    return Motion("parabola", sample)


def exponential(low: float, high: float) -> Motion:
    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        start, end = _ends(rng, low, high)
        decay = np.exp(-rng.uniform(0.7, 1.4) * times)
        return end + (start - end) * decay, np.nan

    return Motion("exponential", sample)


def oscillator(centres: Range, amplitudes: Range, periods: Range) -> Motion:
    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        centre, amplitude, period = (rng.uniform(*span) for span in (centres, amplitudes, periods))
        return centre + amplitude * np.sin(2 * np.pi * (times / period + rng.random())), period

    return Motion("oscillator", sample)


def rotation(periods: Range, symmetry: int) -> Motion:
    """Steady turning, either way. The period is the picture's: a turn's time over the symmetry."""

    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        period, way = rng.uniform(*periods), rng.choice((-1, 1))
        turns = rng.random() + way * times / (period * symmetry)
        return 2 * np.pi * (turns % 1), period

    return Motion("rotation", sample, symmetry)


def _ends(rng: np.random.Generator, low: float, high: float) -> Range:
    """Two values at least a third of the range apart, in either order."""
    distance = rng.uniform(1 / 3, 1) * (high - low)
    least = rng.uniform(low, high - distance)
    return (least, least + distance) if rng.random() < 0.5 else (least + distance, least)

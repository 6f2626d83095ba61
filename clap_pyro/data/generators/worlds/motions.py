"""How a world's factors are drawn: a look once for a sequence, a motion over its times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

DURATION = 3.2  # seconds; every frame falls within it

Range = tuple[float, float]
Course = tuple[np.ndarray, float]  # a factor's values, and its period or NaN


@dataclass(frozen=True)
class Look:
    """A still factor: uniform from ``low`` up to ``high``, and whole if it is ``categorical``.

    :param swappable: false if another sequence's value would show what this one never shows.
    """

    low: float
    high: float
    categorical: bool = False
    swappable: bool = True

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
    :param noise: the deviation of each frame's value from the law.
    :param column: for factors that are drawn :func:`together`: which of them this is.
    """

    form: str
    sample: Callable[[np.random.Generator, np.ndarray], Course] = field(repr=False)
    symmetry: int | None = None
    noise: float = 0.0
    column: int | None = None


def together(
    form: str, names: Sequence[str], sample: Callable[[np.random.Generator, np.ndarray], Course]
) -> dict[str, Motion]:
    """Factors that act on each other: one call of ``sample`` gives all, as (frame, factor)."""
    return {name: Motion(form, sample, column=column) for column, name in enumerate(names)}


def line(low: float, high: float) -> Motion:
    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        start, end = _ends(rng, low, high)
        return start + (end - start) * times / DURATION, np.nan

    return Motion("line", sample)


def between(first: Range, second: Range) -> Motion:
    """A line from within one range to within the other, either way."""

    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        start, end = rng.permutation([rng.uniform(*first), rng.uniform(*second)])
        return start + (end - start) * times / DURATION, np.nan

    return Motion("line", sample)


def from_zero(most: float) -> Motion:
    """A line that is exactly zero at the first frame, and goes up to ``most`` either way."""

    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        return rng.uniform(-most, most) * (times - times[0]) / DURATION, np.nan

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


def collisions(count: int, radius: float, side: float, speeds: Range) -> dict[str, Motion]:
    """x1, y1, x2, ... of equal elastic discs in a box. Going from hit to hit makes it exact."""
    first, second = np.triu_indices(count, 1)

    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        places = np.zeros((count, 2))
        while (np.hypot(*(places[first] - places[second]).T) <= 2 * radius).any():
            places = rng.uniform(radius, side - radius, (count, 2))
        headings = rng.uniform(0, 2 * np.pi, count)
        velocities = rng.uniform(*speeds, (count, 1)) * np.c_[np.cos(headings), np.sin(headings)]
        now, path = 0.0, np.empty((len(times), 2 * count))
        while now <= times[-1]:
            later = times >= now
            path[later] = places.ravel() + np.outer(times[later] - now, velocities)
            walls = (np.where(velocities > 0, side - radius, radius) - places) / velocities
            pairs = _meeting(
                places[first] - places[second], velocities[first] - velocities[second], 2 * radius
            )
            wait = min(walls.min(), pairs.min())
            now, places = now + wait, places + wait * velocities
            velocities[walls == wait] *= -1
            for a, b in zip(first[pairs == wait], second[pairs == wait], strict=True):
                normal = (places[a] - places[b]) / (2 * radius)
                push = (velocities[a] - velocities[b]) @ normal * normal
                velocities[[a, b]] += -push, push
        return path, np.nan

    return together("none", [f"{axis}{k + 1}" for k in range(count) for axis in "xy"], sample)


def spring(stiffness: float, rest: float, side: float) -> dict[str, Motion]:
    """x1, y1, x2, y2 of two equal things on a spring, which drift, turn and stretch."""

    def rates(_: float, state: np.ndarray) -> np.ndarray:
        apart = state[:2]
        return np.r_[state[2:], -2 * stiffness * apart * (1 - rest / np.hypot(*apart))]

    def sample(rng: np.random.Generator, times: np.ndarray) -> Course:
        from scipy.integrate import solve_ivp

        angle, turning = rng.uniform(0, 2 * np.pi), rng.choice((-1, 1)) * rng.uniform(0.3, 1.2)
        along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        length, stretching = rest * rng.uniform(0.8, 1.25), rest * rng.uniform(-0.5, 0.5)
        start = np.r_[length * along, stretching * along + turning * rest * across]
        path = solve_ivp(rates, (0, DURATION), start, dense_output=True, rtol=1e-8, atol=1e-8)
        first, last = side / 2 + rng.uniform(-0.12, 0.12, (2, 2)) * side
        middle, half = first + np.outer(times / DURATION, last - first), path.sol(times)[:2].T / 2
        return np.c_[middle + half, middle - half], np.nan

    return together("none", ["x1", "y1", "x2", "y2"], sample)


def _meeting(offsets: np.ndarray, velocities: np.ndarray, reach: float) -> np.ndarray:
    """How long until each offset (n, 2) shrinks to ``reach``: infinite if it never does."""
    closing, squares = -(offsets * velocities).sum(1), (velocities**2).sum(1)
    room = closing**2 - squares * ((offsets**2).sum(1) - reach**2)
    return np.where((closing > 0) & (room > 0), (closing - np.sqrt(abs(room))) / squares, np.inf)


def _ends(rng: np.random.Generator, low: float, high: float) -> Range:
    """Two values at least a third of the range apart, in either order."""
    distance = rng.uniform(1 / 3, 1) * (high - low)
    least = rng.uniform(low, high - distance)
    return (least, least + distance) if rng.random() < 0.5 else (least + distance, least)

"""Numbering things alike in every sequence, by whatever tells them apart."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from clap_pyro.vision.observation import Observation, Seen

_FLOORS = np.array([0.05, 0.02, 0.03, 0.03, 0.03, 0.1, 0.1, 0.3, 0.3, 0.04, 0.04, 0.04])
"""The least deviation of each trait, since another frame or sequence never gives quite the same."""
_STARTS, _ROUNDS, _FITTED = 4, 6, 64


def traits(thing: Seen, size: tuple[int, int]) -> np.ndarray:
    """Its size, solidity and corners; where it is and how far it goes; and its colour."""
    rows = np.flatnonzero(thing.whole) if thing.whole.any() else np.arange(len(thing.whole))
    looks = np.median([_look(thing.cutouts[k]) for k in rows[:: -(-len(rows) // 3)]], 0)
    where = thing.places.mean(0) / size[::-1]
    return np.concatenate([looks[:5], where, np.log(np.ptp(thing.places, axis=0) + 2), looks[5:]])


def _look(cutout: np.ndarray) -> np.ndarray:
    matte, paint = cutout[0].astype(float) + 1e-9, cutout[1:].astype(float)
    down, across = np.indices(matte.shape)
    points = across + 1j * down
    points = points - np.average(points, weights=matte)
    radius = np.sqrt(np.average(np.abs(points) ** 2, weights=matte) + 0.1)
    # The means of (x + iy)ᵏ: a bar has the second, a triangle the third, a square the fourth.
    corners = [np.tanh(abs(np.average((points / radius) ** k, weights=matte))) for k in (2, 3, 4)]
    size = np.log([matte.sum(), matte.sum() / radius**2]) * (0.5, 1)
    return np.concatenate([size, corners, paint.sum((1, 2)) / matte.sum()])


def numbers(
    found: np.ndarray, usual: np.ndarray, spread: np.ndarray
) -> tuple[dict[int, int], float]:
    """For each number that is taken, which of the things ``found`` has it; and what that costs.

    :param usual: each number's traits, with their ``spread``.
    """
    if not found.size or not usual.size:
        return {}, 0.0
    costs = (2.5 * np.log1p(((found[:, None] - usual) / spread) ** 2 / 4) + np.log(spread)).sum(2)
    # Of more things than numbers, the better ones come first.
    things, taken = linear_sum_assignment(costs + np.arange(len(found))[:, None])
    return dict(zip(taken.tolist(), things.tolist(), strict=True)), costs[things, taken].sum()


def fit_numbers(found: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The usual traits of ``count`` things, and their spread, from each sequence's things."""
    found = sorted(found, key=lambda each: len(each) < count)[:_FITTED]
    every = np.concatenate([each for each in found if each.size])
    floor = _FLOORS[: every.shape[1]]
    full = np.stack([each[:count] for each in found if len(each) >= count])
    starts = list(full[:_STARTS])
    if len(full) > _STARTS and 1 < count <= _STARTS:
        order = full.argsort(1)
        starts += [np.take_along_axis(full, order[..., [k]], 1).mean(0) for k in range(len(floor))]
    best = np.inf, full[0], np.tile(floor, (count, 1))
    for usual in starts if len(found) > 1 else ():
        spread = np.tile(every.std(0) + floor, (count, 1))
        for _ in range(_ROUNDS):
            given = [numbers(each, usual, spread) for each in found]
            own = [
                np.stack([f[g[k]] for f, (g, _) in zip(found, given, strict=True) if k in g])
                for k in range(count)
            ]
            usual = np.stack([each.mean(0) for each in own])
            spread = np.stack(
                [np.hypot(each.std(0), floor + every.std(0) / len(each)) for each in own]
            )
        best = min(best, (sum(cost for _, cost in given), usual, spread), key=lambda row: row[0])
    return best[1], best[2]


def numbered(
    seen: Observation, usual: np.ndarray, spread: np.ndarray, size: tuple[int, int]
) -> dict[int, Seen]:
    """A sequence's things, by their numbers from 0."""
    if len(seen.things) == len(usual) == 1 or not usual.size:
        return dict(enumerate(seen.things))
    given, _ = numbers(np.array([traits(thing, size) for thing in seen.things]), usual, spread)
    return {number: seen.things[k] for number, k in given.items()}

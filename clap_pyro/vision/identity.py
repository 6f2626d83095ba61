"""Which of two look-alikes is which after they meet, and which track is only a shadow."""

from collections.abc import Iterator

import numpy as np

_OVERLAP = 0.8
"""Of the sum of their radii. Solid things come no closer, and their fits have an error."""
_NEAR = 1.25
_IN_STEP = 0.5
"""A shadow's steps differ from its thing's by less than this share of them."""


def mixed_up(before: np.ndarray, after: np.ndarray, alike: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of look-alikes to exchange, one after another, so that each makes a shorter step."""
    after = after.copy()
    while True:
        steps = np.square(before[:, None] - after).sum(2)
        gains = (
            np.nan_to_num(np.add.outer(steps.diagonal(), steps.diagonal()) - steps - steps.T)
            * alike
        )
        a, b = divmod(int(gains.argmax()), len(gains))
        if gains[a, b] < 1e-6:
            return
        after[[a, b]] = after[[b, a]]
        yield a, b


def meetings(one: np.ndarray, other: np.ndarray, reach: float) -> Iterator[tuple[int, int]]:
    """The stretches ``(start, stop)`` in which two paths are near, or lost after being near.

    :param one: places, ``(frame, 2)``, with NaN where it is not seen.
    :param reach: the sum of their radii.
    """
    distance = np.hypot(*(one - other).T)
    near = ~(distance > _NEAR * reach)
    ends = np.flatnonzero(np.diff(near, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in ends.tolist():
        if start and stop < len(near) and (distance[start - 1 : stop + 1] < 2 * reach).any():
            yield start, stop


def pass_through(one: np.ndarray, other: np.ndarray, reach: float) -> bool:
    """Whether, in this meeting, one goes in front of the other. Otherwise they collide."""
    return not (np.hypot(*(one - other).T) > _OVERLAP * reach).all()


def is_crossed(paths: np.ndarray, times: np.ndarray, start: int, stop: int) -> bool:
    """Whether two paths that pass through each other would go on more steadily if exchanged."""

    def onwards(near: int, far: int, to: int) -> np.ndarray:
        if not 0 <= far < len(times) or times[near] == times[far]:
            return np.full((2, 2), np.nan)
        speed = (paths[:, near] - paths[:, far]) / (times[near] - times[far])
        return paths[:, near] + speed * (times[to] - times[near])

    guesses = np.stack([onwards(start - 1, start - 2, stop), onwards(stop, stop + 1, start - 1)])
    found = paths[:, [stop, start - 1]].swapaxes(0, 1)
    kept, exchanged = (np.nansum(np.square(guesses - ends)) for ends in (found, found[:, ::-1]))
    return bool(exchanged < kept)


def in_step(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two paths make much the same steps, where both are seen."""
    steps = np.diff([one, other], axis=1)
    own, others = steps[:, np.isfinite(steps).all((0, 2))].reshape(2, -1)
    return len(own) > 5 and np.linalg.norm(own - others) < _IN_STEP * np.linalg.norm(others)

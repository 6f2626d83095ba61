"""What a user asks to have followed. Lengths are shares of the frame's width and height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

_REACH, _SLACK = 1.5, 0.01
"""A point is on a thing within so many of its radii, and this share of the frame beyond."""


class Point(NamedTuple):
    """:param time: when the thing is there. By default, at first, or failing that at any time."""

    x: float
    y: float
    time: float | None = None

    def miss(
        self, places: np.ndarray, times: np.ndarray, radius: float, shape: Sequence[int]
    ) -> float:
        """How badly a track suits it: infinite unless it lies on the thing.

        A thing at rest is part of the background, so a track's ends stand for the times beyond.
        """
        own = np.multiply((self.x, self.y), shape[1::-1]) - 0.5
        misses = np.linalg.norm(places - own, axis=1) / (_REACH * radius + _SLACK * max(shape))
        then = misses[0 if self.time is None else np.abs(times - self.time).argmin()]
        if then < 1:
            return float(then)
        return 1 + float(misses.min()) if self.time is None and misses.min() < 1 else np.inf


class Focus(BaseModel):
    """:param points: one on each thing that is to be followed.

    :param region: the left, top, width and height of the part in which things are looked for.
    :param things: how many there are.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    points: tuple[Point, ...] = ()
    region: tuple[float, float, float, float] | None = None
    things: PositiveInt | None = None

    def window(self, shape: Sequence[int]) -> tuple[slice, slice]:
        """The region's rows and columns in a picture of this shape."""
        left, top, width, height = np.multiply(self.region or (0, 0, 1, 1), [*shape[1::-1]] * 2)
        return np.s_[int(top) : int(np.ceil(top + height)), int(left) : int(np.ceil(left + width))]

"""What ``discover`` is asked for, checked before any work is done."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from clap_pyro.analysis.law_table import OF_PATHS
from clap_pyro.analysis.lengths import Ruler
from clap_pyro.analysis.table_laws import Family
from clap_pyro.data import ReadOptions
from clap_pyro.errors import InputError
from clap_pyro.laws.base import defines
from clap_pyro.registry import LAWS
from clap_pyro.vision.focus import Focus, Point
from clap_pyro.vision.seeds import MOST_THINGS

_LEAST_SIDE = 8
_FORMS = (
    "constant",
    "line",
    "parabola",
    "drag",
    "exponential",
    "oscillator",
    "periodic",
    "rotation",
    "bounce",
)


@dataclass(frozen=True)
class Asked:
    """The arguments of :func:`discover`."""

    options: ReadOptions
    minutes: float | None
    steps: int | None
    seed: int
    device: str | torch.device
    resume: bool
    progress_bar: bool
    ruler: Ruler | None
    follow: Sequence[Sequence[float]]
    region: Sequence[float] | None
    things: int | None
    law: Family | None

    def __post_init__(self) -> None:
        for point in self.follow:
            if (
                np.ndim(point) != 1
                or len(point) not in (2, 3)
                or not all(map(math.isfinite, point))
            ):
                raise InputError("--follow: give each point as X,Y or X,Y,SECONDS.")
        box = self.region
        if box is not None and not (
            len(box) == 4 and np.isfinite(box).all() and min(box[2:]) >= _LEAST_SIDE
        ):
            raise InputError(
                f"--region: give X,Y,W,H in pixels, with sides of at least {_LEAST_SIDE}."
            )
        if (
            not max(len(self.follow), 1)
            <= (MOST_THINGS if self.things is None else self.things)
            <= MOST_THINGS
        ):
            raise InputError(
                f"--things: give from 1 to {MOST_THINGS}, and no fewer than the points to --follow."
            )
        if self.law and self.law not in OF_PATHS:
            if isinstance(self.law, str) and self.law.isalpha() and self.law not in LAWS.built_in:
                raise InputError(
                    f"Unknown law {self.law!r}. --law takes {', '.join(_FORMS + OF_PATHS)}, a sum "
                    "such as line+oscillator, or package.module:Class."
                )
            family = LAWS.find(LAWS.name(self.law), [self.law])
            if not defines(family, "model"):
                raise InputError(f"--law {self.law} must be trained first. Use a law with priors.")

    @property
    def has_focus(self) -> bool:
        return bool(self.follow or self.region or self.things)

    @property
    def has_budget(self) -> bool:
        return self.minutes is not None or self.steps is not None

    def focus(self, height: int, width: int, times: np.ndarray) -> Focus:
        """For a clip of this size, whose frames have these times."""
        size, points, region = f"the picture is {width} × {height} pixels", [], None
        left, top, right, bottom = 0.0, 0.0, float(width), float(height)
        if self.region is not None:
            x, y, across, down = self.region
            left, top = max(x, 0), max(y, 0)
            right, bottom = min(x + across, width), min(y + down, height)
            if min(right - left, bottom - top) < _LEAST_SIDE:
                raise InputError(f"--region lies outside the picture: {size}.")
            region = left / width, top / height, (right - left) / width, (bottom - top) / height
        step = np.ptp(times) / (len(times) - 1)
        for x, y, *time in self.follow:
            if not (left <= x <= right and top <= y <= bottom):
                raise InputError(f"--follow {x:g},{y:g} lies outside what is read: {size}.")
            if time and not times.min() - step <= time[0] <= times.max() + step:
                raise InputError(
                    f"--follow: the time {time[0]:g} is outside the clip, which runs from "
                    f"{times.min():.4g} to {times.max():.4g}."
                )
            points.append(Point(x / width, y / height, *time))
        return Focus(points=tuple(points), region=region, things=self.things)

"""A path that lies on a circle has one law, that of its angle: a steady turn, or a swing."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ellipk

from clap_pyro.analysis.motion.path import Path
from clap_pyro.concepts import Concept
from clap_pyro.laws.readable.constants import Intervals, about, deviation_of
from clap_pyro.laws.readable.summary import Summary

_ROUND, _ROUND_ARC = 0.08, 0.02
"""The usual miss, over the radius, of a path that goes right round, and of one that does not."""
_LEAST_TURN, _LEAST_SWING = 200.0, 30.0
"""In degrees, from end to end. A flatter arc fixes neither its middle nor its radius."""
_FLATTEST, _LEAST_SLANTED = 0.5, 270.0
"""A circle that is seen at a slant is an ellipse. Its axes may have this ratio, if it is seen over
so many degrees."""
_BLOCKS, _TINY = 6, 1e-100


@dataclass(frozen=True)
class _Ellipse:
    """:param shape: takes a place, from the ``centre``, to the unit circle."""

    centre: np.ndarray
    shape: np.ndarray

    @classmethod
    def through(cls, places: np.ndarray, is_round: bool) -> Self:
        """By least squares on the conic's equation. Its shape is NaN if it is no ellipse."""
        middle, unit = places.mean(0), places.std(0).max() or 1.0
        x, y = ((places - middle) / unit).T
        terms = np.stack(
            [2 * x, 2 * y, x**0, (y * y - x * x) * (not is_round), 2 * x * y * (not is_round)], 1
        )
        *linear, level, stretch, shear = np.linalg.lstsq(terms, x * x + y * y)[0]
        form = np.array([[1 + stretch, -shear], [-shear, 1 - stretch]])
        centre = np.linalg.pinv(form) @ linear
        squares, axes = np.linalg.eigh(form / (level + centre @ linear))
        roots = np.sqrt(np.where(squares > 0, squares, np.nan))
        return cls(middle + unit * centre, axes * roots @ axes.T / unit)

    @property
    def radii(self) -> np.ndarray:
        """The longer first, which is the circle's own."""
        return 1 / np.linalg.eigvalsh(np.nan_to_num(self.shape)).clip(_TINY)

    def polar(self, places: np.ndarray) -> np.ndarray:
        return (places - self.centre) @ self.shape @ [1, 1j]

    def miss(self, places: np.ndarray) -> float:
        """Over the whole way round, and not where the thing rests."""
        polar, steps = self.polar(places), np.linalg.norm(np.gradient(places, axis=0), axis=1)
        misses = np.abs(np.abs(polar) - 1)
        order = misses.argsort()
        return float(misses[order][steps[order].cumsum().searchsorted(steps.sum() / 2)] / 0.675)


def on_a_circle(path: Path, seed: int, imposed: str = "") -> tuple[Summary, Path] | None:
    """The law of a path's angle, with that angle: in degrees from the middle of the arc.

    The form is ``circle``, or ``oscillator`` for a pendulum. It is None for any other path.

    :param imposed: ``circle`` or ``pendulum``.
    """
    if path.places.shape[1] != 2 or not path.ranges.all():
        return None
    ellipse, slanted = (_Ellipse.through(path.places, is_round) for is_round in (True, False))
    if not np.isfinite(ellipse.shape).all():
        return None
    directions = np.sort(np.angle(ellipse.polar(path.places), deg=True))
    gaps = np.diff(directions, append=directions[0] + 360)
    swept, middle = 360 - gaps.max(), (directions + gaps / 2)[gaps.argmax()] + 180
    longer, shorter = slanted.radii
    if swept > _LEAST_SLANTED and _FLATTEST * longer < shorter < 1 / _TINY:
        ellipse = slanted
    is_round = ellipse.miss(path.places) < (_ROUND if swept > _LEAST_TURN else _ROUND_ARC)
    if not (imposed or (swept > _LEAST_SWING and is_round)):
        return None
    angles = (np.angle(ellipse.polar(path.places), deg=True) - middle + 180) % 360 - 180
    deviations = np.degrees(path.deviations.max(1, keepdims=True) / ellipse.radii[0])
    turned = Path(path.times, angles[:, None], deviations, (Concept("angle", "angle", unit="°"),))
    law = turned.read(0, {"": "auto", "circle": "rotation"}.get(imposed, imposed), seed)
    if not is_round:
        law = replace(law, doubt="The fit is poor: the path lies on no circle.")
    geometry = _geometry(path, ellipse, ellipse is not slanted)
    if law.form == "oscillator":
        return _as_a_pendulum(law, geometry["radius"], angles), turned
    circle = _as_a_circle(law, geometry, np.ptp(path.times))
    return (circle, turned) if circle and (imposed or swept > _LEAST_TURN) else None


def _as_a_circle(law: Summary, geometry: Intervals, duration: float) -> Summary | None:
    """From the law of an angle that keeps turning one way, steadily or not."""
    if law.form not in ("rotation", "parabola"):
        return None
    rate, change = law.constants.get("rate") or law.constants["slope"], {}
    if law.form == "parabola":
        change = {"angular_acceleration": law.constants["acceleration"]}
        if abs(law.constants["acceleration"]["mean"]) * duration > 2 * abs(rate["mean"]):
            return None
    period = law.constants.get("period") or _product(360, (rate, -1))
    speed = _product(math.tau, (geometry["radius"], 1), (period, -1))
    return replace(
        law,
        form="circle",
        constants={
            "period": period,
            **geometry,
            "speed": speed,
            "angular_velocity": rate,
            **change,
        },
        equation=law.equation.replace("z =", "angle ="),
        halves={name: own for name, own in law.halves.items() if name == "period"},
    )


def _as_a_pendulum(law: Summary, length: dict[str, float], angles: np.ndarray) -> Summary:
    """With the ``gravity`` that would swing a point mass on a string of this length."""
    lengthening = 2 / math.pi * ellipk(np.sin(np.radians(2**0.5 * angles.std()) / 2) ** 2)
    constants = law.constants | {"length": length}
    constants.setdefault("small_angle_period", _product(1 / lengthening, (constants["period"], 1)))
    gravity = _product(math.tau**2, (length, 1), (constants["small_angle_period"], -2))
    return replace(law, constants=constants | {"gravity": gravity})


def _geometry(path: Path, ellipse: _Ellipse, is_round: bool) -> Intervals:
    """Errors come from a jackknife over blocks of frames, since neighbours err together."""
    blocks = np.arange(len(path)) * _BLOCKS // len(path)
    others = [_Ellipse.through(path.places[blocks != k], is_round) for k in range(_BLOCKS)]
    means, *rest = ([own.radii[0], *own.centre] for own in (ellipse, *others))
    deviations = np.nan_to_num(np.std(rest, 0)) * (_BLOCKS - 1) ** 0.5
    return dict(zip(("radius", "centre_x", "centre_y"), map(about, means, deviations), strict=True))


def _product(factor: float, *powers: tuple[dict[str, float], int]) -> dict[str, float]:
    """The size of a product of independent constants' powers."""
    mean = abs(factor * math.prod(ends["mean"] ** power for ends, power in powers))
    shares = (power * deviation_of(ends) / ends["mean"] for ends, power in powers)
    return about(mean, mean * math.hypot(*shares))

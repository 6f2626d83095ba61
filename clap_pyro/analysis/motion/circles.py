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
_FLATTEST = 0.5
"""A circle that is seen at a slant is an ellipse, whose axes may have this ratio."""
_BLOCKS, _TINY = 6, 1e-100


@dataclass(frozen=True)
class _Ellipse:
    """:param shape: takes a place, from the ``centre``, to the unit circle."""

    centre: np.ndarray
    shape: np.ndarray

    @classmethod
    def through(cls, places: np.ndarray, is_round: bool) -> Self:
        """By least squares on the conic's equation. Its shape is NaN if it is no ellipse."""
        middle, unit = places.mean(0), places.std(0).max()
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
        return float(np.median(np.abs(np.abs(self.polar(places)) - 1)) / 0.675)


def on_a_circle(path: Path, seed: int, is_imposed: bool = False) -> tuple[Summary, Path] | None:
    """The law of a path's angle, with that angle in degrees from the x axis towards the y axis.

    The form is ``circle``, or ``oscillator`` for a pendulum. It is None for any other path.
    """
    if path.places.shape[1] != 2 or not path.ranges.all():
        return None
    ellipse = _Ellipse.through(path.places, True)
    directions = np.sort(np.angle(ellipse.polar(path.places), deg=True))
    swept = 360 - np.diff(directions, append=directions[0] + 360).max()
    slanted = _Ellipse.through(path.places, False)
    if is_slanted := swept > 270 and 1 / _TINY > slanted.radii[1] > _FLATTEST * slanted.radii[0]:
        ellipse = slanted
    most = _ROUND if swept > _LEAST_TURN else _ROUND_ARC
    if not (is_imposed or (swept > _LEAST_SWING and ellipse.miss(path.places) < most)):
        return None
    angles = np.angle(ellipse.polar(path.places), deg=True)[:, None]
    deviations = np.degrees(path.deviations.max(1, keepdims=True) / ellipse.radii[0])
    turned = Path(path.times, angles, deviations, (Concept("angle", "angle", unit="°"),))
    law = turned.read(0, "rotation" if is_imposed else "auto", seed)
    geometry, constants = _geometry(path, ellipse, not is_slanted), law.constants
    if law.form == "oscillator":
        return _as_a_pendulum(law, geometry["radius"], np.unwrap(angles[:, 0], period=360)), turned
    rate = constants.get("rate" if law.form == "rotation" else "slope")
    if (
        law.form not in ("rotation", "parabola")
        or not rate
        or not (is_imposed or swept > _LEAST_TURN)
    ):
        return None
    if abs(constants.get("acceleration", {"mean": 0})["mean"]) * np.ptp(path.times) > 2 * abs(
        rate["mean"]
    ):
        return None  # It turns back.
    period = constants.get("period") or _product(360, (rate, -1))
    found = {"period": period, **geometry, "angular_velocity": _product(1, (rate, 1), signed=True)}
    found["speed"] = _product(math.tau, (geometry["radius"], 1), (period, -1))
    if law.form == "parabola":
        found["angular_acceleration"] = constants["acceleration"]
    doubt = law.doubt or "The fit is poor: the path is no circle." * (
        ellipse.miss(path.places) > most
    )
    halves = {"period": law.halves["period"]} if "period" in law.halves else {}
    equation = law.equation.replace("z =", "angle =")
    return replace(
        law, form="circle", constants=found, equation=equation, halves=halves, doubt=doubt
    ), turned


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


def _product(
    factor: float, *powers: tuple[dict[str, float], int], signed: bool = False
) -> dict[str, float]:
    mean = factor * math.prod(ends["mean"] ** power for ends, power in powers)
    share = math.hypot(*(power * deviation_of(ends) / ends["mean"] for ends, power in powers))
    return about(mean if signed else abs(mean), abs(mean) * share)

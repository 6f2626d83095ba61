"""Forms that repeat: the oscillator and rotations. A ``phase`` is in cycles."""

import math
from collections.abc import Mapping

import pyro
import torch
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.readable.base import Constants, Readable
from clap_pyro.laws.readable.series import Series, grid

_OVERTONES = ("cos_2", "sin_2", "cos_3", "sin_3")


class Oscillator(Readable):
    """A decaying sinusoid, with two overtones, since a concept is seldom linear in the motion.

    ``drift`` is the share by which the frequency changes over the trained range.
    """

    name = "oscillator"
    equation = "{centre} + {amplitude} exp(-{decay} t) cos(2π (t/{period} + {phase}))"

    def prior(self) -> None:
        pyro.sample("period", LogNormal(math.log(self.span / 2), 1.2))
        pyro.sample("decay", Normal(0.0, 0.7 / self.span))
        pyro.sample("drift", Normal(0.0, 0.01))
        pyro.sample("centre", Normal(self.centre, self.unit))
        for name in ("cos", "sin"):
            pyro.sample(name, Normal(0.0, 0.5 * self.unit))
        for name in _OVERTONES:
            pyro.sample(name, Normal(0.0, (0.03 if name.endswith("2") else 0.015) * self.unit))

    def curve(
        self, t: Tensor, period: Tensor, decay: Tensor, drift: Tensor, centre: Tensor, **w: Tensor
    ) -> Tensor:
        within = t.clamp(0, self.span)
        angle = 2 * math.pi * (t + drift * within * (within / self.span - 1) / 2) / period
        fade = torch.exp(-decay * t)
        cos, sin = fade * angle.cos(), fade * angle.sin()
        # The overtones are powers of the fundamental, so they fade as a distortion of it would.
        cos_2, sin_2 = cos * cos - sin * sin, 2 * cos * sin
        cos_3, sin_3 = cos_2 * cos - sin_2 * sin, sin_2 * cos + cos_2 * sin
        overtones = (
            w["cos_2"] * cos_2 + w["sin_2"] * sin_2 + w["cos_3"] * cos_3 + w["sin_3"] * sin_3
        )
        return centre + overtones + w["cos"] * cos + w["sin"] * sin

    def starts(self, series: Series, typical: Constants) -> Mapping[str, Tensor | float]:
        periods = series.periods(48, self.span, least=0.5)
        return {"period": periods, **dict.fromkeys(("decay", "drift", *_OVERTONES), 0.0)}

    def report(self, constants: Constants) -> Constants:
        c = constants
        amplitude = c["cos"].hypot(c["sin"])
        # The period at a random moment, so that its interval covers the drift.
        moment = torch.rand_like(amplitude) - 0.5
        return {
            "period": c["period"] / (1 + c["drift"].mean(0) * moment),
            "amplitude": amplitude,
            "decay": c["decay"],
            "centre": c["centre"],
            "phase": _about_its_mean((-c["sin"]).atan2(c["cos"]) / (2 * math.pi)),
            "overtones": torch.stack([c[name] for name in _OVERTONES]).norm(dim=0) / amplitude,
        }

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return constants["period"] < 1.4 * (series.last - series.first)


class Turn(Readable):
    """An angle's steady rotation: z = start + rate · t."""

    name = "rotation"

    @property
    def equation(self) -> str:  # type: ignore[override]
        return f"{{start}} + {{rate}} t, wrapping at ±{self.spec.half_turn:.4g}"

    def prior(self) -> None:
        pyro.sample("start", Normal(0.0, 2 * self.spec.half_turn))
        pyro.sample("rate", Normal(0.0, 8 * self.spec.half_turn / self.span))

    def curve(self, t: Tensor, start: Tensor, rate: Tensor) -> Tensor:
        return start + rate * t

    def report(self, constants: Constants) -> Constants:
        return {"period": 2 * self.spec.half_turn / constants["rate"].abs(), **constants}

    def suits(self, angles: Tensor) -> Tensor:
        return angles


class Sawtooth(Readable):
    """A rotation in an ordinary concept: from ``first`` to ``last``, then back at a jump."""

    name = "rotation"
    equation = "{first} + ({last} - {first}) frac(t/{period} + {phase})"
    weight = 0.2

    def prior(self) -> None:
        pyro.sample("period", LogNormal(math.log(self.span / 2), 1.2))
        pyro.sample("phase", Normal(0.5, 0.4))
        pyro.sample("first", Normal(self.centre, self.unit))
        pyro.sample("last", Normal(self.centre, self.unit))

    def curve(
        self, t: Tensor, period: Tensor, phase: Tensor, first: Tensor, last: Tensor
    ) -> Tensor:
        return first + (last - first) * ((t / period + phase) % 1)

    def starts(self, series: Series, typical: Constants) -> Constants:
        return grid(period=series.periods(24, self.span, 0.4, 4), phase=torch.arange(0.5, 12) / 12)

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return passes(series, constants, 1)

    def suits(self, angles: Tensor) -> Tensor:
        return ~angles


def passes(series: Series, constants: Constants, events: int) -> Tensor:
    """Whether one of a cycle's evenly spaced ``events`` falls between the first and last points."""
    first, last = (
        (events * (t / constants["period"] + constants["phase"])).floor()
        for t in (series.first, series.last)
    )
    return last > first


def _about_its_mean(phase: Tensor) -> Tensor:
    """Draws of a phase, ``(draw, ...)``, wrapped so that they lie together."""
    angle = 2 * math.pi * phase
    mean = angle.sin().mean(0).atan2(angle.cos().mean(0)) / (2 * math.pi)
    return phase - (phase - mean).round()

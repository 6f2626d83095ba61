"""Forms that repeat: oscillators, signals of any shape, and rotations. A ``phase`` is in cycles."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pyro
import torch
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.readable.base import Constants, Readable
from clap_pyro.laws.readable.series import Series, grid

_OVERTONES = ("cos_2", "sin_2", "cos_3", "sin_3")
_SHAPED = 0.03
"""The share of a signal's power that must lie in its overtones, for it to be no oscillator."""
_WIDE_SWING = 0.002
"""The nome of a swing of 20°, whose period is 0.8% longer than a narrow one's."""
_QUADRATURE = np.transpose(np.polynomial.legendre.leggauss(4)).tolist()


class Oscillator(Readable):
    """A decaying sinusoid, with two overtones, since a concept is seldom linear in the motion.

    ``drift`` is the share by which the frequency changes over the trained range.
    """

    name = "oscillator"
    equation = "{centre} + {amplitude} exp(-{decay} t) cos(2π (t/{period} + {phase}))"
    headline = "period"
    tolerance = 0.15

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
            "period": c["period"] / (1 + _beyond_chance(c["drift"]) * moment),
            "amplitude": amplitude,
            "decay": c["decay"],
            "centre": c["centre"],
            "phase": _about_its_mean((-c["sin"]).atan2(c["cos"]) / (2 * math.pi)),
            "overtones": torch.stack([c[name] for name in _OVERTONES]).norm(dim=0) / amplitude,
        }

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return constants["period"] < 1.4 * (series.last - series.first)


class Pendulum(Readable):
    """An angle that swings freely at any amplitude, so that its period shortens as it dies down.

    The curve is the Fourier series of the exact solution, whose nome q falls as exp(−2 decay · t).
    ``period`` is the mean over the trained range.
    """

    name = "oscillator"
    equation = "a pendulum's swing of {amplitude} exp(-{decay} t) about {centre}"
    headline = "period"
    tolerance = 0.1

    def prior(self) -> None:
        pyro.sample("period", LogNormal(math.log(self.span / 2), 1.2))
        pyro.sample("nome", LogNormal(math.log(0.02), 1.2))
        pyro.sample("decay", Normal(0.0, 0.7 / self.span))
        pyro.sample("phase", Normal(0.5, 0.4))
        pyro.sample("centre", Normal(0.0, self.spec.half_turn))
        pyro.sample("gain", Normal(1.0, 0.02))  # Perspective stretches an angle a little.

    def curve(self, t: Tensor, centre: Tensor, gain: Tensor, **c: Tensor) -> Tensor:
        cycles = self._own_time(t, c) / self._own_time(self.span, c) * self.span / c["period"]
        return centre + gain * self._swing(2 * math.pi * (cycles + c["phase"]), self._nome(t, c))

    def starts(self, series: Series, typical: Constants) -> Mapping[str, Tensor | float]:
        nome = series.variance(series.z * math.pi / self.spec.half_turn).clamp(1e-6, 6) / 32
        tried = grid(period=series.periods(32, self.span, 0.7), phase=torch.arange(0.5, 8) / 8)
        return {**tried, "nome": nome, "decay": 0.0}

    def report(self, constants: Constants) -> Constants:
        c = dict(constants)
        return {
            "period": c["period"],
            "small_angle_period": c["period"] * self._own_time(self.span, c) / self.span,
            "amplitude": c["gain"] * self._swing(0 * c["nome"], c["nome"]),
            **{name: c[name] for name in ("decay", "centre", "phase")},
        }

    def shows(self, series: Series, constants: Constants) -> Tensor:
        """A narrow swing is left to the oscillator."""
        return (constants["period"] < series.last - series.first) & (
            constants["nome"] > _WIDE_SWING
        )

    def suits(self, angles: Tensor) -> Tensor:
        return angles

    def _swing(self, phase: Tensor, q: Tensor) -> Tensor:
        terms = [
            (-1) ** (n // 2) / n * q ** (n / 2) / (1 + q**n) * (n * phase).cos() for n in (1, 3, 5)
        ]
        return 8 * self.spec.half_turn / math.pi * (terms[0] + terms[1] + terms[2])

    def _nome(self, t: Tensor | float, c: Constants) -> Tensor:
        return (c["nome"] * torch.exp(-2 * c["decay"] * t)).clamp(max=0.4)

    def _own_time(self, t: Tensor | float, c: Constants) -> Any:
        """How long a narrow swing takes to reach the phase that this one has at ``t``."""
        nomes = ((self._nome(t * (1 + node) / 2, c), weight) for node, weight in _QUADRATURE)
        return t / 2 * sum(weight / (1 + 2 * q + 2 * q**4).square() for q, weight in nomes)


class Periodic(Readable):
    """A repeating signal of any shape, such as a heartbeat: a Fourier series on a sloping base.

    ``drift`` and ``bend`` let its frequency wander.
    """

    name = "periodic"
    equation = "{centre} + a shape that repeats every {period}"
    headline = "period"
    tolerance = 0.25
    weight = 0.3
    harmonics: ClassVar[int] = 3

    def prior(self) -> None:
        pyro.sample("period", LogNormal(math.log(self.span / 5), 1.0))
        pyro.sample("decay", Normal(0.0, 0.3 / self.span))
        for name in ("drift", "bend"):
            pyro.sample(name, Normal(0.0, 0.02))
        pyro.sample("centre", Normal(self.centre, self.unit))
        pyro.sample("trend", Normal(0.0, 0.2 * self.unit))
        for k, wave in self._waves():
            pyro.sample(f"{wave}_{k}", Normal(0.0, 0.5 * self.unit / k))

    def curve(self, t: Tensor, period: Tensor, decay: Tensor, **c: Tensor) -> Tensor:
        u = (t / self.span).clamp(0, 1)
        ahead = self.span * u * (u - 1) * (c["drift"] / 2 + c["bend"] * (u - 0.5))
        angle = 2 * math.pi * (t + ahead) / period
        shape = sum(c[f"{wave}_{k}"] * getattr(k * angle, wave)() for k, wave in self._waves())
        return c["centre"] + c["trend"] * (u - 0.5) + torch.exp(-decay * t) * shape

    def starts(self, series: Series, typical: Constants) -> Mapping[str, Tensor | float]:
        """The strongest frequency may be an overtone, so multiples of its period are tried too."""
        periods = series.periods(36, self.span, least=1.8, most=5)
        multiples = periods[..., -1:] * torch.arange(2, 6).to(periods)
        still = dict.fromkeys(("decay", "drift", "bend"), 0.0)
        return {"period": torch.cat([periods, multiples], -1), **still}

    def report(self, constants: Constants) -> Constants:
        c = constants
        moment = torch.rand_like(c["period"]) - 0.5
        pace = (
            1
            + _beyond_chance(c["drift"]) * moment
            + _beyond_chance(c["bend"]) * (3 * moment**2 - 0.25)
        )
        amplitude = self._powers(c).sum(0).sqrt()
        return {"period": c["period"] / pace, "amplitude": amplitude, "centre": c["centre"]}

    def shows(self, series: Series, constants: Constants) -> Tensor:
        """It repeats, it is no sinusoid, and it does not repeat two or three times as fast."""
        powers = self._powers(constants)
        shares = powers / powers.sum(0)
        own = 1 - torch.stack([shares[0], shares[1::2].sum(0), shares[2::3].sum(0)])
        # Over two cycles, any slow wander of a fast oscillation could pass for a fundamental.
        cycles = torch.where(shares.argmax(0) < 2, 1.8, 3.5)
        repeats = constants["period"] < (series.last - series.first) / cycles
        return repeats & (own[0] > _SHAPED) & (own.amin(0) > _SHAPED / 4)

    def _powers(self, c: Constants) -> Tensor:
        squares = torch.stack([c[f"{wave}_{k}"].square() for k, wave in self._waves()])
        return squares[::2] + squares[1::2]

    def _waves(self) -> Iterator[tuple[int, str]]:
        return itertools.product(range(1, self.harmonics + 1), ("cos", "sin"))


class Pulses(Periodic):
    """A repeating signal with sharp features, which need more harmonics."""

    harmonics = 8


class Turn(Readable):
    """An angle's steady rotation: z = start + rate · t."""

    name = "rotation"
    headline = "period"
    tolerance = 0.15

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
    headline = "period"
    tolerance = 0.1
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


def _beyond_chance(draws: Tensor) -> Tensor:
    """The size of their mean, less what two of their deviations could account for."""
    return (draws.mean(0).square() - 4 * draws.var(0)).clamp(min=0).sqrt()


def _about_its_mean(phase: Tensor) -> Tensor:
    """Draws of a phase, ``(draw, ...)``, wrapped so that they lie together."""
    angle = 2 * math.pi * phase
    mean = angle.sin().mean(0).atan2(angle.cos().mean(0)) / (2 * math.pi)
    return phase - (phase - mean).round()

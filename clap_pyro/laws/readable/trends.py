"""Forms that do not repeat: constant, line, parabola, exponential, and none of these."""

import math

import pyro
import torch
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.readable.base import Constants, Readable
from clap_pyro.laws.readable.series import Series


class Constant(Readable):
    """z = level."""

    name = "constant"
    equation = "{level}"
    widens = False
    needs_time = False

    def prior(self) -> None:
        pyro.sample("level", Normal(self.centre, self.unit))

    def curve(self, *t: Tensor, level: Tensor) -> Tensor:
        return level + 0 * t[0]

    def residual_kinds(self, ratios: Tensor) -> Tensor:
        return ratios == 0


class Flexible(Constant):
    """None of the named forms: a mixture of Gaussian processes about a level."""

    name = "none"
    equation = ""

    def residual_kinds(self, ratios: Tensor) -> Tensor:
        return ratios > 0


class Line(Readable):
    """z = start + slope · t, with a slope for each input where there are several."""

    name = "line"
    headline = "slope"
    needs_time = False

    def prior(self) -> None:
        pyro.sample("start", Normal(self.centre, self.unit))
        for name, span in zip(self._slopes(), self.clock.spans, strict=True):
            pyro.sample(name, Normal(0.0, self.unit / span))

    def curve(self, *t: Tensor, start: Tensor, **slopes: Tensor) -> Tensor:
        return start + sum(slopes[name] * x for name, x in zip(self._slopes(), t, strict=True))

    @property
    def equation(self) -> str:  # type: ignore[override]
        terms = zip(self._slopes(), self.clock.symbols, strict=True)
        return " + ".join(["{start}", *(f"{{{name}}} {symbol}" for name, symbol in terms)])

    def suits(self, angles: Tensor) -> Tensor:
        return ~angles | (not self.clock.is_time)  # An angle's line is a rotation.

    def _slopes(self) -> list[str]:
        count = len(self.clock.spans)
        return ["slope"] if count == 1 else [f"slope_{i}" for i in range(count)]


class Parabola(Readable):
    """z = start + velocity · t + acceleration · t² / 2."""

    name = "parabola"
    equation = "{start} + {velocity} t + {acceleration} t²/2"
    headline = "acceleration"
    averages = ("slope",)

    def prior(self) -> None:
        pyro.sample("start", Normal(self.centre, self.unit))
        pyro.sample("velocity", Normal(0.0, 3 * self.unit / self.span))
        pyro.sample("acceleration", Normal(0.0, 6 * self.unit / self.span**2))

    def curve(self, t: Tensor, start: Tensor, velocity: Tensor, acceleration: Tensor) -> Tensor:
        return start + velocity * t + acceleration * t**2 / 2

    def shows(self, series: Series, constants: Constants) -> Tensor:
        """An angle that turns at a nearly steady rate is left to a rotation."""
        seen, acceleration = series.last - series.first, constants["acceleration"]
        rate = constants["velocity"] + acceleration * (series.first + seen / 2)
        change = acceleration.abs() * seen
        turns_gained = change * seen / (4 * self.spec.half_turn)
        return ~self.angles.unsqueeze(-1) | (change > rate.abs() / 2) | (turns_gained > 2)


class Exponential(Readable):
    """z = limit + distance · exp(−rate · t). A negative rate is growth."""

    name = "exponential"
    equation = "{limit} + {distance} exp(-{rate} t)"
    headline = "rate"
    averages = ("slope",)
    weight = 0.2

    def prior(self) -> None:
        pyro.sample("limit", Normal(self.centre, self.unit))
        pyro.sample("distance", Normal(0.0, self.unit))
        pyro.sample("rate", Normal(1 / self.span, 4 / self.span))

    def curve(self, t: Tensor, limit: Tensor, distance: Tensor, rate: Tensor) -> Tensor:
        return limit + distance * torch.exp(-rate * t)

    def starts(self, series: Series, typical: Constants) -> Constants:
        return {"rate": torch.linspace(-2.5, 3.3, 24).sinh() / self.span}

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return constants["rate"].abs() * (series.last - series.first) > 1

    def report(self, constants: Constants) -> Constants:
        time = math.log(2) / constants["rate"]
        is_growth = constants["rate"].mean(0) < 0
        return {
            **constants,
            "doubling_time": (-time).where(is_growth, torch.nan),
            "half_life": time.where(~is_growth, torch.nan),
        }


class Growth(Readable):
    """An exponential that starts from nothing: z = start · 2^(t / doubling_time)."""

    name = "exponential"
    equation = "{start} 2^(t/{doubling_time})"
    headline = "doubling_time"
    tolerance = 0.05
    weight = 0.3

    def prior(self) -> None:
        pyro.sample("start", Normal(0.0, abs(self.centre) / 2 + self.unit / 10))
        pyro.sample("doubling_time", LogNormal(math.log(self.span / 3), 0.8))

    def curve(self, t: Tensor, start: Tensor, doubling_time: Tensor) -> Tensor:
        return start * torch.exp2(t / doubling_time)

    def starts(self, series: Series, typical: Constants) -> Constants:
        return {"doubling_time": self.span * torch.logspace(-1.2, 0.3, 16)}

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return constants["doubling_time"] < series.last - series.first

    def report(self, constants: Constants) -> Constants:
        return {**constants, "rate": -math.log(2) / constants["doubling_time"]}

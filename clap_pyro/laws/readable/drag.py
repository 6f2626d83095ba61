"""Forms that settle to a terminal speed."""

import math

import pyro
import torch
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.readable.base import Constants, Readable
from clap_pyro.laws.readable.series import Series, grid

_SETTLED, _UNSETTLED = 0.12, 0.15
"""The speed must end within the first share of the terminal one, and start beyond the second."""


class LinearDrag(Readable):
    """A steady pull against a drag in proportion to the speed, as in oil."""

    name = "drag"
    equation = (
        "from {start}, a velocity that settles to {terminal_velocity} in about {time_constant}"
    )
    headline = "terminal_speed"
    averages = ("slope", "acceleration")
    weight = 0.07

    def prior(self) -> None:
        pyro.sample("start", Normal(self.centre, self.unit))
        pyro.sample("terminal_velocity", Normal(0.0, 2 * self.unit / self.span))
        pyro.sample("time_constant", LogNormal(math.log(self.span / 4), 0.8))
        self._prior_of_start()

    def _prior_of_start(self) -> None:
        pyro.sample("velocity", Normal(0.0, self.unit / self.span))

    def curve(self, t: Tensor, start: Tensor, terminal_velocity: Tensor, **c: Tensor) -> Tensor:
        lag = c["time_constant"] * -torch.expm1(-t / c["time_constant"])
        return start + terminal_velocity * (t - lag) + c["velocity"] * lag

    def starts(self, series: Series, typical: Constants) -> Constants:
        return {"time_constant": self.span * torch.logspace(-1.5, 0, 10)}

    def report(self, constants: Constants) -> Constants:
        return {"terminal_speed": constants["terminal_velocity"].abs(), **constants}

    def shows(self, series: Series, constants: Constants) -> Tensor:
        step = 1e-4 * self.span

        def shortfall(t: Tensor) -> Tensor:
            velocity = (self.curve(t + step, **constants) - self.curve(t, **constants)) / step
            return (velocity / constants["terminal_velocity"] - 1).abs()

        return (shortfall(series.last) < _SETTLED) & (shortfall(series.first) > _UNSETTLED)

    def suits(self, angles: Tensor) -> Tensor:
        return ~angles


class QuadraticDrag(LinearDrag):
    """A fall against a drag in proportion to the speed's square, as in air.

    ``head_start`` is how many time constants it had fallen for at t = 0.
    """

    def _prior_of_start(self) -> None:
        pyro.sample("head_start", Normal(0.2, 0.4))

    def curve(self, t: Tensor, start: Tensor, terminal_velocity: Tensor, **c: Tensor) -> Tensor:
        before = c["head_start"]
        now = before + t / c["time_constant"]
        fallen = torch.logaddexp(now, -now) - torch.logaddexp(before, -before)
        return start + terminal_velocity * c["time_constant"] * fallen

    def starts(self, series: Series, typical: Constants) -> Constants:
        return grid(**super().starts(series, typical), head_start=torch.tensor([0.0, 0.3, 0.6]))

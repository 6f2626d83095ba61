"""Forms that bounce. A ``phase`` is in cycles."""

import math

import pyro
import torch
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.readable.base import Constants, Readable
from clap_pyro.laws.readable.cycles import passes
from clap_pyro.laws.readable.series import Series, grid


class Walls(Readable):
    """Steady motion, reflected between two walls."""

    name = "bounce"
    equation = "{low_wall} + ({high_wall} - {low_wall}) |2 frac(t/{period} + {phase}) - 1|"
    headline = "speed"
    weight = 0.2

    def prior(self) -> None:
        pyro.sample("period", LogNormal(math.log(1.5 * self.span), 1.3))
        pyro.sample("phase", Normal(0.5, 0.4))
        pyro.sample("low_wall", Normal(self.centre - 0.6 * self.unit, 0.5 * self.unit))
        pyro.sample("high_wall", Normal(self.centre + 0.6 * self.unit, 0.5 * self.unit))

    def curve(
        self, t: Tensor, period: Tensor, phase: Tensor, low_wall: Tensor, high_wall: Tensor
    ) -> Tensor:
        return low_wall + (high_wall - low_wall) * (2 * ((t / period + phase) % 1) - 1).abs()

    def starts(self, series: Series, typical: Constants) -> Constants:
        """A grid, and the motion of the first two points between the walls as they are known."""
        tried = grid(
            period=series.periods(28, self.span, 0.04, 4), phase=torch.arange(0.5, 16) / 16
        )
        low, high = typical["low_wall"], typical["high_wall"]
        ends = [0, min(1, series.z.shape[-1] - 1)]
        fall = ((high - series.z[..., ends]) / (2 * (high - low))).nan_to_num(0).clamp(0, 0.5)
        rate = (fall.diff() / series.t[..., ends, 0].diff()).nan_to_num(0, 0, 0)
        period = 1 / rate.abs().clamp(min=1e-3 / self.span)
        phase = (fall[..., :1] * rate.sign() - series.first / period) % 1
        return {
            name: torch.cat([tried[name].to(value).expand(*value.shape[:2], -1), value], -1)
            for name, value in {"period": period, "phase": phase}.items()
        }

    def report(self, constants: Constants) -> Constants:
        width = constants["high_wall"] - constants["low_wall"]
        return {"speed": 2 * width.abs() / constants["period"], **constants}

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return passes(series, constants, 2)


class Floor(Readable):
    """Free fall onto a floor. Each flight lasts exp(−loss) times as long as the one before.

    ``period`` is the length of the flight that is under way at t = 0.
    """

    name = "bounce"
    equation = "{floor} + arcs of acceleration {acceleration}, restitution {restitution}"
    headline = "acceleration"
    weight = 0.2

    def prior(self) -> None:
        pyro.sample("period", LogNormal(math.log(self.span / 2), 1.0))
        pyro.sample("phase", Normal(0.5, 0.4))
        pyro.sample("loss", Normal(0.15, 0.2))
        pyro.sample("floor", Normal(self.centre, self.unit))
        pyro.sample("height", Normal(0.0, 1.5 * self.unit))

    def curve(
        self, t: Tensor, period: Tensor, phase: Tensor, loss: Tensor, floor: Tensor, height: Tensor
    ) -> Tensor:
        loss = loss.where(loss.abs() > 1e-6, 1e-6)
        lost, time = -torch.expm1(-loss), t / period + phase
        flight = (torch.log1p((-lost * time).clamp(min=1e-9 - 1)) / -loss).floor()
        since, length = time + torch.expm1(-loss * flight) / lost, torch.exp(-loss * flight)
        return floor + height * (4 * since * (length - since)).clamp(min=0)

    def starts(self, series: Series, typical: Constants) -> Constants:
        periods, phases = series.periods(14, self.span, 0.6, 4), torch.arange(0.5, 8) / 8
        return grid(period=periods, phase=phases, loss=torch.tensor([0.01, 0.17, 0.35]))

    def report(self, constants: Constants) -> Constants:
        c = dict(constants)
        acceleration = -8 * c["height"] / c["period"] ** 2
        return {"acceleration": acceleration, "restitution": torch.exp(-c.pop("loss")), **c}

    def shows(self, series: Series, constants: Constants) -> Tensor:
        return passes(series, constants, 1)

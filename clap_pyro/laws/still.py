"""The law of a concept that stays the same through a sequence."""

import math
from typing import ClassVar

import pyro
from pyro.distributions import Normal
from torch import Tensor
from torch.distributions import Distribution

from clap_pyro.laws.base import LawSpec, Points, RandomFunction
from clap_pyro.laws.kernels import Positive


class Still(RandomFunction):
    """level ~ N(0, 1), and z ~ N(level, σ_z² + s²), with s learnt for each concept.

    In training, the guide gives a target the context's average in place of its own value. What
    these concepts say of a frame must then hold for the whole sequence, which lets them swap.
    """

    pooled: ClassVar[bool] = True
    context_points = 2**20

    def __init__(self, spec: LawSpec) -> None:
        super().__init__(spec)
        self.noise = Positive(0.03, spec.numbers)

    def variance(self) -> Tensor:
        return self.spec.sigma_z**2 + self.noise().square().to(self.noise.raw)

    def model(self, x: Tensor) -> Distribution:
        return Normal(pyro.sample("level", Normal(0.0, 1.0)), self.variance().sqrt())

    def guide(self, points: Points) -> None:
        count, mean = _summary(points)
        precision = 1 + count / self.variance()
        pyro.sample("level", Normal(mean * (1 - 1 / precision), precision.rsqrt()))

    def evidence(self, points: Points) -> Tensor:
        (count, mean), variance = _summary(points), self.variance()
        scatter = count * points.average((points.z - mean.unsqueeze(-1)).square()).squeeze(-1)
        misfit = scatter / variance + count * mean.square() / (variance + count)
        return -(misfit + count * (math.tau * variance).log() + (count / variance).log1p()) / 2


def _summary(points: Points) -> tuple[Tensor, Tensor]:
    return points.mask.sum(-2, keepdim=True), points.average(points.z).squeeze(-1)

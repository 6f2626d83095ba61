"""The law of a concept that stays the same through a sequence."""

import math
from typing import ClassVar

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor
from torch.distributions import Distribution

from clap_pyro.laws.base import ProgramLaw
from clap_pyro.laws.kernels import Positive
from clap_pyro.laws.points import LawSpec, Points

_LEVEL, _QUANTILE = 0.9, 1.645  # A Gaussian's central 90% lies within 1.645 deviations.
_RATE = 0.1


class Still(ProgramLaw):
    """level ~ N(0, 1), and z ~ N(level, σ_z² + s²), with s tuned for each concept.

    In training, the guide gives a target the context's average in place of its own value. What
    these concepts say of a frame must then hold for the whole sequence, which lets them swap.
    """

    pooled: ClassVar[bool] = True
    context_points = 2**20

    def __init__(self, spec: LawSpec) -> None:
        super().__init__(spec)
        self.noise = Positive(0.03, spec.numbers, by_gradient=False)

    def variance(self) -> Tensor:
        return self.spec.sigma_z**2 + self.noise().square().to(self.noise.raw)

    def model(self, x: Tensor) -> Distribution:
        return Normal(pyro.sample("level", Normal(0.0, 1.0)), self.variance().sqrt())

    def guide(self, points: Points) -> None:
        _, total, mean = self._weighted(points)
        pyro.sample("level", Normal(mean * total / (1 + total), (1 + total).rsqrt()))

    def evidence(self, points: Points) -> Tensor:
        precision, total, mean = self._weighted(points)
        each = precision * (points.z[..., 0] - mean).square()
        each = each - (precision / math.tau).where(points.mask, 1).log()
        misfit = each.sum(-2, keepdim=True) + mean.square() * total / (1 + total)
        return -(misfit + total.log1p()) / 2

    def tune_priors(self, points: Points, encoder_is_fixed: bool) -> None:
        """Move s until 90% of the points lie in the 90% interval that the others give them.

        The errors of a look have heavy tails, so their variance would make that interval too wide.
        """
        precision, total, mean = self._weighted(points)
        errors = (points.z[..., 0] - mean).abs() * (precision / (1 - precision / total)).sqrt()
        errors = errors.where(points.mask & errors.isfinite(), torch.nan).flatten(0, -2)
        ratio = (errors.nanquantile(_LEVEL, 0) / _QUANTILE).nan_to_num(1).clamp(1e-2, 1e2)
        variance = self.variance() * ratio ** (2 * _RATE)
        self.noise.set((variance - self.spec.sigma_z**2).clamp(min=0).sqrt())

    def _weighted(self, points: Points) -> tuple[Tensor, Tensor, Tensor]:
        """Each point's precision, their sum, and the mean under those weights."""
        variance = self.variance()
        if points.deviation is not None:
            variance = variance + points.deviation[..., 0].square()
        precision = points.mask / variance
        total = precision.sum(-2, keepdim=True)
        mean = (precision * points.z[..., 0]).sum(-2, keepdim=True) / total.clamp(min=1e-12)
        return precision, total, mean

"""A law written from nothing. From the repository's root:

clap-pyro train boba-1 --law examples.custom_law:KernelSmoother --minutes 2 --out runs/smoother
"""

import torch
from pyro.distributions import Normal
from torch import Tensor, nn

from clap_pyro import LawSpec, ParsedLaw, Points


class KernelSmoother(ParsedLaw):
    """A weighted mean of the context, which grows less sure away from it."""

    def __init__(self, spec: LawSpec, *, sharpness: float = 30.0) -> None:
        super().__init__(spec)
        # One row of parameters for each concept keeps the concepts independent.
        self.log_sharpness = nn.Parameter(torch.full((spec.concepts, 1), sharpness).log())
        self.log_noise = nn.Parameter(torch.full((spec.concepts, 1), -2.0))

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        # Axes: (..., batch, target, point, concept, size).
        gaps = (x_target.unsqueeze(-3) - context.x.unsqueeze(-4)).square().sum(-1, keepdim=True)
        weights = (1 + self.log_sharpness.exp() * gaps) ** -3 * context.mask[..., None, :, :, None]
        total = weights.sum(-3) + 1e-9
        loc = (weights * context.z.unsqueeze(-4)).sum(-3) / total
        return Normal(loc, self.spec.sigma_z + self.log_noise.exp() * total**-0.2)

"""The posterior of the constants that all sequences share."""

from collections.abc import Mapping

import torch
from pyro.distributions import MultivariateNormal
from torch import Tensor, nn

from clap_pyro.errors import warn
from clap_pyro.laws.modes import spread_of

_FARTHEST = 30.0
"""In deviations. A Gaussian fit says nothing of what lies beyond."""


class Shared(nn.Module):
    """q(θ): a Gaussian in the unconstrained sites, for each concept or for a joint law's group.

    SVI moves it in coordinates that ``root`` whitens, so that Adam's steps suit its width.

    :param draws: from the priors, ``(draw, concept, size)``.
    """

    centre: Tensor
    root: Tensor
    sequences: Tensor
    """How many share the constants. Each bears that share of their KL."""

    def __init__(self, draws: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", draws.median(0).values.double())
        self.register_buffer("root", spread_of(draws).double().diag_embed())
        self.register_buffer("sequences", torch.ones_like(draws[0, 0, 0], dtype=torch.long))
        self.is_fitted = False
        self.shift = nn.Parameter(torch.zeros_like(self.centre, dtype=torch.float32))
        self.stretch = nn.Parameter(torch.zeros_like(self.root, dtype=torch.float32))

    def posterior(self, held: Mapping[int, Tensor] | None = None) -> MultivariateNormal:
        """Its batch shape is ``(..., 1, 1, concept)``.

        :param held: values of some coordinates, on which the others are conditioned.
        """
        loc = self.centre + (self.root @ self.shift.to(self.root).unsqueeze(-1)).squeeze(-1)
        loc, factor = loc[None, None], self.root @ self._stretch()
        if held:
            covariance = factor @ factor.mT
            least = 1e-10 * covariance.diagonal(0, -2, -1).diag_embed()
            for at, value in held.items():
                gain = covariance[..., at] / covariance[..., at, at, None]
                miss, reach = value - loc[..., at], _FARTHEST * covariance[..., at, at].sqrt()
                if (miss.abs() > reach).any():
                    warn(
                        "A condition lies far outside its constant's posterior, so the others "
                        "follow it only part of the way. To set it regardless, use `do`."
                    )
                loc = loc + gain * miss.clamp(-reach, reach).unsqueeze(-1)
                covariance = covariance - gain.unsqueeze(-1) * covariance[..., at, None, :]
            factor = torch.linalg.cholesky_ex(covariance + least).L
        return MultivariateNormal(loc, scale_tril=factor, validate_args=False)

    @torch.no_grad()
    def set(self, loc: Tensor, factor: Tensor) -> None:
        """Only buffers change, so the weights of several processes stay in step."""
        self.is_fitted = True
        self.root.copy_(
            torch.linalg.solve_triangular(self._stretch(), factor, upper=False, left=False)
        )
        self.centre.copy_(loc - (self.root @ self.shift.to(self.root).unsqueeze(-1)).squeeze(-1))

    def _stretch(self) -> Tensor:
        stretch = self.stretch.to(self.root)
        return stretch.tril(-1) + stretch.diagonal(0, -2, -1).exp().diag_embed()

"""The exact Gaussian process."""

from typing import ClassVar

import torch
from pyro.distributions import MultivariateNormal, Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn

from clap_pyro.laws.base import ParsedLaw
from clap_pyro.laws.family import remembers_options
from clap_pyro.laws.kernels import Positive, named_kernel
from clap_pyro.laws.points import LawSpec, Points

_JITTERS = (1e-10, 1e-7, 1e-4)


class GP(ParsedLaw):
    """f ~ GP(m, k), and z_t ~ N(f(x_t), σ_z² + s²), with m, k and the noise s learned.

    The latent is f at the targets, with event shape ``(dim, target)``. A concept's dims share its
    kernel and are independent. The algebra is done in float64.

    :param kernel: names joined by ``+``, or a module from ``(..., concept, point, input)`` to
        ``(..., concept, point, point)``.
    """

    estimator = "sampled"
    latent_at_targets = True
    widens = has_prior = True

    # It is exact between frames and on them, so made-up or repeated targets would only mislead it.
    needs: ClassVar = {"episodes.repeat_share": (None, 0), "episodes.between_share": (None, 0)}

    @remembers_options
    def __init__(self, spec: LawSpec, *, kernel: str | nn.Module = "matern+linear") -> None:
        super().__init__(spec)
        self.kernel = named_kernel(kernel, spec) if isinstance(kernel, str) else kernel
        self.mean = nn.Parameter(torch.zeros(spec.concepts, 1, spec.concept_size))
        self.noise = Positive(0.1, spec.concepts, 1)

    def noise_variance(self) -> Tensor:
        """Of z about f, ``(concept, 1)``."""
        return self.spec.sigma_z**2 + self.noise().square()

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin:
        count = points.x.shape[-3]
        x = torch.cat([points.x, x_target], -3).transpose(-2, -3).double()
        seen = points.mask.mT.double()
        ones = seen.new_ones(*seen.shape[:-1], x_target.shape[-3])
        real = torch.cat([seen, ones], -1)
        noise = self.noise_variance()
        if points.deviation is not None:
            noise = noise + points.deviation.square().mean(-1).mT
        # A masked point gets a row of the identity, which cuts it off from the others.
        diagonal = torch.cat([seen * noise + (1 - seen), 0 * ones], -1)
        joint = self.kernel(x) * real.unsqueeze(-1) * real.unsqueeze(-2) + diagonal.diag_embed()
        # The joint factor's last block is the factor of the posterior covariance.
        factor = _cholesky(joint, real)
        residual = (points.z.transpose(-2, -3) - self.mean).double() * seen.unsqueeze(-1)
        white = torch.linalg.solve_triangular(factor[..., :count, :count], residual, upper=False)
        loc = self.mean + factor[..., count:, :count] @ white
        scale_tril = factor[..., count:, count:].unsqueeze(-3).unsqueeze(-5)
        return MultivariateNormal(loc.mT.unsqueeze(-4), scale_tril=scale_tril).to_event(1)

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        assert latent is not None
        loc = latent.squeeze(-4).movedim(-1, -3).to(context.z.dtype)
        return Normal(loc, self.noise_variance().sqrt().to(loc.dtype))


def _cholesky(matrix: Tensor, real: Tensor) -> Tensor:
    """Factor each matrix with the least jitter that works, never waiting on the device."""
    with torch.no_grad():
        unit = (matrix.diagonal(dim1=-2, dim2=-1) * real + 1e-6).diag_embed()
        jitter = torch.full_like(matrix[..., :1, :1], _JITTERS[-1])
        for smaller in _JITTERS[-2::-1]:
            works = torch.linalg.cholesky_ex(matrix + smaller * unit).info == 0
            jitter = jitter.masked_fill(works[..., None, None], 10 * smaller)
    return torch.linalg.cholesky_ex(matrix + jitter * unit).L

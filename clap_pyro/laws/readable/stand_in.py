"""The model that networks train under in place of ``auto``: a mixture of Student-t processes.

It costs a tenth of fitting the forms, and its predictive density is exact. Given a component k,

    σ² ~ InverseGamma(ν/2, ν s²/2),   z ~ N(0, σ² (W + level + K_k)),

where W holds the points' relative variances, and the level has an almost flat prior. The kernels
K_k are the kinds of residual, with and without a slope; polynomials; and sinusoids at the frequency
that suits the context best. Bounces and sawteeth fall to the rough kernels.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn

from clap_pyro.laws.readable.predictive import student_log_density
from clap_pyro.laws.readable.residuals import Residuals
from clap_pyro.laws.readable.series import Series
from clap_pyro.updates import after_step

_FREEDOM = 1.0
"""ν, which leaves the noise about as free as it is under the forms."""
_FLAT, _SLOPE = 1e8, 1e4
_RATIOS = (1e2, 3e3, 1e5, 3e6)
"""Of a polynomial's or a sinusoid's variance to the noise's."""
_TRENDS = ((1, 0, 0, 0, 0), (1, 0.7, 0, 0, 0), (1, 0.5, 0.1, 0.02, 0.005))
"""The relative sizes of t, t², ... t⁵, with t from -1 to 1 over the context."""
_WAVES = ((1, 1, 0.04, 0.04, 0, 0), (1, 1, 0.08, 0.08, 0.1, 0.1))
"""The same for cos, sin, t cos, t sin, and the first overtone's two."""
_FREQUENCIES = 48
_RATE = 0.02


class ProcessMixture(nn.Module):
    """Each concept's weights on the components, and its s, follow their posteriors in training."""

    sizes: Tensor
    weights: Tensor
    noise: Tensor

    def __init__(self, concepts: int, kinds: int, is_time: bool, floor: float, unit: float) -> None:
        super().__init__()
        self.is_time, self.floor = is_time, floor
        rows = [(*row, *[0] * 6) for row in _TRENDS] + [(*[0] * 5, *row) for row in _WAVES]
        sizes = torch.tensor([[ratio * r**2 for r in row] for row in rows for ratio in _RATIOS])
        count = 2 * kinds + len(sizes) * is_time
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("weights", torch.full((concepts, count), 1 / count))
        self.register_buffer("noise", torch.full((concepts,), max(0.01 * unit, floor)))

    def forward(self, context: Series, both: Series, known: int, residuals: Residuals) -> Tensor:
        """log p(z_T | z_C), ``(batch, concept)``. ``both`` starts with the ``known`` context."""
        # The level's prior is not quite flat, so it is centred on the context.
        z = both.weight * (both.z - context.average(context.z))
        whitened = [
            _whitened(kernel, both, z) for kernel in self._kernels(context, both, residuals)
        ]
        squares = torch.cat([white.square() for white, _ in whitened], 2)
        log_scales = torch.cat([each.expand(*z.shape[:2], -1, -1) for _, each in whitened], 2)
        noise = self.noise.double().square().unsqueeze(-1)
        prior = (0.9 * self.weights + 0.1 / self.weights.shape[1]).log()

        def log_joint(points: slice) -> Tensor:
            count, total = (
                both.mask[..., points].sum(-1, keepdim=True),
                squares[..., points].sum(-1),
            )
            density = student_log_density(total, count, noise, noise.new_tensor(_FREEDOM))
            return prior + density - log_scales[..., points].sum(-1)

        # The factors are triangular, so the context's own evidence is in their first rows.
        whole = log_joint(slice(None))
        variance = (_FREEDOM * noise + squares.sum(-1)) / (_FREEDOM + both.count)
        after_step(partial(self._tune, whole.detach().softmax(-1), variance.detach()))
        log_weights = both.weight.where(both.mask, 1)[..., known:].log().sum(-1)
        return whole.logsumexp(-1) - log_joint(slice(known)).logsumexp(-1) + log_weights

    def _tune(self, shares: Tensor, variance: Tensor) -> None:
        self.weights.lerp_(shares.mean(0).nan_to_num(0).to(self.weights), _RATE)
        found = ((shares * variance.log()).sum(-1).mean(0) / 2).to(self.noise)
        moved = self.noise.log().lerp(found, _RATE).exp().clamp(min=self.floor)
        self.noise.copy_(moved.where(moved.isfinite(), self.noise))

    @torch.no_grad()
    def _kernels(self, context: Series, both: Series, residuals: Residuals) -> list[Tensor]:
        """Each is ``(batch, concept or 1, component, point, point)``."""
        middle = context.average(context.t.movedim(-1, 0)).movedim(0, -1)
        t = (both.t - middle) / middle.new_tensor(residuals.spans)
        processes = residuals.short_covariances(t * t.new_tensor(residuals.spans))
        kernels = [processes, processes + _SLOPE * (t @ t.mT).unsqueeze(2)]
        if not self.is_time:
            return kernels
        since = t[..., 0] * residuals.spans[0]
        seen = (context.last - context.first).where(
            context.last > context.first, residuals.spans[0]
        )
        u, angle = 2 * since / seen, since * _best_frequency(context)
        trends = torch.linalg.vander(u, N=6)[..., 1:]
        cos, sin = angle.cos(), angle.sin()
        waves = torch.stack([cos, sin, u * cos, u * sin, cos * cos - sin * sin, 2 * cos * sin], -1)
        sizes = self.sizes.to(u).split(len(_TRENDS) * len(_RATIOS))
        return [*kernels, _low_rank(trends, sizes[0][:, :5]), _low_rank(waves, sizes[1][:, 5:])]


def _low_rank(basis: Tensor, variances: Tensor) -> Tensor:
    products = (basis.mT.unsqueeze(-1) * basis.mT.unsqueeze(-2)).flatten(-2)
    return (variances @ products).unflatten(-1, (basis.shape[-2], -1))


def _whitened(kernels: Tensor, series: Series, z: Tensor) -> tuple[Tensor, Tensor]:
    """L⁻¹z, and the log of L's diagonal, where L Lᵀ is the covariance. It overwrites kernels."""
    weight = series.weight.unsqueeze(2)
    covariance = kernels.add_(_FLAT)
    if not (weight == 1).all():
        covariance.mul_(weight.unsqueeze(-1) * weight.unsqueeze(-2))
    covariance.diagonal(0, -2, -1).add_(1)
    factor = torch.linalg.cholesky_ex(covariance.mT).L  # LAPACK then needs no transposed copy.
    if factor.shape[1] == 1:  # Concepts that share a factor are columns of one system.
        white = torch.linalg.solve_triangular(factor[:, 0], z.mT.unsqueeze(1), upper=False)
        white = white.movedim(-1, 1)
    else:
        white = torch.linalg.solve_triangular(factor, z[:, :, None, :, None], upper=False)[..., 0]
    return white, factor.diagonal(0, -2, -1).log()


def _best_frequency(series: Series) -> Tensor:
    """In radians: that of the sinusoid which, with a level, explains most of the points."""
    frequencies = 2 * math.pi / series.periods(_FREQUENCIES, 1.0, least=0.5, most=7)
    t, z = (v - series.average(v) for v in (series.t[..., 0], series.z))
    angle = (frequencies.unsqueeze(-1) * t.unsqueeze(-2)).float()
    real, count = series.mask.unsqueeze(-2), series.count.clamp(min=1).float().unsqueeze(-1)
    waves = torch.stack([angle.cos(), angle.sin()]) * real
    waves = waves - waves.sum(-1, keepdim=True) / count * real
    (cc, ss), cs = waves.square().sum(-1) + 1e-3, (waves[0] * waves[1]).sum(-1)
    c, s = torch.einsum("wbcfn,bcn->wbcf", waves, z.float())
    explained = c * c / cc + (s - c * cs / cc).square() / (ss - cs * cs / cc)
    return frequencies.take_along_dim(explained.argmax(-1, keepdim=True), -1)

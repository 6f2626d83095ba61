"""A fast stand-in for ``auto``'s evidence, for the steps in which an encoder is learning.

It is a fixed mixture of Gaussians: polynomials, a sinusoid at the series' best frequency, and the
Gaussian processes, each at several amplitudes and levels of noise. Bounces and sawteeth fall to
the processes. The values' mean is scored apart, so each component describes only their changes.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.laws.readable.residuals import Residuals
from clap_pyro.laws.readable.series import Series

_LEVELS, _FREQUENCIES = 9, 48
_SIZES = (0.06, 0.25, 1.0, 5.0)
# The sizes, relative to the first, of five orthonormal polynomials...
_TRENDS = ((1, 0, 0, 0, 0), (1, 0.7, 0, 0, 0), (1, 0.5, 0.1, 0.02, 0.005))
# ...and of cos, sin, t cos, t sin, and the first overtone's two.
_WAVES = ((1, 1, 0.07, 0.07, 0, 0), (1, 1, 0.15, 0.15, 0.1, 0.1))
_FLAT = 1e8
_SLOPE_RATIO = 1e4
_RATE = 0.02


class Sketch(nn.Module):
    """Each concept's weights are a running mean of the components' posterior probabilities."""

    variances: Tensor
    table: Tensor
    weights: Tensor

    def __init__(self, concepts: int, kinds: int, is_time: bool, floor: float, unit: float) -> None:
        super().__init__()
        self.is_time, self.unit = is_time, unit
        top = max(0.4 * unit, 4 * floor)
        variances = torch.logspace(math.log10(floor), math.log10(top), _LEVELS).square().double()
        table = _table(2 * kinds, variances, unit, is_time)
        self.register_buffer("variances", variances, persistent=False)
        self.register_buffer("table", table.flatten(1), persistent=False)
        self.register_buffer("weights", torch.full((concepts, table.shape[1]), 1 / table.shape[1]))

    def forward(self, series: Series, residuals: Residuals, noise_logits: Tensor) -> Tensor:
        """log p(z), ``(batch, concept)``, given each level's prior, ``(concept, level)``."""
        mean = series.average(series.z)
        z = (series.z - mean) * series.mask
        squares, log_det = self._under_processes(series, z, residuals)
        if self.is_time:
            squares = torch.cat([squares, _projections(series, z).square()], -1)
        with torch.no_grad():
            changes = (series.count - 1).clamp(min=0)
            fixed = (log_det, changes, torch.ones_like(changes))
            statistics = torch.cat([squares, *(v.expand(*z.shape[:2], -1) for v in fixed)], -1)
            prior = (0.9 * self.weights + 0.1 / self.weights.shape[1]).log()
            joint = statistics @ self.table.double()
            joint += (prior.unsqueeze(-1) + noise_logits.unsqueeze(-2)).flatten(1)
            peak = joint.amax(-1, keepdim=True)
            shares = joint.sub_(peak).clamp_(min=-40).exp_()
            total = shares.sum(-1, keepdim=True)
            slopes = shares.div_(total) @ self.table[: squares.shape[-1]].double().T
            shares = shares.unflatten(-1, (-1, _LEVELS))
            self.weights.lerp_(shares.mean(0).sum(-1).nan_to_num(0).to(self.weights), _RATE)
            rest = (2 * math.pi * self.unit**2 * (changes + 1)).log() * (series.count > 0)
            value = (total.log() + peak - rest / 2).squeeze(-1)
        # The gradient is the posterior mean of the components', which spares a pass over them.
        pull = (slopes * squares).sum(-1) + (shares.sum(-2) * noise_logits).sum(-1)
        return value + (pull - pull.detach()) - mean.squeeze(-1).square() / (2 * self.unit**2)

    def _under_processes(
        self, series: Series, z: Tensor, residuals: Residuals
    ) -> tuple[Tensor, Tensor]:
        """zᵀK⁻¹z and log det K for each kind of residual about a level, and about a plane."""
        shared = (series.t == series.t[:1]).all() and (series.mask == series.mask[:1]).all()
        inputs = series[:1] if shared else series
        whitening = residuals.whitening(inputs, brief=True)
        t = inputs.t.mT / inputs.t.new_tensor(residuals.spans).unsqueeze(-1)
        real = inputs.mask.unsqueeze(-2).double()
        columns = torch.cat([real * _FLAT**0.5, t * real * _SLOPE_RATIO**0.5], -2)
        basis, pivots = _orthonormal(whitening(columns.unsqueeze(2)), 1.0)
        white = whitening(z[:, :, None, None]).squeeze(-2)
        explained = torch.einsum("bckpn,bckn->bckp", basis, white).square()
        about_level = white.square().sum(-1) - explained[..., 0]
        squares = torch.cat([about_level, about_level - explained[..., 1:].sum(-1)], -1)
        logs = 2 * pivots.log()
        log_det = whitening.log_det - (_FLAT * inputs.count).clamp(min=1).log()
        return squares, torch.cat([log_det + logs[..., 0], log_det + logs.sum(-1)], -1)


def _table(processes: int, variances: Tensor, unit: float, with_shapes: bool) -> Tensor:
    """Each log density is linear in a few statistics: ``(statistic, component, level)``.

    They are each process's zᵀK⁻¹z, each squared projection, each log det K, the count, and 1.
    A shape is white noise, the first process, with more variance along its projections.
    """
    rows = [(*row, *[0] * 6) for row in _TRENDS] + [(*[0] * 5, *row) for row in _WAVES]
    shapes = unit * torch.tensor([[size * r for r in row] for row in rows for size in _SIZES])
    shapes = shapes if with_shapes else shapes[:0, :0]
    gains = shapes.square().T.unsqueeze(-1) / variances
    gains = torch.cat([gains.new_zeros(len(gains), processes, _LEVELS), gains], 1)
    process = torch.arange(gains.shape[1])
    process = F.one_hot(process.where(process < processes, 0)).T.unsqueeze(-1)
    searched = math.log(_FREQUENCIES) * gains[5:].any(0)
    parts = [
        process / variances,
        -gains / (1 + gains) / variances,
        process.expand(-1, -1, _LEVELS),
        (2 * math.pi * variances).log().expand(1, gains.shape[1], -1),
        (gains.log1p().sum(0) + 2 * searched).unsqueeze(0),
    ]
    return torch.cat(parts) / -2


def _projections(series: Series, z: Tensor) -> Tensor:
    """Of centred ``z`` on five orthonormal polynomials, then on the best wave's six columns."""
    with torch.no_grad():
        t = series.t[..., 0] - series.average(series.t[..., 0])
        frequencies = 2 * math.pi / series.periods(_FREQUENCIES, 1.0, least=0.5, most=7)
        angle = t * frequencies.take_along_dim(_best_wave(series, t, z, frequencies), -1)
        t, real = t / (series.last - series.first).clamp(min=1e-30), series.mask.unsqueeze(-2)
        cos, sin = angle.cos(), angle.sin()
        wave = [torch.ones_like(cos), cos, sin, t * cos, t * sin, cos * cos, cos * sin]
        trends, waves = (
            _orthonormal(columns * real, 1e-10)[0][:, :, 1:]
            for columns in (torch.linalg.vander(t, N=6).mT, torch.stack(wave, -2))
        )
        basis = torch.cat([trends.expand(*z.shape[:2], -1, -1), waves], -2)
    return (basis * z.unsqueeze(-2)).sum(-1)


def _best_wave(series: Series, t: Tensor, z: Tensor, frequencies: Tensor) -> Tensor:
    """The index of the frequency whose sinusoid, with a level, explains most of centred ``z``."""
    angle = (frequencies.unsqueeze(-1) * t.unsqueeze(-2)).float()
    real, count = series.mask.unsqueeze(-2), series.count.clamp(min=1).float().unsqueeze(-1)
    waves = torch.stack([angle.cos(), angle.sin()]) * real
    waves = waves - waves.sum(-1, keepdim=True) / count * real
    (cc, ss), cs = waves.square().sum(-1) + 1e-3, (waves[0] * waves[1]).sum(-1)
    c, s = torch.einsum("wbcfn,bcn->wbcf", waves, z.float())
    return (c * c / cc + (s - c * cs / cc).square() / (ss - cs * cs / cc)).argmax(-1, keepdim=True)


def _orthonormal(columns: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Gram-Schmidt on ``(..., column, point)``, by a Cholesky factor; and that one's diagonal."""
    gram = columns @ columns.mT
    gram.diagonal(dim1=-2, dim2=-1).add_(ridge)
    factor = torch.linalg.cholesky_ex(gram).L
    basis = torch.linalg.solve_triangular(factor, columns, upper=False)
    return basis, factor.diagonal(dim1=-2, dim2=-1)

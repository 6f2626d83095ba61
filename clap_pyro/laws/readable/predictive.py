"""What some points say of others, in closed form. Each fit is linear and Gaussian at its mode."""

import math

import torch
from torch import Tensor

from clap_pyro.laws.readable.fit import Fit, Posterior, whitened
from clap_pyro.laws.readable.residuals import Whitening
from clap_pyro.laws.readable.series import Series


def log_predictive(
    posterior: Posterior, both: Series, known: int, whitening: Whitening | None, floor: float
) -> Tensor:
    """log p(z_T | z_C), ``(batch, concept)``: a Student-t for each form and kind of residual.

    Weights, locations and scales all come from the context's ``posterior``, so this integrates to
    1 however roughly that was fitted. In ``both``, the first ``known`` points are the context's.
    """
    parts = []
    for found, weight in zip(
        posterior.fits, posterior.log_joint.log_softmax(-1).unbind(-1), strict=True
    ):
        own = whitening.only(found.kinds, slice(None)) if whitening and found.kinds.any() else None
        by_kind = found.log_joint.log_softmax(-1) + _given_fit(found, both, known, own, floor)
        parts.append(weight + by_kind.logsumexp(-1))
    return torch.stack(parts).logsumexp(0)


def student_log_density(
    squares: Tensor, count: Tensor, variance: Tensor, freedom: Tensor
) -> Tensor:
    """Of ``count`` white values with this sum of squares, whose shared variance is uncertain."""
    half = (freedom + count) / 2
    scale = (
        half.lgamma() - (freedom / 2).lgamma() - count / 2 * (math.pi * freedom * variance).log()
    )
    return scale - half * (squares / (freedom * variance)).log1p()


def _given_fit(
    found: Fit, both: Series, known: int, whitening: Whitening | None, floor: float
) -> Tensor:
    with torch.no_grad():
        columns = whitened(found.curve.linearised(both, found.mean), both, whitening)
        before, after = columns[..., :-1, :known], columns[..., :-1, known:]
        variance = found.noise.square()
        covariance = found.covariance.movedim((0, 1), (-2, -1)) / variance[..., None, None]
        gain = after.mT @ covariance
        spread = gain @ after
        spread.diagonal(0, -2, -1).add_(1)
        factor = torch.linalg.cholesky_ex(spread).L
    # The fit itself is not differentiated. These terms have its first-order response to the points.
    errors = (
        columns[..., -1, :]
        + _gradient_of(whitened(both.z[:, :, None, None], both, whitening))[..., 0, :]
    )
    misses = errors[..., known:, None] - _gradient_of(gain @ before @ errors[..., :known, None])
    scatter = errors[..., :known].square().sum(-1).clamp(min=1e-300).log()
    variance = variance * (_gradient_of(scatter) * (found.noise > 1.001 * floor)).exp()

    squares = torch.linalg.solve_triangular(factor, misses, upper=False).square().sum((-2, -1))
    count = both.mask[..., known:].sum(-1, keepdim=True)
    density = student_log_density(squares, count, variance, found.noise_spread**-2 / 2)
    density = density - factor.diagonal(0, -2, -1).log().sum(-1)
    return density - whitening.log_variances[..., known:].sum(-1) / 2 if whitening else density


def _gradient_of(value: Tensor) -> Tensor:
    """Zero, with the gradient of ``value``."""
    return value - value.detach()


def left_out(series: Series, posterior: Posterior) -> tuple[Tensor, Tensor]:
    """The miss and the variance of each point's prediction, ``(batch, concept, point)``.

    Each form and kind is weighed as it would have been without the point. The noise is not
    estimated again, so a gross outlier stands out, but by less than it should.
    """
    parts = []
    for found, log_joint in zip(posterior.fits, posterior.log_joint.unbind(-1), strict=True):
        whitening = posterior.whitening if found.kinds.any() else None
        whitening = whitening and whitening.only(found.kinds, slice(None))
        miss, variance = _under(found, whitening, series.z.shape[-1])
        density = -(miss.square() / variance + variance.log()) / 2
        log_weight = log_joint.unsqueeze(-1) + found.log_joint.log_softmax(-1)
        parts.append((miss, variance, log_weight.unsqueeze(-1) - density))
    miss, variance, log_weight = (torch.cat(each, 2) for each in zip(*parts, strict=True))
    weight = log_weight.softmax(2)
    mean = (weight * miss).sum(2, keepdim=True)
    variance = (weight * (variance + (miss - mean).square())).sum(2)
    root = series.weight.where(series.mask, 1)
    return mean.squeeze(2) / root, variance / root.square()


def _under(found: Fit, whitening: Whitening | None, points: int) -> tuple[Tensor, Tensor]:
    columns = torch.cat([found.columns, found.error.unsqueeze(-2)], -2)
    precision: Tensor | float = 1.0
    if whitening:
        ones = torch.ones_like(columns[..., :1, :])
        precision = whitening.transposed(ones, power=2)[..., 0, :points]
        columns = whitening.transposed(columns)[..., :points]
    jacobian, pull = columns[..., :-1, :], columns[..., -1, :]
    noise = found.noise.square().unsqueeze(-1)
    covariance = found.covariance.movedim((0, 1), (-2, -1))
    precision = (precision - (covariance @ jacobian * jacobian).sum(-2) / noise).clamp(min=1e-9)
    return pull / precision, noise / precision

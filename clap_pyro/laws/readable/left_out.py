"""What the other points say of each point, from one fit of them all."""

from dataclasses import replace

import torch
from torch import Tensor

from clap_pyro.laws.readable.fit import Fit, Posterior
from clap_pyro.laws.readable.residuals import Whitening
from clap_pyro.laws.readable.series import Series


def left_out(series: Series, posterior: Posterior) -> tuple[Tensor, Tensor]:
    """The miss and the variance of each point's prediction, ``(batch, concept, point)``.

    Every form and kind is linear and Gaussian about its mode, where leaving a point out has a
    closed form. Each is then weighed as it would have been without the point. The noise is not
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
    return mean.squeeze(2), (weight * (variance + (miss - mean).square())).sum(2)


def _under(found: Fit, whitening: Whitening | None, points: int) -> tuple[Tensor, Tensor]:
    columns = torch.cat([found.columns, found.error.unsqueeze(-2)], -2)
    precision: Tensor | float = 1.0
    if whitening:
        squared = replace(whitening, rows=whitening.rows.square())
        precision = squared.transposed(torch.ones_like(columns[..., :1, :]))[..., 0, :points]
        columns = whitening.transposed(columns)[..., :points]
    jacobian, pull = columns[..., :-1, :], columns[..., -1, :]
    noise = found.noise.square().unsqueeze(-1)
    covariance = found.covariance.movedim((0, 1), (-2, -1))
    precision = (precision - (covariance @ jacobian * jacobian).sum(-2) / noise).clamp(min=1e-9)
    return pull / precision, noise / precision

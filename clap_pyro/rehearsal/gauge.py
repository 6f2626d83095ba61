"""Keeping the look out of the pose.

A law cannot tell a factor from that factor plus a constant of the look, such as a limb's length.
But a swap can, so each sequence's mean pose is cleared of what its look predicts.
"""

import torch
from torch import Tensor

from clap_pyro.rehearsal.sketch import Sketch, Stage

_FEWEST = 100
_LOOK_BELOW, _MOVES_ABOVE = 0.15, 0.3
"""Shares of a feature's variance that lie within excerpts."""
_SIGNIFICANT = 2.0
"""An F statistic."""


@torch.no_grad()
def cleared_means(stage: Stage, sketch: Sketch) -> Tensor | None:
    """``(excerpt, concept)``, without the angles. None if the look predicts nothing."""
    data, z = stage.data, stage.poses(sketch)[..., sketch.angles :].double()
    if data.sequences < _FEWEST or not z.shape[-1]:
        return None
    looks = _looks(torch.cat([sketch.trunk(data.features), data.features], -1).double())
    if not 0 < (count := looks.shape[1]) < data.sequences / 2:
        return None
    means = z.mean(1) - z.mean((0, 1))
    predicted = looks @ (looks.T @ means)
    ratio = predicted.var(0) / (means - predicted).var(0) * (data.sequences - count) / count
    moves = z.var(1, correction=0).mean(0) > _MOVES_ABOVE * z.var((0, 1))
    shares = (1 - 1 / ratio).where((ratio > _SIGNIFICANT) & moves, 0)  # James and Stein's.
    return (z.mean(1) - shares * predicted).float() if shares.any() else None


def _looks(features: Tensor) -> Tensor:
    """Orthonormal columns: each excerpt's mean of the mixtures that hardly change within one."""
    features = features - features.mean((0, 1))
    means = features.mean(1)
    within, total = (v.flatten(0, 1).T.cov() for v in (features - means[:, None], features))
    floor = torch.eye(len(total)) * (1e-5 * total.diagonal().mean() + 1e-12)
    whitening = torch.linalg.cholesky(total + floor).inverse()
    shares, axes = torch.linalg.eigh(whitening @ (within + floor) @ whitening.T)
    return torch.linalg.qr(means @ whitening.T @ axes[:, shares < _LOOK_BELOW]).Q

"""Climbing a sum of many log densities by the method of scoring, with no derivative of theirs.

The curvature is the sum of the terms' squared scores (Berndt, Hall, Hall and Hausman, 1974).
Differences are taken at the posterior's own scale, so they step over small jumps in the terms.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_FIRST_PROBE, _PROBE = 1e-4, 0.5
"""In deviations of the prior at first, and then of the posterior."""
_STRIDES = (0.1, 0.4, 1.0, 2.5, 6.0, 15.0)
_JUMP = 0.03
"""In nats. A term that bends by more across a probe has jumped, and its score is left out."""


class Peak(NamedTuple):
    """:param root: of the covariance, widened where sequences disagree by more than it says."""

    u: Tensor
    height: float
    root: Tensor
    last_gain: float


@torch.no_grad()
def ascend(
    terms: Callable[[Tensor], Tensor], u: Tensor, spread: Tensor, settled: float, most_steps: int
) -> Peak:
    """:param terms: from ``(try, size)`` to log densities, ``(try, sequence, term)``.

    :param spread: the priors' deviations, which bound a step that no term does.
    :param settled: the gain, in nats, below which it stops.
    """
    root, eye = (_FIRST_PROBE * spread).diag(), torch.eye(len(u)).to(u)
    for count in range(most_steps):
        found = terms(u + _PROBE * torch.cat([0 * u[None], root.T, -root.T]))
        height = found[0].sum().nan_to_num(-1e30, -1e30, -1e30)
        ahead, behind = found[1:].chunk(2)
        bends, rises = (ahead + behind - 2 * found[0]).abs(), ahead - behind
        is_smooth = (bends < _JUMP + rises.abs() / 4).all(0)
        scores = (rises / (2 * _PROBE)).where(is_smooth, 0).nan_to_num(0, 0, 0)
        flat, bound = scores.flatten(1), root / spread.unsqueeze(1)
        covariance = torch.linalg.inv_ex(flat @ flat.T + bound.T @ bound).inverse
        tried = u + u.new_tensor(_STRIDES).unsqueeze(1) * (root @ covariance @ flat.sum(1))
        best, at = terms(tried).sum((1, 2)).nan_to_num(-1e30, -1e30, -1e30).max(0)
        u = tried[at] if best > height else u
        factor = torch.linalg.cholesky_ex((covariance + covariance.T) / 2 + 1e-12 * eye).L
        root = root @ factor
        if count and best < height + settled:
            break
    by_sequence = factor.T @ (scores.sum(2) - scores.sum(2).mean(1, keepdim=True))
    values, vectors = torch.linalg.eigh(by_sequence @ by_sequence.T)
    wide = root @ vectors * values.clamp(min=1).sqrt()
    root = torch.linalg.cholesky_ex(wide @ wide.T).L
    return Peak(u, float(best.maximum(height)), root, float(best - height))

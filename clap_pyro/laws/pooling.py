"""Fitting the constants that all sequences share.

Each sequence is given its own copy of them, with its share of their prior. The copies are kept
equal, so the Hessian is an arrowhead, and a Schur complement removes each sequence's own sites.
The joint mode is only a start. There those sites have absorbed some of the noise, and a shared
spread has shrunk to nothing. So the fit ends on the marginal, with the own sites integrated out.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyro
import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.errors import warn
from clap_pyro.laws.joint import Joint
from clap_pyro.laws.modes import (
    QUICK,
    THOROUGH,
    Climbers,
    hessian,
    linearised,
    refit,
    search,
    spread_of,
)
from clap_pyro.laws.scoring import ascend

_SCOUTS = 16
"""Sequences that are first fitted alone. The median of their constants starts the joint fit."""
_FEW = 64
"""Up to so many sequences get the thorough search."""
_MOST_STEPS = 30
_SETTLED, _NEAR_ENOUGH, _FAR_OFF = 0.01, 1.0, 20.0
"""In nats."""
_PROBE = 1.2
"""In deviations: how far out the marginal is probed. The curvature at a skewed peak misleads."""
_MOST_PAIRED = 12
"""More shared numbers keep the correlations that they have at the joint mode."""
_STRIDES = (0.0, 0.03, 0.1, 0.3, 1.0)
_NUMBERS_AT_ONCE = 4e6


class Pooled(NamedTuple):
    """A Gaussian for all sequences: ``u + root @ white``, as the ``joint`` lays its sites out.

    The shared coordinates come first, and every sequence must take the same white noise for them.
    """

    joint: Joint
    u: Tensor
    root: Tensor


@torch.no_grad()
def pool(
    joint_of: Callable[[slice], Joint], size: int, terms: Iterable[str], theta: Tensor | None
) -> Pooled:
    """:param joint_of: for some sequences, a joint whose first ``size`` coordinates are shared.

    :param terms: the sites, observed ones too, whose density counts once for all the sequences.
    :param theta: those coordinates' start, ``(concept, size)``; by default, a search finds one.
    """
    with pyro.validation_enabled(False):
        joint = joint_of(slice(None)).sharing(terms)
        if theta is None:
            theta = search(joint_of(slice(_SCOUTS)), THOROUGH).u[0, ..., :size].median(0).values
        first, choice = _own_modes(joint, theta.to(joint.draws))
        u = _climb_together(joint, first, choice, size)
        # Under better shared constants, a sequence may find a better mode.
        other, other_choice = _own_modes(joint, u[0, :, :size])
        is_better = joint.log_prob(other, other_choice) > joint.log_prob(u, choice) + 1
        if is_better.any():
            choice = other_choice.where(is_better, choice)
            u = _climb_together(joint, other.where(is_better[..., None], u), choice, size)
        u = _highest(*_marginal(joint, torch.stack([first, u]), choice, size))
        system = _Arrowhead.of(_linearised(joint, u, choice, size).curvature, size)
        u, root = _fit_marginal(joint, u, choice, system)
        blocks = _linearised(joint, u, choice, size).curvature
        if not joint.unfolds:
            exact = hessian(joint, u, choice)[1]
            is_peak = torch.linalg.cholesky_ex(exact[..., size:, size:]).info == 0
            blocks = exact.where(is_peak[..., None, None], blocks.double())
        return Pooled(joint, u, _Arrowhead.of(blocks, size).root(root).to(u))


def pool_by_scoring(joint: Joint, theta: Tensor) -> Pooled:
    """From a good start, for a joint law with a fitted noise and no site of a sequence's own."""
    rows, mask = len(joint.points.z), joint.points.mask

    def terms(u: Tensor) -> Tensor:
        fn, seen = joint.run(u[:, None, None], u)
        densities = fn.log_prob(joint.observed(fn)).where(mask, 0).flatten(-2)
        return densities + torch.as_tensor(seen.log_prior).flatten(-2) / densities.shape[-1]

    with pyro.validation_enabled(False):
        spread = spread_of(joint.draws)[0, 0]
        peak = ascend(terms, theta[0].to(spread), spread, _NEAR_ENOUGH, _MOST_STEPS // 2)
    if peak.last_gain > _FAR_OFF:
        warn("The fit of the shared constants had not settled, so do not trust their intervals.")
    return Pooled(joint, peak.u.expand(rows, 1, -1), peak.root.expand(rows, 1, -1, -1))


def _own_modes(joint: Joint, theta: Tensor) -> tuple[Tensor, Tensor]:
    """Each sequence's ``u`` and ``choice``, with its shared sites at ``theta``."""
    u = theta.expand(len(joint.points.z), -1, -1)
    if joint.size == u.shape[-1]:
        return u, joint.each_choice(u).argmax(-1)
    found = search(joint.holding(theta), THOROUGH if len(u) <= _FEW else QUICK)
    return torch.cat([u, found.u[0]], -1), found.choice[0]


def _climb_together(joint: Joint, u: Tensor, choice: Tensor, size: int) -> Tensor:
    """Levenberg-Marquardt, to the mode of all the sites."""
    now = _linearised(joint, u, choice, size)
    for _ in range(_MOST_STEPS):
        eye = torch.eye(u.shape[-1]).to(u)
        damped = now.curvature * (1 + now.damping[..., None, None] * eye)
        step = _Arrowhead.of(damped, size).solve(now.slope)
        tried = _linearised(joint, now.u + step.to(u), choice, size)
        tried = tried._replace(damping=now.damping / 10)
        gain = (tried.height - now.height).sum(0)
        now = tried.where((gain > 0).expand_as(choice), now._replace(damping=now.damping * 30))
        if (gain.abs() < _SETTLED).all():
            break
    return now.u


def _linearised(joint: Joint, u: Tensor, choice: Tensor, size: int) -> Climbers:
    spread = spread_of(joint.draws)
    spread[..., :size] *= len(u) ** 0.5  # Each sequence has its share of their prior's curvature.
    return linearised(joint, u, choice, spread, torch.full_like(u[..., 0], 1e-3))


def _marginal(joint: Joint, u: Tensor, choice: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """For each ``(try, sequence, concept, coordinate)``, the own sites moved to their modes, and
    Laplace's approximation to the shared sites' log density, ``(try, concept)``."""
    if joint.size == size:
        return u, joint.log_prob(u, choice).double().sum(1).nan_to_num(-1e30)
    moved, heights = [], []
    for part in u.split(max(int(_NUMBERS_AT_ONCE / joint.points.z.numel() / joint.size), 1)):
        shared, own = part.tensor_split([size], -1)
        found = refit(joint.holding(shared), own, choice.expand(own.shape[:-1]))
        moved.append(torch.cat([shared, found.u[0]], -1))
        heights.append(found.log_mass[0].double().sum(1).nan_to_num(-1e30, -1e30, -1e30))
    return torch.cat(moved), torch.cat(heights)


def _highest(u: Tensor, heights: Tensor) -> Tensor:
    return u.take_along_dim(heights.argmax(0)[None, None, :, None], 0)[0]


def _fit_marginal(
    joint: Joint, u: Tensor, choice: Tensor, system: "_Arrowhead"
) -> tuple[Tensor, Tensor]:
    """Newton's method by differences, at the Gaussian's own scale. Also its covariance's root."""
    root, size = _root(torch.linalg.inv_ex(system.schur).inverse), system.schur.shape[-1]
    eye, pairs = torch.eye(size).to(root), torch.triu_indices(size, size, 1, device=u.device)
    i, j = pairs if size <= _MOST_PAIRED else pairs[:, :0]
    probes = _PROBE * torch.cat([eye, eye[i] + eye[j]])[:, None]
    probes = torch.cat([0 * probes[:1], probes, -probes]).expand(-1, len(root), -1)

    def at(white: Tensor) -> tuple[Tensor, Tensor]:
        steps = system.following((root @ white.unsqueeze(-1)).unsqueeze(1))
        return _marginal(joint, u + steps.to(u), choice, size)

    for _ in range(_MOST_STEPS):
        heights = at(probes)[1]
        ahead, behind = (heights[1:] - heights[0]).clamp(-1e6, 1e6).T.chunk(2, 1)
        slope, bends = (ahead - behind)[:, :size] / (2 * _PROBE), -(ahead + behind) / _PROBE**2
        precision = bends[:, :size].diag_embed()
        precision[:, i, j] = precision[:, j, i] = (bends[:, size:] - bends[:, i] - bends[:, j]) / 2
        values, vectors = torch.linalg.eigh(precision)
        values = values.abs().clamp(0.1, 1e3)
        covariance = vectors / values.unsqueeze(-2) @ vectors.mT
        step = (covariance @ slope.unsqueeze(-1)).squeeze(-1)
        tried, heights = at(root.new_tensor(_STRIDES).view(-1, 1, 1) * step)
        u, root = _highest(tried, heights), _root(root @ covariance @ root.mT)
        if (heights.amax(0) - heights[0]).max() < _SETTLED and values.log().abs().max() < 0.3:
            break
    return u, root


def _root(covariance: Tensor) -> Tensor:
    return torch.linalg.cholesky_ex(covariance).L


class _Arrowhead(NamedTuple):
    """A precision matrix. ``response`` is how each sequence's own mode follows the shared sites."""

    schur: Tensor
    response: Tensor
    own_covariance: Tensor

    @classmethod
    def of(cls, blocks: Tensor, size: int) -> "_Arrowhead":
        blocks = blocks.double()
        covariance = torch.linalg.inv_ex(blocks[..., size:, size:]).inverse.nan_to_num(0, 0, 0)
        response = -covariance @ blocks[..., size:, :size]
        schur = (blocks[..., :size, :size] + blocks[..., :size, size:] @ response).sum(0)
        return cls(schur, response, covariance)

    def following(self, shared: Tensor) -> Tensor:
        """Each sequence's whole step, from the shared sites', which is a column."""
        own = self.response @ shared
        return torch.cat([shared.expand(*own.shape[:-2], -1, -1), own], -2).squeeze(-1)

    def solve(self, slope: Tensor) -> Tensor:
        """Newton's step."""
        size, slope = self.schur.shape[-1], slope.double().nan_to_num(0, 0, 0).unsqueeze(-1)
        pull = (slope[..., :size, :] + self.response.mT @ slope[..., size:, :]).sum(0)
        shared = torch.linalg.solve_ex(self.schur, pull).result.nan_to_num(0, 0, 0)
        own = (self.own_covariance @ slope[..., size:, :]).squeeze(-1)
        return self.following(shared) + F.pad(own, (size, 0))

    def root(self, shared: Tensor) -> Tensor:
        """That of each sequence's covariance, given that of the shared sites'."""
        first = torch.cat(
            [shared.expand(len(self.response), -1, -1, -1), self.response @ shared], -2
        )
        return torch.cat([first, F.pad(_root(self.own_covariance), (0, 0, len(shared[0]), 0))], -1)

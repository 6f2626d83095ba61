"""Constants that all sequences share: their posterior, and the fit that finds it.

Each sequence is given its own copy of them, with its share of their prior. The copies are kept
equal, so the Hessian is an arrowhead, and a Schur complement removes each sequence's own sites.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import pyro
import torch
from pyro.distributions import MultivariateNormal
from torch import Tensor, nn

from clap_pyro.laws.joint import Joint
from clap_pyro.laws.modes import QUICK, THOROUGH, hessian, linearised, search, spread_of

_SCOUTS = 16
"""Sequences that are first fitted alone. The median of their constants starts the joint fit."""
_FEW = 64
"""Up to so many sequences get the thorough search."""
_MOST_STEPS, _POLISHES = 30, 3
_SETTLED = 0.01
"""In nats."""
_PROBE = 0.3
"""In deviations: the step of the differences that give the gradient of a log determinant."""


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
                loc = loc + gain * (value - loc[..., at]).unsqueeze(-1)
                covariance = covariance - gain.unsqueeze(-1) * covariance[..., at, None, :]
            factor = torch.linalg.cholesky_ex(covariance + least).L
        return MultivariateNormal(loc, scale_tril=factor, validate_args=False)

    @torch.no_grad()
    def set(self, loc: Tensor, factor: Tensor) -> None:
        """Only buffers change, so the weights of several processes stay in step."""
        self.root.copy_(
            torch.linalg.solve_triangular(self._stretch(), factor, upper=False, left=False)
        )
        self.centre.copy_(loc - (self.root @ self.shift.to(self.root).unsqueeze(-1)).squeeze(-1))

    def _stretch(self) -> Tensor:
        stretch = self.stretch.to(self.root)
        return stretch.tril(-1) + stretch.diagonal(0, -2, -1).exp().diag_embed()


class Pooled(NamedTuple):
    """Laplace's approximation for all sequences: ``u + root @ white``, as a :class:`Joint` has it.

    The shared coordinates come first, and every sequence must take the same white noise for them.
    """

    joint: Joint
    u: Tensor
    root: Tensor


@torch.no_grad()
def pool(joint_of: Callable[[slice], Joint], size: int, terms: Iterable[str]) -> Pooled:
    """:param joint_of: for some sequences, a joint whose first ``size`` coordinates are shared.

    :param terms: the sites, observed ones too, whose density counts once for all the sequences.
    """
    with pyro.validation_enabled(False):
        found = search(joint_of(slice(_SCOUTS)), THOROUGH)
        theta, joint = found.u[0, ..., :size].median(0).values, joint_of(slice(None))
        whole, best = joint.sharing(terms), None
        for _ in range(2):  # Under better shared constants, a sequence may find a better mode.
            u, choice = _own_modes(joint, theta)
            if best is not None:
                is_better = whole.log_prob(u, choice) > whole.log_prob(*best) + 1
                if not is_better.any():
                    break
                u, choice = u.where(is_better[..., None], best[0]), choice.where(is_better, best[1])
            u, curvature = _climb(whole, u, choice, size)
            best, theta = (u, choice), u[0, :, :size]
        assert best is not None
        return _marginalised(whole, *best, curvature, size)


def _own_modes(joint: Joint, theta: Tensor) -> tuple[Tensor, Tensor]:
    """Each sequence's ``u`` and ``choice``, with its shared sites at ``theta``."""
    u = theta.expand(len(joint.points.z), -1, -1)
    if joint.size == u.shape[-1]:
        return u, joint.each_choice(u).argmax(-1)
    found = search(joint.holding(theta), THOROUGH if len(u) <= _FEW else QUICK)
    return torch.cat([u, found.u[0]], -1), found.choice[0]


def _climb(joint: Joint, u: Tensor, choice: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Levenberg-Marquardt, to the mode of all the sites. Also its Gauss-Newton curvature."""
    spread = spread_of(joint.draws)
    spread[..., :size] *= len(u) ** 0.5
    now = linearised(joint, u, choice, spread, torch.full_like(u[..., 0], 1e-3))
    for _ in range(_MOST_STEPS):
        eye = torch.eye(u.shape[-1]).to(u)
        damped = now.curvature * (1 + now.damping[..., None, None] * eye)
        step = _Arrowhead.of(damped, size).solve(now.slope)
        tried = linearised(joint, now.u + step.to(u), choice, spread, now.damping / 10)
        gain = (tried.height - now.height).sum(0)
        now = tried.where((gain > 0).expand_as(choice), now._replace(damping=now.damping * 30))
        if (gain.abs() < _SETTLED).all():
            break
    return now.u, now.curvature


def _marginalised(joint: Joint, u: Tensor, choice: Tensor, rough: Tensor, size: int) -> Pooled:
    """Go on to the mode of the shared sites' marginal.

    At the joint mode, each sequence's own constants have absorbed some of the noise, so a shared
    noise would stay too small however many sequences there were.
    """

    def at(u: Tensor) -> tuple[Tensor, "_Arrowhead", Tensor]:
        slope, exact = hessian(joint, u, choice)
        own = torch.linalg.cholesky_ex(exact[..., size:, size:]).info == 0
        system = _Arrowhead.of(exact.where(own[..., None, None], rough.double()), size)
        if (torch.linalg.cholesky_ex(system.schur).info > 0).any():
            system = _Arrowhead.of(rough, size)
        volume = system.own_root().diagonal(0, -2, -1).log().sum(-1)
        return slope, system, (joint.log_prob(u, choice) + volume).sum(0)

    slope, system, height = at(u)
    for _ in range(_POLISHES):
        probes = _PROBE * system.own_root().movedim(-1, 0)
        probes = torch.nn.functional.pad(probes, (size, 0)).to(u)
        around = joint.slope(u + torch.cat([probes, -probes]), choice)
        volume = (around - slope).sum(0).nan_to_num(0, 0, 0) / (2 * _PROBE**2)
        moved = u + system.solve(slope, volume).to(u)
        found = at(moved)
        if not ((gain := found[2] - height) > -_SETTLED).all():
            break
        u, (slope, system, height) = moved, found
        if (gain < _SETTLED).all():
            break
    return Pooled(joint, u, system.root().to(u))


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

    def solve(self, slope: Tensor, extra: Tensor | float = 0.0) -> Tensor:
        """Newton's step. ``extra`` is a slope that moves the shared sites alone."""
        size, slope = self.schur.shape[-1], slope.double().nan_to_num(0, 0, 0)
        whole = (slope + extra).unsqueeze(-1)
        pull = (whole[..., :size, :] + self.response.mT @ whole[..., size:, :]).sum(0)
        shared = torch.linalg.solve_ex(self.schur, pull).result.nan_to_num(0, 0, 0)
        own = self.own_covariance @ slope[..., size:, None] + self.response @ shared
        return torch.cat([shared.expand(len(own), -1, -1, -1), own], -2).squeeze(-1)

    def own_root(self) -> Tensor:
        return torch.linalg.cholesky_ex(self.own_covariance).L

    def root(self) -> Tensor:
        shared = torch.linalg.cholesky_ex(torch.linalg.inv_ex(self.schur).inverse).L
        first = torch.cat(
            [shared.expand(len(self.response), -1, -1, -1), self.response @ shared], -2
        )
        return torch.cat(
            [first, torch.nn.functional.pad(self.own_root(), (0, 0, len(shared[0]), 0))], -1
        )

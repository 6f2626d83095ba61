"""The modes of a program's posterior, found for every sequence and concept at once.

A period's posterior has many narrow modes, so Levenberg-Marquardt climbs from many draws of the
prior, and the worse climbers drop out in rounds. Tensors are ``(start, ..., batch, concept)``.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyro
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal

from clap_pyro.laws.joint import Joint
from clap_pyro.laws.ode import Circular
from clap_pyro.laws.values import centre

_STEP, _DOUBLE_STEP = 1e-3, 1e-6
"""Of a finite difference, in single and in double precision."""
_STEPS_A_STAGE = 6


@dataclass(frozen=True)
class Effort:
    """For a law of five constants: how many starts take how many steps, and how many modes stay."""

    rounds: tuple[tuple[int, int], ...]
    modes: int

    @property
    def draws(self) -> int:
        """How many draws of the prior the starts are picked from."""
        return max(4 * self.rounds[0][0], 64)


QUICK = Effort(((14, 3), (2, 3)), 1)
THOROUGH = Effort(((64, 3), (16, 3), (4, 8)), 4)


class Modes(NamedTuple):
    """Gaussians in the unconstrained sites, each with its discrete choice and its log mass."""

    u: Tensor
    choice: Tensor
    scale_tril: Tensor
    log_mass: Tensor


class Climbers(NamedTuple):
    u: Tensor
    choice: Tensor
    height: Tensor
    slope: Tensor
    curvature: Tensor
    damping: Tensor

    def best(self, count: int) -> "Climbers":
        top = self.height.topk(min(count, len(self.u)), 0).indices
        return Climbers(*(field.take_along_dim(_like(top, field), 0) for field in self))

    def where(self, kept: Tensor, other: "Climbers") -> "Climbers":
        pairs = zip(self, other, strict=True)
        return Climbers(*(torch.where(_like(kept, a), a, b) for a, b in pairs))


@torch.no_grad()
def find_modes(joint: Joint, effort: Effort) -> Modes:
    """Laplace approximations at the highest modes. With linear Gaussian sites, they are exact."""
    with pyro.validation_enabled(False):
        return _laplace(joint, search(joint, effort))


@torch.no_grad()
def refit(joint: Joint, u: Tensor, choice: Tensor) -> Modes:
    """Laplace's approximation again, from the mode ``u`` of a joint that is much like this one."""
    u, choice = u.unsqueeze(0), choice.unsqueeze(0)
    with pyro.validation_enabled(False):
        return _laplace(joint, linearised(joint, u, choice, spread_of(joint.draws), 0 * choice))


def search(joint: Joint, effort: Effort) -> Climbers:
    """The climbers that got highest, best first."""
    share = min(6 / (joint.size + 1), 1.0)  # A step's cost grows with the number of constants.
    counts = [max(round(count * share), 1) for count, _ in effort.rounds]
    spread, (first, *later) = spread_of(joint.draws), joint.stages()
    u, choice = _starts(first, counts[0])
    climbers = linearised(first, u, choice, spread, u.new_full(u.shape[:-1], 0.03))
    for (_, steps), kept in zip(effort.rounds, [*counts[1:], effort.modes], strict=True):
        for _ in range(steps):
            climbers = _climb(first, climbers, spread)
        climbers = climbers.best(kept)
    for stage in later:
        damping = torch.full_like(climbers.damping, 1e-3)
        climbers = linearised(stage, climbers.u, climbers.choice, spread, damping)
        for _ in range(_STEPS_A_STAGE):
            climbers = _climb(stage, climbers, spread)
    return climbers.best(effort.modes) if later else climbers


def spread_of(draws: Tensor) -> Tensor:
    """About a deviation, which a heavy tail does not inflate."""
    ordered = draws.sort(0).values
    return (ordered[len(ordered) * 5 // 6] - ordered[len(ordered) // 6]).clamp(1e-6, 1e6) / 2


def _starts(joint: Joint, count: int) -> tuple[Tensor, Tensor]:
    """Every discrete choice starts equally often, each time from the best of a few draws."""
    count = math.ceil(count / joint.choices) * joint.choices
    u = joint.draws if len(joint.draws) >= count else joint.draw(count)
    u = u[: len(u) // count * count].unflatten(0, (-1, count))
    choice = torch.arange(count, device=u.device) % joint.choices
    choice = _like(choice, u[0, ..., 0]).expand(u.shape[1:-1])
    best = _finite(joint.log_prob(u, choice)).argmax(0, keepdim=True)
    return u.take_along_dim(best.unsqueeze(-1), 0)[0], choice


def _climb(joint: Joint, now: Climbers, spread: Tensor) -> Climbers:
    damped = now.curvature * (1 + now.damping[..., None, None] * _eye(now.u))
    step = torch.linalg.solve_ex(damped, now.slope).result.nan_to_num(0, 0, 0)
    tried = linearised(joint, now.u + step, now.choice, spread, now.damping / 5)
    return tried.where(tried.height > now.height, now._replace(damping=now.damping * 10 + 0.01))


def linearised(
    joint: Joint, u: Tensor, choice: Tensor, spread: Tensor, damping: Tensor
) -> Climbers:
    """Height, slope and Gauss-Newton curvature, by finite differences in one run of the program."""
    size, share = joint.size, _DOUBLE_STEP if u.dtype == torch.float64 else _STEP
    step = share * spread.clamp(max=1).maximum(0.1 * u.abs())
    offsets = torch.cat([u.new_zeros(1, size), _eye(u)]).view(size + 1, *[1] * (u.dim() - 1), size)
    fn, seen = joint.run(u + offsets * step, choice)
    heights = joint.score(fn, seen).expand(size + 1, *u.shape[:-1])
    curvature = _gauss_newton(joint, fn, heights.shape) / (step[..., None] * step[..., None, :])
    curvature = curvature.nan_to_num(0, 0, 0) + _eye(u) / spread.square().unsqueeze(-1)
    slope = (heights[1:] - heights[0]).movedim(0, -1) / step
    slope = slope + step / 2 * curvature.diagonal(0, -2, -1)  # A forward difference's own bias.
    return Climbers(u, choice, _finite(heights[0]), slope.to(u), curvature.to(u), damping)


def _gauss_newton(joint: Joint, fn: Any, shape: torch.Size) -> Tensor:
    """Σ over points of the outer products of the changes in location and log scale, weighted."""
    z, mask = joint.observed(fn), joint.points.mask
    mask = mask.unsqueeze(-1) if fn.event_shape else mask
    fn = fn.base_dist if isinstance(fn, Independent) else fn
    whole = (*shape[:-1], *z.shape[joint.points.mask.dim() - 2 :])
    loc, scale = centre(fn).expand(whole), _scale(fn).expand(whole)
    gap = ((fn.nearest(z).expand(whole)[0] if isinstance(fn, Circular) else z) - loc[0]) / scale[0]
    weight = torch.where(mask, _robust_weight(fn, loc[0], scale[0], gap), 0)
    changes = [(loc[1:] - loc[0]) * (weight.sqrt() / scale[0])]
    if scale.stride(0):
        changes.append((scale[1:] / scale[0] - 1) * (mask + weight * gap.square()).sqrt())
    total: Any = 0
    for change in changes:
        change = change if z.dim() > joint.points.mask.dim() else change.unsqueeze(-1)
        rows = change.transpose(-2, -3).flatten(-2).movedim(0, -2)
        total = total + rows @ rows.mT
    return total.sum(-3, keepdim=True) if joint.together else total


def _scale(fn: Any) -> Tensor:
    if hasattr(fn, "loc") and hasattr(fn, "scale"):
        return fn.scale
    try:
        return fn.stddev.nan_to_num(1, 1)
    except NotImplementedError:
        return torch.ones(())


def _robust_weight(fn: Distribution, loc: Tensor, scale: Tensor, gap: Tensor) -> Tensor | float:
    """As in reweighted least squares: the log density's slope over the residual."""
    if isinstance(fn, Normal) or fn.event_shape:
        return 1.0
    gap = gap.abs().clamp(min=0.5).copysign(gap)
    near, far = (fn.log_prob(loc + scale * gap * reach) for reach in (1.0, 1.1))
    drop = (near - far)[0] if near.dim() > loc.dim() else near - far
    return (drop / (0.105 * gap.square())).nan_to_num(1, 1, 1).clamp(min=1e-6)


def hessian(joint: Joint, u: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
    """The log density's gradient, and its negative Hessian."""
    with torch.inference_mode(False), torch.enable_grad():
        copies = u.expand(joint.size, *u.shape).clone().requires_grad_()
        heights = joint.log_prob(copies, choice)
        (slopes,) = torch.autograd.grad(heights.sum(), copies, create_graph=True)
        (rows,) = torch.autograd.grad(slopes.diagonal(0, 0, -1).sum(), copies)
    return slopes[0].detach().double(), -rows.movedim(0, -2).double()


def _laplace(joint: Joint, found: Climbers) -> Modes:
    """One Newton step, and the exact curvature, wherever that is positive definite."""
    size, u = joint.size, found.u
    if joint.unfolds:  # Its own search has converged, and a Hessian would cost more than that did.
        slope, exact = found.slope.double(), found.curvature.double()
    else:
        slope, exact = hessian(joint, u, found.choice)
    rough = found.curvature.double() * (1 + 1e-6 * _eye(u).double())
    usable = torch.linalg.cholesky_ex(exact).info == 0
    # Far flatter than Gauss-Newton's means a shoulder, not a peak.
    usable &= exact.slogdet().logabsdet > rough.slogdet().logabsdet - 2 * size
    precision = torch.where(usable[..., None, None], exact, rough)
    factor, failed = torch.linalg.cholesky_ex(precision.flip(-1, -2))
    diagonal = rough.diagonal(0, -2, -1).flip(-1).sqrt().diag_embed()
    root = torch.where(failed[..., None, None] > 0, diagonal, factor).flip(-1, -2).mT
    scale_tril = torch.linalg.solve_triangular(root, _eye(root).expand_as(root), upper=False)
    step = scale_tril @ scale_tril.mT @ slope.unsqueeze(-1)
    moved = u + step.squeeze(-1).to(u)
    height = _finite(joint.log_prob(moved, found.choice))
    u = torch.where((height > found.height - 1e-3)[..., None], moved, u)
    log_mass = height.maximum(found.height) + scale_tril.diagonal(0, -2, -1).log().sum(-1).to(u)
    # Climbers that met on one mode count once.
    apart = (root @ (u.unsqueeze(1) - u).double().unsqueeze(-1)).square().sum((-1, -2))
    same = (apart < 4) & (found.choice.unsqueeze(1) == found.choice)
    earlier = torch.ones(len(u), len(u), dtype=torch.bool, device=u.device).tril(-1)
    log_mass = log_mass.masked_fill((same & _like(earlier, same)).any(1), -torch.inf)
    return Modes(u, found.choice, scale_tril.to(u), log_mass)


def _finite(height: Tensor) -> Tensor:
    return height.nan_to_num(-1e30, -1e30, -1e30)


def _eye(u: Tensor) -> Tensor:
    return torch.eye(u.shape[-1], dtype=u.dtype, device=u.device)


def _like(value: Tensor, other: Tensor) -> Tensor:
    return value.reshape(*value.shape, *[1] * (other.dim() - value.dim()))

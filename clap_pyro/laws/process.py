"""Values that are jointly Gaussian over a law's points: a Gaussian process, a state-space model.

The density is split into each point's innovation, given the points before it. So it has a term for
each point, as any other distribution that a program returns does, and the terms sum to the joint.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from pyro.distributions import Normal, TorchDistribution
from torch import Tensor
from torch.distributions import Distribution, constraints

from clap_pyro.errors import InputError
from clap_pyro.laws.gpytorch_kernel import is_gpytorch, sampled_covariance
from clap_pyro.laws.points import Points

Number = Tensor | float

_JITTER = 1e-10
"""As a share of each variance. It keeps two points at one input from making a singular matrix."""


class Correlated(TorchDistribution):
    """Values that are joint over the points, whose hidden function or state is integrated out."""

    arg_constraints: ClassVar = {}
    support = constraints.real

    @abstractmethod
    def observing(self, points: Points) -> "Correlated":
        """At these points: without the masked ones, and with the others' own deviations."""

    @abstractmethod
    def innovations(self, z: Tensor) -> Distribution:
        """Each point's distribution, given the values ``z`` of the real points before it."""

    @abstractmethod
    def given(self, context: Points, target: Points, inferred: Callable[[], Any]) -> "Correlated":
        """The targets' posterior. Its points are still the context's and then the targets'.

        :param inferred: gives this distribution as it was before any intervention on its sites.
        """

    @abstractmethod
    def marginals(self) -> Distribution:
        """Each point's own distribution."""


class Process(Correlated):
    """z ~ N(mean, covariance + noise²), for each sequence and concept.

    :param mean: ``(..., batch, point, concept)``, which ``noise`` and ``mask`` broadcast with.
    :param covariance: ``(..., batch, concept, point, point)``.
    :param mask: false at the points that are marginalised out.
    """

    has_rsample = True

    def __init__(
        self, mean: Tensor, covariance: Tensor, noise: Tensor, mask: Tensor | None = None
    ) -> None:
        self.covariance, self.noise = covariance.double(), noise.double()
        self.real = torch.ones_like(mean, dtype=torch.bool) if mask is None else mask
        shapes = mean.shape, noise.shape, self.real.shape, covariance[..., 0].mT.shape
        self.loc = mean.expand(torch.broadcast_shapes(*shapes))
        super().__init__(self.loc.shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Process":
        return Process(self.loc.expand(batch_shape), self.covariance, self.noise, self.real)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        own = self.covariance.diagonal(0, -2, -1).mT
        return (own.clamp(min=0) + self.noise.square()).to(self.loc).expand_as(self.loc)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        white = self.covariance.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (self._factor() @ white.mT.unsqueeze(-1))[..., 0].mT.to(self.loc)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.innovations(value).log_prob(value).where(self.real, 0).to(self.loc)

    def innovations(self, z: Tensor) -> Normal:
        factor = self._factor()
        scale = factor.diagonal(0, -2, -1).mT
        white = self._whitened(factor, z)[..., 0].mT
        return Normal(z - scale * white, scale, validate_args=False)

    def observing(self, points: Points) -> "Process":
        extra = points.deviation
        noise = self.noise if extra is None else self.noise.hypot(extra[..., 0].double())
        return Process(self.loc, self.covariance, noise, points.mask)

    def marginals(self) -> Normal:
        return Normal(self.mean, self.stddev)

    def given(self, context: Points, target: Points, inferred: Any = None) -> "Process":
        unseen = Points(target.x, target.z, torch.zeros_like(target.mask))
        points = context.join(unseen)
        seen = self.observing(points)
        factor = seen._factor()
        reach = self.covariance * points.mask.mT.unsqueeze(-1)
        reach = torch.linalg.solve_triangular(factor, reach, upper=False)
        shift = (reach * seen._whitened(factor, points.z[..., 0])).sum(-2).mT
        wanted = Points(context.x, context.z, torch.zeros_like(context.mask)).join(target).mask
        covariance = self.covariance - reach.mT @ reach
        return Process(self.loc + shift.to(self.loc), covariance, self.noise, wanted)

    def _factor(self) -> Tensor:
        """The Cholesky factor. A masked point has unit variance, and depends on no other."""
        real = self.real.mT
        own = self.noise.square() + _JITTER * self.covariance.diagonal(0, -2, -1).mT.abs()
        diagonal = own.where(self.real, 1).mT.diag_embed()
        between = self.covariance * (real.unsqueeze(-1) & real.unsqueeze(-2))
        return torch.linalg.cholesky_ex(between + diagonal).L

    def _whitened(self, factor: Tensor, z: Tensor) -> Tensor:
        misses = (z.double() - self.loc).where(self.real, 0).mT.unsqueeze(-1)
        return torch.linalg.solve_triangular(factor, misses, upper=False)


class GaussianProcess(Process):
    """An exact Gaussian process, for a program's ``model`` to return. Its function is no site.

    :param x: inputs, ``(..., batch, point, concept, input)``, scaled or in your own unit.
    :param kernel: ``kernel(a, b)`` gives the covariance of two tensors that are laid out as ``x``,
        without their last axis, and may use the law's sites. Or it is a GPyTorch kernel with no
        batch shape, each of whose priors becomes a site.
    :param noise: each value's own deviation.
    """

    def __init__(
        self, x: Tensor, kernel: Callable[..., Any], noise: Number, mean: Number = 0.0
    ) -> None:
        if x.dim() < 4:
            raise InputError("GaussianProcess takes x with its last axis, not x[..., 0].")
        if is_gpytorch(kernel):
            covariance = sampled_covariance(kernel, x.double())
        else:
            covariance = _pairwise(kernel, x.double())
        super().__init__(_like(mean, x[..., 0]), covariance, _like(noise, x[..., 0]))


class StateSpace(Process):
    """The first part of a hidden state s, where ds = drift · s dt + diffusion · dW.

    It is exact at any times, in any order. Each entry of an argument is a number or a site.

    :param t: times, ``(..., batch, point, concept)``. None may be negative.
    :param drift: a matrix, as a list of rows.
    :param diffusion: for each part of the state, the deviation that it gains in a unit of time.
    :param start: the deviation of each part at time 0, about zero.
    :param noise: each value's own deviation.
    :param mean: is added to the values.
    """

    def __init__(
        self,
        t: Tensor,
        drift: Sequence[Sequence[Number]],
        diffusion: Sequence[Number],
        start: Sequence[Number],
        noise: Number,
        mean: Number = 0.0,
    ) -> None:
        size = len(drift)
        if t.min() < -1e-4 * t.abs().max():
            raise InputError(
                f"StateSpace: the state starts at time 0, but a time is {t.min().item():.3g}. Add "
                "a constant to the times, as in x[..., 0] + 1."
            )
        if {len(diffusion), len(start), *map(len, drift)} != {size}:
            raise InputError(f"StateSpace: drift has {size} row(s), so each list needs as many.")
        entries = [*(entry for row in drift for entry in row), *diffusion, *start]
        table = torch.stack([*torch.broadcast_tensors(*(_like(v, t[..., :1, :]) for v in entries))])
        rates, gains, starts = table.movedim(0, -1).double().split([size * size, size, size], -1)
        times, order = t.double().clamp(min=0).sort(-2)
        steps = times.diff(dim=-2, prepend=0 * times[..., :1, :])
        moves, gained = _discretised(rates.unflatten(-1, (size, size)), gains, steps)
        state, rows = starts[..., 0, :, :].square().diag_embed(), list[Tensor]()
        earlier = state[..., :0]  # The state's covariance with each value so far.
        for move, gain in zip(moves.unbind(-4), gained.unbind(-4), strict=True):
            state = move @ state @ move.mT + gain
            earlier = torch.cat([move @ earlier, state[..., :1]], -1)
            rows.append(
                torch.nn.functional.pad(earlier[..., 0, :], (0, t.shape[-2] - len(rows) - 1))
            )
        lower = torch.stack(rows, -2)
        back = order.argsort(-2).mT.expand(lower.shape[:-1])
        covariance = (lower + lower.tril(-1).mT).take_along_dim(back.unsqueeze(-1), -2)
        covariance = covariance.take_along_dim(back.unsqueeze(-2), -1)
        super().__init__(_like(mean, t), covariance, _like(noise, t))


def _discretised(drift: Tensor, diffusion: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's transition and the covariance that it adds, by Van Loan's block exponential.

    That overflows over a long step, so it is taken over a short one, which is then doubled.
    """
    reach = (drift.abs().sum((-2, -1)) * steps).nan_to_num(0, 0).max().item()
    size, doublings = drift.shape[-1], math.ceil(math.log2(max(reach, 1)))
    top = torch.cat([-drift, diffusion.square().diag_embed()], -1)
    block = torch.cat([top, torch.cat([0 * drift, drift.mT], -1)], -2)
    whole = torch.linalg.matrix_exp(block * steps[..., None, None] / 2**doublings)
    move = whole[..., size:, size:].mT
    gain = move @ whole[..., :size, size:]
    for _ in range(doublings):
        move, gain = move @ move, move @ gain @ move.mT + gain
    return move, gain


def _pairwise(kernel: Callable[..., Tensor], x: Tensor) -> Tensor:
    """The second point runs along a new first axis, so that sites broadcast as they are."""
    own = kernel(x, x)
    if own.shape[-3:] != x.shape[-4:-1]:
        raise InputError(
            f"GaussianProcess: the kernel gave {tuple(own.shape)} for inputs of {tuple(x.shape)}. "
            "It must drop their last axis alone, as (a - b).square().sum(-1) does."
        )
    others = x.expand(*own.shape, -1).movedim(-3, 0).unsqueeze(-3)
    return kernel(x, others).movedim(0, -1).transpose(-2, -3)


def _like(value: Number, other: Tensor) -> Tensor:
    return value + torch.zeros_like(other)

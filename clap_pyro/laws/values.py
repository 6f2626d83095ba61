"""The distribution of ``z_target``, when its concepts follow laws of different kinds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from pyro.distributions.util import broadcast_shape
from torch import Tensor, distributions
from torch.distributions import Distribution, Independent, Normal, constraints

from clap_pyro.laws.process import Correlated


def centre(fn: Any) -> Tensor:
    """The mean; the mode of a discrete distribution; the median of one that has no mean."""
    if isinstance(fn, Independent | dist.MaskedDistribution):
        return centre(fn.base_dist)
    if isinstance(fn, Normal | distributions.StudentT | distributions.Cauchy):
        return fn.loc
    if isinstance(fn, distributions.RelaxedOneHotCategorical | distributions.RelaxedBernoulli):
        return fn.probs
    try:
        value = fn.mode if fn.support.is_discrete else fn.mean
    except NotImplementedError:
        return _median(fn)
    if value.is_meta or value.isfinite().all():
        return value
    return torch.where(value.isfinite(), value, _median(fn))


def _median(fn: Distribution) -> Tensor:
    try:
        return fn.icdf(torch.tensor(0.5))
    except NotImplementedError:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return fn.sample([255]).median(0).values


@dataclass(frozen=True)
class Values:
    """One law's share of ``z_target``.

    :param fn: over numbers or concepts, at the points ``before`` and then the targets.
    :param shape: of the share, ``(..., batch, target, concept, dim)``.
    :param before: values, in the layout of ``fn``, of the points that are not targets.
    :param scored: false where another site scores these values.
    """

    fn: Distribution
    shape: tuple[int, ...]
    before: Tensor | None = None
    scored: bool = True

    def targets(self, value: Tensor) -> Tensor:
        """From a value of ``fn`` to the targets' concepts."""
        if self.before is None:
            return value
        value = value.flatten(-2) if self.fn.event_shape else value
        return value[..., -self.shape[-3] :, :].unflatten(-1, self.shape[-2:])

    def draw(self, leading: torch.Size) -> Tensor:
        own = 3 if self.before is None and not self.fn.event_shape else 2
        fn = self.fn.expand((*leading, *self.fn.batch_shape[-own:]))
        return self.targets(fn.rsample() if fn.has_rsample else fn.sample())

    def log_prob(self, z: Tensor) -> Tensor:
        if not self.scored:
            return z.new_zeros(z.shape[:-1])
        if self.before is None:
            return self.fn.log_prob(z) if self.fn.event_shape else self.fn.log_prob(z).sum(-1)
        own = z.reshape(*z.shape[:-2], *self.before.shape[-2:])
        whole = torch.cat([self.before.expand(*z.shape[:-3], -1, -1, -1), own], -3)
        if self.fn.event_shape:
            return self.fn.log_prob(whole)[..., -self.shape[-3] :, :]
        return self.targets(self.fn.log_prob(whole.squeeze(-1))).sum(-1)


class SideBySide(dist.TorchDistribution):
    """Independent concepts, each from its law. ``order`` sorts the parts' concepts."""

    arg_constraints: ClassVar = {}
    support = constraints.real_vector

    def __init__(self, parts: Sequence[Values], order: Tensor, batch_shape: Any = ()) -> None:
        self.parts, self.order = parts, order
        self.has_rsample = all(part.fn.has_rsample for part in parts)
        shapes = ((*part.shape[:-2], len(order)) for part in parts)
        shape = torch.Size(broadcast_shape(batch_shape, *shapes))
        super().__init__(shape, torch.Size(parts[0].shape[-1:]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "SideBySide":
        return SideBySide(self.parts, self.order, batch_shape)

    @property
    def mean(self) -> Tensor:
        leading = self.batch_shape[:-2]
        centres = (part.targets(centre(part.fn)) for part in self.parts)
        return self.joined([value.expand(*leading, -1, -1, -1) for value in centres], -2)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        leading = self._extended_shape(sample_shape)[:-3]
        return self.joined([part.draw(leading) for part in self.parts], -2)

    def log_prob(self, value: Tensor) -> Tensor:
        shares = self.split(value)
        return self.joined([p.log_prob(z) for p, z in zip(self.parts, shares, strict=True)], -1)

    def split(self, value: Tensor) -> tuple[Tensor, ...]:
        value = value.expand(broadcast_shape(value.shape, self.shape()))
        sizes = [part.shape[-2] for part in self.parts]
        return value.index_select(-2, self.order.argsort()).split(sizes, -2)

    def joined(self, shares: list[Tensor], dim: int) -> Tensor:
        return torch.cat(shares, dim).index_select(dim, self.order)


@distributions.register_kl(Independent, SideBySide)
def _divergence(q: Independent, p: SideBySide) -> Tensor:
    if not isinstance(q.base_dist, Normal):
        raise NotImplementedError
    shares = []
    for part, loc, scale in zip(p.parts, p.split(q.mean), p.split(q.stddev), strict=True):
        own = Normal(loc, scale)
        if not part.scored:
            shares.append(-own.entropy().sum(-1))
        elif part.before is None and not part.fn.event_shape:
            shares.append(distributions.kl_divergence(own, part.fn).sum(-1))
        else:
            raise NotImplementedError
    return p.joined(shares, -1)


def marginals(fn: Any) -> Any:
    """``z_target``'s distribution, with each target taken alone where a law joins them."""
    if not isinstance(fn, SideBySide):
        return fn
    parts = [
        replace(p, fn=p.fn.marginals()) if isinstance(p.fn, Correlated) else p for p in fn.parts
    ]
    return SideBySide(parts, fn.order, fn.batch_shape)


def side_by_side(parts: Sequence[Distribution | Values], order: Tensor) -> TorchDistributionMixin:
    """Join the laws' distributions on the concept axis. Normals stay one Normal."""
    normals = [part for part in parts if isinstance(part, Normal)]
    if len(normals) == len(parts) and len({part.batch_shape[:-2] for part in normals}) == 1:
        loc = torch.cat([part.loc for part in normals], -2).index_select(-2, order)
        scale = torch.cat([part.scale for part in normals], -2).index_select(-2, order)
        return dist.Normal(loc, scale).to_event(1)
    shares = [
        part if isinstance(part, Values) else Values(part, part.batch_shape + part.event_shape)
        for part in parts
    ]
    return SideBySide(shares, order)

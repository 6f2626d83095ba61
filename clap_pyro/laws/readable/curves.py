"""A form's curve as a function of standard normal coordinates, and the search for its mode."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from clap_pyro.laws.readable.series import Series

_SCAN_POINTS = 96
_SCAN_MISFIT = 0.15  # The share of a series' deviation that a start on a grid may miss by.
_STEP = 1e-6
_TRIAL_STEPS, _STEPS = 2, 6


@dataclass(frozen=True)
class Curve:
    """Constant i is loc[i] + scale[i] · u[i], or its exponential, so the prior is u ~ N(0, I).

    Coordinates ``u`` are ``(constant, batch, concept, candidate)``. ``loc`` and ``scale`` are
    ``(constant, 1, concept, 1)``.
    """

    function: Callable[..., Tensor]
    names: tuple[str, ...]
    positive: tuple[bool, ...]
    loc: Tensor
    scale: Tensor
    pinned: tuple[str, ...] = ()
    """Constants whose priors are all but points."""

    def pinning(self, values: Mapping[str, Tensor]) -> "Curve":
        """With these constants, each ``(batch or 1, concept, 1)``, known."""
        locs, scales = list(self.loc), list(self.scale)
        for name, value in values.items():
            i = self.names.index(name)
            locs[i], scales[i] = value.log() if self.positive[i] else value, _STEP * scales[i]
        loc = torch.stack(torch.broadcast_tensors(*locs))
        return replace(self, loc=loc, scale=torch.stack(scales), pinned=tuple(values))

    def constants(self, u: Tensor) -> dict[str, Tensor]:
        values = zip(self.names, self.positive, self.loc + self.scale * u, strict=True)
        return {name: value.exp() if positive else value for name, positive, value in values}

    def at(self, series: Series, constants: Mapping[str, Tensor]) -> Tensor:
        """``(..., batch, concept, candidate, point)``, zero where masked."""
        inputs = series.t.unsqueeze(2).unbind(-1)
        values = self.function(*inputs, **{k: v.unsqueeze(-1) for k, v in constants.items()})
        return (values * series.mask.unsqueeze(2)).nan_to_num_(0).clamp_(-1e9, 1e9)

    @cached_property
    def _steps(self) -> Tensor:
        size = len(self.names)
        return _STEP * torch.eye(size, size + 1).to(self.loc)[..., None, None, None]

    def linearised(self, series: Series, u: Tensor) -> Tensor:
        """The Jacobian, then the residual: ``(batch, concept, candidate, column, point)``.

        One batched finite difference costs far less than a backward pass for each constant.
        """
        moved = self.loc.unsqueeze(1) + self.scale.unsqueeze(1) * (u.unsqueeze(1) + self._steps)
        named = zip(self.names, self.positive, moved, strict=True)
        values = self.at(series, {name: v.exp() if log else v for name, log, v in named})
        columns = (values - values[-1]).div_(_STEP)
        columns[-1] = series.z.unsqueeze(2) - values[-1]
        return columns.movedim(0, -2)

    def scan(
        self, series: Series, starts: Mapping[str, Tensor | float], noise: float, keep: int
    ) -> Tensor:
        """The best few ``starts``, each with the other constants solved for, as they are linear."""
        series = series.thinned(_SCAN_POINTS).levelled()
        given = {k: torch.as_tensor(v).to(self.loc) for k, v in starts.items()}
        linear = [i for i, name in enumerate(self.names) if name not in given]
        units = torch.eye(len(linear)).to(self.loc)[..., None, None, None]
        free = {self.names[i]: unit for i, unit in zip(linear, units, strict=True)}
        basis = self.at(series, given | free) * series.weight.unsqueeze(2)
        loc, scale = self.loc[linear], self.scale[linear]
        misfit = _SCAN_MISFIT**2 * series.variance(series.z) + noise**2
        # Thousands of tiny products are quicker by broadcasting, and larger ones by BLAS.
        is_tiny = len(linear) < 5
        gram = (basis.unsqueeze(1) * basis).sum(-1) if is_tiny else products(basis.movedim(0, -2))
        gram = gram / misfit
        cross = torch.einsum("pbckn,bcn->pbck", basis, series.weighted(series.z))
        cross = cross / misfit + loc / scale.square()
        system = cross.new_zeros(len(linear) + 1, len(linear) + 1, *cross.shape[1:])
        system[:-1, :-1] = gram * (scale.unsqueeze(1) * scale)
        system[:-1, -1] = system[-1, :-1] = cross * scale
        log_det = sweep(system)
        u = cross.new_empty(len(self.names), *cross.shape[1:])
        u[linear] = system[:-1, -1] - loc / scale
        cost = system[-1, -1] + log_det
        for i, name in enumerate(self.names):
            if name in given:
                value = given[name].log() if self.positive[i] else given[name]
                u[i] = (value - self.loc[i]) / self.scale[i]
                cost = cost + u[i].square()
        best = cost.topk(min(keep, cost.shape[-1]), largest=False).indices
        return u.take_along_dim(best.unsqueeze(0), -1)

    def descend(self, series: Series, u: Tensor, noise: float) -> Tensor:
        """Levenberg-Marquardt under white noise: briefly from each candidate, then the best."""

        def measure(u: Tensor) -> tuple[Tensor, Tensor]:
            gram = products(series.weighted(self.linearised(series, u)))
            variance = (gram[-1, -1] / series.count.clamp(min=1)).clamp(min=noise**2)
            gram = gram / variance
            return gram, gram[-1, -1] + series.count * variance.log() + u.square().sum(0)

        gram, cost = measure(u)
        damping = torch.full_like(cost, 1e-6)
        for step in range(_STEPS):
            if step == _TRIAL_STEPS:
                best = cost.argmin(-1, keepdim=True)
                u, gram, cost, damping = (
                    v.gather(-1, best.expand(*v.shape[:-1], 1)) for v in (u, gram, cost, damping)
                )
            system = gram.clone()
            system[:-1, -1] = system[-1, :-1] = gram[:-1, -1] - u
            diagonal = system.diagonal()[..., :-1]
            diagonal += damping.unsqueeze(-1) * (diagonal + 1)
            sweep(system)
            tried = u + system[:-1, -1]
            new_gram, new_cost = measure(tried)
            better = new_cost < cost
            u, gram = tried.where(better, u), new_gram.where(better, gram)
            cost = new_cost.where(better, cost)
            damping = (damping / 10).where(better, (30 * damping).clamp(min=1e-3))
        return u


def products(columns: Tensor) -> Tensor:
    """``(..., column, point)`` to its Gram matrix, ``(column, column, ...)``."""
    columns = columns.contiguous()
    return (columns @ columns.mT).movedim((-2, -1), (0, 1)).contiguous()


def sweep(system: Tensor) -> Tensor:
    """Turn [[G, b], [bᵀ, c]] into [[−A⁻¹, A⁻¹b], [·, c − bᵀA⁻¹b]] in place, where A = G + I.

    Returns log det A. The matrices lie on the first two axes: for thousands of tiny ones, this is
    many times faster than a LAPACK call for each.
    """
    pivots = []
    for k in range(len(system) - 1):
        column = system[k].clone()
        pivots.append(column[k].clamp(min=0).add_(1).reciprocal_())
        row = column * pivots[-1]
        system.addcmul_(column.unsqueeze(1), row, value=-1)
        torch.neg(pivots[-1], out=row[k])
        system[k] = system[:, k] = row
    return -torch.stack(pivots).log().sum(0)

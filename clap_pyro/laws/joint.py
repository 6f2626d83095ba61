"""A program's joint density as a function of one vector, for optimisers and samplers."""

import copy
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import (
    Cauchy,
    Distribution,
    Independent,
    Laplace,
    Normal,
    StudentT,
    biject_to,
)
from torch.distributions.transforms import identity_transform

from clap_pyro.laws.points import Points
from clap_pyro.laws.process import Correlated
from clap_pyro.laws.sites import can_sum_out, is_latent

Program = Callable[[Tensor], Distribution]
Choose = Callable[[Any], tuple[Tensor, Tensor | float]]
"""From a site to its value, and the log Jacobian that comes with it."""

_FIRST_POINTS = 6


class Unseen(Messenger):
    """Runs a program on chosen values, hidden from outer handlers, and adds up its priors.

    :param free: sites that keep their priors under a mask, since they would have no density.
    :param shares: for some sites, the share of their density that counts.
    """

    def __init__(
        self, choose: Choose, free: Container[str] = (), shares: Mapping[str, float] | None = None
    ) -> None:
        super().__init__()
        self.choose, self.free, self.shares = choose, free, shares or {}
        self.log_prior: Tensor | float = 0.0
        self.values: dict[str, Tensor] = {}

    def _process_message(self, msg: Any) -> None:
        msg["stop"] = True
        if msg["type"] != "sample" or site_is_subsample(msg):
            return
        log_jacobian: Tensor | float = 0.0
        if is_latent(msg):
            msg["value"], log_jacobian = self.choose(msg)
        if is_latent(msg) or msg["infer"].get("_deterministic"):
            self.values[msg["name"]] = msg["value"]
        if not msg["infer"].get("_deterministic"):
            mask = None if msg["name"] in self.free else msg["mask"]
            density = scale_and_mask(msg["fn"].log_prob(msg["value"]), msg["scale"], mask)
            density = density + log_jacobian if isinstance(log_jacobian, Tensor) else density
            if msg["name"] in self.shares:
                density = density * self.shares[msg["name"]]
            in_plate = density.dim() > 1 and density.shape[-2] > 1
            self.log_prior = self.log_prior + (density.sum(-2, True) if in_plate else density)


@dataclass(frozen=True)
class _Slot:
    """Where a continuous site lies in the vector, the size of its own plate, and its event."""

    at: slice
    plate: int
    event: torch.Size


class Joint:
    """p(sites) p(z | sites, x) for each sequence and concept. Use it inside their plates.

    The continuous sites are ``u``, unconstrained, ``(..., batch, concept, size)``. The discrete
    ones are ``choice``, ``(..., batch, concept)``, which counts through their combinations.

    :param given: sites that are neither, and their values.
    :param draws: how many values of ``u`` to draw from the priors.
    :param together: the concepts share their sites, whose concept axis then has one entry.
    :param unfolds: whether a search should start with the first points alone.
    :param is_costly: its sites do not depend on the points, which are dear to evaluate.
    """

    def __init__(
        self,
        program: Program,
        points: Points,
        given: Mapping[str, Tensor] | None = None,
        draws: int = 1,
        together: bool = False,
        unfolds: bool = False,
        is_costly: bool = False,
    ) -> None:
        self.program, self.points, self.given = program, points, given or {}
        self.together, self.unfolds, self.is_costly = together, unfolds, is_costly
        self._shares: dict[str, float] = {}
        self._held = points.z.new_zeros(0)
        self.slots: dict[str, _Slot] = {}
        self.strides: dict[str, int] = {}
        self.size, self.choices = 0, 1
        self.draws = self.draw(draws)

    def draw(self, count: int) -> Tensor:
        """``u`` from the priors: the same at every call, and for every sequence."""
        mask, parts = self.points.mask[..., : 1 if self.together else None], []
        shape = (count, *[1] * (mask.dim() - 1), mask.shape[-1])

        def choose(site: Any) -> tuple[Tensor, float]:
            name, fn = site["name"], site["fn"]
            if name in self.given:
                return self.given[name], 0.0
            value = fn.expand(torch.broadcast_shapes(shape, fn.batch_shape)).sample()
            if not can_sum_out(site):
                parts.append(self._packed(name, biject_to(fn.support).inv(value)))
            elif name not in self.strides:
                self.strides[name] = self.choices
                self.choices *= len(fn.enumerate_support(expand=False))
            return value, 0.0

        with torch.random.fork_rng([mask.device] if mask.is_cuda else []), Unseen(choose):
            torch.default_generator.manual_seed(0)
            if mask.is_cuda:
                torch.cuda.default_generators[mask.device.index].manual_seed(0)
            self.program(self.few_inputs())
        parts.append(self.points.z.new_zeros(*shape[:-2], shape[-1], 0))
        whole = (count, *mask.shape[:-2], mask.shape[-1], -1)
        draws = torch.cat([part.expand(whole) for part in parts], -1).to(self.points.z)
        return draws[..., self._held.shape[-1] :]

    def few_inputs(self) -> Tensor:
        """Inputs at which the program has all its sites, and is cheap to run."""
        x = self.points.x
        return x.amin(-3, keepdim=True) if self.is_costly else x

    def stages(self) -> Iterator[Self]:
        """The same problem on ever more of the earliest points, if it unfolds, and then on all."""
        x, mask, count = self.points.x, self.points.mask, _FIRST_POINTS
        ranks = x[..., 0].where(mask, torch.inf).argsort(-2).argsort(-2) if self.unfolds else None
        while ranks is not None and (mask & (ranks >= count)).any():
            kept, t = mask & (ranks < count), x[..., :1]
            # A later point is moved to the earliest input, where it costs no integration.
            last = t.where(kept.unsqueeze(-1), -torch.inf).amax((-3, -2), keepdim=True)
            moved = x.where(t <= last, x.take_along_dim(t.argmin(-3, keepdim=True), -3))
            early = replace(self.points, x=moved, mask=kept)
            yield self.changed(points=early)
            count *= 2
        yield self

    def changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def holding(self, first: Tensor) -> Self:
        """With its first coordinates fixed at ``(..., concept, size)``, and left out of ``u``."""
        size = first.shape[-1]
        return self.changed(_held=first, size=self.size - size, draws=self.draws[..., size:])

    def sharing(self, names: Iterable[str]) -> Self:
        """With the density of these sites shared out among the sequences."""
        return self.changed(_shares=dict.fromkeys(names, 1 / len(self.points.z)))

    def locate(self, values: Mapping[str, Tensor]) -> Tensor:
        """The ``u`` of each draw in ``values``, which have the draws on their first axis."""
        parts = []

        def choose(site: Any) -> tuple[Tensor, float]:
            name = site["name"]
            if name in self.slots:
                parts.append(self._packed(name, biject_to(site["fn"].support).inv(values[name])))
            return values[name], 0.0

        with Unseen(choose):
            self.program(self.points.x)
        return torch.cat(parts, -1).to(self.points.z)

    def value(self, site: Any, u: Tensor, choice: Tensor) -> tuple[Tensor, Tensor | float]:
        """A site's value, and the log Jacobian of the map to it."""
        name, fn = site["name"], site["fn"]
        if name in self.given:
            return self.given[name], 0.0
        if name in self.strides:
            support = fn.enumerate_support(expand=False).reshape(-1, *fn.event_shape)
            return support[choice.unsqueeze(-2) // self.strides[name] % len(support)], 0.0
        slot, transform = self.slots[name], biject_to(fn.support)
        if slot.plate == 1 and not slot.event:
            free = u[..., None, :, slot.at.start]
        else:
            free = u[..., slot.at].unflatten(-1, (slot.plate, -1)).transpose(-2, -3)
            free = free.reshape(*free.shape[:-1], *slot.event)
        if transform is identity_transform:
            return free, 0.0
        value = transform(free)
        log_jacobian = transform.log_abs_det_jacobian(free, value)
        if not slot.event:
            return value, log_jacobian
        return value, log_jacobian.reshape(*u.shape[:-2], slot.plate, u.shape[-2], -1).sum(-1)

    def run(self, u: Tensor, choice: Tensor) -> tuple[Distribution, Unseen]:
        if self._held.shape[-1]:
            u = torch.cat([self._held.expand(*u.shape[:-1], -1), u], -1)
        with Unseen(lambda site: self.value(site, u, choice), self.slots, self._shares) as seen:
            fn = self.program(self.points.x)
        if isinstance(fn, Correlated):
            return fn.observing(self.points).innovations(self.observed(fn)), seen
        return _widened(fn, self.points.deviation), seen

    def observed(self, fn: Distribution) -> Tensor:
        return self.points.z if fn.event_shape else self.points.z.squeeze(-1)

    def score(self, fn: Distribution, seen: Unseen) -> Tensor:
        """The log density of a run, ``(..., batch, concept)``."""
        likelihood = torch.where(self.points.mask, fn.log_prob(self.observed(fn)), 0)
        likelihood = likelihood.sum((-2, -1) if self.together else -2, keepdim=True)
        return (likelihood + seen.log_prior).squeeze(-2)

    def log_prob(self, u: Tensor, choice: Tensor) -> Tensor:
        return self.score(*self.run(u, choice))

    def each_choice(self, u: Tensor) -> Tensor:
        """The log density under every combination of the discrete sites, on a new last axis."""
        choice = torch.arange(self.choices, device=u.device).view(-1, *[1] * (u.dim() - 1))
        return self.log_prob(u, choice).expand(self.choices, *u.shape[:-1]).movedim(0, -1)

    def _packed(self, name: str, free: Tensor) -> Tensor:
        rank = 1 + self.points.mask.dim()
        event, plate = free.shape[rank:], free.shape[rank - 2]
        if name not in self.slots:
            end = self.size + plate * math.prod(event)
            self.slots[name], self.size = _Slot(slice(self.size, end), plate, event), end
        return free.reshape(*free.shape[:rank], -1).transpose(-2, -3).flatten(-2)


def _widened(fn: Distribution, deviation: Tensor | None) -> Distribution:
    """Add the measurements' own deviations, to a distribution that has a location and a scale."""
    if deviation is None:
        return fn
    fn = copy.copy(fn)
    if isinstance(fn, Independent):
        fn.base_dist = _widened(fn.base_dist, deviation.unsqueeze(-1))
    elif isinstance(fn, Normal | StudentT | Cauchy | Laplace):
        fn.scale = fn.scale.hypot(deviation.squeeze(-1))
    return fn

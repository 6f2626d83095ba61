"""The distribution of things' places over time, with their hidden states integrated out."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from pyro.distributions import Chi2, StudentT
from torch import Tensor

from clap_pyro.errors import warn
from clap_pyro.laws.forces.association import relabelled
from clap_pyro.laws.forces.filtering import Filter, Gaussians, Track, between, innovations, root_of
from clap_pyro.laws.forces.mechanics import Constants, Mechanics
from clap_pyro.laws.points import Points
from clap_pyro.laws.process import Correlated

TAILS = 4.0
"""The degrees of freedom of a miss. Tracks have outliers, and so has a contact that is grazed."""
_MOST_EXCHANGES = 3


@dataclass(frozen=True)
class Setting:
    """What the forces act on, in pixels and the inputs' unit. :class:`Forces` describes each."""

    things: int
    frame: tuple[float, float] | None
    middle: tuple[float, float]
    reach: float
    speed: float
    step: float
    distances: tuple[float, float]

    def mechanics(self, constants: Constants) -> Mechanics:
        return Mechanics(constants, self.things, self.step, self.distances)

    def scale(self, like: Tensor) -> Tensor:
        """The pixels in one of each concept's own numbers."""
        return like.new_tensor(self.frame or (2.0, 2.0)).repeat(self.things) / 2

    def pixels(self, z: Tensor) -> Tensor:
        return (z + (1 if self.frame else 0)) * self.scale(z)

    def concepts(self, pixels: Tensor) -> Tensor:
        return pixels / self.scale(pixels) - (1 if self.frame else 0)


class Trajectories(Correlated):
    """Places at the times ``t``, which are ``(..., batch, point, concept)``: x, y, x, y, ...

    :param constants: each is a site's value, ``(..., batch or 1, 1, 1)``.
    """

    has_rsample = False

    def __init__(self, t: Tensor, constants: Constants, setting: Setting) -> None:
        self.t, self.constants, self.setting = t, constants, setting
        self.inferred, self.may_break = constants, True
        nothing = torch.zeros_like(t).unsqueeze(-1)
        self.points = Points(nothing, nothing, nothing[..., 0] > 0)
        self.wanted = ~self.points.mask
        shape = torch.broadcast_shapes(t.shape, *(value.shape for value in constants.values()))
        super().__init__(shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        other = copy.copy(self)  # It keeps what is filtered already, which more draws can share.
        other._batch_shape = torch.Size(batch_shape)
        return other

    def observing(self, points: Points) -> Self:
        return self._changed(points=points, wanted=torch.zeros_like(points.mask))

    def given(self, context: Points, target: Points, inferred: Callable[[], Any]) -> Self:
        """A thing that is masked at a target is out of play there."""
        points = context.join(replace(target, mask=torch.zeros_like(target.mask)))
        wanted = replace(context, mask=torch.zeros_like(context.mask)).join(target).mask
        return self._changed(points=points, wanted=wanted, inferred=inferred().constants)

    def innovations(self, z: Tensor) -> StudentT:
        """Each coordinate's distribution, given the earlier points and coordinates."""
        nodes = _Nodes(self._changed(points=replace(self.points, z=z.unsqueeze(-1))))
        return nodes.student(*innovations(nodes.track, nodes.filter(1).run(nodes.track)[0]))

    def log_prob(self, value: Tensor) -> Tensor:
        real = self.points.mask | self.wanted
        every = self.observing(replace(self.points, mask=real))
        return every.innovations(value).log_prob(value).where(real, 0).to(value)

    def marginals(self) -> StudentT:
        """Each coordinate's distribution, given all the other points."""
        nodes, (mean, covariance) = self._posterior[0], self._posterior[-1]
        fn = nodes.student(mean, (covariance.diagonal(0, -2, -1).abs() + nodes.noise**2).sqrt())
        return StudentT(TAILS, fn.loc.to(self.t), fn.scale.to(self.t)).expand(self.batch_shape)

    def if_lawful(self) -> StudentT:
        """The same, but no wider where the points on either side disagree, as they do at a kick."""
        return self._changed(may_break=False).marginals()

    @property
    def mean(self) -> Tensor:
        return self.marginals().loc

    @property
    def variance(self) -> Tensor:
        return self.marginals().variance

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape, nodes = self._extended_shape(sample_shape), self._posterior[0]
        draws = torch.stack([self._draw() for _ in range(shape.numel() // nodes.shape.numel())])
        return draws.view(shape).to(self.t)

    def _draw(self) -> Tensor:
        """Between sightings it is Gaussian, and beyond them the forces are followed."""
        nodes, both, filtered, (mean, covariance) = self._posterior
        size = (TAILS / Chi2(mean.new_tensor(TAILS)).sample((len(mean), 1))).sqrt()
        # The points of one gap share their noise, so that the path through it is smooth.
        gaps = nodes.track.seen.any(2).cumsum(1).unsqueeze(2) % mean.shape[1]
        white = torch.randn_like(mean).take_along_dim(gaps, 1) * size.unsqueeze(1)
        places = mean + (root_of(covariance) @ white.unsqueeze(-1)).squeeze(-1)
        ahead, back = nodes.filter(2).simulate(both, filtered, size.repeat(2, 1)).chunk(2)
        after, before = both.beyond.unsqueeze(2).chunk(2)
        places = ahead.where(after, back.flip(1).where(before.flip(1), places))
        places = places + nodes.noise * size.unsqueeze(1) * torch.randn_like(places)
        return self.setting.concepts(nodes.as_given(places))

    @cached_property
    @torch.no_grad()
    def _posterior(self) -> tuple["_Nodes", Track, Gaussians, Gaussians]:
        nodes = _Nodes(self)
        run = nodes.filter(2).run
        predicted, filtered = run(both := nodes.track.both_ways())
        for _ in range(_MOST_EXCHANGES * self.may_break):
            if not (found := relabelled(nodes.track, predicted.mean.chunk(2)[0])):
                break
            nodes.track, nodes.sources = found[0], nodes.sources.gather(2, found[1])
            predicted, filtered = run(both := nodes.track.both_ways())
        # A chord misleads where a contact lies on it, so each way starts where the other ended.
        ends = filtered.mean[..., both.z.shape[-1] :]
        predicted, filtered = run(both, ends.roll(len(ends) // 2, 0).flip(1))
        return nodes, both, filtered, between(both, predicted, self.may_break)

    def _changed(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        other.__dict__.pop("_posterior", None)
        other.__dict__.update(attributes)
        other._batch_shape = torch.broadcast_shapes(self.batch_shape, other.points.z.shape[:-1])
        return other


class _Nodes:
    """The points as the filter takes them: in pixels, in order of time, and in rows."""

    def __init__(self, fn: Trajectories) -> None:
        self.fn, self.setting, self.shape, points = fn, fn.setting, fn.batch_shape, fn.points
        extra = 0 * points.z if points.deviation is None else points.deviation
        given = fn.t, points.z[..., 0], extra[..., 0], points.mask, fn.wanted
        t, z, extra, seen, wanted = (v.detach().expand(self.shape).flatten(0, -3) for v in given)
        # Concepts that were swapped may have inputs of their own, which become nodes of their own.
        times, self.clocks = t[..., :1], t.new_zeros(t.shape[-1], dtype=torch.long)
        if not (t == times).all():
            times, self.clocks = t.unique(dim=-1, return_inverse=True)
        own = torch.nn.functional.one_hot(self.clocks).T.bool()
        seen, asked, unasked = (
            (v.unsqueeze(2) & own).flatten(1, 2) for v in (seen, wanted, ~wanted)
        )
        z, extra = (v.double().repeat_interleave(len(own), 1) for v in (z, extra))
        self.asked = asked.any(2)
        real, times = (seen | asked).any(2), times.flatten(1).double()
        # A masked point repeats the last time, so that it changes nothing.
        last = times.where(real, times.amin(1, keepdim=True)).amax(1, keepdim=True)
        self.order = times.where(real, torch.inf).argsort(dim=1, stable=True)
        self.noise = self._rows(fn.inferred)["unexplained/noise"].view(-1, 1, 1)
        variance = (extra * self.setting.scale(extra)).square() + self.noise.square()
        parts = self.setting.pixels(z), variance, seen, unasked & asked.any(2, keepdim=True)
        by_axis = (v.unflatten(2, (-1, 2)).mT.flatten(2) for v in parts)
        in_order = (v.take_along_dim(self.order.unsqueeze(2), 1) for v in by_axis)
        self.track = Track(times.where(real, last).gather(1, self.order), *in_order)
        self.sources = torch.arange(z.shape[-1], device=z.device).expand_as(z)

    def filter(self, ways: int) -> Filter:
        """Past the last sighting, an intervention's constants replace the inferred ones."""
        setting, like = self.setting, self.track.t
        inferred, own = (self._rows(c, ways) for c in (self.fn.inferred, self.fn.constants))
        changed = [name for name in own if not torch.equal(own[name], inferred[name])]
        usual = setting.mechanics(inferred)
        if changed and (self.asked.gather(1, self.order) & ~self.track.beyond).any():
            warn("`do` changes a force only after the last frame that is given, and not in a gap.")

        def mechanics(beyond: Tensor) -> Mechanics:
            chosen = {name: own[name].where(beyond, inferred[name]) for name in changed}
            return setting.mechanics(inferred | chosen) if changed else usual

        prior = like.new_tensor(
            [[*setting.middle, 0, 0], [setting.reach / 2] * 2 + [setting.speed] * 2]
        )
        return Filter(mechanics, *prior.repeat_interleave(setting.things, 1))

    def as_given(self, values: Tensor) -> Tensor:
        """From a value for each node and coordinate, back to the points' own layout."""
        values = values.gather(2, self.sources.argsort(2))
        values = values.take_along_dim(self.order.argsort(1).unsqueeze(2), 1)
        values = values.unflatten(2, (2, -1)).mT.flatten(2).unflatten(1, (self.shape[-2], -1))
        return values.take_along_dim(self.clocks.view(1, 1, 1, -1), 2).reshape(self.shape)

    def student(self, loc: Tensor, scale: Tensor) -> StudentT:
        scale = self.as_given(scale) / self.setting.scale(scale)
        return StudentT(
            TAILS, self.setting.concepts(self.as_given(loc)), scale, validate_args=False
        )

    def _rows(self, constants: Constants, ways: int = 1) -> dict[str, Tensor]:
        shape, device = (*self.shape[:-2], 1, 1), self.fn.t.device
        return {
            name: value.detach().to(device).double().expand(shape).flatten().repeat(ways)
            for name, value in constants.items()
        }

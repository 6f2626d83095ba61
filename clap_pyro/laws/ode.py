"""A law that is a differential equation."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import pyro
import torch
from pydantic import PositiveFloat
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.base import JointLaw, mistake
from clap_pyro.laws.points import LawSpec

_DEFAULT_STEPS, _MOST_STEPS = 64, 20_000
_FAR = 1e6
"""In units. A path that has left for infinity is held here, so that it only scores badly."""


class ODELaw(JointLaw):
    """Write :meth:`derivative`, and its constants' priors in :meth:`prior` or ``shared_model``.

    The state holds the group's concepts, and starts where the trained range of time does.

    :param centre: the middle of the concepts' values.
    :param unit: how far they reach from it. Both serve the default priors alone.
    """

    order: ClassVar[int] = 1
    """2 where :meth:`derivative` gives accelerations."""

    step: float | None = None
    """That of the integrator, in the inputs' unit; by default, a 64th of the trained range."""

    controls: ClassVar[tuple[str, ...]] = ()
    """Names for the inputs after time, which :meth:`derivative` then takes. Each is a covariate
    of a sequence, or a signal that is known at the frames and runs straight between them."""

    holds: ClassVar[bool] = False
    """True if a signal instead keeps each frame's value until the next frame."""

    widens = True
    unfolds = True
    context_points = 2048

    periods: Tensor

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.controls:  # A frame that is left out would take its part of the signal with it.
            cls.latent_at_targets = True
            cls.needs = {"episodes.frames": (cls.context_points, None), **cls.needs}

    def __init__(self, spec: LawSpec, *, centre: float = 0.0, unit: PositiveFloat = 1.0) -> None:
        super().__init__(spec)
        if self.order not in (1, 2) or (spec.scaling and any(spec.scaling.period)):
            raise mistake(self, "it needs inputs that do not repeat, and an order of 1 or 2")
        if spec.input_size != 1 + len(self.controls):
            raise mistake(
                self,
                f"the data have {spec.input_size} input(s), and it takes time and "
                f"{len(self.controls)} more. Name each input after the first in `controls`",
            )
        ends = torch.tensor([[-1.0], [1.0]]).double().expand(-1, spec.input_size)
        self.first, last = spec.user_inputs(ends)[:, 0].tolist()
        self.span, self.centre, self.unit = last - self.first, centre, unit
        self.step = self.step or self.span / _DEFAULT_STEPS
        periods = [[c.period] * spec.concept_size for c in spec.descriptions] or [[0.0]]
        self.register_buffer("periods", torch.tensor(periods).flatten().float(), persistent=False)
        self._is_new = True

    def prior(self, **shared: Tensor) -> Mapping[str, Tensor]:
        """Sample each sequence's own constants, and return them by name.

        The names ``start``, ``velocity`` and ``noise`` replace those default sites. Where ``start``
        has more entries than there are concepts, the last parts of the state are hidden.
        """
        return {}

    @abstractmethod
    def derivative(self, t: float, *state: Tensor, **constants: Tensor) -> Any:
        """The rate of ``z``. With ``order = 2`` it takes the velocity too, and gives its rate.

        ``z`` is ``(..., batch, 1, concept)``, so a site broadcasts with it and with the parts of
        ``z.split(1, -1)``. Return a tensor of that shape, or a list of its parts.
        """

    def model(self, x: Tensor, **shared: Tensor) -> Normal:
        constants = shared | dict(self.prior(**shared))
        priors = {"start": Normal(self.centre, self.unit)}
        if self.order == 2:
            priors["velocity"] = Normal(0.0, 20 * self.unit / self.span)
        parts = [constants.pop(n) if n in constants else self.each(n, p) for n, p in priors.items()]
        noise = constants.pop("noise", None)
        if noise is None:
            noise = pyro.sample("noise", LogNormal(math.log(0.01 * self.unit), 1.5))
        inputs = self.spec.user_inputs(x)
        t = inputs[..., 0] - self.first
        signals = _Signals(t[..., 0], inputs[..., 0, 1:], self.controls, self.holds)
        if self._is_new:  # Its first run has no leading dims, which could pass for an event's.
            self._check(parts, constants | signals.at(0.0))
        *parts, _ = torch.broadcast_tensors(*parts, t[..., :1, :1])

        def rates(since: float, state: Tensor) -> Tensor:
            own = state.chunk(self.order, -1)
            found = self.derivative(self.first + since, *own, **constants, **signals.at(since))
            if not isinstance(found, Tensor):
                found = torch.cat(torch.broadcast_tensors(*found, own[0][..., :1])[:-1], -1)
            if found.shape[-2:] != own[0].shape[-2:] and found.shape != own[0].shape[-1:]:
                raise mistake(
                    self,
                    f"derivative gave {tuple(found.shape)} for a state of {tuple(own[0].shape)}. "
                    "Take its parts with z.split(1, -1), which keeps their last axis",
                )
            return torch.cat(torch.broadcast_tensors(*own[1:], found), -1) if own[1:] else found

        assert self.step
        if (reach := t.abs().max().item()) > _MOST_STEPS * self.step:
            raise mistake(self, f"to reach {reach:.3g} would take over {_MOST_STEPS} of its steps")
        path = integrate(rates, torch.cat(parts, -1), t, self.step)
        path = path.nan_to_num(_FAR * self.unit).clamp(-_FAR * self.unit, _FAR * self.unit)
        scale = noise.clamp(min=self.spec.sigma_z)
        return Circular.of(path.to(x.dtype), scale.to(x.dtype), self.periods)

    def _check(self, parts: list[Tensor], constants: Mapping[str, Tensor]) -> None:
        self._is_new = False
        if any(part.dim() > 3 or part.shape[-1:] < (self.spec.numbers,) for part in parts):
            raise mistake(
                self,
                f"start and velocity must be (batch, 1, part), with at least {self.spec.numbers} "
                "parts. Use self.each(name, prior), or torch.cat([site, other], -1)",
            )
        try:
            inspect.signature(self.derivative).bind(0.0, *parts, **constants)
        except TypeError as error:
            state = "z, velocity" if self.order == 2 else "z"
            cause = f"with order = {self.order}, derivative must take t, {state}, the constants"
            raise mistake(self, f"{cause} and any controls ({error})") from None


class _Signals:
    """Inputs, ``(..., batch, point, name)``, as functions of the times ``t``, in any order."""

    def __init__(self, t: Tensor, values: Tensor, names: Sequence[str], holds: bool) -> None:
        self.times, order = t.sort(dim=-1, stable=True)
        self.values = values.take_along_dim(order.unsqueeze(-1), -2)
        self.names, self.holds = names, holds

    def at(self, time: float) -> dict[str, Tensor]:
        """Each is ``(..., batch, 1, 1)``. Beyond the frames, it stays level."""
        if not self.names:
            return {}
        count = (self.times <= time).sum(-1, keepdim=True)
        ends = torch.cat([count - 1, count], -1).clamp(0, self.times.shape[-1] - 1)
        before, after = self.times.gather(-1, ends).unsqueeze(-1).chunk(2, -2)
        share = ((time - before) / (after - before)).where(after > before, 0) * (not self.holds)
        first, second = self.values.take_along_dim(ends.unsqueeze(-1), -2).chunk(2, -2)
        return dict(zip(self.names, first.lerp(second, share).split(1, -1), strict=True))


def integrate(
    rates: Callable[[float, Tensor], Tensor], start: Tensor, t: Tensor, step: float
) -> Tensor:
    """The solution's first parts, each at its own times ``t``: ``(..., batch, point, part)``.

    Runge-Kutta steps follow one grid from 0, and a cubic joins its nodes. So a value does not
    depend on the other times, and is smooth in the constants, as an adaptive solver's would not be.
    """
    first, last = (
        min(math.floor(t.min().item() / step), 0),
        max(math.ceil(t.max().item() / step), 1),
    )
    slope = rates(0.0, start)
    nodes = {0: torch.broadcast_tensors(start, slope)}
    for way, count in ((1, last), (-1, -first)):
        h = way * step
        for n in range(0, way * count, way):
            now, (state, k1) = n * step, nodes[n]
            k2 = rates(now + h / 2, state.add(k1, alpha=h / 2))
            k3 = rates(now + h / 2, state.add(k2, alpha=h / 2))
            k4 = rates(now + h, state.add(k3, alpha=h))
            state = state.add((k1 + k4).add(k2 + k3, alpha=2), alpha=h / 6)
            nodes[n + way] = torch.broadcast_tensors(state, rates(now + h, state))
    states, slopes = (
        torch.cat(each, -2)[..., : t.shape[-1]]
        for each in zip(*(nodes[n] for n in range(first, last + 1)), strict=True)
    )
    cell = (t / step).floor().clamp(first, last - 1)
    s, left = t / step - cell, (cell - first).long().expand(*states.shape[:-2], -1, -1)
    (a, da), (b, db) = ((states.gather(-2, at), slopes.gather(-2, at)) for at in (left, left + 1))
    bend = (1 - 2 * s) * (b - a) + step * ((s - 1) * da + s * db)
    return a + s * (b - a) + s * (s - 1) * bend


class Circular(Normal):
    """A normal whose values are compared on a circle, where their ``period`` is not zero."""

    period: Tensor

    @classmethod
    def of(cls, loc: Tensor, scale: Tensor, period: Tensor) -> Normal:
        fn = cls(loc, scale, validate_args=False)
        fn.period = period
        return fn

    def expand(self, batch_shape: Any, _instance: Any = None) -> Normal:
        return self.of(self.loc.expand(batch_shape), self.scale, self.period)

    def nearest(self, value: Tensor) -> Tensor:
        """``value``, moved by whole turns to where it is nearest the mean."""
        turns = ((self.loc - value) / self.period.where(self.period > 0, torch.inf)).round()
        return value + self.period * turns.detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(self.nearest(value))

"""Newton's second law for discs in a plane, with the contacts found within each step.

Places and velocities are ``(axis, thing, copy, row)``, and a constant has a value for each row.
The long axes come last, since that is several times faster.
"""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from clap_pyro.errors import InputError

Constants = Mapping[str, Tensor]

KNOTS = 12
"""The distances at which a learnt force has a value."""
SIDES = ("left", "top", "right", "bottom")
PAIR_FORCES = ("spring", "attraction", "repulsion", "learnt")
"""At most one of them acts."""
_TABLE = 256
_MOST_STEPS = 20_000
_SOFTENING = 0.2
"""The share of the least usual distance within which a power law stops growing."""


class Mechanics:
    """The forces that have constants here, by their sites' names. Any other is absent.

    :param step: the longest step of the integrator.
    :param distances: the least and greatest usual distance between two things.
    """

    def __init__(
        self, constants: Constants, things: int, step: float, distances: tuple[float, float]
    ) -> None:
        self.constants, self.things, self.step, self.distances = constants, things, step, distances
        self.forms = {name.partition("/")[0] for name in constants}
        one = torch.ones_like(next(iter(constants.values())))
        self.first, self.second = torch.triu_indices(things, things, 1, device=one.device)
        eye = torch.eye(things).to(one)
        self.incidence = eye[self.first] - eye[self.second]
        masses = [constants.get(f"masses/thing_{k + 1}", one) for k in range(things)]
        self.masses = torch.stack(masses).unsqueeze(1)
        field = [constants.get(f"field/{axis}", 0 * one) for axis in "xy"]
        self.field = torch.stack(field)[:, None, None]
        ends = zip(SIDES, (-math.inf, -math.inf, math.inf, math.inf), strict=True)
        walls = torch.stack([constants.get(f"walls/{side}", end * one) for side, end in ends])
        self.low, self.high = walls[:, None, None].chunk(2)
        if "learnt" in self.forms:
            values = torch.stack([constants[f"learnt/pull_{k}"] for k in range(KNOTS)])
            self.table = one.new_tensor(_spline()) @ values

    def flow(
        self, places: Tensor, velocities: Tensor, duration: Tensor, in_play: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The places and velocities after ``duration``, and the squares of the kicks on the way.

        Those from other things and those from walls lie along a new first axis.

        :param duration: ``(row,)``; where it is negative, time runs backwards.
        :param in_play: ``(thing, row)``: false for a thing that neither feels nor moves another.
        """
        way, counts = 1 - 2 * (duration < 0).to(duration), (duration.abs() / self.step).ceil()
        if (most := int(counts.max())) > _MOST_STEPS:
            raise InputError(
                f"To follow the forces for {duration.abs().max():.3g} would take over "
                f"{_MOST_STEPS} steps. Ask for nearer inputs."
            )
        pairs = self.pairs(in_play)
        q, v, kicks = places.clone(), velocities * way, places.new_zeros(2, *places.shape)
        a, drag = self.acceleration(q, pairs), self.constants.get("drag/rate")
        for n in range(most):  # Nyström's rule, of the fourth order, as a kick, a drift and a kick.
            h = duration.abs() / counts.clamp(min=1) * (n < counts)
            kept = None if drag is None else (-way * drag * h / 2).exp()
            v = v if kept is None else v * kept
            midway = self.acceleration(q.addcmul(v.addcmul(a, h / 4), h / 2), pairs)
            v = v.addcmul(a + 2 * midway, h / 6)
            if "contact" in self.forms:
                self._collide(q, v, midway, h, way, pairs, kicks[0])
            q = q.addcmul(v, h)
            if "walls" in self.forms:
                self._rebound(q, v, midway, h, way, kicks[1])
            a = self.acceleration(q, pairs)
            v = v.addcmul(a + 2 * midway, h / 6)
            v = v if kept is None else v * kept
        return q, v * way, kicks

    def pull(self, distance: Tensor) -> Tensor:
        """Each of two equal things' acceleration towards the other, at ``(..., row)``."""
        c, (near, far) = self.constants, self.distances
        if "spring" in self.forms:
            return c["spring/stiffness"] * (distance - c["spring/rest_length"])
        for form, sign in (("attraction", 1), ("repulsion", -1)):
            if form in self.forms:
                logs = distance.clamp(min=_SOFTENING * near).log()
                return sign * c[f"{form}/strength"] * (-c[f"{form}/power"] * logs).exp()
        at = ((distance / near).log() / math.log(far / near)).nan_to_num(0).clamp(0, 1)
        at = at.flatten(0, -2) * (_TABLE - 1)
        cell = at.long().clamp(max=_TABLE - 2)
        ends = self.table.gather(0, cell), self.table.gather(0, cell + 1)
        return torch.lerp(*ends, at - cell).view_as(distance)

    def pairs(self, in_play: Tensor) -> Tensor:
        return (in_play[self.first] & in_play[self.second]).unsqueeze(1)

    def acceleration(self, q: Tensor, pairs: Tensor) -> Tensor:
        """From the field, and from the force within each of these ``pairs``."""
        if self.forms.isdisjoint(PAIR_FORCES):
            return self.field
        r = self._apart(q)
        distance = _dot(r, r).sqrt().clamp(min=1e-9)
        weight, inertia = pairs.to(q), self.masses * (1 / self.masses).mean(0)
        if not self.forms.isdisjoint(("attraction", "repulsion")):  # It grows with both masses.
            inertia = self.masses / self.masses.mean(0)
            weight = weight * inertia[self.first] * inertia[self.second]
        forces = r * (self.pull(distance) * weight / distance)
        return self.field - (self.incidence.T @ forces.flatten(2)).view_as(q) / inertia

    def _apart(self, values: Tensor) -> Tensor:
        return (self.incidence @ values.flatten(2)).unflatten(2, values.shape[2:])

    def _collide(
        self, q: Tensor, v: Tensor, a: Tensor, h: Tensor, way: Tensor, pairs: Tensor, kicks: Tensor
    ) -> None:
        """Kick the pairs that would meet within the step, and move them to where that began."""
        r, u = self._apart(q), self._apart(v)
        closing, gap = -_dot(r, u), _dot(r, r) - (2 * self.constants["contact/radius"]).square()
        pair, copy, row = ((gap < 2 * closing * h) & (closing > 0) & pairs & (h > 0)).nonzero().T
        if not len(row):
            return
        r, u, closing, gap = (value[..., pair, copy, row] for value in (r, u, closing, gap))
        room = closing.square() - _dot(u, u) * gap
        wait = (gap / (closing + room.abs().sqrt())).clamp(min=0)
        normal = torch.nn.functional.normalize(r + u * wait, dim=0)
        one, other, a = self.first[pair], self.second[pair], a.expand_as(q)
        u = u + (a[:, one, copy, row] - a[:, other, copy, row]) * (wait - h[row] / 2)
        rebound = 1 + self.constants["contact/restitution"][row] ** way[row]
        change = normal * rebound * (-_dot(u, normal)).clamp(min=0) * ((room > 0) & (wait < h[row]))
        total = self.masses[one, 0, row] + self.masses[other, 0, row]
        axes = torch.arange(2, device=q.device).unsqueeze(1)
        for thing, partner, sign in ((one, other, 1), (other, one, -1)):
            kick, at = (
                sign * change * self.masses[partner, 0, row] / total,
                (axes, thing, copy, row),
            )
            v.index_put_(at, kick, accumulate=True)
            q.index_put_(at, -kick * wait, accumulate=True)
            kicks.index_put_(at, _dot(kick, kick).expand_as(kick), accumulate=True)

    def _rebound(
        self, q: Tensor, v: Tensor, a: Tensor, h: Tensor, way: Tensor, kicks: Tensor
    ) -> None:
        """Send back the things that have passed a wall."""
        beyond = q - q.clamp(self.low, self.high)
        at = (beyond * v * h > 0).nonzero(as_tuple=True)
        if not len(row := at[-1]):
            return
        since = beyond[at] / v[at]
        # One that lay beyond it already is resting on it, and has gained no speed on the way.
        speed = v[at] + a.expand_as(q)[at] * (h[row] / 2 - since) * (since < 0.99 * h[row])
        kick = -(1 + self.constants["walls/restitution"][row] ** way[row]) * speed
        q[at] += kick * since.minimum(h[row])
        v[at] += kick
        kicks[at] += kick.square()


def knots(distances: tuple[float, float]) -> np.ndarray:
    return np.geomspace(*distances, KNOTS)


@cache
def _spline() -> np.ndarray:
    """From values at the knots to a fine table."""
    spline = CubicSpline(np.linspace(0, 1, KNOTS), np.eye(KNOTS), bc_type="natural")
    return spline(np.linspace(0, 1, _TABLE))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a[0] * b[0]).addcmul(a[1], b[1])

"""The likelihood of three frames at a time.

The first two frames fix a velocity, and the forces must then reach the third. Such short stretches
give a likelihood with few modes, and all of them are integrated at once.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from clap_pyro.laws.forces.trajectories import Setting

_NUMBERS = 3000
"""As many coordinates are predicted."""
_LEAST_TRAVEL = 0.08
"""Frames are skipped until a thing usually travels this share of its reach from one to the next."""
_LONGEST_STEP = 2.5
"""In usual steps from frame to frame."""
_STEPS_A_FRAME, _SHOTS, _SCALE_ROUNDS = 4, 2, 6
_LEAST_MISS = 3e-4
"""As a share of the reach. Misses that are smaller still make a force no better."""


@dataclass(frozen=True)
class Triples:
    """:param t: ``(4, triple)``. The frame before the three serves only a rival of the forces.

    :param z: ``(4, axis, thing, triple)``, in pixels.
    :param seen: ``(thing, triple)``.
    """

    t: Tensor
    z: Tensor
    seen: Tensor
    setting: Setting

    @classmethod
    def of(cls, t: Tensor, z: Tensor, setting: Setting) -> Self | None:
        """None where there are too few. ``z`` is ``(sequence, point, concept)``, NaN if absent."""
        order = t.where(z.isfinite().any(2), torch.inf).argsort(1)
        t, z = t.gather(1, order), z.take_along_dim(order.unsqueeze(2), 1)
        if t.shape[1] < 4 or not z.diff(dim=1).abs().nanmean() > 0:
            return None
        stride, least = 1, _LEAST_TRAVEL * _reach(z)
        while stride < t.shape[1] // 8 and (z[:, stride:] - z[:, :-stride]).abs().nanmean() < least:
            stride += 1
        t, z = (v.unfold(1, 3 * stride + 1, 1)[..., ::stride] for v in (t, z))
        z = z.flatten(0, 1).unflatten(1, (-1, 2)).permute(3, 2, 1, 0)
        t, shown = t.flatten(0, 1).T, z.isfinite().flatten(0, 1)
        seen = shown.all(0)
        is_whole = seen.any(0) & (seen == shown.any(0)).all(0) & (t.diff(dim=0) > 0).all(0)
        # Across a pause, no velocity can be aimed.
        steps = t.diff(dim=0).where(is_whole, torch.nan)
        rows = (is_whole & (steps <= _LONGEST_STEP * steps.nanmedian()).all(0)).nonzero()[:, 0]
        shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
        rows = rows[shuffled[: _NUMBERS // (2 * setting.things)].to(rows.device)]
        if not len(rows):
            return None
        return cls(t[:, rows], z[..., rows].nan_to_num(0).contiguous(), seen[:, rows], setting)

    def measured(self) -> dict[str, Any]:
        """The options that describe these things' motion."""
        places = self.z[2].where(self.seen, torch.nan)
        speeds = (self.z[2] - self.z[1]) / (self.t[2] - self.t[1])
        found: dict[str, Any] = {
            "middle": places.flatten(1).nanmean(1).tolist(),
            "reach": _reach(places.flatten(1).T.unsqueeze(0)),
            "speed": float(speeds[:, self.seen].square().mean().sqrt()) or 1.0,
            "step": float(self.t.diff(dim=0).median()) / _STEPS_A_FRAME * 1.001,
        }
        if len(distances := self.distances()):
            near, far = distances.quantile(distances.new_tensor([0.002, 0.998])).tolist()
            near = max(near, 0.02 * found["reach"])
            found["distances"] = [near, max(far, 1.1 * near)]
        return found

    def densities(self, columns: dict[str, Tensor], tries: int) -> Tensor:
        """``(try, coordinate)``, for a value of each constant in each try."""
        return self._scored(self.misses(columns, tries), self.gain())

    def misses(self, columns: dict[str, Tensor], tries: int) -> Tensor:
        rows = self.t.shape[1]
        constants = {name: value.repeat_interleave(rows) for name, value in columns.items()}
        constants["unexplained/noise"] = self.t.new_zeros(tries * rows)
        _, first, second, third = self.z.repeat(1, 1, 1, tries).unsqueeze(3)
        (_, before, after), seen = self.t.diff(dim=0).repeat(1, tries), self.seen.repeat(1, tries)
        setting = replace(self.setting, step=2 * self.setting.step)  # A start needs no more.
        smooth = {k: v for k, v in constants.items() if not k.startswith(("contact", "walls"))}
        free, velocity = setting.mechanics(smooth), (second - first) / before
        aim = velocity - free.acceleration((2 * first + second) / 3, free.pairs(seen)) * before / 2
        for _ in range(_SHOTS * (len(smooth) > 1)):
            reached, ending, _ = free.flow(first, aim, before, seen)
            correction = (second - reached) / before
            aim, velocity = aim + correction, ending + correction
        reached = setting.mechanics(constants).flow(second, velocity, after, seen)[0]
        misses = third - reached
        if "drag/rate" in constants:  # It damps the velocity's noise too, which must not count.
            ratio = after / before
            damped = ratio * (-constants["drag/rate"] * (before + after) / 2).exp()
            misses = misses * ((1 + ratio + ratio**2) / (1 + damped + damped**2)).sqrt()
        return misses.view(2, -1, tries, rows).movedim(2, 0)[:, :, self.seen].flatten(1)

    def _weights(self, count: int) -> Tensor:
        """Lagrange's, which carry a polynomial through the latest frames on to the last one."""
        t, eye = self.t[-1 - count : -1], torch.eye(count, dtype=torch.bool, device=self.t.device)
        ratios = (self.t[-1] - t).unsqueeze(0) / (t.unsqueeze(1) - t.unsqueeze(0))
        return ratios.masked_fill(eye.unsqueeze(2), 1).prod(1)

    def gain(self, count: int = 2) -> Tensor:
        """The deviation of each coordinate's miss, for a unit of noise in each frame."""
        gains = (1 + self._weights(count).square().sum(0)).sqrt()
        return gains.expand_as(self.z[0])[:, self.seen].flatten()

    def own_parabolas(self) -> float:
        misses = self.z[3] - (self._weights(3)[:, None, None] * self.z[:3]).sum(0)
        return float(self._scored(misses[:, self.seen].view(1, -1), self.gain(3)).sum())

    def scale(self, misses: Tensor) -> Tensor:
        """Cauchy's likeliest, for each try. Half of the misses may be outliers."""
        squares = misses.square() + (_LEAST_MISS * self.setting.reach) ** 2
        variance = squares.log().mean(1, keepdim=True).exp()
        for _ in range(_SCALE_ROUNDS):
            variance = variance * (2 * (squares / (squares + variance)).mean(1, keepdim=True)) ** 2
        return variance.sqrt()

    def _scored(self, misses: Tensor, gain: Tensor) -> Tensor:
        scale = self.scale(misses / gain) * gain
        squares = misses.square() + (_LEAST_MISS * self.setting.reach * gain) ** 2
        return -scale.log() - (squares / scale.square()).log1p()

    def distances(self) -> Tensor:
        one, other = torch.combinations(torch.arange(self.setting.things, device=self.t.device)).T
        apart = (self.z[:, :, one] - self.z[:, :, other]).norm(dim=1)
        return apart[:, self.seen[one] & self.seen[other]].flatten()


def _reach(z: Tensor) -> float:
    """Twice the places' deviation about their mean."""
    return 2 * float((z - z.nanmean((0, 1))).square().nanmean().sqrt()) or 1.0

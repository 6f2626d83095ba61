"""Which forces act, and roughly how strongly, from three frames at a time.

The first two frames fix a velocity, and the forces must then reach the third. Such short stretches
give a likelihood with few modes, and all of them are integrated at once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, NamedTuple, Self

import torch
from pyro.distributions import LogNormal
from torch import Tensor

from clap_pyro.laws.forces.mechanics import KNOTS, PAIR_FORCES, SIDES
from clap_pyro.laws.forces.priors import force_priors
from clap_pyro.laws.forces.trajectories import Setting
from clap_pyro.laws.scoring import ascend

_NUMBERS = 3000
"""As many coordinates are predicted."""
_LEAST_TRAVEL = 0.08
"""Frames are skipped until a thing usually travels this share of its reach from one to the next."""
_LONGEST_STEP = 2.5
"""In usual steps from frame to frame."""
_MOST_INTRUDERS = 0.005
"""The share of sightings that may lie well within a wall, or within another thing."""
_STEPS_A_FRAME, _SHOTS, _SCALE_ROUNDS = 4, 2, 6
_LEAST_MISS = 3e-4
"""As a share of the reach. Misses that are smaller still make a force no better."""
_LEAST_GAIN, _LEAST_TOTAL = 0.015, 12.0
"""In nats a coordinate, and in all. Many frames make even a track's small bias significant."""
_NAMED_LEAD = 0.08
"""In nats a coordinate. A learnt force must be so much better than a named one."""


class Fit(NamedTuple):
    terms: tuple[str, ...]
    values: dict[str, float]
    height: float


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
        steps = t.diff(dim=0).where(
            is_whole, torch.nan
        )  # Across a pause, no velocity can be aimed.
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
        if len(distances := self._distances()):
            near, far = distances.quantile(distances.new_tensor([0.002, 0.998])).tolist()
            near = max(near, 0.02 * found["reach"])
            found["distances"] = [near, max(far, 1.1 * near)]
        return found

    def choose_terms(self) -> list[str]:
        """Each force is tried in turn, and stays if the misses are then much likelier."""
        count, best = 2 * int(self.seen.sum()), self._fitted((), {})
        least = max(_LEAST_GAIN * count, _LEAST_TOTAL)
        for rivals in self._rounds(again=True):
            is_idle = rivals == ("masses",) and {"contact", *PAIR_FORCES}.isdisjoint(best.terms)
            if is_idle or rivals[0] in best.terms:
                continue
            fits = [f for f in self._adding(rivals, best, least) if self._is_kept_clear(f.values)]
            fits.sort(key=lambda f: _NAMED_LEAD * count * ("learnt" in f.terms) - f.height)
            best = fits[0] if fits and fits[0].height > best.height + least else best
        for term in best.terms:  # An early one may have stood in for a later one.
            rest = tuple(other for other in best.terms if other != term)
            kept = force_priors(rest, self.setting)
            without = self._fitted(rest, {name: best.values[name] for name in kept}, 2)
            best = without if without.height > best.height - least else best
        # Forces that truly act predict better than each thing's own latest acceleration does.
        return list(best.terms) if best.height > self._own_parabolas() else []

    def start(self, terms: Sequence[str]) -> dict[str, float]:
        """Rough values of every site, for these terms."""
        best = self._fitted((), {})
        for term in (term for rivals in self._rounds() for term in rivals if term in terms):
            *_, best = self._adding((term,), best, -math.inf)
        columns = {name: self.t.new_tensor([value]) for name, value in best.values.items()}
        noise = float(self._scale(self._misses(columns, 1) / self._gain()))
        drift = noise / float(self.t.diff(dim=0).median()) ** 1.5
        return best.values | {"unexplained/noise": noise, "unexplained/diffusion": drift}

    def _is_kept_clear(self, values: dict[str, float]) -> bool:
        """A wall in the midst of the things would only damp the noise in their velocities."""
        places = self.z[2][:, self.seen]
        travel = (self.z[2] - self.z[1])[:, self.seen].abs().mean(1)
        depths = [
            (places[k % 2] - values[name]) * (1 if k > 1 else -1) / travel[k % 2]
            for k, side in enumerate(SIDES)
            if (name := f"walls/{side}") in values
        ]
        if "contact/radius" in values:
            depths.append((2 * values["contact/radius"] - self._distances()) / travel.mean())
        return all((depth > 0.5).double().mean() <= _MOST_INTRUDERS for depth in depths)

    def _rounds(self, again: bool = False) -> Iterator[tuple[str, ...]]:
        """:param again: try contacts first too, or a steep force would take their place."""
        smooth, hits = [("field",), PAIR_FORCES, ("drag",)], [(t,) for t in (*SIDES, "contact")]
        for rivals in [*smooth[:1], *hits * again, *smooth[1:], *hits, ("masses",)]:
            if len(self._distances()) or rivals[0] not in (*PAIR_FORCES, "contact", "masses"):
                yield rivals

    def _adding(self, rivals: tuple[str, ...], fit: Fit, least: float) -> Iterator[Fit]:
        """Each from the best of some guesses. A guess that finds nothing is not worth a climb."""
        learnt = fit
        if rivals[0] in PAIR_FORCES:  # It is found from no guess, and so gives the others theirs.
            yield (learnt := self._fitted((*fit.terms, "learnt"), fit.values | self._regressed()))
        for term in (term for term in rivals if term != "learnt"):
            guesses = [fit.values | guess for guess in self._guesses(term, learnt.values)]
            columns = {k: self.t.new_tensor([guess[k] for guess in guesses]) for k in guesses[0]}
            height, at = self._densities(columns, len(guesses)).sum(1).nan_to_num(-1e30).max(0)
            found = Fit((*fit.terms, term), guesses[at], float(height))
            is_hopeless = len(guesses) > 1 and found.height < fit.height + least / 4
            yield found if is_hopeless else self._fitted(found.terms, found.values)

    def _guesses(self, term: str, known: dict[str, float]) -> Iterator[dict[str, float]]:
        near, bounces = self.setting.distances[0], (1.0, 0.8, 0.5)
        if term in SIDES:
            places = self.z[1:, SIDES.index(term) % 2][:, self.seen].flatten()
            shares = places.new_tensor([0, 0.002, 0.005, 0.01, 0.02, 0.05])
            ends = places.quantile(shares if term in SIDES[:2] else 1 - shares).tolist()
            known_bounce = known.get("walls/restitution")
            for end, bounce in product(ends, [known_bounce] if known_bounce else bounces):
                yield {f"walls/{term}": end, "walls/restitution": bounce}
        elif term == "contact":
            distances = self._distances()
            shares = distances.new_tensor([0, 0.001, 0.003, 0.01, 0.02, 0.05])
            ends = distances.quantile(shares).clamp(min=near / 2).tolist()
            for end, bounce in product(ends, bounces):
                yield {"contact/radius": end / 2, "contact/restitution": bounce}
        elif term in PAIR_FORCES:
            yield from self._named_like(term, known)
        else:
            yield {k: float(term == "masses") for k in force_priors([term], self.setting)}

    def _named_like(self, term: str, learnt: dict[str, float]) -> Iterator[dict[str, float]]:
        """The named forces that meet the learnt one at two of the usual distances."""
        columns = {name: self.t.new_tensor([value]) for name, value in learnt.items()}
        distances = self._distances().quantile(self.t.new_tensor([0.03, 0.1, 0.3, 0.5, 0.7, 0.9]))
        pulls = self.setting.mechanics(columns).pull(distances.unsqueeze(1))[:, 0]
        tiny = 1e-4 * self.setting.speed**2 / self.setting.reach
        for (a, at_a), (b, at_b) in combinations(torch.stack([distances, pulls], 1).tolist(), 2):
            b = max(b, 1.01 * a + 1e-9)
            if term == "spring":
                stiffness = max((at_b - at_a) / (b - a), tiny / b)
                yield {"spring/stiffness": stiffness, "spring/rest_length": a - at_a / stiffness}
                continue
            at_a, at_b = (max(f if term == "attraction" else -f, tiny) for f in (at_a, at_b))
            power = min(max(math.log(at_a / at_b) / math.log(b / max(a, b / 1e3)), -2), 8)
            yield {f"{term}/strength": at_a * max(a, b / 1e3) ** power, f"{term}/power": power}

    def _regressed(self) -> dict[str, float]:
        """A learnt force's values, by ridge regression of the second differences."""
        velocities = self.z[1:].diff(dim=0) / self.t[1:].diff(dim=0)[:, None, None]
        accelerations = 2 * (velocities[1] - velocities[0]) / (self.t[3] - self.t[1])
        names, rows = [f"learnt/pull_{k}" for k in range(KNOTS)], self.t.shape[1]
        units = torch.eye(KNOTS).to(self.t).repeat_interleave(rows, 1)
        mechanics = self.setting.mechanics(dict(zip(names, units, strict=True)))
        places, seen = self.z[2].repeat(1, 1, KNOTS).unsqueeze(2), self.seen.repeat(1, KNOTS)
        basis = mechanics.acceleration(places, mechanics.pairs(seen)).unflatten(3, (KNOTS, -1))
        basis, wanted = basis.movedim(3, 0).flatten(1), accelerations.flatten()
        ridge = 0.1 * torch.eye(KNOTS).to(basis)
        values = torch.linalg.solve(basis @ basis.T + ridge, basis @ wanted)
        return dict(zip(names, values.tolist(), strict=True))

    def _fitted(self, terms: tuple[str, ...], values: dict[str, float], steps: int = 8) -> Fit:
        if not values:
            return Fit(terms, {}, float(self._densities({}, 1).sum()))
        priors = force_priors(terms, self.setting)
        is_log = self.t.new_tensor([isinstance(priors[k], LogNormal) for k in values]).bool()
        spread = self.t.new_tensor([float(priors[name].scale) for name in values])
        u = self.t.new_tensor(list(values.values()))

        def terms_at(u: Tensor) -> Tensor:
            columns = dict(zip(values, u.exp().where(is_log, u).T, strict=True))
            return self._densities(columns, len(u)).unsqueeze(2)

        settled = _LEAST_GAIN * int(self.seen.sum()) / 4
        peak = ascend(terms_at, u.log().where(is_log, u), spread, settled, steps)
        found = peak.u.exp().where(is_log, peak.u).tolist()
        return Fit(terms, dict(zip(values, found, strict=True)), peak.height)

    def _densities(self, columns: dict[str, Tensor], tries: int) -> Tensor:
        """``(try, coordinate)``, for a value of each constant in each try."""
        return self._scored(self._misses(columns, tries), self._gain())

    def _misses(self, columns: dict[str, Tensor], tries: int) -> Tensor:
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

    def _gain(self, count: int = 2) -> Tensor:
        """The deviation of each coordinate's miss, for a unit of noise in each frame."""
        gains = (1 + self._weights(count).square().sum(0)).sqrt()
        return gains.expand_as(self.z[0])[:, self.seen].flatten()

    def _own_parabolas(self) -> float:
        misses = self.z[3] - (self._weights(3)[:, None, None] * self.z[:3]).sum(0)
        return float(self._scored(misses[:, self.seen].view(1, -1), self._gain(3)).sum())

    def _scale(self, misses: Tensor) -> Tensor:
        """Cauchy's likeliest, for each try. Half of the misses may be outliers."""
        squares = misses.square() + (_LEAST_MISS * self.setting.reach) ** 2
        variance = squares.log().mean(1, keepdim=True).exp()
        for _ in range(_SCALE_ROUNDS):
            variance = variance * (2 * (squares / (squares + variance)).mean(1, keepdim=True)) ** 2
        return variance.sqrt()

    def _scored(self, misses: Tensor, gain: Tensor) -> Tensor:
        scale = self._scale(misses / gain) * gain
        squares = misses.square() + (_LEAST_MISS * self.setting.reach * gain) ** 2
        return -scale.log() - (squares / scale.square()).log1p()

    def _distances(self) -> Tensor:
        one, other = torch.combinations(torch.arange(self.setting.things, device=self.t.device)).T
        apart = (self.z[:, :, one] - self.z[:, :, other]).norm(dim=1)
        return apart[:, self.seen[one] & self.seen[other]].flatten()


def _reach(z: Tensor) -> float:
    """Twice the places' deviation about their mean."""
    return 2 * float((z - z.nanmean((0, 1))).square().nanmean().sqrt()) or 1.0

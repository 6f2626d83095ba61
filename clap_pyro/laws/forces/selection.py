"""Which forces act, and roughly how strongly."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import torch
from pyro.distributions import LogNormal
from torch import Tensor

from clap_pyro.laws.forces.mechanics import KNOTS, PAIR_FORCES, SIDES
from clap_pyro.laws.forces.priors import force_priors
from clap_pyro.laws.forces.triples import Triples
from clap_pyro.laws.scoring import ascend

_MOST_INTRUDERS = 0.005
"""The share of sightings that may lie well within a wall, or within another thing."""
_LEAST_GAIN, _LEAST_TOTAL = 0.015, 12.0
"""In nats a coordinate, and in all. Many frames make even a track's small bias significant."""
_NAMED_LEAD = 0.08
"""In nats a coordinate. A learnt force must be so much better than a named one."""


class Fit(NamedTuple):
    terms: tuple[str, ...]
    values: dict[str, float]
    height: float


class Selection(Triples):
    """A search among the forces, by the likelihood of these triples."""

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
        return list(best.terms) if best.height > self.own_parabolas() else []

    def start(self, terms: Sequence[str]) -> dict[str, float]:
        """Rough values of every site, for these terms."""
        best = self._fitted((), {})
        for term in (term for rivals in self._rounds() for term in rivals if term in terms):
            *_, best = self._adding((term,), best, -math.inf)
        columns = {name: self.t.new_tensor([value]) for name, value in best.values.items()}
        noise = float(self.scale(self.misses(columns, 1) / self.gain()))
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
            depths.append((2 * values["contact/radius"] - self.distances()) / travel.mean())
        return all((depth > 0.5).double().mean() <= _MOST_INTRUDERS for depth in depths)

    def _rounds(self, again: bool = False) -> Iterator[tuple[str, ...]]:
        """:param again: try contacts first too, or a steep force would take their place."""
        smooth, hits = [("field",), PAIR_FORCES, ("drag",)], [(t,) for t in (*SIDES, "contact")]
        for rivals in [*smooth[:1], *hits * again, *smooth[1:], *hits, ("masses",)]:
            if len(self.distances()) or rivals[0] not in (*PAIR_FORCES, "contact", "masses"):
                yield rivals

    def _adding(self, rivals: tuple[str, ...], fit: Fit, least: float) -> Iterator[Fit]:
        """Each from the best of some guesses. A guess that finds nothing is not worth a climb."""
        learnt = fit
        if rivals[0] in PAIR_FORCES:  # It is found from no guess, and so gives the others theirs.
            yield (learnt := self._fitted((*fit.terms, "learnt"), fit.values | self._regressed()))
        for term in (term for term in rivals if term != "learnt"):
            guesses = [fit.values | guess for guess in self._guesses(term, learnt.values)]
            columns = {k: self.t.new_tensor([guess[k] for guess in guesses]) for k in guesses[0]}
            height, at = self.densities(columns, len(guesses)).sum(1).nan_to_num(-1e30).max(0)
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
            distances = self.distances()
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
        distances = self.distances().quantile(self.t.new_tensor([0.03, 0.1, 0.3, 0.5, 0.7, 0.9]))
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
            return Fit(terms, {}, float(self.densities({}, 1).sum()))
        priors = force_priors(terms, self.setting)
        is_log = self.t.new_tensor([isinstance(priors[k], LogNormal) for k in values]).bool()
        spread = self.t.new_tensor([float(priors[name].scale) for name in values])
        u = self.t.new_tensor(list(values.values()))

        def terms_at(u: Tensor) -> Tensor:
            columns = dict(zip(values, u.exp().where(is_log, u).T, strict=True))
            return self.densities(columns, len(u)).unsqueeze(2)

        settled = _LEAST_GAIN * int(self.seen.sum()) / 4
        peak = ascend(terms_at, u.log().where(is_log, u), spread, settled, steps)
        found = peak.u.exp().where(is_log, peak.u).tolist()
        return Fit(terms, dict(zip(values, found, strict=True)), peak.height)

"""The forces' constants and their priors, at the scale of the things' own motion."""

import math
from collections.abc import Collection
from typing import Literal

from pyro.distributions import LogNormal, Normal

from clap_pyro.laws.forces.mechanics import KNOTS, SIDES
from clap_pyro.laws.forces.trajectories import Setting

Term = Literal[
    "field", "drag", "masses", "contact", "walls", "left", "top", "right", "bottom",
    "spring", "attraction", "repulsion", "learnt",
]  # fmt: skip


def force_priors(terms: Collection[str], setting: Setting) -> dict[str, Normal | LogNormal]:
    """By their sites' names, each of which is a form and then a constant."""
    reach, rate = setting.reach, setting.speed / setting.reach
    usual, pull = math.sqrt(math.prod(setting.distances)), 3 * reach * rate**2
    by_term = {
        "field": {axis: Normal(0.0, pull) for axis in "xy"},
        "drag": {"rate": Normal(0.0, 3 * rate)},
        "masses": {f"thing_{k + 1}": _near(1, 1) for k in range(1, setting.things)},
        "contact": {"radius": _near(setting.distances[0] / 2, 1), "restitution": _near(1, 0.5)},
        "spring": {"stiffness": _near(rate**2, 2), "rest_length": Normal(usual, reach)},
        "attraction": {"strength": _near(pull * usual**2, 6), "power": Normal(2.0, 1.5)},
        "learnt": {f"pull_{k}": Normal(0.0, 3 * pull) for k in range(KNOTS)},
    }
    by_term["repulsion"] = by_term["attraction"]
    priors = {
        f"{term}/{name}": prior for term in terms for name, prior in by_term.get(term, {}).items()
    }
    for k, side in enumerate(SIDES):
        if side in terms:
            place = setting.middle[k % 2] + (reach if k > 1 else -reach)
            priors |= {f"walls/{side}": Normal(place, reach), "walls/restitution": _near(1, 0.5)}
    return priors


def noise_priors(terms: Collection[str], setting: Setting) -> dict[str, LogNormal]:
    """What the forces leave over: in each measurement, along the way, and at each contact."""
    push = 0.01 * setting.speed * math.sqrt(setting.speed / setting.reach)
    priors = {"noise": _near(0.002 * setting.reach, 2), "diffusion": _near(push, 2)}
    hits = ["contact"] * ("contact" in terms) + ["walls"] * any(side in terms for side in SIDES)
    priors |= {"timing": _near(setting.step / 10, 2)} if hits else {}
    rough = {f"{form}/roughness": _near(0.01, 2) for form in hits}
    return rough | {f"unexplained/{name}": prior for name, prior in priors.items()}


def _near(median: float, spread: float) -> LogNormal:
    return LogNormal(math.log(median), float(spread))

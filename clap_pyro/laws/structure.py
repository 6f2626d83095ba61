"""Finding a program's sites in one trial run, and refusing what would go wrong later."""

import math
from dataclasses import dataclass
from typing import Any

from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch.distributions import biject_to

from clap_pyro.laws.base import RandomFunction, defines, mistake
from clap_pyro.laws.joint import Program
from clap_pyro.laws.params import Caller
from clap_pyro.laws.points import Points
from clap_pyro.laws.sites import can_sum_out, is_latent

_MOST_CHOICES = 1024


@dataclass(frozen=True)
class Structure:
    """A program's latent sites.

    :param discrete: those that can be summed out.
    :param has_plates: whether any is in a plate of the program's own.
    """

    event_dims: dict[str, int]
    discrete: frozenset[str]
    has_plates: bool


def structure_of(call: Caller, program: Program, points: Points) -> Structure:
    """Call it inside the batch and concept plates."""
    law = call.law
    with _Latents(law, points) as model:
        program(points.x)
    discrete = frozenset(name for name, site in model.sites.items() if can_sum_out(site))
    if defines(law, "evidence"):
        shape, wanted = call("evidence", points).shape, points.mask[:, :1].shape
        if shape != wanted:
            raise mistake(law, f"evidence's shape is {tuple(shape)}, not {tuple(wanted)}")
    summed = set(discrete)
    if defines(law, "guide"):
        with _Latents(law, points) as guide, poutine.block(hide_types=["param"]):
            call("guide", points)
        summed -= guide.sites.keys()
        for name in model.sites.keys() - guide.sites.keys() - discrete:
            if not defines(law, "evidence"):
                raise mistake(law, f"its guide must sample {name!r}, as its model does")
        for name in guide.sites.keys() - model.sites.keys():
            if not guide.sites[name]["infer"].get("is_auxiliary"):
                raise mistake(
                    law,
                    f"its guide samples {name!r}, which its model lacks. Correct the name, or "
                    'pass infer={"is_auxiliary": True}',
                )
    else:
        for name in model.sites.keys() - discrete:
            _require_continuous(law, model.sites[name])
    choices = math.prod(len(model.sites[name]["fn"].enumerate_support(False)) for name in summed)
    if choices > _MOST_CHOICES:
        raise mistake(
            law,
            f"its discrete sites have {choices} combinations, and at most {_MOST_CHOICES} can be "
            "summed out. Sample some of them in a guide(points)",
        )
    return Structure(
        {name: site["fn"].event_dim for name, site in model.sites.items()},
        discrete,
        any(site["has_plate"] for site in model.sites.values()),
    )


def _require_continuous(law: RandomFunction, site: dict[str, Any]) -> None:
    try:
        biject_to(site["fn"].support)
    except NotImplementedError:
        raise mistake(
            law,
            f"the site {site['name']!r} can neither be summed out nor optimised. Write a "
            "guide(points) for it. For a choice at each point, return a MixtureSameFamily",
        ) from None


class _Latents(Messenger):
    """Collects the latent sites as the law wrote them, before any outer plate has."""

    def __init__(self, law: RandomFunction, points: Points) -> None:
        super().__init__()
        self.law, self.shape = law, points.mask.shape
        self.sites: dict[str, dict[str, Any]] = {}
        self.names: set[str] = set()

    def _pyro_sample(self, msg: Any) -> None:
        name, frames = msg["name"], msg["cond_indep_stack"]
        if name in self.names:
            raise mistake(self.law, f"two sites are called {name!r}")
        self.names.add(name)
        if not is_latent(msg):
            return
        plates = [frame for frame in frames if frame.vectorized]
        if any(frame.dim != -2 for frame in plates):
            raise mistake(self.law, f"{name!r} is in nested plates. Use one, and to_event")
        wanted = (self.shape[0], plates[0].size if plates else 1, self.shape[-1])
        shape = tuple(msg["fn"].batch_shape)
        pairs = zip(shape[::-1], wanted[::-1], strict=False)
        if len(shape) > 3 or any(size not in (1, full) for size, full in pairs):
            raise mistake(
                self.law,
                f"the site {name!r} has batch shape {shape}, which does not broadcast to (batch, "
                f"1 or its plate, concept) = {wanted}. Declare its own dims with to_event",
            )
        self.sites[name] = {**msg, "has_plate": bool(plates)}

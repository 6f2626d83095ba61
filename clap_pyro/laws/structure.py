"""Finding a program's sites in one trial run, and refusing what would go wrong later."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import biject_to

from clap_pyro.laws.base import JointLaw, RandomFunction, defines, mistake
from clap_pyro.laws.joint import Program, Unseen
from clap_pyro.laws.params import Caller
from clap_pyro.laws.points import Points
from clap_pyro.laws.process import Correlated
from clap_pyro.laws.sites import can_sum_out, is_latent
from clap_pyro.laws.values import centre

_MOST_CHOICES = 1024


@dataclass(frozen=True)
class Structure:
    """A program's latent sites.

    :param discrete: those that can be summed out.
    :param per_concept: those that ``JointLaw.each`` made.
    :param in_plates: those in a plate of the program's own.
    :param is_process: whether its values are joint over the points.
    :param is_searchable: whether the default guide could serve it.
    """

    event_dims: dict[str, int]
    discrete: frozenset[str]
    per_concept: frozenset[str]
    in_plates: frozenset[str]
    is_process: bool
    is_searchable: bool


def structure_of(call: Caller, program: Program, points: Points) -> Structure:
    """Call it inside the batch and concept plates."""
    law = call.law
    with _Latents(law, points) as model:
        is_process = isinstance(program(points.x), Correlated)
    discrete = frozenset(name for name, site in model.sites.items() if can_sum_out(site))
    if defines(law, "evidence"):
        shape, wanted = call("evidence", points).shape, (len(points.z), 1, model.shape[-1])
        if shape != wanted:
            raise mistake(law, f"evidence's shape is {tuple(shape)}, not {tuple(wanted)}")
    summed = set(discrete)
    unsearchable = [n for n, s in model.sites.items() if not (n in discrete or _is_continuous(s))]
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
        for name in unsearchable:
            raise mistake(
                law,
                f"the site {name!r} can neither be summed out nor optimised. Write a "
                "guide(points) for it. For a choice at each point, return a MixtureSameFamily",
            )
    counts = {name: len(model.sites[name]["fn"].enumerate_support(False)) for name in discrete}
    if (choices := math.prod(counts[name] for name in summed)) > _MOST_CHOICES:
        raise mistake(
            law,
            f"its discrete sites have {choices} combinations, and at most {_MOST_CHOICES} can be "
            "summed out. Sample some of them in a guide(points)",
        )
    return Structure(
        {name: site["fn"].event_dim for name, site in model.sites.items()},
        discrete,
        frozenset(name for name, site in model.sites.items() if "each_concept" in site["infer"]),
        frozenset(name for name, site in model.sites.items() if site["has_plate"]),
        is_process,
        not unsearchable and math.prod(counts.values()) <= _MOST_CHOICES,
    )


def shared_sites(law: RandomFunction, shared_model: Callable[[], Any], size: int) -> dict[str, int]:
    """The event dims of the sites that all sequences share, in a concept plate of this size."""
    with poutine.trace() as tracer:
        returned = shared_model()
    sites: dict[str, Any] = {
        name: site for name, site in tracer.trace.nodes.items() if is_latent(site)
    }
    if not (sites and isinstance(returned, Mapping)):
        raise mistake(law, "shared_model must sample some sites, and return a dict for model")
    for name, site in sites.items():
        if site["cond_indep_stack"] or site["fn"].batch_shape not in ((), (1,), (size,)):
            raise mistake(law, f"give the shared site {name!r} its own dims with to_event")
        if can_sum_out(site) or not _is_continuous(site):
            raise mistake(law, f"the shared site {name!r} must be continuous")
    try:
        inspect.signature(law.model).bind(None, **returned)
    except TypeError as error:
        raise mistake(law, f"model must take what shared_model returns ({error})") from None
    return {name: site["fn"].event_dim for name, site in sites.items()}


def couples_concepts(program: Program, points: Points) -> bool:
    """Whether drawing some concepts' sites afresh changes another concept's density."""
    shape, drawn = points.mask[:, :1].shape, dict[str, list[Tensor]]()
    numbers = torch.arange(shape[-1], device=points.z.device)

    def density(changed: Tensor, z: Tensor | None) -> tuple[Tensor, Tensor]:
        def choose(site: Any) -> tuple[Tensor, float]:
            fn = site["fn"].expand(torch.broadcast_shapes(shape, site["fn"].batch_shape))
            one, other = drawn.setdefault(site["name"], [fn.sample(), fn.sample()])
            return other.where(changed.view(-1, *[1] * fn.event_dim), one), 0.0

        torch.default_generator.manual_seed(0)  # For a program that draws outside its sites.
        with Unseen(choose) as seen, pyro.validation_enabled(False):
            fn = program(points.x)
            z = centre(fn) if z is None else z
            return (fn.log_prob(z).sum(-2, keepdim=True) + seen.log_prior).nan_to_num(0), z

    before, z = density(numbers < 0, None)
    # Any two concepts differ in some bit of their numbers.
    halves = (
        numbers >> bit & 1 == side for bit in range(shape[-1].bit_length()) for side in (0, 1)
    )
    return not all(
        torch.allclose(density(half, z)[0][..., ~half], before[..., ~half], 1e-3, 1e-3)
        for half in halves
    )


def _is_continuous(site: dict[str, Any]) -> bool:
    try:
        biject_to(site["fn"].support)
    except NotImplementedError:
        return False
    return True


class _Latents(Messenger):
    """Collects the latent sites as the law wrote them, before any outer plate has."""

    def __init__(self, law: RandomFunction, points: Points) -> None:
        super().__init__()
        self.law, self.shape = (
            law,
            points.mask[..., : 1 if isinstance(law, JointLaw) else None].shape,
        )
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

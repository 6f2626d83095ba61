"""The built-in law of forces, as a Pyro program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import pyro
import torch
from pydantic import PositiveFloat
from pyro.distributions import StudentT
from torch import Tensor

from clap_pyro.laws.base import JointLaw, mistake
from clap_pyro.laws.forces.mechanics import PAIR_FORCES, SIDES, knots
from clap_pyro.laws.forces.priors import Term, force_priors, noise_priors
from clap_pyro.laws.forces.selection import Selection
from clap_pyro.laws.forces.trajectories import TAILS, Setting, Trajectories
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.laws.readable import Auto
from clap_pyro.laws.readable.mixture import uses_stand_ins

Pair = tuple[PositiveFloat, PositiveFloat]

_MOST_THINGS = 8
"""The filter's cost grows with the cube of their number."""
_COMPARED, _TUNING_ROUNDS = 24, 3
_CLEAR_LEAD = 2.0
"""In standard errors over the compared sequences."""
DOUBT = (
    "A law for each place explains these tracks as well as shared forces do, or better. So the "
    "forces and their constants may be wrong. Try --law auto."
)
_NOTES = {
    "field": "Every thing has this acceleration.",
    "drag": "Each thing slows by rate × its velocity.",
    "spring": "Each thing accelerates towards each other by stiffness × (distance − rest_length).",
    "attraction": "Each thing accelerates towards each other by strength ÷ distance^power.",
    "repulsion": "Each thing accelerates away from each other by strength ÷ distance^power.",
    "learnt": "No named force fits. Each thing accelerates towards each other by these pulls, at "
    "distances that grow in equal ratios.",
    "masses": "They are relative to that of thing 1.",
    "contact": "Two things rebound where their middles are twice the radius apart.",
    "walls": "A thing rebounds where its middle reaches one of these places.",
    "unexplained": "This is what the forces leave over.",
}


class Forces(JointLaw):
    """Things move by Newton's second law, under forces whose constants all sequences share.

    Training and :func:`read_laws` take the options that are left out from the data. Lengths are in
    pixels, and times in the inputs' unit.

    :param terms: the forces that act. Each side is a wall, and ``walls`` is all four.
    :param frame: the width and height that a place's -1 to 1 spans; None if places are in pixels.
    :param middle: with ``reach`` and ``speed``, what is usual for a thing, which sets the priors.
    :param step: the longest step of the integrator.
    :param distances: the least and greatest usual distance between two things.
    """

    serves = ("place",)
    widens = True
    unfolds = True
    follows_points = True
    is_filtered = True
    """So its density has small jumps, and a long sequence can be fitted in pieces."""
    shared_numbers: ClassVar[int] = 6000

    def __init__(
        self,
        spec: LawSpec,
        *,
        terms: Sequence[Term] | None = None,
        frame: Pair | None = None,
        middle: tuple[float, float] = (0.0, 0.0),
        reach: PositiveFloat = 1.0,
        speed: PositiveFloat = 1.0,
        step: PositiveFloat | None = None,
        distances: Pair = (0.1, 2.0),
    ) -> None:
        super().__init__(spec)
        if cause := self.refusal(spec):
            raise mistake(self, cause)
        each = (SIDES if term == "walls" else [term] for term in terms or ())
        self.terms = tuple(dict.fromkeys(term for some in each for term in some))
        if len(set(PAIR_FORCES) & set(self.terms)) > 1:
            raise mistake(self, "give at most one of spring, attraction, repulsion and learnt")
        span = float(spec.user_inputs(torch.tensor([[-1.0], [1.0]]).double()).diff(dim=0))
        if distances[0] >= distances[1]:
            raise mistake(self, "distances is [least, greatest]")
        if spec.concepts == 2 and (idle := {*PAIR_FORCES, "contact", "masses"} & set(self.terms)):
            raise mistake(self, f"one thing cannot have {' or '.join(sorted(idle))}")
        sizes = middle, reach, speed, step or span / 64, distances
        self.setting = Setting(spec.concepts // 2, frame, *sizes)

    @staticmethod
    def refusal(spec: LawSpec) -> str:
        """Why it cannot serve these concepts, or nothing."""
        if spec.input_size > 1:
            return "it needs one input that does not repeat, such as time"
        axes = "".join(concept.name[:1] for concept in spec.descriptions)
        if (
            spec.concept_size > 1
            or spec.concepts % 2
            or not spec.concepts
            or axes.replace("xy", "")
        ):
            return "it needs an x and then a y for each thing"
        return f"it follows at most {_MOST_THINGS} things" * (spec.concepts > 2 * _MOST_THINGS)

    @classmethod
    def options_for(cls, spec: LawSpec, points: Points, **given: Any) -> dict[str, Any]:
        """The ``given`` options, completed from the points. The evidence chooses the terms."""
        selection = cls(spec, **given)._selection(points)
        options = selection.measured() | given
        if given.get("terms") is None:
            selection = replace(selection, setting=cls(spec, **options).setting)
            options["terms"] = selection.choose_terms()
        if "contact" in options["terms"] and not given.get("step"):
            options["step"] /= 2  # Two hits within one step may be taken in the wrong order.
        return options

    def shared_model(self) -> Mapping[str, Tensor]:
        priors = force_priors(self.terms, self.setting) | noise_priors(self.terms, self.setting)
        return {name: pyro.sample(name, prior) for name, prior in priors.items()}

    def model(self, x: Tensor, **constants: Tensor) -> Trajectories:
        return Trajectories(self.spec.user_inputs(x)[..., 0], constants, self.setting)

    def shared_start(self, points: Points) -> Mapping[str, float]:
        return self._selection(points).start(self.terms)

    def log_predictive(self, context: Points, target: Points, **constants: Tensor) -> Tensor:
        """Each target's coordinates are taken alone. A stand-in knows only the usual places."""
        z, setting = target.z[..., 0], self.setting
        if uses_stand_ins():
            middle = setting.concepts(z.new_tensor(setting.middle).repeat(setting.things))
            densities = StudentT(TAILS, middle, setting.reach / 2 / setting.scale(z)).log_prob(z)
        else:
            points = context.join(target)
            fn = self.model(points.x, **constants)
            each = fn.given(context, target, lambda: fn).marginals().log_prob(points.z[..., 0])
            densities = each[..., -z.shape[-2] :, :]
        return densities.where(target.mask, 0).sum((-2, -1), keepdim=True)

    def leave_one_out(self, points: Points, **constants: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's miss and its variance, as the other points predict it."""
        fn = self.model(points.x, **constants).observing(points).if_lawful()
        own = 0 if points.deviation is None else points.deviation[..., 0].square()
        return points.z[..., 0] - fn.mean, fn.variance + own

    @torch.no_grad()
    def beats_independent_laws(self, points: Points, **constants: Tensor) -> bool:
        """Whether the places' marginal likelihood is clearly higher than under ``auto``."""
        points, setting = points.map(lambda v: v[:_COMPARED, : self.context_points]), self.setting
        centre, unit = (0.0, 1.0) if setting.frame else (sum(setting.middle) / 2, setting.reach)
        independent = Auto(self.spec, centre=centre, unit=unit).to(points.z.device, points.z.dtype)
        series = independent.series(points)
        for _ in range(_TUNING_ROUNDS):
            independent.learn(series, independent.posterior(series), inertia=2)
        joint = self.model(points.x, **constants).observing(points).log_prob(points.z[..., 0])
        gains = joint.sum((1, 2)) - independent.evidence(points).sum((1, 2))
        error = gains.std() / len(gains) ** 0.5 if len(gains) > 1 else 0
        return bool(gains.mean() > _CLEAR_LEAD * error)

    def about(self, form: str) -> dict[str, Any]:
        """What ``laws`` says of a form, beside its constants."""
        found: dict[str, Any] = {"note": _NOTES.get(form, "")}
        if form in PAIR_FORCES:
            found["distances"] = knots(self.setting.distances).tolist()
        return found

    def _selection(self, points: Points) -> Selection:
        z, t = points.z[..., 0].double(), self.spec.user_inputs(points.x.double())[:, :, 0, 0]
        places = self.setting.pixels(z).where(points.mask, torch.nan)
        selection = Selection.of(t, places, self.setting)
        if selection is None:
            raise mistake(self, "it needs a thing that moves, and is seen in four frames in a row")
        return selection

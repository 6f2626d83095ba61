"""Laws made of other laws: mixtures, ``auto`` among them, and sums."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.laws.readable.base import Readable
from clap_pyro.laws.readable.bounces import Floor, Walls
from clap_pyro.laws.readable.cycles import Oscillator, Periodic, Pulses, Sawtooth, Turn
from clap_pyro.laws.readable.drag import LinearDrag, QuadraticDrag
from clap_pyro.laws.readable.fit import NEVER, Posterior
from clap_pyro.laws.readable.mixture import UNSEEN_COST, FormMixture
from clap_pyro.laws.readable.series import Series
from clap_pyro.laws.readable.sites import never_zero
from clap_pyro.laws.readable.stand_in import ProcessMixture
from clap_pyro.laws.readable.trends import Constant, Exponential, Flexible, Line, Parabola

_TRIAL_ROUNDS = 4
_CLEAR_LEAD, _FAR_BEHIND = 1.0, 10.0
"""In nats a sequence. The second keeps one odd sequence from deciding."""


class Mixture(FormMixture):
    """Each sequence follows one of the ``choices``, whose weights each concept learns.

    Forms that need time are left out where the inputs are several, or periodic.
    """

    choices: ClassVar[Sequence[type[Readable]]]

    allowed: Tensor
    weights: Tensor

    def __init__(self, spec: LawSpec, *, centre: float = 0.0, unit: PositiveFloat = 1.0) -> None:
        super().__init__(spec, centre=centre, unit=unit)
        forms = [kind(spec, centre=centre, unit=unit) for kind in self._possible() or self.choices]
        self.members = nn.ModuleList(form for form in forms if form.suits(self.angles).any())
        allowed = torch.stack([form.suits(self.angles) for form in self.forms()], -1)
        self.register_buffer("allowed", allowed, persistent=False)
        weights = allowed * torch.tensor([form.weight for form in self.forms()])
        self.register_buffer("weights", F.normalize(weights, p=1, dim=-1))
        for form in self.members:
            del form.log_noise  # They share the mixture's.

    def _possible(self) -> list[type[Readable]]:
        return [kind for kind in self.choices if self.clock.is_time or not kind.needs_time]

    def forms(self) -> Sequence[Readable]:
        return list(self.members)  # type: ignore[arg-type]

    def form_logits(self) -> Tensor:
        return never_zero(self.weights).log().where(self.allowed, NEVER).log_softmax(-1)

    @torch.no_grad()
    def learn(self, series: Series, posterior: Posterior, inertia: float) -> Tensor:
        shares = super().learn(series, posterior, inertia)
        self.weights.copy_(F.normalize(inertia * self.weights + shares.sum(0), p=1, dim=-1))
        return shares


class Rotation(Mixture):
    """A phase that wraps: a steady turn of an angle, or a sawtooth in any other concept."""

    choices = (Turn, Sawtooth)


class Bounce(Mixture):
    """Motion reflected between two walls, or off a floor."""

    choices = (Walls, Floor)


class Drag(Mixture):
    """Motion that settles to a terminal speed, under linear or quadratic drag."""

    choices = (LinearDrag, QuadraticDrag)


class Repeating(Mixture):
    """A repeating signal of any shape, smooth or sharp."""

    choices = (Periodic, Pulses)


class Auto(Mixture):
    """Every readable form, and a mixture of Gaussian processes for none of these.

    Training scores the concepts under a :class:`ProcessMixture`, and fits the forms only to tune
    their priors.

    :param tune_every: the steps from one such fit to the next, while the encoder learns too.
    """

    choices = (
        *(Constant, Line, Parabola, Exponential, Oscillator),
        *Rotation.choices,
        *Bounce.choices,
        Flexible,
    )

    steps: Tensor
    """Those taken while the encoder learns, or -1 once the laws have trained alone."""

    def __init__(
        self,
        spec: LawSpec,
        *,
        centre: float = 0.0,
        unit: PositiveFloat = 1.0,
        tune_every: PositiveInt = 100,
    ) -> None:
        super().__init__(spec, centre=centre, unit=unit)
        kinds, self.tune_every = self.residuals.short_kinds, tune_every
        self.stand_in = ProcessMixture(spec.numbers, kinds, self.clock.is_time, spec.sigma_z, unit)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def tune_priors(self, points: Points, encoder_is_fixed: bool) -> None:
        if encoder_is_fixed:
            if self.steps >= 0:
                self.steps.fill_(-1)
                self._let_rivals_try(self.series(points))
            super().tune_priors(points, encoder_is_fixed)
        elif self.steps.add_(1) % self.tune_every == 0:
            series = self.series(points)
            self.learn(series, self.posterior(series), inertia=len(series.z) / 2)

    @torch.no_grad()
    def _let_rivals_try(self, series: Series) -> None:
        """Tune each form as if it were the only one, and keep that where it then beats the leader.

        A form with many constants starts behind, and would never get the share to catch up.
        """
        forms, leader = self.forms(), self.weights.argmax(-1, keepdim=True)
        before = [(form.priors.clone(), form.kind_weights.clone()) for form in forms]
        for _ in range(_TRIAL_ROUNDS):
            posterior = self.posterior(series)
            shown = self.shown(series, posterior) & (series.count > 1) & self.allowed
            for form, found, share in zip(forms, posterior.fits, shown.unbind(-1), strict=True):
                form.tune(found, share.double(), inertia=1)
        evidence = torch.stack([found.evidence for found in posterior.fits], -1)
        evidence = (evidence - UNSEEN_COST * ~shown).where(self.allowed, NEVER).nan_to_num(NEVER)
        scores = (evidence - evidence.amax(-1, keepdim=True)).clamp(min=-_FAR_BEHIND).mean(0)
        lead, best = (scores - scores.take_along_dim(leader, -1)).max(-1, keepdim=True)
        wins = (best == torch.arange(len(forms), device=best.device)) & (lead > _CLEAR_LEAD)
        for form, (priors, kinds), won in zip(forms, before, wins.unbind(-1), strict=True):
            form.priors.copy_(form.priors.where(won, priors))
            form.kind_weights.copy_(form.kind_weights.where(won.unsqueeze(-1), kinds))
        self.weights.copy_(F.normalize(self.weights + wins, p=1, dim=-1))

    def _stand_in(self, context: Series, both: Series, known: int) -> Tensor:
        return self.stand_in(context, both, known, self.residuals)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Runs of version 1 had another stand-in, so they start this one afresh."""
        state.pop(f"{prefix}sketch.weights", None)
        for name, value in self.stand_in.state_dict(prefix=f"{prefix}stand_in.").items():
            state.setdefault(name, value)
        super()._load_from_state_dict(state, prefix, *rest)

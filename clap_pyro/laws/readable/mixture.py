"""The model, guide and evidence that every readable law shares. A lone form is a mixture of one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import pyro
import torch
from pydantic import PositiveFloat
from pyro.distributions import LogNormal, Normal
from torch import Tensor

from clap_pyro.laws.base import ProgramLaw
from clap_pyro.laws.points import LawSpec, Points
from clap_pyro.laws.readable.clock import Clock
from clap_pyro.laws.readable.fit import NEVER, NOISE_SPREAD, Form, Posterior, fit
from clap_pyro.laws.readable.predictive import left_out, log_predictive
from clap_pyro.laws.readable.residuals import Residuals
from clap_pyro.laws.readable.series import Series
from clap_pyro.laws.readable.sites import Choice, gaussian, named_if_chosen

_NOISE_UNIT = 6.0  # Checkpoints hold the noise's logarithm over this.
UNSEEN_COST = 1.5
"""In nats. Without it, tuning would leave lines to the bounces that imitate them."""
_UNSEEN_FOR_EACH_SEEN = 3.0
"""A form that claims more sequences than this for each that shows its mark is an imitation."""
_RARE = 0.008
"""A form whose tuned weight is below this is not fitted for a prediction."""
_NEGLIGIBLE = 2.0
"""In typical noises. A stand-in takes a smaller deviation to be part of the noise."""

_stand_ins = ContextVar("stand_ins", default=False)


@contextmanager
def stand_ins(wanted: bool = True) -> Iterator[None]:
    """Have built-in laws score their targets under the cheaper models that training uses."""
    token = _stand_ins.set(wanted)
    try:
        yield
    finally:
        _stand_ins.reset(token)


def uses_stand_ins() -> bool:
    return _stand_ins.get()


class FormMixture(ProgramLaw):
    """z = the chosen form's curve + a residual + noise.

    The sites are ``form``; each form's constants, ``kind`` of residual and ``noise``; and the
    ``residual`` at every point.

    :param centre: the middle of the concepts' values.
    :param unit: how far they reach from it.
    """

    context_points = 512
    latent_at_targets = True
    widens = True

    angles: Tensor
    log_noise: Tensor

    def __init__(self, spec: LawSpec, *, centre: float = 0.0, unit: PositiveFloat = 1.0) -> None:
        super().__init__(spec)
        self.clock = Clock.of(spec)
        self.residuals = Residuals(self.clock.spans, self.clock.inputs)
        angles = torch.tensor(spec.angles or [False] * spec.concepts)
        self.register_buffer("angles", angles.repeat_interleave(spec.concept_size), False)
        self.centre, self.unit = centre, unit
        self._limits = centre - 1e3 * unit, centre + 1e3 * unit  # Growth must stay finite.
        self._latest: tuple[list[Tensor], Posterior] | None = None
        self.register_buffer("log_noise", torch.zeros(spec.numbers))

    @abstractmethod
    def forms(self) -> Sequence[Form]: ...

    def form_logits(self) -> Tensor:
        """log p(form), ``(concept, form)``."""
        return self.angles.new_zeros(len(self.angles), 1, dtype=torch.float64)

    def typical_noise(self) -> Tensor:
        """The prior median of each concept's noise."""
        learnt = (_NOISE_UNIT * self.log_noise.double()).clamp(-7, 5).exp()
        return max(0.01 * self.unit, self.spec.sigma_z) * learnt

    def model(self, x: Tensor) -> Normal:
        t = self.clock(x)
        chosen = pyro.sample("form", Choice(logits=self.form_logits()))
        parts = []
        for form, share in zip(self.forms(), chosen.unbind(-1), strict=True):
            with self._sites_of(form, share):
                constants = form.sample_constants()
                kind = pyro.sample("kind", Choice(logits=form.kind_logits()))
                noise = pyro.sample("noise", LogNormal(self.typical_noise().log(), NOISE_SPREAD))
            parts.append((share, form, constants, kind, noise))
        curve, noise, covariance = self._combine(t, parts)
        prior = gaussian(covariance[..., 0] * 0, covariance, noise)
        residual = pyro.sample("residual", prior).squeeze(-3).mT
        return Normal((curve + residual).to(x.dtype), noise.to(x.dtype))

    def guide(self, points: Points) -> None:
        series = self.series(points)
        posterior = self._for_prediction(series)
        batch = points.mask.shape[:-2]

        def site(value: Tensor) -> Tensor:
            return value.reshape(*batch, 1, *value.shape[1:])

        logits = site(posterior.log_joint.log_softmax(-1))
        chosen = pyro.sample("form", Choice(logits=logits))
        parts = []
        for form, found, share in zip(self.forms(), posterior.fits, chosen.unbind(-1), strict=True):
            with self._sites_of(form, share):
                parts.append((share, form, *form.sample_posterior(found, site)))
        curve, noise, covariance = self._combine(self.clock(points.x), parts)

        z = series.in_given_order(series.z, points.mask.shape[-2]).reshape(
            *batch, *series.z.shape[1:2], -1
        )
        seen = self._weights(points).mT.unsqueeze(-3).to(covariance)
        reach = covariance * seen.unsqueeze(-1)
        eye = torch.eye(seen.shape[-1]).to(covariance)
        factor = torch.linalg.cholesky_ex(reach * seen.unsqueeze(-2) + eye).L
        misses = ((z - curve.mT).unsqueeze(-3) * seen).unsqueeze(-1)
        reach, misses = (
            torch.linalg.solve_triangular(factor, v, upper=False) for v in (reach, misses)
        )
        mean = (reach * misses).sum(-2)
        pyro.sample("residual", gaussian(mean, covariance - reach.mT @ reach, noise))

    @contextmanager
    def conditioned(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Fit the other constants given these sites' values."""
        try:
            for form in self.forms():
                prefix = "" if form is self else f"{type(form).__name__.lower()}/"
                own = {name: value for name, value in values.items() if name.startswith(prefix)}
                form.pin({name.removeprefix(prefix): value for name, value in own.items()})
            self._latest = None
            yield
        finally:
            self._latest = None
            for form in self.forms():
                form.pin({})

    def evidence(self, points: Points) -> Tensor:
        """log p(z), with Laplace's approximation for the noise and the nonlinear constants."""
        evidence = self.posterior(self.series(points)).log_joint.logsumexp(-1)
        return evidence.reshape(*points.mask.shape[:-2], 1, -1).to(points.z.dtype)

    def log_predictive(self, context: Points, target: Points) -> Tensor:
        """log p(z_T | z_C), with each curve linearised about its fit to the context."""
        if type(self).evidence is not FormMixture.evidence:  # A subclass's own is what trains.
            return super().log_predictive(context, target)
        if uses_stand_ins() and (deviation := context.deviation) is not None:
            # Concepts whose points weigh alike share one factorisation.
            is_large = deviation > _NEGLIGIBLE * self.typical_noise().unsqueeze(-1)
            context = replace(context, deviation=deviation * is_large)
        points, known = context.join(target), context.mask.shape[-2]
        seen = self.series(context.expand(points.z.shape[:-3]))
        both = self._continuing(seen, points, known)
        if uses_stand_ins():
            density = self._stand_in(seen, both, known)
        else:
            density = self._log_predictive(seen, both, known, quick=False)
        return density.reshape(*points.mask.shape[:-2], 1, -1).to(points.z.dtype)

    def tune_priors(self, points: Points, encoder_is_fixed: bool) -> None:
        series = self.series(points)
        posterior = self.posterior(series, quick=not encoder_is_fixed)
        self.learn(series, posterior, inertia=2 * len(series.z))

    @torch.no_grad()
    def learn(self, series: Series, posterior: Posterior, inertia: float) -> Tensor:
        """Tune the priors. Returns the forms' shares, ``(batch, concept, form)``."""
        shares, plainest = self._shares(series, posterior)
        typical, shift = self.typical_noise().unsqueeze(-1), torch.zeros_like(self.log_noise)
        for i, (form, found) in enumerate(zip(self.forms(), posterior.fits, strict=True)):
            # A line's prior covers all that looks like a line. If it kept only the lines that go
            # down, a bounce would take those that go up, for good, and would forecast a wall.
            form.tune(found, shares[..., i].maximum(plainest[..., i]), inertia)
            ratios = (found.log_joint.softmax(-1) * (found.noise / typical).log()).sum(-1)
            shift += (shares[..., i] * ratios).nan_to_num(0).sum(0)
        self.log_noise += shift / (shares.sum((0, 2)) + inertia) / _NOISE_UNIT
        return shares

    def _shares(self, series: Series, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """The forms' posteriors: with a limit on imitation, and with none of it allowed."""

        def given(penalty: Tensor) -> Tensor:
            return (posterior.log_joint - penalty).softmax(-1).nan_to_num(0) * (series.count > 1)

        hidden = ~self.shown(series, posterior)
        shares, plainest = given(UNSEEN_COST * hidden), given(-NEVER * hidden.double())
        seen, unseen = (shares * ~hidden).sum(0), (shares * hidden).sum(0)
        kept = (_UNSEEN_FOR_EACH_SEEN * seen / unseen.clamp(min=1e-9)).clamp(max=1)
        lost = shares * hidden * (1 - kept)
        return shares - lost + lost.sum(-1, keepdim=True) * plainest, plainest

    def shown(self, series: Series, posterior: Posterior) -> Tensor:
        """Each form's :meth:`Readable.shows` at its fit, ``(batch, concept, form)``."""
        true, series = torch.ones_like(series.z[..., :1], dtype=torch.bool), series.clear()
        pairs = zip(self.forms(), posterior.fits, strict=True)
        return torch.cat([true & form.shows(series, found.likeliest) for form, found in pairs], -1)

    def series(self, points: Points) -> Series:
        series = Series.of(*self._by_concept(points))
        if not self.angles.any():
            return series
        return series.unwrapped(self.angles, self.clock.is_time, self.spec.half_turn)

    def posterior(
        self, series: Series, quick: bool = False, wanted: Tensor | None = None
    ) -> Posterior:
        """Fit every form.

        :param quick: search briefly and, along time, give a named form white noise alone.
        :param wanted: ``(concept, form)``; where false, the form is ruled out unfitted.
        """
        typical, whitening, fits = self.typical_noise().unsqueeze(-1), None, []
        for i, form in enumerate(self.forms()):
            white = not form.kinds.any() or (quick and self.clock.is_time and form.kinds[0] == 0)
            whitening = whitening if white else whitening or self.residuals.whitening(series)
            own = None if white else whitening
            if wanted is None or wanted[:, i].all():
                fits.append(fit(form, series, own, typical, quick, slice(None)))
            else:
                some = wanted[:, i] if wanted[:, i].any() else slice(1)
                found = fit(form, series, own, typical, quick or not wanted[:, i].any(), some)
                fits.append(found.among(wanted[:, i], form.tuned()))
        evidence = torch.stack([found.evidence for found in fits], -1)
        return Posterior(fits, evidence + self.form_logits(), whitening)

    @torch.no_grad()
    def leave_one_out(self, points: Points) -> tuple[Tensor, Tensor]:
        """Each real point's miss and its variance, as the other points predict it."""
        series = self.series(points)
        found = left_out(series, self.posterior(series))
        shape = points.mask.shape
        miss, variance = (series.in_given_order(v, shape[-2]).mT.reshape(shape) for v in found)
        return miss, variance

    @torch.no_grad()
    def _for_prediction(self, series: Series) -> Posterior:
        """Forms that training has all but ruled out are skipped, and many draws share one fit."""
        state = [series.t, series.z, series.weight, *self.state_dict().values()]
        if not (self._latest and all(map(_same, state, self._latest[0]))):
            flexible = state[0].new_tensor([form.name == "none" for form in self.forms()]).bool()
            wanted = (self.form_logits().exp() > _RARE) | flexible
            self._latest = [v.clone() for v in state], self.posterior(series, wanted=wanted)
        return self._latest[1]

    def reweighted(self, series: Series, noise: Tensor | float) -> Tensor:
        """The points' weights where the noise is known to be this, and not the typical one."""
        ratios = series.weight.where(series.mask, 1) ** -2 - 1
        return series.mask * (1 + ratios * (self.typical_noise()[:, None] / noise) ** 2).rsqrt()

    def _weights(self, points: Points) -> Tensor:
        """A point's variance is the noise's times 1 + (its deviation / the typical noise)²."""
        if points.deviation is None:
            return points.mask
        return (
            points.mask * (1 + (points.deviation[..., 0] / self.typical_noise()).square()).rsqrt()
        )

    def _by_concept(self, points: Points) -> tuple[Tensor, Tensor, Tensor]:
        shape = points.mask.shape
        t = self.clock(points.x).expand(*shape, -1).flatten(0, -4).transpose(1, 2)
        z, weight = points.z.squeeze(-1).expand(shape), self._weights(points)
        return t, z.flatten(0, -3).mT, weight.flatten(0, -3).mT

    def _continuing(self, context: Series, points: Points, known: int) -> Series:
        """The points in their given order. Angles keep the turns that the context alone gave."""
        both = Series.of(*self._by_concept(points), sort=False)
        if not self.angles.any():
            return both
        whole = self.series(points)
        z, before = (
            whole.in_given_order(whole.z, both.z.shape[-1]),
            context.in_given_order(context.z, known),
        )
        gaps = ((before - z[..., :known]) * both.mask[..., :known]).detach()
        turn = 2 * self.spec.half_turn
        shift = turn * (gaps.sum(-1, keepdim=True) / context.count.clamp(min=1) / turn).round()
        return replace(both, z=torch.cat([before, z[..., known:] + shift], -1) * both.mask)

    def _log_predictive(self, context: Series, both: Series, known: int, quick: bool) -> Tensor:
        posterior = self.posterior(context, quick)
        whitening = posterior.whitening and self.residuals.whitening(both)
        targets = both.weight.where(both.mask, 1)[..., known:].log().sum(-1)
        return targets + log_predictive(posterior, both, known, whitening, self.spec.sigma_z)

    def _stand_in(self, context: Series, both: Series, known: int) -> Tensor:
        """A brief search and, along time, white noise alone."""
        return self._log_predictive(context, both, known, quick=True)

    def _sites_of(self, form: Form, share: Any) -> AbstractContextManager[Any]:
        return nullcontext() if form is self else named_if_chosen(type(form).__name__, share)

    def _combine(self, t: Tensor, parts: list[tuple[Any, ...]]) -> tuple[Tensor, Tensor, Tensor]:
        """The chosen curve, its noise, and its residual's covariance over the noise's variance."""
        curve: Any = 0
        variance: Any = 0
        weights: Any = 0
        for share, form, constants, kind, noise in parts:
            values = form.curve(*t.unbind(-1), **constants)
            curve = curve + share * values.nan_to_num(0).clamp(*self._limits)
            own = share * noise.clamp(min=self.spec.sigma_z).square()
            variance = variance + own
            spread = torch.eye(len(self.residuals)).to(t)[form.kinds]
            weights = weights + own.unsqueeze(-1) * (kind.to(t) @ spread)
        inputs = t.transpose(-2, -3).unsqueeze(-4)
        covariance = self.residuals.covariance(inputs, weights / variance.unsqueeze(-1))
        return curve, variance.sqrt(), covariance


def _same(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and torch.equal(first, second)

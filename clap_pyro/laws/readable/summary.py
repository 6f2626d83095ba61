"""From a readable law's posterior to words and numbers: a form, its constants and how it fits."""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from clap_pyro.laws.points import Points
from clap_pyro.laws.readable.any_form import AnyForm
from clap_pyro.laws.readable.base import Readable
from clap_pyro.laws.readable.constants import FittedCurve, FittedForm, Intervals
from clap_pyro.laws.readable.cycles import Sawtooth
from clap_pyro.laws.readable.fit import NEVER
from clap_pyro.laws.readable.mixture import FormMixture
from clap_pyro.laws.readable.series import LONG, Series
from clap_pyro.laws.readable.trends import Constant

_POINTS_AT_ONCE = 1024
_POOR_ABOVE, _NONE_ABOVE = 0.04, 0.6
"""Shares of the variance: the ``misfit`` of a poor fit, and the ``unexplained`` of no form."""
_FEWEST_TO_TUNE, _TUNED_ON, _ROUNDS, _ODD_ONES = 8, 64, 4, 0.02
"""Tuning takes from 8 to 64 sequences, in 4 rounds, and leaves 2% of the prior as it was."""
_FEWEST_TO_TRIM, _OUTLIER, _MOST_TRIMMED = 20, 8.0, 0.1
"""Of 20 points or more, up to a tenth are set aside if they miss by 8 times the median."""
_SETTLED = 0.2
"""A change in a point's weight that is not worth another fit."""
_SKETCHED = 160
"""The points of a first fit, which only finds the outliers and the likely forms."""
_FAR_BEHIND, _VAGUE = 25.0, 0.3
"""In nats; and the half-width of an interval, over its mean, past which it says little."""
_SURE, _SAME_PERIOD, _MOST_MISFIT = 0.95, 0.05, 2.0
"""A sound fit and the forms that agree with it have this probability; periods agree within this
share; and a sound fit departs from its curve by at most so many of its form's tolerances."""


@dataclass(frozen=True)
class Summary:
    """One number's law in one sequence.

    :param unexplained: the share of the number's variance that the curve leaves.
    :param misfit: the part of that share which neighbouring points have in common, so is no noise.
    :param outliers: how many points were set aside.
    :param halves: the form's headline constant, as the first and the second half each give it.
    :param doubt: why the fit cannot be relied on, if it cannot.
    :param log_density: the log of the evidence, over the number of points.
    :param fitted: for a program, which has no ``curve``, its mean at each point in order of input.
    """

    form: str
    probability: float
    constants: Intervals = field(default_factory=dict)
    equation: str = ""
    unexplained: float = 0.0
    misfit: float = 0.0
    outliers: int = 0
    halves: dict[str, list[float]] = field(default_factory=dict)
    doubt: str = ""
    log_density: float = 0.0
    curve: FittedCurve | None = None
    fitted: Sequence[float] = ()
    segments: "Sequence[Segment]" = ()

    @property
    def poor_fit(self) -> bool:
        return self.form == "none" or self.misfit > _POOR_ABOVE


class Segment(NamedTuple):
    """The law of one stretch between events."""

    start: float
    end: float
    law: Summary


NO_FORM = Summary("none", 1.0, unexplained=1.0, doubt="No readable form fits.")


@torch.no_grad()
def read_tuned(law: FormMixture, points: Points, erratic: Tensor) -> list[Summary]:
    """Read one number, ``(sequence, point, 1)``, under a law that has not been trained.

    With enough sequences the priors are tuned on them, which is how walls are learnt. A sequence
    unlike the rest may still follow the priors as they were.

    :param erratic: true for a sequence whose values jump by too much to be called constant.
    """
    laws = [(law, 1.0)]
    if len(points.z) >= _FEWEST_TO_TUNE:
        tuned, series = copy.deepcopy(law), law.series(points)
        few = series[:: -(-len(points.z) // _TUNED_ON)].thinned(_POINTS_AT_ONCE // 8)
        for _ in range(_ROUNDS):
            tuned.learn(few, tuned.posterior(few), inertia=2)
        laws = [(tuned, 1 - _ODD_ONES), (law, _ODD_ONES)]
    return [row[0] for row in read(laws, points, erratic)]


@torch.no_grad()
def read(
    laws: Sequence[tuple[FormMixture, float]], points: Points, erratic: Tensor | None = None
) -> Iterator[list[Summary]]:
    """Each sequence's summaries, one for each number, under a weighted mixture of ``laws``.

    The fit is repeated as the outliers and the noise, which weighs the deviations, become known.
    """
    law, whole = laws[0][0], laws[0][0].series(points)
    size = max(_POINTS_AT_ONCE // whole.z.shape[-1], 1)
    for start in range(0, len(whole.z), size):
        given = whole[start : start + size]
        # Hands stray in at a clip's ends, so the first fit of a long series leaves those out.
        place = (given.mask.cumsum(-1) - 0.5) / given.count
        aside = ((place - 0.5).abs() > 0.5 - _MOST_TRIMMED) & given.mask & (given.count > LONG)
        weight = law.reweighted(given, law.spec.sigma_z)
        rivals = laws
        for turn in range(3):
            series = Series.of(given.t, given.z, weight * ~aside)
            series = series.unwrapped(law.angles, law.clock.is_time, law.spec.half_turn)
            is_sketch = not turn and series.z.shape[-1] > _SKETCHED
            series = series.thinned(_SKETCHED) if is_sketch else series
            found, before = _Candidates(rivals, series), (aside, weight)
            rivals = found.contenders
            weight = law.reweighted(given, found.noise)
            aside = found.outliers(replace(given, weight=weight), law)
            is_settled = (aside == before[0]).all() and (weight - before[1]).abs().max() < _SETTLED
            if is_settled and not is_sketch:
                break
        outliers = (given.count - series.count).expand(-1, len(law.angles), -1)
        jumps = False if erratic is None else erratic[start : start + size, None, None]
        yield from found.summaries(outliers, jumps)


def shares_left(
    series: Series, misses: Tensor, angles: Tensor, half_turn: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The ``unexplained`` and ``misfit`` of a :class:`Summary`, ``(batch, concept, 1)``.

    Each point counts by its precision. An angle is judged on the circle: unwrapped, even random
    angles lie close to some line.
    """
    wraps, precision = angles.unsqueeze(-1), series.weight.square()
    count = precision.sum(-1, keepdim=True).clamp(min=1e-300)

    def centred(values: Tensor) -> Tensor:
        return values - (precision * values).sum(-1, keepdim=True) / count

    misses = _wrapped(centred(misses), wraps, half_turn) * series.weight
    total = (precision * centred(series.z).square()).sum(-1, keepdim=True)
    total = total.minimum(count * half_turn**2 / 3).where(wraps, total).clamp(min=1e-300)
    shared = (misses[..., 1:] * misses[..., :-1]).sum(-1, keepdim=True).clamp(min=0)
    return misses.square().sum(-1, keepdim=True) / total, shared / total


def misfit_doubt(misfit: float, tolerance: float) -> str:
    """A :attr:`Summary.doubt`, if the misfit is too great."""
    if misfit <= (_MOST_MISFIT * tolerance) ** 2:
        return ""
    return (
        f"The fit is poor: the values depart from the curve by {misfit**0.5:.0%} of their spread."
    )


def _wrapped(misses: Tensor, wraps: Tensor, half_turn: float) -> Tensor:
    return misses - 2 * half_turn * (misses / (2 * half_turn)).round() * wraps


class _Candidates:
    """Every form of the laws, fitted. Tensors start with ``(batch, concept)``, and end in forms."""

    def __init__(self, laws: Sequence[tuple[FormMixture, float]], series: Series) -> None:
        self.series = series
        self.fitted: list[FittedForm] = []
        self.contenders = []
        """The laws, without the forms that are too far behind to be worth another fit."""
        logits, shown = [], []
        for law, weight in laws:
            posterior, typical = law.posterior(series), law.typical_noise().unsqueeze(-1)
            pairs = zip(cast(Sequence[Readable], law.forms()), posterior.fits, strict=True)
            self.fitted += [FittedForm(form, found, series, typical) for form, found in pairs]
            shown.append(law.shown(series, posterior))
            logits.append(posterior.log_joint + math.log(weight))
            best = logits[-1].where(shown[-1], NEVER).nan_to_num(NEVER).amax(-1, keepdim=True)
            is_near = (logits[-1] > best - _FAR_BEHIND).flatten(0, 1).any(0)
            self.contenders.append(
                (law.among(is_near) if isinstance(law, AnyForm) else law, weight)
            )
        self.logits, self.shown = torch.cat(logits, -1), torch.cat(shown, -1)
        fits, forms = [each.found for each in self.fitted], [each.form for each in self.fitted]
        curves = torch.stack([f.curve.at(series, f.least_squares)[:, :, 0] for f in fits])
        self.unexplained, self.misfit = (
            share[..., 0].movedim(0, -1)
            for share in shares_left(series, series.z - curves, law.angles, law.spec.half_turn)
        )
        # White noise alone has a misfit of about its share over the root of its count.
        self.sure_misfit = (self.misfit - 2 * self.unexplained / series.count.sqrt()).clamp(min=0)
        self.sure_misfit *= self.logits.new_tensor([not isinstance(f, Constant) for f in forms])
        if forms[-1].name == "none":
            # A residual may be any number of noises wide, but must be small beside its curve.
            tolerances = self.logits.new_tensor([form.tolerance for form in forms])
            cost = self.sure_misfit / tolerances.square() / 2 * law.clock.is_time
            self.logits = (self.logits - cost).nan_to_num(NEVER).where(self.shown, NEVER)
        noises = [
            f.noise.take_along_dim(f.log_joint.argmax(-1, True) * (form.name == "none"), -1)
            for form, f in zip(forms, fits, strict=True)
        ]
        self.noise = torch.cat(noises, -1).take_along_dim(self.logits.argmax(-1, True), -1)

    def outliers(self, series: Series, law: FormMixture) -> Tensor:
        """Those points of a long ``series`` that lie far from the closest curve."""
        fits = (each.found for each in self.fitted)
        misses = series.z - torch.stack(
            [f.curve.at(series, f.least_squares)[:, :, 0] for f in fits]
        )
        wraps, half_turn = law.angles.unsqueeze(-1), law.spec.half_turn
        misses = _wrapped(misses, wraps, half_turn) * series.weight
        distances = misses.abs().where(series.mask, torch.nan)
        usual, closest = distances.nanmedian(-1, keepdim=True).values.min(0, keepdim=True)
        distances, usual = distances.take_along_dim(closest, 0)[0], usual[0]
        least = 0.1 * series.variance(series.z).sqrt().where(~wraps, half_turn)
        limit = distances.nanquantile(1 - _MOST_TRIMMED, -1, keepdim=True)
        far = distances > (_OUTLIER * usual).maximum(least).maximum(limit)
        return far & (series.count >= _FEWEST_TO_TRIM)

    def summaries(self, outliers: Tensor, erratic: Tensor | bool) -> list[list[Summary]]:
        forms, device = [each.form for each in self.fitted], self.logits.device
        names = sorted({form.name for form in forms})
        labels = torch.tensor([names.index(form.name) for form in forms], device=device)
        labels, shares = labels.expand_as(self.logits), self.logits.softmax(-1)
        nameless = torch.tensor([form.name == "none" for form in forms], device=device)
        if "none" in names:  # A curve that explains little names nothing, however likely it is.
            varying = torch.tensor([form.name != "constant" for form in forms], device=device)
            nameless = (
                nameless | (varying & (self.unexplained > _NONE_ABOVE)) | (~varying & erratic)
            )
            labels = labels.masked_fill(nameless, names.index("none"))
        by_name = shares.new_zeros(*shares.shape[:2], len(names)).scatter_add(-1, labels, shares)
        probability, label = by_name.max(-1)
        best = shares.where(labels == label.unsqueeze(-1), -1).argmax(-1)
        periods = self._periods()
        own = periods.take_along_dim(best.unsqueeze(-1), -1)
        support = (shares * ~nameless * ((periods - own).abs() <= _SAME_PERIOD * own)).sum(-1)
        density = self.logits.logsumexp(-1) / self.series.count[..., 0].clamp(min=1)
        is_brief = (own > self.series.last - self.series.first)[..., 0]

        def summary(*at: int) -> Summary:
            i, chance = int(best[at]), min(probability[at].item(), 1)
            found = replace(NO_FORM, probability=chance, outliers=int(outliers[at]))
            found = replace(found, log_density=density[at].item())
            if names[label[at]] == "none":
                return found
            form, fitted = forms[i], self.fitted[i]
            doubt = misfit_doubt(self.sure_misfit[at][i].item(), form.tolerance)
            if "none" not in names:  # It was imposed, so nothing has vouched for it yet.
                left = self.misfit if isinstance(form, Constant) else self.unexplained
                most = (
                    2 / self.series.count.max().sqrt()
                    if isinstance(form, Constant)
                    else _NONE_ABOVE
                )
                doubt = doubt or "The fit is poor: it explains little." * bool(left[at][i] > most)
            constants, halves = fitted.constants(*at), fitted.halves(*at)
            if is_brief[at] and (form.name == "oscillator" or isinstance(form, Sawtooth)):
                doubt = "The fit is unsure: the values cover less than one period."
            elif not self.shown[at][i]:
                doubt = "The fit is unsure: the values do not show what marks this form."
            elif support[at] < _SURE:
                doubt = doubt or "The fit is unsure: a random path or another form fits too."
            elif _is_vague(form, constants):
                doubt = doubt or f"The fit is unsure: its {form.headline} is hardly known."
            return replace(
                found,
                form=form.name,
                constants=constants,
                equation=_equation(form, constants),
                unexplained=self.unexplained[at][i].item(),
                misfit=self.misfit[at][i].item(),
                halves={form.headline: halves} if halves else {},
                doubt=doubt,
                curve=fitted.curve(*at) if form.clock.is_time else None,
            )

        return [[summary(s, a) for a in range(best.shape[1])] for s in range(len(best))]

    def _periods(self) -> Tensor:
        """Zero for a form that does not repeat. Those agree, since they give one mean velocity."""
        zero = torch.zeros_like(self.logits[..., :1])
        return torch.cat([f.found.least_squares.get("period", zero) for f in self.fitted], -1)


def _is_vague(form: Readable, constants: Intervals) -> bool:
    """A parabola whose bend is hardly known still gives its mean velocity."""
    if form.name == "parabola" or not (ends := constants.get(form.headline)):
        return False
    return ends["high"] - ends["low"] > 2 * _VAGUE * abs(ends["mean"])


def _equation(form: Readable, constants: Mapping[str, Mapping[str, float]]) -> str:
    text = form.equation
    if form.needs_time:
        text = re.sub(r"\bt\b|\bt(?=²)", form.clock.symbols[0], text)
    means = {name: f"{value['mean']:.4g}" for name, value in constants.items()}
    text = text.format_map(defaultdict(lambda: "?", means))
    for signs, sign in {"+ -": "- ", "- -": "+ ", "(--": "("}.items():
        text = text.replace(signs, sign)
    return text and f"z = {text}"

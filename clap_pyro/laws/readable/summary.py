"""From a readable law's posterior to words and numbers: a form, its constants and how it fits."""

import copy
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import pyro
import torch
from torch import Tensor

from clap_pyro.laws.points import Points
from clap_pyro.laws.readable.base import Readable
from clap_pyro.laws.readable.fit import NEVER, Fit
from clap_pyro.laws.readable.mixture import FormMixture
from clap_pyro.laws.readable.series import LONG, Series

DRAWS = 400
_POINTS_AT_ONCE = 1024
_POOR_ABOVE, _NONE_ABOVE = 0.04, 0.6
"""Shares of the variance: the ``misfit`` of a poor fit, and the ``unexplained`` of no form."""
_FEWEST_TO_TUNE, _TUNED_ON, _ROUNDS, _ODD_ONES = 8, 64, 4, 0.02
"""Tuning takes from 8 to 64 sequences, in 4 rounds, and leaves 2% of the prior as it was."""
_FEWEST_TO_TRIM, _OUTLIER, _MOST_TRIMMED = 20, 8.0, 0.1
"""Of 20 points or more, up to a tenth are set aside if they miss by 8 times the median."""
_SETTLED = 0.2
"""A change in a point's weight that is not worth another fit."""


@dataclass(frozen=True)
class Summary:
    """One number's law in one sequence.

    :param constants: each one's ``mean``, and the ``low`` and ``high`` ends of its 90% interval.
    :param unexplained: the share of the number's variance that the curve leaves.
    :param misfit: the part of that share which neighbouring points have in common, so is no noise.
    :param outliers: how many points were set aside.
    """

    form: str
    probability: float
    constants: dict[str, dict[str, float]] = field(default_factory=dict)
    equation: str = ""
    unexplained: float = 0.0
    misfit: float = 0.0
    outliers: int = 0

    @property
    def poor_fit(self) -> bool:
        return self.form == "none" or self.misfit > _POOR_ABOVE


NO_FORM = Summary("none", 1.0, unexplained=1.0)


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
        for _ in range(3):
            series = Series.of(given.t, given.z, weight * ~aside)
            series = series.unwrapped(law.angles, law.clock.is_time, law.spec.half_turn)
            found, before = _Candidates(laws, series), (aside, weight)
            weight = law.reweighted(given, found.noise)
            aside = found.outliers(replace(given, weight=weight), law)
            if (aside == before[0]).all() and (weight - before[1]).abs().max() < _SETTLED:
                break
        outliers = (given.count - series.count).expand(-1, len(law.angles), -1)
        jumps = False if erratic is None else erratic[start : start + size, None, None]
        yield from found.summaries(outliers, jumps)


def summarise(draws: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """``(draw, ...)`` to ``(..., 3)``: the mean, of all but the extremes, and the 90% interval."""
    cut = DRAWS // 20
    ordered = {name: values.sort(0).values[cut:-cut] for name, values in draws.items()}
    return {name: torch.stack([v.mean(0), v[0], v[-1]], -1) for name, v in ordered.items()}


def intervals(summary: Mapping[str, Tensor], *index: int) -> dict[str, dict[str, float]]:
    keys = ("mean", "low", "high")
    return {k: dict(zip(keys, v[index].tolist(), strict=True)) for k, v in summary.items()}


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


def _wrapped(misses: Tensor, wraps: Tensor, half_turn: float) -> Tensor:
    return misses - 2 * half_turn * (misses / (2 * half_turn)).round() * wraps


class _Candidates:
    """Every form of the laws, fitted. Tensors start with ``(batch, concept)``, and end in forms."""

    def __init__(self, laws: Sequence[tuple[FormMixture, float]], series: Series) -> None:
        self.series = series
        self.forms: list[tuple[Readable, Fit]] = []
        logits = []
        for law, weight in laws:
            posterior = law.posterior(series)
            self.forms += zip(cast(Sequence[Readable], law.forms()), posterior.fits, strict=True)
            shown = law.shown(series, posterior) | (law.forms()[-1].name != "none")
            logits.append(posterior.log_joint.where(shown, NEVER) + math.log(weight))
        self.logits = torch.cat(logits, -1)
        curves = [found.curve.at(series, found.likeliest)[:, :, 0] for _, found in self.forms]
        self.unexplained, self.misfit = (
            share[..., 0].movedim(0, -1)
            for share in shares_left(
                series, series.z - torch.stack(curves), law.angles, law.spec.half_turn
            )
        )
        noises = [f.noise.take_along_dim(f.log_joint.argmax(-1, True), -1) for _, f in self.forms]
        self.noise = torch.cat(noises, -1).take_along_dim(self.logits.argmax(-1, True), -1)

    def outliers(self, series: Series, law: FormMixture) -> Tensor:
        """Those points of a long ``series`` that lie far from the closest curve."""
        white = [(found.curve, found.mean[..., :1]) for _, found in self.forms]
        misses = series.z - torch.stack([c.at(series, c.constants(u))[:, :, 0] for c, u in white])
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
        names = sorted({form.name for form, _ in self.forms})
        device = self.logits.device
        labels = torch.tensor([names.index(form.name) for form, _ in self.forms], device=device)
        labels = labels.expand_as(self.logits)
        if "none" in names:  # A curve that explains little names nothing, however likely it is.
            varying = torch.tensor([f.name != "constant" for f, _ in self.forms], device=device)
            nameless = (varying & (self.unexplained > _NONE_ABOVE)) | (~varying & erratic)
            labels = labels.masked_fill(nameless, names.index("none"))
        shares = self.logits.softmax(-1)
        by_name = shares.new_zeros(*shares.shape[:2], len(names)).scatter_add(-1, labels, shares)
        probability, label = by_name.max(-1)
        best = shares.where(labels == label.unsqueeze(-1), -1).argmax(-1)
        drawn = {i: self._constants(*self.forms[i]) for i in best.unique().tolist()}

        def summary(*at: int) -> Summary:
            i, name = int(best[at]), names[label[at]]
            found = Summary(name, min(probability[at].item(), 1), outliers=int(outliers[at]))
            if name == "none":
                return replace(found, unexplained=1.0)
            constants = intervals(drawn[i], *at)
            left = self.unexplained[at][i].item(), self.misfit[at][i].item()
            equation = _equation(self.forms[i][0], constants)
            return Summary(name, found.probability, constants, equation, *left, found.outliers)

        return [[summary(s, a) for a in range(best.shape[1])] for s in range(len(best))]

    def _constants(self, form: Readable, found: Fit) -> dict[str, Tensor]:
        with pyro.plate("draws", DRAWS, dim=-3):
            constants, _, _ = form.sample_posterior(found, lambda value: value)
        return summarise(form.report(constants))


def _equation(form: Readable, constants: Mapping[str, Mapping[str, float]]) -> str:
    text = form.equation
    if form.needs_time:
        text = re.sub(r"\bt\b|\bt(?=²)", form.clock.symbols[0], text)
    text = text.format_map({name: f"{value['mean']:.4g}" for name, value in constants.items()})
    for signs, sign in {"+ -": "- ", "- -": "+ ", "(--": "("}.items():
        text = text.replace(signs, sign)
    return text and f"z = {text}"

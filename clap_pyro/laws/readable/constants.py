"""From one fitted form to the constants that a user reads, with intervals that suit real clips."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyro
import torch
from torch import Tensor

from clap_pyro.laws.readable.base import Readable
from clap_pyro.laws.readable.fit import NEVER, Constants, Fit, fit
from clap_pyro.laws.readable.series import Series

DRAWS = 400
Z_90 = 1.645
"""Half the width of a 90% interval, in deviations."""
_CURVES, _FEWEST_IN_A_HALF, _AVERAGED_AT = 40, 6, 25

Intervals = dict[str, dict[str, float]]
"""Each constant's ``mean``, and the ``low`` and ``high`` ends of its 90% interval."""


def summarise(draws: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """``(draw, ...)`` to ``(..., 3)``: the mean, of all but the extremes, and the 90% interval."""
    cut = DRAWS // 20
    ordered = {name: values.sort(0).values[cut:-cut] for name, values in draws.items()}
    return {name: torch.stack([v.mean(0), v[0], v[-1]], -1) for name, v in ordered.items()}


def intervals(summary: Mapping[str, Tensor], *index: int) -> Intervals:
    """A constant that is NaN does not apply, and is left out."""
    found = {name: values[index].tolist() for name, values in summary.items()}
    keys = ("mean", "low", "high")
    return {
        k: dict(zip(keys, v, strict=True)) for k, v in found.items() if all(map(math.isfinite, v))
    }


def about(mean: float, deviation: float) -> dict[str, float]:
    """The interval of a Normal."""
    ends = mean, mean - Z_90 * deviation, mean + Z_90 * deviation
    return dict(zip(("mean", "low", "high"), map(float, ends), strict=True))


def deviation_of(constant: Mapping[str, float]) -> float:
    return (constant["high"] - constant["low"]) / (2 * Z_90)


@dataclass(frozen=True)
class FittedCurve:
    """One sequence's curve: the least-squares one, then some draws about it.

    :param origin: the input from which the form's ``t`` counts.
    """

    form: Readable
    fitted: Constants
    drawn: Constants
    origin: float = 0.0

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """``(1 + draw, input)``."""
        t = torch.from_numpy(np.asarray(inputs, float) - self.origin)
        fitted, drawn = (
            self.form.curve(t, **{k: v.cpu().reshape(-1, 1) for k, v in constants.items()}).numpy()
            for constants in (self.fitted, self.drawn)
        )
        return np.concatenate([fitted, fitted + drawn - drawn.mean(0)])


@dataclass(frozen=True)
class FittedForm:
    """A form's constants in each sequence and concept of a series.

    A constant's mean is that under white noise. It is then the average over the stretch that least
    squares gives, where a correlated residual would lean on the two ends, which are measured
    worst. Its interval holds the posterior under every kind of residual, about that mean.

    :param typical_noise: as :func:`fit` takes it.
    """

    form: Readable
    found: Fit
    series: Series
    typical_noise: Tensor

    def constants(self, *at: int) -> Intervals:
        return intervals(self._summary, *at)

    def halves(self, *at: int) -> list[float]:
        """The headline constant in the first and the second half, if each shows the form."""
        means = [half[at][0].item() for half in self._halves]
        return means if all(map(math.isfinite, means)) else []

    def curve(self, *at: int) -> FittedCurve:
        fitted = {name: value[at] for name, value in self.found.least_squares.items()}
        drawn = {name: value[:_CURVES, at[0], at[1]].clone() for name, value in self._draws.items()}
        return FittedCurve(self.form, fitted, drawn)

    @cached_property
    def _draws(self) -> Constants:
        return _drawn(self.form, self.found)

    @cached_property
    def _summary(self) -> dict[str, Tensor]:
        only_white = torch.where(
            self.found.kinds == 0, torch.zeros_like(self.found.log_joint), NEVER
        )
        white = replace(self.found, log_joint=only_white)
        centres = _reported(self.form, _drawn(self.form, white), self.series)
        summary = {}
        for name, ends in _reported(self.form, self._draws, self.series).items():
            mean, centre = ends[..., :1], centres[name][..., :1]
            extra = (Z_90 * (centre - mean)).square()
            if name == self.form.headline and self._halves:
                # The interval reaches both halves, as far as they differ by more than chance.
                a, b = self._halves
                chance = sum((v[..., 2:] - v[..., 1:2]).square() for v in (a, b)) / (2 * Z_90) ** 2
                extra += ((a - b)[..., :1].square() / 4 - 1.5 * chance).clamp(min=0).nan_to_num(0)
            reach = ((ends - mean).square() + extra).sqrt()
            summary[name] = centre + reach * reach.new_tensor([0, -1, 1])
        return summary

    @cached_property
    def _halves(self) -> list[Tensor]:
        """Each half's summary of the headline, which is NaN where that half cannot give it."""
        series, form, halves = self.series, self.form, []
        if not (form.headline and form.clock.is_time) or series.count.max() < 2 * _FEWEST_IN_A_HALF:
            return []
        is_early = series.mask.cumsum(-1) <= series.count / 2
        for chosen in (is_early, ~is_early):
            half = Series.of(series.t, series.z, series.weight * chosen)
            found = fit(form, half, None, self.typical_noise, False, slice(None))
            usable = (half.count >= _FEWEST_IN_A_HALF) & form.shows(half, found.least_squares)
            summary = _reported(form, _drawn(form, found), half)[form.headline]
            halves.append(summary.where(usable, torch.nan))
        return halves


def _drawn(form: Readable, found: Fit) -> Constants:
    with pyro.plate("draws", DRAWS, dim=-3):
        return form.sample_posterior(found, lambda value: value)[0]


def _reported(form: Readable, draws: Constants, series: Series) -> dict[str, Tensor]:
    reported = dict(form.report(draws))
    if form.averages:
        u = torch.linspace(-0.5, 0.5, _AVERAGED_AT).to(series.z)
        seen = series.last - series.first
        values = form.curve(
            series.first + seen * (u + 0.5), **{k: v[..., None] for k, v in draws.items()}
        )
        _, slope, bend = (values @ torch.linalg.vander(u, N=3).pinverse().T).unbind(-1)
        means = {"slope": slope / seen[..., 0], "acceleration": 2 * bend / seen[..., 0].square()}
        reported |= {name: means[name] for name in form.averages}
    return summarise(reported)

"""Summaries of the laws on a table. A concept's are ``[number][sequence]``."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from clap_pyro.analysis.table_laws import Family, TableLaws, untrained_form
from clap_pyro.concepts import Concepts
from clap_pyro.errors import warn
from clap_pyro.laws import Forces, Points
from clap_pyro.laws.base import mistake
from clap_pyro.laws.ode import Circular, ODELaw
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.readable import Auto
from clap_pyro.laws.readable.any_form import AnyForm, Polynomial
from clap_pyro.laws.readable.constants import DRAWS, about, intervals, summarise
from clap_pyro.laws.readable.mixture import FormMixture
from clap_pyro.laws.readable.series import Series
from clap_pyro.laws.readable.summary import (
    NO_FORM,
    Summary,
    misfit_doubt,
    read,
    read_tuned,
    shares_left,
)
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.laws.values import centre
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.windows import chunks

Summaries = list[list[Summary]]

_FEW_SEQUENCES = 5
_FEW_NOTE = "With so few sequences, these intervals may be too narrow. law_posterior samples them."
_MOST_NUMBERS = 32
"""A site of more is a function, and no constant to read."""
_PLUG_INS_TOLERANCE = 0.08
_MOST_SCATTER = 10.0
"""In deviations. Values that jump about by more are not constant, though no curve joins them."""


def under_untrained_law(one: Concepts, family: Family, seed: int) -> Summaries:
    """Read one concept, a number at a time. Its result does not depend on any other concept."""
    found = []
    for dim in range(one.values.shape[-1]):
        number = one.replace(values=one.values[..., dim], deviations=one.deviations[..., dim])
        with private_randomness(torch.device("cpu"), seed):
            found.append(_read_number(number, family))
    return found


def under_own_laws(laws: TableLaws, seed: int, is_asked: bool = False) -> dict[int, Summaries]:
    """The concepts whose laws have named constants. ``auto`` is left to be tuned afresh,
    and so are places under forces, whose constants are all shared.

    :param is_asked: the user named these laws for this reading, so none is passed over.
    """
    found: dict[int, Summaries] = {}
    count, length, _, size = laws.table.values.shape
    for group in laws.groups:
        law = group.function
        if is_asked and law.whole_concepts:
            raise mistake(law, "a law of whole concepts cannot be read. Use law_posterior")
        skipped = isinstance(law, Auto | Forces) or law.whole_concepts or law.pooled
        if skipped or not isinstance(group, ProgramGroup):
            continue
        rows: list[list[Summary]] = []
        with private_randomness(laws.x.device, seed):
            for part in _chunks(group, count, length):
                points = laws.points(group, part)
                if isinstance(law, FormMixture):
                    rows += read([(law, 1.0)], group.own_points(points))
                else:
                    rows += _read_program(group, points)
        has_constants = any(summary.constants for row in rows for summary in row)
        if has_constants or is_asked or isinstance(group, SharedGroup):
            numbers = [list(summaries) for summaries in zip(*rows, strict=True)]
            found |= {a: numbers[i * size : (i + 1) * size] for i, a in enumerate(group.concepts)}
    return found


def _chunks(group: ProgramGroup, count: int, length: int) -> Any:
    return chunks(count, length * max(length // 8, 1) if group.structure.is_process else length)


def _read_number(number: Concepts, family: Family) -> list[Summary]:
    values, deviations = number.values[:, :, 0, 0], number.deviations[:, :, 0, 0]
    if family in ("auto", Polynomial) and number.concepts[0].still:
        return list(map(level_of, values, deviations))
    found, rows = [NO_FORM] * len(number), np.flatnonzero(number.present.any((1, 2)))
    if not len(rows):
        return found
    # The priors suit the stretch in which the concept is present, however long the table is.
    number = number.replace(observed=number.present[..., 0])[rows]
    if readable := untrained_form(number, AnyForm if family == "auto" else family):
        (law, points, origins), period = readable, number.concepts[0].period
        erratic = [_jumps_about(values[row], deviations[row], period) for row in rows]
        summaries = [
            replace(own, curve=own.curve and replace(own.curve, origin=origin))
            for own, origin in zip(
                read_tuned(law, points, torch.tensor(erratic)), origins, strict=True
            )
        ]
    else:
        laws = TableLaws.untrained(number, family)
        (group,) = laws.groups
        assert isinstance(group, ProgramGroup)
        parts = (laws.points(group, part) for part in _chunks(group, *values[rows].shape))
        summaries = [row[0] for points in parts for row in _read_program(group, points)]
    for row, summary in zip(rows, summaries, strict=True):
        found[row] = summary
    return found


def _jumps_about(values: np.ndarray, deviations: np.ndarray, period: float) -> bool:
    known = deviations > 0
    steps = np.abs(np.diff(values[known]))
    steps = np.minimum(steps % period, -steps % period) if period else steps
    return bool(steps.size and np.median(steps) > _MOST_SCATTER * np.median(deviations[known]))


def level_of(values: np.ndarray, deviations: np.ndarray) -> Summary:
    """The weighted mean of a concept that is known to be still, and no surer than its scatter."""
    present = np.isfinite(values)
    if not present.any():
        return NO_FORM
    values, variances = values[present], deviations[present] ** 2
    unknown = ~(variances > 0)
    is_known = not unknown.any()
    if not is_known:  # Those values' own scatter stands for their deviation.
        variances[unknown] = values[unknown].var() or values.var() or 1.0
    weights = 1 / variances
    level = float(np.average(values, weights=weights))
    scatter = (weights * (values - level) ** 2).sum() / max(len(values) - 1, 1)
    ends = about(level, (max(scatter, is_known) / weights.sum()) ** 0.5)
    return Summary("constant", 1.0, {"level": ends}, f"z = {level:.4g}")


def shared_laws(laws: TableLaws, seed: int) -> list[dict[str, Any]]:
    """The constants that all sequences share: an entry for each joint law, or for each concept."""
    found = []
    for group in laws.groups:
        if isinstance(group, SharedGroup):
            with private_randomness(laws.x.device, seed):
                draws = {k: v[:, 0, 0] for k, v in group.shared_draw(DRAWS).items() if v.dim() > 3}
            summary = summarise(
                {k: v for name, d in draws.items() for k, v in _numbers(name, d, 2)}
            )
            width = group.plate_size // len(group.concepts)
            for k in range(group.plate_size):
                concepts = list(group.concepts) if group.is_joint else [group.concepts[k // width]]
                form, constants = type(group.function).__name__, intervals(summary, k)
                note = _FEW_NOTE * bool(group.shared.sequences < _FEW_SEQUENCES)
                for entry in _by_form(group.function, form, constants):
                    caveats = f"{entry.get('note', '')} {note}".strip()
                    found.append(entry | {"concepts": concepts, "note": caveats})
    return found


def _by_form(law: Any, name: str, constants: dict[str, Any]) -> list[dict[str, Any]]:
    """A site called ``form/constant`` goes under that form, and any other under ``name``."""
    forms: dict[str, dict[str, Any]] = {}
    for site, ends in constants.items():
        form, _, constant = site.rpartition("/")
        forms.setdefault(form or name, {})[constant] = ends
    about = law.about if isinstance(law, Forces) else lambda form: {}
    return [{"form": form, "constants": own} | about(form) for form, own in forms.items()]


def _read_program(group: ProgramGroup, points: Points) -> list[list[Summary]]:
    """Any program's constants are those of its sites that a sequence has one value of."""
    own = group.own_points(points)
    batch, _, numbers = own.mask.shape
    no_targets = points.map(lambda value: value[:, :1])

    with poutine.block(), pyro.plate("batch", batch, dim=-3):
        with pyro.plate("draws", DRAWS, dim=-4), group.plate():
            drawn = group.posterior(group.own_points(group.for_inference(points, no_targets)))
        # A process is dear to build, and one draw of its kernel gives much the same curve.
        some = {k: v[:1] if group.structure.is_process else v for k, v in drawn.items()}
        fn = group.given(points, no_targets, some, group.plate()).values.fn
    constants: dict[str, Tensor] = {}
    for name, rank in group.structure.event_dims.items():
        if name not in group.structure.in_plates:
            value, is_each = drawn[name], name in group.structure.per_concept
            event = () if is_each else value.shape[value.dim() - rank :]
            value = (value.squeeze(-2) if is_each else value).double()
            constants |= _numbers(name, value.expand(DRAWS, batch, 1, numbers, *event)[:, :, 0], 3)
    summary = summarise(constants)
    curve = centre(fn).double().reshape(-1, *fn.batch_shape[-3:]).mean(0)[:, :-1]
    if isinstance(group.function, ODELaw):
        _check_step(group, drawn, own)
        curve = Circular.of(own.z[..., 0], curve, group.function.periods).nearest(curve)
    series = Series.of(own.x.transpose(1, 2), own.z[..., 0].mT, own.mask.mT)
    misses = series.z - curve.mT.take_along_dim(series.order, -1)
    left = torch.cat(shares_left(series, misses, own.mask.new_zeros(numbers)), -1)

    real = series.mask.expand_as(series.z)

    def summary_at(*at: int) -> Summary:
        (unexplained, misfit), name = left[at].tolist(), type(group.function).__name__
        doubt = misfit_doubt(misfit, _PLUG_INS_TOLERANCE)
        found = Summary(name, 1.0, intervals(summary, *at), "", unexplained, misfit, doubt=doubt)
        return replace(found, fitted=(series.z - misses)[at][real[at]].tolist())

    return [[summary_at(s, a) for a in range(numbers)] for s in range(batch)]


def _numbers(name: str, draws: Tensor, rank: int) -> Iterator[tuple[str, Tensor]]:
    """A site's draws, a number at a time. Those of a vector are ``name[0]`` and so on."""
    event = draws.shape[rank:]
    for index in np.ndindex(event) if event.numel() <= _MOST_NUMBERS else ():
        yield name + (str(list(index)) if index else ""), draws[..., *index]


def _check_step(group: ProgramGroup, drawn: dict[str, Tensor], points: Points) -> None:
    """Warn where halving an integrator's step moves a drawn path beyond its noise."""
    finer: Any = copy.deepcopy(group)
    law, first = finer.function, {name: value[0] for name, value in drawn.items()}
    step, law.step = law.step, law.step / 2
    paths = [each.under(first, points.x) for each in (group, finer)]
    if (points.mask & ((paths[0].mean - paths[1].mean).abs() > paths[0].stddev)).any():
        warn(
            f"The law {type(law).__name__}: its step of {step:.3g} is too long, since halving it "
            "moves a path by more than the noise. Set a shorter `step`."
        )

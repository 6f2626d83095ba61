"""How surprising each frame is, given the others: when a law broke, and which."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d

from clap_pyro.analysis.table_laws import Family, Source, TableLaws
from clap_pyro.concepts import Concepts
from clap_pyro.data.episodes import ranks
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.trained import Data
from clap_pyro.runtime.windows import chunks

_FOLDS = 16
_ROUNDS, _REACH, _MOST_ASIDE = 3, 12, 0.25
_SUSPECT, _OUTLIER = 1.7, 4.0  # in deviations

Moments = Callable[[np.ndarray], np.ndarray]
"""From a mask to those frames' misses and variances, ``(sequence, frame, concept, dim, 2)``."""


@torch.no_grad()
def surprise(
    model: Source, data: Data | Concepts | None = None, *, seed: int = 0, law: Family | None = None
) -> dict[str, np.ndarray]:
    """Each frame's negative log density given the others; NaN where it is not observed.

    Returns ``by_concept``, ``(S, N, A)``, which is NaN for an absent concept, and its sum over the
    others, ``surprise``. The density is the Gaussian with the mean and variance that the concept's
    law predicts, widened by the value's own deviation. Outliers are scored, but are left out of the
    frames that predict the rest. ``model``, ``data`` and ``law`` are as for :func:`read_laws`.
    """
    laws = TableLaws.of(model, data, law)
    table = laws.table
    by_concept = np.full(table.present.shape, np.nan, np.float32)
    with private_randomness(laws.x.device, seed):
        for group in laws.groups:
            seen = np.asarray(table.present[..., group.concepts].any(-1))
            order, given = ranks(seen, table.inputs[..., 0]), partial(_from_draws, laws, group)
            if hasattr(group.function, "leave_one_out"):
                each_left_out = partial(_in_closed_form, laws, group)
            else:
                each_left_out = partial(_in_folds, given, order)
            miss, variance = np.moveaxis(_robustly(each_left_out, given, seen, order), -1, 0)
            nats = (miss**2 / variance + np.log(math.tau * variance)).sum(-1) / 2
            by_concept[..., group.concepts] = nats
    total = np.where(table.observed, np.nansum(by_concept, -1), np.float32("nan"))
    return {"surprise": total, "by_concept": by_concept}


def _robustly(
    each_left_out: Moments, given: Callable[..., np.ndarray], seen: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Set the worst frames aside, a few at a time, and readmit those that the rest predict.

    An outlier makes its neighbours look wrong too, and a second outlier look right.
    """

    def squares(found: np.ndarray) -> np.ndarray:
        return np.nan_to_num(found[..., 0] ** 2 / found[..., 1]).reshape(*seen.shape, -1)

    found = latest = each_left_out(seen)
    kept = seen.copy()
    for remaining in reversed(range(_ROUNDS)):
        excess = (squares(latest) - _SUSPECT**2).clip(0).sum(-1)
        in_order = maximum_filter1d(np.take_along_axis(excess, order.argsort(1), 1), 2 * _REACH + 1)
        worst = (excess > 0) & (excess >= np.take_along_axis(in_order, order, 1))
        worst &= ((seen & ~kept).sum(1) + 1 <= _MOST_ASIDE * seen.sum(1))[:, None]
        kept &= ~worst
        if remaining:
            latest = each_left_out(kept & worst.any(1, keepdims=True))
    aside = given(kept, seen & ~kept)
    outliers = squares(aside).max(-1) > _OUTLIER**2
    rest = seen & ~outliers & outliers.any(1, keepdims=True)
    found[outliers], found[rest] = aside[outliers], each_left_out(rest)[rest]
    return found


def _in_folds(given: Callable[..., np.ndarray], order: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Every sixteenth frame is hidden at once, so the cost is linear in the frames."""
    found = given(known, np.zeros_like(known))
    for fold in np.unique(order[known] % _FOLDS):
        hidden = known & (order % _FOLDS == fold)
        found[hidden] = given(known & ~hidden, hidden)[hidden]
    return found


def _in_closed_form(laws: TableLaws, group: LawGroup, known: np.ndarray) -> np.ndarray:
    assert isinstance(group, ProgramGroup)
    values = laws.table.values[:, :, group.concepts]
    found, needed = np.full((*values.shape, 2), np.nan), np.flatnonzero(known.any(1))
    for part in chunks(len(needed), known.shape[1]):
        rows = needed[part]
        points = group.own_points(laws.points(group, rows, known[rows]))
        both = torch.stack(group.call("leave_one_out", points, **group.constants(points.z)), -1)
        found[rows] = both.unflatten(2, found.shape[2:4]).cpu().numpy()
    found[~known[..., None, None] | np.isnan(values)] = np.nan
    return found


def _from_draws(
    laws: TableLaws, group: LawGroup, known: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    table = laws.table.select(*group.concepts)
    mean, variance = laws.predicted(group, known, wanted)
    periods = np.array([[concept.period] for concept in table.concepts])
    miss = table.values - mean
    miss -= periods * (miss / np.where(periods > 0, periods, np.inf)).round()
    own = np.nan_to_num(table.deviations**2 - group.function.spec.sigma_z**2).clip(0)
    return np.stack([miss, variance + own], -1)

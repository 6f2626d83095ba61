"""How surprising each frame is, given the others: when a law broke, and which."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyro
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

from clap_pyro.analysis.concepts import clap_of
from clap_pyro.analysis.own_laws import all_points
from clap_pyro.data.episodes import ranks
from clap_pyro.laws import Points
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.values import side_by_side
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.runtime.windows import Picked, chunks, windows

_FOLDS = 16
_LAW_DRAWS, _VALUE_DRAWS = 12, 16
_ROUNDS, _REACH, _MOST_ASIDE = 3, 12, 0.25
_SUSPECT, _OUTLIER = 1.7, 4.0  # in deviations

Moments = Callable[[np.ndarray], np.ndarray]
"""From a mask to those frames' misses and variances, ``(sequence, frame, concept, dim, 2)``."""


@torch.no_grad()
def surprise(model: TrainedModel, data: Data, *, seed: int = 0) -> dict[str, np.ndarray]:
    """Each frame's negative log density given the others; NaN where it is not observed.

    Returns ``by_concept``, ``(S, N, A)``, and its sum, ``surprise``. The density is the Gaussian
    with the mean and variance that the concept's law predicts. Outliers are scored, but are left
    out of the frames that predict the rest.
    """
    network, feed = clap_of(model), model.feed(data)
    codes, seen = feed.encode(model.network), feed.data.observed
    order = ranks(seen, feed.inputs[..., 0])
    by_concept = np.full(codes.shape[:3], np.nan, np.float32)
    with private_randomness(model.device, seed):
        for group in network.law_groups():
            given = partial(_from_draws, group, feed, codes)
            if hasattr(group.function, "leave_one_out"):
                each_left_out = partial(_in_closed_form, group, feed, codes)
            else:
                each_left_out = partial(_in_folds, given, order)
            miss, variance = np.moveaxis(_robustly(each_left_out, given, seen, order), -1, 0)
            nats = (miss**2 / variance + np.log(math.tau * variance)).sum(-1) / 2
            by_concept[..., group.concepts] = nats
    return {"surprise": by_concept.sum(-1), "by_concept": by_concept}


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


def _blank(group: LawGroup, codes: Tensor) -> np.ndarray:
    return np.full((*codes.shape[:2], len(group.concepts), codes.shape[-1], 2), np.nan)


def _in_closed_form(group: LawGroup, feed: Feed, codes: Tensor, known: np.ndarray) -> np.ndarray:
    assert isinstance(group, ProgramGroup)
    found, needed = _blank(group, codes), np.flatnonzero(known.any(1))
    for part in chunks(len(needed), known.shape[1]):
        rows = needed[part]
        mask = torch.from_numpy(known[rows]).to(codes.device).unsqueeze(-1)
        points = group.own_points(replace(all_points(feed, codes, rows), mask=mask))
        both = torch.stack(group.call("leave_one_out", points), -1)
        found[rows] = both.unflatten(2, found.shape[2:4]).cpu().numpy()
    found[~known] = np.nan
    return found


def _from_draws(
    group: LawGroup, feed: Feed, codes: Tensor, known: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """The ``wanted`` frames' moments, from draws of the law given the ``known`` ones."""
    found, law, whole = _blank(group, codes), group.function, all_points(feed, codes)
    x = whole.x[:, :, 0].cpu().numpy()
    turns = 2 * codes.new_tensor(law.spec.angles or [False]).unsqueeze(-1)
    in_order = torch.arange(len(group.concepts), device=codes.device)

    def points(picked: Picked) -> Points:
        mask = torch.from_numpy(picked.mask).to(codes.device).unsqueeze(-1)
        return Points(whole.x[picked.padded], whole.z[picked.padded], mask)

    for (seen,), target in windows([(x, known)], (x, wanted), law.context_points):
        context, asked = points(seen), points(target)
        with pyro.plate("draws", _LAW_DRAWS, dim=-4), pyro.plate("batch", len(seen.rows), dim=-3):
            latent = group.model(context, asked, None)
        values = side_by_side([group.predict(latent, context, asked.x[..., 0, :])], in_order)
        values = values.expand((_LAW_DRAWS, *values.batch_shape[-3:]))
        miss = asked.z[:, :, group.columns] - values.mean.mean(0)
        miss = miss - turns * (miss / turns.clamp(min=1)).round()
        variance = values.sample((_VALUE_DRAWS,)).var((0, 1)).clamp(min=1e-12)
        found[target.packed] = torch.stack([miss, variance], -1).cpu().numpy()[target.mask]
    return found

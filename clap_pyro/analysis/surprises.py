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
from clap_pyro.analysis.outputs import save_arrays
from clap_pyro.analysis.own_laws import all_points
from clap_pyro.data.episodes import ranks
from clap_pyro.files import PathLike, check_output
from clap_pyro.laws import Points
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.values import side_by_side
from clap_pyro.runtime.abilities import CONTEXT_POINTS
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.runtime.windows import Picked, chunks, windows

_FOLDS = 16
_LAW_DRAWS, _VALUE_DRAWS = 12, 16
_ROUNDS, _OUTLIER, _REACH = 3, 3.0, 12

Moments = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From masks of the known and the wanted frames to each wanted one's miss and variance, as the
other known frames predict it: ``(sequence, frame, concept, dim, 2)``."""


@torch.no_grad()
def surprise(model: TrainedModel, data: Data, *, seed: int = 0) -> dict[str, np.ndarray]:
    """Each frame's negative log density given the others; NaN where it is not observed.

    Returns ``by_concept``, ``(S, N, A)``, and its sum, ``surprise``. The density is the Gaussian
    with the mean and variance that the concept's law predicts. Outliers are scored, but are left
    out of the frames that predict the rest.
    """
    network, feed = clap_of(model), model.feed(data)
    codes, seen = feed.encode(network), feed.data.observed
    order = ranks(seen, feed.inputs[..., 0])
    by_concept = np.full(codes.shape[:3], np.nan, np.float32)
    with private_randomness(model.device, seed):
        for group in network.law_groups():
            exact = hasattr(group.function, "leave_one_out")
            moments = partial(_in_closed_form if exact else _from_draws, group, feed, codes)
            miss, variance = np.moveaxis(_robustly(moments, seen, order), -1, 0)
            nats = (miss**2 / variance + np.log(math.tau * variance)).sum(-1) / 2
            by_concept[..., group.concepts] = nats
    return {"surprise": by_concept.sum(-1), "by_concept": by_concept}


def save_surprise(model: TrainedModel, data: Data, out: PathLike, *, seed: int = 0) -> None:
    """Write :func:`surprise` as an ``.npz``."""
    out = check_output(out, (".npz",), [data])
    save_arrays(out, **surprise(model, data, seed=seed))


def _robustly(moments: Moments, seen: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Set the worst frames aside, a few at a time, and then score them given the rest.

    An outlier makes its neighbours look wrong too. One that was set aside for that is cleared.
    """
    found, clean, suspects = moments(seen, seen), seen.copy(), []

    def score(known: np.ndarray, wanted: np.ndarray) -> None:
        found[wanted] = moments(known, wanted)[wanted]

    for _ in range(_ROUNDS):
        squares = np.nan_to_num(found[..., 0] ** 2 / found[..., 1]).reshape(*seen.shape, -1)
        excess = (squares - _OUTLIER**2).clip(0).sum(-1) * clean
        in_order = np.zeros_like(excess)
        in_order[np.nonzero(seen)[0], order[seen]] = excess[seen]
        nearby = np.take_along_axis(maximum_filter1d(in_order, 2 * _REACH + 1), order * seen, 1)
        worst = (
            (excess > 0)
            & (excess >= nearby)
            & (clean.sum(1, keepdims=True) > 0.8 * seen.sum(1, keepdims=True))
        )
        if not worst.any():
            break
        suspects.append(worst)
        clean &= ~worst
        score(clean, clean & worst.any(1, keepdims=True))
    for i, worst in enumerate(suspects[:-1], 1):
        score(clean | worst, worst & suspects[i].any(1, keepdims=True))
    return found


def _blank(group: LawGroup, codes: Tensor) -> np.ndarray:
    return np.full((*codes.shape[:2], len(group.concepts), codes.shape[-1], 2), np.nan)


def _in_closed_form(
    group: LawGroup, feed: Feed, codes: Tensor, known: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    assert isinstance(group, ProgramGroup)
    found, needed = _blank(group, codes), np.flatnonzero(wanted.any(1))
    for part in chunks(len(needed), known.shape[1]):
        rows = needed[part]
        mask = torch.from_numpy(known[rows]).to(codes.device).unsqueeze(-1)
        points = group.own_points(replace(all_points(feed, codes, rows), mask=mask))
        both = torch.stack(group.call("leave_one_out", points), -1)
        found[rows] = both.unflatten(2, found.shape[2:4]).cpu().numpy()
    found[~wanted] = np.nan
    return found


def _from_draws(
    group: LawGroup, feed: Feed, codes: Tensor, known: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Every sixteenth frame is hidden at once, so the cost is linear in the frames."""
    found, spec = _blank(group, codes), group.function.spec
    x, whole = feed.domain.scaling.features(feed.inputs), all_points(feed, codes)
    most = getattr(group.function, "context_points", CONTEXT_POINTS)
    turns = 2 * codes.new_tensor(spec.angles or [False]).unsqueeze(-1)
    folds = ranks(wanted, feed.inputs[..., 0]) % _FOLDS
    in_order = torch.arange(len(group.concepts), device=codes.device)

    def points(picked: Picked) -> Points:
        mask = torch.from_numpy(picked.mask).to(codes.device).unsqueeze(-1)
        return Points(whole.x[picked.padded], whole.z[picked.padded], mask)

    for fold in np.unique(folds[wanted]):
        hidden = wanted & (folds == fold)
        for (seen,), target in windows([(x, known & ~hidden)], (x, hidden), most):
            context, asked = points(seen), points(target)
            with (
                pyro.plate("draws", _LAW_DRAWS, dim=-4),
                pyro.plate("batch", len(seen.rows), dim=-3),
            ):
                latent = group.model("law", context, asked, None)
            values = side_by_side([group.predict(latent, context, asked.x[..., 0, :])], in_order)
            values = values.expand((_LAW_DRAWS, *values.batch_shape[-3:]))
            miss = asked.z[:, :, group.columns] - values.mean.mean(0)
            miss = miss - turns * (miss / turns.clamp(min=1)).round()
            variance = values.sample((_VALUE_DRAWS,)).var((0, 1)).clamp(min=1e-12)
            found[target.packed] = torch.stack([miss, variance], -1).cpu().numpy()[target.mask]
    return found

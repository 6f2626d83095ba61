"""Scoring frames that training never saw, from a few random others: the COIL-20 protocol."""

from collections.abc import Iterable

import numpy as np
import torch

from clap_pyro.analysis.evaluation import default_data
from clap_pyro.data.episodes import choose
from clap_pyro.errors import InputError
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.runtime.windows import chunks
from clap_pyro.scores import mean_image, nearest_frame, sse


@torch.no_grad()
def evaluate_held_out(
    model: TrainedModel,
    data: Data | None,
    hide: Iterable[int],
    context: int | None = None,
    *,
    repeats: int = 10,
    seed: int = 0,
) -> dict[str, float]:
    """The squared error a frame on the frames ``hide``, given ``context`` random other frames.

    The keys are ``mean`` (the model's mean prediction), ``mean_image``, ``nearest_frame`` and,
    with one input, ``linear_blend`` of the context frames on either side.
    """
    sequences = default_data(model, data)
    others = sequences.hide(hide).observed
    target = sequences.observed & ~others
    if not target.any():
        raise InputError("--hide names no observed frame, so there is nothing to score.")
    if repeats < 1 or (context is not None and context < 1):
        raise InputError("--context and --repeats must be at least 1.")
    feed, rng = model.feed(sequences), np.random.default_rng(seed)
    rounds = []
    for _ in range(repeats if context else 1):
        seen = choose(others, context, rng) if context else others
        errors = {
            "mean": feed.error(model.network, seen, target),
            "mean_image": feed.error(mean_image(model.network.mean_image), seen, target),
            "nearest_frame": feed.error(nearest_frame, seen, target),
        }
        if feed.inputs.shape[-1] == 1:
            errors["linear_blend"] = _blend_error(feed, seen, target) / target.sum()
        rounds.append(errors)
    return {name: float(np.mean([r[name] for r in rounds])) for name in rounds[0]}


def _blend_error(feed: Feed, context: np.ndarray, target: np.ndarray) -> float:
    period, total = feed.domain.scaling.period[0] or None, 0.0
    for row in np.flatnonzero(target.any(1)):
        seen, wanted = np.flatnonzero(context[row]), np.flatnonzero(target[row])
        x = feed.inputs[row, :, 0]
        x = x % period if period else x
        seen = seen[x[seen].argsort()]
        knots = x[seen]
        if period:  # The last frame comes round again before the first, and the first after it.
            seen = np.r_[seen[-1], seen, seen[0]]
            knots = np.r_[knots[-1] - period, knots, knots[0] + period]
        for part in chunks(len(wanted), shape=feed.domain.shape):
            share, left = np.modf(np.interp(x[wanted[part]], knots, np.arange(len(seen))))
            ends = seen[left.astype(int)], seen[np.ceil(left + share).astype(int)]
            first, second, truth = (
                feed.frames(np.full_like(frames, row), frames) / 255
                for frames in (*ends, wanted[part])
            )
            blend = first.lerp(second, torch.from_numpy(share).to(first).view(-1, 1, 1, 1))
            total += sse(blend, truth).sum().item()
    return total

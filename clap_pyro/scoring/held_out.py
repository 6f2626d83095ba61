"""Scoring frames that training never saw, from a few random others: the COIL-20 protocol."""

from collections.abc import Iterable

import numpy as np
import torch

from clap_pyro.data.episodes import choose
from clap_pyro.errors import InputError
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scores import mean_image, nearest_frame, sse
from clap_pyro.scoring.blending import blends
from clap_pyro.scoring.evaluation import default_data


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
    return sum(sse(y, feed.frames(*at)).sum().item() for at, y in blends(feed, context, target))

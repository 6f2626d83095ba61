"""The score of a recipe on a world whose looks and moving factors are known."""

from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import (
    angle_concepts,
    guessed_concepts,
    place_concepts,
    still_concepts,
)
from clap_pyro.analysis.correlation import own_concepts, tracking
from clap_pyro.data import WORLDS, Sequences, World
from clap_pyro.data.generators.worlds.canvas import SIDE
from clap_pyro.errors import InputError
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.domain import beyond_the_range
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scoring.edit_scores import EditScorer, rendered
from clap_pyro.scoring.look_alikes import identities, matched
from clap_pyro.scoring.prediction_scores import PredictionScorer

_HIDDEN = {"gap": [6, 7, 8], "forecast": [12, 13, 14, 15]}


def world_of(data: Sequences, world: World | None = None) -> World | None:
    """The built-in world that made ``data``, or the given one, if the data can be scored on it."""
    world = world or WORLDS.get(str(data.source))
    is_whole = len(data) > 1 and data.shape[1] == 16 and data.observed.all()
    return world if world and is_whole and data.factor_names == world.info.factor_names else None


@torch.no_grad()
def score_world(
    model: TrainedModel,
    world: str | World | None = None,
    data: Data | None = None,
    *,
    controls: bool = False,
) -> dict[str, Any]:
    """Score predictions, concepts and swaps. The truth is always drawn without camera noise.

    ``gap`` and ``forecast`` are the errors on frames 6 to 8 and 12 to 15, given the rest, over the
    mean image's; ``gap_blend`` and ``forecast_blend`` are a blend's of the neighbouring frames.
    ``gap_own`` and ``forecast_own`` are over the error of each sequence's own mean shown frame,
    as are ``gap_pixels`` and ``forecast_pixels``, those of a Gaussian process through each pixel.
    ``factors`` gives each moving factor a concept of its own, and ``correlation`` is the worst.
    A factor of one of the world's ``things`` counts only where that is at least half visible.
    Look-alikes are matched to the model's places in each sequence, and ``identities`` is the share
    of sequences in which none is mixed up with another.
    ``swap`` is the error of giving each sequence the next one's still concepts, over no edit's.

    :param world: by default, the one that the model was trained on.
    :param data: sequences of that world; by default, its test split.
    :param controls: add ``hidden_swap``: the same with every second frame hidden, for the
        ``model``, for it ``untrained``, and with ``no_law``.
    """
    known = world if isinstance(world, World) else WORLDS.get(str(world or model.domain.source))
    if known is None:
        raise InputError(f"Name the world to score on: a World, or one of {', '.join(WORLDS)}.")
    sequences = model.prepare(known.sequences("test") if data is None else data)
    if sequences.factors is None or not world_of(sequences, known):
        raise InputError(f"Give two or more whole sequences of {known.name}, with their factors.")
    truth = rendered(model, known.info, sequences.factors)
    scorer = PredictionScorer(model, sequences)
    predictors = ["mean", "mean_image", "linear_blend", "pixel_process"]
    scores: dict[str, Any] = {}
    with beyond_the_range():
        # Times are random, so a test's first or last may fall just outside those of training.
        for name, hidden in _HIDDEN.items():
            context = sequences.hide(hidden).observed
            errors = scorer.errors(predictors, context, ~context, truth=truth)
            scores[name] = errors["mean"] / errors["mean_image"]
            scores[f"{name}_blend"] = errors["linear_blend"] / errors["mean_image"]
            own = _own_mean_error(sequences, truth, hidden)
            scores[f"{name}_own"] = errors["mean"] / (own or np.nan)
            scores[f"{name}_pixels"] = errors["pixel_process"] / (own or np.nan)
        if isinstance(model.network, HasLaws):
            scores |= _correlations(model, known, sequences)
            scores |= _swaps(model, known, sequences, truth, controls)
    return scores


def _own_mean_error(data: Sequences, truth: np.ndarray, hidden: list[int]) -> float:
    """The error a hidden frame of answering with the mean of the sequence's other frames."""
    errors = [
        np.square((np.delete(frames, hidden, 0).mean(0) - true[hidden]) / 255).sum()
        for frames, true in zip(data.to_array(), truth, strict=True)
    ]
    return float(np.mean(errors)) / len(hidden)


def _correlations(model: TrainedModel, world: World, data: Sequences) -> dict[str, Any]:
    assert data.factors is not None
    codes, angles = guessed_concepts(model, data), angle_concepts(model)
    factors = dict(zip(data.factor_names, np.moveaxis(data.factors, -1, 0), strict=True))
    seen, periods = world.visible(data.factors) >= 0.5, world.info.periods
    counted = dict.fromkeys(world.moving, data.observed) | {
        name: seen[..., k] for k, thing in enumerate(world.things) for name in thing
    }
    # A few sequences may never show some thing, which no model is to be blamed for.
    names = [name for name, frames in counted.items() if frames.sum() > 1]

    def follows(concept: np.ndarray, name: str, is_angle: bool = False) -> float:
        frames = counted[name]
        return tracking(concept[frames], factors[name][frames], periods.get(name), is_angle)

    concepts = list(enumerate(np.moveaxis(codes, 2, 0)))
    table = np.array([[follows(z, name, a in angles) for a, z in concepts] for name in names])
    own = own_concepts(table) if names else {}
    matches: dict[str, Any] = {
        name: {"concept": own.get(k), "correlation": float(table[k, own[k]]) if k in own else 0.0}
        for k, name in enumerate(names)
    }
    scores: dict[str, Any] = {}
    if world.alike:
        found = codes[:, :, np.array(place_concepts(model), int).reshape(-1, 2), 0]
        pixels = np.stack([np.stack([factors[x], factors[y]], -1) for x, y, *_ in world.things], 2)
        true = 2 * pixels / SIDE - 1
        scores["identities"] = identities(found, true, seen)
        if found.size:
            places = matched(found, true, seen)
            # Its concept differs from one sequence to the next, so none is named.
            matches |= {
                name: {"concept": None, "correlation": follows(places[:, :, k, [axis]], name)}
                for k, thing in enumerate(world.things)
                for axis, name in enumerate(thing[:2])
                if name in names
            }
    worst = min((match["correlation"] for match in matches.values()), default=np.nan)
    return {"correlation": worst, "factors": matches, **scores}


def _swaps(
    model: TrainedModel, world: World, data: Sequences, unedited: np.ndarray, controls: bool
) -> dict[str, Any]:
    assert data.factors is not None
    scorer = EditScorer(model, data, unedited)
    still = np.flatnonzero(still_concepts(model, data)).tolist()
    looks = [name for name, look in world.looks.items() if look.swappable]
    truth = rendered(model, world.info, scorer.swapped(data.factors, looks))
    scores: dict[str, Any] = {"swap": _over_no_edit(scorer.errors(still, truth))["model"]}
    if controls:
        scores["hidden_swap"] = _over_no_edit(scorer.hidden_errors(still, truth))
    return scores


def _over_no_edit(errors: dict[str, float]) -> dict[str, float]:
    unit = errors["no_edit"] or np.nan
    return {name: error / unit for name, error in errors.items() if name != "no_edit"}

"""The paper's evaluation, on random frames, and its variant on frames that training never saw."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data import BUILTIN_NAMES, Sequences, builtin
from clap_pyro.data.episodes import choose
from clap_pyro.errors import InputError
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scoring.calibration import law_scores
from clap_pyro.scoring.factors import factor_scores
from clap_pyro.scoring.prediction_scores import Index, PredictionScorer

_DISTRACTORS = (1, 2, 4, 8, 16)


def default_data(model: TrainedModel, data: Data | None, count: int | None = None) -> Sequences:
    """``data``, or else the test split of the built-in set that the model was trained on."""
    if data is not None:
        return model.prepare(data)
    if model.domain.source not in BUILTIN_NAMES:
        raise InputError(f"{model.path} was not trained on a built-in data set. Give DATA.")
    return model.prepare(builtin(str(model.domain.source), "test", count))


@torch.no_grad()
def evaluate(
    model: TrainedModel,
    data: Data | None = None,
    targets: Iterable[int] | None = None,
    *,
    frames: int | None = None,
    repeats: int = 10,
    concepts: bool = True,
    laws: bool = True,
    seed: int = 0,
) -> dict[str, Any]:
    """Hide k random frames of each sequence and score their prediction, for each k in ``targets``.

    The result's ``"targets"`` maps each k, as text, to SSE-k of the ``mean`` prediction, of a
    ``sampled`` one (with ``sampled_sd`` over the repeats), of the ``mean_image`` and of the
    ``nearest_frame``, and to each one's ``selection_accuracy`` by number of distractors.

    :param frames: first keep only this many random frames of each sequence.
    :param concepts: where the data have factors, also score the concepts and the edits.
    :param laws: also give the hidden concepts' ``log_likelihood``, the ``coverage`` of their 90%
        intervals, the same ``by_concept``, and the ``forecast`` of each sequence's last quarter.
    """
    sequences = default_data(model, data)
    most = min(int(sequences.observed.sum(1).max()), frames or sequences.shape[1])
    counts = list(targets or dict.fromkeys(min(k, most - 1) for k in (2, 4 if most > 9 else 3)))
    for count in counts:
        if not 1 <= count < most:
            raise InputError(
                f"--targets {count}: hide at least 1 frame and leave 1 as context, out of the "
                f"{most} that the longest sequence shows."
            )
    if repeats < 1:
        raise InputError(f"--repeats must be at least 1, not {repeats}.")
    result: dict[str, Any] = {"sequences": len(sequences), "targets": {}}
    scorer = PredictionScorer(model, sequences)
    for count in counts:
        with private_randomness(model.device, seed):
            rng = np.random.default_rng([seed, count])
            result["targets"][str(count)] = _score_targets(scorer, count, frames, repeats, rng)
    if laws:
        shown = sequences.observed
        shown = choose(shown, frames, np.random.default_rng(seed)) if frames else shown
        with private_randomness(model.device, seed):
            result |= law_scores(model.network, scorer.feed, scorer.evidence, shown, seed)
    if concepts and sequences.factors is not None and isinstance(model.network, HasLaws):
        result |= factor_scores(model, sequences, seed)
    return result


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

    This is the COIL-20 protocol. The keys are ``mean`` (the model's mean prediction),
    ``mean_image``, ``nearest_frame`` and, with one input, ``linear_blend`` of the context frames on
    either side.
    """
    sequences = default_data(model, data)
    others = sequences.hide(hide).observed
    target = sequences.observed & ~others
    if not target.any():
        raise InputError("--hide names no observed frame, so there is nothing to score.")
    if repeats < 1 or (context is not None and context < 1):
        raise InputError("--context and --repeats must be at least 1.")
    scorer, rng = PredictionScorer(model, sequences), np.random.default_rng(seed)
    predictors = ["mean", "mean_image", "nearest_frame"]
    if scorer.can_blend:
        predictors.append("linear_blend")
    contexts = [choose(others, context, rng) for _ in range(repeats)] if context else [others]
    rounds = [scorer.errors(predictors, seen, target) for seen in contexts]
    return {name: float(np.mean([errors[name] for errors in rounds])) for name in predictors}


def _score_targets(
    scorer: PredictionScorer, count: int, frames: int | None, repeats: int, rng: np.random.Generator
) -> dict[str, Any]:
    """SSE-k for k = ``count`` over the repeats, and selection accuracy from the first of them."""
    predictors = ["mean", "sampled", "mean_image", "nearest_frame"]
    observed = scorer.data.observed & (scorer.data.observed.sum(1, keepdims=True) > count)
    sequences = int(observed.any(1).sum())
    codes = {name: torch.zeros_like(scorer.codes) for name in predictors}

    def encode(name: str, at: Index, predicted: Tensor) -> None:
        codes[name][at] = scorer.encode(predicted, at[0])

    rounds, accuracy = [], {}
    for repeat in range(repeats):
        shown = choose(observed, frames, rng) if frames else observed
        target = choose(shown, count, rng)
        keep = encode if repeat == 0 else None
        rounds.append(scorer.errors(predictors, shown & ~target, target, on_prediction=keep))
        if repeat == 0:
            at = np.nonzero(target)
            truth = scorer.codes[at].reshape(sequences, -1)
            for name in predictors:
                accuracy[name] = selection_accuracy(codes[name][at].view_as(truth), truth, rng)
    sse_k = {name: [count * errors[name] for errors in rounds] for name in predictors}
    return {
        **{name: float(np.mean(values)) for name, values in sse_k.items()},
        "sampled_sd": float(np.std(sse_k["sampled"], ddof=repeats > 1)),
        "sequences": sequences,
        "selection_accuracy": accuracy,
    }


def selection_accuracy(
    predicted: Tensor,
    truth: Tensor,
    rng: np.random.Generator,
    distractors: Sequence[int] = _DISTRACTORS,
) -> dict[str, float]:
    """How often a sequence's predicted codes are nearest to its true ones, among K others'.

    A tie shares its credit, so a predictor that knows nothing scores 1 / (K + 1).
    """
    count = len(truth)
    predicted, truth = predicted.flatten(1).cpu(), truth.flatten(1).cpu()
    most = min(max(distractors), count - 1)
    others = np.array([rng.choice(count - 1, most, replace=False) for _ in range(count)], int)
    candidates = (np.arange(count)[:, None] + np.pad(others + 1, ((0, 0), (1, 0)))) % count
    distances = (truth[candidates] - predicted.unsqueeze(1)).square().sum(-1)
    accuracy = {}
    for size in (size for size in distractors if size <= most):
        nearest = distances[:, : size + 1] == distances[:, : size + 1].amin(1, keepdim=True)
        accuracy[str(size)] = (nearest[:, 0] / nearest.sum(1)).mean().item()
    return accuracy

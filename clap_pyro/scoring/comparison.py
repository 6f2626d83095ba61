"""Comparing runs' laws on the same hidden frames, a concept at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import clap_of, descriptions
from clap_pyro.errors import InputError
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scoring.calibration import concept_densities, mean_and_error, splits
from clap_pyro.scoring.evaluation import default_data
from clap_pyro.scoring.prediction_scores import PredictionScorer

_SAME = 0.01
"""Concepts are the same if they differ by less than this share of their spread."""


@torch.no_grad()
def compare_laws(
    model: TrainedModel, rivals: Sequence[TrainedModel], data: Data | None = None, *, seed: int = 0
) -> list[dict[str, Any]]:
    """How much better than ``model``'s each rival's laws predict hidden concepts, in nats a frame.

    Each rival's entry has its ``run``, and lists for the ``gaps`` and the ``forecast`` of
    :func:`evaluate`. They hold each concept's ``gain``, and its ``standard_error`` over sequences.
    Densities compare only where two runs give a concept the same values, so others are left out.
    """
    sequences = default_data(model, data)
    hidden = splits(sequences.observed, model.domain.inputs_for(sequences), seed)

    def scorer(run: TrainedModel) -> PredictionScorer:
        clap_of(run)
        return PredictionScorer(run, sequences if data is None else run.prepare(data))

    def densities(of: PredictionScorer) -> list[np.ndarray]:
        given = clap_of(of.model), of.feed, of.evidence
        with private_randomness(of.model.device, seed):
            return [concept_densities(*given, *split)[0] for split in hidden]

    first, others = scorer(model), list(map(scorer, rivals))
    pairs, results = [_same_concepts(first, other) for other in others], []
    own, concepts = densities(first), descriptions(model)
    for other, same in zip(others, pairs, strict=True):
        result: dict[str, Any] = {"run": str(other.model.path), "gaps": [], "forecast": []}
        result["sequences"] = int((~np.isnan(own[0])).any((1, 2)).sum())
        for label, mine, theirs in zip(("gaps", "forecast"), own, densities(other), strict=True):
            for a, b in same.items():
                gain, error = mean_and_error(theirs[..., b] - mine[..., a])
                row = {"concept": a, "name": concepts[a].name, "still": concepts[a].still}
                result[label].append(row | {"gain": gain, "standard_error": error})
        results.append(result)
    return results


def _same_concepts(one: PredictionScorer, other: PredictionScorer) -> dict[int, int]:
    """Those of one name or number, if both runs give them the same values."""
    values = [each.evidence.where_present().cpu().numpy() for each in (one, other)]
    names = [[c.name for c in clap_of(each.model).descriptions] for each in (one, other)]
    pairs = {a: names[1].index(n) if n in names[1] else a for a, n in enumerate(names[0])}
    same = {
        a: b
        for a, b in pairs.items()
        if b < len(names[1]) and _is_same(values[0][:, :, a], values[1][:, :, b])
    }
    if not same:
        raise InputError(
            f"{one.model.path} and {other.model.path} share no concept, so their densities do not "
            "compare. Train one --from the other with --freeze networks."
        )
    return same


def _is_same(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape or not (both := np.isfinite(one + other)).any():
        return False
    return bool(np.quantile(np.abs(one - other)[both], 0.99) <= _SAME * one[both].std())

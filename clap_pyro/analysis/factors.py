"""How the concepts relate to known factors, and how cleanly their laws swap."""

from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.editing import clap_of, parse_laws, render_laws, swap_laws
from clap_pyro.data import BUILTIN_NAMES, GeneratorInfo, Sequences, generator_info
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scores import sse

_MOST_SEQUENCES = 500
_LEAST_SEQUENCES = 4
UNUSED_BELOW = 0.01


@torch.no_grad()
def concept_usage(model: TrainedModel, data: Data) -> list[float]:
    """How much the picture changes when one concept is shuffled among frames, as a share of the
    change when all are. A concept below 0.01 is unused."""
    network, sequences = clap_of(model), model.prepare(data)[:_MOST_SEQUENCES]
    codes = model.encode(sequences)[sequences.observed]
    own, other = (
        torch.from_numpy(codes[rows]).to(model.device)
        for rows in np.random.default_rng(0).integers(len(codes), size=(2, 256))
    )
    frames = network.decode(own)

    def change(concepts: slice) -> float:
        mixed = own.clone()
        mixed[:, concepts] = other[:, concepts]
        return sse(network.decode(mixed), frames).mean().item()

    total = change(slice(None)) or 1.0
    return [change(slice(a, a + 1)) / total for a in range(network.concepts)]


def factor_scores(model: TrainedModel, data: Sequences, seed: int = 0) -> dict[str, Any]:
    """``factors``, ``concept_usage`` and ``disentanglement``, from the first 500 sequences."""
    from clap_pyro.analysis.metrics import score_concepts, score_interventions

    data = data[:_MOST_SEQUENCES]
    if data.factors is None or len(data) < _LEAST_SEQUENCES:
        return {}
    generator = _generator(data)
    names = data.factor_names or tuple(f"factor {k}" for k in range(data.factors.shape[-1]))
    categorical = [generator is not None and name in generator.categorical for name in names]
    codes, factors = model.encode(data), data.factors
    known = data.observed & np.isfinite(factors).all(-1)
    if known.any(1).sum() < _LEAST_SEQUENCES:
        return {}
    matches = match_concepts(codes, factors, known, categorical)
    if generator and generator.swappable and data.observed.all():
        errors = _edit_errors(model, data, generator, [match["concept"] for match in matches])
        matches = [match | error for match, error in zip(matches, errors, strict=True)]
    whole = known.all(1)
    flat = codes.reshape(*codes.shape[:2], -1)
    if whole.sum() >= _LEAST_SEQUENCES:
        metrics = score_concepts(flat[whole], factors[whole], categorical, seed=seed)
    else:
        metrics = score_concepts(flat[known][:, None], factors[known][:, None], categorical)
    if generator and generator.swappable:
        metrics |= score_interventions(
            lambda images: _encode_frames(model, images),
            generator.render,
            factors[known],
            seed=seed,
        )
    return {
        "factors": dict(zip(names, matches, strict=True)),
        "concept_usage": concept_usage(model, data),
        "disentanglement": metrics,
    }


def match_concepts(
    codes: np.ndarray, factors: np.ndarray, known: np.ndarray, categorical: list[bool]
) -> list[dict[str, Any]]:
    """Give each factor the concept that tells most about it, a different one where possible.

    A categorical factor gets the ``accuracy`` of nearest neighbours, fitted on other sequences.
    Any other gets its ``rank_correlation`` with the concept or, for a concept of several numbers,
    with the neighbours' estimate.
    """
    from scipy.optimize import linear_sum_assignment

    rows = np.nonzero(known)[0]
    fitted = np.unique(rows, return_inverse=True)[1] % 2 == 0
    codes, factors = codes[known], factors[known]
    table = np.array(
        [
            [_tracking(code, factor, fitted, is_class) for code in codes.transpose(1, 0, 2)]
            for factor, is_class in zip(factors.T, categorical, strict=True)
        ]
    )
    concepts = table.argmax(1)
    if len(table) <= table.shape[1]:
        concepts = linear_sum_assignment(table, maximize=True)[1]
    return [
        {"concept": int(a), "accuracy" if is_class else "rank_correlation": float(row[a])}
        for row, a, is_class in zip(table, concepts, categorical, strict=True)
    ]


def _tracking(code: np.ndarray, factor: np.ndarray, fitted: np.ndarray, is_class: bool) -> float:
    from scipy.stats import spearmanr
    from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

    estimate = code[:, 0]
    if is_class or code.shape[1] > 1:
        kind = KNeighborsClassifier if is_class else KNeighborsRegressor
        neighbours = kind(min(5, int(fitted.sum()))).fit(code[fitted], factor[fitted])
        estimate, factor = neighbours.predict(code[~fitted]), factor[~fitted]
    if is_class:
        return float(np.mean(estimate == factor))
    if np.ptp(estimate) == 0 or np.ptp(factor) == 0:
        return 0.0
    return abs(float(spearmanr(estimate, factor).statistic))


def _edit_errors(
    model: TrainedModel, data: Sequences, generator: GeneratorInfo, concepts: list[int]
) -> list[dict[str, float]]:
    """Swap each factor's law with the next sequence's, and compare with the true rendering."""
    assert data.factors is not None
    donors = np.roll(np.arange(len(data)), -1)
    laws, inputs = parse_laws(model, data), model.domain.inputs_for(data)
    donor_laws = [law[donors.tolist()] for law in laws]
    unedited = torch.from_numpy(data.to_array())
    errors = []
    for factor, concept in enumerate(concepts):
        swapped = data.factors.copy()
        swapped[..., factor] = data.factors[donors, :, factor]
        truth = torch.from_numpy(model.prepare(Sequences(generator.render(swapped))).to_array())
        edited = torch.from_numpy(
            render_laws(model, swap_laws(laws, donor_laws, [concept]), inputs)
        )
        errors.append(
            {
                name: float(
                    np.mean([sse(*pair).mean() for pair in zip(frames, truth, strict=True)])
                )
                for name, frames in (("edit_error", edited), ("no_edit_error", unedited))
            }
        )
    return errors


def _generator(data: Sequences) -> GeneratorInfo | None:
    if data.source not in BUILTIN_NAMES:
        return None
    generator = generator_info(str(data.source))
    return generator if tuple(generator.factor_names) == data.factor_names else None


def _encode_frames(model: TrainedModel, images: np.ndarray) -> np.ndarray:
    frames = torch.from_numpy(model.prepare(Sequences(images[:, None])).to_array()[:, 0])
    with torch.no_grad():
        codes = [model.network.encode(part.to(model.device)) for part in frames.split(256)]
    return torch.cat(codes).flatten(1).cpu().numpy()

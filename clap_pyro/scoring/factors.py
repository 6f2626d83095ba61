"""How the concepts relate to known factors, and how cleanly their laws swap."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import angle_concepts, clap_of, guessed_concepts
from clap_pyro.analysis.correlation import own_concepts, tracking
from clap_pyro.data import BUILTIN_NAMES, GeneratorInfo, Sequences, generator_info
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.scores import sse
from clap_pyro.scoring.edit_scores import EditScorer, rendered
from clap_pyro.scoring.world_scores import score_world, world_of

_MOST_SEQUENCES = 500
_LEAST_SEQUENCES = 4

Matches = dict[str, dict[str, Any]]


@torch.no_grad()
def concept_usage(model: TrainedModel, data: Data) -> list[float]:
    """How much the picture changes when one concept is shuffled among frames, as a share of the
    change when all are. A concept below 0.01 is unused."""
    network, sequences = clap_of(model), model.prepare(data)[:_MOST_SEQUENCES]
    codes = guessed_concepts(model, sequences)[sequences.observed]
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
    """``factors``, ``concept_usage``, ``disentanglement`` and, on a practice world, ``world``.

    They come from the first 500 sequences.
    """
    from clap_pyro.analysis.metrics import score_concepts, score_interventions

    data = data[:_MOST_SEQUENCES]
    matches = factor_matches(model, data)
    if data.factors is None or not matches:
        return {}
    generator, known = _generator(data), _known(data)
    factors = data.factors[..., np.isin(_names(data), list(matches))]
    categorical = ["accuracy" in match for match in matches.values()]
    flat, whole = guessed_concepts(model, data).reshape(*known.shape, -1), known.all(1)
    if whole.sum() >= _LEAST_SEQUENCES:
        metrics = score_concepts(flat[whole], factors[whole], categorical, seed=seed)
    else:
        metrics = score_concepts(flat[known][:, None], factors[known][:, None], categorical)
    if generator and generator.swappable:
        metrics |= score_interventions(
            lambda images: _encode_frames(model, images),
            generator.render,
            data.factors[known],
            seed=seed,
        )
    world = world_of(data)
    return {
        "factors": with_edit_errors(model, data, matches),
        "concept_usage": concept_usage(model, data),
        "disentanglement": metrics,
        **({"world": score_world(model, world, data, controls=True)} if world else {}),
    }


def factor_matches(
    model: TrainedModel, data: Sequences, codes: np.ndarray | None = None
) -> Matches:
    """:func:`match_concepts` by factor name, or nothing where too few factors are known."""
    if data.factors is None or (known := _known(data)).any(1).sum() < _LEAST_SEQUENCES:
        return {}
    generator, codes = _generator(data), guessed_concepts(model, data) if codes is None else codes
    classes = generator.categorical if generator else ()
    periods, spans = (generator.periods, generator.spans) if generator else ({}, {})
    # A picture's number is a class with one member, which nothing could be fitted to.
    columns = {
        name: values
        for name, values in zip(_names(data), np.moveaxis(data.factors, -1, 0), strict=True)
        if name not in classes or len(np.unique(values[known])) <= max(len(data) // 2, 10)
    }

    def matched(columns: dict[str, np.ndarray]) -> Matches:
        found = match_concepts(
            codes,
            np.stack(list(columns.values()), -1),
            known,
            [name in classes for name in columns],
            {k: periods[name] for k, name in enumerate(columns) if name in periods},
            angle_concepts(model),
        )
        return dict(zip(columns, found, strict=True))

    matches = matched(columns)
    for start, size in spans.items():
        other = matched(columns | {start: columns[start] + columns[size] / 2})
        if match_score(other[start])[1] > match_score(matches[start])[1]:
            matches = other | {start: other[start] | {"by_middle": True}}
    return matches


def match_score(match: Mapping[str, Any]) -> tuple[str, float]:
    """The measure that a match was chosen by, in words, and its value."""
    key = next(k for k in ("accuracy", "circular_correlation", "rank_correlation") if k in match)
    return key.replace("_", " "), match[key]


def match_concepts(
    codes: np.ndarray,
    factors: np.ndarray,
    known: np.ndarray,
    categorical: list[bool],
    periods: Mapping[int, float] | None = None,
    angles: Collection[int] = (),
) -> list[dict[str, Any]]:
    """Give each factor the concept that tells most about it, a different one where possible.

    A categorical factor gets the ``accuracy`` of nearest neighbours, fitted on other sequences.
    Any other gets its ``rank_correlation`` with the concept or, for a concept of several numbers,
    with the neighbours' estimate. One that has a period is matched by its ``circular_correlation``.
    """
    fitted = np.unique(np.nonzero(known)[0], return_inverse=True)[1] % 2 == 0
    concepts, factors, periods = codes[known].swapaxes(0, 1), factors[known], periods or {}

    def scores(k: int, a: int) -> dict[str, float]:
        code, factor = concepts[a], factors[:, k]
        if categorical[k]:
            guesses = _neighbours(code, factor, fitted, is_class=True)
            return {"accuracy": float(np.mean(guesses == factor[~fitted]))}
        circular = (
            {"circular_correlation": tracking(code, factor, periods[k])} if k in periods else {}
        )
        if code.shape[1] > 1:
            code, factor = _neighbours(code, factor, fitted)[:, None], factor[~fitted]
        return {"rank_correlation": tracking(code, factor, is_angle=a in angles), **circular}

    found = [[scores(k, a) for a in range(len(concepts))] for k in range(len(categorical))]
    table = np.array([[match_score(match)[1] for match in row] for row in found])
    # The power keeps two loose matches from outweighing one close one.
    own = (
        own_concepts(table**4) if len(table) <= len(concepts) else dict(enumerate(table.argmax(1)))
    )
    return [{"concept": int(own[k]), **row[own[k]]} for k, row in enumerate(found)]


def with_edit_errors(model: TrainedModel, data: Sequences, matches: Matches) -> Matches:
    """Swap each factor's law with the next sequence's, where the result can be truly rendered."""
    generator = _generator(data)
    if not (matches and generator and generator.swappable and data.observed.all()):
        return matches
    assert data.factors is not None
    # Where a concept holds a span's middle, that is what a swap of it, or of the size, must keep.
    restating, column = np.eye(len(data.factor_names)), data.factor_names.index
    for start, size in generator.spans.items():
        restating[column(size), column(start)] = 0.5 * matches[start].get("by_middle", False)
    scorer, scored = EditScorer(model, data, data.to_array()), {}
    for name, match in matches.items():
        factors = scorer.swapped(data.factors @ restating, [name]) @ np.linalg.inv(restating)
        concepts, truth = [match["concept"]], rendered(model, generator, factors)
        errors = scorer.errors(concepts, truth)
        scored[name] = match | {
            "edit_error": errors["model"],
            "no_edit_error": errors["no_edit"],
            "hidden_edit": scorer.hidden_errors(concepts, truth),
        }
    return scored


def _neighbours(
    code: np.ndarray, factor: np.ndarray, fitted: np.ndarray, is_class: bool = False
) -> np.ndarray:
    """The factor in the rows that are not ``fitted``, from the five nearest that are."""
    known, asked = torch.from_numpy(code[fitted]).double(), torch.from_numpy(code[~fitted]).double()
    nearest = [
        torch.cdist(part, known).topk(min(5, len(known)), largest=False).indices
        for part in asked.split(256)
    ]
    near = factor[fitted][torch.cat(nearest).numpy()]
    if not is_class:
        return near.mean(1)
    votes = (near[:, None] == near[..., None]).sum(-1)
    return near[np.arange(len(near)), votes.argmax(1)]


def _names(data: Sequences) -> tuple[str, ...]:
    assert data.factors is not None
    return data.factor_names or tuple(f"factor {k}" for k in range(data.factors.shape[-1]))


def _known(data: Sequences) -> np.ndarray:
    assert data.factors is not None
    return data.observed & np.isfinite(data.factors).all(-1)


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

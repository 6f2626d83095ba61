"""Whether the laws know how sure to be, and how well they forecast."""

import math
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from clap_pyro.conditional import ConditionalModel, UseMeans
from clap_pyro.data.episodes import Evidence, choose, ranks
from clap_pyro.laws.points import excess
from clap_pyro.laws.values import marginals
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.pieces import Piece
from clap_pyro.runtime.windows import chunks
from clap_pyro.scores import mean_image, sse

# A calibrated law's truth takes each of the 60 places among its draws alike, so 54 are 90%.
_DRAWS, _TAIL = 59, 3
_MOST_FRAMES = 2000
_MOST_WINDOWS = 8


@torch.no_grad()
def law_scores(
    network: ConditionalModel, feed: Feed, codes: Evidence, shown: np.ndarray, seed: int
) -> dict[str, Any]:
    """Hide a random quarter of the ``shown`` frames, and then the last quarter by input."""
    gaps, (past, future) = splits(shown, feed.inputs, seed)
    last = (ranks(past, feed.inputs[..., 0]) == past.sum(1, keepdims=True) - 1).argmax(1)
    forecast = {
        "mean": feed.error(network, past, future),
        "mean_image": feed.error(mean_image(network.mean_image), past, future),
        "last_frame": _error_of_repeating(feed, last, future),
    }
    return {
        **_calibration(network, feed, codes, *gaps),
        "forecast": forecast | _calibration(network, feed, codes, past, future),
    }


def splits(shown: np.ndarray, inputs: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The context and targets for a random quarter of the frames, and for the last quarter."""
    shown = shown & (shown.sum(1, keepdims=True) > 1)
    counts = shown.sum(1, keepdims=True)
    hidden = np.maximum(counts // 4, 1)
    gaps = choose(shown, hidden, np.random.default_rng(seed))
    future = shown & (ranks(shown, inputs[..., 0]) >= counts - hidden)
    return [(shown & ~target, target) for target in (gaps, future)]


def concept_densities(
    network: HasLaws, feed: Feed, codes: Evidence, context: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The targets' log densities, ``(sequence, frame, concept)``, and which numbers are covered.

    Both are NaN where a concept is absent, or its frame is not among those that are scored.
    """
    sizes = (context | target).sum(1, keepdims=True)
    target = target & (sizes.cumsum(0) - sizes < _MOST_FRAMES)
    pieces = list(feed.pieces(context, target, network, concepts=codes, images=False))  # type: ignore[arg-type]
    absent = codes.where_present().isnan().cpu().numpy()
    densities, covered = np.full(absent.shape[:3], np.nan), np.full(absent.shape, np.nan)
    for piece in pieces[:: math.ceil(len(pieces) / _MOST_WINDOWS) or 1]:
        found = _score(network, piece, codes[piece.at])
        densities[piece.at], covered[piece.at] = (part.cpu().numpy() for part in found)
    densities[absent.any(-1)] = covered[absent] = np.nan
    return densities, covered


def mean_and_error(values: np.ndarray) -> tuple[float | None, float | None]:
    """Of ``(sequence, frame)``, without NaN. A sequence's frames may err together.

    A lone sequence gives no standard error.
    """
    counts, totals = (~np.isnan(values)).sum(1), np.nansum(values, 1)
    if not counts.any() or not np.isfinite(mean := totals.sum() / counts.sum()):
        return None, None
    sequences, squares = np.count_nonzero(counts), np.square(totals - mean * counts).sum()
    error = math.sqrt(squares * sequences / (sequences - 1)) if sequences > 1 else None
    return float(mean), error and error / int(counts.sum())


def _error_of_repeating(feed: Feed, repeated: np.ndarray, target: np.ndarray) -> float:
    rows, frames = np.nonzero(target)
    errors = [
        sse(feed.frames(rows[p], repeated[rows[p]]), feed.frames(rows[p], frames[p]))
        for p in chunks(len(rows), shape=feed.domain.shape)
    ]
    return torch.cat(errors).mean().item()


def _calibration(
    network: ConditionalModel, feed: Feed, codes: Evidence, context: np.ndarray, target: np.ndarray
) -> dict[str, Any]:
    if not isinstance(network, HasLaws):
        return {}
    densities, covered = concept_densities(network, feed, codes, context, target)
    values = np.ma.masked_invalid(codes.where_present().cpu().numpy())
    seen, scored = values[context], ~np.isnan(densities)
    variance = seen.var(0).clip(1e-12)
    lawless = ((values - seen.mean(0)) ** 2 / variance + np.log(math.tau * variance)).filled(
        np.nan
    ).sum(-1) / -2
    lawless = np.where(scored, lawless, np.nan)
    still, frames = np.array([c.still for c in network.descriptions]), max(scored.any(2).sum(), 1)
    shares = np.ma.masked_invalid(covered)
    scores = {
        "log_likelihood": np.nansum(densities) / frames,
        "lawless_log_likelihood": np.nansum(lawless) / frames,
        "coverage": shares.mean(),
        "coverage_moving": shares[:, :, ~still].mean(),
        "coverage_still": shares[:, :, still].mean(),
    }
    by_concept = []
    for a, concept in enumerate(network.descriptions):
        mean, error = mean_and_error(densities[..., a])
        row = {"concept": a, "name": concept.name, "still": concept.still, "log_likelihood": mean}
        row |= {"standard_error": error, "lawless": mean_and_error(lawless[..., a])[0]}
        by_concept.append(row | {"coverage": _number(shares[:, :, a].mean())})
    return {name: _number(value) for name, value in scores.items()} | {"by_concept": by_concept}


def _number(value: Any) -> float | None:
    return None if value is np.ma.masked or not np.isfinite(value) else float(value)


def _score(network: HasLaws, piece: Piece, hidden: Evidence) -> tuple[Tensor, Tensor]:
    """Each concept's log density, ``(frame, concept)``, and which numbers are covered."""
    target, draws, extra = piece.episode.target, [], excess(hidden.deviation, network.sigma_z)
    turns = hidden.value.new_tensor([[concept.period] for concept in network.descriptions])
    for _ in range(_DRAWS):
        # The law is to predict a measurement, which has an error of its own.
        truth = hidden.value if extra is None else torch.normal(hidden.value, extra)
        with pyro.validation_enabled(False):
            with poutine.trace() as tracer, UseMeans(lambda name: name == "z_context"):
                draw = target.pack(network.sample_concepts(piece.episode), 2)
            given_law = marginals(tracer.trace.nodes["z_target"]["fn"])
            nearest = truth + turns * ((draw - truth) / turns.clamp(min=1)).round()
            log_density = target.pack(given_law.log_prob(target.pad(nearest, 2)), 1)
            draws.append((draw - nearest, draw - target.pack(given_law.sample(), 2), log_density))
    misses, noise, log_densities = map(torch.stack, zip(*draws, strict=True))
    below = (misses < 0).sum(0)
    return _log_density(misses, noise, log_densities), (below >= _TAIL) & (below <= _DRAWS - _TAIL)


def _log_density(misses: Tensor, noise: Tensor, given_law: Tensor) -> Tensor:
    """Average the density over draws of the law, which lie on the first axis.

    Where the law is far less sure than its noise, a few draws leave gaps in which that average is
    nearly zero. A kernel estimate from the drawn values then takes most of the weight.

    :param noise: differences between two values drawn from one law.
    """
    differences = misses - misses.roll(1, 0)
    spread = differences.abs().mean(0).clamp(min=1e-9)
    weight = (2 * (noise.abs().mean(0) / spread).prod(-1)).clamp(max=1)
    width = 0.7 * spread * _DRAWS ** (-1 / (misses.shape[-1] + 4))
    smoothed = torch.distributions.StudentT(5, 0, width, validate_args=False).log_prob(misses)
    parts = torch.cat([weight.log() + given_law, (1 - weight).log() + smoothed.sum(-1)])
    return parts.logsumexp(0) - math.log(_DRAWS)

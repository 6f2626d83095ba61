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
    shown = shown & (shown.sum(1, keepdims=True) > 1)
    counts = shown.sum(1, keepdims=True)
    hidden = np.maximum(counts // 4, 1)
    order = ranks(shown, feed.inputs[..., 0])
    future = shown & (order >= counts - hidden)
    past = shown & ~future
    last = (order == counts - hidden - 1).argmax(1)
    gaps = choose(shown, hidden, np.random.default_rng(seed))
    forecast = {
        "mean": feed.error(network, past, future),
        "mean_image": feed.error(mean_image(network.mean_image), past, future),
        "last_frame": _error_of_repeating(feed, last, future),
    }
    return {
        **_calibration(network, feed, codes, shown & ~gaps, gaps),
        "forecast": forecast | _calibration(network, feed, codes, past, future),
    }


def _error_of_repeating(feed: Feed, repeated: np.ndarray, target: np.ndarray) -> float:
    rows, frames = np.nonzero(target)
    errors = [
        sse(feed.frames(rows[p], repeated[rows[p]]), feed.frames(rows[p], frames[p]))
        for p in chunks(len(rows), shape=feed.domain.shape)
    ]
    return torch.cat(errors).mean().item()


def _calibration(
    network: ConditionalModel, feed: Feed, codes: Evidence, context: np.ndarray, target: np.ndarray
) -> dict[str, float | None]:
    if not isinstance(network, HasLaws):
        return {}
    sizes = (context | target).sum(1, keepdims=True)
    target = target & (sizes.cumsum(0) - sizes < _MOST_FRAMES)
    pieces = list(feed.pieces(context, target, network, concepts=codes, images=False))
    pieces = pieces[:: math.ceil(len(pieces) / _MOST_WINDOWS)]
    scored = (_score(network, piece, codes[piece.at]) for piece in pieces)
    log_density, covered = map(torch.cat, zip(*scored, strict=True))
    values = codes.where_present()
    truth, seen = (
        torch.cat([values[piece.at] for piece in pieces]),
        values[torch.from_numpy(context)],
    )
    spread = (seen - seen.nanmean(0)).square().nanmean(0).sqrt().clamp(min=1e-6)
    lawless = torch.distributions.Normal(seen.nanmean(0), spread, validate_args=False)
    present = truth.isfinite()
    covered = covered.float().where(present, torch.nan)
    still = torch.tensor([concept.still for concept in network.descriptions], device=truth.device)
    scores = {
        "log_likelihood": log_density.where(present.all(-1), 0).sum(-1).mean(),
        "lawless_log_likelihood": lawless.log_prob(truth).nansum((1, 2)).mean(),
        "coverage": covered.nanmean(),
        "coverage_moving": covered[:, ~still].nanmean(),
        "coverage_still": covered[:, still].nanmean(),
    }
    return {name: value.item() if value.isfinite() else None for name, value in scores.items()}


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
            given_law: Any = tracer.trace.nodes["z_target"]["fn"]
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

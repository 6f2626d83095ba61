"""A clip beside the frames that its run draws of it: a reconstruction, and a forecast."""

from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import clap_of
from clap_pyro.data import Sequences
from clap_pyro.data.episodes import choose
from clap_pyro.reports.pictures import Strip, side_by_side
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.runtime.windows import in_chunks
from clap_pyro.scores import sse
from clap_pyro.vision.frames import to_uint8

_SHOWN_FRAMES, _MOST_FRAMES = 72, 256


def forecast_section(model: TrainedModel, clip: Sequences) -> dict[str, Any]:
    strips, errors = forecast_strips(model, clip)
    return {"animation": side_by_side(strips), "errors": errors}


@torch.no_grad()
def forecast_strips(model: TrainedModel, clip: Sequences) -> tuple[list[Strip], dict[str, float]]:
    """The clip, its reconstruction, and its last third as the laws forecast it from the rest."""
    network, seen = clap_of(model), np.flatnonzero(clip.observed[0])
    split = seen[2 * len(seen) // 3]
    shown = seen[np.linspace(0, len(seen) - 1, min(len(seen), _SHOWN_FRAMES)).round().astype(int)]
    frames, ahead = torch.from_numpy(clip.frames(0, shown)), shown >= split
    feed, forecast = model.feed(clip), frames.numpy().copy()
    evidence, rows = feed.evidence(network), np.zeros_like(shown)
    z = network.in_view(evidence.value[0, shown], evidence[0, shown].present)
    redrawn = to_uint8(
        in_chunks(network.decode, z, model.domain.shape, feed.backgrounds(network, rows))
    )
    # A random part, where an even one could beat against the period.
    context = choose(
        clip.observed & (np.arange(clip.shape[1]) < split), _MOST_FRAMES, np.random.default_rng(0)
    )
    target = np.isin(np.arange(clip.shape[1]), shown[ahead])[None]
    for piece in feed.pieces(context, target, model.network, concepts=evidence):
        forecast[np.searchsorted(shown, piece.at[1])] = to_uint8(piece.frames(model.network))
    guesses = {
        "The laws' forecast": forecast[ahead],
        "The mean of the frames before": frames[~ahead].float().mean(0) / 255,
        "The last frame before": clip.frames(0, seen[seen < split][-1]),
    }
    errors = {k: sse(frames[ahead], torch.as_tensor(v)).mean().item() for k, v in guesses.items()}
    strips = [
        Strip("clip", frames.numpy()),
        Strip("reconstruction", redrawn, drawn=True),
        Strip("forecast of the last third", forecast, drawn=ahead),
    ]
    return strips, errors

"""The error that the project reports, and the two predictors that any model should beat."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from clap_pyro.data.episodes import Episode
from clap_pyro.vision.frames import as_float, sse

__all__ = ["Predictor", "mean_image", "nearest_frame", "sse"]


class Predictor(Protocol):
    """Maps an episode to its targets' frames: ``(batch, target, height, width, channel)``, 0-1."""

    def __call__(self, episode: Episode, /) -> Tensor: ...


def mean_image(image: Tensor) -> Callable[[Episode], Tensor]:
    """The predictor that always answers with ``image``."""
    return lambda episode: image.expand(*episode.target.mask.shape, *image.shape)


def nearest_frame(episode: Episode) -> Tensor:
    """Answer with the context frame whose input is nearest; in a tie, the first."""
    return _frames_at(episode, _distances(episode).argmin(-1))


def _distances(episode: Episode) -> Tensor:
    gaps = (episode.target.x.unsqueeze(2) - episode.context.x.unsqueeze(1)).norm(dim=-1)
    # Rounding keeps ties from being broken by the last bit of the input scaling.
    return gaps.round(decimals=5).masked_fill(~episode.context.mask.unsqueeze(1), torch.inf)


def _frames_at(episode: Episode, points: Tensor) -> Tensor:
    context = episode.context
    assert context.y is not None
    counts = context.mask.sum(1, keepdim=True)
    return as_float(context.y[(counts.cumsum(0) - counts + points).clamp(max=len(context.y) - 1)])

"""The error that the project reports, and the predictors that any model should beat."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from clap_pyro.data.album import interpolated
from clap_pyro.data.episodes import Episode
from clap_pyro.vision.frames import as_float, sse

__all__ = ["Predictor", "mean_image", "nearest_frame", "pixel_process", "sse"]

_STEPS = 8
"""The per-pixel process counts its lengths in so many of the frames' usual steps."""


class Predictor(Protocol):
    """Maps an episode to its targets' frames: ``(batch, target, height, width, channel)``, 0-1."""

    def __call__(self, episode: Episode, /) -> Tensor: ...


def mean_image(image: Tensor) -> Callable[[Episode], Tensor]:
    """The predictor that always answers with ``image``."""
    return lambda episode: image.expand(*episode.target.mask.shape, *image.shape)


def nearest_frame(episode: Episode) -> Tensor:
    """Answer with the context frame whose input is nearest; in a tie, the first."""
    return _frames_at(episode, _distances(episode).argmin(-1))


def pixel_process(episode: Episode) -> Tensor:
    """Answer with a Gaussian process through each pixel's values, about their mean."""
    context = episode.context
    assert context.y is not None
    pictures, mask = context.pad(as_float(context.y).flatten(1), 1), context.mask
    mean = pictures.sum(1, keepdim=True) / mask.sum(1).clamp(min=1).view(-1, 1, 1)
    gaps = (context.x.unsqueeze(2) - context.x.unsqueeze(1)).norm(dim=-1)
    nearest = gaps.where(mask.unsqueeze(1) & (gaps > 0), torch.inf).amin(-1).where(mask, torch.nan)
    unit = _STEPS * nearest.nanmedian(1).values.nan_to_num(1, 1).view(-1, 1, 1)
    found = mean + interpolated(context.x / unit, pictures - mean, mask, episode.target.x / unit)
    return found.clamp(0, 1).unflatten(-1, context.y.shape[1:])


def _distances(episode: Episode) -> Tensor:
    gaps = (episode.target.x.unsqueeze(2) - episode.context.x.unsqueeze(1)).norm(dim=-1)
    # Rounding keeps ties from being broken by the last bit of the input scaling.
    return gaps.round(decimals=5).masked_fill(~episode.context.mask.unsqueeze(1), torch.inf)


def _frames_at(episode: Episode, points: Tensor) -> Tensor:
    context = episode.context
    assert context.y is not None
    counts = context.mask.sum(1, keepdim=True)
    return as_float(context.y[(counts.cumsum(0) - counts + points).clamp(max=len(context.y) - 1)])

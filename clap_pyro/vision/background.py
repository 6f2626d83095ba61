"""The background, and how much of each pixel stands out from it.

Frames here are floats, ``(frame, channel, height, width)``.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.layout import Layout

_CALIBRATION_FRAMES = 128
_GUESSES = 16


def tint_of(frames: Tensor, background: Tensor) -> Tensor:
    """The colour that has been added to most of each frame: ``(frame, channel)``."""
    return (frames[..., 1::4, 1::4] - background[..., 1::4, 1::4]).flatten(2).median(-1).values


def _gap(frames: Tensor, picture: Tensor) -> Tensor:
    return (frames - picture).abs_().amax(1)


def _commonest(frames: Tensor, hidden: bool) -> Tensor:
    """Each pixel's commonest colour. A median would keep a ghost of what is often there."""
    from scipy import ndimage

    median = frames.median(0).values
    tolerance = (2.5 * _gap(frames, median).median(0).values.median()).clamp(min=0.03)
    guesses = torch.cat([median[None], frames[:_GUESSES]])
    support = torch.stack([(_gap(frames, g) < tolerance).float().mean(0) for g in guesses])
    share, best = support.max(0)
    picture = guesses.take_along_dim(best[None, None], 0)[0]
    unknown = (share < (0.75 if hidden else 0.1)).cpu().numpy()
    if hidden:
        unknown = ndimage.binary_fill_holes(ndimage.binary_dilation(unknown, iterations=2))
    if not unknown.all():
        rows, columns = ndimage.distance_transform_edt(
            unknown, return_distances=False, return_indices=True
        )
        picture = picture[:, rows, columns]
    for reach in (2 * tolerance, tolerance):
        near = (_gap(frames, picture) < reach).unsqueeze(1).float()
        picture = ((near * frames).sum(0) + picture / 2) / (near.sum(0) + 0.5)
    return picture


class View(NamedTuple):
    """Frames as a background and a difference from it. An untinted background stands once.

    :param contrast: the difference's size in its strongest channel, ``(frame, height, width)``.
    """

    difference: Tensor
    background: Tensor
    tint: Tensor
    contrast: Tensor


class Foreground(nn.Module):
    """From frames to each pixel's mask, from 0 to 1, and each frame's own background."""

    background: Tensor
    noise: Tensor

    def __init__(self, shape: ImageShape, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("background", torch.zeros(shape[2], shape[0], shape[1]))
        self.register_buffer("noise", torch.zeros(()))

    def calibrate(self, frames: Tensor, background: Tensor | None = None) -> None:
        frames = frames[:: -(-len(frames) // _CALIBRATION_FRAMES)]
        if self.layout.tint != "none":
            plain = frames - frames.flatten(2).median(-1).values[..., None, None]
            frames = (
                frames - tint_of(frames, plain.median(0).values + frames.mean())[..., None, None]
            )
        if background is None:
            background = _commonest(frames, self.layout.hidden)
        self.background.copy_(background)
        # The lower half of the contrasts belongs to the background, whatever else is in view.
        contrast = self._smoothed(_gap(frames[:32], background)).flatten()
        low, middle = contrast.quantile(contrast.new_tensor([0.16, 0.5]))
        self.noise.copy_(middle + 5.5 * (middle - low) + 0.006)

    def forward(self, frames: Tensor) -> tuple[Tensor, View]:
        difference, tint = frames - self.background, frames.new_zeros(len(frames), 0)
        if self.layout.tint != "none":
            tint = tint_of(frames, self.background)
            difference -= tint[..., None, None]
        contrast = difference.abs().amax(1)
        smoothed = self._smoothed(contrast)
        peak = smoothed.flatten(1).amax(1)[:, None, None]
        low = (self.layout.cut[0] * peak).clamp(min=self.noise)
        span = (self.layout.cut[1] * peak - low).maximum(self.noise / 2)
        mask = (smoothed - low).div_(span).clamp_(0, 1)
        background = frames - difference if tint.numel() else self.background[None]
        return mask, View(difference, background, tint, contrast)

    def _smoothed(self, contrast: Tensor) -> Tensor:
        if self.layout.smooth:
            padded = F.pad(contrast, (1, 1, 1, 1))
            rows = padded[:, 2:] + padded[:, 1:-1] + padded[:, :-2]
            contrast = (rows[..., 2:] + rows[..., 1:-1] + rows[..., :-2]) / 9
        return contrast

"""The one background of a run of version 1, and how much of each pixel stands out from it.

Frames here are floats, ``(frame, channel, height, width)``.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.vision.background import commonest
from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.measurement import View

_CALIBRATION_FRAMES = 128


def tint_of(frames: Tensor, background: Tensor) -> Tensor:
    """The colour that has been added to most of each frame: ``(frame, channel)``."""
    return (frames[..., 1::4, 1::4] - background[..., 1::4, 1::4]).flatten(2).median(-1).values


def _gap(frames: Tensor, picture: Tensor) -> Tensor:
    return (frames - picture).abs_().amax(1)


class Foreground(nn.Module):
    """From frames to each pixel's mask, from 0 to 1, each frame's own background, and its tint."""

    background: Tensor
    noise: Tensor

    def __init__(
        self, shape: ImageShape, tinted: bool, hidden: bool, smooth: bool, cut: tuple[float, float]
    ) -> None:
        super().__init__()
        self.tinted, self.hidden, self.smooth, self.cut = tinted, hidden, smooth, cut
        self.register_buffer("background", torch.zeros(shape[2], shape[0], shape[1]))
        self.register_buffer("noise", torch.zeros(()))

    def calibrate(self, frames: Tensor) -> None:
        frames = frames[:: -(-len(frames) // _CALIBRATION_FRAMES)]
        if self.tinted:
            plain = frames - frames.flatten(2).median(-1).values[..., None, None]
            frames = (
                frames - tint_of(frames, plain.median(0).values + frames.mean())[..., None, None]
            )
        background = commonest(frames, self.hidden)
        self.background.copy_(background)
        # The lower half of the contrasts belongs to the background, whatever else is in view.
        contrast = self._smoothed(_gap(frames[:32], background)).flatten()
        low, middle = contrast.quantile(contrast.new_tensor([0.16, 0.5]))
        self.noise.copy_(middle + 5.5 * (middle - low) + 0.006)

    def forward(self, frames: Tensor) -> tuple[Tensor, View, Tensor]:
        difference, tint = frames - self.background, frames.new_zeros(len(frames), 0)
        if self.tinted:
            tint = tint_of(frames, self.background)
            difference -= tint[..., None, None]
        contrast = difference.abs().amax(1)
        smoothed = self._smoothed(contrast)
        peak = smoothed.flatten(1).amax(1)[:, None, None]
        low = (self.cut[0] * peak).clamp(min=self.noise)
        span = (self.cut[1] * peak - low).maximum(self.noise / 2)
        mask = (smoothed - low).div_(span).clamp_(0, 1)
        background = frames - difference if tint.numel() else self.background[None]
        return mask, View(difference, background, frames.new_zeros(len(frames), 2)), tint

    def _smoothed(self, contrast: Tensor) -> Tensor:
        if self.smooth:
            padded = F.pad(contrast, (1, 1, 1, 1))
            rows = padded[:, 2:] + padded[:, 1:-1] + padded[:, :-2]
            contrast = (rows[..., 2:] + rows[..., 1:-1] + rows[..., :-2]) / 9
        return contrast

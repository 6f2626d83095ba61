"""Whether a frame shows each thing, and how far its measured place may be off.

Each test compares the frame with the usual ones, so it needs no setting for the data.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.vision.background import Foreground, View
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.pose import moments

_USUAL = 0.75
"""The quantile that stands for a clear frame, so a thing may be away for half of them."""
_FAINTEST = 0.03
"""Of the usual contrast, summed over the mask. A thing that shows less has gone."""
_MOST_CLUTTER = 0.25
"""The share of the frame that may stand out, beyond the usual share, before it is another scene."""
_SEGMENT = 0.2
"""Cutting a chord c off a disc of area A moves its middle by about 0.2 (c / √A)³ radii."""
_WIDEST = 1.5
"""A mask that is this much wider than nine in ten of the usual ones holds something else too."""


class Sighting(NamedTuple):
    """Each field is ``(frame, thing)``.

    :param error: the deviation of the place, in pixels.
    :param share: that over the thing's radius, which stands for the error in its other concepts.
    """

    present: Tensor
    error: Tensor
    share: Tensor


class _Cues(NamedTuple):
    strength: Tensor
    clutter: Tensor
    contact: Tensor
    radius: Tensor
    jitter: Tensor


class Visibility(nn.Module):
    """Masks are ``(frame, thing, height, width)``."""

    usual: Tensor

    def __init__(self, things: int) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(4, things))

    def calibrate(self, masks: Tensor, view: View, noise: Tensor) -> None:
        cues = _cues(masks, view, noise)
        levels = zip(cues[:4], (_USUAL, _USUAL, 0.5, 0.9), strict=True)
        self.usual.copy_(torch.stack([cue.quantile(level, 0) for cue, level in levels]))

    def forward(self, masks: Tensor, view: View, noise: Tensor) -> Sighting:
        cues, (strength, clutter, contact, radius) = _cues(masks, view, noise), self.usual
        present = (cues.strength >= _FAINTEST * strength) & (cues.clutter < clutter + _MOST_CLUTTER)
        radius = radius.clamp(min=0.5)
        hidden = radius * (_SEGMENT * (cues.contact - contact).relu() ** 3).clamp(max=1)
        foreign = (cues.radius.square() - (_WIDEST * radius).square()).relu()
        error = (hidden.square() + foreign + cues.jitter.square()).sqrt()
        return Sighting(present, error, error / radius)


def _cues(masks: Tensor, view: View, noise: Tensor) -> _Cues:
    contrast = view.contrast.flatten(1)
    area = masks.sum((2, 3)) + 1e-3
    strength = (masks.flatten(2) @ contrast.unsqueeze(2)).squeeze(2)
    threshold = (contrast.amax(1, keepdim=True) / 4).maximum(noise)
    clutter = (contrast - threshold).sign_().relu_().mean(1, keepdim=True).expand_as(area)
    # A thing is cut where its mask meets the frame's edge, or another thing's mask.
    chord = masks[:, :, [0, -1]].sum((2, 3)) + masks[..., [0, -1]].sum((2, 3))
    if masks.shape[1] > 1:
        others = F.pad(masks.sum(1, keepdim=True) - masks, (1, 1, 1, 1))
        sides = others[..., 1:-1, 2:] + others[..., 1:-1, :-2]
        chord += (masks * (sides + others[..., 2:, 1:-1] + others[..., :-2, 1:-1])).sum((2, 3))
    variances = moments(masks.flatten(0, 1))[1].diagonal(dim1=1, dim2=2)
    radius = variances.sum(1).relu().sqrt().view_as(area)
    # The background's threshold is about four deviations of a pixel.
    jitter = radius * (noise / 4) * area.sqrt() / (strength + 1e-3)
    return _Cues(strength, clutter, chord / area.sqrt(), radius, jitter.minimum(radius))


def clear_frames(frames: Tensor) -> Tensor:
    """Which of ``(frame, channel, height, width)`` show the scene, with something in it."""
    shape = frames.shape[2], frames.shape[3], frames.shape[1]
    foreground = Foreground(shape, Layout(tint="moving")).to(frames.device)
    foreground.calibrate(frames)
    mask, view = foreground(frames)
    visibility = Visibility(1).to(frames.device)
    visibility.calibrate(mask.unsqueeze(1), view, foreground.noise)
    return visibility(mask.unsqueeze(1), view, foreground.noise).present[:, 0]

"""Drawing a scene: the background as the camera sees it, and then the things from back to front."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from clap_pyro.nets.thing import PIXEL_STEP
from clap_pyro.vision.frames import ImageShape
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.pose import Pose, centres

_CHANNELS = 12
_BEHIND = -3.0
"""The logit with which a pixel starts out as lying in front of the things."""


class Backdrop(nn.Module):
    """The background's picture, and which of its pixels lie in front of the things."""

    picture: Tensor

    def __init__(self, shape: ImageShape, layout: Layout) -> None:
        super().__init__()
        self.size = shape[0], shape[1]
        height, width = (
            side + 2 * margin for side, margin in zip(self.size, layout.margin[::-1], strict=True)
        )
        self.register_buffer("picture", torch.zeros(shape[2], height, width))
        # Where each sequence has its own picture, only a shift of colour can be learnt.
        learnt = (shape[2], 1, 1) if layout.own_backgrounds else self.picture.shape
        self.residual = nn.Parameter(torch.zeros(learnt))
        self.front = None
        if layout.occluders:
            # It sees each pixel's neighbourhood and place, since a pillar may be known by either.
            self.front = nn.Sequential(
                nn.Conv2d(shape[2] + 2, _CHANNELS, 3, padding=1, padding_mode="replicate"),
                nn.SiLU(),
                nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, padding_mode="replicate"),
                nn.SiLU(),
                nn.Conv2d(_CHANNELS, 1, 1),
            )
            self.front_map = nn.Parameter(torch.zeros(1, height, width))

    def forward(self, pictures: Tensor | None, rows: Tensor | None, camera: Pose | None) -> Tensor:
        """``(frame or 1, layer, pixel)``: the colours and then, with occluders, the front.

        :param pictures: the sequences' own, of which each frame takes one of the ``rows``.
        """
        if pictures is None:
            pictures, rows = self.picture.unsqueeze(0), None
        pictures = pictures + PIXEL_STEP * self.residual
        if self.front is not None:
            lines = (centres(side, -1, 1, pictures.device) for side in pictures.shape[2:])
            places = torch.stack(torch.meshgrid(*lines, indexing="ij")).expand(
                len(pictures), -1, -1, -1
            )
            logits = self.front(torch.cat([8 * pictures.detach() - 4, places], 1)) + self.front_map
            pictures = torch.cat([pictures, (4 * logits + _BEHIND).sigmoid()], 1)
        pictures = pictures if rows is None else pictures[rows]
        if camera is not None:
            height, width = self.size
            window = -width / 2, -height / 2, width / 2, height / 2
            pictures = pictures.expand(len(camera.place), -1, -1, -1)
            pictures = camera.upright(pictures, window, self.size, "border")
        return pictures.flatten(2)


def laid_over(
    frames: Tensor, things: Iterable[tuple[Tensor, Tensor]], front: Tensor | None = None
) -> Tensor:
    """``(frame or 1, channel, pixel)``, with each thing's layers at its pixels, in turn."""
    frames = _nearly_clamped(frames)
    # A thing covers a small part of the frame, so only that part is worked on.
    for pixels, drawn in things:
        pixels = pixels.unsqueeze(1)
        if front is not None:
            drawn = drawn * (1 - _gathered(front, pixels))
        pixels = pixels.expand(-1, frames.shape[1], -1)
        behind = _gathered(frames, pixels)
        mixed = torch.addcmul(drawn[:, 1:], behind, 1 - drawn[:, :1])
        frames = frames.expand(len(pixels), -1, -1).clone()
        frames.scatter_add_(2, pixels, _nearly_clamped(mixed) - behind)
    return frames


def _nearly_clamped(pixels: Tensor) -> Tensor:
    """A pixel beyond black or white keeps a little gradient."""
    return pixels.lerp(pixels.clamp(0, 1), 0.9)


def _gathered(frames: Tensor, pixels: Tensor) -> Tensor:
    """A background that all frames share is read as it is, so its gradient is one frame's size."""
    if len(frames) == len(pixels):
        return frames.gather(2, pixels)
    read = frames[0].gather(1, pixels[:, 0].flatten().expand(frames.shape[1], -1))
    return read.unflatten(1, pixels[:, 0].shape).transpose(0, 1)

"""A frame in about a hundred numbers, which small networks can learn from in seconds."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.data.episodes import blurring
from clap_pyro.vision.frames import ImageShape, as_float

SIZE = 112
_LEAST_SIDE, _BLUR = 24, 1.5
_FAINT = 0.01
"""Components that are smaller, beside the first, are damped: a new look would swamp them."""
_CHROMA = 0.3
"""The weight of colour beside the brightest and darkest channel, which show shape in any hue."""


class Digest(nn.Module):
    """The principal components of a small, blurred copy of each frame. It is not trained."""

    basis: Tensor
    centre: Tensor
    gain: Tensor
    """It lifts the minor components half way, on a log scale, to the first one's unit size."""

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.halvings = [min(max(side // _LEAST_SIDE, 1).bit_length() - 1, 3) for side in shape[:2]]
        self.sides = shape[0] >> self.halvings[0], shape[1] >> self.halvings[1]
        planes = 1 if shape[2] == 1 else shape[2] + 2
        self.register_buffer("basis", torch.zeros(planes * self.sides[0] * self.sides[1], SIZE))
        self.register_buffer("centre", torch.zeros(SIZE))
        self.register_buffer("gain", torch.ones(SIZE))

    def forward(self, images: Tensor) -> Tensor:
        return (self._planes(images) @ self.basis - self.centre) * self.gain

    def calibrate(self, images: Tensor) -> None:
        planes = self.blurred(self._planes(images), _BLUR)
        mean = planes.mean(0)
        _, sizes, axes = torch.svd_lowrank(planes - mean, min(SIZE, *planes.shape))
        sizes = F.pad(sizes, (0, SIZE - len(sizes))) / len(planes) ** 0.5
        axes = F.pad(axes, (0, SIZE - axes.shape[1]))
        self.basis.copy_(self.blurred(axes.T, _BLUR, transposed=True).T)
        self.centre.copy_(mean @ axes)
        first = sizes[0].clamp(min=1e-3)
        shares = sizes / first + 1e-6
        self.gain.copy_(shares**1.5 / (shares.square() + _FAINT**2) / first)

    def blurred(self, rows: Tensor, cells: float, transposed: bool = False) -> Tensor:
        """Blur each row, which is the planes of a small picture."""
        down, across = (blurring(side, cells).to(rows) for side in self.sides)
        down, across = (down.T, across.T) if transposed else (down, across)
        return (down @ rows.unflatten(1, (-1, *self.sides)) @ across.T).flatten(1)

    def _planes(self, images: Tensor) -> Tensor:
        small = as_float(images)
        for axis, count in enumerate(self.halvings, 1):  # Several times faster than avg_pool2d.
            for _ in range(count):
                small = torch.add(*small.unflatten(axis, (-1, 2)).unbind(axis + 1))
        small = small.movedim(-1, 1).contiguous() / 2 ** sum(self.halvings)
        if small.shape[1] > 1:
            chroma = _CHROMA * (small - small.mean(1, keepdim=True))
            small = torch.cat([small.amax(1, keepdim=True), small.amin(1, keepdim=True), chroma], 1)
        return small.flatten(1)

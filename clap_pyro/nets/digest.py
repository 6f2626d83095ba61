"""A frame in about a hundred numbers, which small networks can learn from in seconds."""

from collections.abc import Sequence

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
_TINT_AXES, _TINT_SPREAD = 32, 0.4


class Digest(nn.Module):
    """The principal components of a small, blurred copy of each frame. It is not trained."""

    basis: Tensor
    centre: Tensor
    gain: Tensor

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.halvings = [min(max(side // _LEAST_SIDE, 1).bit_length() - 1, 3) for side in shape[:2]]
        self.sides = shape[0] >> self.halvings[0], shape[1] >> self.halvings[1]
        planes = 1 if shape[2] == 1 else shape[2] + 2
        self.register_buffer("basis", torch.zeros(planes * self.sides[0] * self.sides[1], SIZE))
        self.register_buffer("centre", torch.zeros(SIZE))
        self.register_buffer("gain", torch.ones(SIZE))

    def forward(self, images: Tensor) -> Tensor:
        return self.of_small(self.small(images))

    def of_small(self, small: Tensor) -> Tensor:
        return (_planes(small) @ self.basis - self.centre) * self.gain

    def calibrate(self, images: Tensor) -> None:
        planes = blurred(_planes(self.small(images)), self.sides, _BLUR)
        mean, sizes, axes = _components(planes, SIZE)
        self.basis.copy_(blurred(axes.T, self.sides, _BLUR, transposed=True).T)
        self.centre.copy_(mean @ axes)
        self.gain.copy_(gains(sizes))

    def small(self, images: Tensor) -> Tensor:
        """``(frame, channel, height, width)``."""
        small = as_float(images)
        for axis, count in enumerate(self.halvings, 1):  # Several times faster than avg_pool2d.
            for _ in range(count):
                small = torch.add(*small.unflatten(axis, (-1, 2)).unbind(axis + 1))
        return small.movedim(-1, 1).contiguous() / 2 ** sum(self.halvings)


class Tints(nn.Module):
    """A few weighted sums over a small frame. All channels share the weights, so each is a colour.

    They start as the principal components, and can learn to pick out one region each.
    """

    basis: Tensor
    mean: Tensor

    def __init__(self, pixels: int, count: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(pixels, _TINT_AXES))
        self.register_buffer("mean", torch.zeros(pixels))
        self.weights = nn.Parameter(torch.eye(_TINT_AXES, count))

    def forward(self, small: Tensor) -> Tensor:
        """``(frame, channel × tint)``."""
        weights = self.basis @ self.weights
        return (small.flatten(2) @ weights - self.mean @ weights).flatten(1)

    def calibrate(self, small: Tensor) -> None:
        mean, sizes, axes = _components(small.flatten(2).flatten(0, 1), _TINT_AXES)
        sizes = sizes.clamp(min=1e-3).clamp(min=_FAINT * sizes[0])
        self.mean.copy_(mean)
        self.basis.copy_(_TINT_SPREAD * axes / (sizes * sizes[0]).sqrt())
        self.weights.copy_((sizes[0] / sizes).sqrt().diag()[:, : self.weights.shape[1]])


def gains(sizes: Tensor) -> Tensor:
    """They lift the minor components half way, on a log scale, to the first one's unit size."""
    first = sizes.max().clamp(min=1e-3)
    shares = sizes / first + 1e-6
    return shares**1.5 / (shares.square() + _FAINT**2) / first


def blurred(rows: Tensor, sides: Sequence[int], cells: float, transposed: bool = False) -> Tensor:
    """Blur each row, which is the planes of a small picture."""
    down, across = (blurring(side, cells).to(rows) for side in sides)
    down, across = (down.T, across.T) if transposed else (down, across)
    return (down @ rows.unflatten(1, (-1, *sides)) @ across.T).flatten(1)


def _planes(small: Tensor) -> Tensor:
    if small.shape[1] > 1:
        chroma = _CHROMA * (small - small.mean(1, keepdim=True))
        small = torch.cat([small.amax(1, keepdim=True), small.amin(1, keepdim=True), chroma], 1)
    return small.flatten(1)


def _components(rows: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, and the deviations and axes of ``count`` components. Those past the rank are 0."""
    mean = rows.mean(0)
    _, sizes, axes = torch.svd_lowrank(rows - mean, min(count, *rows.shape))
    padding = 0, count - len(sizes)
    return mean, F.pad(sizes, padding) / len(rows) ** 0.5, F.pad(axes, padding)

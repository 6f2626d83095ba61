"""Fast networks for a shape that turns about the middle of the frame.

An angle wraps round, which no single number can follow. So the code starts with the cosine and
sine of the shape's direction, and the rest is read from features that turning does not change.
"""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.nets.layers import mlp
from clap_pyro.nets.patch import MixingAutoencoder, PatchDecoder
from clap_pyro.vision.frames import ImageShape, as_float


def _circular_harmonics(height: int, width: int, rings: int, harmonics: int) -> Tensor:
    """``(pixel, ring, harmonic, 2)``: the cosine and sine of each multiple of the angle."""
    down, across = torch.meshgrid(
        torch.arange(height) - (height - 1) / 2,
        torch.arange(width) - (width - 1) / 2,
        indexing="ij",
    )
    radius = torch.hypot(down, across).flatten() * 2 * rings / min(height, width)
    bands = (1 - (radius[:, None] - torch.arange(rings)).abs()).relu()
    angles = torch.atan2(down, across).flatten()[:, None] * torch.arange(harmonics)
    waves = torch.stack([angles.cos(), angles.sin()], -1)
    return (bands / bands.sum(0).clamp(min=1))[..., None, None] * waves[:, None]


class DialEncoder(nn.Module):
    basis: Tensor
    mean: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, shape: ImageShape, code_size: int, rings: int, harmonics: int) -> None:
        super().__init__()
        height, width, channels = shape
        self.code_size = code_size
        features = channels * rings * harmonics
        basis = _circular_harmonics(height, width, rings, harmonics)
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("mean", torch.zeros(channels, rings, harmonics, 2))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(()))
        self.ring_weights = nn.Parameter(torch.ones(channels, rings, 1))
        self.head = mlp([features, 64, 64, max(code_size - 2, 1)])

    def calibrate(self, images: Tensor) -> None:
        self.mean[:, :, 0] = self._moments(images).mean(0)[:, :, 0]
        features = self._invariants(self._moments(images) - self.mean)
        self.centre.copy_(features.mean(0))
        self.spread.copy_(features.std(0).square().mean().sqrt().nan_to_num().clamp(min=1e-3))

    def forward(self, images: Tensor) -> Tensor:
        moments = self._moments(as_float(images)) - self.mean
        direction = F.normalize((moments[..., 1, :] * self.ring_weights).sum((1, 2)), eps=1e-6)
        look = self.head((self._invariants(moments) - self.centre) / self.spread)
        return torch.cat([direction, look], 1)[:, : self.code_size]

    def _moments(self, images: Tensor) -> Tensor:
        pixels = images.flatten(1, 2).mT.flatten(0, 1)
        return (pixels @ self.basis.flatten(1)).view(len(images), *self.mean.shape)

    def _invariants(self, moments: Tensor) -> Tensor:
        return torch.cat([moments[..., :1, 0], moments[..., 1:, :].norm(dim=-1)], -1).flatten(1)


class DialAutoencoder(MixingAutoencoder):
    """Circular harmonics in, the patch decoder out. Use it with concepts of size 2."""

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        *,
        rings: PositiveInt = 8,
        harmonics: Annotated[int, Field(ge=2)] = 6,
        decoder_features: PositiveInt = 24,
        decoder_width: PositiveInt = 256,
        frequency: PositiveFloat = 6.0,
    ) -> None:
        super().__init__(
            shape,
            DialEncoder(shape, code_size, rings, harmonics),
            # Without a leak, patches that the turning never touches die before they are needed.
            PatchDecoder(
                shape, code_size, decoder_features, decoder_width, frequency, leak=0.2, logits=False
            ),
            code_size,
            unmixed=2,
        )

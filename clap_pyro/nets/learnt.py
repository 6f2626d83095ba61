"""Networks for pictures with nothing to track: a few numbers of pose, and the rest for the look."""

import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.errors import InputError
from clap_pyro.nets import digest
from clap_pyro.nets.base import Autoencoder, to_patches
from clap_pyro.nets.layers import InFloat32, follow_range, mlp, waves, within_range
from clap_pyro.nets.patch import PATCH
from clap_pyro.vision.frames import ImageShape

WIDTH = 128
_RANGE = 2.0
"""The pose's waves are this much finer than the look's."""
_SHAPES, _TINTS = 12, 4
_GENTLE = 0.3
"""The gain of a perceptron that corrects a linear map, so that the map learns first."""


def look_size(channels: int) -> int:
    """The numbers of a look: those that shape the masks and, unless frames are grey, the tints."""
    return _SHAPES + _TINTS * channels * (channels > 1)


def as_pose(outputs: Tensor, angles: int) -> Tensor:
    """Each of the first pairs of a network's outputs becomes an angle, in half turns."""
    if not angles:
        return outputs
    across, up = outputs[..., : 2 * angles].unflatten(-1, (angles, 2)).unbind(-1)
    return torch.cat([torch.atan2(up, across + 1e-9) / torch.pi, outputs[..., 2 * angles :]], -1)


def on_circles(pose: Tensor, angles: int) -> Tensor:
    """The inverse of :func:`as_pose`, with each pair at length one."""
    if not angles:
        return pose
    turns = torch.pi * pose[..., :angles]
    pairs = torch.stack([turns.cos(), turns.sin()], -1).flatten(-2)
    return torch.cat([pairs, pose[..., angles:]], -1)


class LearntEncoder(nn.Module):
    """Two perceptrons read a frame's digest: one for its pose, and one for its look.

    The look ends with the frame's tints, which the second corrects, as for the shade of a wall.
    """

    shear: Tensor

    def __init__(
        self, shape: ImageShape, moving: int, angles: int, looks: int, tints: int = 0
    ) -> None:
        super().__init__()
        self.angles, self.shapes = angles, looks - tints * shape[2]
        self.digest = digest.Digest(shape)
        self.pose = mlp([digest.SIZE, WIDTH, WIDTH, moving + angles])
        self.register_buffer("shear", torch.zeros(moving - angles, angles))
        self.look = mlp([digest.SIZE, 2 * WIDTH, WIDTH, looks])
        self.tints = digest.Tints(math.prod(self.digest.sides), tints)

    def calibrate(self, images: Tensor) -> None:
        self.digest.calibrate(images)
        self.tints.calibrate(self.digest.small(images))

    def forward(self, images: Tensor) -> Tensor:
        features, pose, tints = InFloat32(self._read)(images)
        shapes, corrections = self.look(features).tensor_split([self.shapes], -1)
        return torch.cat([pose, shapes, tints + _GENTLE * corrections], -1)

    def _read(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        small = self.digest.small(images)
        features = self.digest.of_small(small)
        pose = as_pose(self.pose(features), self.angles)
        angles, others = pose.tensor_split([self.angles], -1)
        angles = (angles + others @ self.shear + 1) % 2 - 1
        return features, torch.cat([angles, others], -1), self.tints(small)


class LayerDecoder(nn.Module):
    """It draws a few soft masks, patch by patch, and gives each a colour.

    A shape that was learnt in some colours is then known in all. The tints reach the colours
    alone, and partly by a map that all channels share, so the masks have less to learn.
    """

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        moving: int,
        angles: int,
        tints: int,
        layers: int,
        features: int,
        width: int,
        frequency: float,
        dropout: float,
    ) -> None:
        super().__init__()
        self.shape, self.angles = shape, angles
        patches = shape[0] * shape[1] // PATCH**2
        shaping = code_size - tints * shape[2]
        self.waves = waves(shaping + angles, width // 2, frequency * shaping**-0.5)
        self.waves.weight.data[:, : moving + angles] *= (
            _RANGE * (shaping / (moving + angles)) ** 0.5
        )
        self.body = mlp([width // 2, width, width]).extend([nn.SiLU(), nn.Dropout(dropout)])
        self.patches = nn.Linear(width, layers * patches * features)
        self.paint = nn.Linear(features, PATCH**2, bias=False)
        self.bias = nn.Parameter(torch.zeros(layers, patches, PATCH**2))
        self.colours = mlp([code_size + angles, WIDTH, shape[2] * (layers + 1)])
        self.palette = nn.Parameter(torch.eye(shape[2], layers + 1))
        self.tinting = nn.Parameter(2 * torch.rand(tints, layers + 1) - 1)

    def calibrate(self, images: Tensor) -> None:
        planes = to_patches(images.mean(0).movedim(-1, 0).unsqueeze(-1), PATCH)[: len(self.bias)]
        self.bias[: len(planes)] = planes.logit(0.05)

    def forward(self, codes: Tensor) -> Tensor:
        codes = on_circles(codes, self.angles)
        shaping, tints = codes.tensor_split([self.waves.in_features], -1)
        features = F.leaky_relu_(self.patches(self.body(self.waves(shaping).sin())), 0.2)
        masks = self.paint(features.unflatten(1, (*self.bias.shape[:2], -1))).add_(self.bias)
        palette = self.palette + _GENTLE * self.colours(codes).unflatten(1, self.palette.shape)
        palette = palette + tints.unflatten(1, (self.shape[2], len(self.tinting))) @ self.tinting
        planes = torch.baddbmm(palette[..., -1:], palette[..., :-1], masks.sigmoid_().flatten(2))
        height, width, channels = self.shape
        grid = planes.view(-1, channels, height // PATCH, width // PATCH, PATCH, PATCH)
        return grid.permute(0, 2, 4, 3, 5, 1).reshape(-1, *self.shape)


class LearntAutoencoder(Autoencoder):
    """The code is the pose, with its angles first, and then the look.

    :param moving: how many numbers the pose has. With 0, a rehearsal on the data decides.
    :param angles: how many of those wrap.
    :param fixed_pose: keep the pose as the rehearsal left it. Sharp pixels would bend its axes
        towards the decoder's convenience, and away from simple laws.
    :param layers: the decoder's masks; with 0, one more than the frames have channels.
    """

    separable, steadies_look = False, True
    bounds: Tensor
    encoder: LearntEncoder

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        *,
        moving: NonNegativeInt = 0,
        angles: NonNegativeInt = 0,
        fixed_pose: bool = False,
        layers: NonNegativeInt = 0,
        features: PositiveInt = 16,
        width: PositiveInt = 256,
        frequency: PositiveFloat = 1.0,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    ) -> None:
        if not angles <= moving < code_size > 1:
            raise InputError(
                f"The networks learnt need angles ≤ moving < the code's size, and that to be 2 or "
                f"more, but these are {angles}, {moving} and {code_size}."
            )
        moving, layers = moving or code_size // 2, layers or shape[2] + 1
        looks, channels = code_size - moving, shape[2]
        tints = _TINTS * (channels > 1 and looks >= look_size(channels))
        encoder = LearntEncoder(shape, moving, angles, looks, tints)
        decoder = LayerDecoder(
            shape, code_size, moving, angles, tints, layers, features, width, frequency, dropout
        )
        super().__init__(shape, encoder, decoder)
        self.pose_size, self.angles = moving, tuple(range(angles))
        self.register_buffer("bounds", torch.zeros(2, code_size))
        encoder.pose.requires_grad_(not fixed_pose)

    def decode(self, codes: Tensor) -> Tensor:
        if self.training:
            follow_range(self.bounds, codes)
        else:  # A Gaussian law's draws leave a bounded factor's range.
            turns = len(self.angles)
            inside = within_range(self.bounds[:, turns:], codes[..., turns:])
            codes = torch.cat([codes[..., :turns], inside], -1)
        return super().decode(codes)

"""Fast networks for objects that move over a still background.

The code holds each object's place, from -1 to 1 across and down, and then each one's appearance.
Like a spatial transformer, this keeps where apart from what by construction.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.nets.base import Autoencoder, ImageShape, to_patches
from clap_pyro.nets.layers import mlp

CELL = 4


def _appearance_size(code_size: int, objects: int) -> int:
    """Numbers for each object, rounded up: a code that is too short drops the last ones."""
    return max(-(-code_size // objects) - 2, 1)


def _centres(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) * 2 / count - 1


class SpriteEncoder(nn.Module):
    """Each 4 × 4 cell that differs from the background votes for its object's place and look."""

    background: Tensor
    places: Tensor

    def __init__(self, shape: ImageShape, code_size: int, objects: int, features: int) -> None:
        super().__init__()
        height, width, self.channels = shape
        self.code_size, self.objects = code_size, objects
        pixels = CELL * CELL * self.channels
        self.filters = nn.Parameter(torch.rand(features, pixels) / pixels)
        self.offset = nn.Parameter(torch.zeros(features, 2))
        self.appearance = mlp([self.channels + 1, 32, 32, _appearance_size(code_size, objects)])
        down, across = torch.meshgrid(
            _centres(height // CELL), _centres(width // CELL), indexing="ij"
        )
        self.register_buffer("places", torch.stack([across, down], -1).flatten(0, 1))
        self.register_buffer("background", torch.zeros(len(self.places), pixels))

    def calibrate(self, images: Tensor) -> None:
        self.background.copy_(to_patches(images, CELL).median(0).values)

    def forward(self, images: Tensor) -> Tensor:
        change = (to_patches(images, CELL) - self.background).abs_()
        by_channel = torch.eye(self.channels, device=change.device).repeat(CELL * CELL, 1)
        ink = change @ by_channel.to(change.dtype)
        owners = self._owners(ink.sum(-1))
        votes = F.linear(change, self.filters).relu_()
        mass = owners * votes.sum(-1).unsqueeze(1)
        places = mass @ self.places + (owners @ votes) @ self.offset
        places = places / (mass.sum(-1, keepdim=True) + 1e-3)
        ink = owners @ ink
        amount = ink.amax(-1, keepdim=True) + 1e-3
        colour = ink / amount
        looks = self.appearance(torch.cat([4 * colour - 2, (amount / len(self.places)).sqrt()], -1))
        order = self._order(colour, places)
        places, looks = (value.take_along_dim(order, 1) for value in (places, looks))
        return torch.cat([places.flatten(1), looks.mT.flatten(1)], 1)[:, : self.code_size]

    def _owners(self, ink: Tensor) -> Tensor:
        """Share the cells among the objects by weighted k-means: ``(frame, object, cell)``."""
        if self.objects == 1:
            return torch.ones_like(ink).unsqueeze(1)
        strong = ink > 0.3 * ink.amax(-1, keepdim=True)
        centres = self._weighted_centres(ink.unsqueeze(1))
        for found in range(self.objects):
            farthest = (self._distances(centres).amin(1) * strong).argmax(-1)
            seed = self.places[farthest].unsqueeze(1)
            centres = torch.cat([centres, seed], 1) if found else seed
        for _ in range(3):
            owners = (-40 * self._distances(centres)).clamp(min=-80).softmax(1)
            centres = self._weighted_centres(owners * ink.unsqueeze(1))
        return owners * (owners > 1e-4)

    def _weighted_centres(self, weights: Tensor) -> Tensor:
        return weights @ self.places / (weights.sum(-1, keepdim=True) + 1e-6)

    def _distances(self, centres: Tensor) -> Tensor:
        squares = centres.square().sum(-1, keepdim=True) + self.places.square().sum(-1)
        return squares - 2 * centres @ self.places.T

    def _order(self, colour: Tensor, places: Tensor) -> Tensor:
        """By which channels are lit, then from the left, so an object keeps its slot over time."""
        bits = 2 ** torch.arange(self.channels, device=colour.device)
        return (((colour > 0.5) * bits).sum(-1) + 0.25 * places[..., 0]).argsort(1).unsqueeze(-1)


class SpriteDecoder(nn.Module):
    """Draws a sprite from each appearance, shifts it bilinearly, and adds it to the background."""

    background: Tensor

    def __init__(self, shape: ImageShape, code_size: int, objects: int, size: int) -> None:
        super().__init__()
        self.objects, self.size = objects, size
        self.full_size = objects * (2 + _appearance_size(code_size, objects))
        self.sprite = mlp([self.full_size // objects - 2, 64, 64, 32, size * size * shape[2]])
        self.register_buffer("background", torch.zeros(shape))

    def calibrate(self, images: Tensor) -> None:
        self.background.copy_(images.median(0).values)

    def forward(self, codes: Tensor) -> Tensor:
        height, width, channels = self.background.shape
        codes = F.pad(codes, (0, self.full_size - codes.shape[1]))
        places = codes[:, : 2 * self.objects].unflatten(1, (self.objects, 2))
        looks = codes[:, 2 * self.objects :].unflatten(1, (-1, self.objects)).mT
        sprites = self.sprite(4 * looks).unflatten(-1, (self.size * channels, self.size))
        rows = sprites @ self._shift(places[..., 0], width)
        rows = rows.unflatten(2, (self.size, channels)).mT.flatten(1, 2).flatten(2)
        canvas = self._shift(places[..., 1], height).flatten(1, 2).mT @ rows
        return canvas.unflatten(2, (width, channels)) + self.background

    def _shift(self, centre: Tensor, length: int) -> Tensor:
        """Interpolation weights from the sprite's pixels to the canvas's, along one axis."""
        first = (centre + 1) * length / 2 - self.size / 2
        source = first.unsqueeze(-1) + torch.arange(self.size, device=centre.device)
        return (
            1 - (source.unsqueeze(-1) - torch.arange(length, device=centre.device)).abs()
        ).relu()


class SpriteAutoencoder(Autoencoder):
    """For a known number of separate ``objects``, each within ``sprite_size`` pixels."""

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        *,
        objects: PositiveInt = 1,
        sprite_size: PositiveInt = 20,
        features: PositiveInt = 8,
    ) -> None:
        super().__init__(
            shape,
            SpriteEncoder(shape, code_size, objects, features),
            SpriteDecoder(shape, code_size, objects, sprite_size),
        )

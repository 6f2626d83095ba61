"""Fast networks for objects that move over a still background.

The code holds each object's place, from -1 to 1 across and down, and then each one's appearance.
Like a spatial transformer, this keeps where apart from what by construction.
"""

from functools import reduce

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.layers import mlp
from clap_pyro.vision.frames import ImageShape, as_float

CELL = 4


def _appearance_size(code_size: int, objects: int) -> int:
    """Numbers for each object, rounded up: a code that is too short drops the last ones."""
    return max(-(-code_size // objects) - 2, 1)


def _centres(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) * 2 / count - 1


def _as_bytes(images: Tensor) -> Tensor:
    return images if images.dtype == torch.uint8 else (255 * images).round().to(torch.uint8)


class SpriteEncoder(nn.Module):
    """The 4 × 4 cells that differ most from the background vote for their object's place."""

    background: Tensor
    places: Tensor

    def __init__(
        self, shape: ImageShape, code_size: int, objects: int, size: int, features: int
    ) -> None:
        super().__init__()
        height, width, self.channels = shape
        self.code_size, self.objects = code_size, objects
        pixels = CELL * CELL * self.channels
        # Near-equal weights start each place at its object's centre of mass.
        self.filters = nn.Parameter(1 + torch.randn(features, pixels) / 8)
        self.offset = nn.Parameter(torch.zeros(features, 2))
        self.appearance = mlp([self.channels + 1, 32, 32, _appearance_size(code_size, objects)])
        rows, columns = _centres(height // CELL), _centres(width // CELL)
        self.register_buffer("places", torch.cartesian_prod(rows, columns).flip(-1))
        self.register_buffer("background", torch.zeros(shape, dtype=torch.uint8))
        self.voters = min(objects * (size // CELL) ** 2, len(self.places))

    def calibrate(self, images: Tensor) -> None:
        self.background.copy_(_as_bytes(images).median(0).values)

    def forward(self, images: Tensor) -> Tensor:
        change, cells = self._changed_cells(_as_bytes(images))
        ink = change.unflatten(-1, (-1, self.channels)).sum(-2)
        owners = self._owners(ink.sum(-1), cells)
        votes = F.linear(change, self.filters).relu_()
        mass = owners * votes.sum(-1).unsqueeze(1)
        places = mass @ cells + (owners @ votes) @ self.offset / 8
        places = places / (mass.sum(-1, keepdim=True) + 1e-3)
        ink = owners @ ink
        amount = ink.amax(-1, keepdim=True) + 1e-3
        colour = ink / amount
        looks = self.appearance(torch.cat([4 * colour - 2, (amount / len(self.places)).sqrt()], -1))
        order = self._order(colour, places)
        places, looks = (value.take_along_dim(order, 1) for value in (places, looks))
        return torch.cat([places.flatten(1), looks.mT.flatten(1)], 1)[:, : self.code_size]

    def _changed_cells(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The voters' pixels and places. The rest of a frame never leaves its bytes."""
        change = torch.maximum(images, self.background) - torch.minimum(images, self.background)
        count, height, width, _ = change.shape
        cells = change.view(count, height // CELL, CELL, width // CELL, CELL * self.channels)
        # Elementwise maxima are much faster than reductions over such short axes.
        strength = reduce(torch.maximum, reduce(torch.maximum, cells.unbind(2)).unbind(-1))
        chosen = strength.flatten(1).topk(self.voters, sorted=False).indices
        row, column = chosen // (width // CELL), chosen % (width // CELL)
        frame = torch.arange(count, device=images.device).unsqueeze(1)
        return as_float(cells[frame, row, :, column].flatten(2)), self.places[chosen]

    def _owners(self, ink: Tensor, cells: Tensor) -> Tensor:
        """Share the cells among the objects by weighted k-means: ``(frame, object, cell)``."""
        if self.objects == 1:
            return torch.ones_like(ink).unsqueeze(1)

        def middles(weights: Tensor) -> Tensor:
            return weights @ cells / (weights.sum(-1, keepdim=True) + 1e-6)

        def distances(centres: Tensor) -> Tensor:
            return (centres.unsqueeze(2) - cells.unsqueeze(1)).square().sum(-1)

        strong = ink > 0.2 * ink.amax(-1, keepdim=True)
        centres = middles(ink.unsqueeze(1))
        for found in range(self.objects):
            farthest = (distances(centres).amin(1) * strong).argmax(-1)
            seed = cells.take_along_dim(farthest[:, None, None], 1)
            centres = torch.cat([centres, seed], 1) if found else seed
        for _ in range(3):
            owners = (-60 * distances(centres)).softmax(1)
            centres = middles(owners * ink.unsqueeze(1))
        return owners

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
        return canvas.add_(self.background.flatten(1)).unflatten(2, (width, channels))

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
            SpriteEncoder(shape, code_size, objects, sprite_size, features),
            SpriteDecoder(shape, code_size, objects, sprite_size),
        )

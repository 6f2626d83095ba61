"""Fast networks for colour scenes made of a few surfaces that keep their part of the frame.

The code holds each surface's colour, and then the scene's geometry. Geometry is read from
brightness alone, and decides how much of each colour a pixel shows.
"""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.nets.base import to_patches
from clap_pyro.nets.patch import PATCH, MixingAutoencoder, PatchDecoder, PatchEncoder
from clap_pyro.vision.frames import ImageShape, as_float


def _brightness(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, -1)
    return torch.maximum(torch.maximum(red, green), blue)


def _colours(images: Tensor, probes: Tensor) -> Tensor:
    """At these pixels, without their brightness."""
    pixels = as_float(images.flatten(1, 2).index_select(1, probes))
    return pixels / (_brightness(pixels) + 1e-3)


def _find_probes(images: Tensor, count: int) -> Tensor:
    """For each surface in turn, the pixel that explains most of the colours left unexplained."""
    pixels = images.shape[1] * images.shape[2]
    candidates = torch.arange(0, pixels, pixels // 2048 | 1, device=images.device)
    series = _colours(images, candidates)
    series = (series - series.mean(0)).mT.flatten(0, 1)
    gram, found = series.T @ series, []
    for _ in range(count):
        best = (gram.square().sum(0) / (gram.diagonal().abs() + 1e-3)).argmax()
        found.append(candidates[best])
        gram = gram - torch.outer(gram[best], gram[best]) / (gram[best, best].abs() + 1e-3)
    return torch.stack(found)


class PaletteEncoder(nn.Module):
    probes: Tensor

    def __init__(self, shape: ImageShape, geometry_size: int, surfaces: int) -> None:
        super().__init__()
        self.geometry = PatchEncoder((shape[0], shape[1], 1), geometry_size)
        self.register_buffer("probes", torch.zeros(surfaces, dtype=torch.long))

    def calibrate(self, images: Tensor) -> None:
        self.geometry.calibrate(_brightness(images))
        self.probes.copy_(_find_probes(images, len(self.probes)))

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(
            [_colours(images, self.probes).flatten(1), self.geometry(_brightness(images))], 1
        )


class PaletteDecoder(nn.Module):
    """One map for each surface, and one for a backdrop whose colour never changes."""

    def __init__(self, maps: PatchDecoder, surfaces: int) -> None:
        super().__init__()
        self.maps, self.surfaces = maps, surfaces
        self.backdrop = nn.Parameter(torch.ones(3))

    def calibrate(self, images: Tensor) -> None:
        """Start each pixel at its least-squares mix of the colours."""
        pixels, colours = (
            images.flatten(1, 2),
            _colours(images, _find_probes(images, self.surfaces)),
        )
        self.backdrop.copy_(pixels.mean(0)[pixels.var(0, correction=0).sum(-1).argmin()])
        design = self._palette(colours).mT.flatten(0, 1)
        ridge = design.T @ design + 1e-2 * torch.eye(self.surfaces + 1, device=design.device)
        mix = torch.linalg.solve(ridge, design.T @ pixels.mT.flatten(0, 1))
        self.maps.bias.copy_(to_patches(mix.T.reshape(1, *self.maps.shape), PATCH)[0].logit(0.02))

    def forward(self, codes: Tensor) -> Tensor:
        colours, geometry = codes.tensor_split([3 * self.surfaces], 1)
        maps = self.maps(geometry)
        pixels = maps.flatten(1, 2) @ self._palette(colours.unflatten(1, (-1, 3)))
        return pixels.unflatten(1, maps.shape[1:3])

    def _palette(self, colours: Tensor) -> Tensor:
        return torch.cat([colours, self.backdrop.expand(len(colours), 1, 3)], 1)


class PaletteAutoencoder(MixingAutoencoder):
    """The code starts with each surface's red, green and blue: use concepts of size 1 or 3."""

    def __init__(
        self,
        shape: ImageShape,
        code_size: int,
        *,
        surfaces: PositiveInt = 3,
        decoder_features: PositiveInt = 32,
        decoder_width: PositiveInt = 256,
        frequency: PositiveFloat = 3.0,
    ) -> None:
        surfaces = min(surfaces, (code_size - 1) // 3)
        if shape[2] != 3 or surfaces < 1:
            raise InputError(
                "The palette networks need colour frames, and concepts of at least 4 numbers in "
                'all. Set model.networks = "patch", or add concepts.'
            )
        geometry_size, map_shape = code_size - 3 * surfaces, (shape[0], shape[1], surfaces + 1)
        maps = PatchDecoder(
            map_shape,
            geometry_size,
            decoder_features,
            decoder_width,
            frequency,
            leak=0.2,
            logits=False,
        )
        encoder = PaletteEncoder(shape, geometry_size, surfaces)
        super().__init__(shape, encoder, PaletteDecoder(maps, surfaces), code_size, 3 * surfaces)

"""Fast networks for one small figure on a plain ground of any colour.

The ground holds 97% of the sprites' variance. Networks that see raw pixels spend their first
thousands of steps on it, and lose the figure's colour. These keep outline and colours apart;
which latent stands for what is still left to the objective.
"""

import torch
from torch import Tensor, nn

from clap_pyro.nets.base import from_patches
from clap_pyro.nets.layers import mlp
from clap_pyro.nets.patch import PatchEncoder
from clap_pyro.vision.frames import as_float

_CELLS = 8  # along each side


class FigureGroundEncoder(nn.Module):
    """The patch encoder on a map of contrast, plus an MLP of the ground's and figure's colours."""

    def __init__(self, image_size: int, code_size: int) -> None:
        super().__init__()
        self.structure = PatchEncoder((image_size, image_size, 1), code_size)
        self.colours = mlp([6, 32, code_size])

    def calibrate(self, images: Tensor) -> None:
        self.structure.calibrate(_separate(images)[0])

    def forward(self, images: Tensor) -> Tensor:
        contrast, colours = _separate(images)
        return self.structure(contrast) + self.colours(colours)


class FigureGroundDecoder(nn.Module):
    """Blends two colours' logits by a mask, drawn from the code broadcast over a grid of cells."""

    places: Tensor

    def __init__(self, image_size: int, code_size: int, width: int = 24) -> None:
        super().__init__()
        self.size, self.cell = image_size, image_size // _CELLS
        self.from_code, self.from_place = nn.Linear(code_size, width), nn.Linear(2, width)
        self.mask = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, self.cell**2)
        )
        self.colours = mlp([code_size, 32, 6])
        ticks = torch.linspace(-4, 4, _CELLS)
        self.register_buffer("places", torch.cartesian_prod(ticks, ticks), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        cells = self.mask(self.from_code(codes)[:, None] + self.from_place(self.places))
        mask = from_patches(3 * cells - 2, self.cell, (self.size, self.size, 1)).sigmoid()
        ground, figure = (3 * self.colours(codes))[:, :, None, None].chunk(2, dim=1)
        return (ground + (figure - ground) * mask.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _separate(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's distance from the mean colour; that mean, and the mean of what stands out."""
    planes = as_float(images.flatten(1, 2).mT.contiguous())
    ground = planes.mean(2, keepdim=True)
    contrast = (planes - ground).square_().sum(1, keepdim=True)
    figure = (planes * contrast).sum(2, keepdim=True) / (contrast.sum(2, keepdim=True) + 1e-6)
    contrast = contrast / (contrast.amax(2, keepdim=True) + 1e-6)
    colours = torch.cat([4 * ground - 2, 6 * figure - 3.6], dim=1)
    return contrast.view(*images.shape[:3], 1), colours.squeeze(2)

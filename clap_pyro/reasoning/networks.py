"""The image networks of the study: the published convolutions, or the project's fast ones."""

from typing import Literal, get_args

from torch import Tensor, nn

from clap_pyro.data.grids import FactorGrid
from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.patch import PatchDecoder, PatchEncoder
from clap_pyro.reasoning.figure_ground import FigureGroundDecoder, FigureGroundEncoder
from clap_pyro.vision.frames import as_float

Networks = Literal["paper", "patch", "figure-ground"]

_CONV_FEATURES = 1024


def networks_for(grid: FactorGrid, family: Literal["paper", "fast"]) -> Networks:
    if family == "paper":
        return family
    return "figure-ground" if grid.plain_background else "patch"


def image_networks(kind: Networks, image_size: int, outputs: int, latents: int) -> Autoencoder:
    """An encoder to ``outputs`` numbers, and a decoder from ``latents`` to the pixels' logits."""
    check_networks(kind, image_size)
    shape = (image_size, image_size, 3)
    if kind == "figure-ground":
        halves = (
            FigureGroundEncoder(image_size, outputs),
            FigureGroundDecoder(image_size, latents),
        )
        return Autoencoder(shape, *halves)
    if kind == "patch":
        decoder = PatchDecoder(shape, latents, width=128)
        return Autoencoder(shape, PatchEncoder(shape, outputs), decoder)
    encoder = nn.Sequential(
        *_convolutions(late_kernel=2),
        *_relu(nn.Linear(_CONV_FEATURES, 256)),
        nn.Linear(256, outputs),
    )
    deconvolutions = nn.Sequential(
        *_relu(nn.Linear(latents, 256)),
        *_relu(nn.Linear(256, _CONV_FEATURES)),
        nn.Unflatten(1, (64, 4, 4)),
        *_relu(nn.ConvTranspose2d(64, 64, 4, 2, 1)),
        *_relu(nn.ConvTranspose2d(64, 32, 4, 2, 1)),
        *_relu(nn.ConvTranspose2d(32, 32, 4, 2, 1)),
        nn.ConvTranspose2d(32, 3, 4, 2, 1),
        _Permute(0, 2, 3, 1),
    )
    return Autoencoder(shape, _glorot(encoder), _glorot(deconvolutions))


def panel_network(kind: Networks, image_size: int) -> tuple[nn.Module, int]:
    """The from-scratch baseline's embedding of uint8 panels, and its size."""
    check_networks(kind, image_size)
    if kind == "figure-ground":
        return FigureGroundEncoder(image_size, 32), 32
    if kind == "patch":
        return PatchEncoder((image_size, image_size, 3), 32), 32
    return _glorot(nn.Sequential(*_convolutions(late_kernel=4))), _CONV_FEATURES


def discriminator(latents: int, width: int, depth: int) -> nn.Module:
    """FactorVAE's critic: the logits of "joint" and "shuffled"."""
    layers: list[nn.Module] = []
    for size in [latents] + [width] * (depth - 1):
        layers += [nn.Linear(size, width), nn.LeakyReLU(0.2)]
    return _glorot(nn.Sequential(*layers, nn.Linear(width, 2)))


def check_networks(kind: str, image_size: int) -> None:
    if kind not in get_args(Networks):
        raise InputError(f"Unknown networks {kind!r}. Choose from {get_args(Networks)}.")
    if kind == "paper" and image_size != 64:
        raise InputError(f"The paper's networks take 64 pixels, not {image_size}. Choose others.")


class _Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, images: Tensor) -> Tensor:
        return as_float(images).permute(self.order)


def _convolutions(late_kernel: int) -> list[nn.Module]:
    padding = late_kernel // 2 - 1
    return [
        _Permute(0, 3, 1, 2),
        *_relu(nn.Conv2d(3, 32, 4, 2, 1)),
        *_relu(nn.Conv2d(32, 32, 4, 2, 1)),
        *_relu(nn.Conv2d(32, 64, late_kernel, 2, padding)),
        *_relu(nn.Conv2d(64, 64, late_kernel, 2, padding)),
        nn.Flatten(),
    ]


def _relu(layer: nn.Module) -> list[nn.Module]:
    return [layer, nn.ReLU(inplace=True)]


def _glorot(network: nn.Module) -> nn.Module:
    for name, parameter in network.named_parameters():
        (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)
    return network

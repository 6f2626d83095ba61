"""The paper's convolutional networks (supplement B.2), for 64 × 64 frames."""

import torch
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.convlstm import ConvLSTMDecoder
from clap_pyro.vision.frames import ImageShape, as_float


def _normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True)]


class _WholeMapConv(nn.Conv2d):
    """A kernel as large as its input is one matrix product, which is several times faster."""

    def forward(self, maps: Tensor) -> Tensor:
        rows, weight = (value.permute(0, 2, 3, 1).flatten(1) for value in (maps, self.weight))
        return nn.functional.linear(rows, weight, self.bias)[..., None, None]


class ConvEncoder(nn.Module):
    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_normalised(nn.Conv2d(channels, 32, 4, 2, 1)),
            *_normalised(nn.Conv2d(32, 32, 4, 2, 1)),
            *_normalised(nn.Conv2d(32, 64, 4, 2, 1)),
            *_normalised(nn.Conv2d(64, 128, 4, 2, 1)),
            *_normalised(_WholeMapConv(128, 256, 4)),
            _WholeMapConv(256, 512, 1),
            nn.Flatten(),
            nn.Linear(512, code_size),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(as_float(images).permute(0, 3, 1, 2))


class DeconvDecoder(nn.Module):
    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Unflatten(1, (code_size, 1, 1)),
            *_normalised(nn.ConvTranspose2d(code_size, 128, 1)),
            *_normalised(nn.ConvTranspose2d(128, 64, 4)),
            *_normalised(nn.ConvTranspose2d(64, 32, 4, 2, 1)),
            *_normalised(nn.ConvTranspose2d(32, 32, 4, 2, 1)),
            *_normalised(nn.ConvTranspose2d(32, 32, 4, 2, 1)),
            nn.ConvTranspose2d(32, channels, 4, 2, 1),
            nn.Sigmoid(),
        )

    def forward(self, codes: Tensor) -> Tensor:
        return self.layers(codes).permute(0, 2, 3, 1)


class PaperAutoencoder(Autoencoder):
    """The paper's encoder, with its deconvolutions or, for MPI3D, its ConvLSTM decoder."""

    def __init__(self, shape: ImageShape, code_size: int, *, convlstm: bool = False) -> None:
        height, width, channels = shape
        if (height, width) != (64, 64):
            raise InputError(
                f"The paper's networks take 64 × 64 frames, not {height} × {width}. "
                "Set model.image_size = [64, 64]."
            )
        decoder = ConvLSTMDecoder if convlstm else DeconvDecoder
        super().__init__(shape, ConvEncoder(channels, code_size), decoder(channels, code_size))
        # Frames arrive with channels last, which is also the faster layout for convolutions.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

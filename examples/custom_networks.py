"""An encoder and a decoder written from nothing. From the repository's root:

clap-pyro train crpm-triangle --minutes 2 --out runs/mine \\
    --encoder examples.custom_networks:Encoder --decoder examples.custom_networks:Decoder
"""

from torch import Tensor, nn


class Encoder(nn.Module):
    """Floats ``(frame, height, width, channel)``, from 0 to 1, to ``(frame, code_size)``."""

    def __init__(self, shape: tuple[int, int, int], code_size: int, *, features: int = 16) -> None:
        super().__init__()
        height, width, channels = shape
        self.patches = nn.Conv2d(channels, features, kernel_size=8, stride=8)
        size = features * (height // 8) * (width // 8)
        self.head = nn.Sequential(nn.Linear(size, 128), nn.SiLU(), nn.Linear(128, code_size))

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.patches(frames.movedim(-1, 1) - 0.5).tanh().flatten(1))


class Decoder(nn.Module):
    """The reverse."""

    def __init__(self, shape: tuple[int, int, int], code_size: int, *, features: int = 32) -> None:
        super().__init__()
        height, width, channels = shape
        self.grid = (features, height // 8, width // 8)
        size = features * (height // 8) * (width // 8)
        self.stem = nn.Sequential(nn.Linear(code_size, 128), nn.SiLU(), nn.Linear(128, size))
        self.patches = nn.ConvTranspose2d(features, channels, kernel_size=8, stride=8)

    def forward(self, codes: Tensor) -> Tensor:
        return self.patches(self.stem(codes).relu().unflatten(1, self.grid)).movedim(1, -1)

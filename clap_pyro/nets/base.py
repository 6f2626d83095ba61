"""What every family of image networks shares."""

import numpy as np
import torch
from torch import Tensor, nn

ImageShape = tuple[int, int, int]
"""Height, width and channels."""


def as_float(images: Tensor) -> Tensor:
    """Pixels from 0 to 1."""
    if images.dtype == torch.uint8:
        return images.to(torch.get_default_dtype()).mul_(1 / 255)
    return images


def to_uint8(images: Tensor) -> np.ndarray:
    return (255 * images.detach().clamp(0, 1)).round().to(torch.uint8).cpu().numpy()


def to_patches(images: Tensor, size: int) -> Tensor:
    """``(frame, height, width, channel)`` to float ``(frame, patch, pixel)``."""
    count, height, width, channels = images.shape
    rows = images.reshape(count, height // size, size, width // size, size * channels)
    if images.dtype == torch.uint8 and size % 4 == 0 and not torch.compiler.is_compiling():
        # Moving the bytes four at a time is several times faster.
        rows = rows.contiguous().view(torch.int32)
    patches = rows.transpose(2, 3).contiguous().view(images.dtype)
    return as_float(patches.flatten(3).flatten(1, 2))


def from_patches(patches: Tensor, size: int, shape: ImageShape) -> Tensor:
    """The inverse of :func:`to_patches`."""
    height, width, channels = shape
    grid = patches.reshape(-1, height // size, width // size, size, size * channels)
    return grid.transpose(2, 3).reshape(-1, *shape)


class Autoencoder(nn.Module):
    """An encoder from ``(..., height, width, channel)`` to ``(..., code)``, and its decoder."""

    def __init__(self, shape: ImageShape, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = encoder
        self.decoder = decoder
        self.autocast = False

    def encode(self, images: Tensor) -> Tensor:
        """Take uint8 frames, or floats from 0 to 1."""
        codes = self._run(self.encoder, images.reshape(-1, *self.shape))
        return codes.view(*images.shape[:-3], codes.shape[-1])

    def decode(self, codes: Tensor) -> Tensor:
        images = self._run(self.decoder, codes.reshape(-1, codes.shape[-1]))
        return images.reshape(*codes.shape[:-1], *self.shape)

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Before training, start from the statistics of these frames."""
        for network in (self.encoder, self.decoder):
            if hasattr(network, "calibrate"):
                network.calibrate(as_float(images))  # type: ignore[operator]

    def _run(self, network: nn.Module, value: Tensor) -> Tensor:
        if not self.autocast:
            return network(value)
        with torch.autocast(value.device.type, torch.bfloat16):
            return network(value).float()

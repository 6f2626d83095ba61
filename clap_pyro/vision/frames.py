"""Frames as tensors: bytes, or floats from 0 to 1."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

ImageShape = tuple[int, int, int]
"""Height, width and channels."""


class Frames(Protocol):
    """One sequence's uint8 frames, which may be fetched one at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, n: int, /) -> np.ndarray: ...


def as_float(images: Tensor) -> Tensor:
    """Pixels from 0 to 1."""
    if images.dtype == torch.uint8:
        return images.to(torch.get_default_dtype()).mul_(1 / 255)
    return images


def to_uint8(images: Tensor) -> np.ndarray:
    return (255 * images.detach().clamp(0, 1)).round().to(torch.uint8).cpu().numpy()


def sse(predicted: Tensor, truth: Tensor) -> Tensor:
    """Each frame's squared error, summed over pixels and channels that run from 0 to 1."""
    return (as_float(predicted) - as_float(truth)).square_().sum((-3, -2, -1))

"""Frames as tensors: bytes, or floats from 0 to 1."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

_HELD_BYTES = 1 << 22

ImageShape = tuple[int, int, int]
"""Height, width and channels."""


class Frames(Protocol):
    """One sequence's uint8 frames, which may be fetched one at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, n: int, /) -> np.ndarray: ...


class Clip:
    """One sequence's frames, in the order of their times, fetched as they are needed.

    :param fetch: gives a uint8 frame, ``(height, width, channel)``, by its index in the sequence.
    :param times: one for each of the ``indices``, or None where frames have no order.
    :param background: the picture that they were drawn on, from 0 to 255, if that is known.
    """

    def __init__(
        self,
        fetch: Callable[[int], np.ndarray],
        indices: np.ndarray,
        times: np.ndarray | None = None,
        background: np.ndarray | None = None,
    ) -> None:
        order = slice(None) if times is None else np.argsort(times, kind="stable")
        self.fetch, self.indices, self.background = fetch, indices[order], background
        self.times = None if times is None else times[order].astype(float)
        self._held: dict[int, np.ndarray] = {}

    @classmethod
    def of(cls, frames: np.ndarray, times: np.ndarray | None = None) -> "Clip":
        return cls(frames.__getitem__, np.arange(len(frames)), times)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, n: int) -> np.ndarray:
        if n not in self._held:
            frame = np.ascontiguousarray(self.fetch(self.indices[n]))
            if len(self._held) * frame.size > _HELD_BYTES:
                self._held.clear()
            self._held[n] = frame
        return self._held[n]

    def part(self, chosen: np.ndarray) -> "Clip":
        return Clip(self.__getitem__, chosen, None if self.times is None else self.times[chosen])

    def sampled(self, most: int = 48) -> "Clip":
        """Evenly chosen frames, which are enough to find its background."""
        return self.part(evenly(len(self), most))

    @cached_property
    def checksum(self) -> tuple[int, ...]:
        times = b"" if self.times is None else self.times.tobytes()
        frames = (zlib.crc32(self[n].data) for n in range(len(self)))
        return zlib.crc32(times), *self[0].shape, *frames


def evenly(count: int, most: int) -> np.ndarray:
    """At most so many of ``count`` indices, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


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

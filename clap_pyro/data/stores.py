"""Frames that are fetched on demand instead of being held in one array, and their cache."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

_BLOCK_VALUES = 1 << 21


def cache_folder() -> Path:
    """Where generated and unpacked data are kept between runs."""
    return Path(os.environ.get("CLAP_PYRO_CACHE") or "~/.cache/clap_pyro").expanduser()


class FrameStore(ABC):
    """A stand-in for a uint8 array of ``shape`` (S, N, H, W, C). Subclasses define ``frames``."""

    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)
    ndim = 5

    @abstractmethod
    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        """A new (n, H, W, C) array of the frames at n pairs of indices, all in range."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        """Index as an array would, on the sequence axis or the sequence and frame axes."""
        sequence_idx, frame_idx = np.broadcast_arrays(*np.indices(self.shape[:2], sparse=True))
        sequence_idx, frame_idx = sequence_idx[index], frame_idx[index]
        frames = self.frames(sequence_idx.ravel(), frame_idx.ravel())
        return frames.reshape(sequence_idx.shape + self.shape[2:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(materialise(self, np.ones(self.shape[:2], bool)), dtype)


Images = np.ndarray | FrameStore


def gather(images: Images, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
    if isinstance(images, np.ndarray):
        return images[sequence_idx, frame_idx]
    return images.frames(sequence_idx, frame_idx)


def blocks(mask: np.ndarray, frame_shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, ...]]:
    """Index pairs of the true entries of ``mask`` (S, N), a few megabytes of frames at a time."""
    step = max(1, _BLOCK_VALUES // math.prod(frame_shape))
    positions = np.flatnonzero(mask)
    for start in range(0, len(positions), step):
        yield np.divmod(positions[start : start + step], mask.shape[1])


def materialise(images: Images, observed: np.ndarray) -> np.ndarray:
    """A new array of the observed frames, with zeros elsewhere."""
    array = np.zeros(images.shape, np.uint8)
    for index in blocks(observed, images.shape[2:]):
        array[index] = gather(images, *index)
    return array


class Subset(FrameStore):
    """Chosen sequences of other images."""

    def __init__(self, images: Images, chosen: np.ndarray) -> None:
        if isinstance(images, Subset):
            chosen = images.chosen[chosen]
            images = images.images
        self.images: Images = images
        self.chosen: np.ndarray = chosen
        self.shape = (len(chosen), *images.shape[1:])

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        return gather(self.images, self.chosen[sequence_idx], frame_idx)


class Converted(FrameStore):
    """Other images, passed through ``convert`` a block at a time as they are fetched."""

    def __init__(
        self,
        images: Images,
        convert: Callable[[np.ndarray], np.ndarray],
        frame_shape: tuple[int, ...],
    ) -> None:
        self.images, self.convert = images, convert
        self.shape = (*images.shape[:2], *frame_shape)

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        frames = np.empty((len(sequence_idx), *self.shape[2:]), np.uint8)
        step = max(1, _BLOCK_VALUES // math.prod(self.images.shape[2:]))
        for start in range(0, len(frames), step):
            part = slice(start, start + step)
            frames[part] = self.convert(gather(self.images, sequence_idx[part], frame_idx[part]))
        return frames


class Deferred(FrameStore):
    """Images that ``load`` gives, but only once a frame is asked for."""

    def __init__(self, load: Callable[[], Images], shape: tuple[int, ...]) -> None:
        self.load, self.shape = load, shape

    @cached_property
    def images(self) -> Images:
        return self.load()

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        return gather(self.images, sequence_idx, frame_idx)

    def __getstate__(self) -> dict[str, Any]:
        return {"load": self.load, "shape": self.shape}


class Foreign(FrameStore):
    """Another library's lazy array, such as an ``h5py.Dataset``, read frame by frame."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = tuple(array.shape)
        self.dtype = np.dtype(getattr(array, "dtype", np.uint8))

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        if hasattr(self.array, "frames"):
            return self.array.frames(sequence_idx, frame_idx)
        frames = np.empty((len(sequence_idx), *self.shape[2:]), self.dtype)
        for row, pair in enumerate(zip(sequence_idx.tolist(), frame_idx.tolist(), strict=True)):
            frames[row] = self.array[pair]
        return frames

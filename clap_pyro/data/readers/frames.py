"""The frames of an array as uint8 images of the wanted size, in memory or left on disk."""

import math
from functools import partial

import numpy as np

from clap_pyro.data import pixels, stores
from clap_pyro.data.readers.containers import StoredArray
from clap_pyro.data.readers.layout import CANONICAL, arrange, canonical_shape
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.sequences import log_resizing
from clap_pyro.errors import warn


def open_images(
    array: StoredArray, layout: str, observed: np.ndarray, options: ReadOptions, size: SizeRule
) -> stores.Images:
    """The images of a ``ready`` array. Frames of fill values are struck from ``observed``."""
    images: stores.Images
    if isinstance(array.source, np.ndarray) and not array.fills:
        images = arrange(array.source, layout)
    else:
        images = stored = _Stored(array, layout, options.pixel_range)
        if array.fills:
            stored.strike_fills(observed)
    native = images.shape[2:]
    shape = (*wanted_size(size, native[:2]), 1 if native[2] < 3 else 3)
    seen = (stores.gather(images, *index) for index in stores.blocks(observed, native))
    pixel_range = pixels.find_range(images.dtype, seen, options.pixel_range)
    if images.dtype == np.uint8 and not options.pixel_range:
        _warn_if_binary(images, observed)
    if (images.dtype, pixel_range, native) != (np.uint8, (0, 255), shape):
        log_resizing(native[:2], shape[:2])
        convert = partial(pixels.standardise, pixel_range=pixel_range, size=shape[:2])
        images = stores.Converted(images, convert, shape)
    is_mapped = isinstance(array.source, np.memmap) and options.stream is not False
    if is_mapped or options.streams(math.prod(images.shape)):
        return images
    if type(images) is np.ndarray and images.flags.c_contiguous:
        return images
    return stores.materialise(images, observed)


def _warn_if_binary(images: stores.Images, observed: np.ndarray) -> None:
    positions = np.flatnonzero(observed)
    sample = np.divmod(positions[:: max(1, len(positions) // 4)], observed.shape[1])
    if stores.gather(images, *sample).max(initial=0) == 1:
        warn("The frames hold only 0 and 1, nearly black. If 1 is white, give --pixel-range 0 1.")


class _Stored(stores.FrameStore):
    """An array seen as (S, N, H, W, C) in its own pixel type, with black for its fill values."""

    def __init__(self, array: StoredArray, layout: str, ends: pixels.PixelRange | None) -> None:
        self.array, self.layout = array, layout
        self.shape, self.dtype = canonical_shape(array.shape, layout), array.dtype
        self.black = max(ends[0], 0 if array.dtype.kind == "u" else -math.inf) if ends else 0

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        frames = self._read(sequence_idx, frame_idx)
        if self.array.fills:
            frames[self._is_fill(frames)] = self.black
        return frames

    def strike_fills(self, observed: np.ndarray) -> None:
        for index in stores.blocks(observed, self.shape[2:]):
            share = self._is_fill(self._read(*index)).mean(axis=(1, 2, 3))
            observed[index] = share < 1
            if (share % 1).any():
                warn("Some pixels hold the file's fill value, and are read as black.")

    def _is_fill(self, frames: np.ndarray) -> np.ndarray:
        return np.isin(frames, np.array(self.array.fills).astype(self.dtype)) | np.isnan(frames)

    def _read(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        axes = "".join(axis for axis in self.layout if axis in "HWC")
        stored_shape = [self.shape[CANONICAL.index(axis)] for axis in axes]
        frames = np.empty((len(sequence_idx), *stored_shape), self.dtype)
        # In file order, frames that share a compressed chunk unpack it once.
        order = np.lexsort((frame_idx, sequence_idx))
        indices = (
            tuple(s if axis == "S" else n if axis == "N" else slice(None) for axis in self.layout)
            for s, n in zip(sequence_idx[order].tolist(), frame_idx[order].tolist(), strict=True)
        )
        for row, frame in zip(order, self.array.read(indices), strict=True):
            frames[row] = frame
        return np.ascontiguousarray(arrange(frames, "N" + axes, "NHWC"))


class Regrouped(stores.FrameStore):
    """Sequences as rows of positions in one long sequence, whose frames are not copied."""

    def __init__(self, images: stores.Images, rows: np.ndarray) -> None:
        self.images, self.rows = images, rows
        self.shape = (*rows.shape, *images.shape[2:])

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        rows = self.rows[sequence_idx, frame_idx]
        return stores.gather(self.images, np.zeros_like(rows), rows)

"""Sequences from an array, in memory or in a file, of any layout and pixel type."""

import logging
import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from clap_pyro.data import pixels, stores, validation
from clap_pyro.data.generators.matrices import GRID
from clap_pyro.data.readers.containers import StoredArray
from clap_pyro.data.readers.layout import CANONICAL, arrange, canonical_shape, find_layout
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.sequences import Sequences, log_resizing
from clap_pyro.data.writing import FORMAT_VERSION
from clap_pyro.errors import ClapWarning, InputError

logger = logging.getLogger(__name__)

STREAM_ABOVE_BYTES = 2 * 10**9
MPI3D_VIEWS = 40

_AUTHORS_KEYS = ("video", "panel", "image")
_SIDE_KEYS = ("inputs", "observed", "lengths", "factors", "factor_names", "source")


def read_arrays(
    arrays: Mapping[str, StoredArray], options: ReadOptions, size: SizeRule
) -> Sequences:
    """The sequences in an array file."""
    is_ours = _check_version(arrays)
    key = find_key(arrays, options.key)
    array = arrays[key]
    group = key[: key.rfind("/") + 1]
    side = {name: arrays[group + name] for name in _SIDE_KEYS if group + name in arrays}
    side = {name: stored for name, stored in side.items() if stored is not array}

    if not options.layout and key == "images" and array.shape[4:] in ((1,), (3,)):
        layout = CANONICAL
    else:
        layout = find_layout(array.shape, options.layout, {k: v.shape for k, v in side.items()})
    shape = _checked_shape(array.shape, layout)

    values: dict[str, Any] = {name: stored.load() for name, stored in side.items()}
    lengths = validation.as_lengths(values.get("lengths"), shape[:2])
    observed = validation.as_observed(values.get("observed"), lengths, shape[:2])
    inputs = values["inputs"] if "inputs" in values else _authors_inputs(arrays, key, shape)
    inputs = validation.as_inputs(inputs, shape[:2])
    images = open_images(array, layout, observed, options, size)
    return Sequences(
        images if is_ours else without_idle_colour(images, observed),
        inputs,
        observed,
        values.get("factors"),
        np.ravel(values.get("factor_names", ())).astype(str).tolist(),
        str(values["source"]) if is_ours and "source" in values else None,
        lengths,
    )


def read_array(array: np.ndarray, options: ReadOptions, size: SizeRule) -> Sequences:
    """The sequences in an array in memory, or in a memory map, which stays on disk."""
    if not options.layout and array.shape[4:] in ((1,), (3,)):
        layout = CANONICAL
    else:
        layout = find_layout(array.shape, options.layout, {})
    observed = np.ones(_checked_shape(array.shape, layout)[:2], bool)
    images = _convert(arrange(array, layout), observed, options, size)
    if isinstance(array, np.memmap) and options.stream is not False:
        return Sequences(images)
    return Sequences(without_idle_colour(_hold(images, observed), observed))


def open_images(
    array: StoredArray, layout: str, observed: np.ndarray, options: ReadOptions, size: SizeRule
) -> stores.Images:
    """uint8 images of the wanted size, in memory unless they are too many."""
    if options.stream or math.prod(array.shape) * array.dtype.itemsize > STREAM_ABOVE_BYTES:
        raw: stores.Images = _Streamed(array.streamable(), layout)
    else:
        raw = arrange(array.load(), layout)
    images = _convert(raw, observed, options, size)
    is_large = math.prod(images.shape) > STREAM_ABOVE_BYTES
    if options.stream or (options.stream is None and is_large):
        logger.info("Streaming %.1f GB of frames from disk.", math.prod(images.shape) / 1e9)
        return images
    return _hold(images, observed)


def without_idle_colour(images: stores.Images, observed: np.ndarray) -> stores.Images:
    """Grey frames that were stored as RGB, as grey. Streamed frames are not searched."""
    if not isinstance(images, np.ndarray) or images.shape[4] == 1:
        return images
    if all(pixels.is_grey(images[index]) for index in stores.blocks(observed, images.shape[2:])):
        return images[..., :1].copy()
    return images


def find_key(arrays: Mapping[str, StoredArray], given: str | None) -> str:
    listing = ", ".join(f"{key} {array.shape}" for key, array in list(arrays.items())[:12])
    if given:
        if given.strip("/") not in arrays:
            raise InputError(f"--key {given}: there is no such array. Choose from {listing}.")
        return given.strip("/")
    if "images" in arrays:
        return "images"
    ranks = {k: len(a.shape) for k, a in arrays.items() if k.rpartition("/")[2] not in _SIDE_KEYS}
    keys = [key for key, rank in ranks.items() if rank in (4, 5)]
    keys = [key for key in keys if key in _AUTHORS_KEYS] or keys
    keys = keys or [key for key, rank in ranks.items() if rank == 3]
    if len(keys) == 1:
        return keys[0]
    if keys:
        raise InputError(f"several arrays could be the images: {listing}. Name one with --key.")
    raise InputError(
        f"no array looks like images; the file holds {listing or 'nothing'}. "
        "Save them under 'images', as (sequences, frames, height, width, channels)."
    )


def _check_version(arrays: Mapping[str, StoredArray]) -> bool:
    if "format_version" not in arrays:
        return False
    version = arrays["format_version"].load().tolist()
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"the file has format version {version}, and this clap_pyro reads up to "
            f"{FORMAT_VERSION}. Upgrade clap_pyro."
        )
    return True


def _checked_shape(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    if 0 in shape:
        raise InputError(f"the images are empty, of shape {shape}. Give at least one frame.")
    shape = canonical_shape(shape, layout)
    pixels.check_limits(*shape[1:4])
    return shape


def _authors_inputs(
    arrays: Mapping[str, StoredArray], key: str, shape: tuple[int, ...]
) -> np.ndarray | None:
    length = shape[1]
    if key == "video" and "fps" in arrays:
        fps = arrays["fps"].load()
        if fps.size != 1 or fps.dtype.kind not in "uif" or not 0 < fps.item() < math.inf:
            raise InputError("'fps' is not one positive number. Correct it, or give 'inputs'.")
        return np.arange(length) / fps.item()
    if key == "panel" and length == len(GRID):
        return GRID
    if key == "image" and arrays[key].shape[1:3] == (MPI3D_VIEWS, 3) and length == MPI3D_VIEWS:
        return np.arange(length) / length
    return None


def _convert(
    raw: stores.Images, observed: np.ndarray, options: ReadOptions, size: SizeRule
) -> stores.Images:
    native = raw.shape[2:]
    frame_shape = (*wanted_size(size, native[:2]), 1 if native[2] < 3 else 3)
    seen = (stores.gather(raw, *index) for index in stores.blocks(observed, native))
    pixel_range = pixels.find_range(raw.dtype, seen, options.pixel_range)
    if raw.dtype == np.uint8 and pixel_range == (0, 255):
        if options.pixel_range is None:
            _warn_if_binary(raw, observed)
        if frame_shape == native:
            return raw
    log_resizing(native[:2], frame_shape[:2])
    convert = partial(pixels.standardise, pixel_range=pixel_range, size=frame_shape[:2])
    return stores.Converted(raw, convert, frame_shape)


def _warn_if_binary(raw: stores.Images, observed: np.ndarray) -> None:
    positions = np.flatnonzero(observed)
    sample = np.divmod(positions[:: max(1, len(positions) // 4)], observed.shape[1])
    if stores.gather(raw, *sample).max() == 1:
        warnings.warn(
            "The uint8 frames seem to hold only 0 and 1, which is nearly black. "
            "If 1 means white, give --pixel-range 0 1.",
            ClapWarning,
            stacklevel=2,
        )


def _hold(images: stores.Images, observed: np.ndarray) -> np.ndarray:
    if type(images) is np.ndarray and images.flags.c_contiguous:
        return images
    return stores.materialise(images, observed)


class _Streamed(stores.FrameStore):
    """An array on disk, seen as (S, N, H, W, C) in its own pixel type."""

    def __init__(self, array: StoredArray, layout: str) -> None:
        self.array, self.layout = array, layout
        self.shape = canonical_shape(array.shape, layout)
        self.dtype = array.dtype

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        axes = "".join(axis for axis in self.layout if axis in "HWC")
        stored_shape = [self.shape[CANONICAL.index(axis)] for axis in axes]
        frames = np.empty((len(sequence_idx), *stored_shape), self.dtype)
        # In file order, frames that share a compressed chunk unpack it once.
        order = np.lexsort((frame_idx, sequence_idx))
        indices = [
            tuple(s if axis == "S" else n if axis == "N" else slice(None) for axis in self.layout)
            for s, n in zip(sequence_idx[order].tolist(), frame_idx[order].tolist(), strict=True)
        ]
        if indices:
            self.array.read_into([frames[row] for row in order], indices)
        return np.ascontiguousarray(arrange(frames, "N" + axes, "NHWC"))

"""Checks that bring each part of a set of sequences into its one canonical form."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.data import pixels, stores
from clap_pyro.errors import InputError


def as_images(images: Any) -> stores.Images:
    if not isinstance(images, np.ndarray | stores.FrameStore):
        is_lazy = hasattr(images, "shape") and not hasattr(images, "numpy")  # a tensor is not
        images = stores.Foreign(images) if is_lazy else numbers(images, "images")
    if images.ndim != 5 or images.shape[4] not in (1, 3):
        raise InputError(
            f"'images' has shape {images.shape}, not (sequences, frames, height, width, 1 or 3). "
            "Rearrange it, or pass it to load_data, which takes other layouts."
        )
    if 0 in images.shape:
        raise InputError(f"'images' is empty, of shape {images.shape}. Give at least one frame.")
    pixels.check_limits(*images.shape[1:4])
    return images


def as_uint8(images: stores.Images, observed: np.ndarray) -> stores.Images:
    if images.dtype == np.uint8:
        return images
    seen = (stores.gather(images, *index) for index in stores.blocks(observed, images.shape[2:]))
    convert = partial(pixels.to_uint8, pixel_range=pixels.find_range(images.dtype, seen))
    converted = stores.Converted(images, convert, images.shape[2:])
    if isinstance(images, np.memmap | stores.FrameStore):
        return converted
    return stores.materialise(converted, observed)


def as_size(size: Sequence[int]) -> pixels.Size:
    if len(size) != 2 or min(size) < 1:
        raise InputError(f"A frame size is a positive height and width, not {size}.")
    return int(size[0]), int(size[1])


def as_lengths(lengths: ArrayLike | None, grid: tuple[int, ...]) -> np.ndarray:
    count, length = grid
    if lengths is None:
        return np.full(count, length, np.int64)
    array = numbers(lengths, "lengths")
    if array.size != count or not np.isin(array, np.arange(1, length + 1)).all():
        raise InputError(
            f"'lengths' does not fit the images. Give {count} whole numbers from 1 to {length}."
        )
    return array.reshape(count).astype(np.int64)


def as_observed(
    observed: ArrayLike | None, lengths: np.ndarray, grid: tuple[int, ...]
) -> np.ndarray:
    mask = np.arange(grid[1]) < lengths[:, None]
    if observed is not None:
        array = numbers(observed, "observed")
        if array.shape not in (grid, grid[1:]):
            raise InputError(
                f"'observed' has shape {array.shape}, but the images need {grid}. "
                "Give one flag for each frame of each sequence."
            )
        if array.dtype != bool and not np.isin(array, (0, 1)).all():
            raise InputError("'observed' holds other values than 0 and 1. Give true or false.")
        mask &= array.astype(bool)
    empty = np.flatnonzero(~mask.any(axis=1))
    if empty.size:
        raise InputError(
            f"sequence {empty[0]} has no observed frame. Remove it, or mark a frame as observed."
        )
    return mask


def as_inputs(inputs: ArrayLike | None, grid: tuple[int, ...]) -> np.ndarray | None:
    if inputs is None:
        return None
    count, length = grid
    array = given = numbers(inputs, "inputs").astype(np.float64)
    # Where S equals N a matrix could be either; (N, X) is the documented form.
    if array.ndim == 1 or (array.shape == grid and count != length):
        array = array[..., None]
    if array.shape[:-1] not in (grid, (length,)) or array.size == 0:
        raise InputError(
            f"'inputs' has shape {given.shape}, but there are {count} sequences of {length} "
            f"frames. Give ({length},), ({length}, X) or ({count}, {length}, X)."
        )
    return array


def without_nan(
    inputs: np.ndarray, lengths: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finite inputs, and lengths that end where a sequence's inputs turn to NaN for good."""
    known = np.isfinite(inputs).all(axis=-1)
    if known.all():
        return inputs, lengths
    position = np.arange(observed.shape[1])
    real = (known | observed) & (position < lengths[:, None])
    lengths = (real * position).max(axis=1) + 1
    unknown = np.argwhere(~known & (position < lengths[:, None]))
    if unknown.size:
        raise InputError(
            f"'inputs' holds NaN or infinity at frame {unknown[0, 1]} of sequence "
            f"{unknown[0, 0]}. Give every frame an input; only padding at the end needs none."
        )
    # Padding repeats the first input, which leaves the inputs' range as it was.
    return np.where(known[..., None], inputs, inputs[..., :1, :]), lengths


def as_factors(
    factors: ArrayLike | None, names: tuple[str, ...], grid: tuple[int, ...]
) -> np.ndarray | None:
    if factors is None:
        return None
    array = numbers(factors, "factors")
    if array.shape == grid:
        array = array[..., None]
    if array.shape[:-1] != grid:
        raise InputError(
            f"'factors' has shape {array.shape}, which does not fit the images. "
            f"Give ({grid[0]}, {grid[1]}, K), or leave it out."
        )
    if names and len(names) != array.shape[2]:
        raise InputError(
            f"there are {array.shape[2]} factors but {len(names)} 'factor_names'. Name each once."
        )
    return array


def numbers(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            f"the parts of '{name}' differ in shape. Pad them to one shape and give 'lengths'."
        ) from error
    if array.dtype.kind not in "buif":
        raise InputError(f"'{name}' holds {array.dtype} values. Give numbers.")
    return array

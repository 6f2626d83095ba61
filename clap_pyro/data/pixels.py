"""Turning any pixel type, size and colour mode into 8-bit grey or RGB."""

import warnings
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from clap_pyro.errors import ClapWarning, InputError

MAX_PIXELS = 8192 * 8192
MAX_FRAMES = 100_000

Size = tuple[int, int]
PixelRange = tuple[float, float]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_OVERSHOOT = 0.01  # share of the range by which filtered float images may leave it


def check_limits(length: int, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(
            f"frames of {height} × {width} are over the limit of {MAX_PIXELS:,} pixels a frame. "
            "Reduce them first."
        )
    if length > MAX_FRAMES:
        raise InputError(
            f"a sequence of {length:,} frames is over the limit of {MAX_FRAMES:,}. "
            "Cut it into shorter sequences."
        )


def measuring_size(native: tuple[int, ...], frames: int) -> Size:
    """The size at which things are followed. A long sequence gets less, to bound time and disk."""
    pixels = min(max(1.2e8 / frames, min(640 * 480, 1e9 / frames)), 1280 * 720)
    scale = min((pixels / (native[0] * native[1])) ** 0.5, 1)
    return max(round(native[0] * scale), 1), max(round(native[1] * scale), 1)


def find_range(
    dtype: np.dtype, blocks: Iterable[np.ndarray], given: PixelRange | None = None
) -> PixelRange:
    """The values of black and white. ``blocks``, the observed frames, are read only if need be."""
    if dtype.kind not in "buif":
        raise InputError(f"the images hold {dtype} values. Save them as integers or floats.")
    if given and dtype.kind != "f":
        return given
    if dtype == np.bool_:
        return 0, 1
    if dtype == np.uint8:
        return 0, 255
    low = high = 0.0
    whole = True
    for block in blocks:
        if block.size == 0:
            continue
        least, most = float(block.min()), float(block.max())
        if not np.isfinite([least, most]).all():
            raise InputError(
                "an observed frame holds NaN or infinity. Repair it, or mark it false in "
                "'observed'."
            )
        low, high = min(low, least), max(high, most)
        whole = whole and (dtype.kind != "f" or bool((block == np.rint(block)).all()))
    if given:
        return given
    black, white = _usual_range(low, high, whole, dtype.kind == "f")
    if white == 65535 and high < 16384:
        bits = 12 if high < 4096 else 14
        warnings.warn(
            f"The brightest pixel is {high:g} of 65535, so the frames are dark. If the camera "
            f"has {bits} bits, give --pixel-range 0 {2**bits - 1}; if not, --pixel-range 0 65535.",
            ClapWarning,
            stacklevel=2,
        )
    return black, white


def _usual_range(low: float, high: float, whole: bool, is_float: bool) -> PixelRange:
    slack = _OVERSHOOT if is_float else 0
    for white in (1, 255) if is_float else (1, 255, 65535):
        if -slack * white <= low and high <= (1 + slack) * white:
            # Fractions up to 3, say, are more likely standardised than nearly black.
            if white == 255 and high < 16 and not whole:
                break
            return 0, white
    raise InputError(
        f"pixel values run from {low:g} to {high:g}, which is neither 0–1 nor 0–255. "
        "Give the values of black and white with --pixel-range LOW HIGH."
    )


def to_uint8(frames: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    if frames.dtype == np.uint8 and pixel_range == (0, 255):
        return frames
    low, high = pixel_range
    with np.errstate(over="ignore", invalid="ignore"):  # unobserved frames may hold anything
        scaled = (frames.astype(np.float64) - low) * (255 / (high - low))
    return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)


def standardise(frames: np.ndarray, pixel_range: PixelRange, size: Size) -> np.ndarray:
    """Frames (n, H, W, 1 to 4) of any type as uint8 grey or RGB of ``size``."""
    return resize(_drop_alpha(to_uint8(frames, pixel_range)), size)


def _drop_alpha(frames: np.ndarray) -> np.ndarray:
    """Lay uint8 frames with an alpha channel (2 or 4 channels, last) over black."""
    if frames.shape[-1] not in (2, 4):
        return frames
    colour, alpha = frames[..., :-1], frames[..., -1:]
    if (alpha == 255).all():
        return colour
    warnings.warn("Transparent pixels are laid over black.", ClapWarning, stacklevel=2)
    return ((colour.astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)


def is_grey(frames: np.ndarray) -> bool:
    return all(np.array_equal(frames[..., 0], frames[..., c]) for c in range(1, frames.shape[-1]))


def fewest_channels(frames: np.ndarray) -> np.ndarray:
    return frames[..., :1].copy() if is_grey(frames) else frames


def resize(frames: np.ndarray, size: Size, channels: int | None = None) -> np.ndarray:
    """Area-average uint8 frames (n, H, W, C) to ``size``, and convert between grey and RGB."""
    if frames.shape[1:3] != size:
        frames = _area_average(frames, size)
    if channels == 3 and frames.shape[-1] == 1:
        frames = frames.repeat(3, axis=-1)
    elif channels == 1 and frames.shape[-1] == 3:
        frames = np.rint((frames * _LUMA).sum(-1, keepdims=True)).astype(np.uint8)
    return np.ascontiguousarray(frames)


def _area_average(frames: np.ndarray, size: Size) -> np.ndarray:
    count, height, width, channels = frames.shape
    # Integer weights keep the sums exact, so rounding never depends on the batch or the BLAS.
    down, across = _overlaps(height, size[0]), _overlaps(width, size[1])
    exact = np.float32 if 255 * height < 2**24 else np.float64
    rows = frames.reshape(count, height, width * channels)
    lowered = np.empty((count, size[0], width * channels))
    for row, weights in enumerate(down):
        # Only this row's band is turned into floats, which keeps a large frame in the cache.
        band = slice(row * height // size[0], -(-(row + 1) * height // size[0]))
        lowered[:, row] = weights[band].astype(exact) @ rows[:, band].astype(exact)
    planes = np.moveaxis(lowered.reshape(count, size[0], width, channels), -1, 1)
    sums = (planes.reshape(-1, width) @ across.T).reshape(count, channels, *size)
    return np.moveaxis(np.rint(sums / (height * width)).astype(np.uint8), 1, -1)


@lru_cache(maxsize=8)
def _overlaps(old: int, new: int) -> np.ndarray:
    """(new, old): how much of each old pixel lies in each new one, in units of 1 / new."""
    new_start = np.arange(new)[:, None] * old
    old_start = np.arange(old) * new
    overlap = np.minimum(new_start + old, old_start + new) - np.maximum(new_start, old_start)
    return overlap.clip(min=0).astype(np.float64)

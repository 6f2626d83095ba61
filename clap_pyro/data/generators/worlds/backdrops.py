"""Backgrounds (3, 1, H, W) that a seed picks, and a moving camera's view of a wide one."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from clap_pyro.data.generators.worlds.canvas import SIDE, Value, texture

_WIDE = 2 * SIDE

Backdrop = Callable[[int], np.ndarray]


def blotches(seed: int) -> np.ndarray:
    return texture(seed, 6, 0.05, 0.65)


@lru_cache(maxsize=16)
def pattern(seed: int) -> np.ndarray:
    """Fine and sharp: stripes, tiles or rectangles."""
    rng = np.random.default_rng(seed)
    if seed % 3 == 2:
        return _with_rectangles(blotches(seed), rng, 120)
    y, x = np.mgrid[:SIDE, :SIDE]
    if seed % 3:
        width, left, top = rng.integers(3, 8, 3)
        picks = rng.integers(4, size=(SIDE, SIDE))[(y + top) // width, (x + left) // width]
    else:
        angle, width = rng.uniform(0, np.pi), rng.uniform(2, 5)
        picks = ((x * np.cos(angle) + y * np.sin(angle)) // width).astype(int) % 3
    return rng.uniform(0.05, 0.65, (3, 1, 4)).astype(np.float32)[..., picks]


@lru_cache(maxsize=16)
def landscape(seed: int) -> np.ndarray:
    """Twice as wide and high as the frame, with corners by which a camera can be followed."""
    # A stream apart from the blotches', so that the two are unrelated.
    rng = np.random.default_rng((seed, 1))
    return _with_rectangles(texture(seed, 14, 0.05, 0.65, _WIDE), rng, 110)


def view(backdrop: Backdrop, seeds: np.ndarray, camera: tuple[Value, Value] = (0, 0)) -> np.ndarray:
    """Each frame's window (3, n, H, W), ``camera`` pixels right of and below the middle one."""
    frames = []
    for seed, *offsets in zip(*map(np.ravel, np.broadcast_arrays(seeds, *camera)), strict=True):
        window = backdrop(abs(round(seed)))[:, 0]
        for axis, offset in zip((2, 1), offsets, strict=True):
            whole, part = divmod(float(offset) + (window.shape[axis] - SIDE) / 2, 1)
            at = np.arange(SIDE) + int(whole)
            near, far = (window.take(at + step, axis, mode="clip") for step in (0, 1))
            window = near + part * (far - near)
        frames.append(window)
    return np.stack(frames, 1)


def _with_rectangles(ground: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    picture = ground.copy()
    corners, sides = rng.integers(-4, ground.shape[-1], (count, 2)), rng.integers(4, 11, (count, 2))
    for (left, top), (right, bottom) in zip(corners.clip(0), corners + sides, strict=True):
        picture[..., top:bottom, left:right] = rng.uniform(0.05, 0.65, (3, 1, 1, 1))
    return picture

"""Worlds in which each look is a whole picture: the user's own, or a digit drawn from a seed."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from clap_pyro.data import validation
from clap_pyro.data.generators.worlds.canvas import Canvas
from clap_pyro.data.generators.worlds.motions import line, one_of, oscillator, rotation
from clap_pyro.data.generators.worlds.world import Factors, World
from clap_pyro.errors import InputError

_STAMP = 28
# The points that the pen passes through, for 0 to 9: pairs of x and y, each from 0 to 9.
_STROKES = (
    "50 22 16 49 77 83 50",
    "42 50 53 56 59",
    "22 40 72 55 19 48 89",
    "21 50 72 44 76 59 18",
    "85 45 15 33 60 64 69",
    "80 50 30 24 54 77 49 18",
    "60 33 27 49 77 55 27",
    "10 40 80 63 56 39",
    "71 40 22 55 77 49 27 54 71",
    "72 50 22 44 72 66 59",
)


def picture_world(pictures: ArrayLike, *, travels: bool = True, turns: bool = False) -> World:
    """A world in which each sequence shows one of these pictures, on black.

    Every split draws from all the pictures: for new looks in a test, make a second world.

    :param pictures: (P, H, W) or (P, H, W, C). They are fitted into 28 × 28 pixels.
    """
    array = validation.numbers(pictures, "pictures")
    if array.ndim not in (3, 4) or not (travels or turns):
        raise InputError(
            "Give pictures as (P, H, W) or (P, H, W, C), and let them travel, turn or both."
        )
    images = validation.as_images(array.reshape(1, *array.shape[:3], -1))
    frames = np.asarray(validation.as_uint8(images, np.ones(images.shape[:2], bool)))[0]
    stamps = [
        ImageOps.contain(Image.fromarray(f if f.shape[2] == 3 else f[..., 0]), (_STAMP, _STAMP))
        for f in frames
    ]
    return _world("pictures", stamps.__getitem__, len(stamps), travels, turns)


def _world(
    name: str, stamp: Callable[[int], Image.Image], count: int, travels: bool, turns: bool
) -> World:
    def paint(canvas: Canvas, f: Factors) -> None:
        stamps = [stamp(round(index) % count) for index in f.picture.ravel()]
        canvas.pictures(stamps, (f.x, f.y) if travels else (32, 32), f.angle if turns else 0)

    moving = {"x": line(14, 50), "y": oscillator((28, 36), (6, 14), (1.8, 3.2))} if travels else {}
    if turns:
        moving["angle"] = rotation((2.4, 5), symmetry=1)
    return World(name, {"picture": one_of(count)}, moving, paint)


@lru_cache(maxsize=1024)
def _digit(seed: int) -> Image.Image:
    """The seed's last digit in a hand of its own: a spline through jittered, slanted points."""
    from scipy.interpolate import CubicSpline

    rng = np.random.default_rng(seed)
    points = np.array([list(pair) for pair in _STROKES[seed % 10].split()], float) - 4.5
    points = (points + rng.normal(0, 0.45, points.shape)) * rng.uniform((1.3, 1.7), (2.0, 2.1))
    points[:, 0] -= rng.normal(0.1, 0.2) * points[:, 1]
    path = CubicSpline(np.linspace(0, 1, len(points)), points)(np.linspace(0, 1, 100))
    centres, pen = np.arange(_STAMP) + 0.5 - _STAMP / 2, rng.uniform(1.0, 1.8)
    middle = path.mean(0)
    # The second pass centres the ink, so that a frame alone tells where the digit is.
    for _ in range(2):
        x, y = (path - middle).clip(-11, 11).T
        squares = (centres[:, None] - x) ** 2 + (centres[:, None, None] - y) ** 2
        ink = (0.5 + (pen - np.sqrt(squares.min(-1))) / 1.3).clip(0, 1)
        middle += np.array([ink.sum(0), ink.sum(1)]) @ centres / ink.sum()
    return Image.fromarray((255 * ink + 0.5).astype(np.uint8))


DIGIT = _world("digit", _digit, 10**7, travels=True, turns=False)

"""Coloured sprites on grey: the colouring that both sprite grids share, and our own masks."""

from abc import abstractmethod
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clap_pyro.data.grids.grid import FULL_SIZE, FactorGrid, block_sums

_BACKGROUNDS = np.linspace(0, 1, 5)
_COLOURS = np.array(  # six evenly spaced HUSL hues
    [
        (0.9096, 0.5883, 0.3658),
        (0.6350, 0.6928, 0.3627),
        (0.3765, 0.7284, 0.5963),
        (0.3955, 0.7074, 0.7875),
        (0.6964, 0.6221, 0.8997),
        (0.9082, 0.5511, 0.7494),
    ]
)
_SHAPES, _SCALES, _ORIENTATIONS, _POSITIONS = 3, 6, 40, 32


class ColouredMasks(FactorGrid):
    """Paints binary masks that are indexed by shape, scale, orientation, x and y."""

    factor_names = ("background", "colour", "shape", "scale", "x", "y")
    plain_background = True

    def __init__(self, mask_sizes: tuple[int, ...], image_size: int) -> None:
        super().__init__(image_size)
        shapes, scales, self.nuisance_size, columns, rows = mask_sizes
        self.factor_sizes = (len(_BACKGROUNDS), len(_COLOURS), shapes, scales, columns, rows)
        self.puzzle_sizes = tuple(map(min, self.factor_sizes, (5, 6, 3, 3, 4, 4)))
        self._block = FULL_SIZE // image_size
        cover = np.linspace(0, 1, self._block**2 + 1)[:, None]
        blends = _BACKGROUNDS[:, None, None, None] * (1 - cover) + _COLOURS[:, None] * cover
        self._palettes = (255 * blends).round().astype(np.uint8)  # (background, colour, cover, 3)

    def _draw(self, factors: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        background, colour, shape, scale, x, y = factors.T
        cover = block_sums(self._masks(shape, scale, nuisance, x, y), self._block, np.uint8)
        first = (background * len(_COLOURS) + colour) * self._palettes.shape[2]
        # Opaque 3-byte items are gathered several times faster than rows of an array.
        colours = self._palettes.reshape(-1).view("V3").take(first[:, None, None] + cover)
        return colours.view(np.uint8).reshape(*cover.shape, 3)

    @abstractmethod
    def _masks(self, *levels: np.ndarray) -> np.ndarray:
        """Masks (n, 64, 64) of 0 and 1."""


class RenderedSprites(ColouredMasks):
    """Our squares, ellipses and hearts, on dSprites' factor grid. Not the official pixels."""

    name = "rendered-sprites"

    def __init__(self, image_size: int = FULL_SIZE) -> None:
        super().__init__((_SHAPES, _SCALES, _ORIENTATIONS, _POSITIONS, _POSITIONS), image_size)

    def _masks(self, *levels: np.ndarray) -> np.ndarray:
        shape, scale, orientation, x, y = levels
        return _windows()[shape, scale, orientation, _POSITIONS - 1 - y, _POSITIONS - 1 - x]


@cache
def _windows() -> np.ndarray:
    """Each sprite is drawn once, mid-canvas; a position is a window onto that canvas."""
    side = FULL_SIZE + _POSITIONS - 1
    right = np.arange(side, dtype=np.float32) - side // 2
    up = -right[:, None]
    scale = np.linspace(0.5, 1, _SCALES, dtype=np.float32)[:, None, None, None]
    angle = np.linspace(0, 2 * np.pi, _ORIENTATIONS, dtype=np.float32)[:, None, None]
    u = (right * np.cos(angle) + up * np.sin(angle)) / scale
    v = (up * np.cos(angle) - right * np.sin(angle)) / scale
    square = np.maximum(abs(u), abs(v)) < 10.2
    ellipse = (u / 13.6) ** 2 + (v / 6.8) ** 2 < 1
    heart = (u / 10.5) ** 2 + (v / 8.4 + 0.45 - 0.8 * np.sqrt(abs(u) / 10.5)) ** 2 < 1
    canvases = np.stack([square, ellipse, heart]).view(np.uint8)
    return sliding_window_view(canvases, (FULL_SIZE, FULL_SIZE), axis=(3, 4))

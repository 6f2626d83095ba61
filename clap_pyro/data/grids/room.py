"""Our room: on 3dshapes' factor grid, and as azimuth sweeps, which are sequences for CLAP."""

import colorsys
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.data.grids.grid import FULL_SIZE, FactorGrid, block_sums
from clap_pyro.data.grids.raycast import SHAPES, light_map
from clap_pyro.data.sequences import Sequences
from clap_pyro.data.stores import FrameStore
from clap_pyro.errors import InputError

FACTOR_NAMES = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "azimuth")
PUZZLE_SIZES = (10, 10, 10, 4, 4, 4)
ROOM_FACTOR_NAMES = FACTOR_NAMES
ROOM_CATEGORICAL = (True, True, True, True, True, False)

_SCALES = np.linspace(0.75, 1.25, 8).tolist()
_HUES = [colorsys.hsv_to_rgb(hue / 10, 0.9, 1) for hue in range(10)]
_COLOURS = np.array([*_HUES, (0.62, 0.84, 0.98)], np.float32)  # the last is the sky

_VIEWS, _DEGREES = 40, 60
# Each split's default size, and its share of the 32,000 scenes.
_SPLITS = {
    "train": (1500, slice(0, 22_400)),
    "validation": (100, slice(22_400, 25_600)),
    "test": (200, slice(25_600, None)),
}


class RenderedRoom(FactorGrid):
    """A ray-cast solid in a room, seen from ``views`` azimuths. Not the official pixels."""

    name = "rendered-room"
    factor_names = FACTOR_NAMES
    puzzle_sizes = PUZZLE_SIZES

    def __init__(self, image_size: int = FULL_SIZE, views: int = 15, degrees: float = 30) -> None:
        super().__init__(image_size)
        self.factor_sizes = (len(_HUES),) * 3 + (len(_SCALES), len(SHAPES), views)
        self._azimuths = np.linspace(-degrees, degrees, views).tolist()
        self._maps: dict[tuple[int, int, int], np.ndarray] = {}

    def _draw(self, factors: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        block = FULL_SIZE // self.image_size
        images = np.empty((len(factors), self.image_size, self.image_size, 3), np.uint8)
        pixels = images.reshape(len(factors), self.image_size**2, 3)
        colours = _COLOURS[np.insert(factors[:, :3], 3, -1, axis=1)] / block**2
        for index, (scale, shape, view) in enumerate(factors[:, 3:].tolist()):
            light = self._maps.get((scale, shape, view))
            if light is None:
                full = light_map(shape, _SCALES[scale], self._azimuths[view])
                summed = block_sums(full[None], block, np.uint8 if block == 1 else np.uint16)
                light = self._maps[scale, shape, view] = summed.reshape(-1, 4)
            pixels[index] = light.astype(np.float32) @ colours[index]
        return images


def render_room(factors: ArrayLike) -> np.ndarray:
    """Frames (..., 64, 64, 3) for the sweeps' factors (..., 6), which are levels from 0."""
    factors = np.asarray(factors)
    frames = _room().render(factors.reshape(-1, factors.shape[-1]))
    return frames.reshape(*factors.shape[:-1], *frames.shape[1:])


def room_sweeps(split: str, count: int | None = None, seed: int = 0) -> Sequences:
    """Scenes of the room, each from 40 azimuths over 120°, with input index / 40.

    Whatever their seeds, "train", "validation" and "test" share no scene. By default they hold
    1,500, 100 and 200. Frames are drawn when they are asked for.
    """
    if split not in _SPLITS:
        raise InputError(f"There is no split {split!r}. Choose from {', '.join(_SPLITS)}.")
    default, share = _SPLITS[split]
    sizes = _room().factor_sizes[:-1]
    # NumPy never alters the legacy stream, so the splits stay put.
    pool = np.random.RandomState(0).permutation(np.prod(sizes))[share]
    count = default if count is None else count
    if not 1 <= count <= len(pool):
        raise InputError(f"--count is {count}. The room's {split} split has 1 to {len(pool)}.")
    scenes = np.random.default_rng(seed).permutation(pool)[:count]
    levels = np.unravel_index(scenes[:, None] * _VIEWS + np.arange(_VIEWS), (*sizes, _VIEWS))
    factors = np.stack(levels, axis=-1).astype(np.uint8)
    inputs = np.arange(_VIEWS)[:, None] / _VIEWS
    return Sequences(_Frames(factors), inputs, None, factors, ROOM_FACTOR_NAMES, "room")


@cache
def _room() -> RenderedRoom:
    return RenderedRoom(views=_VIEWS, degrees=_DEGREES)


class _Frames(FrameStore):
    def __init__(self, factors: np.ndarray) -> None:
        self._factors = factors
        self.shape = (*factors.shape[:2], _room().image_size, _room().image_size, 3)

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        return render_room(self._factors[sequence_idx, frame_idx])

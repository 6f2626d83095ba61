"""Our room, on 3dshapes' factor grid."""

import colorsys

import numpy as np

from clap_pyro.data.grids.grid import FULL_SIZE, FactorGrid, block_sums
from clap_pyro.data.grids.raycast import SHAPES, light_map

FACTOR_NAMES = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "azimuth")
PUZZLE_SIZES = (10, 10, 10, 4, 4, 4)

_SCALES = np.linspace(0.75, 1.25, 8).tolist()
_HUES = [colorsys.hsv_to_rgb(hue / 10, 0.9, 1) for hue in range(10)]
_COLOURS = np.array([*_HUES, (0.62, 0.84, 0.98)], np.float32)  # the last is the sky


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

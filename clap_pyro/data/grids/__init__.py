"""Images indexed by independent factors: dSprites, 3dshapes, and our two look-alikes."""

from clap_pyro.data.grids.grid import FactorGrid
from clap_pyro.data.grids.load import GRID_NAMES, load_grid
from clap_pyro.data.grids.room import ROOM_CATEGORICAL, ROOM_FACTOR_NAMES, render_room, room_sweeps

__all__ = [
    "GRID_NAMES",
    "ROOM_CATEGORICAL",
    "ROOM_FACTOR_NAMES",
    "FactorGrid",
    "load_grid",
    "render_room",
    "room_sweeps",
]

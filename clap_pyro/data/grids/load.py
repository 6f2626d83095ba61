"""Finding a grid by name or path."""

from pathlib import Path

from clap_pyro.data.grids.grid import FULL_SIZE, FactorGrid
from clap_pyro.data.grids.official import DSprites, Shapes3D
from clap_pyro.data.grids.room import RenderedRoom
from clap_pyro.data.grids.sprites import RenderedSprites
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

_RENDERERS = {RenderedSprites.name: RenderedSprites, RenderedRoom.name: RenderedRoom}
GRID_NAMES = tuple(_RENDERERS)


def load_grid(source: PathLike, image_size: int = FULL_SIZE) -> FactorGrid:
    """A grid of ours by name, or the official dSprites or 3dshapes file at a path.

    :param image_size: 64, or 32 or 16 by area averaging.
    """
    if isinstance(source, str) and source in _RENDERERS:
        return _RENDERERS[source](image_size)
    path = Path(source).expanduser()
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
    except OSError as error:
        raise InputError(
            f"Cannot read {source}: {error.strerror}. Name {' or '.join(GRID_NAMES)}, or give "
            "the path of the official dSprites .npz or 3dshapes .h5 file."
        ) from error
    return DSprites(path, image_size) if is_zip else Shapes3D(path, image_size)

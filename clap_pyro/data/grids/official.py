"""The official dSprites and 3dshapes files.

Both are compressed in ways that make random access hopeless, so each is unpacked once, a block
at a time, into the cache, and then memory-mapped. Worker processes share those pages.
"""

import hashlib
import logging
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from clap_pyro.data.grids.grid import FULL_SIZE, FactorGrid, block_sums
from clap_pyro.data.grids.room import FACTOR_NAMES, PUZZLE_SIZES
from clap_pyro.data.grids.sprites import ColouredMasks
from clap_pyro.errors import InputError
from clap_pyro.files import atomic_path, check_folder

logger = logging.getLogger(__name__)

_CACHE_VERSION = 1
_BLOCK = 4096


class DSprites(ColouredMasks):
    """The official masks, coloured as in the study. The pickled ``metadata`` is never read."""

    name = "dsprites"

    def __init__(self, path: Path, image_size: int = FULL_SIZE) -> None:
        with _reading(path, "dSprites .npz", "imgs and latents_classes"):
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                sizes = _grid_sizes(archive["latents_classes"])
            count = int(np.prod(sizes))
            bits = _unpacked(path, (count, FULL_SIZE**2 // 8), _packed_masks(path, count))
            self._bits = bits.reshape(*sizes[1:], -1)
        super().__init__(sizes[1:], image_size)

    def _masks(self, *levels: np.ndarray) -> np.ndarray:
        return np.unpackbits(self._bits[levels], axis=1).reshape(-1, FULL_SIZE, FULL_SIZE)


class Shapes3D(FactorGrid):
    """The official 3dshapes images."""

    name = "3dshapes"
    factor_names = FACTOR_NAMES

    def __init__(self, path: Path, image_size: int = FULL_SIZE) -> None:
        import h5py

        super().__init__(image_size)
        with _reading(path, "3dshapes .h5", "images and labels"), h5py.File(path) as file:
            self.factor_sizes = _grid_sizes(file["labels"][:])
            images, shape = file["images"], (len(file["labels"]), FULL_SIZE, FULL_SIZE, 3)
            if images.shape != shape or images.dtype != np.uint8:
                raise ValueError(f"images is {images.dtype} {images.shape}, not uint8 {shape}")
            # Blocks of whole chunks, so that no chunk is decompressed twice.
            rows = images.chunks[0] if images.chunks else 1
            step = rows * max(1, _BLOCK // rows)
            blocks = (images[start : start + step] for start in range(0, len(images), step))
            self._images = _unpacked(path, shape, blocks)
        self.puzzle_sizes = tuple(map(min, self.factor_sizes, PUZZLE_SIZES))

    def _draw(self, factors: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        images = self._images[np.ravel_multi_index(tuple(factors.T), self.factor_sizes)]
        block = FULL_SIZE // self.image_size
        if block == 1:
            return images
        return ((block_sums(images, block, np.uint16) + block**2 // 2) // block**2).astype(np.uint8)


@contextmanager
def _reading(path: Path, kind: str, keys: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole {kind} file, which holds {keys} ({error}). "
            "Check the path, or download it again."
        ) from error


def _grid_sizes(labels: np.ndarray) -> tuple[int, ...]:
    """The levels of each factor, having checked that the rows run through them in C order."""
    if labels.ndim != 2 or labels.shape[1] != 6:
        raise ValueError(f"its labels have shape {labels.shape}, not (N, 6)")
    levels = tuple(np.unique(column, return_inverse=True)[1] for column in labels.T)
    sizes = tuple(int(column.max()) + 1 for column in levels)
    rows = np.ravel_multi_index(levels, sizes)
    if len(rows) != np.prod(sizes) or (rows != np.arange(len(rows))).any():
        raise ValueError("its rows are not every combination of the factors, in order")
    return sizes


def _packed_masks(path: Path, count: int) -> Iterator[np.ndarray]:
    with zipfile.ZipFile(path) as archive, archive.open("imgs.npy") as member:
        if np.lib.format.read_magic(member) == (1, 0):
            header = np.lib.format.read_array_header_1_0(member)
        else:
            header = np.lib.format.read_array_header_2_0(member)
        shape, is_fortran, dtype = header
        if shape != (count, FULL_SIZE, FULL_SIZE) or is_fortran or dtype.itemsize != 1:
            raise ValueError(f"imgs is {dtype} {shape}, not uint8 ({count}, 64, 64) in C order")
        for start in range(0, count, _BLOCK):
            rows = min(_BLOCK, count - start)
            pixels = np.frombuffer(member.read(rows * FULL_SIZE**2), np.uint8)
            yield np.packbits(pixels.reshape(rows, FULL_SIZE**2), axis=1)


def _unpacked(source: Path, shape: tuple[int, ...], blocks: Iterator[np.ndarray]) -> np.ndarray:
    """Map the cached copy of ``source``, writing it from ``blocks`` if there is no whole one."""
    from filelock import FileLock

    status = source.stat()
    identity = f"{source.resolve()} {status.st_size} {status.st_mtime_ns}"
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
    folder = Path(os.environ.get("CLAP_PYRO_CACHE") or "~/.cache/clap_pyro").expanduser()
    path, size = folder / f"grid-{digest}-v{_CACHE_VERSION}.bytes", int(np.prod(shape))
    check_folder(folder)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists() or path.stat().st_size != size:
            logger.info("Unpacking %s once, to %s (%.1f GB).", source, path, size / 1e9)
            with atomic_path(path) as scratch, scratch.open("wb") as file:
                for block in blocks:
                    file.write(block.data)
    return np.asarray(np.memmap(path, np.uint8, "r", shape=shape))

"""MPI3D (Gondal et al. 2019) as scenes: sweeps of the arm's horizontal or vertical axis."""

import math
from collections.abc import Mapping

import numpy as np

from clap_pyro.data import pixels, stores
from clap_pyro.data.readers.arrays import MPI3D_VIEWS, open_images
from clap_pyro.data.readers.containers import StoredArray
from clap_pyro.data.readers.options import ReadOptions, SizeRule
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError

FACTOR_NAMES = ("color", "shape", "size", "camera", "background", "horizontal", "vertical")

# The files hold no labels, and the variants differ in their numbers of colours and shapes.
_SIZES = {math.prod(sizes): sizes for sizes in ((6, 6, 2, 3, 3, 40, 40), (4, 4, 2, 3, 3, 40, 40))}
_SCENES_PER_SETTING = 2 * MPI3D_VIEWS


def is_official(arrays: Mapping[str, StoredArray]) -> bool:
    shape = arrays["images"].shape if "images" in arrays else ()
    return len(shape) == 4 and shape[0] in _SIZES and shape[3] == 3


def is_authors_cache(arrays: Mapping[str, StoredArray]) -> bool:
    shape = arrays["image"].shape if "image" in arrays else ()
    return len(shape) == 5 and shape[1:3] == (MPI3D_VIEWS, 3)


def read_scenes(array: StoredArray, options: ReadOptions, size: SizeRule) -> Sequences:
    """For each setting of the first five factors: 40 vertical sweeps, then 40 horizontal ones."""
    total = array.shape[0]
    pixels.check_limits(MPI3D_VIEWS, *array.shape[1:3])
    images = open_images(array, "NHWC", np.ones((1, total), bool), options, size)
    grids = np.arange(total, dtype=np.int32).reshape(-1, MPI3D_VIEWS, MPI3D_VIEWS)
    rows = np.concatenate([grids, grids.swapaxes(1, 2)], axis=1).reshape(-1, MPI3D_VIEWS)
    factors = np.indices(_SIZES[total], np.uint8).reshape(len(FACTOR_NAMES), total).T
    return Sequences(
        _Scenes(images, rows),
        inputs=np.arange(MPI3D_VIEWS) / MPI3D_VIEWS,
        factors=factors[rows],
        factor_names=FACTOR_NAMES,
    )


def split_scenes(scenes: Sequences, leak_free: bool) -> tuple[Sequences, Sequences, Sequences]:
    """70/10/20 at random: of scenes, as in the paper, or of settings, which share no image."""
    group = _SCENES_PER_SETTING if leak_free else 1
    count = len(scenes) // group
    # RandomState, whose stream NumPy has frozen: a split must never change.
    shuffled = np.random.RandomState(0).permutation(count)
    parts = np.split(shuffled, [int(0.7 * count), int(0.8 * count)])
    if min(map(len, parts)) == 0:
        raise InputError(f"{len(scenes)} scenes are too few to split. Give at least 10.")
    train, validation, test = (
        # Shuffled again, so that the first few scenes of a split are a fair sample of it.
        scenes[np.random.RandomState(1).permutation((part[:, None] * group + range(group)).ravel())]
        for part in parts
    )
    return train, validation, test


class _Scenes(stores.FrameStore):
    """Scenes as rows of one long list of images, each of which serves two of them."""

    def __init__(self, images: stores.Images, rows: np.ndarray) -> None:
        self.images, self.rows = images, rows
        self.shape = (*rows.shape, *images.shape[2:])

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        rows = self.rows[sequence_idx, frame_idx]
        return stores.gather(self.images, np.zeros_like(rows), rows)

"""MPI3D (Gondal et al. 2019) as scenes: sweeps of the arm's horizontal or vertical axis."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers.account import Account, Found
from clap_pyro.data.readers.arrays import Arrays, read_arrays
from clap_pyro.data.readers.containers import held, open_arrays
from clap_pyro.data.readers.failures import naming
from clap_pyro.data.readers.frames import Regrouped, open_images
from clap_pyro.data.readers.options import ReadOptions, SizeRule
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

NAME, USUAL_SPLIT = "mpi3d", "paper"
FACTOR_NAMES = ("color", "shape", "size", "camera", "background", "horizontal", "vertical")

_VIEWS = 40
_INPUTS = np.arange(_VIEWS) / _VIEWS
# The files hold no labels, and the variants differ in their numbers of colours and shapes.
_SIZES = {math.prod(sizes): sizes for sizes in ((6, 6, 2, 3, 3, 40, 40), (4, 4, 2, 3, 3, 40, 40))}
_PAPERS_PARTS = (16_127, 16_128, 2_304, 2_305, 4_608)
_PART_NAME = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test)(?![a-z])", re.IGNORECASE)


def is_mpi3d(path: PathLike) -> bool:
    """Whether the file's header is that of an official MPI3D file or of the authors' cache."""
    arrays = _arrays(path)
    return _is_official(arrays) or _is_cache(arrays)


def with_split(
    data: Any, options: ReadOptions | None, split: str | None, even_parts: bool = False
) -> ReadOptions:
    """A whole MPI3D file is divided by ``split``. The authors' three files are parts already."""
    options = options or ReadOptions()
    if not split or options.mpi3d_split or not isinstance(data, str | os.PathLike):
        return options
    arrays = _arrays(data)
    if _is_cache(arrays):
        is_part = _PART_NAME.search(Path(data).stem) or arrays["image"].shape[0] in _PAPERS_PARTS
        split = None if is_part and not even_parts else split
    elif not _is_official(arrays):
        split = None
    return replace(options, mpi3d_split=split)  # type: ignore[arg-type]


def read_scenes(arrays: Arrays, options: ReadOptions, size: SizeRule) -> Found | None:
    """For each setting of the first five factors: 40 vertical sweeps, then 40 horizontal ones."""
    if _is_cache(arrays) and options.layout in (None, "SNCHW") and options.key in (None, "image"):
        return read_arrays({"inputs": held(_INPUTS), **arrays}, options, size)
    if not _is_official(arrays) or options.layout or options.key not in (None, "images"):
        return None
    total, height, width, _ = arrays["images"].shape
    pixels.check_limits(_VIEWS, height, width)
    array = arrays["images"].ready(options.stream)
    images = open_images(array, "NHWC", np.ones((1, total), bool), options, size)
    grids = np.arange(total, dtype=np.int32).reshape(-1, _VIEWS, _VIEWS)
    rows = np.concatenate([grids, grids.swapaxes(1, 2)], axis=1).reshape(-1, _VIEWS)
    factors = np.indices(_SIZES[total], np.uint8).reshape(len(FACTOR_NAMES), total).T
    scenes = Sequences(Regrouped(images, rows), _INPUTS, None, factors[rows], FACTOR_NAMES)
    return scenes, Account("MPI3D's sweeps")


def mpi3d_splits(
    path: PathLike,
    leak_free: bool = False,
    options: ReadOptions | None = None,
    *,
    size: SizeRule = None,
) -> tuple[Sequences, Sequences, Sequences]:
    """The training, validation and test scenes of an MPI3D file, 70/10/20.

    Each image lies in two scenes, so under the paper's split most test frames are training frames
    too. ``leak_free`` keeps all scenes of one object, camera and background in the same part.
    """
    with naming(Path(path)):
        arrays = open_arrays(Path(path)) or {}
        if leak_free and _is_cache(arrays):
            raise InputError(
                "the authors' cache does not say which scenes share images. Use the official "
                "file, or --mpi3d-split paper."
            )
        if not (found := read_scenes(arrays, options or ReadOptions(), size)):
            raise InputError(
                "this is no MPI3D file: it has neither 'images' (460800 or 1036800, H, W, 3) nor "
                "'image' (S, 40, 3, H, W). Leave out --mpi3d-split."
            )
        scenes, group = found[0], 2 * _VIEWS if leak_free else 1
        count = len(scenes) // group
        edges = [int(0.7 * count), int(0.8 * count)]
        if not 0 < edges[0] < edges[1]:
            raise InputError(f"{len(scenes)} scenes are too few to split. Give at least 10.")
    # RandomState, whose stream NumPy has frozen: a split must never change.
    shuffled = np.random.RandomState(0).permutation(count)
    train, validation, test = (
        # Shuffled again, so that the first few scenes of a split are a fair sample of it.
        scenes[np.random.RandomState(1).permutation((part[:, None] * group + range(group)).ravel())]
        for part in np.split(shuffled, edges)
    )
    return train, validation, test


def _arrays(path: PathLike) -> Arrays:
    return (os.path.isfile(path) and open_arrays(Path(path))) or {}


def _is_official(arrays: Arrays) -> bool:
    shape = arrays["images"].shape if "images" in arrays else ()
    return len(shape) == 4 and shape[0] in _SIZES and shape[3] == 3


def _is_cache(arrays: Arrays) -> bool:
    shape = arrays["image"].shape if "image" in arrays else ()
    return len(shape) == 5 and shape[1:3] == (_VIEWS, 3)

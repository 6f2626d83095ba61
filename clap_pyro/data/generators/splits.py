"""Fresh sequences from a seed, and the fixed, cached splits."""

import logging
import math
import os
import warnings
from pathlib import Path

import numpy as np

from clap_pyro.data.generators.info import random_streams
from clap_pyro.data.generators.registry import RECIPES, check_name, generator_info
from clap_pyro.data.generators.worlds import WORLDS
from clap_pyro.data.sequences import Sequences
from clap_pyro.data.stores import cache_folder
from clap_pyro.errors import ClapWarning, InputError
from clap_pyro.files import MOST_BYTES

logger = logging.getLogger(__name__)

SPLIT_SIZES = {"train": 10_000, "validation": 1_000, "test": 2_000}

_MOST_FRAMES = 16  # of a practice world's sequence
_CACHE_VERSION = 1  # raise it whenever a generator's output changes


def generate(
    name: str, count: int | None = None, seed: int = 0, *, uniform_directions: bool = False
) -> Sequences:
    """Make ``count`` new sequences, from a random stream that no split uses.

    :param count: by default 2,000, or 600 of a practice world.
    :param uniform_directions: start balls in any direction, not as the benchmark does.
    """
    _check(name, count)
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give 0 or more.")
    if uniform_directions and not name.startswith("boba"):
        raise InputError(f"{name} has no balls: uniform directions apply to the boba sets only.")
    if name == "room":
        return _room("test", count, seed + 1)
    frames = len(RECIPES[name].inputs) if name in RECIPES else _MOST_FRAMES
    most = MOST_BYTES // (frames * math.prod(generator_info(name).frame_shape))
    if count is not None and count > most:
        raise InputError(
            f"--count is {count:,}, and the limit for {name} is {most:,} "
            f"({MOST_BYTES // 2**30} GiB). Write several files, each with its own --seed."
        )
    if name in WORLDS:
        return WORLDS[name].sequences("fresh", count, seed)
    options = {"uniform_directions": True} if uniform_directions else {}
    return _make(name, count or SPLIT_SIZES["test"], seed, "fresh", **options)


def builtin(name: str, split: str, count: int | None = None) -> Sequences:
    """The "train", "validation" or "test" split of a built-in set, or its first ``count``."""
    _check(name, count)
    check_split(split)
    if name == "room":
        return _room(split, count, 0)
    if name in WORLDS:
        return WORLDS[name].sequences(split, count)
    size = SPLIT_SIZES[split]
    if count is not None and count < size:
        return _make(name, count, 0, split)
    path = cache_folder() / f"{name}-{split}-v{_CACHE_VERSION}.h5"
    data = _load_cached(path, name, size)
    if data is None:
        logger.info("Generating the %s split of %s, to be cached in %s.", split, name, path.parent)
        data = _make(name, size, 0, split)
        try:
            data.save(path)
        except InputError as error:
            message = f"{name} is not cached (CLAP_PYRO_CACHE names the folder). {error}"
            warnings.warn(message, ClapWarning, stacklevel=2)
    return data


def check_split(split: str) -> None:
    if split not in SPLIT_SIZES:
        raise InputError(f"There is no split '{split}'. Choose from {', '.join(SPLIT_SIZES)}.")


def _check(name: str, count: int | None) -> None:
    check_name(name)
    if count is not None and count < 1:
        raise InputError(f"--count is {count}. Ask for at least one sequence.")


def _make(name: str, count: int, seed: int, stream: str, **options: bool) -> Sequences:
    recipe = RECIPES[name]
    factors = np.stack([recipe.sample(r, **options) for r in random_streams(stream, count, seed)])
    return _assemble(name, recipe.info.render(factors), factors)


def _assemble(name: str, images: np.ndarray, factors: np.ndarray) -> Sequences:
    recipe = RECIPES[name]
    names, unit = recipe.info.factor_names, recipe.input_unit
    return Sequences(images, recipe.inputs, None, factors, names, name, input_unit=unit)


def _room(split: str, count: int | None, seed: int) -> Sequences:
    from clap_pyro.data.grids import room_sweeps

    return room_sweeps(split, count, seed)


def _load_cached(path: Path, name: str, size: int) -> Sequences | None:
    import h5py

    if not os.path.isfile(path):
        return None
    recipe = RECIPES[name]
    try:
        with h5py.File(path, "r", locking=False) as file:
            if file["images"].shape == (size, len(recipe.inputs), *recipe.info.frame_shape):
                return _assemble(name, file["images"][()], file["factors"][()])
    except (OSError, KeyError, ValueError, RuntimeError):
        pass
    logger.info("The cached file %s is damaged, and will be made again.", path)
    return None

"""RAVEN and I-RAVEN: a folder with a file for each puzzle, or one file that holds many."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.raven import CANDIDATES, CONTEXT, RavenPuzzles
from clap_pyro.data.readers.account import Account
from clap_pyro.data.readers.containers import StoredArray, open_arrays
from clap_pyro.data.readers.failures import naming
from clap_pyro.data.readers.folders import list_files
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

_PANELS = CONTEXT + CANDIDATES
_OFFICIAL_NAME = re.compile(r".*RAVEN.*_\d+.*\.npz")
_LAYOUTS = {
    "center_single": "raven-center",
    "left_center_single_right_center_single": "raven-left-right",
    "up_center_single_down_center_single": "raven-up-down",
    "in_center_single_out_center_single": "raven-out-in",
}


def layout_of(path: Path) -> str | None:
    """Our name for the layout that an official folder is named after."""
    return _LAYOUTS.get(Path(os.path.abspath(path)).stem)


def read_raven(
    path: PathLike, options: ReadOptions | None = None, *, size: SizeRule = None
) -> RavenPuzzles:
    """Read official files, in the natural order of their names, or one file of ``image``.

    Only ``image`` and ``target`` are read, never the labels of the rules.
    """
    path = Path(path)
    with naming(path):
        files = [path]
        if os.path.isdir(path):
            archives = [file for file in list_files(path) if file.suffix.lower() == ".npz"]
            files = puzzle_files(archives) or archives
        if not files:
            raise InputError("there is no .npz in this folder. Check the path.")
        return _read_files(files, path, options or ReadOptions(), size)


def puzzle_files(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if _OFFICIAL_NAME.fullmatch(file.name)]


def read_grids(
    path: Path, files: Sequence[Path], split: str, options: ReadOptions, size: SizeRule
) -> tuple[Sequences, Account] | None:
    """The context panels alone, if ``path`` or the ``files`` in it are puzzles.

    Training leaves out the official validation and test files.
    """
    found = [path] if _holds_puzzles(path, options) else puzzle_files(files)
    if not found:
        return None
    own = [file for file in found if split == "train" and file.stem.endswith("_train")] or found
    account = Account(
        f"row by row, from {len(own)} of {len(found)} RAVEN file(s)",
        "row and column",
        ["the candidates"],
    )
    return _read_files(own, path, options, size).grids(), account


def _holds_puzzles(path: Path, options: ReadOptions) -> bool:
    if path.suffix.lower() != ".npz" or not path.is_file() or options.layout or options.key:
        return False
    arrays = open_arrays(path) or {}
    image, target = arrays.get("image"), arrays.get("target")
    return bool(image and target and image.shape[:-2] == (*target.shape, _PANELS))


def _read_files(
    files: Sequence[Path], root: Path, options: ReadOptions, size: SizeRule
) -> RavenPuzzles:
    images, targets = [], []
    for file in files:
        with naming(file):
            arrays = open_arrays(file) or {}
            images.append(_images(arrays, options, size))
            size = images[0].shape[2:4]
            targets.append(_target(arrays, len(images[-1])))
    known = [target for target in targets if target is not None]
    one_each = root not in files and all(len(part) == 1 for part in images)
    return RavenPuzzles(
        np.concatenate(images),
        np.concatenate(known) if len(known) == len(files) else None,
        tuple(file.relative_to(root).as_posix() for file in files) if one_each else (),
    )


def _images(arrays: Mapping[str, StoredArray], options: ReadOptions, size: SizeRule) -> np.ndarray:
    key = options.key or "image"
    shape = arrays[key].shape if key in arrays else ()
    axes = shape[:-1] if len(shape) > 3 and shape[-1] == 1 else shape
    if len(axes) not in (3, 4) or axes[-3] != _PANELS or 0 in axes:
        found = f"{key!r} has the shape {shape}" if shape else f"there is no array {key!r}"
        raise InputError(
            f"{found}. Puzzles are an .npz with {key!r} of (16, H, W) or (S, 16, H, W): eight "
            "panels row by row, then eight candidates."
        )
    pixels.check_limits(_PANELS, *axes[-2:])
    puzzles = arrays[key].load().reshape(-1, _PANELS, *axes[-2:], 1)
    black_and_white = pixels.find_range(puzzles.dtype, [puzzles], options.pixel_range)
    wanted = wanted_size(size, axes[-2:])
    return np.stack([pixels.standardise(panels, black_and_white, wanted) for panels in puzzles])


def _target(arrays: Mapping[str, StoredArray], count: int) -> np.ndarray | None:
    if "target" not in arrays:
        return None
    target = arrays["target"].load().reshape(-1)
    if len(target) != count or not np.isin(target, range(CANDIDATES)).all():
        raise InputError(
            f"'target' must hold a number from 0 to 7 for each of the {count} puzzle(s). Correct "
            "it, or leave it out."
        )
    return target.astype(np.int64)

"""The readers' front door: from a path, an array or a name to sequences."""

import logging
import os
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import pixels, stores, validation
from clap_pyro.data.generators.registry import BUILTIN_NAMES, name_hint
from clap_pyro.data.generators.splits import SPLIT_SIZES, builtin, check_split
from clap_pyro.data.readers import clips, mpi3d, raven
from clap_pyro.data.readers.account import Account, Found
from clap_pyro.data.readers.arrays import read_arrays
from clap_pyro.data.readers.containers import held, open_arrays
from clap_pyro.data.readers.failures import damaged, naming
from clap_pyro.data.readers.folders import list_files, read_folder
from clap_pyro.data.readers.inputs import column_of_times, find_tables, meant_tables, with_inputs
from clap_pyro.data.readers.options import AlsoFiner, ReadOptions, SizeRule, wanted_size
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import ClapWarning, InputError, warn
from clap_pyro.files import PathLike

logger = logging.getLogger(__name__)

_ARRAY_SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".mat", ".nc")
_ZARR_FILES = (".zarray", ".zgroup", "zarr.json")
_CONVERT = "{} is not read. Convert it in Python: numpy.save('frames.npy', {})."


def read(path: PathLike, options: ReadOptions | None = None, *, size: SizeRule = None) -> Sequences:
    """Read an array file, a GIF, a TIFF, a video, or a folder of pictures or clips.

    :param size: (H, W) to resize to while reading, or a function from the native size to that.
    """
    options = replace(options or ReadOptions(), mpi3d_split=None)
    return load_data(Path(path), options=options, size=size)


def known_set(source: object) -> str | None:
    """The name of a built-in set, or of a published one that its file gives away."""
    if isinstance(source, str) and source in BUILTIN_NAMES:
        return source
    if not isinstance(source, str | os.PathLike):
        return None
    return mpi3d.NAME if mpi3d.is_mpi3d(source) else raven.layout_of(Path(source))


def for_training(source: object, options: ReadOptions | None) -> ReadOptions:
    """``options``, with a published set divided as is customary, unless they say how."""
    return mpi3d.with_split(source, options, mpi3d.USUAL_SPLIT)


def load_data(
    source: Any, split: str = "test", options: ReadOptions | None = None, *, size: SizeRule = None
) -> Sequences:
    """Sequences from a built-in name, a path, an array, a list of arrays, or ``Sequences``.

    ``split`` chooses the part of a built-in set, and of an MPI3D file if ``options.mpi3d_split``
    is set. "train" keeps to a RAVEN folder's training files. Anything else is given whole. A list
    holds one sequence an item, of any lengths.
    """
    data, account = load_with_account(source, split, options or ReadOptions(), size)
    if isinstance(source, str | os.PathLike):
        logger.info("Read %s: %s.", source, account.line(data))
    return data


def load_with_account(source: Any, split: str, options: ReadOptions, size: SizeRule) -> Found:
    check_split(split)
    natives = []

    def noting(native: tuple[int, ...]) -> tuple[int, int]:
        natives.append(native)
        return wanted_size(size, native)

    resize = replace(size, rule=noting) if isinstance(size, AlsoFiner) else noting
    is_made = isinstance(source, Sequences) or (isinstance(source, str) and source in BUILTIN_NAMES)
    if is_made:
        data = source if isinstance(source, Sequences) else builtin(source, split)
        data, account = data.resized(resize(data.shape[2:4])), Account("as made")
    elif not isinstance(source, str | os.PathLike):
        data, account = _from_memory(source, options, resize)
    elif options.mpi3d_split:
        parts = mpi3d.mpi3d_splits(source, options.mpi3d_split == "leak-free", options, size=resize)
        data = dict(zip(SPLIT_SIZES, parts, strict=True))[split]
        account = Account(f"the {split} part of MPI3D's {options.mpi3d_split} split")
    elif os.path.exists(source) or Path(source).suffix or len(Path(source).parts) > 1:
        with naming(Path(source)):
            data, account = _read_path(Path(source), split, options, resize)
    else:
        raise InputError(f"'{source}' is neither a path nor a data set. {name_hint(str(source))}")
    if options.is_trimmed and not account.stretches:
        warn("--start and --end are for videos, GIFs and TIFF stacks. These data are read whole.")
    if options.fps:
        skipped = [first for first, _ in account.stretches] or [0] * len(data)
        frames = np.add.outer(skipped, np.arange(data.shape[1]))
        data = data.with_inputs(frames[..., None] / options.fps, "s")
        account.inputs = f"{options.fps:g} frames a second"
    if not is_made:
        data.native_sizes = np.array(account.sizes or [natives[0][:2]] * len(data))
        fine = pixels.measuring_size(natives[0][:2], data.shape[1])
        if data.finer is None and fine[0] > data.shape[2] and fine[1] > data.shape[3]:
            place = os.path.abspath(source) if isinstance(source, str | os.PathLike) else source
            load = partial(_read_again, place, split, options, fine, data.images)
            data.finer = stores.Deferred(load, (*data.shape[:2], *fine, data.shape[4]))
    return data, replace(account, size=natives[0])


def _read_again(
    source: Any, split: str, options: ReadOptions, size: pixels.Size, coarse: stores.Images
) -> stores.Images:
    """In silence, since the first reading has said all there is to say."""
    logging.disable(max(logging.INFO, before := logging.root.manager.disable))
    try:
        with warnings.catch_warnings(action="ignore", category=ClapWarning):
            return load_with_account(source, split, options, size)[0].images
    except InputError as error:
        warn(f"Things are followed in the reduced frames, since the source is gone: {error}")
        return stores.Converted(coarse, partial(pixels.resize, size=size), (*size, coarse.shape[4]))
    finally:
        logging.disable(before)


def _read_path(path: Path, split: str, options: ReadOptions, size: SizeRule) -> Found:
    if path.suffix == ".zarr" or any(os.path.exists(path / name) for name in _ZARR_FILES):
        raise InputError(_CONVERT.format("Zarr", "zarr.open(PATH, mode='r')[:]"))
    files = list_files(path) if path.is_dir() else []
    if grids := raven.read_grids(path, files, split, options, size):
        return grids
    found = find_tables(path, files, options)
    tables, is_asked = meant_tables(found, options), options.csv or options.csv_columns
    # Only a table's column of times may replace a clip's own clock unasked.
    may_replace = options.seconds == "auto" and tables and not is_asked
    times = column_of_times(tables[0]) if may_replace else ()
    own = (
        replace(options, seconds=None) if options.fps or times or (tables and is_asked) else options
    )
    if not tables:  # Knowing that, a video's reader need not count the frames that it skips.
        own = replace(own, csv=False)
    if path.is_dir():
        data, account = read_folder(path, files, own, size)
    else:
        data, account = _read_file(path, own, size)
    if tables := tables if data.inputs is None or is_asked else []:
        try:
            columns = replace(options, csv_columns=options.csv_columns or times)
            data = with_inputs(data, account, path, tables, columns)
            if times and not _rises(data):
                raise InputError(f"Its column {times[0]} does not rise from frame to frame.")
        except InputError as error:
            if not times:
                raise
            warn(f"The table does not give the frames' times, so it is passed over. {error}")
            return _read_path(path, split, replace(options, csv=False), size)
    account.ignored += [f"{file} (--csv reads it)" for file in found if file not in tables]
    if data.inputs is None and own.seconds:
        warn(f"{path} has no timestamps, so the inputs are the frame index. --fps gives a rate.")
    elif data.inputs is not None and data.shape[1] > 1 and not np.ptp(data.inputs, axis=-2).any():
        warn(f"In {path} every frame of a sequence has the same input. Give each its own time.")
    return data, account


def _rises(data: Sequences) -> bool:
    times = np.broadcast_to(np.asarray(data.inputs)[..., 0], data.observed.shape)
    steps = [np.diff(row[seen]) for row, seen in zip(times, data.observed, strict=True)]
    return all((each >= 0).all() and each.any() for each in steps)


def _read_file(path: Path, options: ReadOptions, size: SizeRule) -> Found:
    if path.stat().st_size == 0:
        raise InputError("the file is empty. Copy or save it again.")
    suffix = path.suffix.lower()
    if (arrays := open_arrays(path)) is not None:
        return mpi3d.read_scenes(arrays, options, size) or read_arrays(arrays, options, size)
    if suffix in (".pt", ".pth"):
        loading = "torch.load(PATH, weights_only=True).numpy()"
        raise InputError(_CONVERT.format("a PyTorch file is a pickle, and", loading))
    if suffix in _ARRAY_SUFFIXES:
        raise damaged(f"it does not hold arrays as a {suffix} file does")
    return clips.read_clips([{0: clip} for clip in clips.open_clips(path, options)], options, size)


def _from_memory(source: Any, options: ReadOptions, size: SizeRule) -> Found:
    arrays = {}
    if isinstance(source, list | tuple) and len({len(item) for item in source}) > 1:
        if len({np.shape(item)[1:] for item in source}) > 1 or not all(map(len, source)):
            raise InputError("Give every sequence some frames, and all frames one shape.")
        # Read as one long sequence, so that all share one pixel range and one colour mode.
        arrays["items"] = held(np.repeat(range(len(source)), list(map(len, source))))
        source = np.concatenate(source)
        layout = options.layout or ("NCHW" if source.ndim == 4 and source.shape[3] > 4 else None)
        options = replace(options, layout=layout, cut="items")
    array = source if isinstance(source, np.ndarray) else validation.numbers(source, "images")
    stream = options.stream if isinstance(array, np.memmap) else False
    options = replace(options, key=None, stream=stream)
    data, account = read_arrays({"images": held(array), **arrays}, options, size)
    if options.csv:
        data = with_inputs(data, account, Path(), [Path(options.csv)], options)
    return data, account

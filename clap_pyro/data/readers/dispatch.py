"""The readers' front door: from a path, an array or a name to sequences."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import validation
from clap_pyro.data.generators.registry import BUILTIN_NAMES, name_hint
from clap_pyro.data.generators.splits import SPLIT_SIZES, builtin, check_split
from clap_pyro.data.readers import clips, mpi3d
from clap_pyro.data.readers.arrays import read_array, read_arrays
from clap_pyro.data.readers.catalogue import Catalogue
from clap_pyro.data.readers.containers import open_arrays
from clap_pyro.data.readers.failures import damaged, naming
from clap_pyro.data.readers.folders import list_files, read_folder
from clap_pyro.data.readers.inputs import find_tables, with_inputs
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

_ARRAY_SUFFIXES = (".npz", ".npy", ".h5", ".hdf5")


def read(path: PathLike, options: ReadOptions | None = None, *, size: SizeRule = None) -> Sequences:
    """Read an ``.npz``, ``.npy`` or HDF5 file, a GIF, a video, or a folder of pictures.

    :param size: (H, W) to resize to while reading, or a function from the native size to that.
    """
    path, options = Path(path), options or ReadOptions()
    with naming(path):
        if os.path.isdir(path):
            files = list_files(path)
            tables = find_tables(path, files, options)
            data, catalogue = read_folder(path, files, options, size)
        else:
            data, catalogue = _read_file(path, options, size), Catalogue()
            wants_table = data.inputs is None or options.csv or options.csv_columns
            tables = find_tables(path, (), options) if wants_table else {}
        return with_inputs(data, path, catalogue, tables) if tables else data


def load_data(
    source: Any, split: str = "test", options: ReadOptions | None = None, *, size: SizeRule = None
) -> Sequences:
    """Sequences from a built-in name, a path, an array, a list of arrays, or ``Sequences``.

    ``split`` chooses the part of a built-in set, and of an MPI3D file if ``options.mpi3d_split``
    is set. Anything else is given whole. A list holds one sequence an item, of any lengths.
    """
    check_split(split)
    options = options or ReadOptions()
    if isinstance(source, str) and source in BUILTIN_NAMES:
        source = builtin(source, split)
    if isinstance(source, Sequences):
        return source.resized(wanted_size(size, source.shape[2:4]))
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, options, size)
    if not os.path.exists(source) and not Path(source).suffix and len(Path(source).parts) < 2:
        raise InputError(f"'{source}' is neither a path nor a data set. {name_hint(str(source))}")
    if options.mpi3d_split:
        parts = mpi3d_splits(source, options.mpi3d_split == "leak-free", options, size=size)
        return dict(zip(SPLIT_SIZES, parts, strict=True))[split]
    return read(source, options, size=size)


def is_mpi3d(path: PathLike) -> bool:
    """Whether the file's header is that of an official MPI3D file or of the authors' cache."""
    arrays = (os.path.isfile(path) and open_arrays(Path(path))) or {}
    return mpi3d.is_official(arrays) or mpi3d.is_authors_cache(arrays)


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
    path = Path(path)
    with naming(path):
        _check_file(path)
        if not is_mpi3d(path):
            raise InputError(
                "this is no MPI3D file: it has neither 'images' (460800 or 1036800, H, W, 3) nor "
                "'image' (S, 40, 3, H, W). Leave out --mpi3d-split."
            )
        if leak_free and not mpi3d.is_official(open_arrays(path) or {}):
            raise InputError(
                "the authors' cache does not say which scenes share images. Use the official "
                "file, or --mpi3d-split paper."
            )
        return mpi3d.split_scenes(read(path, options, size=size), leak_free)


def _check_file(path: Path) -> None:
    if not os.path.exists(path):
        raise InputError("there is no such file or folder. Check the path.")
    if os.path.isfile(path) and path.stat().st_size == 0:
        raise InputError("the file is empty. Copy or save it again.")


def _read_file(path: Path, options: ReadOptions, size: SizeRule) -> Sequences:
    _check_file(path)
    suffix = path.suffix.lower()
    if (arrays := open_arrays(path)) is not None:
        if mpi3d.is_official(arrays) and not options.layout and options.key in (None, "images"):
            return mpi3d.read_scenes(arrays["images"], options, size)
        return read_arrays(arrays, options, size)
    if suffix in clips.SUFFIXES:
        return clips.read_clips([path], options, size)
    if suffix in _ARRAY_SUFFIXES:
        raise damaged(f"it does not begin as a {suffix} file does")
    raise InputError(
        f"unknown file type. Give {', '.join(_ARRAY_SUFFIXES)}, a GIF, a video, or a folder of "
        "numbered images."
    )


def _from_memory(source: Any, options: ReadOptions, size: SizeRule) -> Sequences:
    if isinstance(source, list | tuple) and len({len(item) for item in source}) > 1:
        if len({np.shape(item)[1:] for item in source}) > 1:
            raise InputError("The sequences' frames differ in shape. Give them all one shape.")
        # Read as one long sequence, so that all share one pixel range and one colour mode.
        joined = np.concatenate(source)
        layout = options.layout or ("NCHW" if joined.ndim == 4 and joined.shape[3] > 4 else None)
        data = read_array(joined, replace(options, layout=layout), size)
        parts = np.split(data.to_array()[0], np.cumsum([len(item) for item in source])[:-1])
        data = clips.pad_together([list(part) for part in parts])
    else:
        array = source if isinstance(source, np.ndarray) else validation.numbers(source, "images")
        data = read_array(array, options, size)
    if options.csv:
        return with_inputs(data, Path(), Catalogue(), find_tables(Path(), (), options))
    return data

"""Writing the sequence file, a few frames at a time."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import stores
from clap_pyro.files import PathLike, atomic_path, check_output

FORMAT_VERSION = 1
SUFFIXES = (".npz", ".h5", ".hdf5")

_CHUNK_BYTES = 1 << 18  # a streamed frame costs the unpacking of its whole chunk

Shape = tuple[int, ...]
Frames = Callable[[Any, Any], np.ndarray]  # from sequence and frame indices


def write_sequence_file(
    path: PathLike, shape: Shape, frames: Frames, fields: Mapping[str, Any]
) -> None:
    """:param fields: the file's arrays apart from the images. Those that are None are left out."""
    path = check_output(path, SUFFIXES)
    write = _write_npz if path.suffix.lower() == ".npz" else _write_hdf5
    fields = {"format_version": FORMAT_VERSION, **fields}
    arrays = {key: np.asarray(value) for key, value in fields.items() if value is not None}
    with atomic_path(path) as scratch:
        write(scratch, shape, frames, arrays)


def _write_npz(path: Path, shape: Shape, frames: Frames, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for index in stores.blocks(np.ones(shape[:2], bool), shape[2:]):
                member.write(frames(*index).tobytes())
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _write_hdf5(path: Path, shape: Shape, frames: Frames, arrays: dict[str, np.ndarray]) -> None:
    import h5py

    count, length, *frame_shape = shape
    step = min(length, max(1, _CHUNK_BYTES // math.prod(frame_shape)))
    with _DeferringFile(path, "w+") as raw, h5py.File(raw, "w") as file:
        images = file.create_dataset(
            "images", shape, np.uint8, chunks=(1, step, *frame_shape), compression=1
        )
        for sequence in range(count):
            for start in range(0, length, step):
                frame_idx = np.arange(start, min(start + step, length))
                images[sequence, start : start + step] = frames(sequence, frame_idx)
                raw.check()
        for key, array in arrays.items():
            if array.dtype.kind == "U":
                file.create_dataset(key, data=array.tolist(), dtype=h5py.string_dtype())
            else:
                file.create_dataset(key, data=array, compression=1 if array.ndim else None)
    raw.check()


class _DeferringFile(io.FileIO):
    """Keeps a write's error for ``check``: HDF5 cannot close a file once a write has failed."""

    _error: BaseException | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self._error = error
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        # HDF5 may read back what was never written, and h5py would hand it stale memory.
        view = memoryview(buffer).cast("B")
        view[:] = bytes(len(view))
        return super().readinto(view) or 0

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return 0

    def check(self) -> None:
        if self._error:
            raise self._error

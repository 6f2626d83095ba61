"""Arrays in ``.npy``, ``.npz`` and HDF5 files, known by their headers and read on request.

Files are opened for each request, so that a streamed array holds no handle and no growing
cache, and survives forking and pickling.
"""

import logging
import math
import shutil
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from clap_pyro.data.cache import cache_folder
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.errors import InputError
from clap_pyro.files import atomic_path

logger = logging.getLogger(__name__)

Index = tuple[int | slice, ...]

_CHUNK_CACHE_BYTES = 1 << 24


class StoredArray(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def load(self) -> np.ndarray:
        """The whole array."""

    def streamable(self) -> "StoredArray":
        """The same array, checked and ready for ``read_into``."""

    def read_into(self, out: Sequence[np.ndarray], indices: Sequence[Index]) -> None:
        """Fill each contiguous ``out[i]`` with ``array[indices[i]]``."""


def open_arrays(path: Path) -> dict[str, StoredArray] | None:
    """The file's arrays by key, or None if its first bytes say that it is no array file."""
    import h5py

    with decoding(path):
        with path.open("rb") as file:
            magic = file.read(6)
            if magic == np.lib.format.MAGIC_PREFIX:
                file.seek(0)
                return {"images": _read_header(file, path.absolute(), path.stat().st_size)}
        if magic.startswith(b"PK"):
            return _open_npz(path.absolute())
        return _open_hdf5(path.absolute()) if h5py.is_hdf5(path) else None


@dataclass(frozen=True)
class _Npy:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    offset: int  # of the values, in the file or in the archive's member
    stored_bytes: int
    member: zipfile.ZipInfo | None = None

    def load(self) -> np.ndarray:
        with decoding(self.path):
            self._check()
            if self.member is None:
                return np.load(self.path, allow_pickle=False)
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

    def streamable(self) -> "_Npy":
        with decoding(self.path):
            self._check()
            if self.member is None:
                return self
            if self.member.compress_type != zipfile.ZIP_STORED:
                return replace(self, path=_unpack(self.path, self.member), member=None)
            start = _member_start(self.path, self.member)
            return replace(self, offset=start + self.offset, member=None)

    def read_into(self, out: Sequence[np.ndarray], indices: Sequence[Index]) -> None:
        strides = [math.prod(self.shape[i + 1 :]) * self.dtype.itemsize for i in range(5)]
        with decoding(self.path), self.path.open("rb", buffering=0) as file:
            if self.fortran_order or not _is_one_run(indices[0]):
                order: Any = "F" if self.fortran_order else "C"
                mapped = np.memmap(file, self.dtype, "r", self.offset, self.shape, order)
                for frame, index in zip(out, indices, strict=True):
                    frame[...] = mapped[index]
                return
            # Unlike a memory map's pages, plain reads never count as the process's memory.
            for frame, index in zip(out, indices, strict=True):
                steps = zip(index, strides, strict=False)
                file.seek(self.offset + sum(i * step for i, step in steps if isinstance(i, int)))
                if file.readinto(frame.reshape(-1).view(np.uint8).data) < frame.nbytes:
                    raise damaged("it ends early")

    def _check(self) -> None:
        if self.dtype.hasobject:
            raise InputError(
                "the array holds Python objects, which are never unpickled. Save numbers; pad "
                "sequences to one length and give 'lengths'."
            )
        needed = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if self.stored_bytes < needed:
            raise damaged(f"{self.stored_bytes:,} of {needed:,} bytes")


def _is_one_run(index: Index) -> bool:
    whole_axes = [isinstance(part, slice) for part in index]
    return whole_axes == sorted(whole_axes)


def _read_header(file: IO[bytes], path: Path, stored_bytes: int) -> _Npy:
    npy = np.lib.format
    major, _ = npy.read_magic(file)
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    return _Npy(path, shape, dtype, fortran_order, file.tell(), stored_bytes)


def _open_npz(path: Path) -> dict[str, StoredArray]:
    arrays: dict[str, StoredArray] = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    array = _read_header(file, path, member.file_size)
                arrays[member.filename.removesuffix(".npy")] = replace(array, member=member)
    if not arrays:
        raise InputError("the archive holds no NumPy array. Unpack it, or save with numpy.savez.")
    return arrays


def _member_start(path: Path, member: zipfile.ZipInfo) -> int:
    local_header = struct.Struct("<26xHH")  # ends with the lengths of the name and extra field
    with path.open("rb") as file:
        file.seek(member.header_offset)
        return sum(local_header.unpack(file.read(local_header.size)), file.tell())


def _unpack(path: Path, member: zipfile.ZipInfo) -> Path:
    """Deflated data cannot be read at random, so keep a plain copy in the cache."""
    copy = cache_folder() / "unpacked" / f"{path.stem}-{member.CRC:08x}-{member.file_size}.npy"
    if copy.is_file() and copy.stat().st_size == member.file_size:
        return copy
    logger.info(
        "Unpacking %s once, to stream it: %.1f GB in %s (CLAP_PYRO_CACHE chooses the place).",
        path.name,
        member.file_size / 1e9,
        copy,
    )
    with (
        zipfile.ZipFile(path) as archive,
        archive.open(member) as packed,
        atomic_path(copy) as scratch,
        scratch.open("wb") as unpacked,
    ):
        shutil.copyfileobj(packed, unpacked, 1 << 22)
    return copy


@dataclass(frozen=True)
class _Hdf5:
    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def load(self) -> np.ndarray:
        import h5py

        with decoding(self.path), _hdf5_file(self.path) as file:
            if h5py.check_string_dtype(self.dtype):
                return np.asarray(file[self.key].asstr()[()]).astype(str)
            return np.asarray(file[self.key][()])

    def streamable(self) -> "_Hdf5":
        return self

    def read_into(self, out: Sequence[np.ndarray], indices: Sequence[Index]) -> None:
        with decoding(self.path), _hdf5_file(self.path) as file:
            dataset = file[self.key]
            for frame, index in zip(out, indices, strict=True):
                frame[...] = dataset[index]


def _hdf5_file(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)


def _open_hdf5(path: Path) -> dict[str, StoredArray]:
    import h5py

    arrays: dict[str, StoredArray] = {}

    def note(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            arrays[key] = _Hdf5(path, key, item.shape, item.dtype)

    with _hdf5_file(path) as file:
        file.visititems(note)
    return arrays

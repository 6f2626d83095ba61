"""Arrays in NumPy, HDF5, NetCDF and MATLAB files, known by their headers and read on request.

Files are opened for each request, so that a streamed array holds no handle and no growing
cache, and survives forking and pickling.
"""

import logging
import math
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from clap_pyro.data.readers import options
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.data.stores import cache_folder
from clap_pyro.errors import InputError
from clap_pyro.files import atomic_path

logger = logging.getLogger(__name__)

Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class StoredArray:
    """An array in memory. Subclasses leave theirs in the file that ``source`` names."""

    source: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    fills: tuple[float, ...] = ()  # values that stand for no value
    is_matlab: bool = False

    def read(self, indices: Iterable[Index]) -> Iterator[np.ndarray]:
        return (self.source[index] for index in indices)

    def load(self) -> np.ndarray:
        (whole,) = self.read([(slice(None),) * len(self.shape)])
        return np.asanyarray(whole)

    def streamable(self) -> "StoredArray":
        """The same array, checked and ready for many small reads."""
        return self

    def ready(self, stream: bool | None) -> "StoredArray":
        if stream or math.prod(self.shape) * self.dtype.itemsize > options.STREAM_ABOVE_BYTES:
            return self.streamable()
        return held(self.load(), self.fills, self.is_matlab)


def held(array: np.ndarray, fills: tuple[float, ...] = (), is_matlab: bool = False) -> StoredArray:
    return StoredArray(array, array.shape, array.dtype, fills, is_matlab)


def open_arrays(path: Path) -> dict[str, StoredArray] | None:
    """The file's arrays by key, or None if its first bytes say that it is no array file."""
    import h5py

    with decoding(path) as file:
        magic = file.peek(6)[:6]
        if magic == np.lib.format.MAGIC_PREFIX:
            return {"images": _read_header(file, path.absolute(), path.stat().st_size)}
        if magic.startswith(b"PK"):
            return _open_npz(path.absolute())
        if h5py.is_hdf5(path):
            return _open_hdf5(path.absolute(), magic == b"MATLAB")
        if magic == b"MATLAB":
            return _open_matlab(file)
        return _open_netcdf(file) if magic.startswith(b"CDF") else None


@dataclass(frozen=True)
class _Npy(StoredArray):
    order: Any = "C"
    offset: int = 0  # of the values, in the file or in the archive's member
    stored_bytes: int = 0
    member: zipfile.ZipInfo | None = None

    def load(self) -> np.ndarray:
        with self._opened() as (_, content):
            return np.lib.format.read_array(content, allow_pickle=False)

    def read(self, indices: Iterable[Index]) -> Iterator[np.ndarray]:
        with decoding(self.source) as file:
            whole = np.memmap(file, self.dtype, "r", self.offset, self.shape, self.order)
            for part in map(np.asarray(whole).__getitem__, indices):
                # Unlike a memory map's pages, plain reads never count as the process's memory.
                if part.flags.c_contiguous and part.size:
                    file.seek(self.offset + part.ctypes.data - whole.ctypes.data)
                    part = np.frombuffer(file.read(part.nbytes), self.dtype).reshape(part.shape)
                yield part

    def streamable(self) -> "_Npy":
        with self._opened() as (file, content):
            if self.member is None:
                return self
            if self.member.compress_type != zipfile.ZIP_STORED:
                copy = _unpacked(content, self.source, self.member)
                return replace(self, source=copy, member=None)
            while content.read(1 << 18):  # zipfile compares the checksum at the end
                pass
            return replace(self, offset=file.tell() - self.stored_bytes + self.offset, member=None)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The file, and the .npy that it is or holds."""
        if self.dtype.hasobject:
            raise InputError(
                "the array holds Python objects, which are never unpickled. Save numbers; pad "
                "sequences to one length and give 'lengths'."
            )
        needed = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if self.stored_bytes < needed:
            raise damaged(f"{self.stored_bytes:,} of {needed:,} bytes")
        with decoding(self.source) as file:
            content = zipfile.ZipFile(file).open(self.member) if self.member else file  # noqa: SIM115
            yield file, content


def _read_header(file: IO[bytes], path: Path, size: int) -> _Npy:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    return _Npy(path, shape, dtype, order="CF"[is_fortran], offset=file.tell(), stored_bytes=size)


def _open_npz(path: Path) -> dict[str, StoredArray] | None:
    arrays: dict[str, StoredArray] = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                array = _read_header(archive.open(member), path, member.file_size)
                arrays[member.filename.removesuffix(".npy")] = replace(array, member=member)
    return arrays or None


def _unpacked(packed: IO[bytes], path: Path, member: zipfile.ZipInfo) -> Path:
    """Deflated data cannot be read at random, so keep a plain copy in the cache."""
    copy = cache_folder() / "unpacked" / f"{path.stem[:50]}-{member.CRC:08x}-{member.file_size}.npy"
    if not copy.is_file() or copy.stat().st_size != member.file_size:
        message = "Unpacking once, to stream: %.1f GB in %s (CLAP_PYRO_CACHE chooses the place)."
        logger.info(message, member.file_size / 1e9, copy)
        with atomic_path(copy) as scratch, scratch.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked, 1 << 22)
    return copy


@dataclass(frozen=True)
class _Hdf5(StoredArray):
    """MATLAB stores its axes in reverse. They are seen here as MATLAB shows them."""

    key: str = ""

    def read(self, indices: Iterable[Index]) -> Iterator[np.ndarray]:
        import h5py

        with decoding(self.source), h5py.File(self.source, "r", rdcc_nbytes=1 << 24) as file:
            dataset = file[self.key]
            for index in indices:
                if h5py.check_string_dtype(self.dtype):
                    yield np.asarray(dataset.asstr()[index]).astype(str)
                else:
                    yield dataset[index[::-1]].T if self.is_matlab else dataset[index]


def _open_hdf5(path: Path, is_matlab: bool) -> dict[str, StoredArray]:
    import h5py

    arrays: dict[str, StoredArray] = {}

    def note(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            shape = item.shape[::-1] if is_matlab else item.shape
            arrays[key] = _Hdf5(path, shape, item.dtype, _fills(item.attrs.get), is_matlab, key)

    with h5py.File(path, "r") as file:
        file.visititems(note)
    return arrays


def _open_matlab(file: IO[bytes]) -> dict[str, StoredArray]:
    from scipy.io import loadmat

    found = {key: value for key, value in loadmat(file).items() if isinstance(value, np.ndarray)}
    for key, value in found.items():
        if "cdata" in (value.dtype.names or ()):  # a movie, as getframe makes it
            found[key] = np.stack(list(value["cdata"].flat), axis=-1)
    return {key: held(value, is_matlab=True) for key, value in found.items()}


def _open_netcdf(file: IO[bytes]) -> dict[str, StoredArray]:
    from scipy.io import netcdf_file

    with netcdf_file(file, mmap=False) as content:
        return {key: held(v.data, _fills(vars(v).get)) for key, v in content.variables.items()}


def _fills(attribute: Any) -> tuple[float, ...]:
    values = [np.ravel(attribute(name, ())) for name in ("_FillValue", "missing_value")]
    return tuple(fill for value in values if value.dtype.kind in "uif" for fill in value.tolist())

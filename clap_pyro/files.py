"""Writing files so that no input, and no earlier version, is ever damaged."""

import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from clap_pyro.errors import InputError

PathLike = str | os.PathLike[str]

MOST_BYTES = 8 * 2**30
"""The most that one result's frames may take."""

_SCRATCH = re.compile(r"\..*\.\d+\.partial(\.\w+)?", re.DOTALL)


def check_output(
    path: PathLike, suffixes: Sequence[str] = (), reads: Iterable[object] = ()
) -> Path:
    """Refuse, before any long work, an output file that could not or must not be written.

    :param reads: what the work reads, as for :func:`protect`.
    """
    path = Path(path)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: unknown file type. End the name with {', '.join(suffixes)}.")
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file.")
    protect(reads, path)
    check_folder(path.parent)
    try:
        with suppress(FileNotFoundError):
            path.lstat()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    return path


def protect(reads: Iterable[object], out: PathLike) -> None:
    """Refuse an ``out`` that is, by any name, one of the files that ``reads`` stand for.

    A path stands for itself, the files below it, and the table of the same name beside it.
    Whatever is no path, such as an array, stands for nothing.
    """
    out = Path(os.path.realpath(out))
    if not os.path.isfile(out):
        return
    for source in (Path(read) for read in reads if isinstance(read, str | os.PathLike)):
        whole = os.path.abspath(source)
        stem = whole if os.path.isdir(source) else os.path.splitext(whole)[0]
        files: list[PathLike] = [source, *(stem + suffix for suffix in (".csv", ".tsv", ".CSV"))]
        if os.path.isdir(source) and not _is_result(out):
            files += _files_below(source, set())
        if os.path.exists(source) and any(os.path.isfile(f) and out.samefile(f) for f in files):
            raise InputError(
                f"--out {out} would overwrite the input, {source}, or a file that is read with "
                "it. Choose another name."
            )


def check_folder(folder: Path) -> None:
    """Make ``folder`` if need be, and prove that files can be written in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Choose another folder."
        ) from error


@contextmanager
def new_files(folder: Path) -> Iterator[None]:
    """Take away what the block adds to ``folder`` if it fails, so that it can be tried again."""
    existed = folder.exists()
    check_folder(folder)
    before = set(folder.iterdir())
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for file in set(folder.iterdir()) - before:
                file.unlink()
            if not existed:
                folder.rmdir()
        raise


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces ``path`` once it is whole."""
    path = Path(path)
    # The stem is cut, so that the longest name that can be written has a scratch name too.
    scratch = path.with_name(f".{path.stem[:48]}.{os.getpid()}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(path.parent)
        with scratch.open("wb") as held:
            with suppress(OSError):
                _lock(held)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another "
            "place; any earlier version of the file is intact."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_atomically(path: PathLike, content: str | bytes) -> None:
    with atomic_path(path) as scratch:
        # A file's name, which a page may show, need not be valid Unicode.
        encoded = content.encode(errors="replace") if isinstance(content, str) else content
        scratch.write_bytes(encoded)


def as_text(cell: str) -> str:
    """For a CSV. A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _remove_leftovers(folder: Path) -> None:
    """Delete the scratch files of writers that were killed. A living one holds its file."""
    for file in folder.glob(".*.partial*"):
        if _SCRATCH.fullmatch(file.name) and file.is_file():
            with suppress(OSError):
                with file.open("rb+") as held:
                    _lock(held)
                file.unlink()


def _lock(file: IO[bytes]) -> None:
    if sys.platform != "win32":  # There, an open file cannot be deleted anyway.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _files_below(folder: PathLike, visited: set[str]) -> Iterator[str]:
    visited.add(os.path.realpath(folder))
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield entry.path
            elif os.path.realpath(entry) not in visited:
                yield from _files_below(entry.path, visited)


def _is_result(file: Path) -> bool:
    """Whether this is a page, or an archive of ours: neither is read as a part of a folder."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return "format_version.npy" in archive.namelist()
    return file.suffix.lower() in (".html", ".htm")

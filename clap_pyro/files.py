"""Writing files so that a crash or a full disk never damages what was there."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from clap_pyro.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, suffixes: Sequence[str] = ()) -> Path:
    """Refuse, before any long work, an output file that could not be written."""
    path = Path(path)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: unknown file type. End the name with {', '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    check_folder(path.parent)
    return path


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
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces ``path`` once it is whole."""
    path = Path(path)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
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
        if scratch.exists():
            scratch.unlink()


def write_atomically(path: PathLike, content: str | bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)

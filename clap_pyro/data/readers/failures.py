"""Turning whatever goes wrong in reading into a message that names the file."""

import csv
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from clap_pyro.errors import InputError


class FileError(InputError):
    """An input error that names its file already."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put ``path`` in front of any input error that names no file yet."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{path}: {error}") from error.__cause__
    except OSError as error:
        name = error.filename or path
        problem = f"{error.strerror}. Check the path, its permissions and the free space."
        if isinstance(error, FileNotFoundError):
            problem = "there is no such file or folder. Check the path."
        elif isinstance(error, PermissionError) and not os.path.lexists(name):
            problem = "it lies in a folder that cannot be entered. Check the folders' permissions."
        raise FileError(f"{name}: {problem}") from error
    except MemoryError as error:
        raise FileError(f"{path}: too large for memory. Use fewer frames, or --stream.") from error


@contextmanager
def decoding(path: Path) -> Iterator[BufferedReader]:
    """Open ``path`` for a library to read: on damaged bytes, decoders raise almost anything."""
    with naming(path), path.open("rb") as file:
        try:
            yield file
        except (InputError, MemoryError, Warning, PermissionError):
            raise
        except Exception as error:
            if _is_ours(error):
                raise
            raise damaged(str(error).partition("\n")[0][:200] or type(error).__name__) from error


def _is_ours(error: Exception) -> bool:
    """Whether our own code raised it, or called a library wrongly. That is no fault of a file."""
    if isinstance(error, OSError | EOFError | csv.Error):  # from compiled code, which has no frames
        return False
    modules = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]
    depth = [name.startswith("clap_pyro.") for name in reversed(modules)].index(True)
    is_wrong_call = depth == 1 and isinstance(error, TypeError | AttributeError)
    return depth == 0 or is_wrong_call or isinstance(error, NameError | ImportError)


def damaged(cause: str) -> InputError:
    return InputError(f"the file is truncated or damaged ({cause}). Copy or save it again.")

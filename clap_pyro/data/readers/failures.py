"""Turning whatever goes wrong in reading into a message that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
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
        remedy = "Check the path, its permissions and the free space."
        raise FileError(f"{error.filename or path}: {error.strerror}. {remedy}") from error
    except MemoryError as error:
        raise FileError(f"{path}: too large for memory. Use fewer frames, or --stream.") from error


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Guard a library's reading of ``path``: on damaged bytes, decoders raise almost anything."""
    with naming(path):
        try:
            yield
        except (InputError, MemoryError, Warning, PermissionError, FileNotFoundError):
            raise
        except Exception as error:
            raise damaged(str(error).partition("\n")[0][:200] or type(error).__name__) from error


def damaged(cause: str) -> InputError:
    return InputError(f"the file is truncated or damaged ({cause}). Copy or save it again.")

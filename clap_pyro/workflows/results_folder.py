"""The files of ``discover``. It replaces only those that it wrote, and nobody has mended."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, check_output
from clap_pyro.runtime.folder import RunFolder

TABLE, PAGE, TRACKS = "laws.csv", "report.html", "tracks.csv"
NO_LAW = "so no law is fitted."
_MARKS = {TABLE: b"sequence,concept,name,form,probability,", PAGE: b"clap_pyro report</title>"}
"""What every release has written in each."""


def check_room(folder: RunFolder, reads: Sequence[Any], resume: bool, is_for_a_run: bool) -> None:
    """Before any work. Results with no law in them may be replaced unasked."""
    has_run, page = any(file.exists() for file in folder.files), folder.path / PAGE
    if has_run and not is_for_a_run:
        raise InputError(
            f"{folder.path} holds a run, whose results would be lost. Choose another --out."
        )
    check_files(folder.path, reads)
    if has_run and not resume:
        raise InputError(
            f"{folder.path} already holds a run. Pass --resume to continue it, or choose another "
            "--out."
        )
    was_still = page.is_file() and NO_LAW.encode() in page.read_bytes()
    was_still = was_still and not (folder.path / TRACKS).exists()
    if not (resume or was_still) and any((folder.path / n).exists() for n in _MARKS):
        raise InputError(
            f"{folder.path} already holds laws. Pass --resume to replace them, or choose another "
            "--out."
        )


def check_files(folder: Path, reads: Sequence[Any]) -> None:
    """:param reads: the inputs. A lone input that is the folder's own tracks is left as it is."""
    page = folder / PAGE
    for name in (TABLE, PAGE, TRACKS):
        file = folder / name
        if not os.path.lexists(file) or (name == TRACKS and is_only_input(file, reads)):
            continue
        check_output(file, reads=reads)
        content = file.read_bytes() if file.exists() else b""
        if name in _MARKS and _MARKS[name] not in content:
            cause = "is not this run's"
        elif name == TRACKS and not (
            page.exists() and checksum(content).encode() in page.read_bytes()
        ):
            cause = "was edited, or is not this run's"
        else:
            continue
        raise InputError(
            f"--out would overwrite {file}, which {cause}. Move it, or choose another folder."
        )


def was_scaled(folder: Path) -> bool:
    return (folder / PAGE).is_file() and b"y points up." in (folder / PAGE).read_bytes()


def checksum(content: bytes) -> str:
    """The page holds that of the tracks that were written with it."""
    return f"crc32 {zlib.crc32(content):08x}"


def is_only_input(file: Path, reads: Sequence[PathLike | None]) -> bool:
    first, *others = filter(None, reads)
    return not others and file.exists() and os.path.exists(first) and file.samefile(first)

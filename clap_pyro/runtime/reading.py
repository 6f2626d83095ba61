"""The reading flags that a run remembers, and the later data that they apply to."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter, field_validator

from clap_pyro.data import BUILTIN_NAMES, ReadOptions
from clap_pyro.data.pixels import PixelRange
from clap_pyro.data.readers import clips, folders, inputs
from clap_pyro.data.readers.arrays import find_key
from clap_pyro.data.readers.containers import open_arrays
from clap_pyro.data.readers.pictures import Clip
from clap_pyro.errors import InputError
from clap_pyro.runtime.config import Section

logger = logging.getLogger(__name__)

_OPTIONS = TypeAdapter(ReadOptions)


class ReadRecord(Section):
    form: str
    flags: dict[str, Any]
    version: Literal[1, 2] = 1
    """Under 1, a TIFF stack had no clock, and a video's values were scaled to 8 or 16 bits."""

    @field_validator("flags")
    @classmethod
    def _are_options(cls, flags: dict[str, Any]) -> dict[str, Any]:
        _OPTIONS.validate_python(flags)
        return flags

    @classmethod
    def of(cls, data: object, options: ReadOptions) -> Self | None:
        flags = _given(replace(options, stream=None, mpi3d_split=None))
        if options.csv:
            flags["csv"] = os.path.abspath(options.csv)
        form = _form(data, options) if flags else None
        plain = json.loads(json.dumps(flags, default=float))
        return cls(form=form, flags=plain, version=2) if form else None

    def applied(self, data: Any, given: ReadOptions, resuming: bool = False) -> ReadOptions:
        """``given``, with the run's flags wherever it says nothing, if ``data`` has the run's form.

        A stretch of seconds, and a table's path, belong to the training data alone.
        """
        saved = _OPTIONS.validate_python(self.flags)
        if not resuming:
            saved = replace(saved, start=None, end=None, csv=False if saved.csv is False else None)
        if self.version == 1 and not self.form.endswith("videos"):
            saved = replace(saved, seconds=None, start=None, end=None)
        if given.fps:
            saved = replace(saved, seconds=None, csv=None, csv_columns=())
        elif given.csv or given.csv_columns or given.seconds is not None:
            saved = replace(saved, fps=None)
        options = replace(saved, **_given(given))
        if _form(data, options) != self.form:
            return given
        if (
            self.version == 1
            and self.form.endswith("videos")
            and saved.pixel_range
            and not given.pixel_range
        ):
            options = replace(options, pixel_range=_in_own_depth(saved.pixel_range, Path(data)))
        if not inputs.find_tables(Path(data), _files(Path(data)), options):
            options = replace(options, csv_columns=given.csv_columns)
        if added := {k: value for k, value in _given(options).items() if k not in _given(given)}:
            flags = ", ".join(
                f"--{key.replace('_', '-')} ({value})" for key, value in added.items()
            )
            logger.info("Reading %s as the run's own data were read: %s.", data, flags)
        return options


def _in_own_depth(ends: PixelRange, path: Path) -> PixelRange:
    clip = _main_clip(path, ReadOptions(start=0))  # which spares a long file the limit
    if clip is None or not (clip.is_deep or 8 < clip.depth < 16):
        return ends
    factor = (2**clip.depth - 1) / (65535 if clip.is_deep else 255)
    return ends[0] * factor, ends[1] * factor


def _main_clip(path: Path, options: ReadOptions) -> Clip | None:
    """The largest file is no mask or thumbnail."""
    media = clips.media_among(_files(path) or [path])
    return clips.open_clips(max(media, key=os.path.getsize), options)[0] if media else None


def _given(options: ReadOptions) -> dict[str, Any]:
    defaults = asdict(ReadOptions())
    return {key: value for key, value in asdict(options).items() if value != defaults[key]}


def _files(path: Path) -> list[Path]:
    return folders.list_files(path) if path.is_dir() else []


def _form(data: object, options: ReadOptions) -> str | None:
    """What data must share for one set of flags to suit them."""
    if not isinstance(data, str | os.PathLike) or data in BUILTIN_NAMES:
        return None
    path = Path(data)
    with suppress(InputError, OSError):  # Reading will say what is wrong.
        if path.is_file() and (arrays := open_arrays(path)):
            array = arrays[key := find_key(arrays, options.key)]
            origin = "sequence file" if "format_version" in arrays else path.suffix.lower()
            return f"{origin} '{key}', {len(array.shape)} axes of {array.dtype.name}"
        if clip := _main_clip(path, replace(options, pixel_range=None)):
            is_stack = clip.path.suffix.lower() in (".tif", ".tiff")
            kind = "pictures" if clip.is_still else "stacks" if is_stack else "videos"
            return f"deep {kind}" if clip.is_deep else kind
    return None

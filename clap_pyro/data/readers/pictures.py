"""Decoding picture files with Pillow."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from clap_pyro.data import pixels
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.errors import InputError

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".tif", ".tiff", ".gif", ".bmp", ".webp"}
)
_DEEP = re.compile(r";16B|, 65535\)")  # as Pillow describes the bytes of a PNG or PPM

# Each frame's second, if the file keeps time, and its pixels: upright (H, W, C) in their own depth.
Frames = Iterator[tuple[float | None, np.ndarray]]


@dataclass(frozen=True)
class Clip:
    """One or more frames in a file whose header has been read and found within the limits."""

    path: Path
    frames: Callable[[], Frames]
    is_still: bool
    is_deep: bool  # has more than 8 bits


def open_picture(path: Path, options: ReadOptions) -> Clip:
    with _opened(path) as image:
        # The second frame of a camera's MPO is a preview.
        length = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        pixels.check_limits(length, image.height, image.width)
        if image.format == "GIF":  # Pillow takes one that was cut between frames for a shorter one
            image.fp.seek(max(0, path.stat().st_size - 64))
            if b"\0;" not in image.fp.read():
                raise damaged("its end marker is missing")
        if length == 1 and image.mode.startswith("RGB") and _DEEP.search(str(image.tile)):
            return Clip(path, partial(_deep_colour, path), True, True)
        is_deep = image.mode.startswith(("I", "F"))
    return Clip(path, partial(_frames, path, length, *options.stretch), length == 1, is_deep)


def upright(frame: np.ndarray, orientation: int) -> np.ndarray:
    """Pillow turns a picture of the pixels' positions, which serves frames of any depth."""
    if orientation == 1:
        return frame
    height, width, channels = frame.shape
    positions = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    positions.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return frame.reshape(-1, channels)[np.asarray(ImageOps.exif_transpose(positions))]


def _frames(path: Path, length: int, start: float, end: float) -> Frames:
    milliseconds = 0.0
    with _opened(path) as image:
        for index in range(length):
            image.seek(index)
            page = ImageOps.exif_transpose(image)
            if not page.mode.startswith(("I", "F")):
                mode = "L" if page.mode in ("1", "L", "LA") else "RGB"
                page = page.convert(mode + "A" if page.has_transparency_data else mode)
            if length == 1 or start <= milliseconds / 1000 < end:
                yield milliseconds / 1000 if length > 1 else None, np.atleast_3d(np.asarray(page))
            milliseconds += image.info.get("duration", 0)


def _deep_colour(path: Path) -> Frames:
    """Pillow would keep only the high byte."""
    import av

    with _opened(path) as image, decoding(path) as file, av.open(file, "r") as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgba64le")
        yield None, upright(frame, image.getexif().get(ExifTags.Base.Orientation, 1))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with decoding(path) as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # about size, but our limit is lower
                image = Image.open(file, formats=("PNG", "JPEG", "PPM", "GIF", "BMP", "WEBP"))
        except Image.DecompressionBombError as error:
            raise InputError(
                f"the picture is over the limit of {pixels.MAX_PIXELS:,} pixels. Reduce it first."
            ) from error
        yield image

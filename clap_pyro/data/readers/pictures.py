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
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps

from clap_pyro.data import pixels
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.errors import InputError, warn

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".tif", ".tiff", ".gif", ".bmp", ".webp"}
)
_FORMATS = ("PNG", "JPEG", "PPM", "GIF", "BMP", "WEBP")
_USUAL_DELAY = 100  # milliseconds, which browsers give to a frame that states none
_DEEP = re.compile(r";16B|, 65535\)")  # as Pillow describes the bytes of a PNG or PPM

# Each frame's second, if the file keeps time, and its pixels: upright (H, W, C) in their own depth.
Frames = Iterator[tuple[float | None, ArrayLike]]


@dataclass(frozen=True)
class Clip:
    """One or more frames in a file whose header has been read and found within the limits."""

    path: Path
    frames: Callable[[], Frames]
    is_still: bool
    is_deep: bool  # has more than 8 bits
    speed: float = 1.0  # true seconds in one that a player shows
    depth: int = 16  # the bits that a video states. Fewer are scaled up, unless a range is given


def is_picture(path: Path) -> bool:
    """Whether Pillow knows the file's first bytes."""
    Image.init()
    with path.open("rb") as file:
        head = file.read(16)
    return any(accepts and accepts(head) for _, accepts in map(Image.OPEN.__getitem__, _FORMATS))


def open_picture(path: Path, options: ReadOptions) -> Clip:
    with _opened(path) as image:
        # The second frame of a camera's MPO is a preview.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        # An animated PNG may start with a poster, for viewers that cannot play it.
        pages = range(int(count > 1 and bool(image.info.get("default_image"))), count)
        length = len(pages)
        pixels.check_limits(length, image.height, image.width)
        if image.format == "GIF":  # Pillow takes one that was cut between frames for a shorter one
            image.fp.seek(max(0, path.stat().st_size - 64))
            if b"\0;" not in image.fp.read():
                raise damaged("its end marker is missing")
        if count == 1 and image.mode.startswith("RGB") and _DEEP.search(str(image.tile)):
            return Clip(path, partial(_deep_colour, path), True, True)
        is_deep = image.mode.startswith(("I", "F"))
    return Clip(path, partial(_frames, path, pages, options.uses_clock), length == 1, is_deep)


def upright(frame: np.ndarray, orientation: int) -> np.ndarray:
    """Pillow turns a picture of the pixels' positions, which serves frames of any depth."""
    if orientation == 1:
        return frame
    height, width, channels = frame.shape
    positions = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    positions.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return frame.reshape(-1, channels)[np.asarray(ImageOps.exif_transpose(positions))]


def _frames(path: Path, pages: range, uses_clock: bool) -> Frames:
    milliseconds, is_guessed = 0.0, False
    with _opened(path) as image:
        for index in pages:
            image.seek(index)
            page = ImageOps.exif_transpose(image)
            if not page.mode.startswith(("I", "F")):
                mode = "L" if page.mode in ("1", "L", "LA") else "RGB"
                page = page.convert(mode + "A" if page.has_transparency_data else mode)
            yield milliseconds / 1000 if pages[1:] else None, np.atleast_3d(np.asarray(page))
            delay = image.info.get("duration")
            if not (delay or is_guessed or index == pages[-1]) and uses_clock:
                is_guessed = True
                warn(
                    f"{path} has frames with no delay. Each is given {_USUAL_DELAY / 1000} s, as "
                    "browsers play it. If you know the true rate, give --fps."
                )
            milliseconds += delay or _USUAL_DELAY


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
                image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise InputError(
                f"the picture is over the limit of {pixels.MAX_PIXELS:,} pixels. Reduce it first."
            ) from error
        yield image

"""Decoding picture files with Pillow."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from clap_pyro.data import pixels
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.errors import InputError

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".tif", ".tiff", ".gif", ".bmp", ".webp"}
)

_FORMATS = ("PNG", "JPEG", "PPM", "TIFF", "GIF", "BMP", "WEBP")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that exchange height and width


class Picture:
    """A picture file whose header has been read and found within the limits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _opened(path) as image:
            width, height = image.size
            pixels.check_limits(1, height, width)
            self.length = _count_frames(image)
            pixels.check_limits(self.length, height, width)
            if image.format == "GIF":
                _check_gif_ends(path)
            self.is_deep = _is_deep(image)
            is_jpeg = image.format in ("JPEG", "MPO")
            turned = is_jpeg and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            self.size = (width, height) if turned else (height, width)

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's second, and its pixels upright as (H, W, C) in the file's own depth."""
        elapsed = 0.0
        with _opened(self.path) as image:
            first_size = image.size
            for _, page in zip(range(self.length), ImageSequence.Iterator(image), strict=False):
                if page.size != first_size:
                    raise InputError("its pages differ in size. Save them all at one size.")
                yield elapsed / 1000, _to_array(page)
                elapsed += page.info.get("duration", 0)


def find_range(
    pictures: Iterable[Picture], given: pixels.PixelRange | None
) -> pixels.PixelRange | None:
    """One black and white for all the 16-bit and float pictures, so that they stay comparable."""
    deep = [picture for picture in pictures if picture.is_deep]
    if not deep:
        return given
    frames = (frame for picture in deep for _, frame in picture.frames())
    return pixels.find_range(next(deep[0].frames())[1].dtype, frames, given)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with decoding(path):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about size, but our own limit is lower
                image = Image.open(path, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise InputError(
                f"the picture is over the limit of {pixels.MAX_PIXELS:,} pixels. Reduce it first."
            ) from error
        with image:
            yield image


def _count_frames(image: Image.Image) -> int:
    if image.format == "MPO":  # a camera's JPEG, whose second frame is a preview
        return 1
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Corrupt EXIF|Truncated")  # how a cut TIFF shows
        try:
            return getattr(image, "n_frames", 1)
        except UserWarning as warning:
            raise damaged("its list of pages is cut short") from warning


def _check_gif_ends(path: Path) -> None:
    """Pillow takes a GIF that was cut between two frames for a shorter one."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 64))
        if b"\0;" not in file.read():
            raise damaged("its end marker is missing")


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _to_array(page: Image.Image) -> np.ndarray:
    if page.format in ("JPEG", "MPO"):
        page = ImageOps.exif_transpose(page) or page
    if not _is_deep(page):
        mode = "L" if page.mode in ("1", "L", "LA") else "RGB"
        page = page.convert(mode + "A" if page.has_transparency_data else mode)
    return np.atleast_3d(np.asarray(page))

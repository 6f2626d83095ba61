"""Decoding video with the ffmpeg that imageio ships."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.errors import InputError

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv"}
)

_AS_PPM = ("-map", "0:v:0", "-f", "image2pipe", "-c:v", "ppm", "-pix_fmt", "rgb24", "-")
_SIGNS_OF_A_CUT = re.compile("ended prematurely|partial file|truncat", re.IGNORECASE)


class Video:
    """A video file whose header has been read and found within the limits.

    ffmpeg is run directly, because imageio's reader passes off a truncated file as a short one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with decoding(path):
            header = subprocess.run(self._command(), capture_output=True).stderr
            length, self.size = _parse_header(header.decode(errors="replace"))
            pixels.check_limits(length, *self.size)

    def frames(self) -> Iterator[np.ndarray]:
        """Each frame, upright, as uint8 (1, H, W, 3)."""
        command = [*self._command(), "-v", "error", "-xerror", *_AS_PPM]
        with decoding(self.path), tempfile.TemporaryFile() as log:
            length = 0
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
                assert process.stdout
                for length, frame in enumerate(_ppm_frames(process.stdout), start=1):
                    pixels.check_limits(length, *self.size)
                    yield frame
            log.seek(0)
            complaints = log.read().decode(errors="replace")
            if process.returncode or not length or _SIGNS_OF_A_CUT.search(complaints):
                raise damaged(f"ffmpeg stopped after {length} frames")

    def _command(self) -> list[str]:
        try:
            from imageio_ffmpeg import get_ffmpeg_exe
        except ImportError as error:
            raise InputError(
                "reading video needs imageio. Install it with: pip install 'clap_pyro[video]'"
            ) from error
        return [get_ffmpeg_exe(), "-nostdin", "-hide_banner", "-i", f"file:{self.path}"]


def _parse_header(text: str) -> tuple[int, pixels.Size]:
    """The stated number of frames (0 if there is none), and the upright size."""
    stream = re.search(r"Stream #.*: Video: .*?, (\d+)x(\d+)(?:.*, ([\d.]+) fps)?", text)
    if not stream:
        raise damaged("ffmpeg finds no video in it")
    clock = re.search(r"Duration: (\d+):(\d+):([\d.]+)", text)
    seconds = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) if clock else 0
    width, height = int(stream[1]), int(stream[2])
    is_turned = re.search(r"rotation of -?(90|270)\.00", text)
    return round(seconds * float(stream[3] or 0)), (width, height) if is_turned else (height, width)


def _ppm_frames(pipe: IO[bytes]) -> Iterator[np.ndarray]:
    while pipe.readline():  # "P6", then the size, then the white level
        width, height = map(int, pipe.readline().split())
        pipe.readline()
        yield np.frombuffer(pipe.read(height * width * 3), np.uint8).reshape(1, height, width, 3)

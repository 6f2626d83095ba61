"""Decoding video with PyAV: the frames that are there, as a player shows them."""

import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers import clock
from clap_pyro.data.readers.failures import damaged, naming
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.pictures import Clip, Frames, is_picture
from clap_pyro.errors import InputError

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv", ".mts"}
)
"""A file so named that does not open is damaged. Under any other name, its content decides."""

_JOINABLE = ("mpeg", "mpegts")  # containers whose files may be concatenated
_UNKNOWN = (
    "unknown file type, or a damaged file. Give arrays (.npz, .npy, HDF5, .mat, .nc), a video, a "
    "GIF, a TIFF, or a folder of numbered images; unpack an archive first."
)
_RUN_UP = 10  # seconds decoded before --start: in some containers a seek lands late
_SURVEYED_PACKETS = 200
_GUESS_STAMPS = 1  # AVFMT_FLAG_GENPTS


@dataclass(frozen=True)
class _Display:
    """How a stream's frames are shown. ``shift`` brings 16-bit values down to their own depth."""

    format: str
    width: int
    height: int
    shift: int
    matrix: np.ndarray

    def pixels(self, frame: Any) -> np.ndarray:
        form = {"format": self.format, "width": self.width, "height": self.height}
        colours = np.atleast_3d(frame.to_ndarray(**form, interpolation="BICUBIC"))
        colours = colours >> self.shift if self.shift else colours
        # The matrix takes the pixel at (x, y) to (ax + cy, bx + dy).
        (a, b), (c, d) = self.matrix
        if abs(b) > abs(a):
            colours, a, d = colours.swapaxes(0, 1), c, b
        return colours[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


@dataclass(frozen=True)
class _Picture:
    """A frame's pixels, converted only if they are asked for."""

    frame: Any
    display: _Display

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.display.pixels(self.frame)


def open_video(path: Path, options: ReadOptions) -> Clip:
    index = _film(path)
    with _opened(path) as container:
        stream = container.streams[index]
        codec, speed = stream.codec_context, clock.capture_speed(container, stream)
        length = 0 if options.is_trimmed else stream.frames or _long_length(path, container, stream)
        pixels.check_limits(length, codec.height, codec.width)
        if (first := next(container.decode(stream), None)) is None:
            raise damaged("it has no whole frame")
        width = max(round(first.width * float(stream.sample_aspect_ratio or 1)), 1)
        pixels.check_limits(1, first.height, width)
        origin = stream.start_time if container.format.name == "avi" else first.pts
        may_skip = not (options.counts_frames or _is_bare(container) or first.pts is None)
    bits, is_grey = first.format.components[0].bits, first.format.name.startswith(("gray", "ya"))
    # Scientific cameras write deep grey or RGB. Deep YUV is ordinary video, unless it has a range.
    is_deep = bits > 8 and bool(is_grey or first.format.is_rgb or options.pixel_range)
    shift = max(16 - bits, 0) if is_deep and options.pixel_range else 0
    form = ("gray16le" if is_grey else "rgb48le") if is_deep else "rgb24"
    matrix = first.side_data.get("DISPLAYMATRIX")
    turn = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2] if matrix else np.eye(2)
    display = _Display(form, width, first.height, shift, turn)
    skip = options.stretch[0] - _RUN_UP if may_skip else 0
    frames = partial(_frames, path, index, display, origin or 0, skip)
    return Clip(path, frames, False, is_deep, speed, min(bits, 16))


def frames_expected(path: Path, options: ReadOptions) -> int:
    """About how many frames will be read, by what the file states. It is 0 if that is unknown."""
    if not path.is_file() or path.suffix.lower() not in SUFFIXES:
        return 0
    index = _film(path)
    with _opened(path) as container:
        (start, end), length = options.stretch, (container.duration or 0) / 1e6
        seconds = max(min(end, length) - start, 0)
        return round(seconds * clock.stated_rate(container.streams[index]))


def is_video(path: Path) -> bool:
    """Whether FFmpeg finds frames in the file, and more than a picture's one."""
    with suppress(InputError):
        index = _film(path)
        with _opened(path) as container:
            return len(list(islice(container.decode(container.streams[index]), 2))) > 1
    return False


def _film(path: Path) -> int:
    """The stream that a player would show: the largest that is no cover or thumbnail."""
    from av.stream import Disposition

    with _opened(path) as container:
        # FFmpeg would find the pictures inside an archive or a document, and play them.
        is_wrapped = container.format.name == "mjpeg" and not is_picture(path)
        if path.suffix.lower() not in SUFFIXES and (
            is_wrapped or zipfile.is_zipfile(path) or tarfile.is_tarfile(path)
        ):
            raise InputError(_UNKNOWN)
        covers = Disposition.attached_pic | Disposition.timed_thumbnails
        streams = [stream for stream in container.streams.video if not stream.disposition & covers]
        if not streams:
            raise InputError("the file holds no video, or is truncated. Give one that has frames.")
        if not (streams := [stream for stream in streams if stream.codec_context]):
            raise InputError(
                "the video is truncated, or FFmpeg has no decoder for it. Copy it again, or "
                "convert it to H.264."
            )
        packets = islice(container.demux(streams), _SURVEYED_PACKETS if streams[1:] else 0)
        counts = Counter(packet.stream.index for packet in packets if packet.size)
        return max(
            streams,
            key=lambda s: (counts[s.index] > 1, s.codec_context.width * s.codec_context.height),
        ).index


def _long_length(path: Path, container: Any, stream: Any) -> int:
    """Its frames, if its duration suggests too many, and else 0. A restart can feign hours."""
    guess = round((container.duration or 0) / 1e6 * float(stream.average_rate or 0))
    if guess > pixels.MAX_FRAMES:
        with _opened(path) as again:
            packets = again.demux(again.streams[stream.index])
            if next(islice(packets, pixels.MAX_FRAMES + 1, None), None) is not None:
                return guess
    return 0


def _frames(path: Path, index: int, display: _Display, origin: int, skip: float) -> Frames:
    """:param skip: the seconds that need no decoding, from the stamp ``origin`` on."""
    with _opened(path) as container:
        stream, name = container.streams[index], container.format.name
        codec, tick = stream.codec_context, float(stream.time_base)
        codec.thread_type = "AUTO"
        if is_joinable := name in _JOINABLE:
            container.flags &= ~_GUESS_STAMPS  # It guesses from later packets, even across a joint.
        elif skip > 0:
            container.seek(round((origin * tick + min(skip, 1e9)) * 1e6))
        packets = clock.mark_restarts(_whole(container, stream, is_joinable), tick, is_joinable)
        if is_joinable and skip > 0:  # A seek goes astray where stamps may restart.
            packets = _from_key_frame(packets, origin + min(skip, 1e9) / tick)
        if name == "avi":
            packets = map(_stamped_by_place, packets)
        # None makes the decoder give up the frames that it holds back.
        frames: Iterator[Any] = chain.from_iterable(map(codec.decode, chain(packets, [None])))
        # FFmpeg makes up a rate for a row of pictures, and stamps for any bare stream.
        is_timed = not (name.endswith("_pipe") or name in ("mjpeg", "mpjpeg"))
        if _is_bare(container):
            frames, is_timed = map(_unstamped, frames), is_timed and bool(codec.framerate)
        step = 1 / clock.stated_rate(stream)
        if name == "mpeg":
            frames = clock.without_strays(frames, step / tick)
        for second, frame in clock.timed(frames, tick, step, origin if skip > 0 else None):
            if frame.is_corrupt and second >= skip:
                raise damaged(f"a frame near {second:g} s is broken")
            yield second if is_timed else None, _Picture(frame, display)


def _from_key_frame(packets: Iterator[Any], stamp: float) -> Iterator[Any]:
    """From the last key frame before ``stamp``, or before a restart if that comes first."""
    kept: list[Any] = []
    for packet in packets:
        if packet.pts is not None and packet.pts > stamp:
            return chain(kept, [packet], packets)
        if packet.is_keyframe and packet.pts is not None:
            kept.clear()
        kept.append(packet)
    return iter(kept)


def _stamped_by_place(packet: Any) -> Any:
    """AVI stores no times of showing, and FFmpeg's guess at the last one can be off."""
    packet.pts = packet.dts
    return packet


def _unstamped(frame: Any) -> Any:
    frame.pts = None
    return frame


def _whole(container: Any, stream: Any, is_joinable: bool) -> Iterator[Any]:
    """The stream's packets. FFmpeg passes off a cut file as a short one, so check its length."""
    reached, slack, since_break = 0.0, 0.05, None
    for packet in container.demux():
        if packet.pts is not None or packet.dts is not None:
            ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
            step = float(ticks * packet.time_base) - reached
            reached, slack = reached + max(step, 0), max(slack, min(2 * step, 1))
        if packet.stream.index == stream.index:
            # Where two files were joined, the break is reported just before a key frame.
            if packet.is_corrupt:
                since_break = 0
            elif since_break is not None:
                since_break = None if packet.is_keyframe else since_break + 1
            if since_break is not None and (since_break > 1 or not is_joinable or not packet.size):
                raise damaged(f"a frame near {reached:g} s is broken")
            if packet.size:  # An empty one repeats a frame, or marks the end.
                yield packet
    # The other containers state no length: FFmpeg estimates theirs.
    states_length = not (is_joinable or _is_bare(container))
    if states_length and reached + slack < (stated := (container.duration or 0) / 1e6):
        raise damaged(f"it ends after {reached:g} of {stated:g} s")


def _is_bare(container: Any) -> bool:
    from av.format import Flags

    return bool(container.format.flags & Flags.no_timestamps.value)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    # A playlist under a video's name fetches nothing.
    settings: dict[str, Any] = {"container_options": {"protocol_whitelist": "none"}}
    if int(av.__version__.partition(".")[0]) < 19:  # Later ones take tags in any encoding.
        settings["metadata_errors"] = "ignore"
    # The file goes without its name, from which FFmpeg would take any .txt for ANSI art.
    with naming(path), path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        container = None
        try:
            with av.open(file, "r", **settings) as container:
                yield container
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            if container is None and path.suffix.lower() not in SUFFIXES:
                raise InputError(_UNKNOWN) from error
            raise damaged(error.strerror or type(error).__name__) from error

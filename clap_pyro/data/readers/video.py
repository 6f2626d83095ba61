"""Decoding video with PyAV: the frames that are there, with their own timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.pictures import Clip, Frames

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv", ".mts"}
)

_RUN_UP = 10  # seconds decoded before --start: in some containers a seek lands late


def open_video(path: Path, options: ReadOptions) -> Clip:
    with _opened(path) as (container, stream):
        is_whole = options.start is None and options.end is None
        stated = stream.frames or (container.duration or 0) / 1e6 * (stream.average_rate or 0)
        pixels.check_limits(round(stated) if is_whole else 0, stream.height, stream.width)
        first = next(container.decode(stream))
    # Scientific cameras keep their own range in deep grey or RGB. Deep YUV is ordinary video.
    is_deep = first.format.components[0].bits > 8 and not first.format.name.startswith("yuv")
    name = "rgb48le" if first.format.is_rgb else "gray16le"
    form = {"format": name if is_deep else "rgb24", "width": first.width, "height": first.height}
    return Clip(
        path, partial(_frames, path, first.time or 0, *options.stretch, form), False, is_deep
    )


def _frames(path: Path, origin: float, start: float, end: float, form: dict[str, Any]) -> Frames:
    with _opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        if start > _RUN_UP:
            container.seek(round((origin + min(start, 1e9) - _RUN_UP) * 1e6))
        for frame in _decoded(container, stream):
            second = None if frame.time is None else round(frame.time - origin, 6)
            if (second or 0) >= end:
                return
            if (second or 0) >= start:
                colours = np.atleast_3d(frame.to_ndarray(**form, interpolation="BICUBIC"))
                yield second, np.rot90(colours, round(frame.rotation / 90))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    import av

    local = {"protocol_whitelist": "file"}  # a playlist under a video's name fetches nothing
    with (
        decoding(path) as file,
        av.open(file, "r", container_options=local, metadata_errors="ignore") as container,
    ):
        if not container.streams.video:
            raise damaged("there is no video in it")
        yield container, container.streams.video[0]


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """FFmpeg passes off a cut file as a short one, so hold it to the length that it states."""
    reached, slack = 0.0, 0.05
    for packet in container.demux():
        if packet.pts is not None or packet.dts is not None:
            ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
            step = float(ticks * packet.time_base) - reached
            reached, slack = reached + max(step, 0), max(slack, min(2 * step, 1))
        if packet.stream is stream:
            frames = packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise damaged(f"a frame near {reached:g} s is broken")
            yield from frames
    if reached + slack < (stated := (container.duration or 0) / 1e6):
        raise damaged(f"it ends after {reached:g} of {stated:g} s")

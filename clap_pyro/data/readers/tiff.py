"""Decoding TIFF with tifffile, which knows a hyperstack's axes, and reading its times."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from clap_pyro.data import pixels
from clap_pyro.data.readers.failures import damaged, decoding
from clap_pyro.data.readers.layout import arrange, canonical_shape, fitting
from clap_pyro.data.readers.pictures import Clip, Frames, upright
from clap_pyro.data.readers.units import SECONDS, symbol
from clap_pyro.errors import InputError

_LETTERS = {"T": "N", "Y": "H", "X": "W", "C": "C", "S": "C"}


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")


def open_tiff(path: Path, given: str | None) -> list[Clip]:
    """A plain file's pages are one clip. A hyperstack holds one for each of its sequences."""
    with _opened(path) as file:
        first, count = file.pages.first, len(file.pages)
        is_deep = _depth(first) > 8
        # One page of an OME set describes the other files' frames too.
        stacks = [] if file.is_ome and count == 1 else file.series
        if all(re.fullmatch("[IQ]?S?YXS?", s.axes) and not s.is_truncated for s in stacks):
            pixels.check_limits(count, first.imagelength, first.imagewidth)
            return [
                Clip(
                    path,
                    partial(_pages, path, _stated_seconds(file, 0, count)),
                    count == 1,
                    is_deep,
                )
            ]
        clips = []
        for index, stack in enumerate(stacks):
            layout = fitting(given, stack.shape) if given else _layout(stack)
            sequences, length, height, width, _ = canonical_shape(stack.shape, layout)
            pixels.check_limits(length, height, width)
            # The file's times are those of its T axis, if it has one.
            follows_time = "T" not in stack.axes or layout[stack.axes.index("T")] == "N"
            seconds = _stated_seconds(file, index, length) if follows_time else [None] * length
            frames = [partial(_stack, path, index, layout, s, seconds) for s in range(sequences)]
            clips += [Clip(path, each, length == 1, is_deep) for each in frames]
        return clips


def _layout(stack: Any) -> str:
    letters = [_LETTERS.get(axis, "?") for axis in stack.axes]
    # A stack that was saved without naming its one axis has it called C.
    if stack.axes == "CYXS" or (stack.axes == "CYX" and stack.shape[0] > 3):
        letters[0] = "N"
    for position in reversed([i for i, letter in enumerate(letters) if letter == "?"]):
        letters[position] = "C" if stack.shape[position] == 1 else "S" if "N" in letters else "N"
    layout = "".join(letters)
    has_depth = "Z" in stack.axes and "T" in stack.axes
    channels = canonical_shape(stack.shape, layout)[4]
    if has_depth or len(set(layout)) < len(layout) or (channels > 3 and "S" not in stack.axes):
        each_alone = layout if has_depth else layout.replace("C", "S", 1)
        raise InputError(
            f"the stack has axes {stack.axes} of sizes {stack.shape}, so each depth or channel "
            f"could be a sequence (--layout {each_alone}), or each moment could. Say which, with "
            "a letter for each axis; for more axes than SNHWC, save one depth or channel."
        )
    return layout


def _pages(path: Path, seconds: Sequence[float | None]) -> Frames:
    with _opened(path) as file:
        pages = (page for page in file.pages if page.index == 0 or not page.is_reduced)
        for page, second in zip(pages, seconds, strict=False):
            pixels.check_limits(1, page.imagelength, page.imagewidth)
            layout = "".join(_LETTERS[axis] for axis in page.axes)
            yield second, _as_shown(arrange(_values(page), layout, "HWC"), page)


def _stack(
    path: Path, index: int, layout: str, row: int, seconds: Sequence[float | None]
) -> Frames:
    with _opened(path) as file:
        stack = file.series[index]
        whole = _values(stack, out="memmap" if stack.nbytes > 1 << 26 else None)
        for second, frame in zip(seconds, arrange(whole, layout)[row], strict=True):
            yield second, _as_shown(frame, stack.keyframe)


def _values(part: Any, **settings: Any) -> np.ndarray:
    """tifffile gives what it can make of a page whose tags contradict each other."""
    values = part.asarray(**settings)
    if values.ndim != len(part.axes) or not values.size:
        raise damaged("its pixels do not fit its tags")
    return values


def _depth(page: Any) -> int:
    if not isinstance(page.bitspersample, int):
        raise InputError("its channels differ in depth. Save it with 8 or 16 bits in each.")
    return page.bitspersample


def _as_shown(frame: np.ndarray, page: Any) -> np.ndarray:
    white, colours = 2 ** _depth(page) - 1, getattr(page.photometric, "name", "")
    if colours == "PALETTE":
        if np.shape(page.colormap) != (3, white + 1):
            raise damaged("its palette is missing")
        frame = (page.colormap.T >> 8).astype(np.uint8)[frame[..., 0].astype(int)]
    elif colours == "SEPARATED":
        inks = pixels.to_uint8(frame[..., :4], (0, white)).tobytes()
        frame = np.asarray(Image.frombytes("CMYK", frame.shape[1::-1], inks).convert("RGB"))
    else:
        if white < 255:
            frame, white = pixels.to_uint8(frame, (0, white)), 255
        if colours == "MINISWHITE" and frame.dtype.kind == "u":
            frame = white - frame
    if not any(page.extrasamples):  # no channel is opacity: two are red and green
        frame = np.pad(frame[..., :3], [(0, 0), (0, 0), (0, int(frame.shape[2] == 2))])
    return upright(frame, page.tags.valueof("Orientation", 1))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """tifffile only logs that a file is cut short, and goes on with the pages that it has."""
    import tifffile

    logger, records = logging.getLogger("tifffile"), list[logging.LogRecord]()
    logger.addFilter(keep := records.append)  # type: ignore[arg-type]
    try:
        with decoding(path), tifffile.TiffFile(path) as file:
            yield file
            if any(re.search("page offset|corrupted", record.getMessage()) for record in records):
                raise damaged("its list of pages is cut short")
    finally:
        logger.removeFilter(keep)  # type: ignore[arg-type]


def _stated_seconds(file: Any, series: int, length: int) -> Sequence[float | None]:
    """Each frame's second from the first, as ImageJ or OME state it. All None if unclear."""
    with suppress(LookupError, ValueError, ElementTree.ParseError):
        times = _ome(file.ome_metadata, series, length) if file.is_ome else _imagej(file, length)
        if np.isfinite(times).all() and np.ptp(times) > 0:
            return (times - times[0]).tolist()
    return [None] * length


def _imagej(file: Any, length: int) -> np.ndarray:
    """Its ``fps`` is only the speed at which it plays a stack."""
    stated = file.imagej_metadata or {}
    return np.arange(length) * _seconds(stated["finterval"], stated.get("tunit"))


def _ome(description: str, series: int, length: int) -> np.ndarray:
    """The planes' own times where every frame has one, and else the interval."""
    stack = ElementTree.fromstring(description).findall(".//{*}Pixels")[series]
    times = np.full(length, np.inf)
    for plane in stack.findall("{*}Plane[@DeltaT]"):
        frame = int(plane.get("TheT", 0))  # Its channels and depths are taken one after another.
        times[frame] = min(times[frame], _seconds(plane.get("DeltaT"), plane.get("DeltaTUnit")))
    if np.isfinite(times).all() and np.ptp(times) > 0:
        return times
    step = _seconds(stack.attrib["TimeIncrement"], stack.get("TimeIncrementUnit"))
    return np.arange(length) * step if int(stack.attrib["SizeT"]) == length else np.zeros(length)


def _seconds(value: Any, unit: Any) -> float:
    return float(value) * SECONDS[symbol(str(unit or "s")) or ""]

"""Which axis of an array is which: by its shape, checked against what its frames look like."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from clap_pyro.data import pixels, stores
from clap_pyro.data.readers.containers import StoredArray, held
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.errors import InputError, warn

CANONICAL = "SNHWC"

_LEGEND = "(S sequence, N frame, H height, W width, C channel)"
_TIME_LAST = ("HWN", "HWCN", "HWNS", "SHWN", "CHWN", "HWCNS", "SHWCN", "SCHWN")


def find_layout(array: StoredArray, given: str | None, hints: Mapping[str, StoredArray]) -> str:
    """A letter for each axis. ``hints`` holds the file's inputs, flags and factors."""
    shape = array.shape
    if given:
        if array.is_matlab and "WH" in given.upper() and isinstance(array.source, Path):
            given = given[::-1]  # the axes of a version 7.3 file, in the order that HDF5 shows
        return fitting(given, shape)
    layouts = _usual(shape)
    layouts = [x for x in layouts if _agrees(canonical_shape(shape, x), hints)] or layouts
    if array.is_matlab and (rivals := _time_last(shape)):
        # MATLAB puts time last, but SciPy writes its files too.
        best, *others = sorted(rivals + layouts, key=lambda layout: _oddness(array, layout))
        layouts = [best] + [x for x in others if _oddness(array, x) <= _oddness(array, best) + 0.2]
    if len(layouts) == 1:
        return layouts[0]
    if layouts:
        raise InputError(
            f"images of shape {shape} could be {' or '.join(layouts)} {_LEGEND}. "
            f"Say which, as in --layout {layouts[0]}."
        )
    raise InputError(
        f"an array of shape {shape} does not look like image sequences. Save it as {CANONICAL} "
        f"{_LEGEND}, or name its axes with --layout, or its vectors' form with --frame-shape."
    )


def fitting(given: str, shape: tuple[int, ...]) -> str:
    if len(given) != len(shape) or canonical_shape(shape, given.upper())[4] > 4:
        raise InputError(
            f"--layout {given} does not fit images of shape {shape}. Give a letter for each "
            "axis, with C on one of at most 4 channels."
        )
    return given.upper()


def _usual(shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 3:
        return ["NHW", "HWC"] if shape[2] in (1, 3, 4) else ["NHW"]
    if len(shape) == 4:
        if shape[3] <= 4:
            return ["NHWC", "NCHW"] if shape[1] in (1, 3, 4) else ["NHWC"]
        return {1: ["NCHW"], 3: ["NCHW", "SNHW"], 4: ["NCHW", "SNHW"]}.get(shape[1], ["SNHW"])
    if len(shape) == 5:
        layouts = [x for x in (CANONICAL, "SNCHW") if shape[x.index("C")] <= 4]
        return layouts or (["SCNHW"] if shape[1] in (1, 3) else [])
    return []


def _time_last(shape: tuple[int, ...]) -> list[str]:
    shapes = {x: canonical_shape(shape, x) for x in _TIME_LAST if len(x) == len(shape)}
    return [x for x, (_, n, h, w, c) in shapes.items() if c in (1, 3) and min(n, h, w) > 4]


def _agrees(shape: tuple[int, ...], hints: Mapping[str, StoredArray]) -> bool:
    grid = shape[:2]
    observed, inputs, factors = (
        hints[name].shape if name in hints else grid for name in ("observed", "inputs", "factors")
    )
    inputs_fit = inputs[:2] == grid or inputs[:1] == grid[1:]
    return inputs_fit and observed in (grid, grid[1:]) and factors[:2] == grid


def unflatten(array: StoredArray, options: ReadOptions) -> tuple[StoredArray, str | None]:
    """Frames that were saved as vectors get their axes back. Also gives the layout, if known."""
    shape, frame, layout = array.shape, options.frame_shape, options.layout
    if not frame:
        side = math.isqrt(shape[-1])
        is_long = len(shape) == 2 or (len(shape) == 3 and shape[2] > 2 * shape[1])
        if not is_long or side < 8 or side**2 != shape[-1] or len(layout or "") == len(shape):
            return array, layout
        array, frame = array.ready(options.stream), (side, side)
        # In a flattened frame, values a whole row apart are neighbours.
        if len(shape) == 3 and _roughness(array, 2, side) >= 0.8 * _roughness(array, 2, side // 2):
            return array, layout
    if math.prod(frame) != shape[-1]:
        raise InputError(f"--frame-shape does not fit the last axis of {shape}. Check the sizes.")
    whole = array.load().reshape(*shape[:-1], *frame, order="F" if array.is_matlab else "C")
    axes = "HW" if len(frame) == 2 else "HWC" if frame[2] <= 4 else "CHW"
    layout = layout or "SN"[3 - len(shape) :] + axes
    if not options.frame_shape:
        warn(
            f"Reading vectors of {shape[-1]:,} values as frames of {side} × {side}, in layout "
            f"{layout}. Confirm or change that with --frame-shape {side},{side} and --layout."
        )
    return held(whole, array.fills), layout


def check_layout(array: StoredArray, layout: str, images: stores.Images) -> None:
    """Warn where the frames speak against a layout that was chosen by shape alone."""
    _, _, height, width, _ = canonical_shape(array.shape, layout)
    rivals = [] if height == width > 4 or layout[-1] == "C" else _time_last(array.shape)
    # Sequences are seldom last, so that takes more evidence.
    margins = {rival: 0.6 if rival[-1] == "S" else 0.05 for rival in rivals}
    rivals = [x for x in rivals if _oddness(array, x) + margins[x] < _oddness(array, layout)]
    if _is_time_first(images):
        rivals.append(layout.translate(str.maketrans("SN", "NS")))
    remedies = [f"--layout {rival}" for rival in rivals]
    if width >= 16 * height:
        remedies.append("--frame-shape H,W")
    if remedies:
        warn(
            f"Reading the array of shape {array.shape} as {layout} {_LEGEND}, but its frames "
            f"suggest {' or '.join(remedies)}. Give that, or confirm with --layout {layout}."
        )


def _oddness(array: StoredArray, layout: str) -> float:
    """Pictures are about as tall as they are wide, and as smooth downwards as across."""
    axes = layout.index("H"), layout.index("W")
    down, across = (_roughness(array, axis) for axis in axes)
    floor = 0.05 * (down + across) + 1e-12
    aspect = array.shape[axes[0]] / array.shape[axes[1]]
    return abs(math.log(aspect)) + abs(math.log((down + floor) / (across + floor)))


def _roughness(array: StoredArray, axis: int, lag: int = 1) -> float:
    """How much values differ that lie ``lag`` apart along ``axis``, over a thin grid."""
    points = round(2e5 ** (1 / len(array.shape)))
    grid = [slice(0, size, size // points + 1) for size in array.shape]
    step, size = grid[axis].step, array.shape[axis]
    ends = slice(0, size - lag, step), slice(lag, size, step)
    here, there = array.read((*grid[:axis], end, *grid[axis + 1 :]) for end in ends)
    change = np.abs(np.nan_to_num(here, posinf=0, neginf=0).astype(float) - there)
    return float(np.nansum(change)) / max(change.size, 1)


def _is_time_first(images: stores.Images) -> bool:
    """Neighbours in time look alike: more so than distant frames, or than other sequences."""
    count, length = (min(size, 6) for size in images.shape[:2])
    if count < 3 or length < 2 or min(images.shape[2:4]) < 8:
        return False
    pairs = np.argwhere(np.ones((count, length)))[..., None]
    small = [pixels.resize(stores.gather(images, *pair), (8, 8)) for pair in pairs]
    grid = np.reshape(small, (count, length, -1)).astype(float)
    near, along = (np.abs(np.diff(grid, axis=axis)).mean() for axis in (0, 1))
    far = np.mean([np.abs(grid[lag:] - grid[:-lag]).mean() for lag in range(2, count)])
    return near < 0.8 * along and near < 0.9 * far


def canonical_shape(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    return tuple(shape[layout.index(axis)] if axis in layout else 1 for axis in CANONICAL)


def arrange(array: np.ndarray, layout: str, wanted: str = CANONICAL) -> np.ndarray:
    """A view of ``array`` with the ``wanted`` axes; those that it lacks have size 1."""
    missing = "".join(axis for axis in wanted if axis not in layout)
    expanded = array.reshape(array.shape + (1,) * len(missing))
    return expanded.transpose([(layout + missing).index(axis) for axis in wanted])

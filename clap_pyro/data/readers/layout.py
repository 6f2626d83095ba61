"""Working out which axis of an array is which."""

from collections.abc import Mapping

import numpy as np

from clap_pyro.errors import InputError

CANONICAL = "SNHWC"


def find_layout(shape: tuple[int, ...], given: str | None, hints: Mapping[str, tuple]) -> str:
    """Axis letters for ``shape``. ``hints`` holds the shapes of the file's other arrays."""
    if given:
        layout = given.upper()
        if len(layout) != len(shape) or canonical_shape(shape, layout)[4] > 4:
            raise InputError(
                f"--layout {given} does not fit images of shape {shape}. Give a letter for each "
                "axis, with C on one of at most 4 channels."
            )
        return layout
    layouts = _plausible(shape)
    if len(layouts) > 1:
        layouts = [x for x in layouts if _agrees(canonical_shape(shape, x), hints)] or layouts
    if len(layouts) == 1:
        return layouts[0]
    legend = "S sequence, N frame, H height, W width, C channel"
    if layouts:
        raise InputError(
            f"images of shape {shape} could be {' or '.join(layouts)} ({legend}). "
            f"Say which, as in --layout {layouts[0]}."
        )
    raise InputError(
        f"an array of shape {shape} does not look like image sequences. Save it as {CANONICAL} "
        f"({legend}) with 1 or 3 channels, or name its axes with --layout."
    )


def _plausible(shape: tuple[int, ...]) -> list[str]:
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


def _agrees(shape: tuple[int, ...], hints: Mapping[str, tuple]) -> bool:
    grid = shape[:2]
    observed, inputs = hints.get("observed", grid), hints.get("inputs", grid)
    return (
        observed in (grid, grid[1:])
        and (inputs[:2] == grid or inputs[:1] == grid[1:])
        and hints.get("factors", grid)[:2] == grid
    )


def canonical_shape(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    return tuple(shape[layout.index(axis)] if axis in layout else 1 for axis in CANONICAL)


def arrange(array: np.ndarray, layout: str, wanted: str = CANONICAL) -> np.ndarray:
    """A view of ``array`` with the ``wanted`` axes; those that it lacks have size 1."""
    missing = "".join(axis for axis in wanted if axis not in layout)
    expanded = array.reshape(array.shape + (1,) * len(missing))
    return expanded.transpose([(layout + missing).index(axis) for axis in wanted])

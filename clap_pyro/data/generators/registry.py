"""The built-in data sets by name: how each one's factors are drawn and rendered."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from clap_pyro.data.generators import balls, matrices, raven
from clap_pyro.data.generators.info import GeneratorInfo
from clap_pyro.data.generators.matrices import Attribute
from clap_pyro.data.generators.worlds import WORLDS
from clap_pyro.errors import InputError


@dataclass(frozen=True)
class Recipe:
    info: GeneratorInfo
    inputs: np.ndarray
    sample: Callable[..., np.ndarray]
    input_unit: str = ""


def _balls(count: int, colors: range = balls.SEEN_COLORS, square: bool = False) -> Recipe:
    suffixes = ("",) if count == 1 else ("1", "2")
    info = GeneratorInfo(
        factor_names=tuple(name + suffix for suffix in suffixes for name in ("x", "y", "color")),
        categorical=tuple("color" + suffix for suffix in suffixes),
        swappable=count == 1,
        frame_shape=(balls.SIDE, balls.SIDE, 3),
        _draw=partial(balls.draw, square=square),
    )
    return Recipe(info, balls.TIMES, partial(balls.sample, balls=count, colors=colors), "s")


def _matrix(paint: Callable[..., None], *attributes: Attribute) -> Recipe:
    has_sector = _SECTOR[0] in attributes
    info = GeneratorInfo(
        factor_names=tuple(attribute.name for attribute in attributes),
        categorical=(),
        swappable=True,
        frame_shape=(matrices.SIDE, matrices.SIDE, 1),
        _draw=partial(matrices.draw, paint=paint),
        periods={"sector_start": 360} if has_sector else {},
        spans={"sector_start": "sector_size"} if has_sector else {},
    )
    return Recipe(info, matrices.GRID, partial(matrices.sample, attributes=attributes))


def _raven(layout: raven.Layout) -> Recipe:
    info = GeneratorInfo(
        factor_names=layout.names(),
        categorical=layout.names(["type"]),
        swappable=True,
        frame_shape=(raven.SIDE, raven.SIDE, 1),
        _draw=partial(raven.draw, layout=layout),
        periods=dict.fromkeys(layout.names(["angle"]), 360),
    )
    return Recipe(info, matrices.GRID, partial(raven.sample, layout=layout))


_SECTOR = (
    Attribute("sector_start", (0, 360), (30, 60)),
    Attribute("sector_size", (30, 120), (30, 60)),
)
RECIPES = {
    "boba-1": _balls(1),
    "boba-2": _balls(2),
    "boba-2-color": _balls(2, colors=balls.UNSEEN_COLORS),
    "boba-2-shape": _balls(2, square=True),
    "crpm-triangle": _matrix(
        matrices.triangle,
        Attribute("grey", (0, 1), (0.2, 0.3)),
        Attribute("size", (0.3, 0.9), (0.2, 0.25)),
        Attribute("rotation", (-30, 30)),
    ),
    "crpm-double-triangle": _matrix(
        matrices.double_triangle,
        Attribute("inner_grey", (0, 1), (0.2, 0.3)),
        Attribute("outer_size", (0.6, 0.9), (0.1, 0.15)),
        Attribute("inner_rotation", (-30, 30)),
    ),
    "crpm-circle": _matrix(matrices.circle, *_SECTOR),
    "crpm-double-circle": _matrix(
        matrices.double_circle, Attribute("inner_grey", (0.2, 0.8), (0.2, 0.3)), *_SECTOR
    ),
    **{name: _raven(layout) for name, layout in raven.LAYOUTS.items()},
}
BUILTIN_NAMES = (*RECIPES, "room", *WORLDS)


def name_hint(name: str) -> str:
    near = difflib.get_close_matches(name.lower(), BUILTIN_NAMES, n=1)
    question = f"Did you mean {near[0]}? " if near else ""
    return f"{question}The built-in data sets are {', '.join(BUILTIN_NAMES)}."


def check_name(name: str) -> None:
    if name not in BUILTIN_NAMES:
        raise InputError(f"There is no built-in data set '{name}'. {name_hint(name)}")


def generator_info(name: str) -> GeneratorInfo:
    """The factors and the renderer of a built-in data set."""
    check_name(name)
    if name == "room":
        from clap_pyro.data.grids import ROOM_CATEGORICAL, ROOM_FACTOR_NAMES, render_room

        categorical = tuple(compress(ROOM_FACTOR_NAMES, ROOM_CATEGORICAL))
        return GeneratorInfo(ROOM_FACTOR_NAMES, categorical, False, (64, 64, 3), render_room)
    return (WORLDS[name] if name in WORLDS else RECIPES[name]).info

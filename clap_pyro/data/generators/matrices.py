"""Continuous Raven's progressive matrices (CRPM): rules along the rows of a 3 × 3 grid."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SIDE = 64
GRID = np.array([(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1)], np.float64)

_CENTRE = SIDE  # panels are drawn at twice their size
_LINE = 3
_CIRCLE_BOX = (19, 19, 108, 108)
_DISC_BOX = (44, 44, 83, 83)
_CIRCLE_RADIUS = 0.7 * _CENTRE


class Attribute(NamedTuple):
    name: str
    values: tuple[float, float]
    steps: tuple[float, float] | None = None  # None: constant along each row, never a progression


def sample(rng: np.random.Generator, attributes: Sequence[Attribute]) -> np.ndarray:
    """One matrix's factors, (9, attributes), row by row."""
    return np.stack([_follow_rule(rng, attribute).ravel() for attribute in attributes], axis=-1)


def _follow_rule(rng: np.random.Generator, attribute: Attribute) -> np.ndarray:
    low, high = attribute.values
    step = 0.0
    if attribute.steps and rng.random() < 0.5:
        step = rng.uniform(*attribute.steps)
    # Not rng.uniform: a wide step reverses the interval, and the draw still falls inside it.
    lowest = low + (high - 2 * step - low) * rng.random((3, 1))
    return lowest + step * np.array((0, 1, 2) if rng.random() < 0.5 else (2, 1, 0))


def draw(factors: np.ndarray, paint: Callable[..., None]) -> np.ndarray:
    """Panels (n, 64, 64, 1) of factors (n, K)."""
    panels = np.empty((len(factors), SIDE, SIDE, 1), np.uint8)
    previous = None
    for index, values in enumerate(factors.tolist()):
        if values != previous:
            image = Image.new("L", (2 * SIDE, 2 * SIDE), 255)
            paint(ImageDraw.Draw(image), *values)
            panel = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        panels[index, ..., 0], previous = panel, values
    return panels


def triangle(pen: ImageDraw.ImageDraw, grey: float, size: float, rotation: float) -> None:
    radius = _CENTRE * size
    angles = [math.radians(rotation + turn) for turn in (0, 120, 240)]
    vertices = [
        (int(_CENTRE + radius * math.sin(angle)), int(_CENTRE - radius * math.cos(angle)))
        for angle in angles
    ]
    pen.polygon(vertices, fill=_level(grey))
    pen.line([*vertices, vertices[0]], fill=0, width=_LINE)


def double_triangle(pen: ImageDraw.ImageDraw, grey: float, size: float, rotation: float) -> None:
    triangle(pen, 1, size, 0)
    triangle(pen, grey, 0.3, rotation)


def circle(pen: ImageDraw.ImageDraw, start: float, sweep: float, grey: float = 0.4) -> None:
    pen.pieslice(_CIRCLE_BOX, start, start + sweep, fill=_level(grey))
    pen.ellipse(_CIRCLE_BOX, outline=0, width=_LINE)
    for angle in map(math.radians, (start, start + sweep)):
        end = (
            _CENTRE + _CIRCLE_RADIUS * math.cos(angle),
            _CENTRE + _CIRCLE_RADIUS * math.sin(angle),
        )
        pen.line([(_CENTRE, _CENTRE), end], fill=0, width=_LINE)


def double_circle(pen: ImageDraw.ImageDraw, grey: float, start: float, sweep: float) -> None:
    circle(pen, start, sweep, grey=0)
    pen.ellipse(_DISC_BOX, fill=_level(grey), outline=0, width=_LINE)


def _level(grey: float) -> int:
    return int(255 * min(max(grey, 0), 1))

"""The worlds on which the general recipe is developed. One frame always shows the whole look."""

import numpy as np

from clap_pyro.data.generators.worlds.canvas import (
    Canvas,
    colour,
    diamond,
    disc,
    propeller,
    square,
    texture,
    triangle,
)
from clap_pyro.data.generators.worlds.motions import (
    HUE,
    Look,
    line,
    one_of,
    oscillator,
    parabola,
    rotation,
)
from clap_pyro.data.generators.worlds.pictures import DIGIT
from clap_pyro.data.generators.worlds.world import Factors, World

_PIVOT, _ROD = (32, 6), 40


def _thrown(canvas: Canvas, f: Factors) -> None:
    canvas.shape((disc, square, triangle), (f.x, f.y), (f.size, f.size), colour(f.hue), kind=f.kind)


def _stretch(canvas: Canvas, f: Factors) -> None:
    canvas.shape((disc, square, diamond), (32, 32), (f.width, f.height), colour(f.hue), kind=f.kind)


def _pendulum(canvas: Canvas, f: Factors) -> None:
    bob = _PIVOT[0] - _ROD * np.sin(f.angle), _PIVOT[1] + _ROD * np.cos(f.angle)
    canvas.rod(_PIVOT, f.angle, _ROD, 0.2)
    canvas.shape((disc,), bob, (f.size, f.size), 0.8 * colour(f.hue))


def _spinner(canvas: Canvas, f: Factors) -> None:
    outlines = triangle, propeller(3)
    canvas.shape(outlines, (32, 32), (f.size, f.size), colour(f.hue), f.angle, f.kind)


def _lamp(canvas: Canvas, f: Factors) -> None:
    paint = f.brightness * colour(f.hue)
    canvas.shape((disc, square), (f.x, f.y), (f.size, f.size), paint, kind=f.kind)


def _pair(canvas: Canvas, f: Factors) -> None:
    canvas.shape((square,), (f.x1, f.y1), (f.size1, f.size1), colour(f.hue1))
    canvas.shape((disc,), (f.x2, f.y2), (f.size2, f.size2), colour(f.hue2))


PRACTICE = (
    World(
        "thrown",
        {"kind": one_of(3), "hue": HUE, "size": Look(5, 9)},
        {"x": line(11, 53), "y": parabola(12, 53)},
        _thrown,
    ),
    World(
        "stretch",
        {"kind": one_of(3), "hue": HUE},
        {"width": oscillator((12, 15), (3, 7), (1.5, 3)), "height": line(6, 21)},
        _stretch,
    ),
    World(
        "pendulum",
        {"hue": HUE, "size": Look(4, 7)},
        {"angle": oscillator((0, 0), (0.25, 0.65), (1.4, 2.6))},
        _pendulum,
        background=0.92,
    ),
    World(
        "spinner",
        {"kind": one_of(2), "hue": HUE, "size": Look(11, 17)},
        {"angle": rotation((1.3, 3), symmetry=3)},
        _spinner,
    ),
    World(
        "lamp",
        {"kind": one_of(2), "hue": HUE, "size": Look(6, 9)},
        {
            "x": line(11, 53),
            "y": line(11, 53),
            "brightness": oscillator((0.72, 0.76), (0.12, 0.24), (1.5, 3)),
        },
        _lamp,
        background=texture(0, 12, 0.05, 0.35),
        noise=0.02,
    ),
    World(
        "pair",
        {"hue1": HUE, "size1": Look(6, 8), "hue2": HUE, "size2": Look(4.5, 6.5)},
        {
            "x1": line(9, 55),
            "y1": parabola(9, 55),
            "x2": oscillator((24, 40), (7, 16), (1.8, 3.2)),
            "y2": line(8, 56),
        },
        _pair,
    ),
    DIGIT,
)

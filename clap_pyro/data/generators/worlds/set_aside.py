"""Worlds that combine the same kinds of change anew. Score a recipe on them; never tune on them."""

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
    exponential,
    line,
    one_of,
    oscillator,
    parabola,
    rotation,
)
from clap_pyro.data.generators.worlds.world import Factors, World


def _arrow(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    head = np.maximum(0.8 * np.abs(u) - 0.6 * v - 0.66, v)
    return np.minimum(head, np.maximum(np.abs(u) - 0.27, np.abs(v - 0.3) - 0.75))


def _dart(canvas: Canvas, f: Factors) -> None:
    canvas.shape((_arrow,), (f.x, f.y), (f.size, f.size), 0.65 * colour(f.hue, 1), f.angle)


def _balloon(canvas: Canvas, f: Factors) -> None:
    radii = f.radius, 1.25 * f.radius
    canvas.shape((disc, diamond), (f.x, f.y), radii, colour(f.hue, 0.9), kind=f.kind)


def _beacon(canvas: Canvas, f: Factors) -> None:
    paint = f.brightness * colour(f.hue, 0.6)
    canvas.shape((disc, square), (29, 35), (f.length, 0.35 * f.length), paint, f.angle, f.kind)


def _duet(canvas: Canvas, f: Factors) -> None:
    canvas.shape((triangle, propeller(4)), (16, f.y1), (8, 8), 0.6 * colour(f.hue1), kind=f.kind1)
    canvas.shape((disc,), (46, f.y2), (f.width2, 7), 0.6 * colour(f.hue2))


SET_ASIDE = (
    World(
        "dart",
        {"hue": HUE, "size": Look(8, 12)},
        {"x": line(15, 49), "y": parabola(15, 49), "angle": rotation((2.2, 4.5), symmetry=1)},
        _dart,
        background=0.85,
        set_aside=True,
    ),
    World(
        "balloon",
        {"kind": one_of(2), "hue": HUE},
        {
            "x": oscillator((27, 37), (5, 12), (1.7, 3)),
            "y": line(17, 47),
            "radius": exponential(4.5, 11),
        },
        _balloon,
        background=texture(1, 20, 0.15, 0.5),
        noise=0.015,
        set_aside=True,
    ),
    World(
        "beacon",
        {"kind": one_of(2), "hue": HUE, "length": Look(13, 20)},
        {"angle": rotation((1.5, 3), symmetry=2), "brightness": line(0.4, 1)},
        _beacon,
        background=0.12,
        noise=0.03,
        set_aside=True,
    ),
    World(
        "duet",
        {"kind1": one_of(2), "hue1": HUE, "hue2": HUE},
        {
            "y1": oscillator((28, 36), (8, 17), (1.5, 2.8)),
            "y2": line(10, 54),
            "width2": oscillator((8, 9), (2, 4), (1.8, 3.2)),
        },
        _duet,
        background=texture(2, 7, 0.7, 0.95),
        set_aside=True,
    ),
)

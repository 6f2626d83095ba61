"""Worlds that break the rule of one or two things in full view before one steady background."""

from dataclasses import replace

import numpy as np

from clap_pyro.data.generators.worlds.backdrops import blotches, landscape, pattern, view
from clap_pyro.data.generators.worlds.canvas import (
    SIDE,
    Canvas,
    Value,
    colour,
    disc,
    shade,
    square,
    texture,
    triangle,
)
from clap_pyro.data.generators.worlds.motions import (
    HUE,
    Course,
    Look,
    Motion,
    between,
    collisions,
    from_zero,
    line,
    one_of,
    oscillator,
    parabola,
    spring,
)
from clap_pyro.data.generators.worlds.world import Factors, World

_SEED = one_of(10**7)
_SHAPE = {"kind": one_of(3), "hue": HUE, "size": Look(5, 8)}
_SMALL_SHAPE = _SHAPE | {"size": Look(4, 5.5)}
_TWO_SHAPES = {"hue1": HUE, "size1": Look(4.5, 6), "hue2": HUE, "size2": Look(5, 7)}
_ONE = (("x", "y"),)
_ACROSS = between((7, 12), (52, 57))
_SWAY = replace(oscillator((-2, 2), (2, 6), (1.6, 3.2)), noise=0.3)
_PILLAR = 18  # pixels wide
_BALL = 5  # Not a look: with another radius, the same paths would not be collisions.


def _numbered(count: int) -> tuple[tuple[str, str], ...]:
    return tuple((f"x{k + 1}", f"y{k + 1}") for k in range(count))


def _swing_out(rng: np.random.Generator, times: np.ndarray) -> Course:
    """Furthest out near the middle of the time, so that it is seen to leave and to come back."""
    period, peak, amplitude = rng.uniform((2.8, 1.3, 20), (3.8, 1.8, 25))
    from_middle = 23 + amplitude * np.cos(2 * np.pi * (times - peak) / period)
    return SIDE / 2 + rng.choice((-1, 1)) * from_middle, period


def _shape(canvas: Canvas, f: Factors, camera: tuple[Value, Value] = (0, 0)) -> None:
    outlines, place = (disc, square, triangle), (f.x - camera[0], f.y - camera[1])
    canvas.shape(outlines, place, (f.size, f.size), colour(f.hue), kind=f.kind, thing=0)


def _two_shapes(canvas: Canvas, f: Factors) -> None:
    canvas.shape((square,), (f.x1, f.y1), (f.size1, f.size1), colour(f.hue1), thing=0)
    canvas.shape((triangle,), (f.x2, f.y2), (f.size2, f.size2), colour(f.hue2), thing=1)


def _discs(canvas: Canvas, f: Factors, count: int, radius: Value) -> None:
    for k, (x, y) in enumerate(_numbered(count)):
        place = getattr(f, x), getattr(f, y)
        canvas.shape((disc,), place, (radius, radius), colour(f.hue), thing=k)


def _blotches(canvas: Canvas, f: Factors) -> None:
    canvas.fill(view(blotches, f.background))
    _shape(canvas, f)


def _tiles(canvas: Canvas, f: Factors) -> None:
    canvas.fill(view(pattern, f.background))
    _two_shapes(canvas, f)


def _boulder(canvas: Canvas, f: Factors) -> None:
    canvas.fill(view(landscape, f.background))
    canvas.shape((disc,), (f.x, f.y), (f.size, f.size), colour(f.hue), thing=0)


def _filmed(canvas: Canvas, f: Factors, seed: Value) -> None:
    camera = f.camera_x, f.camera_y
    canvas.fill(view(landscape, np.asarray(seed), camera))
    _shape(canvas, f, camera)


def _behind(canvas: Canvas, f: Factors, pillar_x: Value) -> None:
    def upright(u: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.abs(u) - 1

    _shape(canvas, f)
    canvas.shape((upright,), (pillar_x, 0), (_PILLAR / 2, _PILLAR / 2), 0.55)


def _specks(canvas: Canvas, f: Factors) -> None:
    for k, (x, y) in enumerate(_numbered(6)):
        # One that does not exist is drawn far outside the frame.
        place = np.where(k < np.rint(f.count), getattr(f, x), -SIDE), getattr(f, y)
        canvas.shape((disc,), place, (f.size, f.size), colour(k / 6), thing=k)


def _exposure(canvas: Canvas, f: Factors) -> None:
    _shape(canvas, f)
    canvas.light(f.gain)


def _shadow(canvas: Canvas, f: Factors) -> None:
    canvas.light(1 - 0.55 * shade((f.x + 0.6 * f.height, f.y + f.height), f.size, 1.5))
    canvas.shape((disc,), (f.x, f.y), (f.size, f.size), colour(f.hue), thing=0)


HARDER = (
    # Each sequence has its own background.
    World(
        "hard-blotches",
        {"background": _SEED, **_SHAPE},
        {"x": line(11, 53), "y": parabola(12, 53)},
        _blotches,
        things=_ONE,
    ),
    World(
        "hard-tiles",
        {"background": _SEED, **_TWO_SHAPES},
        {
            "x1": line(9, 55),
            "y1": parabola(9, 55),
            "x2": oscillator((26, 38), (7, 16), (1.8, 3.2)),
            "y2": line(10, 55),
        },
        _tiles,
        noise=0.02,
        things=_numbered(2),
    ),
    World(
        "hard-boulder",
        {"background": _SEED, "hue": HUE, "size": Look(12, 13.5)},
        # It travels more than its width, and less than twice that.
        {"x": between((14, 16), (48, 50)), "y": line(25, 39)},
        _boulder,
        set_aside=True,
        things=_ONE,
    ),
    # The camera moves.
    World(
        "hard-pan",
        _SHAPE,
        {
            "x": line(18, 46),
            "y": parabola(18, 46),
            "camera_x": between((-12, -1), (1, 12)),
            "camera_y": line(-6, 6),
        },
        lambda canvas, f: _filmed(canvas, f, 3),
        things=_ONE,
    ),
    World(
        "hard-sway",
        _SHAPE,
        {"x": line(15, 49), "y": line(15, 49), "camera_x": _SWAY, "camera_y": _SWAY},
        lambda canvas, f: _filmed(canvas, f, 4),
        things=_ONE,
    ),
    World(
        "hard-drift",
        {"background": _SEED, **_SHAPE},
        {
            "x": line(15, 49),
            "y": oscillator((28, 36), (6, 13), (1.8, 3.2)),
            "camera_x": from_zero(8),
            "camera_y": from_zero(5),
        },
        lambda canvas, f: _filmed(canvas, f, f.background),
        set_aside=True,
        things=_ONE,
    ),
    # Things hide and leave.
    World(
        "hard-pillar",
        _SMALL_SHAPE,
        {"x": _ACROSS, "y": parabola(10, 54)},
        lambda canvas, f: _behind(canvas, f, SIDE / 2),
        background=0.1,
        things=_ONE,
    ),
    World(
        "hard-post",
        {"post_x": Look(25, 39), **_SMALL_SHAPE},
        {"x": _ACROSS, "y": oscillator((26, 38), (6, 15), (1.8, 3.2))},
        lambda canvas, f: _behind(canvas, f, f.post_x),
        background=texture(5, 12, 0.05, 0.45),
        things=_ONE,
    ),
    World(
        "hard-exits",
        _TWO_SHAPES,
        {
            "x1": Motion("oscillator", _swing_out),
            "y1": line(9, 55),
            "x2": line(10, 54),
            "y2": between((10, 24), (80, 96)),
        },
        _two_shapes,
        background=0.1,
        set_aside=True,
        things=_numbered(2),
    ),
    # There are several small things.
    World(
        "hard-billiards",
        {"hue": HUE},
        collisions(4, _BALL, SIDE, speeds=(10, 22)),
        lambda canvas, f: _discs(canvas, f, 4, _BALL),
        things=_numbered(4),
        alike=True,
    ),
    World("hard-spring", _TWO_SHAPES, spring(6, 24, SIDE), _two_shapes, things=_numbered(2)),
    World(
        "hard-crossing",
        {"hue": HUE, "size": Look(4, 6)},
        # Each goes its own way, or they would often travel as one clump.
        {
            "x1": _ACROSS,
            "y1": line(16, 48),
            "x2": line(16, 48),
            "y2": _ACROSS,
            "x3": oscillator((28, 36), (12, 20), (3.5, 5)),
            "y3": line(8, 56),
        },
        lambda canvas, f: _discs(canvas, f, 3, f.size),
        things=_numbered(3),
        alike=True,
    ),
    World(
        "hard-specks",
        {"count": Look(0, 7, categorical=True, swappable=False), "size": Look(2, 3)},
        {name: line(5, 59) for place in _numbered(6) for name in place},
        _specks,
        set_aside=True,
        things=_numbered(6),
    ),
    # The light changes.
    World(
        "hard-exposure",
        _SHAPE,
        {"x": line(11, 53), "y": parabola(12, 53), "gain": line(0.5, 1)},
        _exposure,
        background=landscape(6)[..., :SIDE, :SIDE],
        things=_ONE,
    ),
    World(
        "hard-shadow",
        {"hue": HUE, "size": Look(4.5, 7)},
        {"x": line(9, 46), "y": line(9, 40), "height": oscillator((9, 11), (3, 6), (1.6, 3))},
        _shadow,
        background=texture(7, 14, 0.4, 0.7),
        things=(("x", "y", "height"),),
    ),
)

"""Worlds with nothing rigid to follow: patterns that fill the frame, and jointed bodies."""

import numpy as np

from clap_pyro.data.generators.worlds.canvas import SIDE, Canvas, Value, colour, disc, square
from clap_pyro.data.generators.worlds.motions import HUE, Look, line, oscillator, rotation
from clap_pyro.data.generators.worlds.world import Factors, World

_ACROSS = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE
_DOWN = _ACROSS[:, None]

Place = tuple[Value, Value]


def _shaded(canvas: Canvas, f: Factors, height: np.ndarray) -> None:
    """From a dark colour at a height of -1 to a bright one at 1."""
    share = (0.5 + 0.5 * height).clip(0, 1)
    canvas.fill(share * colour(f.hue, 0.6) + (1 - share) * 0.3 * colour(f.shade))


def _mode(across: Value, down: Value) -> np.ndarray:
    return np.sin(np.pi * across * _ACROSS) * np.sin(np.pi * down * _DOWN)


def _drum(canvas: Canvas, f: Factors) -> None:
    _shaded(canvas, f, np.tanh(f.first * _mode(f.waves, 1) + f.second * _mode(2, 3)))


def _ripples(canvas: Canvas, f: Factors) -> None:
    radius = np.hypot(_ACROSS - 0.5, _DOWN - 0.5)
    _shaded(canvas, f, f.depth * np.cos(2 * np.pi * f.waves * (radius - 0.38) - f.phase))


def _curtain(canvas: Canvas, f: Factors) -> None:
    bent = _ACROSS - 0.5 + f.bend * np.sin(2 * np.pi * _DOWN) + f.lean * (2 * _DOWN - 1)
    _shaded(canvas, f, np.cos(2 * np.pi * f.waves * bent))


def _plaid(canvas: Canvas, f: Factors) -> None:
    across = np.cos(2 * np.pi * f.waves * (_ACROSS - 0.5) - f.phase)
    _shaded(canvas, f, 0.5 * across + 0.5 * np.cos(2 * np.pi * f.rows * _DOWN))


def _whirlpool(canvas: Canvas, f: Factors) -> None:
    place = (_ACROSS - 0.5) + 1j * (_DOWN - 0.5)
    place = 5 * np.pi / f.zoom * place * np.exp(1j * f.twist * np.exp(-8 * abs(place) ** 2))
    _shaded(canvas, f, np.tanh(f.sharpness * np.sin(place.real) * np.cos(place.imag)))


def _limb(
    canvas: Canvas, joint: Place, angle: Value, length: Value, width: Value, hue: Value
) -> Place:
    """It hangs from the joint, turned clockwise by the angle. Returns its far end."""
    dx, dy = -length * np.sin(angle), length * np.cos(angle)
    middle = joint[0] + dx / 2, joint[1] + dy / 2
    canvas.shape((square,), middle, (width, 0.6 * length), colour(hue), angle)
    return joint[0] + dx, joint[1] + dy


def _arm(canvas: Canvas, f: Factors) -> None:
    elbow = _limb(canvas, (32, 10), f.shoulder, 22, f.width, f.hue1)
    _limb(canvas, elbow, f.shoulder + f.elbow, 18, f.width, f.hue2)


def _crane(canvas: Canvas, f: Factors) -> None:
    canvas.shape((square,), (20, 58), (9, 5), 0.3)
    top = _limb(canvas, (20, 54), np.pi + f.mast, f.length, 3, f.hue)
    tip = _limb(canvas, top, 1.5 * np.pi + f.mast + f.jib, 19, 2.2, f.hue)
    canvas.shape((disc,), tip, (f.load, f.load), 0.15)


def _leg(canvas: Canvas, f: Factors) -> None:
    canvas.shape((square,), (34, 8), (8, 7), 0.7)
    knee = _limb(canvas, (34, 14), f.hip - 0.4, 20, f.width, f.hue1)
    ankle = _limb(canvas, knee, f.hip - 0.4 + f.knee, 18, 0.7 * f.width, f.hue1)
    _limb(canvas, ankle, f.hip - 2 + f.knee, 7, 2.2, f.hue2)


def _flag(canvas: Canvas, f: Factors) -> None:
    for along in np.linspace(0, 1, 7):
        drop = f.flap * along * np.sin(4.8 * along) + f.sag * along**2
        canvas.shape((square,), (f.x + 14.4 * along, f.y + drop), (1.6, f.height), colour(f.hue))
    canvas.shape((square,), (f.x - 2, f.y + 5), (1, 11), 0.8)


def _walker(canvas: Canvas, f: Factors) -> None:
    for side in (-1, 1):
        _limb(canvas, (f.x, 34), side * f.stride, 13, 2, f.hue2)
    canvas.shape((disc,), (f.x, 29), (f.size, f.size), colour(f.hue1))


_SWING = oscillator((-0.15, 0.15), (0.3, 0.7), (1.5, 3))
_COLOURS = {"hue": HUE, "shade": HUE}

SUPPLE = (
    World(
        "drum",
        _COLOURS | {"waves": Look(2.6, 3.4)},
        dict.fromkeys(("first", "second"), oscillator((-0.2, 0.2), (0.5, 1.2), (1.5, 3))),
        _drum,
    ),
    World(
        "ripples",
        _COLOURS | {"waves": Look(3, 3.6)},
        {"phase": rotation((1.5, 3), symmetry=1), "depth": line(0.4, 1)},
        _ripples,
    ),
    World(
        "curtain",
        _COLOURS | {"waves": Look(2.5, 3.5)},
        {"bend": oscillator((0, 0), (0.04, 0.1), (1.5, 3)), "lean": line(-0.15, 0.15)},
        _curtain,
        noise=0.01,
    ),
    World(
        "plaid",
        _COLOURS | {"waves": Look(2, 3)},
        {"phase": rotation((1.5, 3), symmetry=1), "rows": oscillator((2, 2), (0.15, 0.4), (2, 3))},
        _plaid,
    ),
    World(
        "whirlpool",
        _COLOURS | {"sharpness": Look(1.5, 3)},
        {"twist": oscillator((-0.1, 0.1), (0.4, 0.9), (1.5, 3)), "zoom": line(0.8, 1.25)},
        _whirlpool,
        noise=0.01,
        set_aside=True,
    ),
    World(
        "arm",
        {"hue1": HUE, "hue2": HUE, "width": Look(2.5, 4)},
        {"shoulder": _SWING, "elbow": oscillator((-0.3, 0.3), (0.4, 1), (1.5, 3))},
        _arm,
    ),
    World(
        "crane",
        {"hue": HUE, "length": Look(22, 26), "load": Look(3, 5)},
        {"mast": line(-0.3, 0.6), "jib": _SWING},
        _crane,
        background=0.9,
    ),
    World(
        "leg",
        {"hue1": HUE, "hue2": HUE, "width": Look(3, 4.5)},
        {"hip": _SWING, "knee": oscillator((0.7, 0.9), (0.3, 0.7), (1.5, 3))},
        _leg,
        background=0.15,
        set_aside=True,
    ),
    World(
        "walker",
        {"hue1": HUE, "hue2": HUE, "size": Look(5, 7)},
        {"x": line(14, 50), "stride": oscillator((0.5, 0.5), (0.2, 0.4), (1.3, 2.5))},
        _walker,
    ),
    World(
        "flag",
        {"hue": HUE, "height": Look(3.5, 5)},
        {
            "x": line(10, 38),
            "y": line(16, 42),
            "flap": oscillator((-0.3, 0.3), (2.5, 5), (1.5, 3)),
            "sag": line(-4, 4),
        },
        _flag,
    ),
)

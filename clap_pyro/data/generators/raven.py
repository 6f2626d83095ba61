"""Raven's matrices with one shape in each part of the panel, after RAVEN and I-RAVEN.

Rules act on levels: type 1 to 5 (triangle to circle), size 1 to 6, grey 0 to 9 (white to black).
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

SIDE = 80
ATTRIBUTES = ("type", "size", "grey")

_DRAWN_SIDE = 160
_GREYS = (255, 224, 196, 168, 140, 112, 84, 56, 28, 0)
_ANGLES = range(-135, 181, 45)
_SQUARE, _CIRCLE = 2, 5


class Slot(NamedTuple):
    """Where a shape stands, in a panel of 160 px, and the levels of its attributes."""

    prefix: str
    x: int = 80
    y: int = 80
    reach: float = 80
    levels: tuple[range, range, range] = (range(1, 6), range(1, 7), range(10))


class Layout(NamedTuple):
    slots: tuple[Slot, ...]
    divider: tuple[int | slice, int | slice] | None = None

    def names(self, attributes: Sequence[str] = (*ATTRIBUTES, "angle")) -> tuple[str, ...]:
        return tuple(slot.prefix + name for slot in self.slots for name in attributes)


_OUTER = Slot("outer_", levels=(range(1, 6), range(4, 7), range(1)))
LAYOUTS = {
    "raven-center": Layout((Slot(""),)),
    "raven-left-right": Layout(
        (Slot("left_", 40, 80, 40), Slot("right_", 120, 80, 40)), np.s_[:, 80]
    ),
    "raven-up-down": Layout((Slot("up_", 80, 40, 40), Slot("down_", 80, 120, 40)), np.s_[80, :]),
    "raven-out-in": Layout((_OUTER, Slot("inner_", reach=26.4))),
}


def sample(rng: np.random.Generator, layout: Layout) -> np.ndarray:
    """One matrix's factors, ``(9, factor)``, row by row."""
    return sample_with_rules(rng, layout)[0]


def sample_with_rules(rng: np.random.Generator, layout: Layout) -> tuple[np.ndarray, list[str]]:
    """The factors, and the rule of each one but the angles."""
    columns, rules = [], []
    for slot in layout.slots:
        for attribute, levels in zip(ATTRIBUTES, slot.levels, strict=True):
            rule, rows = _follow_a_rule(rng, attribute, levels)
            rules.append(rule)
            columns.append(np.ravel(rows))
        columns.append(np.repeat([_pick(rng, _ANGLES) for _ in range(3)], 3))
    return np.stack(columns, -1).astype(np.float64), rules


def candidates(
    rng: np.random.Generator, layout: Layout, answer: np.ndarray
) -> tuple[np.ndarray, int]:
    """Eight panels' factors, and the answer's place among them.

    Three attributes each get one wrong level, and the panels are all combinations of right and
    wrong. Each level is then as common as its rival, so the candidates alone tell nothing.
    """
    changeable = [
        (4 * part + attribute, levels)
        for part, slot in enumerate(layout.slots)
        for attribute, levels in enumerate(slot.levels)
        if len(levels) > 1
    ]
    panels = np.tile(answer, (8, 1))
    for bit, chosen in enumerate(rng.choice(len(changeable), 3, replace=False)):
        column, levels = changeable[chosen]
        wrong = _pick(rng, [level for level in levels if level != answer[column]])
        panels[np.arange(8) >> bit & 1 == 1, column] = wrong
    order = rng.permutation(8)
    return panels[order], int(order.argmin())


def _pick(rng: np.random.Generator, options: Sequence[int]) -> int:
    return options[int(rng.integers(len(options)))]


def _follow_a_rule(rng: np.random.Generator, attribute: str, levels: range) -> tuple[str, list]:
    names = ["constant", "progression", "distribute_three", "arithmetic"]
    while True:  # until the levels can hold the rule
        name = names[rng.integers(3 if attribute == "type" else 4)]
        if name == "distribute_three":
            if len(levels) < 3:
                continue
            first = rng.choice(levels, 3, replace=False)
            return name, [first, *(np.roll(first, shift) for shift in 1 + rng.permutation(2))]
        step = _pick(rng, {"constant": [0], "progression": [-2, -1, 1, 2]}.get(name, [-1, 1]))
        if name == "arithmetic":
            rows = _arithmetic(rng, levels, step)
        else:
            starts = [a for a in levels if a + 2 * step in levels]
            rows = [_pick(rng, starts) + step * np.arange(3) for _ in range(3 if starts else 0)]
        if rows:
            return name, rows


def _arithmetic(rng: np.random.Generator, levels: range, sign: int) -> list:
    pairs = [(a, b) for a, b in product(levels, levels) if a + sign * b in levels]
    telling = [(a, b) for a, b in pairs if b]
    rows: list[tuple[int, int, int]] = []
    while telling and len(rows) < 3:
        # After a row that adds nothing, the second row must show the sign.
        allowed = telling if len(rows) == 1 and rows[0][1] == 0 else pairs
        first = _pick(rng, sorted({a for a, _ in allowed}))
        second = _pick(rng, [b for a, b in allowed if a == first])
        rows.append((first, second, first + sign * second))
    return rows


def draw(factors: np.ndarray, layout: Layout) -> np.ndarray:
    """Panels ``(n, 80, 80, 1)`` of factors ``(n, factor)``, which are rounded to their levels."""
    import cv2

    panels = np.empty((len(factors), SIDE, SIDE, 1), np.uint8)
    shapes = np.rint(factors).astype(int).reshape(len(factors), -1, 4)
    shapes[..., :3] = shapes[..., :3].clip((1, 1, 0), (5, 6, 9))
    for panel, parts in zip(panels, shapes.tolist(), strict=True):
        ink = np.zeros((_DRAWN_SIDE, _DRAWN_SIDE), np.uint8)
        for slot, levels in zip(layout.slots, parts, strict=True):
            layer = _layer(slot.reach, *levels)
            half = len(layer) // 2
            below = ink[slot.y - half : slot.y + half, slot.x - half : slot.x + half]
            np.copyto(below, layer, where=layer > 0)
        if layout.divider:
            ink[layout.divider] = 255
        panel[..., 0] = cv2.resize(255 - ink, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return panels


@cache
def _layer(reach: float, kind: int, size: int, grey: int, angle: int) -> np.ndarray:
    """One shape's ink. OpenCV draws it, so that the outlines are the benchmark's own."""
    import cv2

    half = math.ceil(reach)
    ink = np.zeros((2 * half, 2 * half), np.uint8)
    extent, fill = reach * ((size + 3) / 10), 255 - _GREYS[grey]
    if kind == _CIRCLE:
        cv2.circle(ink, (half, half), int(extent), fill, cv2.FILLED)
        cv2.circle(ink, (half, half), int(extent), 255, 2)
    else:
        turns = 2 * np.pi * (np.arange(kind + 2) + (kind == _SQUARE) / 2) / (kind + 2)
        radius = extent if kind == _SQUARE else int(extent)
        offsets = radius * np.stack([np.sin(turns), -np.cos(turns)], -1)
        corners = half + offsets.round(6).astype(np.int32)
        cv2.fillConvexPoly(ink, corners, fill)
        cv2.polylines(ink, [corners], True, 255, 2)
    return cv2.warpAffine(ink, cv2.getRotationMatrix2D((half, half), angle, 1), ink.shape[::-1])

"""What a scene holds. A survey of the data finds it, and ``run.json`` records it."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from clap_pyro.concepts import HALF_TURNS, Concept, owned_name

_COLOURS = {1: ("grey",), 3: ("red", "green", "blue")}

Tint = Literal["none", "still", "moving"]


class Thing(BaseModel):
    """One object: the ways in which it changes, and the room that its picture needs.

    :param turning: ``spin`` is about its own middle, and ``swing`` about the fixed ``pivot``.
    :param rest: the direction from the pivot, in radians, at which it is upright.
    :param symmetries: how many times a turn its shapes look the same.
    :param window: left, top, right and bottom of its upright picture, in pixels from its place.
    :param picture: how many still concepts describe that picture.
    :param free: how many moving concepts are learnt, for change that is none of the above.
    :param charted: those start as the axes of the surface on which its pictures lie.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    turning: Literal["none", "spin", "swing"] = "none"
    sizing: Literal["none", "zoom", "stretch"] = "none"
    lighting: Literal["none", "brightness", "contrast", "colour"] = "none"
    pivot: tuple[float, float] = (0, 0)
    rest: float = 0.0
    symmetries: tuple[PositiveInt, ...] = (1,)
    window: tuple[int, int, int, int] = (-16, -16, 16, 16)
    picture: NonNegativeInt = 8
    free: NonNegativeInt = 0
    charted: bool = False

    def __str__(self) -> str:
        ways = ["travel"] * (self.turning != "swing") + [self.turning, self.sizing, self.lighting]
        return ", ".join(way for way in ways if way != "none") + ", other change" * bool(self.free)

    def parts(self, channels: int) -> dict[str, int]:
        """How many concepts each part of its code has, in order."""
        return {
            "place": 0 if self.turning == "swing" else 2,
            "angle": int(self.turning != "none"),
            "size": ("none", "zoom", "stretch").index(self.sizing),
            "brightness": int(self.lighting in ("brightness", "contrast")),
            "free": self.free,
            "colour": channels,
            "symmetry": int(self.turning == "spin" and len(self.symmetries) > 1),
            "picture": self.picture,
        }

    def concepts(self, channels: int) -> list[Concept]:
        """Those parts, number by number."""
        sizes = ("width", "height") if self.sizing == "stretch" else ("size",)
        named = {
            "place": [Concept(axis, "place") for axis in "xy"],
            "angle": [Concept("angle", "angle", unit=HALF_TURNS, period=2)],
            "size": [Concept(name, "size") for name in sizes],
            "brightness": [Concept("brightness", "light")],
            "free": [Concept(f"shape_{i}") for i in range(self.free)],
            "colour": [_light(name, self.lighting == "colour") for name in _COLOURS[channels]],
            "symmetry": [_light("symmetry", False)],
            "picture": [_light(str(i), False) for i in range(self.picture)],
        }
        return [c for part, count in self.parts(channels).items() for c in named[part][:count]]


class Layout(BaseModel):
    """The things in a scene, and how to tell them from the background and from each other.

    :param hidden: something always covers part of the background, which is then filled in.
    :param tint: whether the background's colour differs between sequences, or within them.
    :param smooth: average neighbouring pixels against noise.
    :param cut: a pixel is background below the first share of a frame's greatest contrast, and
        wholly a thing's above the second.
    :param order: weights on a thing's place, shape and colour. Their sum decides which is first.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    things: tuple[Thing, ...] = (Thing(),)
    hidden: bool = False
    tint: Tint = "none"
    smooth: bool = False
    cut: tuple[float, float] = (0.0, 1.0)
    order: tuple[float, ...] = (1.0,)

    def __str__(self) -> str:
        return " and ".join(f"a thing ({thing})" for thing in self.things)

    def concepts(self, channels: int) -> list[Concept]:
        """What each number of the code is. Those that are not expected to move are ``still``."""
        found = []
        for number, thing in enumerate(self.things, 1):
            for concept in thing.concepts(channels):
                name = owned_name(concept.name, number) if len(self.things) > 1 else concept.name
                found.append(replace(concept, name=name, thing=number))
        tints = [f"tint_{colour}" for colour in _COLOURS[channels]] * (self.tint != "none")
        return found + [_light(name, self.tint == "moving") for name in tints]


def _light(name: str, moves: bool) -> Concept:
    return Concept(name, "light") if moves else Concept(f"look_{name}", "look", still=True)

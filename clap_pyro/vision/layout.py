"""What a scene holds. A survey of the data finds it, and ``run.json`` records it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from clap_pyro.concepts import HALF_TURNS, Concept, owned_name
from clap_pyro.vision.focus import Focus

_COLOURS = {1: ("grey",), 3: ("red", "green", "blue")}

BACKGROUND = "look_background"
"""The concept that a sequence's own background goes with. Its value is the mean brightness."""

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
    :param rehearsed: a rehearsal on its pictures counts and learns them instead.
    :param placed: whether a thing that swings has its x and y too, although its angle draws it.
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
    rehearsed: bool = False
    placed: bool = False

    def __str__(self) -> str:
        ways = ["travel"] * (self.turning != "swing") + [self.turning, self.sizing, self.lighting]
        return ", ".join(way for way in ways if way != "none") + ", other change" * bool(self.free)

    @property
    def is_rigid(self) -> bool:
        """Whether it only travels."""
        return self.turning == self.sizing == self.lighting == "none" and not self.rehearsed

    def parts(self, channels: int) -> dict[str, int]:
        """How many concepts each part of its code has, in order."""
        return {
            "place": 0 if self.turning == "swing" and not self.placed else 2,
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
    """The things in a scene, its background, its camera and its light.

    :param things: those that are equal share their networks.
    :param usual: the traits by which each thing is known in any sequence, with their ``spread``.
    :param depth: the things' numbers, from back to front.
    :param rigid: whether things keep their pictures. None leaves that to each sequence.
    :param size: the height and width at which frames are measured, if not the decoder's.
    :param hidden: something always covers part of the shared background, which is then filled in.
    :param occluders: part of the background lies in front of the things.
    :param camera: ``pan`` has concepts for its shift, and ``free`` for its turn and zoom too.
    :param margin: how far the background reaches beyond the frame, across and down.
    :param light: what is undone before things are looked for.
    :param tint: whether the background's colour differs between sequences, or within them.
    :param exposure: whether the whole frame's brightness is a concept.
    :param focus: what the user asked to have followed.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    things: tuple[Thing, ...] = Field(default=(Thing(),), max_length=30)
    usual: tuple[tuple[float, ...], ...] = ()
    spread: tuple[tuple[float, ...], ...] = ()
    depth: tuple[NonNegativeInt, ...] = ()
    rigid: bool | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    own_backgrounds: bool = False
    hidden: bool = False
    occluders: bool = False
    camera: Literal["none", "pan", "free"] = "none"
    margin: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    light: Literal["none", "tint", "gain"] = "none"
    tint: Tint = "none"
    exposure: bool = False
    focus: Focus = Focus()

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, given: Any) -> Any:
        """Its layouts also tuned masks, which the tracker now settles for itself."""
        if isinstance(given, dict) and "cut" in given:
            kept = {k: v for k, v in given.items() if k not in ("cut", "smooth", "order")}
            return kept | {"light": "none" if given.get("tint", "none") == "none" else "tint"}
        return given

    def __str__(self) -> str:
        kinds = Counter(map(str, self.things)).items()
        parts = [f"{'a thing' if n == 1 else f'{n} things'} ({ways})" for ways, n in kinds]
        parts += ["a moving camera"] * (self.camera != "none")
        parts += ["changing light"] * (self.exposure or self.tint == "moving")
        return " and ".join(parts) or "no thing"

    def canvas(self, size: Sequence[int]) -> tuple[int, int]:
        """The height and width of a background that is shared by frames of this size."""
        wide = 1 if self.camera == "none" else 2
        return wide * size[0], wide * size[1]

    @property
    def moves(self) -> bool:
        return any(not concept.still for concept in self.concepts(1))

    def parts(self, channels: int) -> dict[str, list[Concept]]:
        """The concepts that no thing owns, in order."""
        camera = [Concept(f"camera_{name}", "camera") for name in ("x", "y", "angle", "zoom")]
        tints = [_light(f"tint_{colour}", self.tint == "moving") for colour in _COLOURS[channels]]
        return {
            "tint": tints * (self.tint != "none"),
            "exposure": [Concept("exposure", "light")] * self.exposure,
            "camera": camera[: 2 * ("none", "pan", "free").index(self.camera)],
            "background": [Concept(BACKGROUND, "look", still=True)] * self.own_backgrounds,
        }

    def concepts(self, channels: int) -> list[Concept]:
        """What each number of the code is. Those that are not expected to move are ``still``."""
        found = []
        for number, thing in enumerate(self.things, 1):
            for concept in thing.concepts(channels):
                name = owned_name(concept.name, number) if len(self.things) > 1 else concept.name
                found.append(replace(concept, name=name, thing=number))
        return found + [concept for part in self.parts(channels).values() for concept in part]


def _light(name: str, moves: bool) -> Concept:
    return Concept(name, "light") if moves else Concept(f"look_{name}", "look", still=True)

"""What a scene holds. A survey of the data finds it, and ``run.json`` records it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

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

    def concepts(self, channels: int) -> list[tuple[str, bool]]:
        """Each concept's part, and whether it is expected to move."""
        found = []
        for thing in self.things:
            still = {"symmetry", "picture", *(["colour"] if thing.lighting != "colour" else [])}
            for part, count in thing.parts(channels).items():
                found += [(part, part not in still)] * count
        return found + [("tint", self.tint == "moving")] * channels * (self.tint != "none")

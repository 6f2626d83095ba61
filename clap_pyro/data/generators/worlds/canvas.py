"""Anti-aliased drawing on many frames at once. Places are in pixels, with y pointing down."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

import numpy as np
from PIL import Image

SIDE = 64

Value = np.ndarray | float  # one for each frame, (n, 1, 1), or one for all
Outline = Callable[[np.ndarray, np.ndarray], np.ndarray]  # signed distance, at radius 1

_CENTRES = np.arange(SIDE, dtype=np.float32) + 0.5


def disc(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.sqrt(u * u + v * v) - 1


def square(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(u), np.abs(v)) - 0.88


def diamond(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return (np.abs(u) + np.abs(v)) * 0.707 - 0.85


def triangle(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.maximum(0.75**0.5 * np.abs(u) - 0.5 * v, v) - 0.62


def propeller(blades: int) -> Outline:
    def outline(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        def blade(index: int) -> np.ndarray:
            across, along = _turned(u, v, np.float32(2 * np.pi * index / blades))
            return np.maximum(np.abs(across) - 0.27, np.abs(along + 0.5) - 0.65)

        return reduce(np.minimum, map(blade, range(blades)))

    return outline


def colour(hue: Value, saturation: float = 0.8) -> np.ndarray:
    """RGB on a new first axis. The largest is always 1, so a hue says nothing of brightness."""
    sector = (np.reshape((5, 3, 1), (3, 1, 1, 1)) + 6 * hue) % 6
    return (1 - saturation * np.minimum(sector, 4 - sector).clip(0, 1)).astype(np.float32)


@lru_cache(maxsize=64)
def texture(seed: int, cells: int, low: float, high: float, side: int = SIDE) -> np.ndarray:
    """A background (3, 1, H, W) of smooth coloured blotches, ``cells`` to a side."""
    coarse = np.random.default_rng(seed).uniform(low, high, (3, cells, cells)).astype(np.float32)
    planes = [
        Image.fromarray(plane).resize((side, side), Image.Resampling.BICUBIC) for plane in coarse
    ]
    return np.stack([np.asarray(plane) for plane in planes])[:, None].clip(0, 1)


def shade(place: tuple[Value, Value], radius: Value, blur: float) -> np.ndarray:
    """A soft round patch (n, H, W), from 1 in its middle to 0 outside."""
    distance = np.hypot(_CENTRES - place[0], _CENTRES[:, None] - place[1]) - radius
    return 0.5 - 0.5 * np.tanh(distance / blur)


class Canvas:
    def __init__(self, count: int, background: Value) -> None:
        self._planes = np.empty((3, count, SIDE, SIDE), np.float32)
        self._planes[:] = background

    def shape(
        self,
        outlines: Sequence[Outline],
        place: tuple[Value, Value],
        radii: tuple[Value, Value],
        paint: Value,
        angle: Value | None = None,
        kind: Value = 0,
        thing: int | None = None,
    ) -> None:
        """Lay on the outline that ``kind`` picks, turned clockwise by ``angle`` radians.

        :param thing: which of the world's things this is, for a :class:`Tally`.
        """
        self._lay(self._coverage(outlines, place, radii, angle, kind), paint)

    def _coverage(
        self,
        outlines: Sequence[Outline],
        place: tuple[Value, Value],
        radii: tuple[Value, Value],
        angle: Value | None,
        kind: Value,
    ) -> np.ndarray:
        x, y, width, height, kinds = map(self._each, (*place, *radii, kind))
        u, v = _CENTRES - x, _CENTRES[:, None] - y
        if angle is not None:
            u, v = _turned(u, v, self._each(angle))
        u, v = u / width, v / height
        distance = np.empty(self._planes.shape[1:], np.float32)
        picks = np.rint(kinds.ravel()).clip(0, len(outlines) - 1)
        for index, outline in enumerate(outlines):
            distance[picks == index] = outline(u[picks == index], v[picks == index])
        return (0.5 - distance * np.sqrt(width * height)).clip(0, 1)

    def rod(self, pivot: tuple[Value, Value], angle: Value, length: float, paint: Value) -> None:
        """A thin rod that hangs from the pivot, turned clockwise by ``angle``."""
        x, y = map(self._each, pivot)
        across, along = _turned(_CENTRES - x, _CENTRES[:, None] - y, self._each(angle))
        distance = np.maximum(np.abs(across) - 0.6, np.abs(along - length / 2) - length / 2)
        self._lay((0.5 - distance).clip(0, 1), paint)

    def pictures(
        self, stamps: Sequence[Image.Image], place: tuple[Value, Value], angle: Value
    ) -> None:
        """Add each frame's picture, centred on the place and turned clockwise."""
        poses = np.stack([self._each(value).ravel() for value in (*place, angle)], 1).tolist()
        for index, (stamp, (x, y, turn)) in enumerate(zip(stamps, poses, strict=True)):
            cos, sin = np.cos(turn), np.sin(turn)
            left, top = stamp.width / 2 - cos * x - sin * y, stamp.height / 2 + sin * x - cos * y
            moved = stamp.transform(
                (SIDE, SIDE),
                Image.Transform.AFFINE,
                (cos, sin, left, -sin, cos, top),
                Image.Resampling.BILINEAR,
            )
            self._planes[:, index] += np.atleast_3d(np.asarray(moved)).transpose(
                2, 0, 1
            ) / np.float32(255)

    def fill(self, paint: Value) -> None:
        self._planes[:] = paint

    def light(self, gain: Value) -> None:
        """Multiply all that is drawn so far, by one gain for each frame or for each pixel."""
        self._planes *= gain

    def frames(self) -> np.ndarray:
        """(n, H, W, 3) uint8."""
        return np.stack(list((self._planes.clip(0, 1) * 255 + 0.5).astype(np.uint8)), -1)

    def _each(self, value: Value) -> np.ndarray:
        return np.broadcast_to(value, (self._planes.shape[1], 1, 1)).astype(np.float32)

    def _lay(self, coverage: np.ndarray, paint: Value) -> None:
        self._planes += coverage * (np.asarray(paint, np.float32) - self._planes)


class Tally(Canvas):
    """A canvas that keeps what is left to see of each thing, in place of colours."""

    def __init__(self, count: int) -> None:
        super().__init__(count, 0.0)
        self._left: dict[int, np.ndarray] = {}

    def shape(
        self,
        outlines: Sequence[Outline],
        place: tuple[Value, Value],
        radii: tuple[Value, Value],
        paint: Value,
        angle: Value | None = None,
        kind: Value = 0,
        thing: int | None = None,
    ) -> None:
        coverage = self._coverage(outlines, place, radii, angle, kind)
        self._lay(coverage, paint)
        if thing is not None:
            # Moved by whole pixels to the middle, where no edge of the frame cuts it.
            middle = place[0] % 1 + SIDE / 2, place[1] % 1 + SIDE / 2
            whole = self._coverage(outlines, middle, radii, angle, kind)
            self._left[thing] = coverage / whole.sum((1, 2), keepdims=True)

    def share(self, thing: int) -> np.ndarray:
        return self._left[thing].sum((1, 2)).clip(0, 1)

    def _lay(self, coverage: np.ndarray, paint: Value) -> None:
        for left in self._left.values():
            left *= 1 - coverage


def _turned(
    u: np.ndarray, v: np.ndarray, angle: np.ndarray | np.float32
) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = np.cos(angle), np.sin(angle)
    return cos * u + sin * v, cos * v - sin * u

"""A world: looks that stay through a sequence, factors that move, and a way to draw them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.data.generators.info import GeneratorInfo, random_streams
from clap_pyro.data.generators.worlds.canvas import SIDE, Canvas, Tally, Value
from clap_pyro.data.generators.worlds.motions import DURATION, Course, Look, Motion
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError

_FRAMES = 16
_SIZES = {"train": 600, "validation": 100, "test": 100, "fresh": 600}

Factors = SimpleNamespace  # each factor by its name, (n, 1, 1)


@dataclass(frozen=True, eq=False)
class World:
    """Sequences of 16 frames of 64 × 64, at uneven times over 3.2 s.

    Its factors are the ``looks``, then the ``moving`` ones. ``info.render`` draws any factors,
    without the camera's ``noise``, which is a deviation on pixels from 0 to 1.

    :param things: each thing's moving factors, x and y first, where it matters whether the thing
        is seen. ``paint`` marks the shape of each with its number here.
    :param alike: the things are interchangeable, so no frame tells which is which.
    """

    name: str
    looks: Mapping[str, Look]
    moving: Mapping[str, Motion]
    paint: Callable[[Canvas, Factors], None] = field(repr=False)
    background: Value = field(default=0.0, repr=False)
    noise: float = 0.0
    set_aside: bool = False
    things: tuple[tuple[str, ...], ...] = ()
    alike: bool = False

    @property
    def info(self) -> GeneratorInfo:
        categorical = tuple(name for name, look in self.looks.items() if look.categorical)
        names = (*self.looks, *self.moving)
        periods = {name: 2 * np.pi / m.symmetry for name, m in self.moving.items() if m.symmetry}
        # Sequences differ in their times, so a motion cannot be swapped frame by frame.
        return GeneratorInfo(names, categorical, False, (SIDE, SIDE, 3), self._draw, periods)

    def sequences(self, split: str, count: int | None = None, seed: int = 0) -> Sequences:
        """The "train" (600), "validation" or "test" (100) split, or its first ``count``.

        "fresh" gives any number of sequences that are in no split.
        """
        streams = self._streams(split, count, seed)
        times, factors, _ = map(np.stack, zip(*map(self._sample, streams), strict=True))
        images = self.info.render(factors)
        if self.noise:
            for frames, rng in zip(images, streams, strict=True):
                grain = rng.standard_normal(frames.shape, np.float32) * (255 * self.noise)
                frames[:] = (frames + grain + 0.5).clip(0, 255)
        names = self.info.factor_names
        return Sequences(images, times[..., None], None, factors, names, self.name, input_unit="s")

    def periods(self, split: str, count: int | None = None, seed: int = 0) -> dict[str, np.ndarray]:
        """The true period in seconds, in each of those sequences, of each factor that has one."""
        periods = np.stack([self._sample(rng)[2] for rng in self._streams(split, count, seed)])
        named = zip(self.moving, periods.T, strict=True)
        return {name: values for name, values in named if np.isfinite(values).all()}

    def visible(self, factors: ArrayLike) -> np.ndarray:
        """The share (..., thing) of each of the ``things`` that is in the frame and not covered."""
        values = np.asarray(factors, np.float64)
        rows = values.reshape(-1, values.shape[-1])
        shares = np.empty((len(rows), len(self.things)))
        for start in range(0, len(rows) if self.things else 0, _FRAMES):
            block = rows[start : start + _FRAMES]
            self.paint(tally := Tally(len(block)), self._named(block))
            for thing in range(len(self.things)):
                shares[start : start + _FRAMES, thing] = tally.share(thing)
        return shares.reshape(*values.shape[:-1], len(self.things))

    def _streams(self, split: str, count: int | None, seed: int) -> list[np.random.Generator]:
        if split not in _SIZES:
            raise InputError(f"There is no split '{split}'. Choose from {', '.join(_SIZES)}.")
        count = count or _SIZES[split]
        return random_streams(split, count if split == "fresh" else min(count, _SIZES[split]), seed)

    def _sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        times = (np.arange(_FRAMES) + rng.uniform(0, 0.8, _FRAMES)) * DURATION / _FRAMES
        looks = [np.full(_FRAMES, look.sample(rng)) for look in self.looks.values()]
        courses, periods = zip(*self._courses(rng, times), strict=True)
        return times, np.stack([*looks, *courses], -1), np.array(periods)

    def _courses(self, rng: np.random.Generator, times: np.ndarray) -> Iterator[Course]:
        drawn: dict[object, Course] = {}
        for motion in self.moving.values():
            if motion.column is None or motion.sample not in drawn:
                drawn[motion.sample] = motion.sample(rng, times)
            values, period = drawn[motion.sample]
            values = values if motion.column is None else values[:, motion.column]
            yield rng.normal(values, motion.noise) if motion.noise else values, period

    def _named(self, rows: np.ndarray) -> Factors:
        return Factors(**dict(zip(self.info.factor_names, rows.T[..., None, None], strict=True)))

    def _draw(self, rows: np.ndarray) -> np.ndarray:
        canvas = Canvas(len(rows), self.background)
        self.paint(canvas, self._named(rows))
        return canvas.frames()

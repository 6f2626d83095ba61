"""A world: looks that stay through a sequence, factors that move, and a way to draw them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from clap_pyro.data.generators.info import GeneratorInfo, random_streams
from clap_pyro.data.generators.worlds.canvas import SIDE, Canvas, Value
from clap_pyro.data.generators.worlds.motions import DURATION, Look, Motion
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
    """

    name: str
    looks: Mapping[str, Look]
    moving: Mapping[str, Motion]
    paint: Callable[[Canvas, Factors], None] = field(repr=False)
    background: Value = field(default=0.0, repr=False)
    noise: float = 0.0
    set_aside: bool = False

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

    def _streams(self, split: str, count: int | None, seed: int) -> list[np.random.Generator]:
        if split not in _SIZES:
            raise InputError(f"There is no split '{split}'. Choose from {', '.join(_SIZES)}.")
        count = count or _SIZES[split]
        return random_streams(split, count if split == "fresh" else min(count, _SIZES[split]), seed)

    def _sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        times = (np.arange(_FRAMES) + rng.uniform(0, 0.8, _FRAMES)) * DURATION / _FRAMES
        looks = [np.full(_FRAMES, look.sample(rng)) for look in self.looks.values()]
        courses, periods = zip(*(m.sample(rng, times) for m in self.moving.values()), strict=True)
        return times, np.stack([*looks, *courses], -1), np.array(periods)

    def _draw(self, rows: np.ndarray) -> np.ndarray:
        canvas = Canvas(len(rows), self.background)
        columns = zip(self.info.factor_names, rows.T[..., None, None], strict=True)
        self.paint(canvas, Factors(**dict(columns)))
        return canvas.frames()

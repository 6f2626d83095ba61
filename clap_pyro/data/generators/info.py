"""What every generator offers: its factors, its renderer and its random streams."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.errors import InputError

_STREAMS = {"fresh": 0, "train": 1, "validation": 2, "test": 3}
_RENDER_BLOCK = 64


@dataclass(frozen=True)
class GeneratorInfo:
    """A built-in data set's factors, and the way from factors to pixels.

    ``categorical`` names the factors whose values are labels. ``swappable`` says whether one
    factor's course can be replaced by another sequence's and still give a lawful sequence.
    ``periods`` has the factors that wrap. ``spans`` maps a factor that is where something starts
    to the factor that is its size.
    """

    factor_names: tuple[str, ...]
    categorical: tuple[str, ...]
    swappable: bool
    frame_shape: tuple[int, int, int]
    _draw: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    periods: Mapping[str, float] = field(default_factory=dict, compare=False)
    spans: Mapping[str, str] = field(default_factory=dict, compare=False)

    def render(self, factors: ArrayLike) -> np.ndarray:
        """The uint8 frames (..., H, W, C) of factors (..., K)."""
        values = np.asarray(factors, np.float64)
        if values.shape[-1:] != (len(self.factor_names),) or not np.isfinite(values).all():
            raise InputError(
                f"Cannot render these factors, of shape {values.shape}. Give finite values of "
                f"{', '.join(self.factor_names)} on the last axis."
            )
        rows = values.reshape(-1, values.shape[-1])
        frames = np.empty((len(rows), *self.frame_shape), np.uint8)
        for start in range(0, len(rows), _RENDER_BLOCK):
            frames[start : start + _RENDER_BLOCK] = self._draw(rows[start : start + _RENDER_BLOCK])
        return frames.reshape(values.shape[:-1] + self.frame_shape)


def random_streams(stream: str, count: int, seed: int) -> list[np.random.Generator]:
    """A generator for each sequence, which makes every set a prefix of any larger one."""
    seeds = np.random.SeedSequence(seed, spawn_key=(_STREAMS[stream],)).spawn(count)
    return [np.random.default_rng(own) for own in seeds]

"""What a run's training sequences are like, as far as a prior over new ones needs to know."""

import warnings
from typing import Self

import numpy as np
import torch

from clap_pyro.errors import ClapWarning
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.config import Section
from clap_pyro.runtime.feed import Feed

_SEQUENCES, _INPUTS, _NEIGHBOURS = 256, 256, 4


class Population(Section):
    """The concepts of one random frame from each of some sequences."""

    frames: list[list[float | None]]
    """Each has every number of every concept, and None for an absent one."""
    inputs: list[list[float]]
    """One sequence's."""

    @classmethod
    def of(cls, network: HasLaws, feed: Feed, usable: np.ndarray) -> Self:
        rng, chosen = np.random.default_rng(0), np.zeros_like(usable)
        rows = np.flatnonzero(usable.any(1))[:_SEQUENCES]
        rows = np.resize(rows, max(len(rows), _SEQUENCES // 4))  # Few sequences give several each.
        chosen[rows, (rng.random(usable[rows].shape) + usable[rows]).argmax(1)] = True
        with warnings.catch_warnings(action="ignore", category=ClapWarning):  # One may be empty.
            values = feed.evidence(network, chosen).where_present()[torch.from_numpy(chosen)]
        numbers = values.flatten(1).double().cpu().numpy().round(5)
        inputs = feed.inputs[rows[0], feed.data.observed[rows[0]]][:_INPUTS]
        frames = np.where(np.isfinite(numbers), numbers, None)  # type: ignore[call-overload]
        return cls(frames=frames.tolist(), inputs=inputs.tolist())

    def values(self, concepts: int) -> np.ndarray:
        """``(frame, concept, dim)``, with NaN where absent."""
        return np.array(self.frames, float).reshape(len(self.frames), concepts, -1)


def between_neighbours(looks: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """New rows, each on the line from one of ``looks`` to one of its nearest.

    Looks lie on thin, curved surfaces, such as a ring of hues, which a Gaussian would miss.
    """
    chosen = looks[rng.integers(len(looks), size=count)]
    distances = np.square(np.nan_to_num(chosen)[:, None] - np.nan_to_num(looks)).sum(2)
    ranks = rng.integers(1, _NEIGHBOURS + 1, count).clip(max=len(looks) - 1)
    others = looks[distances.argsort(1)[np.arange(count), ranks]]
    return chosen + rng.random((count, 1)) * np.nan_to_num(others - chosen)

"""Raven's matrices with their candidates: the container, and fresh ones from the generator."""

from dataclasses import dataclass

import numpy as np

from clap_pyro.data.generators import raven
from clap_pyro.data.generators.info import random_streams
from clap_pyro.data.generators.matrices import GRID
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError

CONTEXT = CANDIDATES = 8


@dataclass(frozen=True)
class RavenPuzzles:
    """3 × 3 grids without their last panel, and eight candidates for it.

    :param images: uint8 ``(puzzle, 16, H, W, C)``: the context row by row, then the candidates.
    :param target: the right candidate, from 0 to 7, where known.
    :param names: each puzzle's file, if it has one of its own.
    :param rules: each attribute's true rule in each puzzle, where known.
    """

    images: np.ndarray
    target: np.ndarray | None = None
    names: tuple[str, ...] = ()
    rules: dict[str, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.images)

    def grids(self) -> Sequences:
        """The context alone, as sequences whose ninth frame is missing."""
        images = np.pad(self.images[:, :CONTEXT], [(0, 0), (0, 1), (0, 0), (0, 0), (0, 0)])
        return Sequences(images, GRID, np.tile(np.arange(len(GRID)) < CONTEXT, (len(self), 1)))


def raven_puzzles(name: str, count: int = 1000, seed: int = 0) -> RavenPuzzles:
    """New puzzles of a built-in layout, from a random stream that no split uses."""
    if name not in raven.LAYOUTS:
        raise InputError(f"{name} has no candidates. Choose from {', '.join(raven.LAYOUTS)}.")
    if count < 1 or seed < 0:
        raise InputError("Ask for at least one puzzle, with a seed of 0 or more.")
    layout, panels, targets, rules = raven.LAYOUTS[name], [], [], []
    for rng in random_streams("fresh", count, seed):
        factors, followed = raven.sample_with_rules(rng, layout)
        candidates, target = raven.candidates(rng, layout, factors[CONTEXT])
        panels += [factors[:CONTEXT], candidates]
        targets.append(target)
        rules.append(followed)
    images = raven.draw(np.concatenate(panels), layout)
    by_attribute = dict(zip(layout.names(raven.ATTRIBUTES), np.array(rules).T, strict=True))
    return RavenPuzzles(
        images.reshape(count, -1, *images.shape[1:]), np.array(targets), (), by_attribute
    )

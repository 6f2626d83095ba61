"""What every factor grid offers."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.errors import InputError

FULL_SIZE = 64


class FactorGrid(ABC):
    """An RGB image for each combination of factor levels, and of one unscored nuisance.

    A subclass sets the attributes below and implements :meth:`_draw`.
    """

    name: str
    factor_names: tuple[str, ...]
    factor_sizes: tuple[int, ...]
    puzzle_sizes: tuple[int, ...]  # the fewer levels that puzzles use, so that they differ visibly
    nuisance_size: int = 1
    plain_background: bool = False  # one figure on a ground of one colour

    def __init__(self, image_size: int = FULL_SIZE) -> None:
        if image_size not in (16, 32, 64):
            raise InputError(f"A grid cannot be {image_size} pixels wide. Choose 16, 32 or 64.")
        self.image_size = image_size

    def render(self, factors: ArrayLike, nuisance: ArrayLike = 0) -> np.ndarray:
        """Images (n, H, W, 3) uint8 for factor levels (n, K)."""
        levels = as_levels(factors, self.factor_sizes)
        nuisance = np.broadcast_to(nuisance, len(levels))[:, None]
        return self._draw(levels, as_levels(nuisance, (self.nuisance_size,))[:, 0])

    def observe(self, factors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """:meth:`render` with a random nuisance."""
        return self.render(factors, rng.integers(self.nuisance_size, size=len(factors)))

    def sample_factors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.factor_sizes, size=(count, len(self.factor_sizes)))

    def from_puzzle_levels(self, levels: np.ndarray) -> np.ndarray:
        """Level k of a puzzle's q is level ⌊k n / q⌋ of the grid's n."""
        return levels * np.array(self.factor_sizes) // np.array(self.puzzle_sizes)

    @abstractmethod
    def _draw(self, factors: np.ndarray, nuisance: np.ndarray) -> np.ndarray: ...


def as_levels(factors: ArrayLike, sizes: tuple[int, ...]) -> np.ndarray:
    table = np.asarray(factors)
    if table.ndim != 2 or table.shape[1] != len(sizes):
        raise InputError(f"Factors have shape {table.shape}. Give (n, {len(sizes)}).")
    if not ((table >= 0) & (table < sizes) & (table % 1 == 0)).all():
        raise InputError(f"Factor levels must be whole numbers from 0 to below {sizes}.")
    return table.astype(np.intp)


def block_sums(maps: np.ndarray, block: int, dtype: type) -> np.ndarray:
    """Sum (n, H, W, ...) over squares of ``block`` pixels; slices beat a reshaped sum tenfold."""
    total: np.ndarray = maps[:, ::block, ::block].astype(dtype)
    for offset in range(1, block * block):
        total += maps[:, offset // block :: block, offset % block :: block]
    return total

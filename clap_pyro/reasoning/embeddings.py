"""How a WReN sees a panel: a row of a table, or a network that learns with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from clap_pyro.data.grids import FactorGrid
from clap_pyro.errors import InputError
from clap_pyro.reasoning.networks import networks_for, panel_network

_PANELS_AT_ONCE = 512


class PanelEmbedding(nn.Module, ABC):
    """Maps panel numbers ``(...)`` to ``(..., size)``. See :func:`panel_numbers`."""

    size: int

    @abstractmethod
    def forward(self, numbers: np.ndarray) -> Tensor: ...

    def fingerprint(self) -> list[float]:
        """Enough to notice that a run is being resumed with another embedding."""
        return [self.size, 0.0]


def panel_numbers(grid: FactorGrid, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give panels ``(..., factor)`` a random nuisance, and number them among all there are."""
    nuisance = rng.integers(grid.nuisance_size, size=levels.shape[:-1])
    return np.ravel_multi_index((*np.moveaxis(levels, -1, 0), nuisance), _panel_sizes(grid))


class PanelTable(PanelEmbedding):
    """A frozen embedding. Puzzles have few distinct panels, so each is embedded only once."""

    table: Tensor

    def __init__(self, table: np.ndarray) -> None:
        super().__init__()
        self.size = table.shape[1]
        self.register_buffer("table", torch.from_numpy(table).float(), persistent=False)

    @classmethod
    def of_encoder(
        cls, grid: FactorGrid, encode: Callable[[np.ndarray], ArrayLike]
    ) -> "PanelTable":
        """``encode`` maps uint8 images (n, H, W, 3) to codes (n, L)."""
        count = int(np.prod(_panel_sizes(grid)))
        parts = np.split(np.arange(count), range(_PANELS_AT_ONCE, count, _PANELS_AT_ONCE))
        table = np.concatenate([np.array(encode(_render(grid, part))) for part in parts])
        if len(table) != count or not np.isfinite(table).all():
            raise InputError("The encoder must give one row of finite codes for each image.")
        return cls(table.reshape(count, -1))

    @classmethod
    def of_factors(cls, grid: FactorGrid, *, one_hot: bool) -> "PanelTable":
        """The true puzzle levels: one-hot, or as integers scaled to run from −0.5 to 0.5."""
        levels = np.indices(_panel_sizes(grid)).reshape(len(grid.puzzle_sizes) + 1, -1)
        columns = [
            np.eye(size, dtype=np.float32)[level] if one_hot else level[:, None] / (size - 1) - 0.5
            for level, size in zip(levels[:-1], grid.puzzle_sizes, strict=True)
        ]
        return cls(np.concatenate(columns, axis=1))

    def forward(self, numbers: np.ndarray) -> Tensor:
        return self.table[torch.from_numpy(numbers)]

    def fingerprint(self) -> list[float]:
        return [self.size, self.table.abs().mean(dtype=torch.float64).item()]


class PanelCNN(PanelEmbedding):
    """A network trained from scratch. A panel that recurs in a batch passes through it once."""

    def __init__(self, grid: FactorGrid, networks: Literal["paper", "fast"] = "paper") -> None:
        super().__init__()
        self.grid = grid
        self.network, self.size = panel_network(networks_for(grid, networks), grid.image_size)

    def forward(self, numbers: np.ndarray) -> Tensor:
        distinct, position = np.unique(numbers, return_inverse=True)
        device = next(self.network.parameters()).device
        codes = self.network(torch.from_numpy(_render(self.grid, distinct)).to(device))
        chosen = codes.index_select(0, torch.from_numpy(position.ravel()).to(device))
        return chosen.view(*numbers.shape, self.size)


def _panel_sizes(grid: FactorGrid) -> tuple[int, ...]:
    return (*grid.puzzle_sizes, grid.nuisance_size)


def _render(grid: FactorGrid, numbers: np.ndarray) -> np.ndarray:
    *levels, nuisance = np.unravel_index(numbers, _panel_sizes(grid))
    return grid.render(grid.from_puzzle_levels(np.stack(levels, axis=1)), nuisance)

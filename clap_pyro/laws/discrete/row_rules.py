"""The rules that a row of a Raven's matrix may follow, and the cells that inputs stand for."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from clap_pyro.errors import InputError
from clap_pyro.laws.points import LawSpec

CELLS = 9
UNKNOWNS = CELLS + 1


@dataclass(frozen=True)
class Rule:
    """A linear way to fill a grid, such as ``Rule("mirror", lambda a, b, c, k: (a, b, a))``.

    :param name: rules of one name are variants, and are reported together.
    :param columns: the grid's three columns. Each of ``a``, ``b`` and ``c`` holds a free level for
        each row, and ``k`` is one number that the rows share.
    :param weight: its prior weight before training.
    """

    name: str
    columns: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    weight: float = 1.0

    def matrix(self) -> Tensor:
        """From the nine levels and ``k`` to the cells, row by row: ``(9, 10)``."""
        matrix = torch.stack([self._cells(unit) for unit in torch.eye(UNKNOWNS)], -1)
        probe = torch.arange(UNKNOWNS).cos()
        if self.weight <= 0 or not torch.allclose(matrix @ probe, self._cells(probe), atol=1e-4):
            raise InputError(
                f"The rule {self.name!r} needs a positive weight, and columns that are sums of "
                "multiples of a, b, c and k. Use k in place of a constant."
            )
        return matrix

    def _cells(self, unknowns: Tensor) -> Tensor:
        a, b, c = unknowns[:CELLS].view(3, 3)
        columns = [column.expand(3) for column in self.columns(a, b, c, unknowns[CELLS])]
        if len(columns) != 3:
            raise InputError(f"The rule {self.name!r} must return three columns.")
        return torch.stack(columns, -1).flatten()


# A concept is a level in a unit of its own, so arithmetic needs k: the value of level zero.
ROW_RULES = (
    Rule("constant", lambda a, b, c, k: (a, a, a)),
    Rule("progression", lambda a, b, c, k: (b - k, b, b + k)),
    Rule("arithmetic", lambda a, b, c, k: (a, b, a + b - k), 0.5),
    Rule("arithmetic", lambda a, b, c, k: (b + c - k, b, c), 0.5),
    Rule("distribute_three", lambda a, b, c, k: (a, a.roll(1), a.roll(2)), 0.5),
    Rule("distribute_three", lambda a, b, c, k: (a, a.roll(-1), a.roll(-2)), 0.5),
    Rule("none", lambda a, b, c, k: (a, b, c), 0.05),
)


def nearest_cell(x: Tensor) -> Tensor:
    """Cell numbers, row by row, of scaled inputs: a row and a column, or a frame index."""
    x = x.clamp(-1, 1) + 1
    return (4 * x[..., 0]).round().long() if x.shape[-1] == 1 else _row_major(x.round().long())


def _row_major(place: Tensor) -> Tensor:
    return 3 * place[..., 0] + place[..., 1]


def require_grid(spec: LawSpec, law: str) -> None:
    if spec.input_size > 2 or (spec.scaling and any(spec.scaling.period)):
        raise InputError(
            f"The law {law} is for 3 × 3 grids. Give each frame a row and a column as its inputs, "
            "or nine frames in order, or choose another --law."
        )

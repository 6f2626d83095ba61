"""Concepts that say how a row is drawn, and not what it holds."""

from pyro.distributions import Normal
from torch import Tensor

from clap_pyro.laws.base import ParsedLaw
from clap_pyro.laws.discrete.row_rules import nearest_cell, require_grid
from clap_pyro.laws.points import LawSpec, Points


class RowStyle(ParsedLaw):
    """A panel's value is the mean of the context's in its row, or zero if the row has none.

    A target's own pixels are never read for it, so the decoder learns to draw with what the
    neighbours show. That suits a trait such as an angle, which a circle has but cannot show.
    """

    reads_targets = False

    def __init__(self, spec: LawSpec) -> None:
        super().__init__(spec)
        require_grid(spec, "style")

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        row, own_row = (nearest_cell(x) // 3 for x in (context.x, x_target))
        beside = (own_row.unsqueeze(-2) == row.unsqueeze(-3)) & context.mask.unsqueeze(-3)
        total = (beside.unsqueeze(-1) * context.z.unsqueeze(-4)).sum(-3)
        mean = total / beside.sum(-2).clamp(min=1).unsqueeze(-1)
        return Normal(mean, mean.new_full((), self.spec.sigma_z))

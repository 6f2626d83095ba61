"""Laws for 3 × 3 grids: a choice among row rules, and a style that each row keeps."""

from clap_pyro.laws.discrete.row_rules import ROW_RULES, Rule
from clap_pyro.laws.discrete.rules import Rules
from clap_pyro.laws.discrete.style import RowStyle

__all__ = ["ROW_RULES", "RowStyle", "Rule", "Rules"]

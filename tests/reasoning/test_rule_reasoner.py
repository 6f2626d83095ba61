import torch

from clap_pyro.data.grids import load_grid
from clap_pyro.reasoning import PanelTable, ReasoningConfig, rules_accuracy


def test_rules_solve_true_factors_and_not_a_mixture_of_them():
    grid, config = (
        load_grid("rendered-room", 16),
        ReasoningConfig(answers="decoy", evaluation_puzzles=200),
    )
    factors = PanelTable.of_factors(grid, one_hot=False)
    mixed = PanelTable((factors.table @ torch.linalg.qr(torch.randn(6, 6)).Q).numpy())
    assert rules_accuracy(grid, factors, config) > 0.95
    assert rules_accuracy(grid, mixed, config) < 0.7

"""The ``rules`` law as the study's second reasoner. It never sees an answer or a label."""

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data.generators.matrices import GRID
from clap_pyro.data.grids import FactorGrid
from clap_pyro.laws import LawSpec, Rules
from clap_pyro.reasoning.config import ReasoningConfig
from clap_pyro.reasoning.embeddings import PanelTable
from clap_pyro.reasoning.puzzles import CONTEXT
from clap_pyro.reasoning.reasoner import TEST, TRAIN, numbered_puzzles
from clap_pyro.reasoning.solving import grid_points, weigh
from clap_pyro.runtime.windows import chunks

_STEPS, _BATCH, _LEARNING_RATE = 120, 48, 0.02
_SIGMA_Z = 0.02


def rules_accuracy(
    grid: FactorGrid, table: PanelTable, config: ReasoningConfig, *, seed: int = 0
) -> float:
    """Fit a law to each number of the code, and answer the puzzles of the WReN's last test.

    The fit is by maximum likelihood on context panels. A law reads one number alone, so unlike a
    WReN it cannot unmix the factors.
    """
    codes = table.table.cpu() - table.table.cpu().mean(0)
    # One scale for all, so that a number which the encoder leaves unused stays small.
    codes = codes / codes.std(0).max().clamp(min=1e-12)
    x = torch.from_numpy(GRID).float()

    _, numbers = numbered_puzzles(grid, config, seed, TRAIN, 0, _STEPS * _BATCH)
    law = _fitted(x[:CONTEXT], codes[torch.from_numpy(numbers[:, :CONTEXT])])
    test, numbers = numbered_puzzles(
        grid, config, seed, TEST, config.steps - 1, config.evaluation_puzzles
    )
    panels = codes[torch.from_numpy(numbers)]
    with torch.no_grad():
        scores = torch.cat([weigh(law, x, panels[part]).scores for part in chunks(len(test), 4)])
    return float(np.mean(scores.argmax(1).numpy() == test.solution))


def _fitted(x: Tensor, contexts: Tensor) -> Rules:
    law = Rules(LawSpec(contexts.shape[-1], 1, 2, _SIGMA_Z))
    adam = torch.optim.Adam([law.centres, law.spreads, law.misfit], _LEARNING_RATE)
    adam.add_param_group({"params": [law.logits], "lr": 5 * _LEARNING_RATE})
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(adam, _STEPS)
    for batch in contexts.split(_BATCH):
        adam.zero_grad()
        (-law.evidence(grid_points(x, batch, CONTEXT)).mean()).backward()
        adam.step()
        decay.step()
    return law

"""Training a WReN on fresh puzzles, with the project's loop."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.data.grids import FactorGrid
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike
from clap_pyro.reasoning.config import ReasoningConfig
from clap_pyro.reasoning.embeddings import PanelEmbedding, panel_numbers
from clap_pyro.reasoning.encoders import fit_to_the_end
from clap_pyro.reasoning.puzzles import Puzzles, sample_puzzles
from clap_pyro.reasoning.wren import WReN, WReNConfig
from clap_pyro.runtime.config import TrainingConfig
from clap_pyro.runtime.devices import choose_device, private_randomness
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.training.task import Task

CURVE_KEYS = ("step", "accuracy", "validation_accuracy", "answers_only", "last_row")

TRAIN, VALIDATION, TEST = range(3)
_STEPS_A_DRAW = 100  # drawing puzzles for one step at a time would cost a fifth of a small step
_PUZZLES_AT_ONCE = 64

Batch = tuple[np.ndarray, np.ndarray]  # panel numbers and solutions


def train_wren(
    grid: FactorGrid,
    embedding: PanelEmbedding,
    wren: WReNConfig,
    config: ReasoningConfig,
    out: PathLike,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> list[dict[str, float]]:
    """Train or resume a WReN in ``out``, and return its learning curve.

    Each row has the ``step``, the ``accuracy`` and ``validation_accuracy`` on fresh puzzles, and
    the shortcuts ``answers_only`` and ``last_row`` on the same puzzles as ``accuracy``.
    """
    place = choose_device(device)
    with private_randomness(place, seed):
        network = nn.Sequential(embedding, WReN(embedding.size, wren))
    settings = TrainingConfig(
        steps=config.steps,
        seed=seed,
        learning_rate=wren.learning_rate,
        warmup=0.0,
        decay=False,
        clip_norm=0,
        validations=config.steps // config.evaluate_every,
    )
    task = _ReasoningTask(network.to(place), settings, grid, config)
    folder, fingerprint = RunFolder(out), embedding.fingerprint()
    recipe = [grid.name, seed, wren.model_dump(), config.model_dump(exclude={"wrens"})]
    if folder.has_checkpoint() and not _is_same_run(folder.description(), recipe, fingerprint):
        raise InputError(f"{out} holds a run of other settings or codes. Choose another folder.")
    fit_to_the_end(task, folder.path, {"recipe": recipe, "embedding": fingerprint})
    rows = {row["step"]: row for row in folder.log() if "accuracy" in row}
    if len(rows) != settings.validations:
        raise InputError(f"{folder.log_file} has lost rows. Delete {folder.path} to train it anew.")
    return [{key: row[key] for key in CURVE_KEYS} for row in rows.values()]


def numbered_puzzles(
    grid: FactorGrid, config: ReasoningConfig, seed: int, stream: int, index: int, count: int
) -> tuple[Puzzles, np.ndarray]:
    """The puzzles at one place of a random stream, with their panels' numbers."""
    rng = np.random.default_rng([seed, stream, index, 1])
    puzzles = sample_puzzles(
        grid.puzzle_sizes, count, rng, answers=config.answers, rules=config.rules
    )
    return puzzles, panel_numbers(grid, puzzles.panels, rng)


def _is_same_run(saved: dict, recipe: list, fingerprint: list[float]) -> bool:
    # Codes differ in their last bits between machines.
    return saved.get("recipe") == recipe and np.allclose(saved["embedding"], fingerprint, rtol=1e-3)


class _ReasoningTask(Task):
    """Puzzles depend only on the seed and the step, so every representation meets the same."""

    def __init__(
        self,
        network: nn.Module,
        settings: TrainingConfig,
        grid: FactorGrid,
        config: ReasoningConfig,
    ) -> None:
        super().__init__(network, settings)
        self.grid, self.config = grid, config
        self.step = 0
        self._drawn: dict[int, Batch] = {}

    def draw(self, rng: np.random.Generator, progress: float) -> Batch:
        self.step, size = int(progress * self.config.steps), self.config.batch_size
        block, offset = divmod(self.step, _STEPS_A_DRAW)
        if block not in self._drawn:
            puzzles, numbers = self._puzzles(TRAIN, block, _STEPS_A_DRAW * size)
            self._drawn = {block: (numbers, puzzles.solution)}
        numbers, solution = self._drawn[block]
        part = slice(offset * size, (offset + 1) * size)
        return numbers[part], solution[part]

    def loss(self, batch: Batch) -> Tensor:
        logits = self.network(batch[0])
        return F.cross_entropy(logits, torch.from_numpy(batch[1]).to(logits.device))

    def validate(self) -> dict[str, float]:
        count = self.config.evaluation_puzzles
        held_out = self._accuracy(*self._puzzles(VALIDATION, self.step, count))
        test, numbers = self._puzzles(TEST, self.step, count)
        return {
            "validation": 1 - held_out,
            "validation_accuracy": held_out,
            "accuracy": self._accuracy(test, numbers),
            **test.shortcuts(),
        }

    def _puzzles(self, stream: int, index: int, count: int) -> tuple[Puzzles, np.ndarray]:
        return numbered_puzzles(self.grid, self.config, self.settings.seed, stream, index, count)

    def _accuracy(self, puzzles: Puzzles, numbers: np.ndarray) -> float:
        parts = np.split(numbers, range(_PUZZLES_AT_ONCE, len(numbers), _PUZZLES_AT_ONCE))
        chosen = torch.cat([self.network(part).argmax(1) for part in parts])
        return float(np.mean(chosen.cpu().numpy() == puzzles.solution))

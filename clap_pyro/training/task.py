"""What the training loop needs to know about the thing it trains."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from torch import Tensor, nn

from clap_pyro.runtime.config import TrainingConfig


class Task(ABC):
    """A network, its loss, and its data.

    A step must depend only on the weights, the progress and the random numbers it is handed.
    The loop derives those from the seed and the step's number, which makes resuming exact.
    """

    def __init__(self, network: nn.Module, settings: TrainingConfig) -> None:
        self.network = network
        self.settings = settings

    @abstractmethod
    def draw(self, rng: np.random.Generator, progress: float) -> Any:
        """Set any schedule for this share of the budget, and return the step's batch."""

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The differentiable loss: for a Pyro model, its ELBO's ``differentiable_loss``."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Figures to log. The lowest ``"validation"`` marks the best checkpoint."""

    def terms(self) -> dict[str, Tensor]:
        """The parts of the latest loss, to log."""
        return {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Adam's groups. A group's ``"speed"`` multiplies the learning rate."""
        return [{"params": list(self.network.parameters())}]

    def learning_rate(self, progress: float) -> float:
        """``progress`` is taken at the middle of the step, so the rate is never zero."""
        return self.settings.learning_rate * self.rate_factor(progress)

    def rate_factor(self, progress: float) -> float:
        """A linear warm-up, then a half cosine."""
        warm = min(progress / self.settings.warmup, 1.0) if self.settings.warmup else 1.0
        return warm * (0.5 + 0.5 * math.cos(math.pi * progress) if self.settings.decay else 1.0)

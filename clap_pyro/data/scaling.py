"""From inputs in the user's own unit to the features that the laws see."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from clap_pyro.errors import InputError

_MOST_RANGES = 1e15  # Laws square their inputs, and float32 ends at 3e38.


class InputScaling(BaseModel):
    """Maps each input's trained range to [-1, 1], or a periodic input to its cosine and sine."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: list[float]
    high: list[float]
    period: list[float]
    """Zero for an input that does not repeat."""

    @classmethod
    def fit(cls, inputs: np.ndarray, period: Sequence[float] = (), jitter: float = 0.0) -> Self:
        """Fit to ``(frame, input)`` values, to which training adds up to ``jitter``."""
        count = inputs.shape[-1]
        if period and len(period) != count:
            raise InputError(
                f"--period gives {len(period)} value(s), but the data have {count} input(s). "
                "Give one for each, with 0 for an input that does not repeat."
            )
        return cls(
            low=inputs.min(0).tolist(),
            high=(inputs.max(0) + jitter).tolist(),
            period=list(period) or [0.0] * count,
        )

    @property
    def feature_size(self) -> int:
        return sum(2 if period else 1 for period in self.period)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        columns = []
        for column, low, high, period in zip(
            np.moveaxis(inputs, -1, 0), self.low, self.high, self.period, strict=True
        ):
            if period:
                angle = 2 * np.pi * column / period
                columns += [np.cos(angle), np.sin(angle)]
            else:
                span = (high - low) or 1.0
                if (farthest := np.abs(column - low).max(initial=0)) > _MOST_RANGES * span:
                    raise InputError(
                        f"An input is {farthest:.3g} from the trained range, {low:g} to {high:g}: "
                        "too far to compute with. Check --at, and the inputs' unit."
                    )
                columns.append((2 * column - low - high) / span)
        return np.stack(columns, -1).astype(np.float32)

    def covers(self, inputs: np.ndarray) -> bool:
        """Whether every input lies in the trained range."""
        slack = 1e-6 * np.subtract(self.high, self.low)
        inside = (inputs >= self.low - slack) & (inputs <= self.high + slack)
        return bool((inside | np.greater(self.period, 0)).all())

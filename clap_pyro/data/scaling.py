"""From inputs in the user's own unit to the features that the laws see."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from clap_pyro.errors import InputError

_LEAST_OVERLAP = 0.2
_LEAST_SHARE_OF_RANGE = 0.1
_COMPARED_SEQUENCES = 256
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


def starts_with_time(inputs: np.ndarray) -> bool:
    """Whether the first of ``(..., frame, input)`` rises from each frame to the next."""
    return not (np.diff(inputs[..., 0]) <= 0).any()


def unshared_clocks(inputs: np.ndarray, periods: Sequence[float]) -> list[int]:
    """The inputs in which the sequences' ranges barely overlap, so that one scale serves none.

    :param inputs: ``(sequence, frame, input)``, with NaN in the padding.
    """
    columns, ends = [], (np.nanmin(inputs, 1), np.nanmax(inputs, 1))
    for column, (low, high) in enumerate(np.transpose(ends, (2, 0, 1))):
        moving = np.flatnonzero(high > low)
        if len(moving) < 2 or any(periods[column : column + 1]):
            continue
        if column and starts_with_time(inputs):
            continue  # It is a covariate or a signal, whose level matters.
        rows = moving[:: -(-len(moving) // _COMPARED_SEQUENCES)]
        pairs = rows[np.array(np.triu_indices(len(rows), 1))]
        overlap = (high[pairs].min(0) - low[pairs].max(0)).clip(0) / (high - low)[pairs].min(0)
        share = (high - low).max() / (high.max() - low.min())
        if overlap.mean() < _LEAST_OVERLAP or share < _LEAST_SHARE_OF_RANGE:
            columns.append(column)
    return columns

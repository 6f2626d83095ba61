"""What a law expects of a point, as a mixture of Gaussians that can score many values at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

_LIMIT = 60.0  # exp overflows not far above this, and denormal numbers below it are slow


@dataclass(frozen=True)
class Forecast:
    """Each field is ``(..., batch, concept, rule, point)``; the last two may broadcast to it.

    :param usual_mean: with ``usual_variance``, of the concept when nothing is known of its grid.
    """

    log_weight: Tensor
    mean: Tensor
    variance: Tensor
    usual_mean: Tensor
    usual_variance: Tensor

    def log_ratio(self, values: Tensor) -> Tensor:
        """log p(value | the other points) − log p(value), for each point and each value.

        Dividing by the usual density cancels a concept that follows no rule, which would
        otherwise vote for its commonest values.

        :param values: ``(..., batch, value, concept)``.
        :return: ``(..., batch, concept, point, value)``.
        """
        spread = self.usual_variance.sqrt()
        mean, precision = (self.mean - self.usual_mean) / spread, spread.square() / self.variance
        values = ((values.mT - self.usual_mean[..., 0]) / spread[..., 0]).to(values)
        # The log ratio is a quadratic in the value, so one matrix product gives every pair.
        level = self.log_weight + (precision.log() - precision * mean.square()) / 2
        terms = torch.stack(
            torch.broadcast_tensors(level, precision * mean, (1 - precision) / 2), -1
        )
        powers = torch.stack([torch.ones_like(values), values, values.square()], -2)
        logs = terms.flatten(-3, -2).to(values) @ powers
        with torch.no_grad():
            logs.clamp_(-_LIMIT, _LIMIT)
        return logs.exp_().unflatten(-2, level.shape[-2:]).sum(-3).log()

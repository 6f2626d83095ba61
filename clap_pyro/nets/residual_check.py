"""Deviations for an encoder that gives only means, from how well its codes redraw the frame."""

import torch
from torch import Tensor, nn

from clap_pyro.data.episodes import Evidence
from clap_pyro.vision.frames import sse

_CLEAR = 0.9
"""The share of training frames that count as clear, and so keep the deviation ``sigma_z``."""
_ABSENT_FROM = 3.0
"""In deviations. A frame that is redrawn this badly may not be of the trained kind at all."""


class ResidualCheck(nn.Module):
    """A code's deviation grows as the root of its frame's error, in units of the usual error."""

    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(()))

    def set_usual(self, errors: Tensor) -> None:
        self.usual.copy_(errors.quantile(_CLEAR).nan_to_num(0, 0, 0))

    def forward(
        self, codes: Evidence, images: Tensor, redrawn: Tensor, mean_image: Tensor, sigma_z: float
    ) -> Evidence:
        errors = sse(redrawn.clamp(0, 1), images)
        factor = (errors / self.usual).sqrt().clamp(min=1).where(self.usual > 0, 1)
        # A new look may be redrawn poorly, yet far better than by the mean image.
        absent = (factor > _ABSENT_FROM) & (errors > sse(mean_image, images) / 2)
        factor, present = (v[..., None, None].expand_as(codes.value) for v in (factor, ~absent))
        present = present if codes.present is None else present & codes.present
        return Evidence(codes.value, sigma_z * factor, present)

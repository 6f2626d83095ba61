"""The rehearsal's laws: Gaussian processes whose covariances are factored once."""

import math

import torch
from torch import Tensor

_RATIOS = (0.0, 30.0, 1e3, 3e4)
"""The variances that a curve may have, in units of its noise's."""
_LENGTHS = (0.2, 0.4, 0.8)
_FREQUENCIES = torch.arange(2, 12, 0.5).tolist()
_FREEDOM = 10
"""That of the Student's t which lets each excerpt have a noise of its own."""


class Prior:
    """A mixture of constants, lines, parabolas, sinusoids and smooth curves, for each excerpt.

    :param x: the excerpts' inputs, ``(excerpt, frame, input)``.
    """

    def __init__(self, x: Tensor) -> None:
        x = x[:1] if (x == x[:1]).all() else x
        variances, axes = torch.linalg.eigh(torch.stack(_kernels(x.double()), 1))
        variances = 1 + variances.clamp(min=0).unsqueeze(2) * torch.tensor(_RATIOS).unsqueeze(1)
        self.axes = axes.mT.flatten(1, 2).float()
        self.precisions = variances.reciprocal().float()
        self.log_scales = variances.log().sum(-1).flatten(1).float() / 2
        self.components, self.frames = self.log_scales.shape[1], x.shape[1]

    def rotated(self, z: Tensor, rows: Tensor) -> Tensor:
        """``(excerpt, frame, concept)`` on each kernel's axes. It is linear in z."""
        return (self.axes[rows % len(self.axes)] @ z).unflatten(1, (-1, self.frames))

    def cost(self, squares: Tensor, rows: Tensor, noise: Tensor, logits: Tensor | float) -> Tensor:
        """Each concept's KL a frame, where its posterior has unit variance.

        :param squares: those of :meth:`rotated` samples.
        :param noise: the variance about the curve, for each concept.
        :param logits: the components' log weights, ``(component, concept)``.
        """
        rows, n = rows % len(self.axes), self.frames
        misfit = (self.precisions[rows] @ squares).flatten(1, 2) / (noise * _FREEDOM)
        joint = logits - (_FREEDOM + n) / 2 * misfit.log1p() - self.log_scales[rows].unsqueeze(-1)
        constant = math.lgamma((_FREEDOM + n) / 2) - math.lgamma(_FREEDOM / 2)
        evidence = joint.logsumexp(1).mean(0) + constant - n / 2 * (noise * _FREEDOM / 2).log()
        return -evidence / n - 0.5


def _kernels(x: Tensor) -> list[Tensor]:
    low, high = x.aminmax(dim=1, keepdim=True)
    u = (2 * x - low - high) / (high - low).clamp(min=1e-9)
    gaps, products = u.unsqueeze(2) - u.unsqueeze(1), u.unsqueeze(2) * u.unsqueeze(1)
    line = products.sum(-1)
    kernels = [0 * line, line, *((-0.5 * (gaps / n).square().sum(-1)).exp() for n in _LENGTHS)]
    if x.shape[-1] == 1:
        # The factor lets a sinusoid stray as far as the next frequency.
        cycles = [(w * gaps[..., 0]).cos() * (1 + 0.02 * line) for w in _FREQUENCIES]
        kernels += [line + line.square(), *cycles]
    else:  # As in a matrix: a level for each value of one input, and a slope along the others.
        for same, own in zip((gaps == 0).unbind(-1), products.unbind(-1), strict=True):
            kernels += [same.double(), same + line - own]
    return [1 + kernel for kernel in kernels]

"""Pixel likelihoods: p(y | z), given the decoder's frame."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from pyro.distributions import Bernoulli, Laplace, TorchDistribution, constraints
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.vision.frames import ImageShape


class PixelLikelihood(nn.Module, ABC):
    """Subclass it and write :meth:`forward`. Keyword-only arguments of ``__init__`` are options."""

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.shape = shape

    @abstractmethod
    def forward(self, mean: Tensor, sigma_x: float) -> TorchDistributionMixin:
        """The distribution of frames about ``mean``, with event shape (height, width, channel).

        :param mean: the decoder's frames. They aim for 0 to 1, but may stray outside.
        :param sigma_x: the model's standard deviation of a pixel.
        """


class NormalLikelihood(PixelLikelihood):
    """Squared error: the paper's Eq. 7."""

    def forward(self, mean: Tensor, sigma_x: float) -> TorchDistributionMixin:
        return PixelNormal(mean, sigma_x)


class LaplaceLikelihood(PixelLikelihood):
    """Absolute error, which forgives a few wild pixels."""

    def forward(self, mean: Tensor, sigma_x: float) -> TorchDistributionMixin:
        return Laplace(mean, mean.new_full((), sigma_x / math.sqrt(2))).to_event(3)


class BernoulliLikelihood(PixelLikelihood):
    """Cross-entropy, for black and white frames. Greys are soft labels; ``sigma_x`` is unused."""

    def forward(self, mean: Tensor, sigma_x: float) -> TorchDistributionMixin:
        logits = _soft_log(mean) - _soft_log(1 - mean)
        return Bernoulli(logits=logits, validate_args=False).to_event(3)


def _soft_log(value: Tensor) -> Tensor:
    """The log, plus a constant. Below 0.01 it becomes a line, so stray pixels keep a gradient."""
    scaled = 100 * value
    bounded = scaled.clamp(min=-15)
    return F.softplus(bounded).log() + (scaled - bounded)


class _SquaredError(torch.autograd.Function):
    """Summed over each frame. Frames are large, so each temporary that this saves is felt."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        difference = first - second
        ctx.save_for_backward(difference)
        return torch.linalg.vector_norm(difference, dim=(-3, -2, -1)).square()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        first = ctx.saved_tensors[0] * (2 * gradient)[..., None, None, None]
        return first, -first if ctx.needs_input_grad[1] else None


class PixelNormal(TorchDistribution):
    """``Normal(loc, scale).to_event(3)`` for one fixed scale, scored in a single pass."""

    arg_constraints: ClassVar = {}
    support = constraints.independent(constraints.real, 3)
    has_rsample = True

    def __init__(self, loc: Tensor, scale: float) -> None:
        self.loc, self.scale = loc, scale
        super().__init__(loc.shape[:-3], loc.shape[-3:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.loc

    def expand(self, batch_shape: Any, _instance: Any = None) -> "PixelNormal":
        return PixelNormal(self.loc.expand(*batch_shape, *self.event_shape), self.scale)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + self.scale * noise

    def log_prob(self, value: Tensor) -> Tensor:
        errors = _SquaredError.apply(*torch.broadcast_tensors(self.loc, value))
        constant = math.prod(self.event_shape) * math.log(self.scale * math.sqrt(2 * math.pi))
        return errors / (-2 * self.scale**2) - constant

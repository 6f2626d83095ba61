"""The interface of a latent random function.

Tensors follow one legend, ``(..., batch, point, concept, dim)``, with any leading dims.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class Points:
    """Points on the concepts' functions.

    :param x: inputs, ``(..., batch, point, concept, input)``.
    :param z: values, ``(..., batch, point, concept, dim)``.
    :param mask: ``(..., batch, point, concept)``; where false, the point must have no effect.
    """

    x: Tensor
    z: Tensor
    mask: Tensor

    def average(self, value: Tensor) -> Tensor:
        """Average ``(..., batch, point, concept, size)`` over real points, keeping the axis.

        The average of no points is zero.
        """
        weight = self.mask.unsqueeze(-1)
        return (value * weight).sum(-3, keepdim=True) / weight.sum(-3, keepdim=True).clamp(min=1)


@dataclass(frozen=True)
class LawSpec:
    """What a model tells each of its random functions.

    :param concepts: how many concepts this function serves, each with weights of its own.
    :param concept_size: the size of a concept's value ``z``.
    :param input_size: the size of an input ``x``, which is scaled to about [-1, 1].
    :param sigma_z: the standard deviation of an encoded concept.
    """

    concepts: int
    concept_size: int
    input_size: int
    sigma_z: float


class RandomFunction(nn.Module, ABC):
    """A family of laws: subclass it, write :meth:`predict` and, for a latent, :meth:`parse`.

    Neither method calls Pyro. The model parses the context, giving p(f | z_C, x_C); the guide
    parses all points with the same weights, giving q(f | z, x). Keyword-only arguments of
    ``__init__`` are the family's options. :func:`clap_pyro.testing.check_law` tests a subclass.
    """

    estimator: ClassVar[Literal["closed", "sampled"]] = "closed"
    """Use "sampled" where the latent follows the sampled targets closely, as a GP's does."""

    latent_at_targets: ClassVar[bool] = False
    """True where the latent describes only ``x_target``, so new inputs need a new parse."""

    def __init__(self, spec: LawSpec) -> None:
        super().__init__()
        self.spec = spec

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin | None:
        """The latent's distribution, with batch shape ``(..., batch, 1, concept)``, or None."""
        return None

    @abstractmethod
    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Normal:
        """p(z_t | f, z_C, x_C, x_t): a Normal of shape ``(..., batch, target, concept, dim)``."""


def latent_normal(parameters: Tensor) -> TorchDistributionMixin:
    """A diagonal Gaussian whose deviation stays within the paper's [0.01, 3]."""
    loc, raw = parameters.chunk(2, -1)
    return Normal(loc, 0.01 + 2.99 * torch.sigmoid(raw - 2)).to_event(1)


def learned_scale(raw: Tensor, sigma_z: float) -> Tensor:
    """A deviation that is never below the encoder's own."""
    return sigma_z + F.softplus(2 * raw - 1)


def beside(per_sequence: Tensor, per_target: Tensor) -> Tensor:
    """Join a value with a point axis of 1 to each target's."""
    return torch.cat([per_sequence.expand(*per_target.shape[:-1], -1), per_target], -1)

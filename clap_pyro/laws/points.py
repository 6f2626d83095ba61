"""What a law is given: its points, and what the model tells it of them.

Tensors follow one legend, ``(..., batch, point, concept, dim)``, with any leading dims.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from pyro.distributions.util import broadcast_shape
from torch import Tensor

from clap_pyro.concepts import Concept
from clap_pyro.data.scaling import InputScaling


@dataclass(frozen=True)
class Points:
    """Points on the concepts' functions.

    :param x: inputs, ``(..., batch, point, concept, input)``.
    :param z: values, ``(..., batch, point, concept, dim)``.
    :param mask: ``(..., batch, point, concept)``; where false, the point must have no effect.
    :param deviation: each value's deviation beyond ``sigma_z``, shaped as ``z``; None where no
        value has any. Add its square to the variance of the law's own noise.
    """

    x: Tensor
    z: Tensor
    mask: Tensor
    deviation: Tensor | None = None

    def average(self, value: Tensor) -> Tensor:
        """Average ``(..., batch, point, concept, size)`` over real points, keeping the axis.

        The average of no points is zero.
        """
        weight = self.mask.unsqueeze(-1)
        return (value * weight).sum(-3, keepdim=True) / weight.sum(-3, keepdim=True).clamp(min=1)

    def join(self, other: "Points") -> "Points":
        """These points, then the other's."""
        leading = broadcast_shape(self.z.shape[:-3], other.z.shape[:-3])
        both, deviation = (self.expand(leading), other.expand(leading)), None
        if self.deviation is not None or other.deviation is not None:
            each = [torch.zeros_like(p.z) if p.deviation is None else p.deviation for p in both]
            deviation = torch.cat(each, -3)
        return Points(
            torch.cat([p.x for p in both], -3),
            torch.cat([p.z for p in both], -3),
            torch.cat([p.mask for p in both], -2),
            deviation,
        )

    def expand(self, leading: tuple[int, ...]) -> "Points":
        """Broadcast to these ``(..., batch)`` dims."""
        parts = self.x, self.z, self.mask.unsqueeze(-1), self.deviation
        if all(part is None or part.shape[:-3] == leading for part in parts):
            return self
        return self.map(lambda value: value.expand(*leading, -1, -1, -1))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Points":
        """Change every tensor alike. For this, the mask has a last axis of 1."""
        deviation = None if self.deviation is None else change(self.deviation)
        mask = change(self.mask.unsqueeze(-1)).squeeze(-1)
        return Points(change(self.x), change(self.z), mask, deviation)


def excess(deviation: Tensor | None, sigma_z: float) -> Tensor | None:
    """From a measurement's whole deviation to that of :class:`Points`."""
    if deviation is None:
        return None
    return (deviation.detach().square() - sigma_z**2).clamp(min=0).sqrt().nan_to_num(0, 0, 0)


@dataclass(frozen=True)
class LawSpec:
    """What a model tells each of its random functions.

    :param concepts: how many concepts this function serves, each with weights of its own.
    :param concept_size: the size of a concept's value ``z``.
    :param input_size: the size of an input ``x``, which is scaled to about [-1, 1].
    :param sigma_z: the standard deviation of an encoded concept.
    :param scaling: how the user's inputs became ``x``; None if they are the same.
    :param angles: true for each concept that is an angle in half turns, so wraps with period 2.
    :param descriptions: each concept's name, kind and owner, where the model knows them.
    """

    concepts: int
    concept_size: int
    input_size: int
    sigma_z: float
    scaling: InputScaling | None = field(default=None, hash=False)
    angles: tuple[bool, ...] = ()
    descriptions: tuple[Concept, ...] = field(default=(), compare=False, repr=False)

    @property
    def half_turn(self) -> float:
        """In the unit of the angles: 1 for a model's, and π for a table's radians."""
        return max((concept.period / 2 for concept in self.descriptions), default=0) or 1.0

    @property
    def numbers(self) -> int:
        """How many numbers the concepts hold in all."""
        return self.concepts * self.concept_size

    def user_inputs(self, x: Tensor) -> Tensor:
        """``x`` back in the user's unit. A periodic input lies between 0 and its period."""
        if self.scaling is None:
            return x
        scaling, features, inputs = self.scaling, iter(x.unbind(-1)), []
        for low, high, period in zip(scaling.low, scaling.high, scaling.period, strict=True):
            if period:
                cosine, sine = next(features), next(features)
                inputs.append((torch.atan2(sine, cosine) * (period / math.tau)) % period)
            else:
                inputs.append(next(features) * ((high - low or 1.0) / 2) + (low + high) / 2)
        return torch.stack(inputs, -1)

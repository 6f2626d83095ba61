"""The interface of a latent random function.

Tensors follow one legend, ``(..., batch, point, concept, dim)``, with any leading dims.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from pyro.nn import PyroModule
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F

from clap_pyro.data.scaling import InputScaling
from clap_pyro.errors import InputError

CONTEXT_POINTS = 128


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

    def join(self, other: "Points") -> "Points":
        """These points, then the other's."""
        leading = torch.broadcast_shapes(self.z.shape[:-3], other.z.shape[:-3])
        first, second = self.expand(leading), other.expand(leading)
        return Points(
            torch.cat([first.x, second.x], -3),
            torch.cat([first.z, second.z], -3),
            torch.cat([first.mask, second.mask], -2),
        )

    def expand(self, leading: tuple[int, ...]) -> "Points":
        """Broadcast to these ``(..., batch)`` dims."""
        x, z = self.x.expand(*leading, -1, -1, -1), self.z.expand(*leading, -1, -1, -1)
        return Points(x, z, self.mask.expand(*leading, -1, -1))


@dataclass(frozen=True)
class LawSpec:
    """What a model tells each of its random functions.

    :param concepts: how many concepts this function serves, each with weights of its own.
    :param concept_size: the size of a concept's value ``z``.
    :param input_size: the size of an input ``x``, which is scaled to about [-1, 1].
    :param sigma_z: the standard deviation of an encoded concept.
    :param scaling: how the user's inputs became ``x``; None if they are the same.
    :param angles: true for each concept that is an angle in half turns, so wraps with period 2.
    """

    concepts: int
    concept_size: int
    input_size: int
    sigma_z: float
    scaling: InputScaling | None = field(default=None, hash=False)
    angles: tuple[bool, ...] = ()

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


class RandomFunction(nn.Module):
    """A family of laws. Subclass it, and write one of two forms.

    A Pyro program is :meth:`model` and, if you like, :meth:`guide` and :meth:`evidence`. The short
    form is :meth:`predict` and, for a latent, :meth:`parse`: the model parses the context, giving
    p(f | z_C, x_C), and the guide parses all points with the same weights, giving q(f | z, x).

    Keyword-only arguments of ``__init__`` are the family's options.
    :func:`clap_pyro.testing.check_law` tests a subclass.
    """

    estimator: ClassVar[Literal["closed", "sampled"]] = "closed"
    """Use "sampled" where the latent follows the sampled targets closely, as a GP's does."""

    latent_at_targets: ClassVar[bool] = False
    """True where the latent describes only ``x_target``, so new inputs need a new parse."""

    needs: ClassVar[Mapping[str, tuple[Any, Any]]] = {}
    """(least, most) for settings such as ``"model.sigma_z"``, with None for no bound. A preset
    that was tuned for another family is brought within them."""

    context_points: ClassVar[int] = CONTEXT_POINTS
    """The most context points that the law takes at once. Longer sequences go by windows."""

    reads_targets: ClassVar[bool] = True
    """False for a law without a latent whose prediction the guide takes in place of the encoder's
    means. Its concepts then carry only what the context and the input tell of a target."""

    widens: ClassVar[bool] = False
    """True if its intervals widen away from the data. Otherwise ``predict`` warns out there."""

    whole_concepts: ClassVar[bool] = False
    """True for a program about whole concepts, whose values have the event shape ``(dim,)``.
    Otherwise it is about one number, and its concept axis has ``spec.numbers`` entries."""

    pooled: ClassVar[bool] = False
    """True to have the guide give each target the context's average, not its own value."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if PyroModule in cls.__mro__[: cls.__mro__.index(RandomFunction)]:
            raise InputError(f"In the bases of {cls.__name__}, put PyroModule last.")

    def __init__(self, spec: LawSpec) -> None:
        super().__init__()
        self.spec = spec

    def model(self, x: Tensor) -> Distribution:
        """Sample the law's sites, and return the distribution of its values at ``x``.

        It runs in the batch and concept plates, so a scalar site is ``(..., batch, 1, concept)``
        and broadcasts with ``x[..., 0]``, which is ``(..., batch, point, concept)``.
        """
        raise NotImplementedError

    def guide(self, points: Points) -> None:
        """Sample the sites of :meth:`model` given the points. Without it, one is computed."""
        raise NotImplementedError

    def evidence(self, points: Points) -> Tensor:
        """The exact log marginal likelihood of the points, ``(..., batch, 1, concept)``.

        A law that has it trains on it alone, and samples its sites only to predict.
        """
        raise NotImplementedError

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin | None:
        """The latent's distribution, with batch shape ``(..., batch, 1, concept)``, or None."""
        return None

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Distribution:
        """p(z_t | f, z_C, x_C, x_t), whose values are ``(..., batch, target, concept, dim)``."""
        raise NotImplementedError


def defines(law: RandomFunction, method: str) -> bool:
    """Whether the law has its own version of this method."""
    return getattr(type(law), method) is not getattr(RandomFunction, method)


def mistake(law: RandomFunction, cause: str) -> InputError:
    return InputError(f"The law {type(law).__name__}: {cause}.")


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

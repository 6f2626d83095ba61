"""Covariance functions with separate parameters for each concept.

A kernel maps float64 inputs ``(..., concept, point, input)`` to ``(..., concept, point, point)``.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from clap_pyro.errors import InputError
from clap_pyro.laws.points import LawSpec
from clap_pyro.nets import StackedMLP


class Positive(nn.Module):
    """A positive parameter; calling it gives its float64 value.

    :param by_gradient: false keeps it in a buffer, for :meth:`set` alone to change.
    """

    # Scales must cross orders of magnitude at a learning rate that suits networks.
    _SPEED = 4.0

    def __init__(self, value: float, *shape: int, by_gradient: bool = True) -> None:
        super().__init__()
        raw = torch.full(shape, math.log(value) / self._SPEED)
        self.raw = nn.Parameter(raw) if by_gradient else nn.Buffer(raw)

    def set(self, value: Tensor) -> None:
        self.raw.copy_(value.log().clamp(-12, 12) / self._SPEED)

    def forward(self) -> Tensor:
        return (self._SPEED * self.raw.double()).clamp(-12, 12).exp()


def _differences(x: Tensor) -> Tensor:
    return x.unsqueeze(-2) - x.unsqueeze(-3)


class RBF(nn.Module):
    """v · exp(−r² / 2), where r is the distance in units of each input's lengthscale."""

    def __init__(self, concepts: int, input_size: int) -> None:
        super().__init__()
        self.variance = Positive(0.5, concepts, 1, 1)
        self.lengthscale = Positive(0.5, concepts, 1, input_size)

    def forward(self, x: Tensor) -> Tensor:
        squared = _differences(x / self.lengthscale()).square().sum(-1)
        return self.variance() * self._profile(squared)

    def _profile(self, squared: Tensor) -> Tensor:
        return torch.exp(-squared / 2)


class Matern(RBF):
    """The Matérn kernel of smoothness ``nu``: 0.5, 1.5 or 2.5."""

    def __init__(self, concepts: int, input_size: int, nu: float) -> None:
        super().__init__(concepts, input_size)
        self.nu = nu

    def _profile(self, squared: Tensor) -> Tensor:
        # The clamp keeps the root's gradient finite where two inputs coincide.
        r = (2 * self.nu * squared).clamp(min=1e-30).sqrt()
        return (1 + (self.nu > 1) * r + (self.nu > 2) * r.square() / 3) * torch.exp(-r)


class Periodic(nn.Module):
    """v · exp(−2 Σ sin²(π d / p) / ℓ²), with a learned period p for each input."""

    def __init__(self, concepts: int, input_size: int) -> None:
        super().__init__()
        self.variance = Positive(0.5, concepts, 1, 1)
        self.lengthscale = Positive(1.0, concepts, 1, 1, input_size)
        self.period = Positive(2.5, concepts, 1, input_size)

    def forward(self, x: Tensor) -> Tensor:
        sines = torch.sin(math.pi * _differences(x / self.period())) / self.lengthscale()
        return self.variance() * torch.exp(-2 * sines.square().sum(-1))


class Linear(nn.Module):
    """c + Σ v x x′, with a variance v for each input."""

    def __init__(self, concepts: int, input_size: int) -> None:
        super().__init__()
        self.constant = Positive(0.1, concepts, 1, 1)
        self.variance = Positive(0.1, concepts, 1, input_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.constant() + (x * self.variance()) @ x.mT


class Deep(nn.Module):
    """An RBF kernel on learned features of the inputs."""

    def __init__(self, concepts: int, input_size: int) -> None:
        super().__init__()
        self.features = StackedMLP(concepts, [input_size, 32, 32, 8], torch.tanh)
        self.kernel = RBF(concepts, 8)

    def forward(self, x: Tensor) -> Tensor:
        points = x.transpose(-2, -3).to(self.kernel.variance.raw.dtype)
        return self.kernel(self.features(points).transpose(-2, -3).double())


class Sum(nn.ModuleList):
    def __init__(self, kernels: Iterable[nn.Module]) -> None:
        super().__init__(kernels)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([kernel(x) for kernel in self]).sum(0)


_KERNELS: dict[str, Callable[[int, int], nn.Module]] = {
    "rbf": RBF,
    "matern": partial(Matern, nu=2.5),
    "matern12": partial(Matern, nu=0.5),
    "matern32": partial(Matern, nu=1.5),
    "matern52": partial(Matern, nu=2.5),
    "periodic": Periodic,
    "linear": Linear,
    "deep": Deep,
}


def named_kernel(formula: str, spec: LawSpec) -> Sum:
    """Build a kernel from names joined by ``+``, such as ``"rbf+linear"``."""
    names = [name.strip().lower() for name in formula.split("+")]
    for name in names:
        if name not in _KERNELS:
            raise InputError(f"Unknown kernel {name!r}. Join any of {', '.join(_KERNELS)} with +.")
    return Sum(_KERNELS[name](spec.concepts, spec.input_size) for name in names)

"""Small building blocks, and layers with separate weights for each concept."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from clap_pyro.updates import after_gradient


class StackedLinear(nn.Module):
    """One linear layer for each concept, ``(..., concept, in)`` to ``(..., concept, out)``."""

    def __init__(self, concepts: int, in_size: int, out_size: int) -> None:
        super().__init__()
        bound = in_size**-0.5
        self.weight = nn.Parameter(torch.empty(concepts, in_size, out_size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(concepts, 1, out_size).uniform_(-bound, bound))

    def forward(self, value: Tensor) -> Tensor:
        return self.concept_first(value.movedim(-2, 0)).movedim(0, -2)

    def concept_first(self, value: Tensor) -> Tensor:
        """The same map on ``(concept, ..., in)``, which spares deep stacks the reordering."""
        rows = value.reshape(len(self.weight), -1, value.shape[-1])
        return torch.baddbmm(self.bias, rows, self.weight).view(*value.shape[:-1], -1)


class StackedMLP(nn.Module):
    """One perceptron for each concept, on ``(..., concept, size)``.

    :param sizes: the input's size, each hidden layer's, and the output's.
    """

    def __init__(
        self,
        concepts: int,
        sizes: Sequence[int],
        activation: Callable[[Tensor], Tensor] = torch.relu,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList(StackedLinear(concepts, *pair) for pair in pairwise(sizes))

    def forward(self, value: Tensor) -> Tensor:
        return self.concept_first(value.movedim(-2, 0)).movedim(0, -2)

    def concept_first(self, value: Tensor) -> Tensor:
        rows = value.reshape(len(value), -1, value.shape[-1])
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, StackedLinear)
            rows = torch.baddbmm(layer.bias, self.activation(rows) if depth else rows, layer.weight)
        return rows.view(*value.shape[:-1], -1)


@torch.no_grad()
def scale_weights(network: nn.Module, gain: float) -> None:
    """Multiply the weights of each :class:`StackedLinear` within."""
    for layer in network.modules():
        if isinstance(layer, StackedLinear):
            layer.weight.mul_(gain)


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers of these sizes, with SiLU between them."""
    layers: list[nn.Module] = []
    for pair in pairwise(sizes):
        layers += [nn.Linear(*pair), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


def waves(inputs: int, outputs: int, deviation: float) -> nn.Linear:
    """A layer whose sines are random Fourier features."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=deviation)
    nn.init.uniform_(layer.bias, -torch.pi, torch.pi)
    return layer


def standardised_linear(
    layer: nn.Linear, value: Tensor, mean: Tensor, gain: Tensor | float
) -> Tensor:
    """``layer((value - mean) * gain)``. Adjusting the layer saves two passes over the pixels."""
    weight = layer.weight * gain
    return F.linear(value, weight) + (layer.bias - F.linear(mean, weight))


def follow_range(bounds: Tensor, codes: Tensor) -> None:
    """After each training step, widen ``(2, code)`` bounds at once and narrow them slowly."""

    def update() -> None:
        seen = codes.reshape(-1, codes.shape[-1]).nan_to_num(0, 0, 0)
        bounds.lerp_(torch.stack(seen.aminmax(dim=0)), 0.01)
        bounds.copy_(torch.stack(torch.cat([seen, bounds]).aminmax(dim=0)))

    after_gradient(codes, update)


def within_range(bounds: Tensor, codes: Tensor) -> Tensor:
    """Clamp to the bounds of :func:`follow_range`, once it has set them."""
    return codes.clamp(*bounds).where(bounds[0] < bounds[1], codes)


def with_waves(x: Tensor, count: int) -> Tensor:
    """Inputs from -1 to 1, then their sines and cosines at ``count`` rising frequencies."""
    multiples = (x.unsqueeze(-1) * torch.arange(1, count + 1, device=x.device)).flatten(-2)
    angles = multiples * torch.pi / 2
    return torch.cat([x, angles.sin(), angles.cos()], -1)


class InFloat32(nn.Module):
    """One direction of a network whose two directions share their weights."""

    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, value: Tensor, *rest: Any) -> Any:
        # Poses need more digits than bfloat16 has.
        with torch.autocast("cuda" if value.is_cuda else "cpu", enabled=False):
            return self.run(value, *rest)

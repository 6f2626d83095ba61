"""One Adam for all parameters, behind Pyro's optimiser interface."""

from collections.abc import Mapping
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn


class JointAdam(PyroOptim):
    """A fused Adam with clipping by the global norm, where Pyro's has one for each parameter.

    A step with a non-finite gradient is skipped, and counted in ``skipped_in_a_row``.
    """

    def __init__(self, network: nn.Module, groups: list[dict], clip_norm: float) -> None:
        super().__init__(torch.optim.Adam, {})
        self.named = dict(network.named_parameters())
        self.adam = torch.optim.Adam(groups, fused=True)
        self.clip_norm = clip_norm
        self.skipped_in_a_row = 0

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        gradients = [p.grad for p in self.named.values() if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True).item()
        if norm < float("inf"):
            if 0 < self.clip_norm < norm:
                torch._foreach_mul_(gradients, self.clip_norm / norm)
            self.adam.step()
            self.skipped_in_a_row = 0
        else:
            self.skipped_in_a_row += 1
        self.adam.zero_grad()

    def set_learning_rate(self, rate: float) -> None:
        for group in self.adam.param_groups:
            group["lr"] = rate * group.get("speed", 1.0)

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, parameter in self.named.items()
            for key, value in self.adam.state.get(parameter, {}).items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for path, value in tensors.items():
            name, _, key = path.rpartition("/")
            if (parameter := self.named.get(name)) is None:  # It was one in an earlier release.
                continue
            # The fused kernel needs each moment laid out in memory as its parameter is.
            like = value.to(parameter.device) if key == "step" else parameter
            self.adam.state[parameter][key] = torch.empty_like(like).copy_(value)

"""Refusing absurd sizes, in a config file or a damaged run.json, before they fill the memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from clap_pyro.errors import InputError

T = TypeVar("T")

_LARGEST_SIDE, _LARGEST_OPTION = 512, 2**16
_MOST_NUMBERS, _MOST_TENSORS = 2**29, 5000
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_REMEDY = "Correct the configuration or, if this is a run's, restore its run.json."


def check_shape(shape: Sequence[int]) -> None:
    *sides, channels = shape
    if channels not in (1, 3) or not all(side in range(8, _LARGEST_SIDE + 1, 8) for side in sides):
        raise InputError(
            f"A model's frames have 1 or 3 channels, and sides that are multiples of 8 up to "
            f"{_LARGEST_SIDE}, so their shape cannot be {tuple(shape)}. {_REMEDY}"
        )


def within_limits(cls: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """Make a built-in part, unless it would be far too large."""
    for key, value in options.items():
        if any(isinstance(n, int) and n > _LARGEST_OPTION for n in np.array(value, object).flat):
            raise InputError(
                f"The option {key} = {value} of {cls.__name__} is past the limit of "
                f"{_LARGEST_OPTION:,}. {_REMEDY}"
            )
    with _Allowance(cls.__name__):
        return cls(*arguments, **options)


class _Allowance(TorchFunctionMode):
    """Counts each new tensor's numbers before it is made."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.numbers, self.tensors = name, 0, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES and args:
            self.numbers += math.prod(args[0] if isinstance(args[0], Sequence) else args)
            self.tensors += 1
            if self.numbers > _MOST_NUMBERS or self.tensors > _MOST_TENSORS:
                raise InputError(
                    f"With these sizes, {self.name} would be past the limit of {_MOST_NUMBERS:,} "
                    f"weights in {_MOST_TENSORS:,} tensors. {_REMEDY}"
                )
        return func(*args, **(kwargs or {}))

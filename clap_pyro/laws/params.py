"""Calling a law, so that its ``pyro.param`` and ``PyroModule`` statements belong to it alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.nn import PyroModule
from torch import Tensor, nn
from torch.distributions import Distribution, Transform
from torch.distributions.constraints import Constraint

from clap_pyro.laws.base import RandomFunction, mistake
from clap_pyro.laws.points import Points


class OwnedParams(nn.Module):
    """A law's ``pyro.param`` values, unconstrained, where they save and train as weights do."""

    def __init__(self) -> None:
        super().__init__()
        self.constraints: dict[str, Constraint] = {}

    def adopt(self, name: str, unconstrained: Tensor, constraint: Constraint) -> None:
        self.constraints[name] = constraint
        self.register_parameter(_key(name), nn.Parameter(unconstrained.detach().clone()))

    def store_state(self) -> Any:
        params = {name: self._parameters[_key(name)] for name in self.constraints}
        return {"params": params, "constraints": self.constraints}


def _key(name: str) -> str:
    return f"param:{name.replace('.', ':')}"


def _device_of(arguments: tuple[Any, ...]) -> torch.device:
    given = next((v for v in arguments if isinstance(v, Points | Tensor)), torch.empty(0))
    return (given.x if isinstance(given, Points) else given).device


def _move_priors(module: PyroModule, device: torch.device) -> None:
    """``Module.to`` leaves behind the tensors of a prior that was given to ``PyroSample``."""
    parts: list[Any] = list(module._pyro_samples.values())
    seen = set()  # A transform and its inverse hold each other.
    while parts:
        part = parts.pop()
        if isinstance(part, list | tuple):
            parts += part
        elif isinstance(part, Distribution | Transform) and id(part) not in seen:
            seen.add(id(part))
            fields = vars(part)
            fields.update({k: v.to(device) for k, v in fields.items() if isinstance(v, Tensor)})
            parts += fields.values()


class Caller:
    """Calls a law's methods with a param store of the law's own, which no handler sees."""

    def __init__(self, law: RandomFunction) -> None:
        self.law = law
        self._discovering = self._uses_store = False
        for path, module in law.named_modules():
            if isinstance(module, PyroModule):
                self._uses_store = True
                module._pyro_name = path  # Two layers must not both have a site called "weight".

    def __call__(self, method: str, /, *arguments: Any, **named: Any) -> Any:
        if not (self._uses_store or self._discovering):
            return getattr(self.law, method)(*arguments, **named)
        with self._own_store(), poutine.block(hide_types=["param"]), ExitStack() as stack:
            for module in list(self.law.modules()):
                if isinstance(module, PyroModule):
                    stack.enter_context(module._pyro_context)
                    _move_priors(module, _device_of(arguments))
            return getattr(self.law, method)(*arguments, **named)

    @contextmanager
    def discovering(self) -> Iterator[None]:
        """For a first run, which leaves no trace but that the law adopts the params it makes."""
        modes = {module: module.training for module in self.law.modules()}
        self._discovering = True
        try:
            with torch.random.fork_rng([]), torch.no_grad():
                self.law.eval()
                yield
        finally:
            self._discovering = False
            for module, training in modes.items():
                module.training = training

    @contextmanager
    def _own_store(self) -> Iterator[None]:
        # ParamStoreDict.scope would strip the outer params of references that SVI is about to use.
        store = pyro.get_param_store()
        outer = dict(vars(store))
        store.clear()
        try:
            if hasattr(self.law, "pyro_params"):
                store.set_state(self._owned().store_state())
            yield
            self._uses_store |= len(store) > 0
            weights = set(self.law.parameters())
            for name, value in store.named_parameters():
                if value in weights:
                    continue
                if not self._discovering:
                    raise mistake(self.law, f"pyro.param({name!r}) must be reached in every run")
                self._owned().adopt(name, value, store._constraints[name])
        finally:
            vars(store).update(outer)

    def _owned(self) -> OwnedParams:
        if not hasattr(self.law, "pyro_params"):
            self.law.pyro_params = OwnedParams()
        assert isinstance(self.law.pyro_params, OwnedParams)
        return self.law.pyro_params

"""Parts given as instances. A run holds JSON and weights, so it may be unable to remake one."""

import zlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from clap_pyro.runtime.options import is_plain, parameters, spelled_out

_PASSING = ("spec", "training", "given_options", "_pyro_context", "_pyro_name")


def options_of(instance: nn.Module, arguments: tuple[Any, ...]) -> dict[str, Any] | None:
    """Options that are proved to make ``instance`` again, but for its weights; or else None."""
    cls, state = type(instance), vars(instance)
    likely = {**state, **state.get("given_options", {})}
    guess = {key: likely[key] for key in parameters(cls) if is_plain(likely.get(key, ...))}
    try:
        options = spelled_out(cls, guess, cls.__name__)
        return options if outline(cls(*arguments, **options)) == outline(instance) else None
    except Exception:  # Its constructor wants something other than the model gives.
        return None


def outline(module: nn.Module) -> int:
    """A checksum of all that a module holds, apart from the values that a checkpoint saves."""
    saved = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    return zlib.crc32(" ".join(_words(module, saved, ())).encode())


def _words(value: Any, saved: set[int], above: tuple[int, ...]) -> Iterator[str]:
    inner: Any = ()
    if id(value) in above:
        return
    if isinstance(value, Tensor | np.ndarray):
        yield str(tuple(value.shape) if id(value) in saved else value.tolist())
    elif isinstance(value, Mapping):
        inner = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        inner = value if isinstance(value, list | tuple) else sorted(value, key=str)
    elif isinstance(value, FunctionType):
        inner = [value.__code__, value.__defaults__]
        inner += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, CodeType):
        inner = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, MethodType | type | ModuleType):
        yield value.__name__
    elif getattr(value, "__dict__", None):
        yield type(value).__name__
        # Empty attributes are left out, since each release of PyTorch has its own.
        inner = [(k, v) for k, v in vars(value).items() if k not in _PASSING and not _is_empty(v)]
    else:
        yield repr(value)
    for item in inner:
        yield from _words(item, saved, (*above, id(value)))


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, dict | set) and not value)

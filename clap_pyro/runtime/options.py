"""A part's options: the keyword arguments of its class, checked against their annotations."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from clap_pyro.errors import InputError

_GIVEN_BY_THE_MODEL = ("spec", "shape", "code_size")


def parameters(cls: Callable) -> dict[str, inspect.Parameter]:
    return {
        key: parameter
        for key, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
        or (parameter.default is not parameter.empty and key not in _GIVEN_BY_THE_MODEL)
    }


def spelled_out(cls: Callable, given: Mapping[str, Any], table: str) -> dict[str, Any]:
    """The ``given`` options and the defaults, as JSON's values. ``table`` is for messages."""
    known = parameters(cls)
    options = {key: _plain(p.default) for key, p in known.items() if is_plain(p.default)}
    for key, value in given.items():
        if key not in known:
            names = ", ".join(known) or "none"
            raise InputError(f"Unknown key {table}.{key}. The options there are: {names}.")
        try:
            options[key] = _plain(_checker(cls, key)(value))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].lower()
            raise InputError(f"{table}.{key} = {value!r} is wrong: {cause}.") from None
        if not is_plain(options[key]):
            raise InputError(f"{table}.{key} is saved as JSON: use numbers, text or lists of them.")
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"{table}.{key} has no default. Set it in the configuration.")
    return options


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    return value is None or isinstance(value, str | int | float)


def _checker(cls: Any, key: str) -> Callable[[Any], Any]:
    try:
        hint = get_type_hints(cls.__init__, include_extras=True).get(key, Any)
    except NameError:  # A plug-in's hints may name types that it imports only for checkers.
        hint = Any
    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True)).validate_python


def _plain(value: Any) -> Any:
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value

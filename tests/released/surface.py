"""What programs may rely on: the public names with their arguments, the flags and the presets."""

import argparse
import importlib
import inspect
import pkgutil
from contextlib import suppress
from unittest import mock

import clap_pyro
from clap_pyro import cli, training


def surface():
    return {"names": public_names(), "flags": flags(), "presets": training.preset_names()}


def parameters(function):
    """Each parameter's name, kind and default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def public_names():
    names = {}
    modules = [found.name for found in pkgutil.walk_packages(clap_pyro.__path__, "clap_pyro.")]
    for path in ["clap_pyro", *(name for name in modules if "._" not in name)]:
        module = importlib.import_module(path)
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            names[f"{path}:{name}"] = parameters(value)
            for base in value.__mro__ if isinstance(value, type) else ():
                for member in vars(base) if base.__module__.startswith("clap_pyro") else ():
                    if not member.startswith(("_", "model_")):
                        names[f"{path}:{name}.{member}"] = parameters(getattr(value, member, None))
    return names


def flags():
    """Each command's positional arguments and flags."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = KeyError
        with suppress(KeyError):
            cli.main([])
    return dict(_commands(parse.call_args.args[0], "clap-pyro"))


def _commands(parser, name):
    yield (
        name,
        [flag for a in parser._actions for flag in a.option_strings or [a.metavar or a.dest]],
    )
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, child in action.choices.items():
                yield from _commands(child, f"{name} {command}")

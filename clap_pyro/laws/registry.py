"""Laws by name: the built-in families, and ``package.module:Class`` for anyone else's."""

import importlib
import sys
from collections.abc import Collection
from pathlib import Path

from clap_pyro.errors import InputError
from clap_pyro.laws.anp import ANP
from clap_pyro.laws.base import RandomFunction
from clap_pyro.laws.cnp import CNP
from clap_pyro.laws.gp import GP
from clap_pyro.laws.np import NP

FAMILIES: dict[str, type[RandomFunction]] = {"np": NP, "cnp": CNP, "anp": ANP, "gp": GP}

LawName = str | type[RandomFunction]


def law_name(law: LawName) -> str:
    if isinstance(law, str):
        return law.strip()
    if not (isinstance(law, type) and issubclass(law, RandomFunction)):
        raise InputError(f"A law is a name or a subclass of RandomFunction, not {law!r}.")
    built_in = [name for name, family in FAMILIES.items() if family is law]
    return built_in[0] if built_in else f"{law.__module__}:{law.__qualname__}"


def find_law(name: str, allowed: Collection[LawName] | bool = ()) -> type[RandomFunction]:
    """The class called ``name``. Outside code is imported only if it is ``allowed``."""
    if name in FAMILIES:
        return FAMILIES[name]
    if ":" not in name:
        raise InputError(
            f"Unknown law {name!r}. --law takes {', '.join(FAMILIES)} or package.module:Class."
        )
    named = [] if isinstance(allowed, bool) else list(allowed)
    for law in named:
        if isinstance(law, type) and law_name(law) == name:
            return law
    if allowed is True or name in named:
        return _import(name)
    # A class may have moved since training, most often out of a script's __main__.
    class_name = name.rpartition(":")[2].rpartition(".")[2]
    for law in named:
        if law_name(law).rpartition(":")[2].rpartition(".")[2] == class_name:
            return _import(law) if isinstance(law, str) else law
    raise InputError(
        f"This run uses the law {name!r}, and loading it would import and run that code. If you "
        f"trust it, pass --law {name}, or in Python laws=[{name!r}]."
    )


def _import(name: str) -> type[RandomFunction]:
    module, _, qualified = name.partition(":")
    # An installed command, unlike python itself, does not look in the current folder.
    sys.path.append(str(Path.cwd()))
    try:
        found: object = importlib.import_module(module)
        for attribute in qualified.split("."):
            found = getattr(found, attribute)
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot import the law {name!r}: {error}. Write it as package.module:Class, with the "
            "module in the current folder or on PYTHONPATH."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(Path.cwd()))]
    if not (isinstance(found, type) and issubclass(found, RandomFunction)):
        raise InputError(f"The law {name!r} must be a subclass of clap_pyro.RandomFunction.")
    return found

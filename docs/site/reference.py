"""The API reference: a page for each module, and an entry for each name in an ``__all__``."""

import inspect
import re
from collections.abc import Collection
from functools import cache
from importlib import import_module
from pathlib import Path

import clap_pyro


@cache
def entries() -> dict[str, dict[str, str]]:
    """For each module's public names, the module that describes it: the shortest to import."""
    root, modules = Path(clap_pyro.__file__).parent, []
    for path in root.rglob("*.py"):
        if re.search(r"^__all__\b", path.read_text("utf-8"), re.MULTILINE):
            parts = path.relative_to(root.parent).with_suffix("").parts
            modules.append(".".join(parts).removesuffix(".__init__"))
    homes, found = {}, {}
    for module in sorted(modules, key=lambda name: (name.count("."), name)):
        values = {name: _value(module, name) for name in import_module(module).__all__}
        found[module] = {n: homes.setdefault((n, id(v)), module) for n, v in values.items()}
    # A module that only repeats the names of others needs no page.
    return {module: found[module] for module in sorted(found) if module in found[module].values()}


def page(module: str, names: dict[str, str]) -> str:
    parts = [f"{module}\n{'=' * len(module)}", f".. automodule:: {module}"]
    if others := [f":py:obj:`~{home}.{name}`" for name, home in names.items() if home != module]:
        parts.append(f"These can be imported from here too: {', '.join(others)}.")
    parts += [_entry(module, name) for name, home in names.items() if home == module]
    return "\n\n".join(parts) + "\n"


def _entry(module: str, name: str) -> str:
    value = _value(module, name)
    if inspect.isclass(value):
        options = (":members:", ":undoc-members:", ":exclude-members: model_config")
        options += (":inherited-members: ConditionalModel, Module",) * (name == "Clap")
        return "\n   ".join((f".. autoclass:: {name}", *options))
    if inspect.isroutine(value):
        return f".. autofunction:: {name}"
    items = value if isinstance(value, Collection) else [value]
    listed = ", ".join(f"``{getattr(item, 'name', item)}``" for item in items)
    return f".. py:data:: {name}\n\n   Holds {listed}."


def _value(module: str, name: str) -> object:
    return getattr(import_module(module), name)

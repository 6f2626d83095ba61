"""Named configurations, kept as TOML files, and their adjustment to the laws in use."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from clap_pyro.data import WORLDS
from clap_pyro.errors import InputError
from clap_pyro.registry import LAWS, Part, listed
from clap_pyro.runtime.config import Config, dotted, merged, read_toml
from clap_pyro.runtime.options import parameters

_FILES = {
    file.stem: file
    for package in ("training", "legacy")
    for file in Path(__file__).parents[1].joinpath(package, "preset_files").glob("*.toml")
}
_ALIASES = {
    **dict.fromkeys(WORLDS, "auto"),
    "boba-2-color": "boba-2",
    "boba-2-shape": "boba-2",
}
"""The built-in data sets that have no recipe of their own, and the preset that serves each."""


def preset_names() -> list[str]:
    """The names that ``--preset`` takes."""
    return sorted([*_ALIASES, *(name for name in _FILES if not name.startswith("_"))])


def preset(name: str, *, model: str = "clap", law: Part | None = None) -> Config:
    """The configuration called ``name``, with its settings for that model, bent to that law."""
    laws = [] if law is None else listed(law)
    names, families = list(map(LAWS.name, laws)), {}
    for law_name in names:
        with suppress(InputError):  # Training reports a law that cannot be found.
            families[law_name] = LAWS.find(law_name, laws)
    config = tuned_preset(name, model, families)
    return config.updated({"model": {"law": names}}) if names else config


def tuned_preset(name: str, model: str, families: Mapping[str, type]) -> Config:
    """As :func:`preset`, for classes that are at hand. It still names the preset's own law."""
    if name not in preset_names():
        raise InputError(f"Unknown --preset {name!r}. Choose from {', '.join(preset_names())}.")
    tables = _tables(name)
    for_model, as_published = tables.pop("for_model", {}), tables.pop("as_published", False)
    config = with_inherited_options(Config().updated(tables), families)
    if not as_published:
        config = suited(config, families)
    return config.updated(for_model.get(model, {})).updated({"model": {"kind": model}})


def suited(config: Config, families: Mapping[str, Any]) -> Config:
    """Bring each setting within the ``needs`` of these classes. Where two clash, the most wins.

    ``config`` already suits its own families and their subclasses, so those move nothing.
    """
    own = [LAWS.find(name) for name in config.model.law if name in LAWS.built_in]
    before, changes = config.model_dump(), dict[str, Any]()
    for side, bound in enumerate((np.maximum, np.minimum)):
        for name, family in families.items():
            is_own = name in config.model.law or any(family.needs is cls.needs for cls in own)
            for key, limits in family.needs.items():
                if limits[side] is None or (is_own and (side == 0 or key not in changes)):
                    continue
                value = changes.get(key, reduce(dict.get, key.split("."), before))  # type: ignore[arg-type]
                changes[key] = _bounded(value, bound, limits[side])
    return config.updated(dotted(changes), "A law's needs")


def with_inherited_options(config: Config, families: Mapping[str, Any]) -> Config:
    """Give a subclass its built-in family's options, wherever it keeps that family's default."""
    tables = {}
    for name, family in families.items():
        ours = parameters(family)
        for base_name, options in config.model.law_options.items():
            if name in config.model.law_options or base_name not in LAWS.built_in:
                continue
            if issubclass(family, base := LAWS.find(base_name)):
                kept = [key for key, p in parameters(base).items() if ours.get(key) == p]
                tables[name] = {key: options[key] for key in kept if key in options}
    return config.updated({"model": {"law_options": tables}})


def _tables(name: str) -> dict[str, Any]:
    tables = read_toml(_FILES[_ALIASES.get(name, name)])
    parent = tables.pop("extends", None)
    if parent is None:
        return tables
    inherited = _tables(parent)
    if {"steps", "minutes"} & tables.get("training", {}).keys():
        inherited = merged(inherited, {"training": {"steps": None, "minutes": None}})
    return merged(inherited, tables)


def _bounded(value: Any, bound: np.ufunc, limit: Any) -> Any:
    if isinstance(value, list):  # A schedule.
        return [(share, bound(level, limit).item()) for share, level in value]
    bounded = limit if value is None else bound(value, limit).tolist()
    return tuple(bounded) if isinstance(bounded, list) else bounded

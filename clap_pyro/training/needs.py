"""Bending a configuration that was tuned for some law families to the needs of others."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from clap_pyro.registry import LAWS
from clap_pyro.runtime.config import Config, dotted
from clap_pyro.runtime.options import parameters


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


def _bounded(value: Any, bound: np.ufunc, limit: Any) -> Any:
    if isinstance(value, list):  # A schedule.
        return [(share, bound(level, limit).item()) for share, level in value]
    bounded = limit if value is None else bound(value, limit).tolist()
    return tuple(bounded) if isinstance(bounded, list) else bounded

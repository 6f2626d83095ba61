"""Format versions, and the steps that bring an earlier release's files up to date."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from clap_pyro.errors import InputError

RUN_VERSION = 2
"""Of ``run.json`` and of checkpoints."""

_THING = r"(\.scene\.things\.\d+)"
_RENAMED = {
    r"\.scene\.retouch\b": ".scene.residual",
    r"\.scene\.figures\.": ".scene.things.",
    rf"{_THING}\.gauge\.compass\.": r"\1.estimator.orientation.",
    rf"{_THING}\.gauge\.": r"\1.estimator.",
    rf"{_THING}\.chart\.": r"\1.embedding.",
    rf"{_THING}\.describe\.": r"\1.encoder.",
    rf"{_THING}\.imagine\.": r"\1.decoder.",
    rf"{_THING}\.retouch\.": r"\1.residual.",
}


def check_version(version: object, path: Path, newest: int = RUN_VERSION) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has no format version, so it is damaged or not from clap-pyro.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, which is newer than this release's {newest}. "
            "Upgrade clap_pyro."
        )


def migrated_description(description: dict[str, Any]) -> dict[str, Any]:
    """A run of version 1 keeps the parts that it was trained with, from ``legacy``."""
    config = description.get("config")
    model = config.get("model") if isinstance(config, dict) else None
    if description["format_version"] == 1 and isinstance(model, dict):
        model.setdefault("version", 1)
    return description | {"format_version": RUN_VERSION}


def migrated_tensors(tensors: Mapping[str, Tensor], version: int) -> dict[str, Tensor]:
    """Version 1 had other names for the scene's modules."""
    found = dict(tensors)
    for old, new in _RENAMED.items() if version == 1 else ():
        found = {re.sub(old, new, name): tensor for name, tensor in found.items()}
    return found

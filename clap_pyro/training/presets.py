"""Named configurations, kept as TOML files, and the defaults for data without one."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clap_pyro.data import WORLDS, Sequences
from clap_pyro.errors import InputError
from clap_pyro.registry import LAWS, Part, listed
from clap_pyro.runtime.config import Config, merged, read_toml
from clap_pyro.training.needs import suited, with_inherited_options

_FOLDER = Path(__file__).with_name("preset_files")
_ALIASES = {
    **dict.fromkeys(WORLDS, "auto"),
    "boba-2-color": "boba-2",
    "boba-2-shape": "boba-2",
}
"""The built-in data sets that have no recipe of their own, and the preset that serves each."""
_LARGEST_SIDE = 64
_MANY_SEQUENCES = 500


def preset_names() -> list[str]:
    """The names that ``--preset`` takes."""
    return sorted([*_ALIASES, *(file.stem for file in _FOLDER.glob("[!_]*.toml"))])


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


def preset_for(data: Sequences) -> str:
    """Attention can learn a law from many sequences; from few, a GP's smoothness is safer."""
    return "many-sequences" if len(data) >= _MANY_SEQUENCES else "few-sequences"


def fitting_size(native: tuple[int, int], largest: int = _LARGEST_SIDE) -> tuple[int, int]:
    """About the frames' own aspect, in multiples of 8, with no side over ``largest``."""
    scale = min(largest / max(native), 1.0)
    height, width = (8 * max(round(side * scale / 8), 1) for side in native)
    return height, width


def _tables(name: str) -> dict[str, Any]:
    tables = read_toml(_FOLDER / f"{_ALIASES.get(name, name)}.toml")
    parent = tables.pop("extends", None)
    if parent is None:
        return tables
    inherited = _tables(parent)
    if {"steps", "minutes"} & tables.get("training", {}).keys():
        inherited = merged(inherited, {"training": {"steps": None, "minutes": None}})
    return merged(inherited, tables)

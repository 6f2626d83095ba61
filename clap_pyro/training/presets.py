"""Named configurations, kept as TOML files, and the defaults for data without one."""

from pathlib import Path
from typing import Any

from clap_pyro.data import Sequences
from clap_pyro.errors import InputError
from clap_pyro.runtime.config import Config, merged, read_toml

_FOLDER = Path(__file__).with_name("preset_files")
_LARGEST_SIDE = 64
_MANY_SEQUENCES = 500


def preset_names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("[!_]*.toml"))


def preset(name: str, *, model: str = "clap", law: str | None = None) -> Config:
    """The configuration called ``name``, with its own settings for that model or law."""
    if name not in preset_names():
        raise InputError(f"Unknown --preset {name!r}. Choose from {', '.join(preset_names())}.")
    tables = _tables(name)
    for_law, for_model = tables.pop("for_law", {}), tables.pop("for_model", {})
    config = Config().updated(tables)
    if law is not None:
        config = config.updated(for_law.get(law, {})).updated({"model": {"law": law}})
    return config.updated(for_model.get(model, {})).updated({"model": {"kind": model}})


def preset_for(data: Sequences) -> str:
    """Attention can learn a law from many sequences; from few, a GP's smoothness is safer."""
    return "many-sequences" if len(data) >= _MANY_SEQUENCES else "few-sequences"


def fitting_size(native: tuple[int, int]) -> tuple[int, int]:
    """About the frames' own aspect, in multiples of 8, with no side over 64."""
    scale = min(_LARGEST_SIDE / max(native), 1.0)
    height, width = (8 * max(round(side * scale / 8), 1) for side in native)
    return height, width


def _tables(name: str) -> dict[str, Any]:
    tables = read_toml(_FOLDER / f"{name}.toml")
    parent = tables.pop("extends", None)
    if parent is None:
        return tables
    inherited = _tables(parent)
    if {"steps", "minutes"} & tables.get("training", {}).keys():
        inherited = merged(inherited, {"training": {"steps": None, "minutes": None}})
    return merged(inherited, tables)

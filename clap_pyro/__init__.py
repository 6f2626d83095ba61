"""Compositional law parsing in Pyro."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clap_pyro.data import Sequences
    from clap_pyro.training import TrainedModel, load, train

_HOMES = {"Sequences": "data", "TrainedModel": "training", "load": "training", "train": "training"}
__all__ = ["Sequences", "TrainedModel", "load", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

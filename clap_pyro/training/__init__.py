"""Configuration and presets, the training loop, and run folders."""

from clap_pyro.runtime.config import Config
from clap_pyro.runtime.sharing import export
from clap_pyro.runtime.trained import TrainedModel, load
from clap_pyro.training.launch import train
from clap_pyro.training.presets import preset, preset_names

__all__ = ["Config", "TrainedModel", "export", "load", "preset", "preset_names", "train"]

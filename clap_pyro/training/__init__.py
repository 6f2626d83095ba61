"""Configuration and presets, the training loop, and run folders."""

from clap_pyro.training.config import Config
from clap_pyro.training.launch import train
from clap_pyro.training.presets import preset, preset_names
from clap_pyro.training.sharing import export
from clap_pyro.training.trained import TrainedModel, load

__all__ = ["Config", "TrainedModel", "export", "load", "preset", "preset_names", "train"]

"""Configuration and presets, the training loop, and run folders."""

from clap_pyro.training.config import Config
from clap_pyro.training.presets import preset, preset_names
from clap_pyro.training.launch import train
from clap_pyro.training.trained import TrainedModel, load

__all__ = ["Config", "TrainedModel", "load", "preset", "preset_names", "train"]

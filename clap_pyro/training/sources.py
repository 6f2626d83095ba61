"""Finding a run's training and validation sequences, at the model's size."""

import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from clap_pyro.data import BUILTIN_NAMES, ReadOptions, Sequences, load_data
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.trained import Data
from clap_pyro.training.presets import fitting_size


@dataclass(frozen=True)
class Source:
    """What a training is to read.

    :param frames: ``data`` at the model's size, if the caller has read it already.
    """

    data: Data
    validation: Data | None = None
    options: ReadOptions | None = None
    frames: Sequences | None = None

    @property
    def paths(self) -> tuple[object, ...]:
        return self.data, self.validation, self.options and self.options.csv


def builtin_name(data: Data) -> str | None:
    return data if isinstance(data, str) and data in BUILTIN_NAMES else None


def default_folder(data: Data, resume: bool) -> Path:
    """The first of ``runs/NAME``, ``runs/NAME.2``, ... that is free; to resume, the last used."""
    name = Path(data).resolve().stem if isinstance(data, str | os.PathLike) else "run"
    used = None
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}.{number}")
        if not (folder / "run.json").exists():
            break
        used = folder
    return used if resume and used else folder


def training_data(
    data: Data, validation: Data | None, config: Config, options: ReadOptions
) -> tuple[Sequences, Sequences | None]:
    wanted, hide = config.model.image_size, config.episodes.hide
    sequences = load_data(data, "train", options, size=wanted or fitting_size).hide(hide)
    if validation is None and (builtin_name(data) or options.divides):
        validation = data
    return sequences, held_out_data(validation, sequences, config, options)


def held_out_data(
    validation: Data | None, sequences: Sequences, config: Config, options: ReadOptions
) -> Sequences | None:
    if validation is None:
        return None
    size = sequences.shape[2], sequences.shape[3]
    held = load_data(validation, "validation", options, size=size)
    return held.hide(config.episodes.hide).resized(size, sequences.shape[4])

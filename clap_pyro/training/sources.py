"""Finding a run's training and validation sequences, at the model's size."""

from clap_pyro.data import BUILTIN_NAMES, ReadOptions, Sequences, builtin, load_data
from clap_pyro.training.config import Config
from clap_pyro.training.presets import fitting_size
from clap_pyro.training.trained import Data


def builtin_name(data: Data) -> str | None:
    return data if isinstance(data, str) and data in BUILTIN_NAMES else None


def training_data(
    data: Data, validation: Data | None, config: Config, options: ReadOptions | None
) -> tuple[Sequences, Sequences | None]:
    wanted, hide = config.model.image_size, config.episodes.hide
    sequences = load_data(data, "train", options, size=wanted or fitting_size)
    size = wanted or fitting_size((sequences.shape[2], sequences.shape[3]))
    sequences = sequences.hide(hide).resized(size)
    if validation is None and (name := builtin_name(data)):
        validation = builtin(name, "validation")
    if validation is None:
        return sequences, None
    held = load_data(validation, "validation", options, size=size)
    return sequences, held.hide(hide).resized(size, sequences.shape[4])

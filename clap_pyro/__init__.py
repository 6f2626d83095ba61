"""Compositional law parsing in Pyro: learn, inspect and swap the laws in image sequences."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clap_pyro.errors import ClapWarning, InputError

if TYPE_CHECKING:
    from clap_pyro.analysis import (
        concept_table,
        discover,
        edit,
        evaluate,
        law_curves,
        law_posterior,
        parse_laws,
        read_laws,
        render_laws,
        sample,
        surprise,
        swap_laws,
        traverse,
        write_report,
    )
    from clap_pyro.concepts import Concept, Concepts
    from clap_pyro.data import Sequences, generate, load_data
    from clap_pyro.elbo import ClapELBO
    from clap_pyro.laws import (
        Forces,
        GaussianProcess,
        JointLaw,
        Law,
        LawSpec,
        ODELaw,
        ParsedLaw,
        Points,
        ProgramLaw,
        RandomFunction,
        StateSpace,
    )
    from clap_pyro.model import Clap
    from clap_pyro.reasoning import solve
    from clap_pyro.tracks import read_tracks, write_tracks
    from clap_pyro.training import Config, TrainedModel, load, train
    from clap_pyro.updates import training_step

__all__ = [
    "Clap",
    "ClapELBO",
    "ClapWarning",
    "Concept",
    "Concepts",
    "Config",
    "Forces",
    "GaussianProcess",
    "InputError",
    "JointLaw",
    "Law",
    "LawSpec",
    "ODELaw",
    "ParsedLaw",
    "Points",
    "ProgramLaw",
    "RandomFunction",
    "Sequences",
    "StateSpace",
    "TrainedModel",
    "concept_table",
    "discover",
    "edit",
    "evaluate",
    "generate",
    "law_curves",
    "law_posterior",
    "load",
    "load_data",
    "parse_laws",
    "read_laws",
    "read_tracks",
    "render_laws",
    "sample",
    "solve",
    "surprise",
    "swap_laws",
    "train",
    "training_step",
    "traverse",
    "write_report",
    "write_tracks",
]
_HOMES = (
    *("data", "concepts", "tracks", "updates", "laws", "model", "elbo"),
    *("training", "analysis", "reasoning"),
)


def __getattr__(name: str) -> Any:
    # Importing on first use lets the command answer --help without loading torch.
    if name in __all__:
        for home in _HOMES:
            module = import_module(f"{__name__}.{home}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

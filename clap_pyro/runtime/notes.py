"""What a run knows of its concepts beyond its weights: their kinds, names and usual values."""

import warnings
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, ValidationError

from clap_pyro.concepts import Scale
from clap_pyro.conditional import ConditionalModel
from clap_pyro.errors import ClapWarning
from clap_pyro.files import write_atomically
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.config import Section
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.kinds import ConceptKind, measure_kinds
from clap_pyro.runtime.population import Population

NOTES_FILE = "concepts.json"


class ConceptName(Section):
    """A name, with how well its concept tracked the labels: 1 is perfectly."""

    concept: int = Field(ge=0)
    name: str
    unit: str = ""
    score: float
    scale: Scale | None = None
    """None where the labels were words."""
    error: float | None = None
    """The root mean square error, in the unit, on each label when it was left out of the fit."""

    @property
    def is_place(self) -> bool:
        """Whether ``discover`` gave it: a measured place, in the pixels of its clip."""
        return self.unit == "px" and self.scale is not None and self.error is None


class Notes(Section):
    format_version: int = Field(default=2, le=2)
    """Version 1 has no ``population``."""
    kinds: list[ConceptKind] = Field(default_factory=list)
    names: list[ConceptName] = Field(default_factory=list)
    population: Population | None = None

    @classmethod
    def read(cls, folder: Path, concepts: int) -> Self:
        file = folder / NOTES_FILE
        if not file.is_file():
            return cls()
        try:
            notes = cls.model_validate_json(file.read_bytes())
            if len(notes.kinds) in (0, concepts) and all(n.concept < concepts for n in notes.names):
                return notes
        except (OSError, ValidationError):
            pass
        message = f"{file} is damaged or from another run, so its kinds and names are ignored."
        warnings.warn(f"{message} Restore it from a copy, or delete it.", ClapWarning, stacklevel=2)
        return cls()

    def write(self, folder: Path) -> None:
        write_atomically(folder / NOTES_FILE, self.model_dump_json(indent=2) + "\n")


def record_kinds(
    folder: Path, network: ConditionalModel, feed: Feed, usable: np.ndarray, is_frozen: bool
) -> None:
    """Judge the concepts on the training data, so that they keep their kinds on any other."""
    if not isinstance(network, HasLaws):
        return
    names = Notes.read(folder, network.concepts).names
    kinds, population = measure_kinds(network, feed, usable), Population.of(network, feed, usable)
    Notes(kinds=kinds, names=names, population=population).write(folder)
    if not (is_frozen or all(name.is_place for name in names)):
        message = (
            "The concepts were named before this training. Name them again, in case they moved."
        )
        warnings.warn(message, ClapWarning, stacklevel=4)

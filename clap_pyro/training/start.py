"""Where a training starts: from a preset, or from the run in its own folder."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from clap_pyro.conditional import ConditionalModel
from clap_pyro.errors import InputError
from clap_pyro.runtime.build import resolved
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import NOTES_FILE
from clap_pyro.runtime.trained import read_description
from clap_pyro.training.corpus import Corpus, DataRecord
from clap_pyro.training.request import Request

logger = logging.getLogger(__name__)

_FREE_ON_RESUME = {
    f"training.{key}"
    for key in ("steps", "minutes", "checkpoint_seconds", "bfloat16", "compile", "tensorboard")
}


@dataclass(frozen=True)
class SavedRun:
    """A run folder's content, as a value that one rank can send to the others."""

    path: Path
    config: Config
    domain: Domain
    description: dict[str, Any] = field(repr=False)
    weights: Checkpoint = field(repr=False)

    @classmethod
    def read(cls, folder: RunFolder, latest: bool = False) -> Self:
        config, domain = read_description(folder)
        return cls(folder.path, config, domain, folder.description(), folder.checkpoint(latest))


@dataclass(frozen=True)
class Start:
    """A new run, with fresh weights. Subclasses start from an earlier one.

    :param preset: None while the data have yet to decide it.
    :param origin: the model that the run was fine-tuned from.
    """

    config: Config
    preset: str | None
    origin: str | None = None

    def __post_init__(self) -> None:
        if self.config.training.freeze and not self.origin:
            raise InputError("--freeze keeps a trained model's networks. Name it with --from.")

    @property
    def earlier_domain(self) -> Domain | None:
        """What the data must be brought to, if anything."""
        return None

    @property
    def record(self) -> DataRecord | None:
        """What the run has already been trained on, if it is known."""
        return None

    def domain(self, corpus: Corpus) -> Domain:
        return Domain.of(corpus.sequences, self.config).read_from(corpus.data, corpus.options)

    def set_weights(self, network: ConditionalModel, domain: Domain) -> None:
        """Replace the fresh weights that should not be."""

    def pass_on_names(self, folder: RunFolder) -> None:
        """Give the run the names and units of the concepts that it starts from."""


@dataclass(frozen=True, kw_only=True)
class Resumed(Start):
    run: SavedRun

    @classmethod
    def of(cls, run: SavedRun, request: Request, preset: str | None, origin: str | None) -> Self:
        """The saved configuration, with only its budget and its conveniences changed."""
        for flag, asked in (("preset", preset), ("from", origin)):
            if asked not in (None, had := run.description.get(flag)):
                raise InputError(
                    f"--resume: the run has --{flag} {had}, not {asked}. Drop the flag, or choose "
                    "another --out."
                )
        config = request.settled(run.config)
        before = run.config.model_dump()
        before["model"] = resolved(run.config.model, request.allowed).model_dump()
        for section, values in config.model_dump().items():
            for key, value in values.items():
                if value != before[section][key] and f"{section}.{key}" not in _FREE_ON_RESUME:
                    raise InputError(
                        f"--resume: the run has {section}.{key} = {before[section][key]!r}, not "
                        f"{value!r}. Drop that setting, or choose another --out."
                    )
        if "seconds" not in run.weights.note:
            logger.info("There is no latest checkpoint, so training starts over; the best is kept.")
        saved = run.description
        return cls(config, str(saved.get("preset")), saved.get("from"), run=run)

    @property
    def earlier_domain(self) -> Domain:
        return self.run.domain

    @property
    def record(self) -> DataRecord | None:
        return DataRecord.of(self.run.description, self.run.path)

    def domain(self, corpus: Corpus) -> Domain:
        if record := self.record:
            record.check(corpus.record, self.run.path)
        # A run from the first release has only the fingerprint, of a few frames.
        elif super().domain(corpus).fingerprint != self.run.domain.fingerprint:
            raise DataRecord.other_data(self.run.path)
        return self.run.domain

    def set_weights(self, network: ConditionalModel, domain: Domain) -> None:
        if self.origin:  # Even if it starts over, it must not be from fresh networks.
            self.run.weights.restore(network)


def check_room(folder: RunFolder, reads: Iterable[object]) -> None:
    """Refuse a folder in which training would write over what it reads, or a stranger's file."""
    paths = [path for path in reads if isinstance(path, str | os.PathLike) and os.path.isfile(path)]
    for file in filter(os.path.exists, (*folder.files, folder.path / NOTES_FILE)):
        if any(os.path.samefile(file, path) for path in paths):
            raise InputError(f"--out would overwrite the input {file}. Choose another folder.")
        # A run writes its description first. Without a valid one, these are someone else's.
        try:
            folder.description()
        except InputError:
            if not folder.has_checkpoint():
                raise InputError(
                    f"--out would overwrite {file}, which is not a run's. Choose another folder."
                ) from None

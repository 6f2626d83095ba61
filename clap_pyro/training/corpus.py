"""A run's training and validation data, and the record by which a resumed run knows them."""

import logging
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from clap_pyro.data import ReadOptions, Sequences, builtin
from clap_pyro.data.readers.dispatch import for_training
from clap_pyro.data.stores import blocks
from clap_pyro.errors import InputError
from clap_pyro.runtime.config import Config, Section
from clap_pyro.runtime.domain import Domain, own_inputs
from clap_pyro.runtime.trained import Data
from clap_pyro.training.sources import Source, builtin_name, held_out_data, training_data

logger = logging.getLogger(__name__)


class DataRecord(Section):
    """Each part is a built-in set's name, or a checksum of all its frames and inputs."""

    train: str
    validation: str | None
    validation_source: str | None
    """What ``--validation`` named, for ``--resume`` to read again."""

    @classmethod
    def of(cls, description: Mapping[str, Any], run: Path) -> Self | None:
        try:
            return cls.model_validate(description["data"]) if "data" in description else None
        except ValidationError:
            raise InputError(f"{run / 'run.json'} is damaged. Restore it from a copy.") from None

    def check(self, now: "DataRecord", run: Path) -> None:
        if now.train != self.train:
            raise self.other_data(run)
        if now.validation != self.validation:
            raise InputError(
                f"--resume: {run} was validated on other data, so its scores could not be "
                "compared. Give the same --validation as before, or none if it had none, or choose "
                "another --out."
            )

    @staticmethod
    def other_data(run: Path) -> InputError:
        return InputError(
            f"--resume: {run} was trained on other data. Give the same DATA and reading flags as "
            "before. To train it on new data, use --from with another --out."
        )


@dataclass(frozen=True)
class Corpus:
    """``sequences`` and ``held`` are what was read from ``data`` and ``validation``."""

    data: Data
    validation: Data | None
    options: ReadOptions
    sequences: Sequences
    held: Sequences | None

    @classmethod
    def read(
        cls,
        source: Source,
        config: Config,
        earlier: Domain | None = None,
        record: DataRecord | None = None,
        resuming: bool = False,
    ) -> Self:
        """:param earlier: the domain of the model that training goes on from."""
        data, validation, options = source.data, source.validation, source.options
        if validation is None and record and record.validation_source:
            validation = record.validation_source
            if not (builtin_name(validation) or os.path.exists(validation)):
                raise InputError(
                    f"--resume: the run's validation data, {validation}, are gone. Give their new "
                    "place with --validation."
                )
        options = earlier.options_for(data, options, resuming) if earlier else options
        options = for_training(data, options)
        own_source, held_source, most = data, validation, config.training.sequences
        if most and (name := builtin_name(data)):  # Generate no more than is used.
            own_source = builtin(name, "train", most)
            if validation is None:
                held_source = builtin(name, "validation", max(most // 5, 1))
        if source.frames is None:
            sequences, held = training_data(own_source, held_source, config, options)
        else:
            sequences = source.frames
            held = held_out_data(held_source, sequences, config, options)
        if most and most < len(sequences):
            logger.info("Using %d of %d sequences (training.sequences).", most, len(sequences))
            sequences = sequences[np.arange(most) * len(sequences) // most]
        if earlier:
            sequences, held = _as_before(sequences, earlier), held and _as_before(held, earlier)
        return cls(data, validation, options, sequences, held)

    @cached_property
    def record(self) -> DataRecord:
        given = self.validation
        path = os.path.abspath(given) if isinstance(given, str | os.PathLike) else None
        held_source = self.data if given is None else given
        return DataRecord(
            train=_identity(self.data, self.sequences),
            validation=None if self.held is None else _identity(held_source, self.held),
            validation_source=None if given is None else builtin_name(given) or path,
        )


def _as_before(data: Sequences, domain: Domain) -> Sequences:
    """At the model's size and channels and, where they have none, with its inputs if those fit."""
    data = data.resized(domain.shape[:2], domain.shape[2])
    if data.inputs is None and not domain.indexed and len(domain.inputs or ()) == data.shape[1]:
        return data.with_inputs(np.array(domain.inputs), domain.input_unit)
    return data


def _identity(source: Data, data: Sequences) -> str:
    if name := builtin_name(source):
        return name
    checksum = zlib.crc32(str(data.shape).encode())
    for values in (data.observed, data.lengths.astype(np.int64), own_inputs(data)[data.observed]):
        checksum = zlib.crc32(values.tobytes(), checksum)
    for index in blocks(data.observed, data.shape[2:]):
        checksum = zlib.crc32(np.ascontiguousarray(data.frames(*index)).data, checksum)
    return f"crc32:{checksum:08x}"

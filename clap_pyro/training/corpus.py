"""A run's training and validation data, and the record by which a resumed run knows them."""

import logging
import os
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import ValidationError

from clap_pyro.data import BUILTIN_NAMES, ReadOptions, Sequences, builtin, load_data
from clap_pyro.data.readers.dispatch import for_training
from clap_pyro.data.stores import blocks
from clap_pyro.errors import InputError
from clap_pyro.runtime.config import Config, Section
from clap_pyro.runtime.domain import Domain, own_inputs
from clap_pyro.runtime.trained import Data
from clap_pyro.training.start import SavedRun, Start

logger = logging.getLogger(__name__)

_LARGEST_SIDE = 64


class DataRecord(Section):
    """Each part is a built-in set's name, or a checksum of all its frames and inputs."""

    train: str
    validation: str | None
    validation_source: str | None
    """What ``--validation`` named, for ``--resume`` to read again."""


@dataclass(frozen=True)
class Corpus:
    """``sequences`` and ``held`` are what was read from ``data`` and ``validation``."""

    data: Data
    validation: Data | None
    options: ReadOptions
    sequences: Sequences
    held: Sequences | None

    @cached_property
    def record(self) -> DataRecord:
        given = self.validation
        path = os.path.abspath(given) if isinstance(given, str | os.PathLike) else None
        held_source = self.data if given is None else given
        return DataRecord(
            train=_identity(self.data, self.sequences),
            validation=None if self.held is None else _identity(held_source, self.held),
            validation_source=None if given is None else _builtin_name(given) or path,
        )


def read_corpus(
    start: Start,
    data: Data,
    validation: Data | None,
    options: ReadOptions | None,
    decoded: Sequences | None,
) -> Corpus:
    """:param decoded: ``data`` at the model's size, if the caller has read it already."""
    config, earlier = start.config, start.resumed or start.pretrained
    record = _saved_record(start.resumed) if start.resumed else None
    if validation is None and record and record.validation_source:
        validation = record.validation_source
        if not (_builtin_name(validation) or os.path.exists(validation)):
            raise InputError(
                f"--resume: the run's validation data, {validation}, are gone. Give their new "
                "place with --validation."
            )
    if earlier:
        options = earlier.domain.options_for(data, options, resuming=bool(start.resumed))
    options = for_training(data, options)
    sequences, held = _load(config, data, validation, options, decoded)
    if earlier:
        sequences = _as_before(sequences, earlier.domain)
        held = held and _as_before(held, earlier.domain)
    corpus = Corpus(data, validation, options, sequences, held)
    if start.resumed:
        _check_same_data(corpus, start.resumed, record)
    return corpus


def fitting_size(native: tuple[int, int], largest: int = _LARGEST_SIDE) -> tuple[int, int]:
    """About the frames' own aspect, in multiples of 8, with no side over ``largest``."""
    scale = min(largest / max(native), 1.0)
    height, width = (8 * max(round(side * scale / 8), 1) for side in native)
    return height, width


def _load(
    config: Config,
    data: Data,
    validation: Data | None,
    options: ReadOptions,
    sequences: Sequences | None,
) -> tuple[Sequences, Sequences | None]:
    """The training and validation sequences, at one size and with frames hidden."""
    most, hide = config.training.sequences, config.episodes.hide
    if most and (name := _builtin_name(data)):  # Generate no more than is used.
        data = builtin(name, "train", most)
        if validation is None:
            validation = builtin(name, "validation", max(most // 5, 1))
    if sequences is None:
        size = config.model.image_size or fitting_size
        sequences = load_data(data, "train", options, size=size).hide(hide)
        if validation is None and (_builtin_name(data) or options.divides):
            validation = data
    held = None
    if validation is not None:
        size = sequences.shape[2], sequences.shape[3]
        held = load_data(validation, "validation", options, size=size)
        held = held.hide(hide).resized(size, sequences.shape[4])
    if most and most < len(sequences):
        logger.info("Using %d of %d sequences (training.sequences).", most, len(sequences))
        sequences = sequences[np.arange(most) * len(sequences) // most]
    return sequences, held


def _as_before(data: Sequences, domain: Domain) -> Sequences:
    """At the model's size and channels and, where they have none, with its inputs if those fit."""
    data = data.resized(domain.shape[:2], domain.shape[2])
    if data.inputs is None and not domain.indexed and len(domain.inputs or ()) == data.shape[1]:
        return data.with_inputs(np.array(domain.inputs), domain.input_unit)
    return data


def _saved_record(run: SavedRun) -> DataRecord | None:
    if "data" not in run.description:
        return None
    try:
        return DataRecord.model_validate(run.description["data"])
    except ValidationError:
        raise InputError(f"{run.path / 'run.json'} is damaged. Restore it from a copy.") from None


def _check_same_data(corpus: Corpus, run: SavedRun, record: DataRecord | None) -> None:
    if record:
        is_same = corpus.record.train == record.train
    else:  # A run from the first release has only the fingerprint, of a few frames.
        is_same = Domain.of(corpus.sequences, run.config).fingerprint == run.domain.fingerprint
    if not is_same:
        raise InputError(
            f"--resume: {run.path} was trained on other data. Give the same DATA and reading flags "
            "as before. To train it on new data, use --from with another --out."
        )
    if record and corpus.record.validation != record.validation:
        raise InputError(
            f"--resume: {run.path} was validated on other data, so its scores could not be "
            "compared. Give the same --validation as before, or none if it had none, or choose "
            "another --out."
        )


def _identity(source: Data, data: Sequences) -> str:
    if name := _builtin_name(source):
        return name
    checksum = zlib.crc32(str(data.shape).encode())
    for values in (data.observed, data.lengths.astype(np.int64), own_inputs(data)[data.observed]):
        checksum = zlib.crc32(values.tobytes(), checksum)
    for index in blocks(data.observed, data.shape[2:]):
        checksum = zlib.crc32(np.ascontiguousarray(data.frames(*index)).data, checksum)
    return f"crc32:{checksum:08x}"


def _builtin_name(data: Data) -> str | None:
    return data if isinstance(data, str) and data in BUILTIN_NAMES else None

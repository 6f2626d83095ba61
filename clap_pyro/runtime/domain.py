"""What a model remembers of its training data, so that users never convert theirs by hand."""

import logging
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from clap_pyro.data import ReadOptions, Sequences
from clap_pyro.data.readers.mpi3d import with_split
from clap_pyro.data.scaling import InputScaling, unshared_clocks
from clap_pyro.data.sequences import FRAMES
from clap_pyro.errors import ClapWarning, InputError, warn
from clap_pyro.runtime.config import Config, Section
from clap_pyro.runtime.reading import ReadRecord

logger = logging.getLogger(__name__)


class Domain(Section):
    shape: tuple[int, int, int]
    scaling: InputScaling
    inputs: list[list[float]] | None
    """The inputs that every training sequence shared, if they did."""
    indexed: bool
    """Whether the inputs were the frame indices, for want of any others."""
    source: str | None
    mpi3d_split: str | None = None
    """The reading option of that name, which has a key of its own in the run's file."""
    fingerprint: int
    from_start: list[int] = Field(default_factory=list)
    """The inputs that are counted from each sequence's own start, as Unix times must be."""
    reading: ReadRecord | None = None
    input_unit: str = ""

    @classmethod
    def of(cls, data: Sequences, config: Config) -> Self:
        given, real = own_inputs(data), within_length(data)
        from_start = unshared_clocks(padded(given, data), config.model.period)
        inputs = given - _starts(data, from_start)
        longest = inputs[data.lengths.argmax()]
        # Subtracting a large start leaves its rounding error behind.
        slack = 2 * np.spacing(np.abs(given[real]).max()) if from_start else 0
        shared = bool(((np.abs(inputs - longest) <= slack).all(-1) | ~real).all())
        scaling = InputScaling.fit(inputs[real], config.model.period, config.episodes.input_jitter)
        return cls(
            shape=(data.shape[2], data.shape[3], data.shape[4]),
            scaling=scaling,
            inputs=longest.tolist() if shared else None,
            indexed=data.inputs is None,
            source=data.source,
            from_start=from_start,
            input_unit=data.input_unit,
            fingerprint=fingerprint(data),
        )

    def read_from(self, data: object, options: ReadOptions) -> Self:
        """This domain, remembering how its data were read."""
        reading = ReadRecord.of(data, options)
        return self.model_copy(update={"reading": reading, "mpi3d_split": options.mpi3d_split})

    def options_for(
        self, data: object, given: ReadOptions | None, resuming: bool = False
    ) -> ReadOptions:
        """``given``, completed by the way in which the training data were read."""
        options = with_split(data, given, self.mpi3d_split, even_parts=resuming)
        if not (reading := self.reading):
            return options
        if self.indexed:  # Its data had no clock that was read, so the laws know only the index.
            reading = reading.model_copy(update={"flags": reading.flags | {"seconds": None}})
        return reading.applied(data, options, resuming)

    def unit_for(self, data: Sequences) -> str:
        """The unit of :meth:`inputs_for`, or nothing if it is not known."""
        return data.input_unit if data.inputs is not None or self.indexed else self.input_unit

    def warn_of_unit(self, data: Sequences) -> None:
        given, trained = self.unit_for(data), FRAMES if self.indexed else self.input_unit
        if data.inputs is None and self.input_unit and not (self.indexed or self.source):
            if len(self.inputs or ()) == data.shape[1]:
                warn(
                    "These frames have no times, so they are given those of the training data, in "
                    f"{trained}. If they were taken at another rate, give --fps or --csv."
                )
        elif given and trained and given != trained:
            warn(
                f"These inputs are in {given}, but the model was trained on inputs in {trained}. "
                "They are not converted, so its own laws may not suit them."
            )

    def inputs_for(self, data: Sequences) -> np.ndarray:
        """``(sequence, frame, input)``, in the user's unit, from the origin that the laws use."""
        count, length = data.shape[:2]
        if data.inputs is not None or self.indexed:
            inputs = self.checked(own_inputs(data))
            return inputs - _starts(data, self.from_start) if self.from_start else inputs
        if self.inputs is not None and len(self.inputs) == length:
            return np.broadcast_to(self.inputs, (count, *np.shape(self.inputs)))
        trained = f"{len(self.inputs)} frames" if self.inputs else "inputs that differed"
        raise InputError(
            f"These sequences of {length} frames have no inputs, and the model was trained on "
            f"{trained}, so they cannot be guessed. Add `inputs` to the file, or a CSV of them."
        )

    def inputs_at(self, at: ArrayLike, data: Sequences) -> np.ndarray:
        """Inputs that a user asks for, with a row for each sequence of ``data``.

        Where sequences count from their own starts, these may be on the data's clock or counted
        from the start already: the reading that is nearer to the trained range holds.
        """
        inputs = self.shaped(at)
        if len(inputs) not in (1, len(data)):
            raise InputError(
                f"`at` is for {len(inputs)} sequences, and the data have {len(data)}. Give one "
                "row of inputs for each, or a single one for all."
            )
        if self.from_start:
            counted = inputs - _starts(data, self.from_start)
            beyond = [np.abs(self.scaling.features(x)).clip(1).max() for x in (counted, inputs)]
            if beyond[0] <= beyond[1]:
                return counted
            logger.info("Counting --at from each sequence's own start.")
        return np.broadcast_to(inputs, (len(data), *inputs.shape[1:]))

    def shaped(self, inputs: ArrayLike) -> np.ndarray:
        """``(N,)``, ``(N, X)`` or ``(S, N, X)`` as ``(S or 1, N, X)``."""
        values = np.atleast_1d(np.asarray(inputs, float))
        if not (values.ndim <= 3 and values.size and np.isfinite(values).all()):
            raise InputError("`inputs` must be finite numbers, shaped (N,), (N, X) or (S, N, X).")
        values = self.checked(values[:, None] if values.ndim == 1 else values)
        return values.reshape(-1, *values.shape[-2:])

    def checked(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.shape[-1] != len(self.scaling.low):
            raise InputError(
                f"Each frame has {inputs.shape[-1]} input(s), but the model was trained on "
                f"{len(self.scaling.low)}. Give `inputs` in the form that training had."
            )
        return inputs

    def warn_outside(self, inputs: np.ndarray, too_sure: Sequence[str] = ()) -> None:
        """:param too_sure: the laws in use whose intervals need not widen away from the data."""
        if not self.scaling.covers(inputs):
            ends = zip(self.scaling.low, self.scaling.high, strict=True)
            ranges = ", ".join(f"{low:g} to {high:g}" for low, high in ends)
            ranges += " from each sequence's start" if self.from_start else ""
            caution = (
                f" The intervals of {', '.join(too_sure)} need not widen there, so draws may look "
                "too sure; those of --law auto and gp do."
            )
            warnings.warn(
                f"Some inputs lie outside the trained range ({ranges}), where the laws are "
                f"extrapolated and may be poor.{caution if too_sure else ''}",
                ClapWarning,
                stacklevel=4,
            )


@contextmanager
def beyond_the_range() -> Iterator[None]:
    """For work that leaves the trained range on purpose, and so needs no warning of it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some inputs lie outside", ClapWarning)
        yield


def own_inputs(data: Sequences) -> np.ndarray:
    """The data's inputs, or else the frame indices: ``(sequence, frame, input)``."""
    count, length = data.shape[:2]
    inputs = np.arange(float(length))[:, None] if data.inputs is None else data.inputs
    return np.broadcast_to(inputs, (count, length, inputs.shape[-1]))


def within_length(data: Sequences) -> np.ndarray:
    """``(sequence, frame)``: true at observed and missing frames, false in the padding."""
    return np.arange(data.shape[1]) < data.lengths[:, None]


def padded(inputs: np.ndarray, data: Sequences) -> np.ndarray:
    """``(sequence, frame, input)``, with NaN past each sequence's end."""
    return np.where(within_length(data)[..., None], inputs, np.nan)


def _starts(data: Sequences, columns: Sequence[int]) -> np.ndarray:
    """``(sequence, 1, input)``: zero except in ``columns``. Subtract it before any float32."""
    low = np.nanmin(padded(own_inputs(data), data), 1, keepdims=True)
    return np.where(np.isin(range(low.shape[-1]), columns), low, 0)


def fingerprint(data: Sequences) -> int:
    """Enough to notice that a run is being resumed on other data."""
    rows = np.linspace(0, len(data) - 1, 16).astype(int)
    frames = data.frames(rows, data.observed[rows].argmax(1))
    checksum = zlib.crc32(np.packbits(data.observed).tobytes())
    return zlib.crc32(own_inputs(data)[rows].tobytes(), zlib.crc32(frames.tobytes(), checksum))

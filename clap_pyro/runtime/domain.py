"""What a model remembers of its training data, so that users never convert theirs by hand."""

import warnings
import zlib
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.data import Sequences
from clap_pyro.data.scaling import InputScaling
from clap_pyro.errors import ClapWarning, InputError
from clap_pyro.runtime.config import Config, Section


class Domain(Section):
    shape: tuple[int, int, int]
    scaling: InputScaling
    inputs: list[list[float]] | None
    """The inputs that every training sequence shared, if they did."""
    indexed: bool
    """Whether the inputs were the frame indices, for want of any others."""
    source: str | None
    mpi3d_split: str | None = None
    fingerprint: int

    @classmethod
    def of(cls, data: Sequences, config: Config, mpi3d_split: str | None = None) -> Self:
        inputs = own_inputs(data)
        real = within_length(data)
        longest = inputs[data.lengths.argmax()]
        shared = bool(((inputs == longest).all(-1) | ~real).all())
        scaling = InputScaling.fit(inputs[real], config.model.period, config.episodes.input_jitter)
        return cls(
            shape=(data.shape[2], data.shape[3], data.shape[4]),
            scaling=scaling,
            inputs=longest.tolist() if shared else None,
            indexed=data.inputs is None,
            source=data.source,
            mpi3d_split=mpi3d_split,
            fingerprint=_fingerprint(data),
        )

    def inputs_for(self, data: Sequences) -> np.ndarray:
        """``(sequence, frame, input)``, in the user's unit."""
        count, length = data.shape[:2]
        if data.inputs is not None or self.indexed:
            return self.checked(own_inputs(data))
        if self.inputs is not None and len(self.inputs) == length:
            return np.broadcast_to(self.inputs, (count, *np.shape(self.inputs)))
        trained = f"{len(self.inputs)} frames" if self.inputs else "inputs that differed"
        raise InputError(
            f"These sequences of {length} frames have no inputs, and the model was trained on "
            f"{trained}, so they cannot be guessed. Add `inputs` to the file, or a CSV of them."
        )

    def inputs_at(self, at: ArrayLike, data: Sequences) -> np.ndarray:
        """Inputs that a user asks for, with a row for each sequence of ``data``."""
        inputs = self.shaped(at)
        if len(inputs) not in (1, len(data)):
            raise InputError(
                f"`at` is for {len(inputs)} sequences, and the data have {len(data)}. Give one "
                "row of inputs for each, or a single one for all."
            )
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

    def warn_outside(self, inputs: np.ndarray) -> None:
        if not self.scaling.covers(inputs):
            ends = zip(self.scaling.low, self.scaling.high, strict=True)
            ranges = ", ".join(f"{low:g} to {high:g}" for low, high in ends)
            warnings.warn(
                f"Some inputs lie outside the trained range ({ranges}), where the laws are "
                "extrapolated and may be poor.",
                ClapWarning,
                stacklevel=4,
            )


def own_inputs(data: Sequences) -> np.ndarray:
    """The data's inputs, or else the frame indices: ``(sequence, frame, input)``."""
    count, length = data.shape[:2]
    inputs = np.arange(float(length))[:, None] if data.inputs is None else data.inputs
    return np.broadcast_to(inputs, (count, length, inputs.shape[-1]))


def within_length(data: Sequences) -> np.ndarray:
    """``(sequence, frame)``: true at observed and missing frames, false in the padding."""
    return np.arange(data.shape[1]) < data.lengths[:, None]


def _fingerprint(data: Sequences) -> int:
    """Enough to notice that a run is being resumed on other data."""
    rows = np.linspace(0, len(data) - 1, 16).astype(int)
    frames = data.frames(rows, data.observed[rows].argmax(1))
    checksum = zlib.crc32(np.packbits(data.observed).tobytes())
    return zlib.crc32(own_inputs(data)[rows].tobytes(), zlib.crc32(frames.tobytes(), checksum))

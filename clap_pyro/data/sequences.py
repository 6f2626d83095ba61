"""The container for image sequences."""

import copy
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.data import pixels, stores, validation
from clap_pyro.data.notebook import contact_sheet, frame_cell
from clap_pyro.data.writing import write_sequence_file
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike

logger = logging.getLogger(__name__)

FRAMES = "frames"
"""The unit of the frame index."""
_SHOWN_SEQUENCES, _SHOWN_FRAMES = 4, 12


class Sequences:
    """S sequences of N frames each, in memory or fetched on demand.

    :param images: (S, N, H, W, C) with C of 1 or 3: an array or a :class:`FrameStore`. Other
        types than uint8 are converted.
    :param inputs: each frame's function input: (N,), (S, N), (N, X) or (S, N, X). Kept as
        float64 (N, X) or (S, N, X).
    :param observed: (S, N), false where a frame is missing. Such a frame's pixels are ignored.
    :param factors: (S, N, K) ground truth, for scoring only.
    :param factor_names: K names, or none.
    :param source: the name of the built-in generator that made the data.
    :param lengths: (S,). Frames from ``lengths[s]`` on are padding, not missing frames.
    :param input_unit: such as "s" or "min", for tables and charts to name. Without inputs it is
        "frames".
    """

    def __init__(
        self,
        images: Any,
        inputs: ArrayLike | None = None,
        observed: ArrayLike | None = None,
        factors: ArrayLike | None = None,
        factor_names: Sequence[str] = (),
        source: str | None = None,
        lengths: ArrayLike | None = None,
        input_unit: str = "",
    ) -> None:
        images = validation.as_images(images)
        grid = images.shape[:2]
        self.lengths = validation.as_lengths(lengths, grid)
        self.observed = validation.as_observed(observed, self.lengths, grid)
        self.inputs = validation.as_inputs(inputs, grid)
        if self.inputs is not None:
            self.inputs, self.lengths = validation.without_nan(
                self.inputs, self.lengths, self.observed
            )
        self.input_unit = FRAMES if inputs is None else input_unit
        self.native_sizes = np.tile(images.shape[2:4], (grid[0], 1))
        """(S, 2): each sequence's height and width before any resizing."""
        self.finer: stores.Images | None = None
        """The frames before they were reduced, or nearer to that, for following small things."""
        self.factor_names = tuple(str(name) for name in factor_names)
        self.factors = validation.as_factors(factors, self.factor_names, grid)
        self.source = source
        self.images = validation.as_uint8(images, self.observed)

    @property
    def shape(self) -> tuple[int, ...]:
        """(S, N, H, W, C)."""
        return self.images.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Sequences(shape={self.shape}, source={self.source!r})"

    def _repr_html_(self) -> str:
        rows = range(min(len(self), _SHOWN_SEQUENCES))
        return contact_sheet(repr(self), map(self._shown_frames, rows))

    def _shown_frames(self, row: int) -> Iterator[str]:
        """Evenly spaced frames of one sequence, each over its input."""
        frames = np.linspace(0, max(self.lengths[row] - 1, 0), _SHOWN_FRAMES).round()
        inputs = self.inputs if self.inputs is None or self.inputs.ndim == 2 else self.inputs[row]
        for frame in np.unique(frames).astype(int):
            label = frame if inputs is None else ", ".join(f"{x:.4g}" for x in inputs[frame])
            image = self.frames([row], [frame])[0] if self.observed[row, frame] else None
            yield frame_cell(image, frame, label)

    def __getitem__(self, index: Any) -> "Sequences":
        """The chosen sequences, sharing these frames. An integer gives a set of one."""
        if isinstance(index, int | np.integer):
            start = range(len(self))[index]
            index = slice(start, start + 1)
        rows = np.arange(len(self))[index if isinstance(index, slice) else _indices(index)]
        if isinstance(index, slice) and isinstance(self.images, np.ndarray):
            images: stores.Images = self.images[index]
        else:
            index = rows
            images = stores.Subset(self.images, index)
        inputs = self.inputs
        return self._with(
            images=images,
            finer=None if self.finer is None else stores.Subset(self.finer, rows),
            inputs=inputs if inputs is None or inputs.ndim == 2 else inputs[index],
            observed=self.observed[index],
            factors=None if self.factors is None else self.factors[index],
            lengths=self.lengths[index],
            native_sizes=self.native_sizes[index],
        )

    def frames(self, sequence_idx: ArrayLike, frame_idx: ArrayLike) -> np.ndarray:
        """The (n, H, W, C) uint8 frames at n pairs of indices; zeros where unobserved."""
        sequence_idx, frame_idx = np.broadcast_arrays(_indices(sequence_idx), _indices(frame_idx))
        seen = self.observed[sequence_idx, frame_idx]
        sequence_idx, frame_idx = sequence_idx % len(self), frame_idx % self.shape[1]
        if seen.all():
            return stores.gather(self.images, sequence_idx, frame_idx)
        frames = np.zeros((len(seen), *self.shape[2:]), np.uint8)
        frames[seen] = stores.gather(self.images, sequence_idx[seen], frame_idx[seen])
        return frames

    def to_array(self) -> np.ndarray:
        """A new (S, N, H, W, C) uint8 array of all frames; zeros where unobserved."""
        return stores.materialise(self.images, self.observed)

    def hide(self, frame_indices: Iterable[int]) -> "Sequences":
        """A copy in which these frames of every sequence are unobserved."""
        hidden, length = list(frame_indices), self.shape[1]
        for index in hidden:
            if not 0 <= index < length:
                raise InputError(
                    f"--hide: there is no frame {index}. Give indices from 0 to {length - 1}."
                )
        observed = self.observed.copy()
        observed[:, hidden] = False
        empty = np.flatnonzero(~observed.any(axis=1))
        if empty.size:
            raise InputError(
                f"--hide leaves sequence {empty[0]} with no observed frame. Hide fewer frames."
            )
        return self._with(observed=observed)

    def with_inputs(self, inputs: ArrayLike, unit: str = "") -> "Sequences":
        """A copy with these inputs, which are kept once if all sequences share them."""
        values = validation.as_inputs(inputs, self.shape[:2])
        assert values is not None
        if values.ndim == 3:
            longest = values[self.lengths.argmax()]
            values = longest if ((values == longest) | np.isnan(values)).all() else values
        values, lengths = validation.without_nan(values, self.lengths, self.observed)
        return self._with(inputs=values, lengths=lengths, input_unit=unit)

    def resized(self, size: Sequence[int], channels: int | None = None) -> "Sequences":
        """These sequences area-averaged to ``size`` (H, W), with 1 or 3 ``channels`` if given."""
        size = validation.as_size(size)
        if channels not in (None, 1, 3):
            raise InputError(f"Frames have 1 channel or 3, not {channels}.")
        frame_shape = (*size, channels or self.shape[4])
        if frame_shape == self.shape[2:]:
            return self
        log_resizing(self.shape[2:], frame_shape)
        convert = partial(pixels.resize, size=size, channels=channels)
        images: stores.Images = stores.Converted(self.images, convert, frame_shape)
        held = self.images.images if isinstance(self.images, stores.Subset) else self.images
        if isinstance(held, np.ndarray) and not isinstance(held, np.memmap):
            images = stores.materialise(images, self.observed)
        finer, fine = self.finer, pixels.measuring_size(self.shape[2:4], self.shape[1])
        if finer is None and fine[0] > size[0] and fine[1] > size[1]:
            convert = partial(pixels.resize, size=fine)
            finer = stores.Converted(self.images, convert, (*fine, self.shape[4]))
        return self._with(images=images, finer=finer)

    def save(self, path: PathLike) -> None:
        """Write a sequence file: ``.npz``, ``.h5`` or ``.hdf5``."""
        fields = {
            "inputs": self.inputs,
            "input_unit": self.input_unit if self.inputs is not None and self.input_unit else None,
            "observed": self.observed,
            "lengths": self.lengths if (self.lengths < self.shape[1]).any() else None,
            "factors": self.factors,
            "factor_names": self.factor_names or None,
            "source": self.source,
        }
        write_sequence_file(path, self.shape, self.frames, fields)

    def _with(self, **changes: Any) -> "Sequences":
        other = copy.copy(self)
        vars(other).update(changes)
        return other


def log_resizing(old: tuple[int, ...], new: tuple[int, ...]) -> None:
    """Tell the user how frames of shape ``old`` (H, W, C) became ``new``."""
    if old[:2] != new[:2]:
        stretch = "" if old[0] * new[1] == old[1] * new[0] else ", which changes their aspect"
        logger.info("Resizing frames from %d × %d to %d × %d%s.", *old[:2], *new[:2], stretch)
    if old[2:] != new[2:]:
        logger.info("Converting frames to %s.", "grey" if new[2] == 1 else "RGB")


def _indices(values: Any) -> np.ndarray:
    array = np.atleast_1d(np.asarray(values))
    return array if array.size else array.astype(np.intp)

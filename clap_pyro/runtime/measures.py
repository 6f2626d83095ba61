"""Measuring whole sequences for an encoder that follows things, each once and only if asked for."""

from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data import Sequences, pixels, stores
from clap_pyro.data.scaling import starts_with_time
from clap_pyro.nets.base import MeasuringEncoder
from clap_pyro.vision.frames import Clip, as_float

_AT_ONCE = 32
_KEPT_BYTES = 1 << 29
_SAMPLED_FRAMES, _SAMPLED_PIXELS = 6400, 1.2e8


def clip_of(
    data: Sequences, row: int, size: tuple[int, int] | None, shown: np.ndarray | None = None
) -> Clip:
    """A sequence's observed or ``shown`` frames, at this size if the data are that fine."""
    frames = np.flatnonzero(data.observed[row] if shown is None else shown)
    times: np.ndarray | None = frames
    if data.inputs is not None:
        inputs = data.inputs if data.inputs.ndim == 2 else data.inputs[row]
        is_timed = inputs.shape[1] == 1 or starts_with_time(inputs[data.observed[row]])
        times = inputs[frames, 0] if is_timed else None
    if size is None or data.finer is None or size == data.shape[2:4]:
        return Clip(lambda n: data.frames([row], [n])[0], frames, times)
    return Clip(partial(_finer_frame, data.finer, row, size, data.shape[4]), frames, times)


def sample_clips(data: Sequences, size: tuple[int, int] | None) -> list[Clip]:
    """As many sequences as can be measured in seconds. Any first few are a fair sample too."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.observed.any(1)))
    frames = min(_SAMPLED_PIXELS / np.prod(size or data.shape[2:4]), _SAMPLED_FRAMES)
    count = max(int(frames / data.observed.sum(1).max()), 1)
    return [clip_of(data, row, size) for row in rows[:count]]


def calibrate(network: ConditionalModel, frames: Tensor, data: Sequences) -> None:
    """On these frames or, for an encoder that reads whole sequences, on some of the data."""
    if encoder := network.measuring_encoder:
        network.mean_image.copy_(as_float(frames).mean(0))
        encoder.calibrate_on(sample_clips(data, encoder.size))
    else:
        network.calibrate(frames)


class Measures:
    """:param shown: the ``(sequence, frame)`` that the encoder may see."""

    def __init__(self, encoder: MeasuringEncoder, data: Sequences, shown: np.ndarray) -> None:
        self.encoder, self.data, self.shown = encoder, data, shown
        self._rows: dict[int, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, rows: np.ndarray, frames: np.ndarray) -> Tensor:
        """A row of measures for each pair of indices."""
        if not len(rows):
            return self(*np.zeros((2, 1), int))[:0]
        self._measure(rows)
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        runs = torch.from_numpy(frames).split(np.diff(starts, append=len(rows)).tolist())
        parts = zip(rows[starts].tolist(), runs, strict=True)
        return torch.cat([self._rows[row][0][at] for row, at in parts])

    def backgrounds(self, rows: np.ndarray) -> Tensor | None:
        """``(row, height, width, channel)``, if each sequence has its own."""
        if not self.encoder.has_backgrounds:
            return None
        self._measure(rows)
        return torch.stack([self._rows[row][1] for row in rows.tolist()])  # type: ignore[misc]

    def _measure(self, rows: np.ndarray) -> None:
        some = next(iter(self._rows.values()), ())
        if len(self._rows) * sum(part.nbytes for part in some if part is not None) > _KEPT_BYTES:
            self._rows = {row: self._rows[row] for row in rows.tolist() if row in self._rows}
        new = sorted(set(rows.tolist()) - self._rows.keys())
        for start in range(0, len(new), _AT_ONCE):
            part = new[start : start + _AT_ONCE]
            # A sequence with nothing to show is one black frame, which no caller reads.
            shown = [
                self.shown[row] | (np.arange(self.shown.shape[1]) < ~self.shown[row].any())
                for row in part
            ]
            clips = [
                clip_of(self.data, row, self.encoder.size, own)
                for row, own in zip(part, shown, strict=True)
            ]
            found = self.encoder.measure(clips)
            for k, (row, clip, own) in enumerate(zip(part, clips, found.measures, strict=True)):
                table = own.new_zeros(self.shown.shape[1], own.shape[1])
                table[torch.from_numpy(clip.indices)] = own
                self._rows[row] = table, None if found.backgrounds is None else found.backgrounds[k]


def _finer_frame(
    images: stores.Images, row: int, size: tuple[int, int], channels: int, n: int
) -> np.ndarray:
    frame = stores.gather(images, np.array([row]), np.array([n]))[0]
    if frame.shape[:2] != size:
        frame = np.atleast_3d(cv2.resize(frame, size[::-1], interpolation=cv2.INTER_AREA))
    return pixels.resize(frame[None], size, channels)[0]

"""Sequences from pictures and videos, each frame reduced as soon as it is decoded."""

import math
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

import numpy as np

from clap_pyro.data import pixels, stores
from clap_pyro.data.readers import pictures, tiff, video
from clap_pyro.data.readers.account import Account, Found
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.readers.pictures import Clip, open_picture
from clap_pyro.data.sequences import Sequences, log_resizing
from clap_pyro.errors import InputError

SUFFIXES = pictures.SUFFIXES | video.SUFFIXES


def open_clips(path: Path, options: ReadOptions) -> list[Clip]:
    if path.suffix.lower() in video.SUFFIXES:
        return [video.open_video(path, options)]
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    return tiff.open_tiff(path, options.layout) if is_tiff else [open_picture(path, options)]


def read_clips(rows: Sequence[dict[int, Clip]], options: ReadOptions, size: SizeRule) -> Found:
    """A sequence from each row, which gives its clips by the index of their first frame."""
    firsts = [next(iter(row.values())) for row in rows]
    natives = [_first_frame(clip).shape[:2] for clip in firsts]
    spool = _Spool(wanted_size(size, mode(natives) if firsts[0].is_still else natives[0]))
    for native in dict.fromkeys(natives):
        log_resizing(native, spool.size)
    # One black and white for all deep pictures, so that they stay comparable.
    deep_range = options.pixel_range
    if deep := [clip for row in rows for clip in row.values() if clip.is_deep]:
        scanned = (frame[..., :3] for clip in deep for _, frame in clip.frames())
        deep_range = pixels.find_range(_first_frame(deep[0]).dtype, scanned, deep_range)
    seconds = []
    for sequence, row in enumerate(rows):
        for start, clip in row.items():
            ends = (deep_range if clip.is_deep else options.pixel_range) or (0, 255)
            for index, (second, frame) in enumerate(clip.frames(), start):
                pixels.check_limits(index + 1, 1, 1)
                if frame.shape[:2] != natives[sequence]:
                    raise InputError(
                        f"{clip.path} has a frame of {frame.shape[:2]}, but its sequence began "
                        f"with {natives[sequence]} in {firsts[sequence].path}. Use one size."
                    )
                spool.add(sequence, index, pixels.standardise(frame[None], ends, spool.size)[0])
                seconds.append(second)

    observed = np.zeros(spool.shape[:2], bool)
    observed[tuple(np.transpose(list(spool.places)))] = True
    lengths = observed.shape[1] - observed[:, ::-1].argmax(axis=1)
    inputs = None
    if options.seconds and None not in seconds:
        inputs = np.full((*observed.shape, 1), np.nan)
        inputs[observed, 0] = seconds
        inputs.sort(axis=1)  # an AVI file stamps its frames in the order of decoding
        inputs = inputs[0] if len(rows) == 1 else inputs
    stays = options.streams(math.prod(spool.shape))
    images = spool if stays else stores.materialise(spool, observed)
    data = Sequences(images, inputs, observed, lengths=lengths)
    return data, Account("as in the file", "its timestamps, in seconds")


def _first_frame(clip: Clip) -> np.ndarray:
    for _, frame in clip.frames():
        return frame
    raise InputError(f"{clip.path.name} has no frame from --start to --end. Widen them.")


class _Spool(stores.FrameStore):
    """Frames as they arrive, in a temporary file once they are many."""

    def __init__(self, size: pixels.Size) -> None:
        self.size, self.shape = size, (0, 0, *size, 1)
        self.places: dict[tuple[int, int], tuple[int, int]] = {}  # offset and bytes
        self.file = tempfile.SpooledTemporaryFile(1 << 27)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, sequence: int, index: int, frame: np.ndarray) -> None:
        frame = pixels.fewest_channels(frame)
        self.places[sequence, index] = self.file.tell(), self.file.write(frame.tobytes())
        self.shape = tuple(map(max, self.shape, (sequence + 1, index + 1, *frame.shape)))

    def frames(self, sequence_idx: np.ndarray, frame_idx: np.ndarray) -> np.ndarray:
        frames = np.zeros((len(sequence_idx), *self.shape[2:]), np.uint8)
        for frame, *place in zip(frames, sequence_idx.tolist(), frame_idx.tolist(), strict=True):
            offset, length = self.places.get((place[0], place[1]), (0, 0))
            if length:
                self.file.seek(offset)
                frame[...] = np.frombuffer(self.file.read(length), np.uint8).reshape(*self.size, -1)
        return frames

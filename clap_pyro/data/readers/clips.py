"""Files that hold one sequence: GIFs, many-paged TIFFs and videos."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers import pictures, video
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.sequences import Sequences, log_resizing
from clap_pyro.errors import InputError

SUFFIXES = pictures.SUFFIXES | video.SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def read_clips(paths: Sequence[Path], options: ReadOptions, size: SizeRule) -> Sequences:
    """One sequence from each file, all at the size chosen for the first."""
    clips = [
        video.Video(path, options) if is_video(path) else pictures.Picture(path) for path in paths
    ]
    size = wanted_size(size, clips[0].size)
    for native in dict.fromkeys(clip.size for clip in clips):
        log_resizing(native, size)
    stills = [clip for clip in clips if isinstance(clip, pictures.Picture)]
    deep_range = pictures.find_range(stills, options.pixel_range)
    start, end = options.stretch
    times, sequences = [], []
    for clip in clips:
        frames = standard_frames(clip, size, options.pixel_range, deep_range)
        kept = [(second, frame) for second, frame in frames if start <= second < end]
        if not kept:
            raise InputError(f"{clip.path.name} has no frame from --start to --end. Widen them.")
        times.append(sorted(second for second, _ in kept))
        sequences.append([frame for _, frame in kept])
    data = pad_together(sequences)
    if not options.seconds:
        return data
    inputs = np.array([row + [np.nan] * (data.shape[1] - len(row)) for row in times])[..., None]
    return Sequences(data.images, inputs[0] if len(data) == 1 else inputs, lengths=data.lengths)


def standard_frames(
    clip: pictures.Picture | video.Video,
    size: pixels.Size,
    given_range: pixels.PixelRange | None,
    deep_range: pixels.PixelRange | None,
) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame as uint8 (H, W, 1 or 3) of ``size``; grey wherever its channels are equal."""
    for second, raw in clip.frames():
        pixel_range = (given_range if raw.dtype == np.uint8 else deep_range) or (0, 255)
        yield second, pixels.fewest_channels(pixels.standardise(raw[None], pixel_range, size)[0])


def pad_together(sequences: Sequence[Sequence[np.ndarray]]) -> Sequences:
    """Sequences of any lengths, from uint8 frames of one size, grey or RGB."""
    lengths = [len(frames) for frames in sequences]
    channels = max(frame.shape[2] for frames in sequences for frame in frames)
    size = sequences[0][0].shape[:2]
    images = np.zeros((len(lengths), max(lengths), *size, channels), np.uint8)
    for row, frames in zip(images, sequences, strict=True):
        for index, frame in enumerate(frames):
            row[index] = frame
    return Sequences(images, lengths=lengths)

"""Sequences from pictures and videos, each frame reduced as soon as it is decoded."""

import math
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np

from clap_pyro.data import pixels, stores
from clap_pyro.data.readers import pictures, tiff, video
from clap_pyro.data.readers.account import Account, Found
from clap_pyro.data.readers.failures import FileError, damaged, naming
from clap_pyro.data.readers.options import AlsoFiner, ReadOptions, SizeRule, wanted_size
from clap_pyro.data.readers.pictures import Clip, open_picture
from clap_pyro.data.sequences import Sequences, log_resizing
from clap_pyro.errors import InputError, warn

_SUFFIXES = pictures.SUFFIXES | video.SUFFIXES | {".apng"}
_COPIES = (".lrv", ".lrf", ".bak", ".part", ".crdownload", ".tmp")  # cameras' previews, and scraps
_DOUBTFUL_SPEED = 0.45  # Dim light alone can halve a camera's rate.
_TRIED = 3  # files of an unknown suffix, before the rest of them are passed over


def open_clips(path: Path, options: ReadOptions) -> list[Clip]:
    """By the file's content, whatever its suffix."""
    if tiff.is_tiff(path):
        return tiff.open_tiff(path, options.layout)
    is_named_so = path.suffix.lower() in pictures.SUFFIXES
    if pictures.is_picture(path):
        clip = open_picture(path, options)
        # Motion JPEG is a row of pictures, and starts as one of them does.
        if is_named_so or not clip.is_still or not video.is_video(path):
            return [clip]
    elif is_named_so and not video.is_video(path):
        with naming(path):
            raise damaged("it does not start as a picture does")
    return [video.open_video(path, options)]


def media_among(files: Sequence[Path]) -> list[Path]:
    """The pictures, and the videos under any suffix."""
    others = defaultdict(list)
    for file in files:
        if file.suffix.lower() not in (*_SUFFIXES, *_COPIES) and file.is_file():
            others[file.suffix.lower()].append(file)
    promising = [group for group in others.values() if any(map(video.is_video, group[:_TRIED]))]
    videos = {file for group in promising for file in group if video.is_video(file)}
    return [file for file in files if file.suffix.lower() in _SUFFIXES or file in videos]


def read_clips(rows: Sequence[dict[int, Clip]], options: ReadOptions, size: SizeRule) -> Found:
    """A sequence from each row, which gives its clips by the index of their first frame."""
    firsts = [next(iter(row.values())) for row in rows]
    usual = mode(_first_frame(clip).shape[:2] for clip in firsts) if firsts[0].is_still else None
    deep_range = _deep_range([clip for row in rows for clip in row.values()], options)
    account = Account("as in the file", _source_of_times(firsts, bool(options.seconds)))
    spool, seconds, wanted = _Spool(), [], (0, 0)
    finer, fine = _Spool(), (0, 0)
    for sequence, row in enumerate(rows):
        for start, clip in row.items():
            ends = (deep_range if clip.is_deep else options.pixel_range) or (0, 255)
            stretch = _Stretch(clip, options)
            for index, (second, frame) in enumerate(stretch, start):
                pixels.check_limits(index + 1, 1, 1)
                if not account.sizes:
                    wanted = wanted_size(size, usual or frame.shape[:2])
                    if isinstance(size, AlsoFiner):
                        fine = pixels.measuring_size(frame.shape[:2], size.frames)
                if len(account.sizes) == sequence:
                    account.sizes.append(frame.shape[:2])
                if frame.shape[:2] != account.sizes[sequence]:
                    raise InputError(
                        f"{clip.path} has a frame of {frame.shape[:2]}, but its sequence began "
                        f"with {account.sizes[sequence]} in {firsts[sequence].path}. Use one size."
                    )
                spool.add(sequence, index, pixels.standardise(frame[None], ends, wanted)[0])
                if fine[0] > wanted[0] and fine[1] > wanted[1]:
                    finer.add(sequence, index, pixels.standardise(frame[None], ends, fine)[0])
                seconds.append(second)
        if options.is_trimmed and not clip.is_still:
            account.stretches.append((stretch.skipped, stretch.counted))
    for native in dict.fromkeys(account.sizes):
        log_resizing(native, wanted)

    observed = np.zeros(spool.shape[:2], bool)
    observed[tuple(np.transpose(list(spool.places)))] = True
    lengths = observed.shape[1] - observed[:, ::-1].argmax(axis=1)
    inputs = None
    if options.seconds and None not in seconds:
        inputs = np.full((*observed.shape, 1), np.nan)
        inputs[observed, 0] = seconds
        inputs = inputs[0] if len(rows) == 1 else inputs
    elif options.seconds and any(seconds):
        untimed = firsts[np.nonzero(observed)[0][seconds.index(None)]].path
        warn(f"{untimed} keeps no time, so the other files' timestamps are not used either.")
    stays = options.streams(math.prod(spool.shape))
    images = spool if stays else stores.materialise(spool, observed)
    sequences = Sequences(images, inputs, observed, lengths=lengths, input_unit="s")
    sequences.finer = finer if finer.places else None
    return sequences, account


@dataclass
class _Stretch:
    """A clip's frames from --start to --end, each with its true second if the file keeps time."""

    clip: Clip
    options: ReadOptions
    skipped: int = 0
    counted: int = 0

    def __iter__(self) -> Iterator[tuple[float | None, np.ndarray]]:
        clip, options = self.clip, self.options
        start, end = (0, math.inf) if clip.is_still else options.stretch
        is_empty, shown = True, 0.0
        for self.counted, (second, frame) in enumerate(clip.frames(), 1):
            if second is None and options.is_trimmed and not (options.fps or clip.is_still):
                raise FileError(f"{clip.path} keeps no time for --start or --end. Give --fps.")
            shown = (self.counted - 1) / (options.fps or 1) if second is None else second
            shown = round(shown, 12)
            if shown < start:
                self.skipped += 1
            elif shown < end:
                is_empty = False
                yield second and round(second * clip.speed, 12), np.asarray(frame)
            elif options.csv is False:  # A table may need the count of all frames.
                break
        if is_empty:
            last = f" Its last is at {shown:g} s." if 0 < shown < start else ""
            raise FileError(f"{clip.path} has no frame from --start to --end.{last} Widen them.")


def _source_of_times(clips: Sequence[Clip], uses_clock: bool) -> str:
    if speeds := sorted({clip.speed for clip in clips} - {1}):
        if uses_clock and any(_DOUBTFUL_SPEED < speed < 1 for speed in speeds):
            warn(
                "The camera's tag says that this is slow motion, at about half speed, so it is "
                "timed as such. If it plays at its true speed, give its rate with --fps."
            )
        factors = " or ".join(f"{speed:.4g}" for speed in speeds)
        return f"its timestamps, × {factors} where a camera's tag says slow motion or time lapse"
    return "its timestamps"


def _deep_range(clips: Sequence[Clip], options: ReadOptions) -> pixels.PixelRange | None:
    """One black and white for all deep pictures, so that they stay comparable."""
    if not (deep := [clip for clip in clips if clip.is_deep]):
        return None
    if any(
        clip.depth < 16 for clip in deep
    ):  # A camera may fill part of 16 bits, but not of fewer.
        return options.pixel_range or (0, 65535)
    scanned = (frame[..., :3] for clip in deep for _, frame in _Stretch(clip, options))
    return pixels.find_range(_first_frame(deep[0]).dtype, scanned, options.pixel_range)


def _first_frame(clip: Clip) -> np.ndarray:
    return np.asarray(next(clip.frames())[1])


class _Spool(stores.FrameStore):
    """Frames as they arrive, in a temporary file once they are many."""

    def __init__(self) -> None:
        self.shape = (0, 0, 0, 0, 1)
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
                frame[...] = np.frombuffer(self.file.read(length), np.uint8).reshape(
                    *frame.shape[:2], -1
                )
        return frames

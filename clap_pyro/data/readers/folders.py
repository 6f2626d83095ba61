"""Sequences from a folder of numbered pictures, or of GIFs and videos."""

import logging
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers import pictures
from clap_pyro.data.readers.catalogue import Catalogue, SequenceName, natural_key, split_number
from clap_pyro.data.readers.clips import SUFFIXES, is_video, read_clips, standard_frames
from clap_pyro.data.readers.failures import FileError
from clap_pyro.data.readers.options import ReadOptions, SizeRule, wanted_size
from clap_pyro.data.readers.pictures import Picture
from clap_pyro.data.sequences import Sequences, log_resizing
from clap_pyro.errors import ClapWarning, InputError

logger = logging.getLogger(__name__)

_Numbered = dict[int, Picture]


def list_files(root: Path) -> list[Path]:
    """Every file under ``root`` but the hidden ones, in natural order."""

    def refuse(error: OSError) -> None:
        raise FileError(f"{error.filename}: {error.strerror}. Check the folder's permissions.")

    found: list[Path] = []
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX"))
            and not here.is_relative_to((here / name).resolve())  # a link back up
        ]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found, key=lambda path: (natural_key(str(path)), path))


def read_folder(
    root: Path, files: Sequence[Path], options: ReadOptions, size: SizeRule
) -> tuple[Sequences, Catalogue]:
    media = [path for path in files if path.suffix.lower() in SUFFIXES]
    numbered = [Picture(p) for p in media if not is_video(p) and split_number(p.stem)]
    stills = [picture for picture in numbered if picture.length == 1]
    if stills:
        _log_ignored(media, [picture.path for picture in stills])
        return _read_stills(_group(root, stills), options, size)
    clips = [path for path in media if is_video(path) or Picture(path).length > 1]
    if not clips:
        raise InputError(
            "the folder holds no numbered images. Name the frames like frame0.png, frame1.png "
            "(PNG, JPEG, PGM or TIFF), or give the path of a data file."
        )
    _log_ignored(media, clips)
    names = (SequenceName(p.parent.relative_to(root), p.stem.casefold()) for p in clips)
    return read_clips(clips, options, size), Catalogue(tuple(names))


def _log_ignored(media: Sequence[Path], used: Sequence[Path]) -> None:
    ignored = sorted(set(media) - set(used))
    if ignored:
        logger.info("Ignoring %d file(s) that are no frames, such as %s.", len(ignored), ignored[0])


def _group(root: Path, stills: Sequence[Picture]) -> dict[SequenceName, _Numbered]:
    by_folder = defaultdict(list)
    for picture in stills:
        if parts := split_number(picture.path.stem):
            by_folder[picture.path.parent.relative_to(root)].append((*parts, picture))

    groups: dict[SequenceName, _Numbered] = defaultdict(dict)
    for folder, entries in by_folder.items():
        # A subfolder is one sequence, unless its numbers repeat.
        is_one = folder.name and len({number for _, number, _ in entries}) == len(entries)
        for stem, number, picture in entries:
            group = groups[SequenceName(folder, "" if is_one else stem)]
            if number in group:
                raise InputError(
                    f"{group[number].path} and {picture.path} are both frame {number} of one "
                    "sequence. Remove or rename one."
                )
            group[number] = picture
    order = sorted(groups, key=lambda name: (natural_key(str(name.folder)), natural_key(name.stem)))
    return {name: groups[name] for name in order}


def _read_stills(
    groups: dict[SequenceName, _Numbered], options: ReadOptions, size: SizeRule
) -> tuple[Sequences, Catalogue]:
    sequences = list(groups.values())
    first, lengths = _span(sequences)
    natives = Counter(_common_size(frames) for frames in sequences)
    size = wanted_size(size, natives.most_common(1)[0][0])
    for native in natives:
        log_resizing(native, size)
    every = [picture for frames in sequences for picture in frames.values()]
    deep_range = pictures.find_range(every, options.pixel_range)

    observed = np.zeros((len(sequences), max(lengths)), bool)
    decoded = {}
    for row, frames in enumerate(sequences):
        for number, picture in frames.items():
            ((_, frame),) = standard_frames(picture, size, options.pixel_range, deep_range)
            decoded[row, number - first] = frame
    channels = max(frame.shape[2] for frame in decoded.values())
    images = np.zeros((*observed.shape, *size, channels), np.uint8)
    while decoded:
        index, frame = decoded.popitem()
        images[index], observed[index] = frame, True
    if missing := sum(lengths) - len(every):
        logger.info("%d frame(s) are missing: the files' numbers have gaps.", missing)
    return Sequences(images, observed=observed, lengths=lengths), Catalogue(tuple(groups), first)


def _span(sequences: Sequence[_Numbered]) -> tuple[int, list[int]]:
    """The lowest frame number in the data, and each sequence's length from there."""
    by_number = {number: p.path for frames in sequences for number, p in frames.items()}
    first, last = min(by_number), max(by_number)
    if last - first >= pixels.MAX_FRAMES:
        raise InputError(
            f"from {by_number[first]} to {by_number[last]} is over the limit of "
            f"{pixels.MAX_FRAMES:,} frames, since a name's last number is its frame index. "
            "Number the frames 0, 1, 2, … and give their times with --csv."
        )
    lone = [picture.path for frames in sequences if len(frames) == 1 for picture in frames.values()]
    if lone and len(sequences) > 1:
        warnings.warn(
            f"{len(lone)} sequence(s) have a single frame, such as {lone[0]}. If that is a stray "
            "file, move it away; frames of one sequence differ only in their names' last number.",
            ClapWarning,
            stacklevel=2,
        )
    return first, [max(frames) - first + 1 for frames in sequences]


def _common_size(frames: _Numbered) -> pixels.Size:
    first, *others = frames.values()
    for other in others:
        if other.size != first.size:
            raise InputError(
                "frames of one sequence differ in size: "
                + " but ".join(f"{p.path} is {p.size[0]} × {p.size[1]}" for p in (first, other))
                + ". Save them at one size."
            )
    return first.size

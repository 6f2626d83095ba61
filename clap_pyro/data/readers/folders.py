"""Which files of a folder are frames, and which frames make a sequence."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from clap_pyro.data import pixels
from clap_pyro.data.readers.account import Found, SequenceName, some
from clap_pyro.data.readers.clips import media_among, open_clips, read_clips
from clap_pyro.data.readers.names import COUNTER, Place, natural_key, place_names, split_number
from clap_pyro.data.readers.options import ReadOptions, SizeRule
from clap_pyro.errors import InputError, warn

_NO_FRAME = re.compile(
    r"mask|thumbnail|(?<![a-z])(label|lbl|seg|segmentation|annotation|gt|thumb|preview)s?(?![a-z])"
)


def list_files(root: Path) -> list[Path]:
    """Every file under ``root`` but the hidden ones, in natural order."""

    def refuse(error: OSError) -> None:
        raise error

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


def read_folder(root: Path, files: Sequence[Path], options: ReadOptions, size: SizeRule) -> Found:
    media: list[PurePath] = [file.relative_to(root) for file in media_among(files)]
    matches = _matching(media, options.pattern) if options.pattern else {}
    chosen = list(matches) or [p for p in media if not _NO_FRAME.search(str(p).lower())] or media
    opened = {path: open_clips(root / path, options) for path in chosen if split_number(path.stem)}
    stills = [path for path, clips in opened.items() if clips[0].is_still]
    if len(stills) <= max(1, len(chosen) - len(stills)):  # no more than a picture for each clip
        opened |= {path: open_clips(root / path, options) for path in chosen if path not in opened}
    films = [(path, clip) for path in chosen for clip in opened.get(path, ()) if not clip.is_still]
    if films and len(stills) <= len(films):
        data, account = read_clips([{0: clip} for _, clip in films], options, size)
        account.names = tuple(SequenceName(path.parent, path.stem.casefold()) for path, _ in films)
        used = {path for path, _ in films}
    elif stills:
        if "#" in (options.pattern or ""):
            order, places = COUNTER, {path: _marked(matches[path]) for path in stills}
        else:
            order, places = place_names(stills, options.day_first)
        first, groups = _number(_group(places), order == COUNTER)
        rows = [{n: opened[path][0] for n, path in group.items()} for group in groups.values()]
        data, account = read_clips(rows, options, size)
        account.order, account.first_number, used = order, first, set(stills)
        account.names = tuple(
            replace(name, frames={path.stem.casefold(): n for n, path in group.items()})
            for name, group in groups.items()
        )
    else:
        raise InputError(
            "the folder holds no numbered images. Name the frames like frame0.png, frame1.png "
            "(PNG, JPEG, PGM or TIFF), or give the path of a data file."
        )
    peaks = [
        data.frames(s, np.flatnonzero(seen)[:32]).max() for s, seen in enumerate(data.observed)
    ]
    if min(peaks) < 16 and max(peaks) > 127 and not options.pattern:
        dark = account.names[peaks.index(min(peaks))].label
        warn(f"Sequence {dark} is nearly black, as labels are. Choose the frames with --pattern.")
    account.ignored = [str(path) for path in media if path not in used]
    numbered = [name for name in account.ignored if split_number(PurePath(name).stem)]
    if numbered and not options.pattern:
        warn(f"Leaving out {some(numbered)}, which seem not to be frames. Choose with --pattern.")
    return data, account


def _matching(paths: list[PurePath], pattern: str) -> dict[PurePath, re.Match[str]]:
    wild = {"*": ".*", "?": ".", "#": r"(?<!\d)(\d+)(?!\d)"}
    rule = "".join(wild.get(letter, re.escape(letter)) for letter in re.sub(r"\*+", "*", pattern))
    found = {p: m for p in paths if (m := re.fullmatch(f"(?is)(?:.*/)?{rule}", p.as_posix()))}
    if not found:
        raise InputError(f"--pattern {pattern} matches no picture. Write it like 'img_t#_*.png'.")
    return found


def _marked(match: re.Match[str]) -> Place:
    rest = match.string[: match.start(1)] + "#" + match.string[match.end(1) :]
    return PurePath(rest).stem.casefold(), int(match[1])


_Groups = dict[SequenceName, dict]  # each sequence's files, by time or by frame index


def _group(places: dict[PurePath, Place]) -> _Groups:
    times = defaultdict(list)
    for path, (_, time) in places.items():
        times[path.parent].append(time)
    # A subfolder is one sequence, unless its numbers repeat.
    single = {folder for folder, t in times.items() if folder.name and len(set(t)) == len(t)}
    groups: _Groups = defaultdict(dict)
    for path, (rest, time) in places.items():
        name = SequenceName(path.parent, "" if path.parent in single else rest)
        if (other := groups[name].setdefault(time, path)) != path:
            raise InputError(
                f"{other} and {path} are the same frame of one sequence. Remove or rename one, "
                "or choose with --pattern."
            )
    lone = [str(path) for group in groups.values() if len(group) == 1 for path in group.values()]
    if lone and len(groups) > 1:
        warn(
            f"{len(lone)} sequence(s) have a single frame: {some(lone)}. Move stray files away, "
            "or give a --pattern like 'img_t#_*.png', with # for the frame's number."
        )
    order = sorted(groups, key=lambda name: (natural_key(str(name.folder)), natural_key(name.stem)))
    return {name: groups[name] for name in order}


def _number(groups: _Groups, is_counter: bool) -> tuple[int | None, _Groups]:
    """A counter's gaps are missing frames. Other times only put the frames in order."""
    paths = {time: path for group in groups.values() for time, path in group.items()}
    first, last = min(paths), max(paths)
    if is_counter and last - first >= pixels.MAX_FRAMES:
        raise InputError(
            f"from {paths[first]} to {paths[last]} is over the limit of {pixels.MAX_FRAMES:,} "
            "frames. Number the frames 0, 1, 2, … and give their times with --csv."
        )
    is_shared = len(paths) == max(map(len, groups.values()))
    numbered = {}
    for name, group in groups.items():
        times = enumerate(sorted(paths if is_shared else group))
        index = {time: int(time - first) if is_counter else rank for rank, time in times}
        numbered[name] = {index[time]: path for time, path in group.items()}
    return int(first) if is_counter else None, numbered

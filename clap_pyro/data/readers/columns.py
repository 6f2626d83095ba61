"""Which columns of a table hold the inputs, and which say whose they are."""

import re
from pathlib import PurePath

from clap_pyro.data.readers import cells, pictures
from clap_pyro.data.readers.names import natural_key
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.errors import InputError

_TIME = frozenset({"t", "time", "timestamp", "datetime", "date", "second", "sec", "elapsed"})
_INPUT = _TIME | {"input", "angle", "degree", "deg", "radian", "theta"}
_INPUT |= {"azimuth", "elevation", "rotation"}
_DURATIONS = (
    ["milliseconds"],
    ["ms"],
    ["minutes"],
    ["hours"],
)  # as a whole title, and a last resort
_SPANS = frozenset({"exposure", "shutter", "duration", "delay", "interval", "step"})
_KEYS = {
    "frame": ("file", "filename", "path", "filepath", "frame", "view", "image", "img"),
    "counter": ("index", "idx"),
    "sequence": ("sequence", "seq", "object", "obj", "scene", "clip", "video", "folder"),
}
_FILLERS = frozenset({"name", "id", "no", "nr", "num", "number", "index", "idx"})


def words(title: str) -> list[str]:
    """'FrameIndex', 'frame_index' and 'Frame index' alike give frame, index."""
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).casefold())


def role(title: str) -> str | None:
    head, *rest = words(title) or [""]
    if rest[-1:] == ["unit"]:  # as in the table that laws writes
        return None
    if any(word.removesuffix("s") in _INPUT for word in (head, *rest)):
        return "input"
    return next(
        (key for key, heads in _KEYS.items() if head in heads and set(rest) <= _FILLERS), None
    )


def time_column(header: list[str]) -> int | None:
    """The only column that is titled like a moment, and not like a span of time."""
    timed = [
        index
        for index, title in enumerate(header)
        if role(title) and _TIME & (own := {word.removesuffix("s") for word in words(title)})
        if not own & _SPANS
    ]
    timed = timed or [index for index, title in enumerate(header) if words(title) in _DURATIONS]
    return timed[0] if len(timed) == 1 else None


def choose_columns(
    header: list[str], columns: list[list[str]], options: ReadOptions
) -> tuple[list[int], int | None, int | None]:
    """The columns of inputs, the one that names the frame, and the one that names the sequence."""
    inputs = [_find(header, name, "--csv-columns") for name in options.csv_columns]
    roles = {index: role(title) for index, title in enumerate(header) if index not in inputs}
    if any(header) and not header[0] and 0 in roles:
        roles[0] = "counter"  # pandas writes its own under an empty title
    frames = [i for i in roles if _holds_file_names(columns[i])]
    frames += [i for i in roles if roles[i] == "frame"]
    sequences = [i for i in roles if roles[i] == "sequence"]
    if options.csv_frame_column:
        frames.insert(0, _find(header, options.csv_frame_column, "--csv-frame-column"))
    if options.csv_sequence_column:
        sequences.insert(0, _find(header, options.csv_sequence_column, "--csv-sequence-column"))
    counters = [i for i in roles if roles[i] == "counter"]
    if not sequences:  # a counter in order adds nothing; out of order, it places the rows
        frames += [i for i in counters if columns[i] != sorted(columns[i], key=natural_key)]
    if not inputs:
        free = [i for i in roles if i not in frames + sequences + counters]
        inputs = [i for i in free if roles[i] == "input"]
        inputs = inputs or [i for i in free if any(map(cells.is_value, columns[i]))]
        if len(inputs) != 1:
            problem = "several columns could be the inputs" if inputs else "no column holds inputs"
            choices = titles(header, inputs)
            raise InputError(
                f"{problem}. Choose from {choices} with --csv-columns, or use --no-csv."
            )
    return inputs, next(iter(frames), None), next(iter(sequences), None)


def titles(header: list[str], chosen: list[int]) -> str:
    return ", ".join(header[index] or str(index + 1) for index in chosen or range(len(header)))


def _find(header: list[str], name: str, flag: str) -> int:
    """The column with this name, or with this number from 1."""
    for kept in (None, 1):
        if len(found := [i for i, t in enumerate(header) if words(t)[:kept] == words(name)]) == 1:
            return found[0]
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return int(name) - 1
    raise InputError(
        f"{flag} {name}: no one column is called that. Choose from {titles(header, [])}."
    )


def _holds_file_names(column: list[str]) -> bool:
    return 2 * sum(PurePath(c).suffix.lower() in pictures.SUFFIXES for c in column) > len(column)

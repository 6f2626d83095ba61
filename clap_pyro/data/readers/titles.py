"""What the titles of a table's columns say about their content."""

import re

FRAME = ("file", "filename", "path", "filepath", "frame", "view", "image", "img")
COUNTER = ("index", "idx")
SEQUENCE = ("sequence", "seq", "object", "obj", "scene", "clip", "video", "folder")

_INPUT = frozenset(
    {"input", "t", "time", "timestamp", "datetime", "date", "second", "sec", "elapsed"}
    | {"angle", "degree", "deg", "radian", "theta", "azimuth", "elevation", "rotation"}
)
_FILLERS = frozenset({"name", "id", "no", "nr", "num", "number", "index", "idx"})


def words(title: str) -> list[str]:
    """'FrameIndex', 'frame_index' and 'Frame index' alike give frame, index."""
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).casefold())


def names_inputs(title: str) -> bool:
    return any(word.removesuffix("s") in _INPUT for word in words(title))


def names_one_of(title: str, names: tuple[str, ...]) -> bool:
    head, *rest = words(title) or [""]
    return head in names and set(rest) <= _FILLERS


def is_known(title: str) -> bool:
    return names_inputs(title) or names_one_of(title, FRAME + COUNTER + SEQUENCE)

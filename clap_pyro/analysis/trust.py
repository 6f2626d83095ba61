"""Whether a law can be relied on: its track must be sound, its fit too, and its concept matter."""

from typing import Any

import numpy as np

from clap_pyro.analysis.motion.path import SLIGHT
from clap_pyro.concepts import Concepts

MINOR = "It changes too little for its law to be trusted."
_FEWEST_SEEN = 6
_LEAST_SEEN, _LEAST_SHARE = 0.5, 0.1
"""A thing must be seen in these shares of the frames: of its own stretch, and of the sequence."""
_LEAST_RANGE = 8.0
"""In a value's usual deviations."""
_JUMP, _FAR = 8.0, 0.15
"""A step is a jump if it is so many times their ninth decile, and this share of the range."""
_COMPARABLE = 0.5
"""An axis whose range is this share of the other's must have a law too."""


def least_change(kind: str) -> float:
    """The share of its thing's change below which a concept is minor.

    A size or a colour also changes with the blur and the light, so it needs more.
    """
    return 0.01 if kind in ("place", "camera") else 0.1


def judge(
    entries: list[dict[str, Any]],
    table: Concepts,
    row: int,
    paths: list[list[int]],
    ranges: np.ndarray,
) -> None:
    """Set each entry's ``trusted`` and ``minor``, and move its ``doubt`` into its note.

    :param paths: the concepts that are each thing's axes.
    :param ranges: how far each concept goes in this sequence, in its unit.
    """
    axes = {a: own for own in paths for a in own if table.concepts[a].kind == "place"}
    doubts = {}
    for law in entries:
        a, least = law["concept"], least_change(law["kind"])
        is_slight = a in axes and ranges[a] < SLIGHT * np.linalg.norm(ranges[axes[a]])
        # A thing that swings is drawn by its angle, so its places make no change at all.
        is_slight |= (law.get("change", 1) or a in axes) < least
        is_lone = "concepts" not in law
        law["minor"] = bool(is_lone and (is_slight or table.concepts[a].still))
        law["doubt"] = _track_doubt(table, row, law) or law["doubt"]
        if is_lone:
            doubts[a] = law["doubt"]
    moves = any(law["form"] != "constant" and not law["minor"] for law in entries)
    _doubt_clutter(entries, table, row)
    for law in entries:
        a, doubt = law["concept"], law.pop("doubt")
        law["minor"] |= law["form"] == "constant" and moves
        if table.concepts[a].still:
            doubt = "It is taken to be constant."
        elif law["minor"]:
            doubt = MINOR
        elif not doubt and "concepts" not in law:
            for b in axes.get(a, ()):
                if doubts.get(b) and ranges[b] > _COMPARABLE * ranges[a]:
                    doubt = f"The fit is only partial: {table.names[b]} has no trusted law."
        law["trusted"], law["note"] = not doubt, f"{doubt} {law['note']}".strip()


def _doubt_clutter(entries: list[dict[str, Any]], table: Concepts, row: int) -> None:
    """A clip's things are numbered from the best. If a good track has no law, the clip is
    cluttered, and among its scraps some will fit a curve by chance."""
    owned = [law for law in entries if "thing" in law and "change" in law and not law["minor"]]
    lawless = {law["thing"] for law in owned} - {law["thing"] for law in owned if not law["doubt"]}
    for law in owned:
        seen = table.present[row, :, law["concept"]].sum() / table.observed[row].sum()
        if seen < _LEAST_SEEN and law["thing"] > min(lawless, default=np.inf) and not law["doubt"]:
            law["doubt"] = (
                f"The track is unsure: it is seen in {seen:.0%} of the frames, among clutter."
            )


def _track_doubt(table: Concepts, row: int, law: dict[str, Any]) -> str:
    a, frames = law["concept"], np.flatnonzero(table.observed[row])
    frames = frames[table.inputs[row, frames, 0].argsort(kind="stable")]
    seen = np.flatnonzero(table.present[row, frames, a])
    if len(seen) < _FEWEST_SEEN:
        return f"The track is too short: it is present in {len(seen)} frame(s)."
    share = len(seen) / len(frames)
    if len(seen) < _LEAST_SEEN * (np.ptp(seen) + 1) or (share < _LEAST_SHARE and law["doubt"]):
        return f"The track is unsound: it is lost in {1 - share:.0%} of the frames."
    values, deviations = (v[row, frames[seen], a, 0] for v in (table.values, table.deviations))
    is_faint = np.ptp(values) < _LEAST_RANGE * np.median(np.nan_to_num(deviations))
    if is_faint and law["form"] != "constant":
        return "The track is unsound: it moves hardly more than it can be measured."
    # A law that fits shows by itself that its track kept to one thing.
    steps = np.abs(np.diff(values)) / np.diff(seen)
    jumps = steps > max(_JUMP * np.quantile(steps, 0.9), _FAR * np.ptp(values))
    if law["doubt"] and law["kind"] == "place" and jumps.any():
        time = table.inputs[row, frames[seen[jumps.argmax()]], 0]
        return f"The track is unsound: it jumps at {time:g}, perhaps to another thing."
    return ""

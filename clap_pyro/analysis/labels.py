"""A table of a few frames' labels, as a user writes it."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clap_pyro.analysis.concepts import GROUPS
from clap_pyro.data import ReadOptions, Sequences
from clap_pyro.data.readers import cells
from clap_pyro.data.readers.table import Table, read_table
from clap_pyro.errors import InputError, warn

LEAST_LABELS = 8
_MOST_LABELS = 2000
_TITLE = re.compile(r"(.*?)\s*(?:[(\[](.*)[)\]])?", re.DOTALL)
_LAYOUT = "Write columns sequence and frame, counted from 0, then one for each name."


@dataclass(frozen=True)
class Label:
    """One column: numbers or words, at the table's rows where it is ``filled``."""

    name: str
    unit: str
    values: np.ndarray
    filled: np.ndarray


def read_labels(path: Path, data: Sequences) -> tuple[tuple[np.ndarray, np.ndarray], list[Label]]:
    """The labelled frames' two indices, and the labels."""
    table = read_table(path)
    try:
        titles = [title.strip().casefold() for title in table.header]
        if "frame" not in titles or (len(data) > 1 and "sequence" not in titles):
            raise InputError(f"the table does not say which frames it labels. {_LAYOUT}")
        if len(table.lines) > _MOST_LABELS:
            raise InputError(f"there are over {_MOST_LABELS:,} rows. About 20 are enough.")
        keys: dict[str, int] = {
            key: titles.index(key) for key in ("sequence", "frame") if key in titles
        }
        found = [_label(table, k) for k, title in enumerate(titles) if title and title not in keys]
        labels = [label for label in found if isinstance(label, Label)]
        flaws = " ".join(flaw for flaw in found if isinstance(flaw, str))
        if flaws and not labels:
            raise InputError(flaws)
        if not labels or len({label.name for label in labels}) < len(labels):
            raise InputError(f"the table needs names, each used once. {_LAYOUT}")
        if flaws:
            warn(f"Some columns of {path} are left out. {flaws}")
        return _frames(table, keys, data), labels
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _frames(table: Table, keys: dict[str, int], data: Sequences) -> tuple[np.ndarray, np.ndarray]:
    found: list[tuple[int, int]] = []
    for line, row in zip(table.lines, zip(*table.columns, strict=True), strict=True):
        sequence = cells.whole_number(row[keys["sequence"]]) if "sequence" in keys else 0
        frame = cells.whole_number(row[keys["frame"]])
        if not (
            sequence is not None
            and frame is not None
            and 0 <= sequence < len(data)
            and 0 <= frame < data.shape[1]
            and data.observed[sequence, frame]
        ):
            raise InputError(
                f"line {line} labels no frame of the data, which have {len(data)} sequence(s) of "
                f"{data.shape[1]} frames. Count both from 0, and leave out missing frames."
            )
        if (sequence, frame) in found:
            raise InputError(f"line {line} labels a frame again. Give each frame one line.")
        found.append((sequence, frame))
    sequences, frames = np.array(found).T
    return sequences, frames


def _label(table: Table, index: int) -> Label | str:
    """A column's label, or why it is none: a table may also hold remarks."""
    title = _TITLE.fullmatch(table.header[index].strip())
    assert title
    name, column = title[1], np.array(table.columns[index])
    if not name or name in GROUPS or name.lstrip("-").isdecimal() or "," in name:
        return (
            f"{title[0]!r} cannot be a name, since --concepts would misread it. Avoid commas, "
            f"bare numbers, and the words {' and '.join(GROUPS)}."
        )
    filled = np.array([not cells.is_blank(cell) for cell in column])
    is_numeric = sum(map(cells.is_value, column)) > filled.sum() / 2
    values = column[filled]
    if is_numeric and len(values) >= LEAST_LABELS:
        try:
            values = np.array(table.parse(index, ReadOptions())[0])[filled]
        except InputError as error:
            return f"In {name}, {error}"
    if len(values) < LEAST_LABELS or len(set(values)) < 2:
        return (
            f"{name} needs at least {LEAST_LABELS} labels, and they must differ. Label about 20 "
            "frames that are unlike each other."
        )
    return Label(name, title[2] or "", values, filled)

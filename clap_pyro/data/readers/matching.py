"""Which frames each row of a table describes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np

from clap_pyro.data.readers import cells
from clap_pyro.data.readers.catalogue import Catalogue, split_number
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError


class Matcher:
    """Finds the sequences that a cell means, among those that a table serves."""

    def __init__(self, data: Sequences, catalogue: Catalogue, scope: Sequence[int]) -> None:
        self.data, self.catalogue, self.scope = data, catalogue, scope
        self.by_label: dict[str | int | None, list[int]] = defaultdict(list)
        self.by_file: dict[tuple[str, str], list[int]] = defaultdict(list)
        for s in scope if catalogue.names else ():
            name = catalogue.names[s]
            folder = name.folder.name.casefold()
            number = split_number(name.label)
            for label in {name.label, folder, *(number[1:] if number else ())}:
                self.by_label[label].append(s)
            for parent in {folder, ""}:
                self.by_file[parent, name.stem].append(s)

    def sequences(self, column: list[str]) -> list[Sequence[int]]:
        numbers = [cells.whole_number(cell) for cell in column]
        if self.catalogue.names:
            return [self._labelled(cell.casefold()) for cell in column]
        first = _origin(numbers, len(self.data))
        return [[] if n is None or n - first not in self.scope else [n - first] for n in numbers]

    def _labelled(self, cell: str) -> Sequence[int]:
        keys = (cell, cells.whole_number(cell), PureWindowsPath(cell).stem)
        return next((self.by_label[key] for key in keys if key in self.by_label), [])

    def file(self, cell: str) -> tuple[Sequence[int], int | None]:
        path = PureWindowsPath(cell)  # understands both kinds of slash
        parts = split_number(path.stem if path.suffix[1:].isalpha() else path.name)
        if parts is None:
            return [], None
        stem, folder = parts[0], path.parent.name.casefold()
        keys = [(folder, stem), (folder, "")]
        if not any(name.folder.name for name in self.catalogue.names[:1]):
            keys.append(("", stem))
        return next((self.by_file[key] for key in keys if key in self.by_file), []), parts[1]


def _origin(numbers: Sequence[int | None], count: int) -> int:
    """Spreadsheets often count from 1."""
    return int(0 not in numbers and count in numbers)


_Places = list[tuple[int, int, int]]  # row, sequence, frame


def places_by_frame(column: list[str], owners: list[Sequence[int]], matcher: Matcher) -> _Places:
    places = []
    for row, (cell, sequences) in enumerate(zip(column, owners, strict=True)):
        number = cells.whole_number(cell)
        if number is None:
            named, number = matcher.file(cell)
            if matcher.catalogue.first_number is not None:
                sequences = [s for s in named if s in sequences]
        if number is not None:
            places += [(row, sequence, number) for sequence in sequences]
    first = matcher.catalogue.first_number
    if first is None:
        first = _origin([number for *_, number in places], matcher.data.shape[1])
    return [(row, sequence, number - first) for row, sequence, number in places]


def places_in_order(owners: list[Sequence[int]], matcher: Matcher, may_chain: bool) -> _Places:
    """Rows follow the frames: of each sequence, or of all sequences one after another."""
    data, scope = matcher.data, list(matcher.scope)
    every = np.arange(data.shape[1]) < data.lengths[:, None]
    if may_chain and len(owners) != data.lengths[scope].max(initial=0):
        for mask in (every, data.observed):
            if mask[scope].sum() == len(owners):
                pairs = np.argwhere(mask[scope]).tolist()
                return [(row, scope[s], frame) for row, (s, frame) in enumerate(pairs)]
    rows_of = defaultdict(list)
    for row, sequences in enumerate(owners):
        for sequence in sequences:
            rows_of[sequence].append(row)
    places = []
    for sequence, rows in rows_of.items():
        frames = np.flatnonzero(data.observed[sequence]).tolist()
        if len(rows) in (data.lengths[sequence], data.lengths[scope].max()):
            frames = list(range(len(rows)))
        elif len(rows) != len(frames):
            raise InputError(
                f"there are {len(rows)} rows for {data.lengths[sequence]} frames. Give each frame "
                "a row, name a column of frame numbers with --csv-frame-column, or use --no-csv."
            )
        places += [(row, sequence, frame) for row, frame in zip(rows, frames, strict=True)]
    return places

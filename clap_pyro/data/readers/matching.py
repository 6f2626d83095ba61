"""Which frames each row of a table describes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np

from clap_pyro.data.readers.account import Account
from clap_pyro.data.readers.cells import whole_number
from clap_pyro.data.readers.names import split_number
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError

Owners = list[Sequence[int]]  # the sequences that each row may describe
Places = list[tuple[int, int, int]]  # row, sequence, frame


def find_owners(column: list[str], account: Account, scope: list[int], count: int) -> Owners:
    numbers = [whole_number(cell) for cell in column]
    if not account.names:
        first = _origin(numbers, count)
        return [[] if n is None or not 0 <= n - first < count else [n - first] for n in numbers]
    known: dict[str | int | None, list[int]] = defaultdict(list)
    for s in scope:
        name = account.names[s]
        _, number = split_number(name.label) or ("", name.label)
        for label in {name.label, name.folder.name.casefold(), number}:
            known[label].append(s)
    return [
        known[cell] or known[number] or known[PureWindowsPath(cell).stem]
        for cell, number in zip(map(str.casefold, column), numbers, strict=True)
    ]


def places_by_frame(column: list[str], owners: Owners, account: Account, length: int) -> Places:
    known: dict[tuple[str, str], set[int]] = defaultdict(set)
    for s, name in enumerate(account.names):
        for folder in {name.folder.name.casefold(), ""}:
            for stem in (name.stem, *name.frames):
                known[folder, stem].add(s)
    has_files = any(name.frames for name in account.names)
    is_flat = has_files and not account.names[0].folder.name
    first, named, numbered = account.first_number, [], []
    for row, (cell, sequences) in enumerate(zip(column, owners, strict=True)):
        if (number := whole_number(cell)) is None:
            path = PureWindowsPath(cell.casefold())  # understands both kinds of slash
            stem, folder = path.stem if path.suffix[1:].isalpha() else path.name, path.parent.name
            rest, number = split_number(stem) or ("", None)
            if has_files:
                keys = [(folder, stem), (folder, rest), (folder, "")]
                keys += [("", stem), ("", rest)] if is_flat else []
                found = next((known[key] for key in keys if key in known), ())
                files = {s: account.names[s].frames for s in found if s in sequences}
                named += [(row, s, files[s][stem]) for s in files if stem in files[s]]
                # A counter places even a file that is missing.
                sequences = [s for s in files if stem not in files[s] and first is not None]
        numbered += [(row, s, number) for s in sequences if number is not None]
    first = _origin([n for *_, n in numbered], length) if first is None else first
    return named + [(row, s, n - first) for row, s, n in numbered if 0 <= n - first < length]


def _origin(numbers: Sequence[int | None], count: int) -> int:
    """Spreadsheets often count from 1."""
    return int(0 not in numbers and count in numbers)


def places_in_order(owners: Owners, data: Sequences, scope: list[int], may_chain: bool) -> Places:
    """Rows follow the frames: of each sequence, or of all sequences one after another."""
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

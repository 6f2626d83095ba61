"""Inputs, such as times or angles, from CSV files beside the images."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from clap_pyro.data.readers.account import Account, some
from clap_pyro.data.readers.columns import choose_columns, role, time_column, titles, words
from clap_pyro.data.readers.failures import naming
from clap_pyro.data.readers.matching import find_owners, places_by_frame, places_in_order
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.table import Table, read_table
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError, warn

logger = logging.getLogger(__name__)

_SUFFIXES = (".csv", ".tsv", ".CSV", ".TSV")
_DAY = 86_400


def find_tables(path: Path, files: Sequence[Path], options: ReadOptions) -> list[Path]:
    """The table that the options name, or else those in or beside ``path``."""
    if options.csv is not None:
        return [Path(options.csv)] if options.csv else []
    whole = path.absolute()
    beside = [whole.parent / ((whole.name if files else whole.stem) + end) for end in _SUFFIXES]
    inside = [file for file in files if file.suffix.lower() in _SUFFIXES]
    return inside + list(filter(os.path.isfile, beside))[:1]


def meant_tables(found: list[Path], options: ReadOptions) -> list[Path]:
    """Those that give the inputs, if the data have none. Unasked, a table yields to ``--fps``."""
    if options.csv_columns and not found and options.csv is not False:
        raise InputError("--csv-columns needs a table, and none was found. Give it with --csv.")
    if options.csv or options.csv_columns:
        return found
    return [] if options.fps else list(filter(_holds_inputs, found))


def column_of_times(table: Path) -> tuple[str, ...]:
    """As ``csv_columns`` names it. A table beside a clip may hold measurements of it instead."""
    with suppress(InputError):
        if (index := time_column(header := read_table(table).header)) is not None:
            return (header[index],)
    return ()


def with_inputs(
    data: Sequences, account: Account, root: Path, files: list[Path], options: ReadOptions
) -> Sequences:
    """``data`` with the tables' inputs. A table in a subfolder serves the sequences there."""
    if not account.stretches:
        return data.with_inputs(*_table_inputs(data, account, root, files, options))
    # Rows describe the frames of whole files, of which --start and --end have kept a part.
    skipped, counted = np.transpose(account.stretches)
    frames = np.arange(counted.max()) - skipped[:, None]
    kept = (frames >= 0) & (frames < data.lengths[:, None])
    whole = Sequences(np.zeros((*kept.shape, 1, 1, 1), np.uint8), None, kept, lengths=counted)
    inputs, unit = _table_inputs(whole, account, root, files, options)
    trimmed = np.full((*data.observed.shape, inputs.shape[-1]), np.nan)
    trimmed[data.observed] = inputs[kept]
    return data.with_inputs(trimmed, unit)


def _table_inputs(
    data: Sequences, account: Account, root: Path, files: list[Path], options: ReadOptions
) -> tuple[np.ndarray, str]:
    """``(sequence, frame, input)``, and their unit."""
    units: dict[str, Path] = {}
    served: dict[int, tuple[Path, np.ndarray]] = {}
    for file in files:
        is_local = len(files) > 1 and file.is_relative_to(root)
        scope = _scope(file.relative_to(root), account) if is_local else list(range(len(data)))
        with naming(file):
            values, columns, unit = _read_inputs(read_table(file), data, account, scope, options)
        if unit and len(units := {**units, unit: file}) > 1:
            both = " and ".join(f"{file} is in {unit}" for unit, file in units.items())
            raise InputError(f"{both}. Give all tables one unit.")
        for s, (rival, other) in served.items():
            if s in scope or other.shape[-1] != values.shape[-1]:
                raise InputError(
                    f"{rival} and {file} disagree or overlap. Choose one table with --csv, or "
                    "none with --no-csv."
                )
        served |= {s: (file, row) for s, row in zip(scope, values, strict=True)}
    account.inputs = f"column {columns} of {some([str(file) for file in files])}"
    inputs = np.full((len(data), *values.shape[1:]), np.nan)
    for s in range(len(data)):
        file, inputs[s] = served.get(s, (root, np.nan))
        with naming(file):
            _complete(inputs[s], data, s, account)
    return inputs, next(iter(units), "")


def _holds_inputs(file: Path) -> bool:
    """Unasked, a table counts only if it says what it holds: it may be a stray list of labels."""
    with suppress(InputError):
        if role(file.stem) == "input":
            return True
        header = read_table(file).header
        return "input" in map(role, header) or time_column(header) is not None
    return False


def _scope(file: Path, account: Account) -> list[int]:
    """The sequence that a table is named after, or else all in its folder."""
    below = [s for s, name in enumerate(account.names) if name.folder.is_relative_to(file.parent)]
    return [s for s in below if account.names[s].label == file.stem.casefold()] or below


def _read_inputs(
    table: Table, data: Sequences, account: Account, scope: list[int], options: ReadOptions
) -> tuple[np.ndarray, str, str]:
    """The inputs of the sequences in ``scope``, NaN where there is none; their titles and unit."""
    chosen, frame, sequence = choose_columns(table.header, table.columns, options)
    parsed = [table.parse(index, options) for index in chosen]
    values = np.transpose([column for column, _ in parsed])
    owners: list[Sequence[int]] = [scope] * len(values)
    if sequence is not None:
        owners = find_owners(table.columns[sequence], account, scope, len(data))
    if frame is None:
        places = places_in_order(owners, data, scope, sequence is None)
    else:
        places = places_by_frame(table.columns[frame], owners, account, data.shape[1])

    inputs = np.full((len(scope), data.shape[1], len(chosen)), np.nan)
    by_sequence, rows = dict(zip(scope, inputs, strict=True)), dict[tuple[int, int], int]()
    for row, s, n in places:
        if np.isnan(values[row]).any():
            if data.observed[s, n]:
                raise InputError(f"line {table.lines[row]} lacks its frame's input. Fill it in.")
        elif (values[other := rows.setdefault((s, n), row)] != values[row]).any():
            raise InputError(
                f"lines {table.lines[other]} and {table.lines[row]} give one frame different "
                "inputs. Remove one, or name the sequences' column with --csv-sequence-column."
            )
        else:
            by_sequence[s][n] = values[row]
    if unused := len(values) - len({row for row, *_ in places}):
        logger.info("%d row(s) of the table match no frame, and are left out.", unused)
    units = set()
    for axis, (index, (_, kind)) in enumerate(zip(chosen, parsed, strict=True)):
        inputs[..., axis], kind = _as_elapsed(inputs[..., axis], kind, table.header[index])
        units.add(table.unit(index) if kind == "number" else "s")
    return inputs, titles(table.header, chosen), units.pop() if len(units) == 1 else ""


def _as_elapsed(times: np.ndarray, kind: str, title: str) -> tuple[np.ndarray, str]:
    """Dates, and a clock that passes midnight, count in seconds from each sequence's start."""
    if kind == "clock":
        for row in times:
            known = ~np.isnan(row)
            falls = np.diff(row[known], prepend=0) < -_DAY / 2
            row[known] += _DAY * falls.cumsum()
            kind = "date" if falls.any() else kind
        if (np.diff(times) < 0).any():
            warn(f"The clock in column {title} runs backwards. Write 24-hour h:mm:ss, or dates.")
    elif kind == "number" and not ((times < 36_526) | (times > 55_000)).any():  # 2000 to 2050
        if {"date", "datetime"} & set(words(title)):
            times, kind = (times * _DAY).round(3), "date"
        elif {"time", "timestamp"} & set(words(title)):
            warn(f"Column {title} may hold a spreadsheet's serial dates. If so, title it 'date'.")
    if kind == "date":
        times = (times - np.fmin.reduce(times, axis=1)[:, None]).round(6)
    return times, kind


def _complete(inputs: np.ndarray, data: Sequences, sequence: int, account: Account) -> None:
    """Insist on an input for each observed frame, and interpolate those of missing frames."""
    known = ~np.isnan(inputs).any(axis=1)
    lacking = np.flatnonzero(data.observed[sequence] & ~known)
    gaps = np.flatnonzero(~known[: data.lengths[sequence]])
    if lacking.size or (gaps.size and known.sum() < 2):
        label = account.names[sequence].label if account.names else ""
        frame = (lacking if lacking.size else gaps)[0] + (account.first_number or 0)
        raise InputError(
            f"no row gives an input for frame {frame} of sequence {label or sequence}. Add it, "
            "check --csv-frame-column and --csv-sequence-column, or use --no-csv."
        )
    if gaps.size:
        from scipy.interpolate import make_interp_spline

        inputs[gaps] = make_interp_spline(np.flatnonzero(known), inputs[known], k=1)(gaps).round(9)

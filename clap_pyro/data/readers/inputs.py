"""Inputs, such as times or angles, from CSV files beside the images."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clap_pyro.data.readers import cells
from clap_pyro.data.readers.catalogue import Catalogue
from clap_pyro.data.readers.columns import Columns, choose_columns
from clap_pyro.data.readers.failures import naming
from clap_pyro.data.readers.matching import Matcher, places_by_frame, places_in_order
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.table import Table, read_table
from clap_pyro.data.readers.titles import names_inputs
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError

logger = logging.getLogger(__name__)

Tables = dict[Path, tuple[Table, Columns]]

_SUFFIXES = (".csv", ".tsv")


def find_tables(path: Path, files: Sequence[Path], options: ReadOptions) -> Tables:
    """The table that the options name, or else those in or beside ``path`` that hold inputs."""
    if options.csv is False:
        return {}
    if options.csv is not None:
        found = [Path(options.csv)]
    else:
        whole = path.absolute()
        stem = whole.name if path.is_dir() else whole.stem
        beside = [whole.parent / (stem + suffix) for suffix in (*_SUFFIXES, ".CSV")]
        found = [file for file in files if file.suffix.lower() in _SUFFIXES]
        found += [file for file in beside if file.is_file()][:1]
        if options.csv_columns and not found:
            raise InputError("--csv-columns needs a table, and none was found. Give it with --csv.")
        found = [file for file in found if options.csv_columns or _holds_inputs(file)]
    tables = {}
    for file in found:
        with naming(file):
            table = read_table(file)
            tables[file] = table, choose_columns(table, options)
    return tables


def _holds_inputs(file: Path) -> bool:
    """Unasked, a table counts only if it says what it holds: it may be a stray list of labels."""
    try:
        if names_inputs(file.stem) or any(map(names_inputs, read_table(file).header)):
            return True
    except InputError:
        pass
    logger.info("Ignoring %s, which names no time or angle. --csv reads inputs from it.", file)
    return False


def with_inputs(data: Sequences, root: Path, catalogue: Catalogue, tables: Tables) -> Sequences:
    """``data`` with the tables' inputs. A table in a subfolder serves the sequences there."""
    widths = {len(columns.inputs) for _, columns in tables.values()}
    inputs = np.full((*data.shape[:2], max(widths)), np.nan)
    served: dict[int, Path] = {}
    for file, (table, columns) in tables.items():
        scope = _scope(file, root, catalogue, len(data)) if len(tables) > 1 else range(len(data))
        rival = next((served[s] for s in scope if s in served), None)
        if rival or len(widths) > 1:
            raise InputError(
                f"{rival or next(iter(tables))} and {file} disagree or overlap. "
                "Choose one table with --csv, or none with --no-csv."
            )
        served |= dict.fromkeys(scope, file)
        with naming(file):
            _fill(inputs, Matcher(data, catalogue, scope), table, columns)
        titles = ", ".join(map(table.title, columns.inputs))
        logger.info("Taking the inputs from column %s of %s.", titles, file)
    for sequence in range(len(data)):
        with naming(served.get(sequence, root)):
            _complete(inputs[sequence], data, sequence, catalogue)
    longest = inputs[data.lengths.argmax()]
    is_shared = ((inputs == longest) | np.isnan(inputs)).all()
    return Sequences(
        data.images,
        longest if is_shared else inputs,
        data.observed,
        data.factors,
        data.factor_names,
        data.source,
        data.lengths,
    )


def _scope(file: Path, root: Path, catalogue: Catalogue, count: int) -> Sequence[int]:
    if not file.is_relative_to(root):
        return range(count)
    folder, stem = file.parent.relative_to(root), file.stem.casefold()
    below = [s for s, name in enumerate(catalogue.names) if name.folder.is_relative_to(folder)]
    return [s for s in below if catalogue.names[s].label == stem] or below


def _fill(inputs: np.ndarray, matcher: Matcher, table: Table, columns: Columns) -> None:
    values = np.array([table.values(index, columns.decimal) for index in columns.inputs]).T
    owners: list[Sequence[int]] = [matcher.scope] * len(values)
    if columns.sequence is not None:
        owners = matcher.sequences(table.column(columns.sequence))
    if columns.frame is None:
        places = places_in_order(owners, matcher, columns.sequence is None)
    else:
        places = places_by_frame(table.column(columns.frame), owners, matcher)

    lines = list(table.rows)
    source_rows: dict[tuple[int, int], int] = {}
    for row, sequence, frame in places:
        if not 0 <= frame < inputs.shape[1]:
            continue
        if np.isnan(values[row]).any():
            if matcher.data.observed[sequence, frame]:
                raise InputError(f"line {lines[row]} lacks an observed frame's input. Fill it in.")
            continue
        other = source_rows.setdefault((sequence, frame), row)
        if (values[other] != values[row]).any():
            raise InputError(
                f"lines {lines[other]} and {lines[row]} give one frame different inputs. Remove "
                "one, or name the column that tells sequences apart with --csv-sequence-column."
            )
        inputs[sequence, frame] = values[row]
    if unused := len(lines) - len({row for row, _, at in places if 0 <= at < inputs.shape[1]}):
        logger.info("%d row(s) of the table match no frame, and are left out.", unused)
    for axis, index in enumerate(columns.inputs):
        if any(map(cells.is_date, table.column(index))):
            for sequence in matcher.scope:
                seconds = inputs[sequence, :, axis]
                seconds[:] = (seconds - np.fmin.reduce(seconds)).round(6)


def _complete(inputs: np.ndarray, data: Sequences, sequence: int, catalogue: Catalogue) -> None:
    """Insist on an input for each observed frame, and interpolate those of missing frames."""
    known = ~np.isnan(inputs).any(axis=1)
    lacking = np.flatnonzero(data.observed[sequence] & ~known)
    gaps = np.flatnonzero(~known[: data.lengths[sequence]])
    if lacking.size or (gaps.size and known.sum() < 2):
        label = catalogue.names[sequence].label if catalogue.names else ""
        frame = (lacking if lacking.size else gaps)[0] + (catalogue.first_number or 0)
        raise InputError(
            f"no row gives an input for frame {frame} of sequence {label or sequence}. Add it, "
            "check --csv-frame-column and --csv-sequence-column, or use --no-csv."
        )
    if gaps.size:
        from scipy.interpolate import make_interp_spline

        inputs[gaps] = make_interp_spline(np.flatnonzero(known), inputs[known], k=1)(gaps).round(9)

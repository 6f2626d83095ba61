"""Which columns of a table hold the inputs, and which say whose they are."""

from dataclasses import dataclass
from pathlib import PurePath

from clap_pyro.data.readers import cells, pictures, titles
from clap_pyro.data.readers.catalogue import natural_key
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.table import Table
from clap_pyro.errors import InputError


@dataclass(frozen=True)
class Columns:
    inputs: list[int]
    frame: int | None
    sequence: int | None
    decimal: str | None


def choose_columns(table: Table, options: ReadOptions) -> Columns:
    inputs = [table.find(name, "--csv-columns") for name in options.csv_columns]
    free = [index for index in range(len(table.header)) if index not in inputs]

    def titled(names: tuple[str, ...]) -> list[int]:
        return [index for index in free if titles.names_one_of(table.header[index], names)]

    frames = [index for index in free if _holds_file_names(table.column(index))]
    frames += titled(titles.FRAME)
    sequences = titled(titles.SEQUENCE)
    if options.csv_frame_column:
        frames.insert(0, table.find(options.csv_frame_column, "--csv-frame-column"))
    if options.csv_sequence_column:
        sequences.insert(0, table.find(options.csv_sequence_column, "--csv-sequence-column"))
    # pandas writes its row counter under an empty title.
    counters = titled(titles.COUNTER) + ([0] if any(table.header) and not table.header[0] else [])
    frames += [index for index in counters if not sequences and _is_shuffled(table.column(index))]
    keys = frames + sequences + counters
    return Columns(
        inputs or _guess_inputs(table, [index for index in free if index not in keys]),
        frames[0] if frames else None,
        sequences[0] if sequences else None,
        options.csv_decimal,
    )


def _is_shuffled(column: list[str]) -> bool:
    """A counter in order adds nothing; out of order, it says where each row belongs."""
    return column != sorted(column, key=natural_key)


def _holds_file_names(column: list[str]) -> bool:
    return 2 * sum(PurePath(c).suffix.lower() in pictures.SUFFIXES for c in column) > len(column)


def _guess_inputs(table: Table, free: list[int]) -> list[int]:
    named = [index for index in free if titles.names_inputs(table.header[index])]
    candidates = named or [index for index in free if any(map(cells.is_value, table.column(index)))]
    if len(candidates) == 1:
        return candidates
    choices = ", ".join(map(table.title, candidates or range(len(table.header))))
    problem = "several columns could be the inputs" if candidates else "no column holds inputs"
    raise InputError(f"{problem}. Choose from {choices} with --csv-columns, or use --no-csv.")

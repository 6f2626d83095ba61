"""Which columns of a table hold the inputs, and which say whose they are."""

from dataclasses import dataclass
from pathlib import PurePath

from clap_pyro.data.readers import cells, pictures
from clap_pyro.data.readers.catalogue import natural_key
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.table import Table, words
from clap_pyro.errors import InputError

_INPUT_WORDS = frozenset(
    {"input", "t", "time", "timestamp", "datetime", "date", "second", "sec", "elapsed"}
    | {"angle", "degree", "deg", "radian", "theta", "azimuth", "elevation", "rotation"}
)
_FILE_WORDS = ("file", "filename", "path", "filepath")
_FRAME_WORDS = ("frame", "view", "image", "img")
_COUNTER_WORDS = ("index", "idx")
_SEQUENCE_WORDS = ("sequence", "seq", "object", "obj", "scene", "clip", "video", "folder")
_FILLERS = frozenset({"name", "id", "no", "nr", "num", "number", "index", "idx"})


@dataclass(frozen=True)
class Columns:
    inputs: list[int]
    frame: int | None
    sequence: int | None
    decimal: str | None


def names_inputs(title: str) -> bool:
    return any(word.removesuffix("s") in _INPUT_WORDS for word in words(title))


def choose_columns(table: Table, options: ReadOptions) -> Columns:
    inputs = [table.find(name, "--csv-columns") for name in options.csv_columns]
    free = [index for index in range(len(table.header)) if index not in inputs]

    def titled(names: tuple[str, ...]) -> list[int]:
        split = {index: words(table.header[index]) or [""] for index in free}
        return [i for i, (head, *rest) in split.items() if head in names and set(rest) <= _FILLERS]

    frames = [index for index in free if _holds_file_names(table.column(index))]
    frames += titled(_FILE_WORDS) + titled(_FRAME_WORDS)
    sequences = titled(_SEQUENCE_WORDS)
    if options.csv_frame_column:
        frames.insert(0, table.find(options.csv_frame_column, "--csv-frame-column"))
    if options.csv_sequence_column:
        sequences.insert(0, table.find(options.csv_sequence_column, "--csv-sequence-column"))
    # pandas writes its row counter under an empty title.
    counters = titled(_COUNTER_WORDS) + ([0] if any(table.header) and not table.header[0] else [])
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
    named = [index for index in free if names_inputs(table.header[index])]
    candidates = named or [index for index in free if any(map(cells.is_value, table.column(index)))]
    if len(candidates) == 1:
        return candidates
    titles = ", ".join(map(table.title, candidates or range(len(table.header))))
    problem = "several columns could be the inputs" if candidates else "no column holds inputs"
    raise InputError(f"{problem}. Choose from {titles} with --csv-columns, or use --no-csv.")

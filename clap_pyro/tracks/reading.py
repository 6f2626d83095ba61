"""Reading tracks, from this library, a spreadsheet or another tracker."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from clap_pyro.concepts import Concept, Concepts, owned_name
from clap_pyro.data.readers import cells
from clap_pyro.data.readers.columns import role, time_column, titles, words
from clap_pyro.data.readers.failures import naming
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.table import Table, read_table
from clap_pyro.data.readers.units import SECONDS
from clap_pyro.data.sequences import FRAMES
from clap_pyro.errors import InputError, warn
from clap_pyro.files import PathLike
from clap_pyro.tracks.columns import DEVIATION, described, split_title

TRACK_FILES = (".csv", ".tsv")

_MOST_BYTES, _MOST_CONCEPTS, _MOST_VALUES = 50 * 2**20, 1000, 20_000_000
_THINGS = r"(thing|particle|track|object|obj)( (id|no|number))?|id"
_OPTIONS = ("start", "end", "fps", "seconds", "csv_decimal", "day_first")


def read_tracks(path: PathLike, options: ReadOptions | None = None) -> Concepts:
    """Read a CSV with a ``time`` column, optional ``sequence`` and ``thing``, and the concepts.

    A column ``NAME_sd`` is a concept's deviation, and an empty cell is an absent value. A title may
    end with a unit in brackets, and an angle's unit says that it wraps. Where there are several
    things, each one's number joins its concepts' names, as in ``x2``.

    :param options: ``start`` and ``end`` trim the times. ``fps`` gives times to a ``frame`` column.
    """
    options = options or ReadOptions()
    for field in fields(options):
        if field.name not in _OPTIONS and getattr(options, field.name) != field.default:
            raise InputError(
                f"--{field.name.replace('_', '-')} is not for a table of tracks. Drop it."
            )
    with naming(path := Path(path)):
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"a table of tracks may take {_MOST_BYTES >> 20} MB. Split the file.")
        return _concepts(read_table(path), options)


@dataclass(frozen=True)
class _Places:
    """Where each of the file's rows goes, and the names of the sequences and things."""

    index: tuple[np.ndarray, np.ndarray, np.ndarray]
    sequences: list[str]
    things: list[str]


def _concepts(table: Table, options: ReadOptions) -> Concepts:
    names = [split_title(title)[0] for title in table.header]
    for name in {name for name in names if name and names.count(name) > 1}:
        raise InputError(f"two columns are called {name!r}. Rename one.")
    things = [i for i, name in enumerate(names) if re.fullmatch(_THINGS, " ".join(words(name)))]
    things.sort(key=lambda i: names[i] != "thing")
    roles = {i: role(name) for i, name in enumerate(names) if i not in things}
    sequences = [i for i in roles if roles[i] == "sequence"]
    clocks, inputs, unit = _inputs(table, names, options)
    keys = {*things, *sequences, *clocks}
    keys |= {i for i in roles if roles[i] in ("frame", "counter") or not names[i]}

    seconds = inputs[:, 0] * SECONDS.get(unit, 1)
    rows = np.flatnonzero((options.start or -np.inf) <= seconds)
    rows = rows[seconds[rows] < options.stretch[1]]
    if not len(rows):
        raise InputError("no row lies between --start and --end. Widen them.")
    places = _places(table, rows, inputs, sequences[:1], things[:1])
    numbers = _numbers(table, [i for i in range(len(names)) if i not in keys], names, options)
    shape = [int(index.max()) + 1 for index in places.index]
    if shape[2] * len(numbers) > 2 * _MOST_CONCEPTS or np.prod(shape) * len(numbers) > _MOST_VALUES:
        raise InputError(
            f"{shape[2]} things in {shape[0]} sequences of up to {shape[1]} frames are too many. "
            f"The limits are {_MOST_CONCEPTS} concepts and {_MOST_VALUES:,} values. Split the file."
        )

    def laid_out(column: np.ndarray) -> np.ndarray:
        grid = np.full(shape, np.nan)
        grid[places.index] = column[rows]
        return grid

    found = []
    for name, column in numbers.items():
        if name.removesuffix(DEVIATION) != name and name.removesuffix(DEVIATION) in names:
            continue
        concept = described(name, _unit(table, names.index(name)), names)
        spread = _deviations(table, names, numbers, concept)
        found += _by_thing(concept, laid_out(column), laid_out(spread), places.things)
    if not found:
        raise InputError("no column holds a concept. Add one beside the time, such as x [px].")
    found.sort(key=lambda each: each[0])
    _, concepts, values, deviations = zip(*found, strict=True)
    x = np.full((*shape[:2], inputs.shape[1]), np.nan)
    x[places.index[:2]] = inputs[rows]
    return Concepts(
        np.stack(values, -1),
        x,
        concepts,
        np.stack(deviations, -1),
        observed=np.isfinite(x[..., 0]),
        input_unit=unit,
        sequences=places.sequences,
    )


def _inputs(
    table: Table, names: list[str], options: ReadOptions
) -> tuple[list[int], np.ndarray, str]:
    """The columns that hold inputs, each row's inputs, and their unit."""
    frames = [i for i, name in enumerate(names) if role(name) == "frame"][:1]
    timed = [i for i, name in enumerate(names) if name.casefold() == "time"]
    timed = timed or [i for i, name in enumerate(names) if re.fullmatch(r"input(_\d+)?", name)]
    timed = timed or [i for i in [time_column(names)] if i is not None]
    counted = options.fps or options.seconds is False or not timed
    if not (chosen := frames if counted else timed):
        wanted = "frame, which --fps and --no-seconds need" if timed else "time"
        listed = f" Its columns are {titles(table.header, [])}." if any(names) else ""
        raise InputError(
            f"no column is called {wanted}. Name the columns in the first row.{listed}"
        )
    parsed = [table.parse(i, options) for i in chosen]
    inputs = np.array([values for values, _ in parsed]).T
    for row in np.flatnonzero(np.isnan(inputs).any(1)):
        raise InputError(
            f"line {table.lines[row]} has no {names[chosen[0]]}. Fill it in, or delete it."
        )
    if counted:
        return frames + timed, inputs / (options.fps or 1), "s" if options.fps else FRAMES
    return timed, inputs, table.unit(chosen[0]) if parsed[0][1] == "number" else "s"


def _places(
    table: Table, rows: np.ndarray, inputs: np.ndarray, sequence: list[int], thing: list[int]
) -> _Places:
    """Sequences, things and frames all keep the order in which the file first has them."""
    sequences: dict[str, int] = {}
    things: dict[str, int] = {}
    frames: dict[int, dict[tuple[float, ...], int]] = {}
    lines: dict[tuple[int, int, int], int] = {}
    for row in rows.tolist():
        line = table.lines[row]
        own, owner = (_label(table, column, row) for column in (sequence, thing))
        s = sequences.setdefault(own or "0", len(sequences))
        times = frames.setdefault(s, {})
        at = (
            s,
            times.setdefault(tuple(inputs[row]), len(times)),
            things.setdefault(owner, len(things)),
        )
        if lines.setdefault(at, line) != line:
            raise InputError(
                f"lines {lines[at]} and {line} are for the same time. Delete one, or tell them "
                "apart in a column called sequence or thing."
            )
    first, second, third = np.array(list(lines)).T
    return _Places((first, second, third), list(sequences), list(things))


def _label(table: Table, column: list[int], row: int) -> str:
    """Spreadsheets and pandas may write the number 2 as 2.0."""
    if not column:
        return ""
    if not (cell := table.columns[column[0]][row]):
        name = table.header[column[0]]
        raise InputError(f"line {table.lines[row]} has no {name}. Fill it in on every line.")
    return re.sub(r"^'(?=[=+\-@])|(?<=\d)[.,]0+$", "", cell)


def _numbers(
    table: Table, columns: list[int], names: list[str], options: ReadOptions
) -> dict[str, np.ndarray]:
    found = {}
    for i in columns:
        if any(map(cells.is_value, table.columns[i])):
            found[names[i]] = np.array(table.parse(i, options)[0])
        elif not all(map(cells.is_blank, table.columns[i])):
            warn(f"The column {names[i]!r} holds no numbers, so it is left out.")
    return found


def _unit(table: Table, column: int) -> str:
    below = "".join(table.units[column : column + 1]).strip("()[]")
    return split_title(table.header[column])[1] or below or cells.unit_of(table.columns[column])


def _deviations(
    table: Table, names: list[str], numbers: dict[str, np.ndarray], concept: Concept
) -> np.ndarray:
    if (name := concept.name + DEVIATION) not in numbers:
        return np.full(len(table.lines), np.nan)
    if _unit(table, names.index(name)) not in ("", concept.unit):
        raise InputError(f"{name} and {concept.name} have different units. Use one for both.")
    for row in np.flatnonzero(numbers[name] < 0):
        raise InputError(f"line {table.lines[row]}: {name} is negative, which no deviation is.")
    return numbers[name]


def _by_thing(
    concept: Concept, values: np.ndarray, deviations: np.ndarray, things: list[str]
) -> list[tuple[int, Concept, np.ndarray, np.ndarray]]:
    """A column's concepts, each after its rank. Arrays are ``(sequence, frame, thing)``.

    What several things all repeat, other than a pose, belongs to the scene and ranks last.
    """
    repeated = len(things) > 1 and concept.kind not in ("place", "angle")
    if repeated and np.array_equal(values, values[..., [0] * len(things)], equal_nan=True):
        return [(len(things), concept, values[..., 0], deviations[..., 0])]
    found, are_numbered = [], all(map(str.isdecimal, things))
    for k in np.flatnonzero(np.isfinite(values).any((0, 1))).tolist():
        name = owned_name(concept.name, things[k]) if len(things) > 1 else concept.name
        owner = None if not things[k] else int(things[k]) if are_numbered else k + 1
        found.append(
            (k, replace(concept, name=name, thing=owner), values[..., k], deviations[..., k])
        )
    return found

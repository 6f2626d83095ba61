"""Reading tracks, from this library, a spreadsheet or another tracker."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from clap_pyro.concepts import Concept, Concepts, owned_name
from clap_pyro.data.readers import cells
from clap_pyro.data.readers.columns import time_column, titles
from clap_pyro.data.readers.failures import naming
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.table import Table, read_table
from clap_pyro.data.readers.units import SECONDS, symbol
from clap_pyro.data.sequences import FRAMES
from clap_pyro.errors import InputError, warn
from clap_pyro.files import PathLike
from clap_pyro.tracks.columns import DEVIATION, described, key_of, measured_by, split_title

TRACK_FILES = (".csv", ".tsv")

_MOST_BYTES, _MOST_CONCEPTS, _MOST_VALUES = 50 * 2**20, 1000, 20_000_000
_OPTIONS = ("start", "end", "fps", "seconds", "csv_decimal", "day_first")


def read_tracks(path: PathLike, options: ReadOptions | None = None) -> Concepts:
    """Read a CSV with a ``time`` column, optional ``sequence`` and ``thing``, and the concepts.

    A column ``NAME_sd`` is a concept's deviation, and an empty cell is an absent value. A title may
    end with a unit in brackets, and an angle's unit says that it wraps. Where several things
    fill a column, each one's number joins its concept's name, as in ``x2``.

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
    names = _names(table)
    clocks, inputs, unit = _inputs(table, names, options)
    seconds = inputs[:, 0] * SECONDS.get(unit, 1)
    rows = np.flatnonzero(seconds >= (-np.inf if options.start is None else options.start))
    rows = rows[seconds[rows] < options.stretch[1]]
    if not len(rows):
        raise InputError("no row lies between --start and --end. Widen them.")
    places = _places(table, rows, inputs, *(_key(table, names, k) for k in ("sequence", "thing")))
    free = [i for i, name in enumerate(names) if name and not key_of(name) and i not in clocks]
    numbers = _numbers(table, free, names, options)
    spreads = {of: name for name in numbers if (of := measured_by(name, names))}
    columns = [name for name in numbers if name not in spreads.values()]
    for name in (name for name in columns if name.endswith(DEVIATION)):
        warn(f"No column goes with {name!r}, so it is read as a concept.")
    shape = [int(index.max()) + 1 for index in places.index]
    if np.prod(shape) * len(columns) > _MOST_VALUES:
        raise InputError(
            f"{shape[2]} thing(s) in {shape[0]} sequence(s) of up to {shape[1]} frames need more "
            f"than {_MOST_VALUES:,} values. Split the file."
        )

    def laid_out(column: np.ndarray) -> np.ndarray:
        grid = np.full(shape, np.nan)
        grid[places.index] = column[rows]
        return grid

    found = []
    for name in columns:
        concept = described(name, _unit(table, names.index(name)), names)
        spread = _deviations(table, names, numbers, concept, spreads.get(name))
        found += _by_thing(concept, laid_out(numbers[name]), laid_out(spread), places.things)
    if len(found) > _MOST_CONCEPTS:
        raise InputError(
            f"its things and columns make {len(found)} concepts, and the limit is "
            f"{_MOST_CONCEPTS}. Keep fewer of them, or split the file."
        )
    if not found:
        raise InputError("no column holds a concept. Add one beside the time, such as x [px].")
    found.sort(key=lambda each: each[0])
    _, concepts, values, deviations = zip(*found, strict=True)
    further = [names[i][len("input_") :] for i in clocks[len(clocks) + 1 - inputs.shape[1] :]]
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
        input_names=[] if any(map(str.isdecimal, further)) else further,
    )


def _names(table: Table) -> list[str]:
    """Empty for a column that is not read. trackpy writes its frame column twice."""
    names: list[str] = []
    for i, (title, column) in enumerate(zip(table.header, table.columns, strict=True)):
        name = split_title(title)[0]
        if name and name in names and column != table.columns[names.index(name)]:
            raise InputError(
                f"two columns are called {name!r}. Rename one, or give each thing its own rows "
                "and its number in a column called thing."
            )
        if i and not name and any(names) and any(column):  # The first is pandas's index.
            warn(f"Column {i + 1} has no title, so it is left out.")
        names.append("" if name in names else name)
    return names


def _key(table: Table, names: list[str], key: str) -> int | None:
    """The column that best names the rows' sequence or thing. A bare id may only count rows."""
    found = [
        i
        for i, name in enumerate(names)
        if key_of(name) == key
        and (name.casefold() != "id" or len(set(table.columns[i])) < len(table.lines))
    ]
    ranks = {key: -1, "id": 1}
    return min(found, key=lambda i: ranks.get(names[i].casefold(), 0), default=None)


def _parsed(table: Table, column: int, options: ReadOptions) -> tuple[list[float], str]:
    try:
        return table.parse(column, options)
    except InputError as error:
        raise InputError(f"column {table.header[column]!r}: {error}") from None


def _inputs(
    table: Table, names: list[str], options: ReadOptions
) -> tuple[list[int], np.ndarray, str]:
    """The columns that hold inputs, each row's inputs, and their unit."""
    frames = [i for i, name in enumerate(names) if key_of(name) == "frame"][:1]
    timed = [i for i, name in enumerate(names) if name.casefold() == "time"][:1]
    extra = [
        i for i, name in enumerate(names) if key_of(name) == "time" and name.casefold() != "time"
    ]
    timed = timed or [i for i, name in enumerate(names) if name == "t"]
    timed = timed or [i for i in [time_column(names)] if i is not None and i not in extra]
    if not timed:
        timed, extra = extra[:1], extra[1:]
    counted = options.fps or options.seconds is False or not timed
    if not (chosen := frames if counted else timed):
        wanted = "frame, which --fps and --no-seconds need" if timed else "time"
        listed = f" Its columns are {titles(table.header, [])}." if any(names) else ""
        raise InputError(
            f"no column is called {wanted}. Name the columns in the first row.{listed}"
        )
    chosen = chosen + extra
    parsed = [_parsed(table, i, options) for i in chosen]
    days = [table.columns[i] for i, name in enumerate(names) if name.casefold() == "date"]
    if parsed[0][1] == "clock" and days and len(set(days[0])) > 1:
        raise InputError("the date and the time are apart. Join them, as in 2024-01-31 13:02:03.")
    inputs = np.array([values for values, _ in parsed]).T
    for row, column in np.argwhere(np.isnan(inputs)):
        raise InputError(
            f"line {table.lines[row]} has no {names[chosen[column]]}. Fill it in, or delete it."
        )
    if counted:
        inputs[:, 0] /= options.fps or 1
        return frames + timed + extra, inputs, "s" if options.fps else FRAMES
    return chosen, inputs, table.unit(chosen[0]) if parsed[0][1] == "number" else "s"


def _places(
    table: Table, rows: np.ndarray, inputs: np.ndarray, sequence: int | None, thing: int | None
) -> _Places:
    """Frames go in order of time, and numbered things by number. The rest keep the file's order."""
    owns, owners = ([_label(table, column, row) for row in rows] for column in (sequence, thing))
    sequences, things = (list(dict.fromkeys(labels)) for labels in (owns, owners))
    for labels in (sequences, things):
        alike: dict[str, str] = {}
        for label in labels:
            if (first_seen := alike.setdefault(label.casefold().rstrip("."), label)) != label:
                warn(
                    f"{first_seen!r} and {label!r} are kept apart. To join them, spell them alike."
                )
    if all(map(str.isdecimal, things)):
        things.sort(key=int)
    first, third = _positions(owns, sequences), _positions(owners, things)
    second = np.zeros_like(first)
    frames: list[dict[tuple[float, ...], int]] = [{} for _ in sequences]
    lines: dict[tuple[int, int, int], int] = {}
    is_timed = inputs.shape[1] == 1 or not {"input_0", "input_1"} <= set(_names(table))
    in_time = inputs[rows, 0].argsort(kind="stable") if is_timed else range(len(rows))
    for i in in_time:
        line, times = table.lines[rows[i]], frames[first[i]]
        second[i] = times.setdefault(tuple(inputs[rows[i]]), len(times))
        if (other := lines.setdefault((first[i], second[i], third[i]), line)) != line:
            raise InputError(
                f"lines {other} and {line} are for the same time. Delete one, or tell them "
                "apart in a column called sequence or thing."
            )
    return _Places((first, second, third), [name or "0" for name in sequences], things)


def _positions(labels: list[str], order: list[str]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(order)}
    return np.array([numbers[label] for label in labels])


def _label(table: Table, column: int | None, row: int) -> str:
    """Spreadsheets and pandas may write the number 2 as 2.0."""
    if column is None:
        return ""
    if not (cell := table.columns[column][row]):
        name = table.header[column]
        raise InputError(f"line {table.lines[row]} has no {name}. Fill it in on every line.")
    return re.sub(r"^'(?=[=+\-@])|^(\d+)[.,]0+$", r"\1", cell)


def _numbers(
    table: Table, columns: list[int], names: list[str], options: ReadOptions
) -> dict[str, np.ndarray]:
    found = {}
    for i in columns:
        has_values = any(map(cells.is_value, table.columns[i]))
        values, kind = _parsed(table, i, options) if has_values else ([], "text")
        if kind == "number":
            found[names[i]] = np.array(values)
        elif not all(map(cells.is_blank, table.columns[i])):
            warn(f"The column {names[i]!r} holds no numbers, so it is left out.")
    return found


def _unit(table: Table, column: int) -> str:
    below = "".join(table.units[column : column + 1]).strip("()[]")
    return split_title(table.header[column])[1] or below or cells.unit_of(table.columns[column])


def _deviations(
    table: Table,
    names: list[str],
    numbers: dict[str, np.ndarray],
    concept: Concept,
    name: str | None,
) -> np.ndarray:
    if name is None:
        return np.full(len(table.lines), np.nan)
    own, wanted = _unit(table, names.index(name)), concept.unit
    if own and (symbol(own) or own) != (symbol(wanted) or wanted):
        raise InputError(f"{name} and {concept.name} have different units. Use one for both.")
    for row in np.flatnonzero(numbers[name] < 0):
        raise InputError(f"line {table.lines[row]}: {name} is negative, which no deviation is.")
    return numbers[name]


def _by_thing(
    concept: Concept, values: np.ndarray, deviations: np.ndarray, things: list[str]
) -> list[tuple[int, Concept, np.ndarray, np.ndarray]]:
    """A column's concepts, each after its rank. Arrays are ``(sequence, frame, thing)``.

    What belongs to the scene ranks last.
    """
    filled = np.flatnonzero(np.isfinite(values).any((0, 1))).tolist()
    if filled and any(things) and _is_the_scenes(concept, values):
        return [(len(things), concept, np.fmax.reduce(values, -1), np.fmax.reduce(deviations, -1))]
    found, are_numbered = [], all(map(str.isdecimal, things))
    for k in filled:
        name = owned_name(concept.name, things[k]) if len(filled) > 1 else concept.name
        owner = None if not things[k] else int(things[k]) if are_numbered else k + 1
        found.append(
            (k, replace(concept, name=name, thing=owner), values[..., k], deviations[..., k])
        )
    return found


def _is_the_scenes(concept: Concept, values: np.ndarray) -> bool:
    """Whether all the things' rows repeat it. Two things may share a pose by chance."""
    if values.shape[-1] == 1:
        return concept.kind in ("light", "camera")
    given = np.isfinite(values)
    is_repeated = given.any((0, 1)).all() and (given.sum(-1) > 1).any()
    differs = np.fmax.reduce(values, -1) > np.fmin.reduce(values, -1)
    return concept.kind not in ("place", "angle") and bool(is_repeated) and not differs.any()

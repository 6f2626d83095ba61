"""Writing tracks: a row for each sequence, frame and thing."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from clap_pyro.concepts import HALF_TURNS, Concepts, whole_turn
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, as_text, check_output, write_atomically
from clap_pyro.tracks.columns import DEVIATION, key_of, measured_by, split_title


def write_tracks(table: Concepts, out: PathLike) -> None:
    """Write the table as a CSV file, with each concept in its unit and every digit kept.

    A concept that no thing owns, such as the light, is repeated in every thing's row.
    """
    write_atomically(check_output(out, (".csv",)), tracks_text(table))


def tracks_text(table: Concepts) -> str:
    table = _with_stated_turns(table.in_units())
    things = sorted({c.thing for c in table.concepts if c.thing is not None})
    columns = _columns(table)
    rows: list[int | None] = [*things] or [None]
    _check_distinct("sequences", table.sequences)
    size = table.inputs.shape[-1]
    inputs = ["time", *(f"input_{name}" for name in table.input_names)]
    inputs = inputs if len(inputs) == size else [f"input_{i}" for i in range(size)]
    # Time leads: a lone row that starts with "total" or "#" would be read as a remark.
    header = [*(_title(name, table.input_unit) for name in inputs), "sequence"]
    header += ["thing"] * bool(things)
    cells = []
    for (name, unit), owners in columns.items():
        picks = [owners.get(thing, owners.get(None)) for thing in rows]
        for title, part in {
            _title(name, unit): table.values,
            name + DEVIATION: table.deviations,
        }.items():
            absent = np.full(part.shape[:2], np.nan)
            column = np.stack([absent if a is None else part[:, :, a, 0] for a in picks], -1)
            if part is table.values or np.isfinite(column).any():
                header.append(title)
                cells.append(column)
    text = io.StringIO()
    writer, numbers = csv.writer(text, lineterminator="\n"), np.stack(cells, -1)
    writer.writerow(map(as_text, header))
    for s, frame in np.argwhere(table.observed):
        start = [*table.inputs[s, frame].tolist(), as_text(table.sequences[s])]
        for k, row in enumerate(numbers[s, frame].tolist()):
            writer.writerow([*start, *things[k : k + 1], *("" if v != v else v for v in row)])
    return text.getvalue()


def _title(name: str, unit: str) -> str:
    """Empty brackets keep the end of a name such as f(x) from being read as a unit."""
    return f"{name} [{unit}]" if unit or split_title(name)[0] != name else name


def _columns(table: Concepts) -> dict[tuple[str, str], dict[int | None, int]]:
    """For each column's name and unit, the concept that fills it in each thing's rows.

    ``x1`` and ``x2`` share the column ``x``. Any other concept has a column under its whole name.
    """
    stems = [(concept.stem, concept.unit) for concept in table.concepts]
    sharers = Counter(stems[a] for a in np.flatnonzero(table.present.any((0, 1))))
    units, names = Counter(stem for stem, _ in set(stems)), table.names
    columns: dict[tuple[str, str], dict[int | None, int]] = {}
    for a, (concept, (stem, unit)) in enumerate(zip(table.concepts, stems, strict=True)):
        is_shared = sharers[stem, unit] > 1 and units[stem] == 1 and stem not in names
        name = stem if is_shared else concept.name
        if key_of(name) or measured_by(name, names):
            name += "_value"
        if columns.setdefault((name, unit), {}).setdefault(concept.thing, a) != a:
            _check_distinct("concepts", [name, name])
    _check_distinct("concepts", [name for name, _ in columns])
    return columns


def _check_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(
                f"Two {what} are called {name!r}, which a CSV would merge. Rename one."
            )


def _with_stated_turns(table: Concepts) -> Concepts:
    """A symmetric shape's angle wraps sooner than its unit says, so it goes into half turns."""
    factors, concepts = np.ones((len(table.concepts), 1)), list(table.concepts)
    for a, concept in enumerate(concepts):
        if concept.period and not np.isclose(concept.period, whole_turn(concept.unit)):
            factors[a], concepts[a] = (
                2 / concept.period,
                replace(concept, unit=HALF_TURNS, period=2),
            )
    changed = {"values": table.values * factors, "deviations": table.deviations * factors}
    return table.replace(**changed, concepts=concepts)

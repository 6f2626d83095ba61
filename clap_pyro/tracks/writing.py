"""Writing tracks: a row for each sequence, frame and thing."""

import csv
import io
from dataclasses import replace

import numpy as np

from clap_pyro.concepts import HALF_TURNS, Concept, Concepts, owned_name
from clap_pyro.files import PathLike, as_text, check_output, write_atomically
from clap_pyro.tracks.columns import DEVIATION, whole_turn


def write_tracks(table: Concepts, out: PathLike) -> None:
    """Write the table as a CSV file, with each concept in its unit and every digit kept.

    A concept that no thing owns, such as the light, is repeated in every thing's row.
    """
    write_atomically(check_output(out, (".csv",)), tracks_text(table))


def tracks_text(table: Concepts) -> str:
    table = _with_stated_turns(table.in_units())
    things: list[int | None] = list(dict.fromkeys(c.thing for c in table.concepts))
    things = [thing for thing in things if thing is not None]
    columns = _columns(table.concepts, len(things) > 1)
    size = table.inputs.shape[-1]
    inputs = ["time"] if size == 1 else [f"input_{i}" for i in range(size)]
    header = ["sequence", *(_title(name, table.input_unit) for name in inputs)]
    header += ["thing"] * bool(things)
    cells = []
    for (name, unit), owners in columns.items():
        picks = [owners.get(thing, owners.get(None)) for thing in things or [None]]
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
        start = [as_text(table.sequences[s]), *table.inputs[s, frame].tolist()]
        for k, row in enumerate(numbers[s, frame].tolist()):
            writer.writerow([*start, *things[k : k + 1], *("" if v != v else v for v in row)])
    return text.getvalue()


def _title(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name


def _columns(
    concepts: tuple[Concept, ...], has_several_things: bool
) -> dict[tuple[str, str], dict[int | None, int]]:
    """For each column's name and unit, the concept that fills it in each thing's rows."""
    columns: dict[tuple[str, str], dict[int | None, int]] = {}
    for a, concept in enumerate(concepts):
        name, thing = concept.name, concept.thing
        if has_several_things and thing is not None:
            stems = name.removesuffix(f"_{thing}"), name.removesuffix(str(thing))
            stem = next((s for s in stems if s and owned_name(s, thing) == name), name)
            is_taken = any(stem == c.name for c in concepts) or any(
                stem == other and unit != concept.unit for other, unit in columns
            )
            name = name if is_taken else stem
        columns.setdefault((name, concept.unit), {})[thing] = a
    return columns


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

"""Each concept's law in each sequence, as a form with named constants."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import clap_of, concept_names, has_name
from clap_pyro.analysis.law_text import LawTable, is_moving
from clap_pyro.analysis.motion.circles import on_a_circle
from clap_pyro.analysis.motion.events import event_entries
from clap_pyro.analysis.motion.path import FEWEST_VALUES, Path, axis_and_owner
from clap_pyro.analysis.motion.piecewise import FEWEST_POINTS, by_stretches
from clap_pyro.analysis.summaries import Summaries, shared_laws, under_own_laws, under_untrained_law
from clap_pyro.analysis.table_laws import Family, Source, TableLaws
from clap_pyro.analysis.trust import judge
from clap_pyro.concepts import HALF_TURNS, Concept, Concepts, owned_name
from clap_pyro.data.episodes import choose
from clap_pyro.errors import warn
from clap_pyro.laws import JointLaw
from clap_pyro.laws.base import defines
from clap_pyro.laws.forces.mechanics import PAIR_FORCES
from clap_pyro.laws.readable.any_form import Polynomial
from clap_pyro.laws.readable.series import LONG
from clap_pyro.laws.readable.summary import Summary
from clap_pyro.registry import LAWS
from clap_pyro.runtime.kinds import picture_changes
from clap_pyro.runtime.trained import Data, TrainedModel

OF_PATHS = ("circle", "pendulum", "piecewise")
"""Forms of a thing's whole path, which are no one concept's law."""

_ANGLE = "It is an angle, in half turns (1 is 180°), times the shape's symmetry if it has one."
_COUPLING = (*PAIR_FORCES, "contact")
_COUPLED = "This reads the place alone, and ignores the shared forces between things."
_OWN_SCALE = "Its constants are on a scale from -1 to 1 across the frame."
_KEYS = ("form", "probability", "constants", "equation", "unexplained", "misfit", "outliers")


@dataclass(frozen=True)
class Column:
    """One concept, as it was read.

    :param table: the concept alone, in the ``unit`` of its constants.
    :param is_free: whether any form was allowed, so that its path may have events.
    """

    table: Concepts
    summaries: Summaries
    unit: str = ""
    note: str = ""
    is_free: bool = False


@dataclass(frozen=True)
class Fits:
    """A table of laws, and for each sequence and entry the values and the fit behind it."""

    laws: LawTable
    behind: dict[tuple[int, int], tuple[Path, Summary]]

    def of(self, row: int, law: dict[str, Any]) -> tuple[Path, Summary] | None:
        return self.behind.get((row, id(law)))


def read_laws(
    model: Source, data: Data | Concepts | None = None, *, seed: int = 0, law: Family | None = None
) -> LawTable:
    """The likeliest form and its constants, for each sequence and concept: ``laws --json``.

    A concept whose trained law has named constants is read under that law, and any other may have
    any readable form. Constants are in their concept's ``unit``, and each sequence has the
    ``input_unit`` of its periods and rates. Constants that all sequences share are under
    ``shared``: those that a model inferred from its training data, or those of the table.

    :param model: a model, with its ``data``; or a table of :class:`~clap_pyro.Concepts` alone.
    :param law: for a table, a readable law or a Pyro program to impose; or ``"circle"``,
        ``"pendulum"`` or ``"piecewise"``, to impose on each thing's path.
    """
    if isinstance(model, Concepts) and data is None:
        return fit_table(model, seed, law).laws
    with torch.no_grad():
        laws = TableLaws.of(model, data, law)
        assert isinstance(model, TrainedModel)
        table, own, shared = laws.table, under_own_laws(laws, seed), shared_laws(laws, seed)
        columns = [_read(model, table, a, own.get(a), seed) for a in range(len(table.concepts))]
        changes = picture_changes(clap_of(model), table, model.domain.shape, model.device)
        return _assembled(table, columns, shared, changes, seed).laws


@torch.no_grad()
def fit_table(
    table: Concepts,
    seed: int,
    law: Family | None = None,
    changes: np.ndarray | None = None,
    brief: Collection[int] = (),
) -> Fits:
    """:param changes: what :func:`picture_changes` gave, if there is a picture.

    :param brief: concepts that matter too little to be read as more than a polynomial.
    """
    shared, imposed = [], str(law) if law in OF_PATHS else ""
    law = "auto" if imposed or not law else law
    if _joins(law):
        laws = TableLaws.of(table, None, law)
        table, own, shared = laws.table, under_own_laws(laws, seed, True), shared_laws(laws, seed)
        columns = [
            Column(table.select(a), own[a], c.unit)
            if a in own
            else _afresh(table.select(a), "auto", seed)
            for a, c in enumerate(table.concepts)
        ]
    else:
        columns = [
            _briefly(table.in_unit(a), seed)
            if a in brief
            else _afresh(table.in_unit(a), _family_of(concept, law, imposed), seed)
            for a, concept in enumerate(table.concepts)
        ]
    return _assembled(table, columns, shared, changes, seed, imposed)


def _family_of(concept: Concept, law: Family, imposed: str) -> Family:
    """A look is constant, and an angle has no drag, whatever law is imposed on the rest."""
    if concept.period and imposed == "pendulum":
        return imposed
    return "auto" if concept.still or (concept.period and law == "drag") else law


def _assembled(
    table: Concepts,
    columns: list[Column],
    shared: list[dict[str, Any]],
    changes: np.ndarray | None,
    seed: int,
    imposed: str = "",
) -> Fits:
    sizes = _signal_to_noise(table) if changes is None else changes
    coupled = {a for entry in shared if entry["form"] in _COUPLING for a in entry["concepts"]}
    paths, sequences, behind = _paths(columns, changes is None), [], {}
    values = (np.ma.masked_invalid(column.table.values) for column in columns)
    ranges = np.stack([np.ma.ptp(own, 1).max((1, 2)).filled(0) for own in values], 1)
    for s, name in enumerate(table.sequences):
        found, events, entries = [[number[s] for number in c.summaries] for c in columns], {}, []
        for k, axes in enumerate(paths):
            if not all(columns[a].is_free and _is_timed(columns[a]) for a in axes):
                continue
            path, laws = Path.of([columns[a].table for a in axes], s), [found[a][0] for a in axes]
            may_turn = len(path) >= FEWEST_VALUES and imposed != "piecewise"
            circle = on_a_circle(path, seed, imposed) if may_turn else None
            if circle and (imposed or not circle[0].doubt):
                entries.append(_joint_entry(table, axes, columns[axes[0]], circle[0]))
                behind[s, id(entries[-1])] = circle[1], circle[0]
            elif len(path) >= FEWEST_POINTS:
                laws, events[k] = by_stretches(path, laws, seed, imposed == "piecewise")
                for a, law in zip(axes, laws, strict=True):
                    found[a] = [law]
        if imposed and not (events if imposed == "piecewise" else entries):
            needs = (
                f"{FEWEST_POINTS} points" if imposed == "piecewise" else "an x and a y that curve"
            )
            warn(f"--law {imposed} applies to no thing's path, since it needs {needs}.")
        for a, column in enumerate(columns):
            main = int(sizes[s, a].argmax()) % len(found[a])
            entries.append(entry := _entry(table, a, column, found[a], main))
            if _is_timed(column):
                behind[s, id(entry)] = Path.of([column.table], s), found[a][0]
            if a in coupled and entry["form"] != "constant":
                own_scale = _OWN_SCALE * bool(entry["constants"] and "unit" not in entry)
                entry["note"] = f"{entry['note']} {_COUPLED} {own_scale}".strip()
        for entry in entries:
            if (own := behind.get((s, id(entry)))) and len(own[0]):
                entry |= {"start": float(own[0].times[0]), "end": float(own[0].times[-1])}
        _sort(entries, sizes[s].sum(-1), changes is not None)
        judge(entries, table, s, paths, ranges[s])
        _mark_parts(entries)
        trusted = {law["concept"] for law in entries if law["trusted"]}
        owned = {
            table.concepts[paths[k][0]].thing or k + 1: own
            for k, own in events.items()
            if trusted.intersection(paths[k])
        }
        sequence = {"laws": entries, "events": event_entries(owned), "input_unit": table.input_unit}
        sequences.append(({} if name == str(s) else {"name": name}) | sequence)
    for entry in shared:
        entry["names"] = [table.concepts[a].name for a in entry["concepts"]]
    return Fits({"sequences": sequences} | ({"shared": shared} if shared else {}), behind)


def _is_timed(column: Column) -> bool:
    """Whether it is one number along one input that does not repeat."""
    one = column.table
    return one.inputs.shape[-1] == len(column.summaries) == 1 and not any(one.input_periods)


def _paths(columns: list[Column], is_table: bool) -> list[list[int]]:
    """Each thing's places in one unit, x first. In a table with none, each column is a path."""
    concepts = [column.table.concepts[0] for column in columns]
    paths: dict[Any, list[int]] = {}
    for a, concept in enumerate(concepts):
        if concept.kind == "place" and not concept.still:
            paths.setdefault(
                (concept.thing or axis_and_owner(concept)[1], concept.unit), []
            ).append(a)
    if not paths and is_table:
        return [[a] for a, c in enumerate(concepts) if c.kind == "learnt" and not c.still]
    return [
        sorted(axes, key=lambda a: axis_and_owner(concepts[a]))
        for axes in paths.values()
        if len(axes) <= 3
    ]


def _sort(entries: list[dict[str, Any]], sizes: np.ndarray, has_picture: bool) -> None:
    """A circle comes before its x and y, and a pendulum's angle between them."""

    owners = {law["concept"]: law.get("thing") for law in entries}

    def size(law: dict[str, Any]) -> float:
        own = sizes[law.get("concepts", [law["concept"]])]
        # A model may draw it by an angle, and not by its places.
        if law["form"] == "circle" or ("concepts" in law and not own.any()):
            own = sizes[[a for a, thing in owners.items() if thing == law.get("thing")]]
            return float(own.max())
        return float(own.mean())

    if not has_picture:
        # With no picture to go by, what moves a whole thing comes before what only changes it.
        entries.sort(
            key=lambda x: (x["form"] == "constant", x["kind"] not in ("place", "angle"), -size(x))
        )
        return
    for law in entries:
        law["change"] = size(law)
    # Things are numbered from the best, and the camera and the light come after them.
    entries.sort(key=lambda law: (not is_moving(law), law.get("thing", np.inf), -law["change"]))


def _mark_parts(entries: list[dict[str, Any]]) -> None:
    """Of a thing on a circle, the places and any angle of the same period say nothing more."""
    for joint in (law for law in entries if "concepts" in law and law["trusted"]):
        period = joint["constants"]["period"]["mean"]
        for law in (law for law in entries if law is not joint):
            own = law["constants"].get("period", {"mean": 0})["mean"]
            turns_with_it = law["kind"] == "angle" and abs(own / period - 1) < 0.02
            if law["concept"] in joint["concepts"] or (
                turns_with_it and law.get("thing") == joint.get("thing")
            ):
                law["part_of"] = joint["name"]


def _joins(law: Family) -> bool:
    """Whether the law's concepts or sequences cannot be read one at a time."""
    family = LAWS.find(LAWS.name(law), [law])
    return issubclass(family, JointLaw) or defines(family, "shared_model") or bool(family.serves)


def _read(model: TrainedModel, table: Concepts, a: int, own: Summaries | None, seed: int) -> Column:
    """A model's concept is read in a unit only where its run names one."""
    concept, family = table.concepts[a], model.config.model.concept_laws[a]
    name, note = concept_names(model).get(a), _ANGLE * bool(concept.period)
    if name and name.scale:
        # A plug-in's priors are written for the concept as it is, and an angle wraps.
        if not (name.scale.wrap or concept.period or (own and ":" in family)):
            return _afresh(table.in_unit(a), family if own else "auto", seed)
        note = "Its constants are on the concept's own scale"
        if name.is_place:
            note += ", which runs from -1 to 1 across the frame"
        elif len(name.scale.coefficients) == 2 and name.unit:
            note += f", on which 1 is {abs(name.scale.coefficients[1]):.4g} {name.unit}"
        note += "."
    unscaled = table.select(a).replace(concepts=[replace(concept, scale=None)])
    return Column(unscaled, own or under_untrained_law(unscaled, "auto", seed), "", note, not own)


def _afresh(one: Concepts, family: Family, seed: int) -> Column:
    summaries, unit = under_untrained_law(one, family, seed), one.concepts[0].unit
    unit, note = ("", _ANGLE) if unit == HALF_TURNS else (unit, "")
    return Column(one, summaries, unit, note, family == "auto")


def _briefly(one: Concepts, seed: int) -> Column:
    few = choose(one.present[..., 0], LONG, np.random.default_rng(0))
    few = one.observed if one.concepts[0].still else few
    return replace(_afresh(one.replace(observed=few), Polynomial, seed), table=one)


def _entry(
    table: Concepts, a: int, column: Column, found: list[Summary], main: int
) -> dict[str, Any]:
    concept = table.concepts[a]
    label: dict[str, Any] = {"concept": a, "kind": concept.kind}
    label |= {"name": concept.name} if has_name(concept, a) else {}
    label |= {"thing": concept.thing} if concept.thing is not None else {}
    if concept.kind == "place":
        label["axis"], label["owner"] = axis_and_owner(concept)
    label |= {"unit": column.unit} if column.unit else {}
    numbers = [_fields(summary) | {"note": summary.doubt} for summary in found]
    label |= _fields(found[main]) | {"doubt": found[main].doubt, "note": column.note}
    return label | ({"numbers": numbers} if numbers[1:] else {})


def _joint_entry(table: Concepts, axes: list[int], column: Column, law: Summary) -> dict[str, Any]:
    entry = _entry(table, axes[0], column, [law], 0) | {"concepts": axes}
    if law.form == "circle":
        return entry | {"name": ", ".join(table.names[a] for a in axes)}
    name = owned_name("swing", str(entry["owner"])) if len(table.names[axes[0]]) > 1 else "swing"
    return entry | {"name": name, "kind": "angle", "unit": "°", "length_unit": column.unit}


def _fields(law: Summary) -> dict[str, Any]:
    fields = {key: getattr(law, key) for key in _KEYS} | {"poor_fit": law.poor_fit}
    fields |= {"halves": law.halves} if law.halves else {}
    segments = [
        {"start": start, "end": end, **_fields(own), "trusted": not (law.doubt or own.doubt)}
        for start, end, own in law.segments
    ]
    return fields | ({"segments": segments} if segments else {})


def _signal_to_noise(table: Concepts) -> np.ndarray:
    """``(sequence, concept, number)``: the spread over the deviation, or else over a step."""
    values, deviations = map(np.ma.masked_invalid, (table.values, table.deviations))
    steps = np.ma.median(np.ma.abs(values[:, 1:] - values[:, :-1]), 1).filled(0)
    noise = np.ma.median(deviations, 1).filled(0)
    return (values.std(1) / np.where(noise > 0, noise, steps)).filled(0)

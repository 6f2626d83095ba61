"""Each concept's law in each sequence, as a form with named constants."""

import csv
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from clap_pyro.analysis.concepts import clap_of, concept_names, has_name
from clap_pyro.analysis.summaries import Summaries, shared_laws, under_own_laws, under_untrained_law
from clap_pyro.analysis.table_laws import Family, Source, TableLaws
from clap_pyro.concepts import HALF_TURNS, Concepts
from clap_pyro.files import PathLike, as_text, atomic_path, check_output
from clap_pyro.laws import JointLaw
from clap_pyro.laws.base import defines
from clap_pyro.laws.forces.mechanics import PAIR_FORCES
from clap_pyro.laws.readable.summary import Summary
from clap_pyro.registry import LAWS
from clap_pyro.runtime.kinds import picture_changes
from clap_pyro.runtime.trained import Data, TrainedModel

LawTable = dict[str, list[dict[str, Any]]]

_ANGLE = "It is an angle, in half turns (1 is 180°), times the shape's symmetry if it has one."
_COUPLING = (*PAIR_FORCES, "contact")
_COUPLED = "This reads the place alone, and ignores the shared forces between things."
_OWN_SCALE = "Its constants are on a scale from -1 to 1 across the frame."
_UNSEEN = 0.002
"""The share of its thing's change below which text and pages only name a concept."""
_COLUMNS = ("concept", "name", "form", "probability", "poor_fit", "unexplained", "equation")
_USERS_TEXT = ("name", "unit", "input_unit")
_HEADER = ("sequence", *_COLUMNS, "constant", "mean", "low", "high", "unit", "input_unit")

_Read = tuple[Summaries, str, str]
"""A concept's summaries, the unit of their constants, and a note on that."""


@torch.no_grad()
def read_laws(
    model: Source, data: Data | Concepts | None = None, *, seed: int = 0, law: Family | None = None
) -> LawTable:
    """The likeliest form and its constants, for each sequence and concept: ``laws --json``.

    A concept whose trained law has named constants is read under that law, and any other under
    ``auto``. Constants are in their concept's ``unit``, and each sequence has the ``input_unit`` of
    its periods and rates. Constants that all sequences share are under ``shared``: those that a
    model inferred from its training data, or those of the table.

    :param model: a model, with its ``data``; or a table of :class:`~clap_pyro.Concepts` alone.
    :param law: for a table, a readable law or a Pyro program to use in place of ``auto``.
    """
    changes, shared = None, []
    if isinstance(model, Concepts) and data is None and _joins(law):
        laws = TableLaws.of(model, None, law)
        table, own, shared = laws.table, under_own_laws(laws, seed, True), shared_laws(laws, seed)
        found = [
            (own[a], c.unit, "") if a in own else _read_afresh(table.select(a), "auto", seed)
            for a, c in enumerate(table.concepts)
        ]
    elif isinstance(model, Concepts) and data is None:
        table = model
        columns = [table.in_unit(a) for a in range(len(table.concepts))]
        found = [_read_afresh(one, law or "auto", seed) for one in columns]
    else:
        laws = TableLaws.of(model, data, law)
        assert isinstance(model, TrainedModel)
        table, own, shared = laws.table, under_own_laws(laws, seed), shared_laws(laws, seed)
        found = [_read(model, table, a, own.get(a), seed) for a in range(len(table.concepts))]
        changes = picture_changes(clap_of(model), table, model.domain.shape, model.device)
    sizes = _signal_to_noise(table) if changes is None else changes
    sequences: list[dict[str, Any]] = []
    for s, name in enumerate(table.sequences):
        entries = [_entry(table, s, a, read, sizes[s, a]) for a, read in enumerate(found)]
        if changes is None:
            entries.sort(key=lambda law: (_rank(law), -sizes[s, law["concept"]].sum()))
        else:
            entries = [
                law | {"change": c.sum().item()} for law, c in zip(entries, changes[s], strict=True)
            ]
            # Things are numbered from the best, and the camera and the light come after them.
            entries.sort(
                key=lambda law: (not is_moving(law), law.get("thing", np.inf), -law["change"])
            )
        label = {} if name == str(s) else {"name": name}
        sequences.append(label | {"laws": entries, "input_unit": table.input_unit})
    coupled = {a for entry in shared if entry["form"] in _COUPLING for a in entry["concepts"]}
    for entry in (entry for sequence in sequences for entry in sequence["laws"]):
        if entry["concept"] in coupled and entry["form"] != "constant":
            own_scale = _OWN_SCALE * bool(entry["constants"] and "unit" not in entry)
            entry["note"] = f"{entry['note']} {_COUPLED} {own_scale}".strip()
    for entry in shared:
        entry["names"] = [table.concepts[a].name for a in entry["concepts"]]
    return {"sequences": sequences} | ({"shared": shared} if shared else {})


def save_laws(table: LawTable, out: PathLike) -> None:
    """Write what :func:`read_laws` gave as a CSV, with a row for each constant."""
    with (
        atomic_path(check_output(out, (".csv",))) as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, _HEADER, extrasaction="ignore")
        writer.writeheader()
        for s, sequence in enumerate(table["sequences"]):
            name = as_text(sequence.get("name", str(s)))
            for law in sequence["laws"]:
                texts = {key: as_text((sequence | law).get(key, "")) for key in _USERS_TEXT}
                for constant, ends in (law["constants"] or {"": {}}).items():
                    writer.writerow(law | texts | {"sequence": name, "constant": constant} | ends)
        for law in table.get("shared", []):
            row = {
                "sequence": "shared",
                "name": as_text(" ".join(law["names"])),
                "form": law["form"],
            }
            writer.writerows(row | {"constant": k} | ends for k, ends in law["constants"].items())


def describe_laws(table: LawTable) -> Iterator[str]:
    """What :func:`read_laws` gave, as lines of text. Concepts that hardly move are only named."""
    yield from ["shared by all sequences"] if table.get("shared") else []
    for law in table.get("shared", []):
        yield f"  {', '.join(law['names'])}: {law['form']}"
        yield from [f"    {law['note']}"] if law["note"] else []
        if "distances" in law:
            near, *_, far = law["distances"]
            yield f"    The data had distances of {near:.3g} to {far:.3g}."
        yield from _constant_lines(law)
    for s, sequence in enumerate(table["sequences"]):
        unit = sequence.get("input_unit")
        yield f"sequence {sequence.get('name', s)}" + f", with t in {unit}" * bool(unit)
        yield from [f"  {sequence['note']}"] if "note" in sequence else []
        for law in filter(is_moving, sequence["laws"]):
            title = law.get("name", f"concept {law['concept']}")
            title += f", in {law['unit']}" if law.get("unit") else ""
            yield f"  {title}: {law['form']}, probability {law['probability']:.2f}"
            yield from (f"    {law[key]}" for key in ("equation", "note") if law[key])
            yield from _constant_lines(law)
        rest = sorted((x for x in sequence["laws"] if not is_moving(x)), key=lambda x: x["concept"])
        if unseen := [law for law in rest if law["form"] != "constant"]:
            yield f"  too small to see: {_listed(unseen)}"
        if still := [law for law in rest if law["form"] == "constant"]:
            yield f"  constant: {_listed(still)}"


def is_moving(law: dict[str, Any]) -> bool:
    """Whether an entry's concept changes, and by enough to see."""
    return law["form"] != "constant" and law.get("change", 1) >= _UNSEEN


def _constant_lines(law: dict[str, Any]) -> Iterator[str]:
    for name, c in law["constants"].items():
        yield f"    {name:<12} {c['mean']:>11.5g}   90%: {c['low']:.5g} to {c['high']:.5g}"


def _joins(law: Family | None) -> bool:
    """Whether the law's concepts or sequences cannot be read one at a time."""
    family = LAWS.find(LAWS.name(law or "auto"), [law or "auto"])
    return issubclass(family, JointLaw) or defines(family, "shared_model") or bool(family.serves)


def _listed(laws: list[dict[str, Any]]) -> str:
    names = [str(law.get("name", law["concept"])) for law in laws]
    others = [name for name in names if not name.startswith("look_")]
    looks = len(names) - len(others)
    return ", ".join([*others, f"{looks} looks"] if looks > 1 else names)


def _read(model: TrainedModel, table: Concepts, a: int, own: Summaries | None, seed: int) -> _Read:
    """A model's concept is read in a unit only where its run names one."""
    concept, family = table.concepts[a], model.config.model.concept_laws[a]
    name, note = concept_names(model).get(a), _ANGLE * bool(concept.period)
    if name and name.scale:
        # A plug-in's priors are written for the concept as it is, and an angle wraps.
        if not (name.scale.wrap or concept.period or (own and ":" in family)):
            return _read_afresh(table.in_unit(a), family if own else "auto", seed)
        note = "Its constants are on the concept's own scale"
        if name.is_place:
            note += ", which runs from -1 to 1 across the frame"
        elif len(name.scale.coefficients) == 2 and name.unit:
            note += f", on which 1 is {abs(name.scale.coefficients[1]):.4g} {name.unit}"
        note += "."
    unscaled = table.select(a).replace(concepts=[replace(concept, scale=None)])
    return own or under_untrained_law(unscaled, "auto", seed), "", note


def _read_afresh(one: Concepts, family: Family, seed: int) -> _Read:
    summaries, unit = under_untrained_law(one, family, seed), one.concepts[0].unit
    return (summaries, "", _ANGLE) if unit == HALF_TURNS else (summaries, unit, "")


def _entry(table: Concepts, row: int, a: int, read: _Read, sizes: np.ndarray) -> dict[str, Any]:
    """The main entry is that of the number with the greatest of these ``sizes``."""
    (found, unit, note), concept = read, table.concepts[a]
    count = np.isfinite(table.values[row, :, a, 0]).sum()
    label: dict[str, Any] = {"concept": a, "kind": concept.kind}
    label |= {"name": concept.name} if has_name(concept, a) else {}
    label |= {"thing": concept.thing} if concept.thing is not None else {}
    label |= {"unit": unit} if unit else {}
    entries = [_fields(number[row], note, count) for number in found]
    return label | (entries[sizes.argmax()] | {"numbers": entries} if entries[1:] else entries[0])


def _fields(summary: Summary, caveat: str, count: int) -> dict[str, Any]:
    note = ""
    if summary.form == "none" and count < 2:
        note = f"It is present in {count} frame(s), which is too few for a law."
    elif summary.form == "none":
        note = "No readable form fits: every fit is poor."
    elif summary.poor_fit:
        note = f"The fit is poor: it leaves {summary.unexplained:.0%} of the variance unexplained."
    return asdict(summary) | {"poor_fit": summary.poor_fit, "note": f"{note} {caveat}".strip()}


def _rank(law: dict[str, Any]) -> int:
    """With no picture to go by, what moves a whole thing comes before what only changes it."""
    return 2 if law["form"] == "constant" else int(law["kind"] not in ("place", "angle"))


def _signal_to_noise(table: Concepts) -> np.ndarray:
    """``(sequence, concept, number)``: the spread over the deviation, or else over a step."""
    values, deviations = map(np.ma.masked_invalid, (table.values, table.deviations))
    steps = np.ma.median(np.ma.abs(values[:, 1:] - values[:, :-1]), 1).filled(0)
    noise = np.ma.median(deviations, 1).filled(0)
    return (values.std(1) / np.where(noise > 0, noise, steps)).filled(0)

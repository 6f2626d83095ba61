"""A table of laws as a CSV file, and as lines of text."""

import csv
from collections.abc import Iterator
from itertools import chain
from typing import Any

from clap_pyro.analysis.quantities import unit_of
from clap_pyro.files import PathLike, as_text, atomic_path, check_output

LawTable = dict[str, list[dict[str, Any]]]

_UNSEEN = 0.002
"""The share of its thing's change below which the text only names a concept."""
_COLUMNS = ("concept", "name", "form", "probability", "poor_fit", "unexplained", "equation")
_USERS_TEXT = ("name", "unit", "input_unit", "note")
_HEADER = (
    *("sequence", *_COLUMNS, "constant", "mean", "low", "high", "unit", "input_unit"),
    *("constant_unit", "thing", "trusted", "start", "end", "note"),
)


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
            stretches = (
                [law, *(law | own for own in law.get("segments", []))] for law in sequence["laws"]
            )
            for law in chain(*stretches):
                texts = {key: as_text((sequence | law).get(key, "")) for key in _USERS_TEXT}
                for constant, ends in (law["constants"] or {"": {}}).items():
                    own = as_text(unit_of(constant, law, sequence.get("input_unit", "")))
                    row = {"sequence": name, "constant": constant, "constant_unit": own}
                    writer.writerow(law | texts | row | ends)
            for event in sequence.get("events", []):
                rows = _event_rows(event, sequence["input_unit"])
                writer.writerows(row | {"sequence": name} for row in rows)
            if "error" in sequence:
                writer.writerow({"sequence": name, "note": as_text(sequence.get("note", ""))})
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
            for own in law.get("segments", []):
                stretch = f"from {own['start']:g} to {own['end']:g}"
                yield f"    {stretch}: {own['equation'] or own['form']}"
        rest = sorted((x for x in sequence["laws"] if not is_moving(x)), key=lambda x: x["concept"])
        if unseen := [law for law in rest if law["form"] != "constant"]:
            yield f"  too small to see: {_listed(unseen)}"
        if still := [law for law in rest if law["form"] == "constant"]:
            yield f"  constant: {_listed(still)}"


def is_moving(law: dict[str, Any]) -> bool:
    """Whether an entry's concept changes, and by enough to see."""
    return law["form"] != "constant" and law.get("change", 1) >= _UNSEEN


def _event_rows(event: dict[str, Any], time: str) -> Iterator[dict[str, Any]]:
    row = {"name": "event", "form": event["kind"], "start": event["time"], "end": event["time"]}
    for side in ("before", "after"):
        for thing, velocity in zip(event["things"], event[side], strict=True):
            for axis, value in zip(event["axes"], velocity, strict=True):
                yield row | {
                    "thing": thing,
                    "constant": as_text(f"{axis}_velocity_{side}"),
                    "mean": value,
                    "constant_unit": as_text(unit_of("velocity", event, time)),
                }
    for name, ends in event.get("constants", {}).items():
        yield row | {"thing": event["things"][0], "constant": name} | ends


def _constant_lines(law: dict[str, Any]) -> Iterator[str]:
    for name, c in law["constants"].items():
        yield f"    {name:<12} {c['mean']:>11.5g}   90%: {c['low']:.5g} to {c['high']:.5g}"


def _listed(laws: list[dict[str, Any]]) -> str:
    names = [str(law.get("name", law["concept"])) for law in laws]
    others = [name for name in names if not name.startswith("look_")]
    looks = len(names) - len(others)
    return ", ".join([*others, f"{looks} looks"] if looks > 1 else names)

"""A sequence's laws and events in plain sentences, with each number rounded to its error."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from clap_pyro.analysis.quantities import plus_minus, rounded, three_digits, unit_of

Entry = Mapping[str, Any]

_SLIGHT_BEND = 0.15
"""A parabola is told as steady motion if its velocity changes by less than this share."""
_STRAIGHT = 0.3
"""A direction is named by one axis if the other's part is under this share of it."""
_MOST_LISTED, _WHOLE = 3, 0.8
"""Things with no law that are named; and the share of a clip for which a law needs no times."""
_TRENDS = ("line", "parabola")
_UNTOLD = ("start", "phase", "centre", "overtones", "decay")


def instant(time: float, sequence: Entry) -> str:
    """A time, to about a thousandth of the sequence's length."""
    first, last = _ends(sequence)
    return f"{time:.{max(2 - math.floor(math.log10(last - first or 1)), 0)}f}"


def sentences(sequence: Entry) -> list[str]:
    """One for each thing, then one for each collision. Things with no law come last."""
    groups: dict[Any, list[Entry]] = {}
    for law in sequence["laws"]:
        if not (law["minor"] or "part_of" in law):
            groups.setdefault(law.get("thing", law.get("owner", title_of(law))), []).append(law)
    told, doubted = list[str](), list[str]()
    for laws in groups.values():
        subject, trusted = _subject(laws[0], sequence), [law for law in laws if law["trusted"]]
        is_scenery = laws[0]["kind"] in ("camera", "light") and "thing" not in laws[0]
        is_aside = "things" in sequence and "thing" not in laws[0]
        if trusted and not (is_scenery and told):
            told.append(f"{subject} {_Teller(sequence, trusted).predicate()}.")
        elif not (trusted or (is_aside and (told or doubted))):
            doubt = laws[0]["note"].partition(". ")[0].removesuffix(".")
            doubted.append(f"{subject} has no trusted law. {doubt}.")
    told += _collisions(sequence)
    shown = 0 if told and len(doubted) > 1 else _MOST_LISTED
    rest = [f"No law is trusted for {len(doubted) - shown} more."] * (len(doubted) > shown)
    return told + doubted[:shown] + rest or [sequence.get("note", "Nothing was found to move.")]


def title_of(law: Entry) -> str:
    return str(law.get("name", f"concept {law['concept']}"))


def _ends(sequence: Entry) -> tuple[float, float]:
    ends = [law[end] for law in sequence["laws"] if "end" in law for end in ("start", "end")]
    return min(ends, default=0), max(ends, default=0)


def _owner(thing: int, sequence: Entry) -> str:
    """What a table calls that thing."""
    named = (
        law["owner"] for law in sequence["laws"] if law.get("thing") == thing and "owner" in law
    )
    return next(named, str(thing))


def _subject(law: Entry, sequence: Entry) -> str:
    colours = {own["thing"]: own["colour"] for own in sequence.get("things", [])}
    if colours.get(thing := law.get("thing", 0)):
        return f"The {colours[thing]} thing" + f" ({thing})" * (len(colours) > 1)
    if "thing" in law or law.get("owner"):
        return f"Thing {law.get('owner') or _owner(thing, sequence)}"
    if "things" not in sequence:
        return "The thing" if "owner" in law else title_of(law)
    is_mode = title_of(law).startswith("mode_")
    return "The picture" if is_mode else f"The picture's {title_of(law).replace('_', ' ')}"


def _collisions(sequence: Entry) -> Iterator[str]:
    for event in (e for e in sequence.get("events", []) if e["kind"] == "collision"):
        heavy, light = (_owner(thing, sequence) for thing in event["things"])
        constants, time = event["constants"], sequence["input_unit"]
        when = f"{instant(event['time'], sequence)} {time}".strip()
        before, after = (
            " and ".join(three_digits(math.hypot(*own)) for own in event[side])
            for side in ("before", "after")
        )
        speeds = f"{before} to {after} {unit_of('speed', event, time)}".strip()
        text = (
            f"At {when}, things {heavy} and {light} collide, and their speeds go from {speeds}. "
            f"Thing {heavy} has {rounded(constants['mass_ratio'])} times the mass of thing {light}"
        )
        if "restitution" in constants:
            text += f", and the restitution is {rounded(constants['restitution'])}"
        yield f"{text}."


@dataclass(frozen=True)
class _Teller:
    """:param laws: one thing's trusted laws, the main one first."""

    sequence: Entry
    laws: Sequence[Entry]

    def predicate(self) -> str:
        laws, main = self.laws, self.laws[0]
        if main["kind"] == "place":  # Whichever axis has more to tell leads.
            laws = [law for law in laws if law["kind"] == "place"]
            main = min(
                laws,
                key=lambda law: (law["form"] in (*_TRENDS, "piecewise"), law["form"] == "line"),
            )
            laws = [law for law in laws if law.get("unit") == main.get("unit")]
        else:
            laws = [main]
        if main["form"] != "piecewise":
            first, last = _ends(self.sequence)
            is_partial = main.get("end", last) - main.get("start", first) < _WHOLE * (last - first)
            when = f" while it is followed, from {self._span(main)}" if is_partial else ""
            return self._of(main, laws) + when
        # The stretch whose constants the main law gives.
        k, own = next(
            (k, s) for k, s in enumerate(main["segments"]) if s["constants"] == main["constants"]
        )
        parts = [
            {**law, **law["segments"][k]} if "segments" in law else law
            for law in laws
            if "segments" not in law or law["segments"][k]["trusted"]
        ]
        span, count = self._span(own), len(main["segments"])
        return f"{self._of({**main, **own}, parts)} from {span}, one of its {count} stretches"

    def _span(self, law: Entry) -> str:
        start, end = (instant(law[key], self.sequence) for key in ("start", "end"))
        return f"{start} to {end} {self.sequence['input_unit']}".strip()

    def _of(self, law: Entry, axes: Sequence[Entry]) -> str:
        form, constants, value = law["form"], law["constants"], partial(self._value, law)
        is_aside = "thing" in law and law["kind"] not in ("place", "angle")
        listed = [f"{name} {value(name)}" for name in constants if not name.endswith(_UNTOLD)]
        text = f"has the form “{form}”" + f", with {', '.join(listed[:_MOST_LISTED])}" * bool(
            listed
        )
        if form == "circle":
            text = f"goes round a circle of radius {value('radius')} every {value('period')}"
        elif form == "bounce" and "acceleration" in constants:
            arcs = [
                own for own in axes if own["form"] == form and "acceleration" in own["constants"]
            ]
            text = (
                f"{self._accelerating(arcs)}, and bounces with restitution {value('restitution')}"
            )
        elif form == "bounce":
            text = f"moves, and rebounds, at {value('speed')}"
        elif form == "drag":
            text = f"settles to a terminal speed of {value('terminal_speed')}"
        elif "gravity" in constants:
            angle = round(constants["amplitude"]["mean"])
            text = f"swings by {angle}° to each side at first, with a period of {value('period')}"
            if law["length_unit"] not in ("", "px"):
                text += f", as a point mass would if g were {value('gravity')}"
        elif "period" in constants:
            verb = {"oscillator": "oscillates", "rotation": "turns"}.get(form, "repeats")
            text = f"{verb} with a period of {value('period')}"
        elif "doubling_time" in constants and "limit" in constants:
            text = f"moves away from {value('limit')}, twice as far every {value('doubling_time')}"
        elif "doubling_time" in constants:
            text = f"doubles every {value('doubling_time')}"
        elif "half_life" in constants:
            text = f"settles with a half-life of {value('half_life')}"
        elif form == "constant":
            text = f"stays at {value('level')}"
        elif form in _TRENDS and "slope" in constants:
            text = self._trend([own for own in axes if own["form"] in _TRENDS])
        return text + f" in its {title_of(law)}" * is_aside

    def _trend(self, axes: Sequence[Entry]) -> str:
        speed = math.hypot(*(law["constants"]["slope"]["mean"] for law in axes))
        bent = [
            law
            for law in axes
            if (ends := law["constants"].get("acceleration"))
            and ends["low"] * ends["high"] > 0
            and abs(ends["mean"]) * (law["end"] - law["start"]) > _SLIGHT_BEND * speed
        ]
        if bent:
            return self._accelerating(bent)
        way, size = self._vector(axes, "slope")
        return f"{'moves' if axes[0]['kind'] == 'place' else 'changes'} {way}at {size}"

    def _accelerating(self, axes: Sequence[Entry]) -> str:
        way, size = self._vector(axes, "acceleration")
        return f"falls at {size}" if way == "down " else f"accelerates {way}at {size}"

    def _vector(self, axes: Sequence[Entry], name: str) -> tuple[str, str]:
        """Its direction, with a space after it if there is one, and its size."""
        if axes[0]["kind"] != "place":
            return "", self._value(axes[0], name)
        means, lows, highs = np.array([list(law["constants"][name].values()) for law in axes]).T
        size = float(np.linalg.norm(means))
        margin = float(np.linalg.norm(means * (highs - lows) / 2)) / (size or 1)
        ways = [
            self._way(law, mean)
            for law, mean in zip(axes, means, strict=True)
            if abs(mean) >= _STRAIGHT * np.abs(means).max()
        ]
        unit = unit_of(name, axes[0], self.sequence["input_unit"])
        return " and ".join(ways) + " ", f"{plus_minus(size, margin)} {unit}".strip()

    def _way(self, law: Entry, value: float) -> str:
        axis, points = law["axis"], self.sequence.get("y_points")
        if points and axis == "x":
            return "right" if value > 0 else "left"
        if points and axis == "y":
            return "up" if (value > 0) == (points == "up") else "down"
        return f"along {'+' if value > 0 else '-'}{axis}"

    def _value(self, law: Entry, name: str) -> str:
        unit = unit_of(name, law, self.sequence["input_unit"])
        return f"{rounded(law['constants'][name])} {unit}".strip()

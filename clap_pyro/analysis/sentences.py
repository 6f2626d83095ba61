"""A sequence's laws and events in plain sentences, with each number rounded to its error."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Entry = Mapping[str, Any]

_SLIGHT_BEND = 0.15
"""A parabola is told as steady motion if its velocity changes by less than this share."""
_STRAIGHT = 0.3
"""A direction is named by one axis if the other's part is under this share of it."""
_MOST_LISTED, _MOST_DIGITS = 3, 6
_TRENDS = ("line", "parabola")


def plus_minus(value: float, margin: float) -> str:
    """Both numbers, down to the margin's first digit, or its second after a 1."""
    if not (margin := max(margin, abs(value) * 10.0 ** (1 - _MOST_DIGITS))):
        return "0"
    decimals = -math.floor(math.log10(margin / 1.95))
    if not -6 < decimals < 8:
        power = math.floor(math.log10(max(abs(value), margin)))
        return f"({plus_minus(value / 10.0**power, margin / 10.0**power)}) × 10^{power}"
    return " ± ".join(f"{round(v, decimals) + 0:.{max(decimals, 0)}f}" for v in (value, margin))


def rounded(constant: Entry, sign: float = 1.0) -> str:
    """A constant, with half the width of its 90% interval."""
    return plus_minus(sign * constant["mean"], (constant["high"] - constant["low"]) / 2)


def unit_of(constant: str, law: Entry, time: str) -> str:
    """Empty where the constant has none, or it is not known."""
    length, time = law.get("unit", ""), {"frames": "frame"}.get(time, time)
    if constant.startswith("angular"):
        length = "°"
    elif constant in ("length", "gravity"):
        length = law.get("length_unit", length)
    if constant.endswith(("period", "time", "half_life", "time_constant")):
        return {"frame": "frames"}.get(time, time)
    if constant in ("decay", "rate") and law["form"] != "rotation":
        return f"/{time}" * bool(time)
    if constant.endswith(("slope", "speed", "velocity", "rate")):
        return f"{length}/{time}" * bool(length and time)
    if constant.endswith(("acceleration", "gravity")):
        return f"{length}/{time}²" * bool(length and time)
    lengths = ("level", "start", "amplitude", "centre", "centre_x", "centre_y", "radius", "length")
    return length * (constant in (*lengths, "floor", "height", "limit") or "wall" in constant)


def sentences(sequence: Entry) -> list[str]:
    """One for each thing, then one for each collision. Things with no law come last."""
    groups: dict[Any, list[Entry]] = {}
    for law in sequence["laws"]:
        if not (law["minor"] or "part_of" in law):
            groups.setdefault(law.get("thing", title_of(law)), []).append(law)
    told, doubted = list[str](), list[str]()
    for laws in groups.values():
        subject, trusted = _subject(laws[0], sequence), [law for law in laws if law["trusted"]]
        is_scenery = laws[0]["kind"] in ("camera", "light") and "thing" not in laws[0]
        is_aside = "things" in sequence and "thing" not in laws[0]
        if trusted and not (is_scenery and told):
            told.append(f"{subject} {_Teller(sequence, trusted).predicate()}.")
        elif not (trusted or (is_aside and (told or doubted))):
            doubted.append(f"{subject} has no trusted law. {laws[0]['note']}")
    told += _collisions(sequence)
    shown = 0 if told and len(doubted) > 1 else _MOST_LISTED
    rest = [f"No law is trusted for {len(doubted) - shown} more."] * (len(doubted) > shown)
    return told + doubted[:shown] + rest or [sequence.get("note", "Nothing was found to move.")]


def title_of(law: Entry) -> str:
    return str(law.get("name", f"concept {law['concept']}"))


def _subject(law: Entry, sequence: Entry) -> str:
    if "thing" not in law:
        return (
            f"The picture's {title_of(law).replace('_', ' ')}"
            if "things" in sequence
            else title_of(law)
        )
    colours = {own["thing"]: own["colour"] for own in sequence.get("things", [])}
    if law["thing"] not in colours:
        return f"Thing {law['thing']}"
    return f"The {colours[law['thing']]} thing" + f" ({law['thing']})" * (len(colours) > 1)


def _collisions(sequence: Entry) -> Iterator[str]:
    for event in (e for e in sequence.get("events", []) if e["kind"] == "collision"):
        (heavy, light), constants = event["things"], event["constants"]
        when = f"{event['time']:.3g} {sequence['input_unit']}".strip()
        text = (
            f"At {when}, things {heavy} and {light} collide. Thing {heavy} has "
            f"{rounded(constants['mass_ratio'])} times the mass of thing {light}"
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
            main = min(laws, key=lambda law: law["form"] in (*_TRENDS, "piecewise"))
        else:
            laws = [main]
        if main["form"] != "piecewise":
            return self._of(main, laws)
        # The stretch whose constants the main law gives.
        k, own = next(
            (k, s) for k, s in enumerate(main["segments"]) if s["constants"] == main["constants"]
        )
        parts = [
            {**law, **law["segments"][k]} if "segments" in law else law
            for law in laws
            if "segments" not in law or law["segments"][k]["trusted"]
        ]
        span = f"{own['start']:.3g} to {own['end']:.3g} {self.sequence['input_unit']}".strip()
        count = len(main["segments"])
        return f"{self._of({**main, **own}, parts)} from {span}, one of its {count} stretches"

    def _of(self, law: Entry, axes: Sequence[Entry]) -> str:
        form, constants, value = law["form"], law["constants"], partial(self._value, law)
        is_aside = "thing" in law and law["kind"] not in ("place", "angle")
        text = f"has the form “{form}”"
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
            text = f"goes to and fro between two walls at {value('speed')}"
        elif form == "drag":
            text = f"settles to a terminal speed of {value('terminal_speed')}"
        elif "gravity" in constants:
            angle = round(constants["amplitude"]["mean"])
            text = f"swings by {angle}° to each side at first, with a period of {value('period')}"
        elif "period" in constants:
            verb = {"oscillator": "oscillates", "rotation": "turns"}.get(form, "repeats")
            text = f"{verb} with a period of {value('period')}"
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
        axis, points = title_of(law)[0], self.sequence.get("y_points")
        if points and axis == "x":
            return "right" if value > 0 else "left"
        if points and axis == "y":
            return "up" if (value > 0) == (points == "up") else "down"
        return f"along {'+' if value > 0 else '-'}{title_of(law)}"

    def _value(self, law: Entry, name: str) -> str:
        unit = unit_of(name, law, self.sequence["input_unit"])
        return f"{rounded(law['constants'][name])} {unit}".strip()

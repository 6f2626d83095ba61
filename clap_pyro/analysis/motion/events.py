"""What happens between two arcs of a path, and what two things' events say of a collision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from clap_pyro.analysis.motion.arcs import Arc
from clap_pyro.analysis.motion.path import Path
from clap_pyro.laws.readable.constants import DRAWS, about

_SURE, _SUDDEN, _LARGE = 4.0, 2.0, 0.15
"""A kink changes the velocity by so many deviations, by so many times what the acceleration gives
in that time, and by this share of the speed."""
_STEADY = 0.08
"""Of its mean speed, the most by which a steady arc's end differs from that."""
_OPPOSED, _ALONG = -0.85, 0.5
"""Cosines: between two changes of velocity that are action and reaction, and between either and
the line that joins the things."""


@dataclass(frozen=True)
class Event:
    """:param duration: from the last point before it to the first after.

    :param gap: how far apart the two arcs stay.
    :param before: the velocity, as is ``after``. They have these two ``deviations``.
    """

    time: float
    duration: float
    gap: float
    place: np.ndarray
    before: np.ndarray
    after: np.ndarray
    deviations: np.ndarray
    kind: str
    path: Path

    @classmethod
    def between(cls, path: Path, one: Arc, other: Arc) -> Self:
        """At the time when the two arcs come closest. A ``change`` is one of acceleration alone."""
        last, first = one.points.stop - 1, other.points.start
        times = np.linspace(path.times[last - 1], path.times[first + 1], 61)
        time = float(times[np.square(one.at(times) - other.at(times)).sum(1).argmin()])
        duration = float(path.times[first] - path.times[last])
        before, after = one.at(time, 1), other.at(time, 1)
        deviations = np.array([one.speed_deviation(time), other.speed_deviation(time)])
        pull = max(np.linalg.norm(arc.at(time, 2)) for arc in (one, other))
        speed = max(np.linalg.norm(before), np.linalg.norm(after))
        least = max(_SURE * np.hypot(*deviations), _SUDDEN * pull * duration, _LARGE * speed)
        kind = "bounce" if np.linalg.norm(after - before) > least else "change"
        if one.is_rest != other.is_rest:
            kind = "release" if one.is_rest else "stop"
        (before, after), doubts = zip(*(_velocity(arc, time) for arc in (one, other)), strict=True)
        deviations = np.hypot(deviations, doubts)
        gap = float(np.linalg.norm(one.at(time) - other.at(time)))
        return cls(time, duration, gap, one.at(time), before, after, deviations, kind, path)

    @property
    def unit(self) -> str:
        return self.path.concepts[0].unit

    @property
    def impulse(self) -> np.ndarray:
        """For a unit of mass."""
        return self.after - self.before


def _velocity(arc: Arc, time: float) -> tuple[np.ndarray, float]:
    """A nearly steady arc gives its mean, since its bend may be the lens's, and what that adds to
    the deviation."""
    mean, end = arc.at(arc.middle, 1), arc.at(time, 1)
    change = float(np.linalg.norm(end - mean))
    return (mean, change / 2) if change < _STEADY * np.linalg.norm(mean) else (end, 0.0)


def event_entries(events: Mapping[int, Sequence[Event]]) -> list[dict[str, Any]]:
    """A sequence's ``events``, in order of time, from each thing's."""
    left = [(thing, event) for thing, own in events.items() for event in own]
    pairs = [(a, b) for a, b in product(range(len(left)), repeat=2) if left[a][0] < left[b][0]]
    pairs = [(a, b) for a, b in pairs if _are_one(left[a][1], left[b][1])]
    pairs.sort(key=lambda pair: np.linalg.norm(left[pair[0]][1].place - left[pair[1]][1].place))
    entries, taken = [], set[int]()
    for pair in pairs:
        if taken.isdisjoint(pair):
            taken.update(pair)
            # The heavier thing comes first, so that the ratio of masses is at least 1.
            both = sorted((left[k] for k in pair), key=lambda own: np.linalg.norm(own[1].impulse))
            entries.append(_entry(both) | _collision(both[0][1], both[1][1]))
    entries += [_entry([own]) for k, own in enumerate(left) if k not in taken]
    return sorted(entries, key=lambda entry: entry["time"])


def _are_one(one: Event, other: Event) -> bool:
    if one.path.axes != other.path.axes or one.unit != other.unit:
        return False
    sizes = np.linalg.norm([one.impulse, other.impulse], axis=1)
    is_clear = (sizes > _SURE * np.linalg.norm([one.deviations, other.deviations], axis=1)).all()
    # Things push each other apart, along the line between them. A table gives no sizes, but
    # things that meet are closer together than they have travelled.
    apart = one.place - other.place
    distance, travel = np.linalg.norm(apart), max(one.path.travel, other.path.travel)
    pushes = distance < travel and one.impulse @ apart >= _ALONG * sizes[0] * distance
    is_opposed = one.impulse @ other.impulse < _OPPOSED * sizes.prod()
    is_at_once = abs(one.time - other.time) < max(one.duration, other.duration)
    return bool(is_clear and pushes and is_opposed and is_at_once)


def _entry(owned: Sequence[tuple[int, Event]]) -> dict[str, Any]:
    things, events = zip(*owned, strict=True)
    return {
        "kind": events[0].kind if len(events) == 1 else "collision",
        "time": float(np.mean([event.time for event in events])),
        "things": list(things),
        "axes": list(events[0].path.axes),
        "unit": events[0].unit,
        "before": [event.before.tolist() for event in events],
        "after": [event.after.tolist() for event in events],
    }


def _collision(heavy: Event, light: Event) -> dict[str, Any]:
    """Momentum gives the masses. Restitution is along the line of the impulse."""
    velocities = np.array([[event.before, event.after] for event in (heavy, light)])
    deviations = np.array([heavy.deviations, light.deviations])[..., None]
    noise = np.random.default_rng(0).normal(size=(DRAWS, *velocities.shape))
    drawn = velocities + deviations * np.concatenate([0 * noise[:1], noise])
    normal = heavy.impulse - light.impulse
    (heavy_before, heavy_after), (light_before, light_after) = np.moveaxis(drawn @ normal, 0, -1)
    found = {"mass_ratio": (light_before - light_after) / (heavy_after - heavy_before)}
    closing = light_before - heavy_before
    if closing[0] > _SURE * closing.std():  # Things that spring apart from rest have none.
        found["restitution"] = (heavy_after - light_after) / closing
    constants = {name: about(draws[0], draws.std()) for name, draws in found.items()}
    return {name: ends["mean"] for name, ends in constants.items()} | {"constants": constants}

"""A law for each stretch between a path's events, where that explains it better than one law."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import expit

from clap_pyro.analysis.motion.arcs import Arc, find_arcs
from clap_pyro.analysis.motion.events import Event
from clap_pyro.analysis.motion.path import FEWEST_VALUES, SLIGHT, Path
from clap_pyro.analysis.summaries import level_of
from clap_pyro.laws.readable.any_form import Polynomial
from clap_pyro.laws.readable.constants import Intervals, about, deviation_of
from clap_pyro.laws.readable.summary import Segment, Summary

FEWEST_POINTS = 18
_MOST_STRETCHES, _MOST_ARCS = 30, 3
"""Of a path; and of a stretch that is to be cut where it has no kink."""
_LOOSE, _LEAST_KEPT = 0.1, 0.65
"""Arcs are no use if they miss by this share of the path's spread, or keep less than that share."""
_LEAST_MISFIT, _CLOSER = 0.007, 2.0
"""One sound law stays, unless it misses by this share of the spread and that many times more."""
_LEAST_BEND, _TELLING = 0.02, 0.2
"""With no kink, it must miss by this share. An axis with that share of the travel needs a law."""
_EVENT_PRICE, _SURE = 2.0, 0.95
"""In nats, beside the logarithm of the number of times at which an event might have been."""
_PUSH = 5.0
"""A contact's acceleration, over that of the arcs beside it."""
_RESTING = 0.015
"""Of the path's travel."""
_LEAST_LAWFUL = 0.75, 0.5
"""The share of the moving points that sound laws must cover; and in a bounce, whose arcs vouch for
each other."""
_SAME_PULL = 0.3
"""Perspective can make the accelerations of two arcs differ by this share."""


@dataclass(frozen=True)
class _Stretch:
    """Arcs with no event between them, their ``path``, and a law for each axis that moves."""

    arcs: Sequence[Arc]
    path: Path
    laws: dict[int, Summary]


def by_stretches(
    path: Path, whole: Sequence[Summary], seed: int, is_imposed: bool = False
) -> tuple[list[Summary], list[Event]]:
    """Each axis's law, and the path's events.

    :param whole: each axis's one law for the whole path, which stays unless stretches are better.
    """
    axes = np.flatnonzero(path.ranges > SLIGHT * path.travel).tolist()
    fitting = [a for a in axes if not whole[a].doubt and _is_close(whole[a], len(path))]
    bounces = any(whole[a].form == "bounce" and not whole[a].doubt for a in axes)
    if not axes or (fitting == axes and not (bounces or is_imposed)):
        return list(whole), []
    groups = _between_events(path, _without_contacts(find_arcs(path)))
    if not groups or not (is_imposed or _is_worth_reading(path, groups)):
        return list(whole), []
    stretches = [part for arcs in groups for part in _read(path, arcs, whole, axes, seed)]
    events = [Event.between(path, a.arcs[-1], b.arcs[0]) for a, b in pairwise(stretches)]
    chance = _chance(path, stretches, {a: whole[a] for a in axes})
    laws, is_sharp = list(whole), not events or any(event.kind != "change" for event in events)
    for a in axes if chance > 0.5 or is_imposed else ():
        cut = _joined(path, a, stretches, events, 1.0 if is_imposed else chance)
        least = max(_CLOSER**2 * cut.misfit, 0 if is_sharp else _LEAST_BEND**2)
        is_closer = a not in fitting and whole[a].misfit > least
        if is_imposed or whole[a].doubt or (is_closer and not cut.doubt):
            laws[a] = cut
    is_cut = any(law.segments and not law.doubt for law in laws)
    return laws, [e for e in events if is_cut or (bounces and e.kind == "bounce")]


def _is_close(law: Summary, count: int) -> bool:
    return law.misfit < max(_LEAST_MISFIT**2, 2 * law.unexplained / count**0.5) and not law.outliers


def _without_contacts(arcs: list[Arc]) -> list[Arc]:
    """A brief, strong push between two longer arcs, as of a spring or a magnet, is their event."""
    lengths = [arc.points.stop - arc.points.start for arc in arcs]
    pulls = [np.linalg.norm(arc.at(arc.middle, 2)) for arc in arcs]
    return [
        arc
        for k, arc in enumerate(arcs)
        if k in (0, len(arcs) - 1)
        or lengths[k] > min(lengths[k - 1], lengths[k + 1])
        or pulls[k] <= _PUSH * max(pulls[k - 1], pulls[k + 1])
        or arcs[k - 1].is_rest
        or arcs[k + 1].is_rest
    ]


def _between_events(path: Path, arcs: list[Arc]) -> list[list[Arc]]:
    groups, blur = [[arc] for arc in arcs[:1]], np.median(np.diff(path.times)) / 2

    def unblurred(arc: Arc, event: Event) -> Arc:
        """The frame of a bounce shows the thing squashed, or smeared both ways."""
        points = np.arange(len(path))[arc.clear]
        clear = points[np.abs(path.times[points] - event.time) > blur]
        is_long = event.kind == "bounce" and len(clear) > FEWEST_VALUES
        return replace(arc, clear=slice(clear[0], clear[-1] + 1)) if is_long else arc

    for arc in arcs[1:]:
        if (event := Event.between(path, groups[-1][-1], arc)).kind == "change":
            groups[-1].append(arc)
        else:
            groups[-1][-1] = unblurred(groups[-1][-1], event)
            groups.append([unblurred(arc, event)])
    return groups


def _is_worth_reading(path: Path, groups: list[list[Arc]]) -> bool:
    arcs = [arc for group in groups for arc in group]
    kept = sum(group[-1].points.stop - group[0].points.start for group in groups)
    is_tight = sum(arc.squares for arc in arcs) < _LOOSE**2 * kept * path.places.var(0).sum()
    # Arcs that do not meet are of a track that has passed from one thing to another.
    meets = all(
        event.gap < _LOOSE * path.travel
        for event in (Event.between(path, a, b) for a, b in pairwise(arcs))
    )
    return meets and is_tight and kept > _LEAST_KEPT * len(path) and len(groups) <= _MOST_STRETCHES


def _read(
    path: Path, arcs: Sequence[Arc], whole: Sequence[Summary], axes: list[int], seed: int
) -> list[_Stretch]:
    """One stretch, or one for each arc if no one law fits them all."""
    own = path[arcs[0].clear.start : arcs[-1].clear.stop]
    family = Polynomial if len(arcs) == 1 else "auto"
    laws = {a: whole[a] if len(own) == len(path) else own.read(a, family, seed) for a in axes}
    for a in axes:
        if own.ranges[a] < _RESTING * path.travel or all(arc.is_rest for arc in arcs):
            level = level_of(own.places[:, a], own.deviations[:, a])
            laws[a] = replace(level, log_density=laws[a].log_density)
    if 1 < len(arcs) <= _MOST_ARCS and any(
        laws[a].doubt and own.ranges[a] > _TELLING * own.travel for a in axes
    ):
        parts = [_read(path, [arc], whole, axes, seed)[0] for arc in arcs]
        if _chance(path, parts, laws) > _SURE:  # Parabolas, end to end, fit any smooth path.
            return parts
    return [_Stretch(arcs, own, laws)]


def _chance(path: Path, stretches: list[_Stretch], whole: dict[int, Summary]) -> float:
    """The posterior of these stretches, against one law for each axis."""
    gains = (
        sum(len(own.path) * (own.laws[a].log_density - law.log_density) for own in stretches)
        for a, law in whole.items()
    )
    # An axis that gains nothing from the events can keep its one law.
    gain = sum(max(own, 0) for own in gains)
    return float(expit(gain - (len(stretches) - 1) * (math.log(len(path)) + _EVENT_PRICE)))


def _joined(
    path: Path, axis: int, stretches: list[_Stretch], events: list[Event], chance: float
) -> Summary:
    """Its constants are a bounce's, or else those of the sound stretch that goes furthest."""
    laws, counts = [own.laws[axis] for own in stretches], [len(own.path) for own in stretches]
    left_out = len(path) - sum(counts) + sum(law.outliers for law in laws)
    spreads = np.array([len(own.path) * own.path.places[:, axis].var() for own in stretches])
    shares = np.array(
        [(law.unexplained, law.unexplained if law.form == "none" else law.misfit) for law in laws]
    )
    unexplained, misfit = (spreads @ shares / len(path) / path.places[:, axis].var()).tolist()
    if not events:
        doubt = laws[0].doubt or "The fit is unsure: a random path fits too." * (chance < _SURE)
        return replace(laws[0], outliers=left_out, doubt=doubt)
    ends = [float(path.times[0]), *(event.time for event in events), float(path.times[-1])]
    segments = [
        Segment(start, end, law) for (start, end), law in zip(pairwise(ends), laws, strict=True)
    ]
    moving = np.array([law.form != "constant" for law in laws])
    sound = moving & [not law.doubt for law in laws]
    doubt = "The fit is unsure: a random path fits too." * (chance < _SURE)
    constants = _of_a_bounce(laws, events, axis)
    if sound @ counts < max(_LEAST_LAWFUL[bool(constants)] * (moving @ counts), FEWEST_VALUES):
        doubt = "The fit is poor: too much of the way between its events has no law."
    main = laws[(sound * [own.path.travel for own in stretches]).argmax()]
    found = Summary("piecewise", chance, {}, "", unexplained, misfit, left_out, {}, doubt)
    if constants:
        return replace(found, form="bounce", constants=constants, segments=segments)
    if sound.any():
        found = replace(found, constants=main.constants, halves=main.halves)
    return replace(found, segments=segments)


def _of_a_bounce(laws: list[Summary], events: list[Event], axis: int) -> Intervals:
    """One acceleration from the arcs that a floor joins, no surer than their scatter."""
    arcs, rebounds = set[int](), []
    for k, event in enumerate(events):
        if event.kind == "bounce" and laws[k].form == laws[k + 1].form == "parabola":
            one, other = (law.constants["acceleration"]["mean"] for law in laws[k : k + 2])
            before, after = event.before[axis], event.after[axis]
            if abs(one / other - 1) < _SAME_PULL and before * one > 0 > after * one:
                arcs |= {k, k + 1}
                # An arc that is too short to show its bend does not give its first velocity.
                doubt = np.hypot(*event.deviations) / abs(before) + any(
                    law.doubt for law in laws[k : k + 2]
                )
                rebounds.append((-after / before, doubt))
    if not arcs:
        return {}
    pulls = [laws[k].constants["acceleration"] for k in sorted(arcs)]
    pooled = [(ends["mean"], deviation_of(ends)) for ends in pulls]
    return {"acceleration": _pooled(pooled), "restitution": _pooled(rebounds)}


def _pooled(estimates: Sequence[tuple[float, float]]) -> dict[str, float]:
    """From each one's mean and deviation. Arcs err alike, so their scatter is kept whole."""
    means, deviations = np.transpose(estimates)
    mean = np.average(means, weights=deviations**-2)
    scatter = np.average((means - mean) ** 2, weights=deviations**-2)
    return about(mean, np.sqrt(scatter + 1 / (deviations**-2).sum()))

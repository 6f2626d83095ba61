"""Linking blobs from frame to frame into tracklets, which end wherever there is doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.pictures import is_small
from clap_pyro.vision.stage import Stage

_MOST_COST = 9.0
"""Of a link, in nats. A blob that would cost more starts a tracklet of its own."""
_LEFT = 4.0
"""Added for a thing that was on its way out of the frame."""
_GAP = 2
"""A tracklet outlives this many frames without a blob."""
_MASS, _COLOUR = 0.15, 20.0
"""The usual change from frame to frame in the logarithm of a mass, and in a colour."""
_JUMP = 1.12
"""A mass that grows or shrinks so, beside a blob that comes or goes, has joined it or left it."""


@dataclass(eq=False)
class Tracklet:
    """Blobs that show one thing, with their places in the scene and their times.

    :param parts: pairs of tracklets that merged into this one, or that it split into.
    """

    blobs: list[Blob] = field(default_factory=list)
    places: list[np.ndarray] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    parts: list[tuple["Tracklet", "Tracklet"]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.blobs)

    @cached_property
    def by_frame(self) -> dict[int, np.ndarray]:
        return {blob.frame: place for blob, place in zip(self.blobs, self.places, strict=True)}

    @cached_property
    def is_compound(self) -> bool:
        """Whether it is things that touch. The pieces of one thing would move together."""
        for one, other in self.parts:
            shared = [
                place - other.by_frame[n]
                for n, place in one.by_frame.items()
                if n in other.by_frame
            ]
            radius = min(one.blobs[0].radius, other.blobs[0].radius)
            if shared and np.ptp(shared, axis=0).max() > radius:
                return True
            if len(self) < 2 or self._reshaping > 0.015 + 3 * max(one._reshaping, other._reshaping):
                return True
        return False

    @cached_property
    def _reshaping(self) -> float:
        """The usual change in its spread from one frame to the next."""
        spreads = np.array([blob.spread for blob in self.blobs])
        changes = np.abs(np.diff(spreads, axis=0)).max(1) / (spreads.max(1)[1:] + 1)
        return float(np.median(changes)) if len(changes) else 0.0


def expected(
    places: Sequence[np.ndarray], times: Sequence[float], time: float, radius: float, side: int
) -> tuple[np.ndarray, float]:
    """Where a thing will be at steady speed, from its last places, and by how much it may miss."""
    if len(places) < 2 or times[-1] == times[-2]:
        return places[-1], max(radius, side / 24)
    first = -2 if len(places) < 4 or np.abs(places[-1] - places[-2]).max() > 1.5 else -4
    step = (places[-1] - places[first]) * (time - times[-1]) / (times[-1] - times[first])
    return places[-1] + step, 1 + 0.3 * radius + 0.35 * float(np.hypot(*step))


def motion_cost(distance: np.ndarray, miss: np.ndarray | float) -> np.ndarray:
    """A heavy tail, since things bounce."""
    return 2.5 * np.log1p((distance / miss) ** 2 / 3)


def look_cost(ones: Sequence[Blob], others: Sequence[Blob]) -> np.ndarray:
    """``(one, other)``. The mass of a blob that the frame's edge cuts says little."""
    mass, other_mass = (np.log([blob.mass for blob in blobs]) for blobs in (ones, others))
    colour, other_colour = (np.array([blob.colour for blob in blobs]) for blobs in (ones, others))
    cut = np.logical_or.outer(*([blob.cut for blob in blobs] for blobs in (ones, others)))
    change = (mass[:, None] - other_mass) / (_MASS * (1 + 3 * cut))
    recolouring = np.abs(colour[:, None] - other_colour).max(2) / _COLOUR
    return 1.5 * (np.log1p(change**2 / 3) + np.log1p(recolouring**2 / 3))


class Linker:
    """Takes one frame's blobs after another. It keeps tracklets of at least ``least`` blobs.

    :param times: None if the frames' order says nothing. Then each blob goes with the most alike.
    """

    def __init__(self, stage: Stage, times: np.ndarray | None, least: int) -> None:
        self.stage, self.least, self.is_timed = stage, least, times is not None
        self.times = np.arange(len(stage), dtype=float) if times is None else times
        self.active: list[Tracklet] = []
        self._ended: list[Tracklet] = []

    @property
    def tracklets(self) -> list[Tracklet]:
        return self._ended + [t for t in self.active if len(t) >= self.least]

    def add(self, n: int, blobs: list[Blob]) -> None:
        if self.is_timed:
            self._end([t for t in self.active if n - t.blobs[-1].frame > _GAP + 1])
        places = [self.stage.to_scene(n, blob.place) for blob in blobs]
        owners = [Tracklet() for _ in blobs]
        if self.active and blobs:
            (self._link if self.is_timed else self._match)(n, blobs, np.array(places), owners)
        for owner, blob, place in zip(owners, blobs, places, strict=True):
            if not owner:
                self.active.append(owner)
            owner.blobs.append(blob)
            owner.places.append(place)
            owner.times.append(self.times[n])

    def _match(self, n: int, blobs: list[Blob], places: np.ndarray, owners: list[Tracklet]) -> None:
        distance = np.linalg.norm([t.places[-1] - places for t in self.active], axis=2)
        cost = motion_cost(distance, max(self.stage.shape) / 8)
        cost += look_cost([t.blobs[-1] for t in self.active], blobs)
        for t, b in zip(*linear_sum_assignment(cost), strict=True):
            owners[b] = self.active[t]

    def _link(self, n: int, blobs: list[Blob], places: np.ndarray, owners: list[Tracklet]) -> None:
        active, side = self.active, max(self.stage.shape)
        lasts = [tracklet.blobs[-1] for tracklet in active]
        guesses = [
            expected(t.places[-4:], t.times[-4:], self.times[n], last.radius, side)
            for t, last in zip(active, lasts, strict=True)
        ]
        where, miss = map(np.array, zip(*guesses, strict=True))
        distance = np.linalg.norm(where[:, None] - places, axis=2)
        cost = motion_cost(distance, miss[:, None]) + look_cost(lasts, blobs)
        cost += [[1.5 * (n - 1 - t.blobs[-1].frame) + 2 * (len(t) < 2)] for t in active]
        cost += [[_LEFT * self.stage.is_outside(n, place)] for place in where]
        pairs = zip(*linear_sum_assignment(cost.clip(max=_MOST_COST)), strict=True)
        links = {t: b for t, b in pairs if cost[t, b] < _MOST_COST}
        lost = [t for t, last in enumerate(lasts) if t not in links and last.frame == n - 1]
        new = set(range(len(blobs))) - set(links.values())
        ended = []
        for t, b in links.items():
            last, blob = lasts[t], blobs[b]
            joined = [
                u for u in lost if _is_part(lasts[u], blob, last, self.stage.to_frame(n, where[u]))
            ]
            left = [
                c
                for c in new
                if _is_part(blobs[c], last, blob, blobs[c].place - blob.place + last.place, 1)
            ]
            if joined:
                owners[b].parts += [(active[t], active[u]) for u in joined]
                ended += [active[u] for u in (t, *joined)]
            elif left:
                active[t].parts += [(owners[b], owners[c]) for c in left]
                ended.append(active[t])
            else:
                owners[b] = active[t]
        # Two wide things that meet end to end make a blob whose middle is far from either's.
        for b in new if not is_small(self.stage.shape) else ():
            held = [t for t in lost if blobs[b].holds(self.stage.to_frame(n, where[t]))]
            share = sum(lasts[t].mass for t in held) / blobs[b].mass
            if len(held) == 2 and 1 / _JUMP < share < _JUMP:
                owners[b].parts.append((active[held[0]], active[held[1]]))
                ended += [active[t] for t in held]
        self._end(ended)

    def _end(self, tracklets: list[Tracklet]) -> None:
        ended = dict.fromkeys(tracklets)
        self._ended += [tracklet for tracklet in ended if len(tracklet) >= self.least]
        self.active = [tracklet for tracklet in self.active if tracklet not in ended]


def _is_part(part: Blob, whole: Blob, rest: Blob, place: np.ndarray, reach: float = 0.5) -> bool:
    if whole.mass < _JUMP * rest.mass or not 0.1 < part.mass / whole.mass < 1 / _JUMP + 0.1:
        return False
    return whole.holds(place, reach * part.radius) or whole.holds(part.place, 0.5 * part.radius)

"""What some observed sequences hold, as a layout: their things, their camera and their light."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any

import numpy as np

from clap_pyro.vision.layout import Layout, Thing
from clap_pyro.vision.numbering import fit_numbers, numbered, traits
from clap_pyro.vision.observation import Observation, Seen
from clap_pyro.vision.seeds import MOST_THINGS
from clap_pyro.vision.ways import SEARCHED, find_ways

FEW = 4
"""Fewer sequences teach nothing that holds for others, such as a shared background."""
GAIN, TINT = 0.02, 0.012
"""Deviations of the light below which it gets no concept."""
_BROKEN, _AGREED = 0.03, 0.88
"""The share of sequences with broken tracks; and that whose one count is the scene's."""
_RIGID, _QUORUM = 0.5, 8
"""If this share of a thing's tracks keep their pictures, all are taken to. With fewer tracks than
the quorum, it goes with the other things."""
_TURN = 0.5
"""A camera's turn and zoom are concepts if they move a corner by this many measured pixels."""
_OCCLUDED = 0.15
"""If this share of the tracks are partly hidden by no thing, the background hides them."""
_STILL = 1e-4
"""A squared change a pixel that a codec may leave, on top of a tenth of the noise's."""

Size = tuple[int, int]
Slots = list[dict[int, Seen]]
"""Each sequence's things, by their numbers."""


@dataclass(frozen=True)
class Survey:
    layout: Layout
    unexplained: float
    """The share of the change within sequences that the layout's concepts do not give."""
    changes: bool
    """Whether anything changes beyond the noise."""
    followed: Sequence[int] = ()
    """The numbers of the focus's points that lie on a thing of the first sequence."""

    @property
    def is_clear(self) -> bool:
        return self.unexplained < 0.1

    @property
    def is_hopeless(self) -> bool:
        """Whether things are not what changes. A few things' shapes could still be learnt."""
        return self.unexplained > (0.85 if len(self.layout.things) <= SEARCHED else 0.3)

    def __str__(self) -> str:
        if self.layout.moves:
            return f"{self.layout}, which explains {1 - self.unexplained:.0%} of the change"
        return "no thing that moves" if self.changes else "that nothing moves beyond the noise"


def take_stock(start: Layout, seen: Sequence[Observation], size: Size, finish: bool) -> Survey:
    """:param finish: size the things' pictures too, which is slow."""
    change, error, noise = np.mean([(own.change, own.leftover, own.noise) for own in seen], 0)
    found: dict[str, Any] = _camera(start, seen, size) | _light(seen) | {"things": []}
    if count := min(_count(sorted(len(each.things) for each in seen)), MOST_THINGS):
        looks = [np.array([traits(thing, size) for thing in each.things]) for each in seen]
        usual, spread = fit_numbers(looks, count)
        slots = [numbered(each, usual, spread, size) for each in seen]
        tracks = [[own[k] for own in slots if k in own] for k in range(count)]
        rigid = [_is_rigid(own, tracks) for own in tracks]
        # Where most are rigid, the rest were hidden or touched, and would seem to change shape.
        judged = [
            [t for t in own if t.is_rigid or not is_rigid] or own
            for own, is_rigid in zip(tracks, rigid, strict=True)
        ]
        behind = np.mean([each.background.mean((0, 1)) for each in seen], 0)
        things, errors = find_ways(judged, size, behind, noise, change if finish else None)
        error += np.dot(errors, list(map(len, tracks))) / len(seen)
        found |= {"things": things, "usual": usual.round(3), "spread": spread.round(3)}
        found |= _hiding(slots, things, size)
        if len(seen) >= FEW:
            found["rigid"] = all(thing.is_rigid for thing in things) and (all(rigid) or None)
    plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in found.items()}
    layout = Layout.model_validate(start.model_dump() | plain)
    least = (noise * seen[0].background.shape[2] / 10 + _STILL) * np.prod(size)
    survey = Survey(layout, min(error / (change + 1e-9), 1), True, seen[0].followed)
    if count or (layout.moves and change > least and not survey.is_hopeless):
        return survey
    return Survey(Layout(things=(), size=start.size, focus=start.focus), 1.0, bool(change > least))


def _count(counts: list[int]) -> int:
    """A number too many would split one thing's sequences between two numbers."""
    usual = counts[len(counts) // 2]
    is_agreed = usual and counts.count(usual) >= _AGREED * len(counts)
    return usual if is_agreed else counts[-1 - int(_BROKEN * len(counts))]


def _camera(layout: Layout, seen: Sequence[Observation], size: Size) -> dict[str, Any]:
    if layout.camera == "none":
        return {}
    camera = np.concatenate([each.camera for each in seen])
    turn = np.quantile(np.abs(camera[:, 2:]), 0.9) * np.hypot(*layout.size or size) / 2
    reach = np.abs(camera[:, :2]).max(0) * (1.3 if len(seen) > 1 else 1) + 2
    margin = np.minimum(reach, np.multiply(size[::-1], 1.5 if layout.own_backgrounds else 0.5))
    return {"camera": "free" if turn > _TURN else "pan", "margin": np.ceil(margin)}


def _light(seen: Sequence[Observation]) -> dict[str, Any]:
    gains = [each.gain[each.in_scene] for each in seen]
    tints = [each.tint[each.in_scene] for each in seen]
    within = np.mean([own.var(0).max() for own in tints if len(own)])
    between = np.concatenate(tints).var(0).max()
    return {
        "exposure": bool(np.concatenate(gains).std() > GAIN),
        "tint": "moving" if within > TINT**2 else "still" if between > TINT**2 else "none",
    }


def _is_rigid(own: list[Seen], every: list[list[Seen]]) -> bool:
    tracks = own if len(own) >= _QUORUM else chain(*every)
    votes = [track.is_rigid for track in tracks if track.whole.sum() > 2]
    return sum(votes) > _RIGID * len(votes)


def _hiding(slots: Slots, things: list[Thing], size: Size) -> dict[str, Any]:
    """The things' order in depth, and whether the background hides them."""
    ahead, hidden = np.zeros(len(things)), []
    for own in slots:
        alone = {k: np.ones(len(thing.frames), bool) for k, thing in own.items()}
        for (a, one), (b, other) in combinations(own.items(), 2):
            _, here, there = np.intersect1d(one.frames, other.frames, return_indices=True)
            near = np.hypot(*(one.places[here] - other.places[there]).T) < one.reach + other.reach
            lead = (one.visible[here] - other.visible[there])[near].sum()
            ahead[[a, b]] += lead, -lead
            alone[a][here[near]] = alone[b][there[near]] = False
        for k, thing in own.items():
            inside = (np.abs(thing.places) < np.divide(size[::-1], 2) - thing.reach).all(1)
            # A thing that changes its shape fits its template no better than a hidden one does.
            hidden.append(things[k].is_rigid and (alone[k] & inside & (thing.visible < 0.75)).any())
    return {"depth": ahead.argsort(kind="stable"), "occluders": bool(np.mean(hidden) > _OCCLUDED)}

"""Growing tracks into the frames where a thing touches another or is partly hidden."""

from collections.abc import Collection

import numpy as np
from scipy.optimize import linear_sum_assignment

from clap_pyro.vision.linking import look_cost, motion_cost
from clap_pyro.vision.tracks import ALIKE, LEAST_MATCH, SURE, Track, Tracks, typical

_PATIENCE = 3
"""Frames in which a lost thing is still looked for."""
_NEARBY = 24
"""A template comes from no further back than this many frames."""
_CONTINUES, _JOINS = 5.0, 8.0
"""The most nats for taking one track as another's next frame, and as its later return."""
_SOLIDITY = 0.02
_DUPLICATE, _BOUNCED = 0.6, 0.85


def grow(tracks: Tracks, frames: list[int]) -> None:
    """Sweep forwards and back. A track that then lies on a better one is part of it."""
    _sweep(tracks, frames, 1)
    _sweep(tracks, frames, -1)
    kept: set[Track] = set()
    for track in sorted(tracks, key=lambda track: -track.merit * len(track.blobs)):
        if share_covered(tracks, track, kept) < _DUPLICATE:
            kept.add(track)
        else:
            tracks.drop(track)


def join(tracks: Tracks) -> None:
    """Join tracks that look alike and are never seen at once, the likeliest pair first."""
    while len(tracks) > 1:
        looks, before = [track.look for track in tracks], list(tracks)
        # A rigid thing keeps its outline, so a square does not return as a triangle.
        solidity = np.array([t.look.solidity if t.is_rigid else np.nan for t in tracks])
        reshaping = np.nan_to_num((solidity[:, None] - solidity) / _SOLIDITY)
        costs = look_cost(looks, looks) + 1.5 * np.log1p(reshaping**2 / 3)
        pairs = [
            (costs[a, b] + _joint_cost(tracks, one, other), a, b)
            for a, one in enumerate(tracks)
            for b, other in enumerate(tracks[:a])
            if costs[a, b] < 2 * ALIKE and _are_apart(one, other)
        ]
        used: set[int] = set()
        for cost, a, b in sorted(pairs):
            if cost < _JOINS and not {a, b} & used:
                used |= {a, b}
                tracks.absorb(before[b], before[a])
        if not used:
            break


def share_covered(tracks: Tracks, track: Track, others: Collection[Track]) -> float:
    """The share of its frames in which it lies on one of the others."""
    count = 0
    for n, own in track.sightings.items():
        for other in (t.sightings[n] for t in tracks.shown[n] if t in others):
            # A small piece may lie anywhere on its whole.
            reach = 1.3 if own.like.mass / other.like.mass < (0.25 if own.blob else 0.6) else 0.7
            if np.hypot(*(other.place - own.place)) < reach * max(
                other.like.radius, own.like.radius
            ):
                count += 1
                break
    return count / len(track.sightings)


def _sweep(tracks: Tracks, frames: list[int], step: int) -> None:
    recent: dict[Track, list[int]] = {}
    for n in frames[::step]:
        recent = {t: seen for t, seen in recent.items() if abs(n - seen[-1]) <= _PATIENCE + 1}
        lost = {
            t: tracks.expected(t, seen, n) for t, seen in recent.items() if n not in t.sightings
        }
        new = [track for track in tracks.shown[n] if track not in recent]
        for track, other in _continued(lost, new, recent, n):
            tracks.absorb(track, other)
            del lost[track]
        for track in sorted(lost, key=lambda track: -track.merit):
            _extend(tracks, track, recent[track][-1], n, *lost[track])
        for track in tracks.shown[n]:
            recent[track] = [*recent.get(track, [])[-3:], n]


def _continued(
    lost: dict[Track, tuple[np.ndarray, float]],
    new: list[Track],
    recent: dict[Track, list[int]],
    n: int,
) -> list[tuple[Track, Track]]:
    """Pairs of a track that has just ended and one that has just begun in its place."""
    if not (lost and new):
        return []
    ended, (where, miss) = list(lost), map(np.array, zip(*lost.values(), strict=True))
    distance = np.linalg.norm(where[:, None] - [t.sightings[n].place for t in new], axis=2)
    lasts = [track.sightings[recent[track][-1]].like for track in ended]
    # Either end may be partly hidden, so the usual looks count too.
    cost = motion_cost(distance, miss[:, None]) + np.minimum(
        look_cost(lasts, [track.sightings[n].like for track in new]),
        look_cost([track.look for track in ended], [track.look for track in new]),
    )
    cost += [[0 if _are_apart(one, other) else np.inf for other in new] for one in ended]
    pairs = zip(*linear_sum_assignment(cost.clip(max=_CONTINUES)), strict=True)
    return [(ended[a], new[b]) for a, b in pairs if cost[a, b] < _CONTINUES]


def _extend(
    tracks: Tracks, track: Track, last: int, n: int, guess: np.ndarray, miss: float
) -> None:
    nearby = (track.sightings.get(last + k * np.sign(last - n)) for k in range(_NEARBY))
    source = track.sightings[last].source or typical([s.blob for s in nearby if s and s.blob])
    size = tracks.stage.shape[1::-1]
    if (guess < -source.radius).any() or (guess - source.radius > size).any():
        guess = guess.clip(0, size)
    found = tracks.fitted(track, source, n, guess, miss)
    was = tracks.stage.to_frame(n, tracks.places(track, [last])[0])
    if found.visible < _BOUNCED and tracks.neighbours(track, n, was, 2 * source.radius + miss):
        # Beside another thing, it may have bounced in any direction.
        other = tracks.fitted(track, source, n, was, miss + float(np.hypot(*(guess - was))) / 2)
        if other.visible > max(_BOUNCED, found.visible + 0.1):
            found = other
    assert found.fit
    is_near = np.hypot(*(found.place - guess)) < 1.5 * miss
    if found.fit.match >= (LEAST_MATCH if is_near else SURE) and found.visible >= LEAST_MATCH:
        tracks.put(track, n, found)


def _joint_cost(tracks: Tracks, one: Track, other: Track) -> float:
    """That of the worst change from one to the other, each taken from its likelier side."""

    def cost(track: Track, run: list[int], later: Track, n: int) -> float:
        run = [frame for frame in run if frame in track.sightings]
        (guess, miss), place = tracks.expected(track, run, n), later.sightings[n].place
        # While a thing is out of sight, it may well turn back.
        back = np.hypot(*(place - track.sightings[run[-1]].place))
        return float(motion_cost(min(np.hypot(*(place - guess)), back + miss), miss))

    frames = sorted(one.sightings | other.sightings)
    owners = [one if n in one.sightings else other for n in frames]
    return max(
        min(
            cost(owners[k - 1], frames[max(k - 4, 0) : k], owners[k], frames[k]),
            cost(owners[k], frames[k : k + 4][::-1], owners[k - 1], frames[k - 1]),
        )
        for k in range(1, len(frames))
        if owners[k] is not owners[k - 1]
    )


def _are_apart(one: Track, other: Track) -> bool:
    return one.sightings.keys().isdisjoint(other.sightings)

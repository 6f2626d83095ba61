"""Which of two look-alikes is which after they meet."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.linking import look_cost
from clap_pyro.vision.tracks import ALIKE, LEAST_MATCH, SURE, Sighting, Track, Tracks

_OVERLAP = 0.8
"""Of the sum of their radii. Solid things come no closer, and their fits have an error."""
_NEAR = 1.25
_TELLING = 0.15
"""Sizes that agree this much better one way, in their logarithms, outweigh the motion."""


def untangle(tracks: Tracks) -> None:
    """Look-alikes make the shortest steps. Those that pass through each other go on steadily."""
    if len(tracks) < 2:
        return
    looks, paths = [track.look for track in tracks], np.stack(list(map(tracks.path, tracks)))
    alike = look_cost(looks, looks) < ALIKE

    def exchange(a: int, b: int, start: int) -> None:
        for n in range(start, paths.shape[1]):
            one, other = tracks[a].sightings.get(n), tracks[b].sightings.get(n)
            tracks.put(tracks[a], n, other)
            tracks.put(tracks[b], n, one)
        paths[[a, b], start:] = paths[[b, a], start:]

    for n in range(1, paths.shape[1]):
        recent = (track.sightings.get(k) for track in tracks.shown[n] for k in (n - 1, n))
        if any(own and not own.blob for own in recent):
            for a, b in _mixed_up(paths[:, n - 1], paths[:, n], alike):
                exchange(a, b, n)
    stop, crossed = 0, True
    while crossed:
        found = [
            (end, start, a, b)
            for a, b in combinations(range(len(looks)), 2)
            if alike[a, b]
            for start, end in _meetings(paths[a], paths[b], looks[a].radius + looks[b].radius)
            if end > stop
        ]
        crossed = False
        for stop, start, a, b in sorted(found):
            pair, both = paths[[a, b]], (tracks[a], tracks[b])
            if np.isnan(pair[:, [start - 1, stop]]).any():  # An earlier refit lost it there.
                continue
            passes = _pass_through(pair[:, start:stop], looks[a].radius + looks[b].radius)
            gain = _size_gain(both, start, stop)
            crossed = (
                gain > 0
                if abs(gain) > _TELLING
                else passes and _is_crossed(pair, tracks.times, start, stop)
            )
            if crossed:
                exchange(a, b, stop)
            if passes or crossed:
                _refit_between(tracks, both, (looks[a], looks[b]), start, stop)
                paths[[a, b]] = list(map(tracks.path, both))
            if crossed:
                break


def _size_gain(both: tuple[Track, Track], start: int, stop: int) -> float:
    """How much better two things' sizes before a meeting would match those after, if exchanged."""
    sizes = []
    for frames in (range(start - 6, start), range(stop, stop + 6)):
        for track in both:
            blobs = [own.blob for n in frames if (own := track.sightings.get(n)) and own.blob]
            if len(blobs) < 2:
                return 0.0
            sizes.append(np.median(np.log([(blob.mass, blob.solidity) for blob in blobs]), 0))
    before, after = np.reshape(sizes, (2, 2, 2))
    return float(np.abs(before - after).sum() - np.abs(before - after[::-1]).sum())


def _refit_between(
    tracks: Tracks, both: tuple[Track, Track], looks: tuple[Blob, Blob], start: int, stop: int
) -> None:
    """Search again, from the straight lines between the frames before and after."""
    times, ends = (
        tracks.times,
        np.stack([tracks.places(track, [start - 1, stop]) for track in both]),
    )
    for n in range(start, stop):
        share = (times[n] - times[start - 1]) / (times[stop] - times[start - 1] or 1)
        lines = [tracks.stage.to_frame(n, first + share * (last - first)) for first, last in ends]
        found = [own for track in both if (own := track.sightings.get(n)) and own.visible > SURE]
        if len(found) == 2:
            places = np.array([own.place for own in found])
            if np.square(places[::-1] - lines).sum() < np.square(places - lines).sum():
                both[0].sightings[n], both[1].sightings[n] = found[::-1]
            continue
        for track, look, place in zip(both, looks, lines, strict=True):
            tracks.put(track, n, Sighting(place, None, look))
        for track, look, place in zip(both, looks, lines, strict=True):
            track.sightings[n] = tracks.fitted(track, look, n, place, look.radius / 4)
        if np.hypot(*(lines[0] - lines[1])) > looks[0].radius + looks[1].radius:
            for track in both:  # Nothing hides it here, so it is not here.
                if track.sightings[n].visible < LEAST_MATCH:
                    tracks.put(track, n, None)


def _mixed_up(
    before: np.ndarray, after: np.ndarray, alike: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Pairs of look-alikes to exchange, one after another, so that each makes a shorter step."""
    after = after.copy()
    while True:
        steps = np.square(before[:, None] - after).sum(2)
        gains = (
            np.nan_to_num(np.add.outer(steps.diagonal(), steps.diagonal()) - steps - steps.T)
            * alike
        )
        a, b = divmod(int(gains.argmax()), len(gains))
        if gains[a, b] < 1e-6:
            return
        after[[a, b]] = after[[b, a]]
        yield a, b


def _meetings(one: np.ndarray, other: np.ndarray, reach: float) -> Iterator[tuple[int, int]]:
    """The stretches ``(start, stop)`` in which two paths are near, or lost after being near.

    :param one: places, ``(frame, 2)``, with NaN where it is not seen.
    :param reach: the sum of their radii.
    """
    distance = np.hypot(*(one - other).T)
    near = ~(distance > _NEAR * reach)
    ends = np.flatnonzero(np.diff(near, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in ends.tolist():
        if start and stop < len(near) and (distance[start - 1 : stop + 1] < 2 * reach).any():
            yield start, stop


def _pass_through(paths: np.ndarray, reach: float) -> bool:
    """Whether, in this meeting, one goes in front of the other. Otherwise they collide."""
    return not (np.hypot(*(paths[0] - paths[1]).T) > _OVERLAP * reach).all()


def _is_crossed(paths: np.ndarray, times: np.ndarray, start: int, stop: int) -> bool:
    """Whether two paths that pass through each other would go on more steadily if exchanged."""

    def onwards(near: int, far: int, to: int) -> np.ndarray:
        if not 0 <= far < len(times) or times[near] == times[far]:
            return np.full((2, 2), np.nan)
        speed = (paths[:, near] - paths[:, far]) / (times[near] - times[far])
        return paths[:, near] + speed * (times[to] - times[near])

    guesses = np.stack([onwards(start - 1, start - 2, stop), onwards(stop, stop + 1, start - 1)])
    found = paths[:, [stop, start - 1]].swapaxes(0, 1)
    kept, exchanged = (np.nansum(np.square(guesses - ends)) for ends in (found, found[:, ::-1]))
    return bool(exchanged < kept)

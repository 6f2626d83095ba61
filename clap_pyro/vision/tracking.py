"""Following every thing through a whole sequence.

Seeds grow, by their templates, into the frames where a thing touches another or is partly hidden.
The pieces of one thing are then joined, and a rigid thing is placed by one template throughout.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.identity import in_step, is_crossed, meetings, mixed_up, pass_through
from clap_pyro.vision.linking import expected, look_cost, motion_cost
from clap_pyro.vision.seeds import Traits, find_seeds, wobble
from clap_pyro.vision.stage import Stage
from clap_pyro.vision.template import Fit, Template, is_sheer

_SURE, _LEAST_MATCH = 0.55, 0.2
"""A match below the first counts only near where the thing is expected."""
_PATIENCE = 3
"""Frames in which a lost thing is still looked for."""
_ALIKE = 2.0
"""The cost of a look, in nats, below which two blobs may show one thing."""
_NEARBY = 24


@dataclass(eq=False, slots=True)
class Sighting:
    """A thing in one frame.

    :param place: in the frame's pixels.
    :param blob: its own blob, if it has one.
    :param source: the blob whose template placed it, with that ``fit``.
    """

    place: np.ndarray
    blob: Blob | None = None
    source: Blob | None = None
    fit: Fit | None = None

    @property
    def like(self) -> Blob:
        blob = self.source or self.blob
        assert blob
        return blob


@dataclass(eq=False)
class Track:
    sightings: dict[int, Sighting]
    merit: float
    is_compound: bool = False
    is_rigid: bool = False

    @property
    def blobs(self) -> list[Blob]:
        return [s.blob for _, s in sorted(self.sightings.items()) if s.blob]


def follow(
    stage: Stage, times: np.ndarray | None, rigid: bool | None = None
) -> tuple[list[Track], np.ndarray]:
    """The things' tracks, best first, and which frames show the scene at all.

    :param times: the frames' times, rising; None if their order says nothing.
    :param rigid: whether things keep their pictures. By default, that is tried for each.
    """
    tracker = _Tracker(stage, times)
    tracker.grow()
    tracker.join()
    if rigid is not False and times is not None:
        for track in tracker.tracks:
            tracker.try_rigid(track, rigid)
        lengths = {track: len(track.blobs) for track in tracker.tracks}
        tracker.grow()
        tracker.join()
        for track in tracker.tracks:
            if track.is_rigid and len(track.blobs) > lengths[track]:
                tracker.try_rigid(track, True)
    tracker.settle()
    if times is not None:
        tracker.untangle()
    return tracker.ranked(), tracker.in_scene


class _Tracker:
    def __init__(self, stage: Stage, times: np.ndarray | None) -> None:
        self.stage, self.is_timed = stage, times is not None
        self.times = np.arange(len(stage), dtype=float) if times is None else times
        self.template = lru_cache(128)(lambda blob: Template(stage, blob))
        seeds, self.in_scene = find_seeds(stage, self.times)
        self.tracks = [
            Track({b.frame: Sighting(b.place, b) for b in seed.blobs}, merit, seed.is_compound)
            for seed, merit in seeds
        ]
        self.shown: dict[int, list[Track]] = defaultdict(list)
        self.compounds = [track for track in self.tracks if track.is_compound]
        self.tracks = [track for track in self.tracks if not track.is_compound]
        for track in self.tracks:
            for n in track.sightings:
                self.shown[n].append(track)

    def grow(self) -> None:
        """Sweep forwards and back. Then admit what seemed to be things that touch, but is not."""
        for _ in range(2):
            for step in (1, -1):
                self._sweep(step)
            self._drop_duplicates()
            compounds, self.compounds = self.compounds, []
            for track in compounds:
                if self._share_covered(track, self.tracks) < 0.3:
                    self._add(track)
            if not set(compounds) & set(self.tracks):
                break

    def join(self) -> None:
        """Join tracks that look alike and are never seen at once, the likeliest pair first."""
        while len(self.tracks) > 1:
            looks = [self._typical(track.blobs) for track in self.tracks]
            costs = look_cost(looks, looks)
            pairs = [
                (costs[a, b] + self._joint_cost(one, other), a, b)
                for a, one in enumerate(self.tracks)
                for b, other in enumerate(self.tracks[:a])
                if costs[a, b] < 2 * _ALIKE and one.sightings.keys().isdisjoint(other.sightings)
            ]
            used: set[Track] = set()
            tracks = list(self.tracks)
            for cost, a, b in sorted(pairs):
                if cost < 8 and not {tracks[a], tracks[b]} & used:
                    used |= {tracks[a], tracks[b]}
                    self._absorb(tracks[b], tracks[a])
            if not used:
                break

    def try_rigid(self, track: Track, rigid: bool | None) -> None:
        """Place it by one template, if that makes its track smoother or it is known to be rigid."""
        blobs = track.blobs
        source = self._typical(blobs, whole=True)
        same = [_is_same(blob, source) for blob in blobs]
        track.is_rigid = rigid or (sum(same) > 2 and np.mean(same) > 0.35)
        frames = sorted(track.sightings)
        if all(same) or not (track.is_rigid or len(frames) > 4):
            return
        fitted = {}
        for n in frames:
            own = track.sightings[n]
            is_exact = own.blob and _is_same(own.blob, source) and max(self.stage.shape) <= 128
            if is_exact or (own.blob and _is_relit(own.blob, source)):
                fitted[n] = own
                continue
            fit = self._fit(track, source, n, own.place, source.radius / 3)
            if fit.match > _LEAST_MATCH / 2 and fit.visible > _LEAST_MATCH:
                fitted[n] = Sighting(fit.place, own.blob, source, fit)
            if len(fitted) < (frames.index(n) - 8) / 2:
                break
        if not track.is_rigid and len(fitted) > max(4, 0.8 * len(frames)):
            before, after = (
                self._wobble({n: s[n] for n in fitted}) for s in (track.sightings, fitted)
            )
            track.is_rigid = after < 0.9 * before
        if track.is_rigid and 2 * len(fitted) > len(frames) and source.frame in fitted:
            for n in track.sightings.keys() - fitted.keys():
                self.shown[n].remove(track)
            track.sightings = fitted

    def untangle(self) -> None:
        """Where look-alikes pass through each other, each goes on as steadily as it can."""
        if len(self.tracks) < 2:
            return
        looks = [self._typical(track.blobs) for track in self.tracks]
        alike, paths = (
            look_cost(looks, looks) < _ALIKE,
            np.stack(list(map(self._path, self.tracks))),
        )
        for n in range(1, len(self.stage)):
            recent = (s for t in self.shown[n] for s in (t.sightings[n], t.sightings.get(n - 1)))
            if any(s and not s.blob for s in recent):
                for a, b in mixed_up(paths[:, n - 1], paths[:, n], alike):
                    self._exchange(self.tracks[a], self.tracks[b], n)
                    paths[[a, b], n:] = paths[[b, a], n:]
        last, changed = 0, True
        while changed:
            found = [
                (stop, start, a, b, looks[a].radius + looks[b].radius)
                for a, b in combinations(range(len(looks)), 2)
                if alike[a, b]
                for start, stop in meetings(paths[a], paths[b], looks[a].radius + looks[b].radius)
                if stop >= last
            ]
            changed = False
            for last, start, a, b, reach in sorted(found):
                pair, tracks = paths[[a, b]], (self.tracks[a], self.tracks[b])
                if not pass_through(*pair[:, start:last], reach):
                    continue
                if changed := is_crossed(pair, self.times, start, last):
                    self._exchange(*tracks, last)
                    paths[[a, b], last:] = paths[[b, a], last:]
                self._refit_between(tracks, (looks[a], looks[b]), start, last)
                paths[[a, b]] = list(map(self._path, tracks))
                if changed:
                    last += 1
                    break

    def _exchange(self, one: Track, other: Track, start: int) -> None:
        tails = [
            {n: t.sightings.pop(n) for n in list(t.sightings) if n >= start} for t in (one, other)
        ]
        for track, tail, was in zip((other, one), tails, (one, other), strict=True):
            track.sightings |= tail
            for n in tail:
                self.shown[n][self.shown[n].index(was)] = track

    def _refit_between(
        self, tracks: tuple[Track, ...], looks: tuple[Blob, ...], start: int, stop: int
    ) -> None:
        """Search again, from the straight lines between the frames before and after."""
        for n in range(start, stop):
            share = (self.times[n] - self.times[start - 1]) / (
                self.times[stop] - self.times[start - 1] or 1
            )
            found = [track.sightings.get(n) for track in tracks]
            if all(own and (not own.fit or own.fit.visible > _SURE) for own in found):
                ends = np.stack([self._places(track, [start - 1, stop]) for track in tracks])
                lines = ends[:, 0] + share * (ends[:, 1] - ends[:, 0])
                places = np.concatenate([self._places(track, [n]) for track in tracks])
                if np.square(places[::-1] - lines).sum() < np.square(places - lines).sum():
                    tracks[0].sightings[n], tracks[1].sightings[n] = found[::-1]
                continue
            for track, look in zip(tracks, looks, strict=True):
                before, after = self._places(track, [start - 1, stop])
                guess = self.stage.to_frame(n, before + share * (after - before))
                if n not in track.sightings:
                    self.shown[n].append(track)
                track.sightings[n] = Sighting(guess, None, look)
            for track, look in zip(tracks, looks, strict=True):
                own = track.sightings[n]
                own.fit = self._fit(track, look, n, own.place, look.radius / 4)
                own.place = own.fit.place

    def _path(self, track: Track) -> np.ndarray:
        path, frames = np.full((len(self.stage), 2), np.nan), list(track.sightings)
        path[frames] = self._places(track, frames)
        return path

    def settle(self) -> None:
        """Fit things that touch again, now that each can be drawn beside the other."""
        for n in sorted(self.shown):
            for track in 2 * self.shown[n]:
                own = track.sightings[n]
                if own.source and self._neighbours(track, n, own.place, 2 * own.like.radius):
                    own.fit = self._fit(
                        track,
                        own.source,
                        n,
                        own.place,
                        0.5 + (own.fit.visible < 0.9) * own.like.radius / 2,
                    )
                    own.place = own.fit.place

    def ranked(self) -> list[Track]:
        """Best first, without shadows and without what is far poorer than the best."""
        traits = {}
        for track in self.tracks:
            frames = sorted(track.sightings)
            places = self._places(track, frames)
            traits[track] = track.traits = Traits.of(
                track.blobs, places, self.times[frames], self.stage.floor
            )
            track.merit = traits[track].merit

        def is_shadow(track: Track) -> bool:
            own = traits[track]
            return any(
                (
                    own.shade > max(0.7, other.shade + 0.25)
                    or own.clarity < min(2.5, other.clarity / 2.5)
                )
                and other.clarity > 0.8 * own.clarity
                and other.mass > own.mass / 5
                and (
                    in_step(self._path(track), self._path(caster))
                    or is_sheer(self.stage, self._typical(track.blobs))
                )
                for caster, other in traits.items()
            )

        tracks = [track for track in self.tracks if not is_shadow(track)]
        tracks.sort(key=lambda track: -track.merit * len(track.sightings))
        return [
            track
            for track in tracks
            if track.merit > tracks[0].merit / 3
            or track.merit * len(track.sightings) > tracks[0].merit * len(tracks[0].sightings) / 8
            or (
                traits[track].clarity > 4
                and traits[track].roughness < 0.05
                and traits[track].solidity > 0.7
                and max(self.stage.shape) <= 128
            )
        ]

    def _sweep(self, step: int) -> None:
        recent: dict[Track, list[int]] = {}
        for n in np.flatnonzero(self.in_scene)[::step].tolist():
            recent = {t: seen for t, seen in recent.items() if abs(n - seen[-1]) <= _PATIENCE + 1}
            lost = [track for track in recent if n not in track.sightings]
            new = [track for track in self.shown[n] if track not in recent]
            guesses = {track: self._expected(track, recent[track], n) for track in lost}
            for track, other in self._continued(guesses, new, recent, n):
                self._absorb(track, other)
                del guesses[track]
            for track, (guess, miss) in sorted(guesses.items(), key=lambda pair: -pair[0].merit):
                self._extend(track, n, guess, miss, recent[track][-1], step)
            for track in self.shown[n]:
                recent[track] = [*recent.get(track, [])[-3:], n]

    def _continued(
        self, guesses: dict[Track, tuple], new: list[Track], recent: dict[Track, list[int]], n: int
    ) -> list[tuple[Track, Track]]:
        """Pairs of a track that has just ended and one that has just begun in its place."""
        if not (guesses and new):
            return []
        lost = list(guesses)
        where, miss = map(np.array, zip(*guesses.values(), strict=True))
        distance = np.linalg.norm(where[:, None] - [t.sightings[n].place for t in new], axis=2)
        cost = motion_cost(distance, miss[:, None]) + look_cost(
            [t.sightings[recent[t][-1]].like for t in lost], [t.sightings[n].like for t in new]
        )
        cost += [[99 * (not a.sightings.keys().isdisjoint(b.sightings)) for b in new] for a in lost]
        pairs = zip(*linear_sum_assignment(cost.clip(max=5)), strict=True)
        return [(lost[a], new[b]) for a, b in pairs if cost[a, b] < 5]

    def _extend(
        self, track: Track, n: int, guess: np.ndarray, miss: float, last: int, step: int
    ) -> None:
        before = track.sightings[last]
        nearby = (track.sightings.get(last - step * k) for k in range(_NEARBY))
        source = before.source or self._typical([s.blob for s in nearby if s and s.blob])
        if (guess < -source.radius).any() or (
            guess - source.radius > self.stage.shape[1::-1]
        ).any():
            guess = guess.clip(0, self.stage.shape[1::-1])
        fit = self._fit(track, source, n, guess, miss)
        is_near = np.hypot(*(fit.place - guess)) < 1.5 * miss
        if fit.match < (_LEAST_MATCH if is_near else _SURE) or fit.visible < _LEAST_MATCH:
            return
        track.sightings[n] = Sighting(fit.place, None, source, fit)
        self.shown[n].append(track)

    def _fit(self, track: Track, source: Blob, n: int, guess: np.ndarray, miss: float) -> Fit:
        others = self._neighbours(track, n, guess, 3 * miss + 2 * source.radius, source.mass)
        drawn = [(self.template(other.like), other.place) for other in others]
        return self.template(source).fit(n, guess, miss, drawn)

    def _neighbours(
        self, track: Track, n: int, place: np.ndarray, reach: float, mass: float = np.inf
    ) -> list[Sighting]:
        """Without those that may hold the thing itself, since they are much larger or poorer."""
        found = (
            t.sightings[n] for t in self.shown[n] if t is not track and t.merit > track.merit / 5
        )
        return [
            s
            for s in found
            if np.hypot(*(s.place - place)) < reach + s.like.radius and s.like.mass < 6 * mass
        ]

    def _expected(self, track: Track, frames: list[int], n: int) -> tuple[np.ndarray, float]:
        radius, side = track.sightings[frames[-1]].like.radius, max(self.stage.shape)
        if not self.is_timed:
            return track.sightings[frames[-1]].place, side / 8
        place, miss = expected(
            self._places(track, frames), self.times[frames], self.times[n], radius, side
        )
        return self.stage.to_frame(n, place), miss

    def _joint_cost(self, one: Track, other: Track) -> float:
        """That of the worst change from one to the other, each taken from its likelier side."""
        frames = sorted(one.sightings | other.sightings)
        owners, worst = [one if n in one.sightings else other for n in frames], 0.0
        for k in range(1, len(frames)):
            if owners[k] is not owners[k - 1]:
                costs = []
                for own, run, there in (
                    (k - 1, frames[max(k - 4, 0) : k], k),
                    (k, frames[k : k + 4][::-1], k - 1),
                ):
                    run = [n for n in run if n in owners[own].sightings]
                    guess, miss = self._expected(owners[own], run, frames[there])
                    place = owners[there].sightings[frames[there]].place
                    # While a thing is out of sight, it may well turn back.
                    back = np.hypot(*(place - owners[own].sightings[run[-1]].place))
                    costs.append(motion_cost(min(np.hypot(*(place - guess)), back + miss), miss))
                worst = max(worst, min(costs))
        return worst

    def _drop_duplicates(self) -> None:
        """A track that mostly lies on a better one is part of it, or the same thing."""
        kept: list[Track] = []
        for track in sorted(self.tracks, key=lambda t: -t.merit * len(t.blobs)):
            if self._share_covered(track, kept) < 0.6:
                kept.append(track)
            else:
                self._remove(track)

    def _share_covered(self, track: Track, others: Iterable[Track]) -> float:
        others, count = set(others), 0
        for n, own in track.sightings.items():
            seen = (t.sightings[n] for t in self.shown[n] if t in others)
            count += any(
                np.hypot(*(s.place - own.place))
                < max(s.like.radius, own.like.radius)
                * (1.3 if own.like.mass < s.like.mass / 4 else 0.7)
                for s in seen
            )
        return count / len(track.sightings)

    def _typical(self, blobs: list[Blob], whole: bool = False) -> Blob:
        """The blob that most others resemble, or a larger one if some may be partly hidden."""
        blobs = [blob for blob in blobs if not blob.cut] or blobs
        blobs = blobs[:: -(-len(blobs) // 64)]
        mass = np.log([blob.mass for blob in blobs])
        above = mass[:, None] - mass
        support = (np.exp(-np.square(above / 0.05)) + 0.3 * (above > 0) * (above < 1.5)).sum(1)
        return blobs[support.argmax()]

    def _wobble(self, sightings: dict[int, Sighting]) -> float:
        frames = sorted(sightings)
        places = np.array([self.stage.to_scene(n, sightings[n].place) for n in frames])
        return float(np.sqrt(wobble(places, self.times[frames])).mean() ** 2)

    def _places(self, track: Track, frames: list[int]) -> np.ndarray:
        return np.array([self.stage.to_scene(n, track.sightings[n].place) for n in frames])

    def _add(self, track: Track) -> None:
        self.tracks.append(track)
        for n in track.sightings:
            self.shown[n].append(track)

    def _remove(self, track: Track) -> None:
        self.tracks.remove(track)
        for n in track.sightings:
            self.shown[n].remove(track)

    def _absorb(self, track: Track, other: Track) -> None:
        self._remove(other)
        for n in other.sightings:
            self.shown[n].append(track)
        track.sightings |= other.sightings
        track.merit = max(track.merit, other.merit)


def _is_relit(blob: Blob, other: Blob) -> bool:
    recolouring = np.abs(blob.colour - other.colour).max() / other.contrast
    return abs(blob.mass / other.mass - 1) < 0.12 and recolouring > 0.2


def _is_same(blob: Blob, other: Blob) -> bool:
    spread = np.abs(blob.spread - other.spread).max() / other.spread.max()
    return abs(blob.mass / other.mass - 1) < 0.03 and spread < 0.05

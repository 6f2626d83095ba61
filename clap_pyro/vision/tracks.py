"""A sequence's tracks while they are being built, and fitting one of them beside the others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.linking import expected
from clap_pyro.vision.pictures import is_small
from clap_pyro.vision.stage import Stage
from clap_pyro.vision.template import Fit, Template

SURE, LEAST_MATCH = 0.55, 0.2
"""A match below the first counts only near where the thing is expected."""
WHOLE = 0.96
"""A thing that shows this much of itself is cut from its own frame, and else from its template."""
ALIKE = 2.0
"""The cost of a look, in nats, below which two blobs may show one thing."""
_FAR_APART = 5
"""A track that is this much poorer or larger than a thing may hold the thing itself."""


@dataclass(eq=False, slots=True)
class Sighting:
    """A thing in one frame.

    :param place: in the frame's pixels.
    :param blob: its own blob, if it has one.
    :param source: the blob whose template placed it, with that ``fit``.
    :param doubt: in pixels, for a partly hidden thing whose fit was checked by a second one.
    """

    place: np.ndarray
    blob: Blob | None = None
    source: Blob | None = None
    fit: Fit | None = None
    doubt: float | None = None

    @property
    def like(self) -> Blob:
        blob = self.source or self.blob
        assert blob
        return blob

    @property
    def visible(self) -> float:
        return self.fit.visible if self.fit else 1.0


@dataclass(eq=False)
class Track:
    sightings: dict[int, Sighting]
    merit: float
    is_rigid: bool = False
    points: tuple[int, ...] = ()
    """The numbers of a user's points that lie on it."""

    @property
    def blobs(self) -> list[Blob]:
        return [own.blob for _, own in sorted(self.sightings.items()) if own.blob]

    @property
    def look(self) -> Blob:
        return typical(self.blobs)


class Tracks(list[Track]):
    """:param times: the frames' times, rising; None if their order says nothing."""

    def __init__(self, stage: Stage, times: np.ndarray | None) -> None:
        self.stage, self.is_timed = stage, times is not None
        self.times = np.arange(len(stage), dtype=float) if times is None else times
        self.shown: dict[int, list[Track]] = defaultdict(list)
        """The tracks that each frame shows."""
        self._template = lru_cache(128)(partial(Template, stage))

    def add(self, track: Track) -> None:
        self.append(track)
        for n in track.sightings:
            self.shown[n].append(track)

    def drop(self, track: Track) -> None:
        self.remove(track)
        for n in track.sightings:
            self.shown[n].remove(track)

    def put(self, track: Track, n: int, sighting: Sighting | None) -> None:
        if track.sightings.pop(n, None):
            self.shown[n].remove(track)
        if sighting:
            track.sightings[n] = sighting
            self.shown[n].append(track)

    def absorb(self, track: Track, other: Track) -> None:
        self.drop(other)
        for n, sighting in other.sightings.items():
            self.put(track, n, sighting)
        track.merit = max(track.merit, other.merit)
        track.is_rigid |= other.is_rigid

    def fitted(
        self, track: Track, source: Blob, n: int, guess: np.ndarray, miss: float
    ) -> Sighting:
        """Where the template of ``source`` best explains frame ``n``, beside the other things."""
        near = self.neighbours(track, n, guess, 3 * miss + 2 * source.radius)
        drawn = [
            (self._template(other.like), other.place)
            for other in near
            if other.like.mass < _FAR_APART * source.mass or is_small(self.stage.shape)
        ]
        fit, own = self._template(source).fit(n, guess, miss, drawn), track.sightings.get(n)
        return Sighting(fit.place, own.blob if own else None, source, fit)

    def neighbours(self, track: Track, n: int, place: np.ndarray, reach: float) -> list[Sighting]:
        others = (t for t in self.shown[n] if t is not track and t.merit > track.merit / _FAR_APART)
        found = (other.sightings[n] for other in others)
        return [own for own in found if np.hypot(*(own.place - place)) < reach + own.like.radius]

    def expected(self, track: Track, frames: Sequence[int], n: int) -> tuple[np.ndarray, float]:
        """Its place in frame ``n``, from those ``frames`` that lead there, and the likely miss."""
        last, side = track.sightings[frames[-1]], max(self.stage.shape)
        if not self.is_timed:
            return last.place, side / 8
        places, times = self.places(track, frames), self.times[list(frames)]
        place, miss = expected(list(places), times.tolist(), self.times[n], last.like.radius, side)
        return self.stage.to_frame(n, place), miss

    def places(self, track: Track, frames: Sequence[int]) -> np.ndarray:
        """In the scene."""
        return np.array([self.stage.to_scene(n, track.sightings[n].place) for n in frames])

    def path(self, track: Track) -> np.ndarray:
        """Its place in the scene at every frame, or NaN."""
        path, frames = np.full((len(self.stage), 2), np.nan), list(track.sightings)
        path[frames] = self.places(track, frames)
        return path


def typical(blobs: list[Blob]) -> Blob:
    """The blob that most others resemble, or a larger one, since some may be partly hidden."""
    blobs = [blob for blob in blobs if not blob.cut] or blobs
    blobs = blobs[:: -(-len(blobs) // 64)]
    mass = np.log([blob.mass for blob in blobs])
    above = mass[:, None] - mass
    support = np.exp(-np.square(above / 0.05)) + 0.3 * (above > 0) * (above < 1.5)
    return blobs[support.sum(1).argmax()]

"""Following every thing through a whole sequence.

Seeds grow, by their templates, into the frames where a thing touches another or is partly hidden.
The pieces of one thing are then joined, and a rigid thing is placed by one template throughout.
"""

import numpy as np

from clap_pyro.vision.focus import Focus
from clap_pyro.vision.growing import grow, join, share_covered
from clap_pyro.vision.identity import untangle
from clap_pyro.vision.pictures import is_small
from clap_pyro.vision.refining import refine, settle
from clap_pyro.vision.seeds import Traits, find_seeds
from clap_pyro.vision.stage import Stage
from clap_pyro.vision.template import is_sheer
from clap_pyro.vision.tracks import Sighting, Track, Tracks

_EVERYTHING = Focus()
_EXPLAINED = 0.3
"""What seemed to be things that touch is so, if other tracks cover this share of it."""
_FLICKER = 15
"""A brief track of less merit is a codec's or a glint's."""
_IN_STEP = 0.5
"""A shadow's steps differ from its thing's by less than this share of them."""


def follow(
    stage: Stage, times: np.ndarray | None, rigid: bool | None = None, focus: Focus = _EVERYTHING
) -> tuple[list[Track], np.ndarray]:
    """The things' tracks, best first, and which frames show the scene at all.

    :param times: the frames' times, rising; None if their order says nothing.
    :param rigid: whether things keep their pictures. By default, that is tried for each.
    """
    tracks, compounds = Tracks(stage, times), list[Track]()
    seeds, in_scene = find_seeds(stage, times, focus)
    for seed, merit in seeds:
        track = Track({blob.frame: Sighting(blob.place, blob) for blob in seed.blobs}, merit)
        (compounds.append if seed.is_compound else tracks.add)(track)
    frames, count = np.flatnonzero(in_scene).tolist(), 0
    grow(tracks, frames)
    for track in compounds:
        if share_covered(tracks, track, set(tracks)) < _EXPLAINED:
            count += 1
            tracks.add(track)
    if count:
        grow(tracks, frames)
    join(tracks)
    if rigid is not False and times is not None:
        for track in tracks:
            refine(tracks, track, rigid)
        counts = {track: len(track.blobs) for track in tracks}
        grow(tracks, frames)
        join(tracks)
        for track in tracks:
            if track.is_rigid and len(track.blobs) > counts[track]:
                refine(tracks, track, True)
    settle(tracks)
    if times is not None:
        untangle(tracks)
    return _chosen(tracks, focus), in_scene


def _chosen(tracks: Tracks, focus: Focus) -> list[Track]:
    """Those that are pointed at, in the points' order. If none is, the best ones."""
    stage, ranked, pointed = tracks.stage, _ranked(tracks, focus.things is None), []
    for k, point in enumerate(focus.points):
        misses = {}
        for track in filter(lambda track: track.blobs, tracks):
            frames = sorted(track.sightings)
            places = np.array([track.sightings[n].place for n in frames])
            misses[track] = point.miss(places, tracks.times[frames], track.look.radius, stage.shape)
        if on := [track for track, miss in misses.items() if miss < np.inf]:
            best = max(on, key=lambda t: (misses[t] < 1, t.merit * len(t.sightings)))
            pointed += [best] * (not best.points)
            best.points += (k,)
    chosen = pointed + [track for track in ranked if not track.points]
    chosen = chosen[: max(focus.things or 0, len(pointed)) or None]
    for track in chosen if stage.outside is not None else ():
        for n, own in list(track.sightings.items()):
            across, down = own.place.round().astype(int).clip(0, np.subtract(stage.shape[1::-1], 1))
            if stage.outside[down, across] and not own.blob:  # type: ignore[index]
                tracks.put(track, n, None)
    return chosen


def _ranked(tracks: Tracks, is_strict: bool) -> list[Track]:
    """Best first, without shadows and, if strict, without what is far poorer than the best."""
    traits, stage = {}, tracks.stage
    for track in filter(lambda track: track.blobs, tracks):
        frames = sorted(track.sightings)
        places = tracks.places(track, frames)
        traits[track] = Traits.of(track.blobs, places, tracks.times[frames], stage.floor)
        track.merit = traits[track].merit

    def is_shadow(track: Track, caster: Track) -> bool:
        if not traits[track].may_be_cast_by(traits[caster]):
            return False
        # Two drawn things of one dull colour may happen to keep in step.
        recolouring = np.abs(track.look.colour - caster.look.colour).max()
        differs = recolouring > stage.floor or not is_small(stage.shape)
        follows = differs and _in_step(tracks.path(track), tracks.path(caster))
        return follows or is_sheer(stage, track.look)

    def total(track: Track) -> float:
        return track.merit * len(track.sightings)

    kept = [track for track in traits if not any(is_shadow(track, other) for other in traits)]
    if is_strict and not is_small(stage.shape):
        kept = [t for t in kept if t.merit > _FLICKER or 4 * len(t.sightings) > len(stage)]
    kept.sort(key=total, reverse=True)
    return [
        track
        for track in kept
        if not is_strict
        or track.merit > kept[0].merit / 3
        or total(track) > total(kept[0]) / 8
        or traits[track].is_clean
        or (is_small(stage.shape) and traits[track].is_distinct)
    ]


def _in_step(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two paths make much the same steps, where both are seen."""
    steps = np.diff([one, other], axis=1)
    own, others = steps[:, np.isfinite(steps).all((0, 2))].reshape(2, -1)
    return bool(len(own) > 5 and np.linalg.norm(own - others) < _IN_STEP * np.linalg.norm(others))

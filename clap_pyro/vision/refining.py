"""Refining places by the likelihood of the pixels, with one picture for each rigid thing."""

import numpy as np

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.pictures import is_small
from clap_pyro.vision.seeds import wobble
from clap_pyro.vision.tracks import LEAST_MATCH, WHOLE, Sighting, Track, Tracks

_ALIKE_SHARE = 0.35
"""A thing is rigid if this share of its blobs are the same. The rest may be partly hidden."""
_TRIAL = 48
"""The frames on which a template is tried, before it is fitted to all."""
_SMOOTHER = 0.9
_HALF_HIDDEN = 0.7
"""In real footage, blur and glints hide the rest of any thing."""
_TIGHT, _MORE = 0.7, 0.25


def refine(tracks: Tracks, track: Track, rigid: bool | None) -> None:
    """Place it by one template, if it is known to be rigid or that makes its track smoother."""
    source, frames = track.look, sorted(track.sightings)
    same = [_is_same(blob, source, slack=1.6) for blob in track.blobs]
    track.is_rigid = bool(rigid or (sum(same) > 2 and np.mean(same) > _ALIKE_SHARE))
    if all(_is_same(blob, source) for blob in track.blobs):
        return
    start = int(np.clip(frames.index(source.frame) - _TRIAL // 2, 0, max(len(frames) - _TRIAL, 0)))
    trial = frames[start : start + _TRIAL]
    found = _placed(tracks, track, source, trial) if track.is_rigid or len(frames) > 4 else {}
    if not track.is_rigid and len(found) > max(4, 0.8 * len(trial)):
        before = _wobble(tracks, {n: track.sightings[n] for n in found})
        track.is_rigid = _wobble(tracks, found) < _SMOOTHER * before
    if track.is_rigid:
        found |= _placed(tracks, track, source, frames[:start] + frames[start + _TRIAL :])
        if 2 * len(found) > len(frames) and source.frame in found:
            for n in frames:
                tracks.put(track, n, found.get(n))
            _check_hidden(tracks, track)


def settle(tracks: Tracks) -> None:
    """Fit things that touch again, twice, now that each can be drawn beside the other."""
    for n in sorted(tracks.shown):
        for track in 2 * tracks.shown[n]:
            own = track.sightings[n]
            if own.source and tracks.neighbours(track, n, own.place, 2 * own.source.radius):
                miss = 0.5 + (own.visible < 0.9) * own.source.radius / 2
                track.sightings[n] = tracks.fitted(track, own.source, n, own.place, miss)


def _placed(tracks: Tracks, track: Track, source: Blob, frames: list[int]) -> dict[int, Sighting]:
    """Without the frames that the template does not match."""
    found, is_sharp = {}, is_small(tracks.stage.shape)
    for n in frames:
        own = track.sightings[n]
        if own.blob and (_is_relit(own.blob, source) or (is_sharp and _is_same(own.blob, source))):
            found[n] = Sighting(own.blob.place, own.blob)
            continue
        own = tracks.fitted(track, source, n, own.place, source.radius / 3)
        if is_sharp and own.blob and _has_changed(tracks, track, n, own):
            found[n] = Sighting(own.blob.place, own.blob)
        elif _matches(own):
            found[n] = own
    return found


def _check_hidden(tracks: Tracks, track: Track) -> None:
    """What shows of a partly hidden thing may be either end of it. So it is sought again, from
    where its way so far leads, and is trusted as far as the two searches agree."""
    partial = [n for n, own in track.sightings.items() if own.visible < WHOLE]
    for n in sorted(partial, key=lambda n: -track.sightings[n].visible):
        own = track.sightings[n]
        runs = [[n + 2 * step, n + step] for step in (-1, 1)]
        runs = [run for run in runs if all(k in track.sightings for k in run)]
        if not runs or (own.visible > _HALF_HIDDEN and not is_small(tracks.stage.shape)):
            continue
        run = max(runs, key=lambda run: min(track.sightings[k].visible for k in run))
        found = tracks.fitted(track, own.like, n, tracks.expected(track, run, n)[0], _TIGHT)
        assert found.fit and own.fit
        if found.fit.match > own.fit.match - 0.1 and found.fit.error < 1.5 * own.fit.error + 0.025:
            found.doubt = float(np.hypot(*(found.place - own.place))) / 2
            track.sightings[n] = found


def _has_changed(tracks: Tracks, track: Track, n: int, own: Sighting) -> bool:
    """Whether its blob holds far more than the template explains. Hiding only takes away."""
    assert own.blob
    is_alone = not tracks.neighbours(track, n, own.place, 2 * own.like.radius)
    return is_alone and own.visible < WHOLE and own.blob.mass / own.like.mass > own.visible + _MORE


def _matches(own: Sighting) -> bool:
    return bool(own.fit and own.fit.match > LEAST_MATCH / 2 and own.visible > LEAST_MATCH)


def _wobble(tracks: Tracks, sightings: dict[int, Sighting]) -> float:
    frames = sorted(sightings)
    places = np.array([tracks.stage.to_scene(n, sightings[n].place) for n in frames])
    return float(np.sqrt(wobble(places, tracks.times[frames])).mean() ** 2)


def _is_same(blob: Blob, other: Blob, slack: float = 1) -> bool:
    spread = np.abs(blob.spread - other.spread).max() / other.spread.max()
    return abs(blob.mass / other.mass - 1) < 0.03 * slack and spread < 0.05 * slack


def _is_relit(blob: Blob, other: Blob) -> bool:
    """It is all there, but in another colour, which the template would take for hiding."""
    recolouring = np.abs(blob.colour - other.colour).max() / other.contrast
    return abs(blob.mass / other.mass - 1) < 0.12 and recolouring > 0.2

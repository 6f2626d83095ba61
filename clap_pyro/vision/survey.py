"""Finding a scene's layout, without labels or training: its camera, light, background and things."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from clap_pyro.vision.background import own_share, panorama, shared_background
from clap_pyro.vision.camera import camera_moves
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.layout import Layout, Thing
from clap_pyro.vision.numbering import fit_numbers, numbered, traits
from clap_pyro.vision.observation import Observation, Seen, Setting, observe, stage_of
from clap_pyro.vision.seeds import MOST_THINGS
from clap_pyro.vision.stage import Stage
from clap_pyro.vision.ways import UNEXPLAINED, find_ways

_PROBED, _TRIED, _SURVEYED = 12, 16, 64
"""Sequences for judging the camera and the light, for trying backgrounds, and for the rest."""
_FEW = 4
"""With fewer sequences, there is nothing to learn from a shared background."""
_GAIN, _TINT = 0.02, 0.012
"""Deviations of the light below which it gets no concept."""
_RIGID = 0.5
"""If this share of the tracks keep their pictures, all are taken to."""
_TURN = 0.5
"""A camera's turn and zoom are concepts if they move a corner by this many measured pixels."""


@dataclass(frozen=True)
class Survey:
    layout: Layout
    unexplained: float
    """The share of the change within sequences that the layout's concepts do not give."""
    changes: bool
    """Whether anything changes beyond the noise."""


@torch.no_grad()
def survey(clips: Sequence[Clip], size: tuple[int, int]) -> Survey:
    """:param size: the height and width at which the decoder will draw."""
    probed, clips = clips[:_PROBED], clips[:_SURVEYED]
    moves = np.mean([len(clip) > 1 and camera_moves(clip) for clip in probed]) > 0.3
    lit = (
        [stage_of(clip.sampled(), Setting(size, moves, "gain")) for clip in probed]
        if len(clips) >= _FEW
        else []
    )
    start = Layout(
        things=(),
        size=clips[0][0].shape[:2],
        camera="pan" if moves else "none",
        **_light(lit, clips),
    )
    best, least = start, np.inf
    for candidate, handicap in _candidates(start, clips, lit, size):
        found = _surveyed(candidate, clips, _TRIED, size, False) if len(clips) >= _FEW else None
        found = found or _surveyed(candidate, clips, len(clips), size, False)
        if handicap * (found.unexplained + UNEXPLAINED) < least:
            best, least = found.layout, handicap * (found.unexplained + UNEXPLAINED)
        if found.unexplained < UNEXPLAINED:
            break
    return _surveyed(best, clips, len(clips), size, True)


def known_background(
    layout: Layout, clips: Sequence[Clip], size: tuple[int, int]
) -> np.ndarray | None:
    """The background that the sequences share, if they do."""
    if layout.own_backgrounds:
        return None
    clips = clips[:_SURVEYED]
    if layout.camera == "none":
        return shared_background(clips, layout.light, layout.hidden)
    return panorama([stage_of(clip.sampled(), Setting(size, True, layout.light)) for clip in clips])


def setting_of(layout: Layout, size: tuple[int, int], background: np.ndarray | None) -> Setting:
    moves = layout.camera != "none"
    return Setting(size, moves, layout.light, layout.rigid, background, not layout.own_backgrounds)


def _light(stages: list[Stage], clips: Sequence[Clip]) -> dict:
    """On a plain background a gain looks like a tint, but a tint is seldom the same in each colour."""
    if not stages:  # Real footage. Whether its light is worth a concept is seen after reading it.
        return {"light": "gain"}
    lights = [[stage.light_of(n) for n in range(len(stage))] for stage in stages]
    gain = np.mean([np.std([rows for rows, _ in own]) for own in lights])
    tint = np.mean([np.std([tint for _, tint in own], 0).max() for own in lights]) / 255
    if tint > _TINT / 2 + gain / 8:
        return {"light": "tint"}
    if gain > _GAIN / 2 or max(stages[0].shape) > 128:
        return {"light": "gain"}
    colours = [np.median(stage.background, (0, 1)) / 255 for stage in stages]
    return {
        "light": "tint" if stages[0].camera is None and np.std(colours, 0).max() > _TINT else "none"
    }


def _candidates(
    start: Layout, clips: Sequence[Clip], stages: list[Stage], size: tuple[int, int]
) -> Iterator[tuple[Layout, float]]:
    """Ways to find the background, the likeliest first, each with a factor on its error."""
    own = start.model_copy(update={"own_backgrounds": True})
    hidden = start.model_copy(update={"hidden": True})
    if len(clips) < _FEW:
        yield own, 1
        first = observe(clips[0], setting_of(own, size, None)).things[:1]
        if start.camera == "none" and any(map(_stays_put, first)):
            yield hidden, 1.2
    elif start.camera != "none":
        yield (own if known_background(start, clips, size) is None else start), 1
    else:
        shared = shared_background(clips, start.light, False)
        stages = [Stage(stage.frames, None, start.light) for stage in stages]
        shares = np.array([own_share(stage, shared) for stage in stages])
        if np.mean(shares > 0) > 0.25:
            is_steady = (
                np.mean(
                    [
                        np.ptp([stage.light_of(n)[1] for n in range(len(stage))], axis=0).max()
                        for stage in stages
                    ]
                )
                < 3
                if start.light == "tint"
                else False
            )
            yield (own.model_copy(update={"light": "none"}) if is_steady else own), 1
        if np.median(shares) < 0.3:
            yield start, 1.5 if np.mean(shares > 0) > 0.25 else 1
            yield hidden, 1.7 if np.mean(shares > 0) > 0.25 else 1.05


def _stays_put(thing: Seen) -> bool:
    return np.ptp(thing.places, axis=0).max() < np.median([max(c.shape[1:]) for c in thing.cutouts])


def _surveyed(
    layout: Layout, clips: Sequence[Clip], count: int, size: tuple[int, int], finish: bool
) -> Survey:
    setting = setting_of(layout, size, known_background(layout, clips, size))
    seen = [observe(clip, setting) for clip in clips[:count]]
    counts = sorted(len(each.things) for each in seen)
    # A broken track now and then must not add a thing to every sequence.
    count = min(counts[-1 - len(counts) // 20], MOST_THINGS)
    things: list[Thing] = []
    change, error = (
        np.mean([each.change for each in seen]),
        np.mean([each.leftover for each in seen]),
    )
    found = _concepts(layout, seen, size)
    if count:
        looks = [np.array([traits(thing, size) for thing in each.things]) for each in seen]
        usual, spread = fit_numbers(looks, count)
        slots = [numbered(each, usual, spread, size) for each in seen]
        behind = np.mean([each.background.mean((0, 1)) for each in seen], 0)
        noise = np.mean([each.noise for each in seen])
        tracks = [[own[k] for own in slots if k in own] for k in range(count)]
        # Where most are rigid, the rest were hidden or touched, and would seem to change shape.
        judged = tracks
        if _share_rigid(slots) > _RIGID:
            judged = [[track for track in own if track.is_rigid] or own for own in tracks]
        things, errors = find_ways(judged, size, behind, noise, change if finish else None)
        error += sum(e * len(own) / len(seen) for e, own in zip(errors, tracks, strict=True))
        found |= _of_things(things, slots, size) | {
            "usual": usual.round(3).tolist(),
            "spread": spread.round(3).tolist(),
        }
    layout = Layout(**layout.model_dump() | found | {"things": things})
    explains = any(not concept.still for concept in layout.concepts(1))
    changes = change > 0.1 * np.mean([each.noise for each in seen]) * np.prod(size) * len(
        seen[0].tint[0]
    ) + 1e-4 * np.prod(size)
    return Survey(
        layout, min(error / (change + 1e-9), 1) if explains else 1.0, bool(explains or changes)
    )


def _concepts(layout: Layout, seen: list[Observation], size: tuple[int, int]) -> dict:
    """Those of the camera and the light."""
    found: dict = {}
    if layout.camera != "none":
        camera = np.concatenate([each.camera for each in seen])
        turn = np.quantile(np.abs(camera[:, 2:]), 0.9) * np.hypot(*layout.size or size) / 2
        reach = np.abs(camera[:, :2]).max(0) * (1.3 if len(seen) > 1 else 1) + 2
        margin = np.minimum(reach, np.multiply(size[::-1], 1.5 if layout.own_backgrounds else 0.5))
        found = {"camera": "free" if turn > _TURN else "pan", "margin": np.ceil(margin).tolist()}
    gains = [each.gain[each.in_scene] for each in seen]
    tints = [each.tint[each.in_scene] for each in seen]
    found["exposure"] = bool(np.concatenate(gains).std() > _GAIN)
    within = np.mean([own.var(0).max() for own in tints if len(own)])
    between = np.concatenate(tints).var(0).max()
    found["tint"] = "moving" if within > _TINT**2 else "still" if between > _TINT**2 else "none"
    return found


def _share_rigid(slots: list[dict[int, Seen]]) -> float:
    return float(np.mean([thing.is_rigid for own in slots for thing in own.values()]))


def _of_things(things: list[Thing], slots: list[dict[int, Seen]], size: tuple[int, int]) -> dict:
    """Their depth order, whether they keep their pictures, and whether the background hides them."""
    ahead, hidden = np.zeros(len(things)), []
    for own in slots:
        touching: dict[int, list[int]] = {k: [] for k in own}
        for (a, one), (b, other) in combinations(own.items(), 2):
            _, here, there = np.intersect1d(one.frames, other.frames, return_indices=True)
            reach = (max(one.cutouts[0].shape[1:]) + max(other.cutouts[0].shape[1:])) / 2
            near = np.hypot(*(one.places[here] - other.places[there]).T) < reach
            lead = (one.visible[here] - other.visible[there])[near].sum()
            ahead[[a, b]] += lead, -lead
            touching[a] += here[near].tolist()
            touching[b] += there[near].tolist()
        for k, thing in own.items():
            room = np.array(size[::-1]) / 2 - max(thing.cutouts[0].shape[1:]) / 2
            free = np.delete(
                (np.abs(thing.places) < room).all(1) * (thing.visible < 0.75), touching[k]
            )
            hidden.append(free.any())
    is_plain = all({thing.turning, thing.sizing, thing.lighting} == {"none"} for thing in things)
    verdict = True if is_plain and _share_rigid(slots) > _RIGID else None if is_plain else False
    return {
        "depth": ahead.argsort(kind="stable").tolist(),
        "occluders": bool(np.mean(hidden) > 0.15),
        "rigid": verdict if len(slots) >= _FEW else None,
    }

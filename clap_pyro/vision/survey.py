"""Finding a scene's layout without labels or training. Rival ways to read it are tried in turn."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from clap_pyro.vision.background import own_share, panorama, shared_background
from clap_pyro.vision.camera import camera_moves
from clap_pyro.vision.focus import Focus
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.inventory import FEW, GAIN, TINT, Size, Survey, take_stock
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.light import Light
from clap_pyro.vision.observation import Setting, observe, stage_of
from clap_pyro.vision.pictures import is_small
from clap_pyro.vision.stage import Stage
from clap_pyro.vision.ways import PRICE, UNEXPLAINED

_PROBED, _TRIED, _SHARING = 12, 16, 64
"""Sequences for judging the camera and the light, for each rival, and for a shared background."""
_TRIED_FRAMES, _UNCLEAR_FRAMES, _RIVALS_FRAMES = 256, 900, 96
_SOME = 0.25
"""If more than this share of the sequences move the camera or differ in scenery, any may."""


@torch.no_grad()
def survey(clips: Sequence[Clip], size: Size, focus: Focus | None = None) -> Survey:
    """:param size: the height and width at which the decoder will draw."""
    probed = [clip.sampled() for clip in clips[:_PROBED]]
    moves = bool(np.mean([len(clip) > 1 and camera_moves(clip) for clip in probed]) > _SOME)
    # Whether a lone clip's light is worth a concept is seen after reading it.
    lit = [stage_of(clip, Setting(size, moves, "gain")) for clip in probed if len(clips) >= FEW]
    start = Layout(
        things=(),
        size=clips[0][0].shape[:2],
        camera="pan" if moves else "none",
        light=_light(lit) if lit else "gain",
        focus=focus or Focus(),
    )
    tried: list[tuple[float, Survey, np.ndarray | None]] = []
    some = clips[: np.clip(_TRIED_FRAMES // len(clips[0]), FEW, _TRIED)]
    for layout, handicap in _rivals(start, clips, lit, size):
        # A long clip is dear to read, so that is done once, and a later rival gets a sample of it.
        is_final = len(clips) == 1 and not tried
        given = [clips[0].sampled(_RIVALS_FRAMES)] if len(clips) == 1 and tried else some
        background = known_background(layout, clips, size)
        if background is None:
            layout = layout.model_copy(update={"own_backgrounds": True})
        found = _read(layout, given, size, background, is_final)
        moving = sum(bool(c.thing) and not c.still for c in found.layout.concepts(1))
        cost = np.log(handicap * (found.unexplained + UNEXPLAINED)) + PRICE * min(moving, 12)
        tried.append((cost, found, background))
        # The pieces of a thing that stays put, around its ghost, explain as much as the thing.
        if found.unexplained < UNEXPLAINED and (found.layout.rigid or len(clips) < FEW):
            break
    _, best, background = min(tried, key=lambda row: row[0])
    if len(clips) == 1 and best is tried[0][1]:
        return best
    if not best.is_clear:  # Clutter is slow to follow, and other networks may well win.
        clips = some if best.is_hopeless else clips[: max(_UNCLEAR_FRAMES // len(clips[0]), FEW)]
    return _read(best.layout, clips, size, background, True)


def known_background(layout: Layout, clips: Sequence[Clip], size: Size) -> np.ndarray | None:
    """The background that the sequences share, if they do."""
    if layout.own_backgrounds:
        return None
    if layout.camera == "none":
        return shared_background(clips[: 2 * _SHARING], layout.light, layout.hidden)
    setting = Setting(size, True, layout.light)
    return panorama([stage_of(clip.sampled(), setting) for clip in clips[:_SHARING]])


def setting_of(layout: Layout, size: Size, background: np.ndarray | None) -> Setting:
    moves = layout.camera != "none"
    shared = not layout.own_backgrounds
    return Setting(size, moves, layout.light, layout.rigid, background, shared, layout.focus)


def _read(
    layout: Layout, clips: Sequence[Clip], size: Size, background: np.ndarray | None, finish: bool
) -> Survey:
    setting = setting_of(layout, size, background)
    return take_stock(layout, [observe(clip, setting) for clip in clips], size, finish)


def _light(stages: list[Stage]) -> Light:
    """On a plain background a gain looks like a tint, but a tint differs between the colours."""
    gain, tint = np.mean(list(map(_flicker, stages)), 0)
    if tint > TINT / 2 + gain / 8:
        return "tint"
    if gain > GAIN / 2 or not is_small(stages[0].shape):
        return "gain"
    colours = [np.median(stage.background, (0, 1)) / 255 for stage in stages]
    return "tint" if stages[0].camera is None and np.std(colours, 0).max() > TINT else "none"


def _flicker(stage: Stage) -> tuple[float, float]:
    """The deviations of a sequence's gain and of its tint."""
    gains, tints = zip(*map(stage.light_of, range(len(stage))), strict=True)
    return float(np.std(gains)), float(np.std(tints, 0).max() / 255)


def _rivals(
    start: Layout, clips: Sequence[Clip], lit: list[Stage], size: Size
) -> Iterator[tuple[Layout, float]]:
    """Ways to find the background, the likeliest first, each with a factor on its error."""
    own = start.model_copy(update={"own_backgrounds": True})
    hidden = start.model_copy(update={"hidden": True})
    if len(clips) < FEW:
        yield own, 1
        # A thing that stays put, such as a spinner, never shows what is behind its middle.
        best = observe(clips[0], setting_of(own, size, None)).things[:1]
        if start.camera == "none" and any(np.ptp(t.places, axis=0).max() < t.reach for t in best):
            yield hidden, 1.2
    elif start.camera != "none":
        yield start, 1
    else:
        shared = shared_background(clips[:_SHARING], start.light, False)
        stages = [Stage(stage.frames, None, start.light) for stage in lit]
        shares = np.array([own_share(stage, shared) for stage in stages])
        differ = np.mean(shares > 0) > _SOME
        if differ and start.light == "tint" and np.mean(list(map(_flicker, stages))) < TINT / 8:
            yield own.model_copy(update={"light": "none"}), 1  # The tint was only the scenery's.
        elif differ:
            yield own, 1
        if np.median(shares) < 0.3:
            yield start, 1.5 if differ else 1
            yield hidden, 2 if differ else 1.4

"""Finding a scene's layout, without labels or training.

A layout is good if the things of one frame, moved to their poses in another frame of the same
sequence, reproduce that frame. The search keeps the simplest layout that does so about as well
as any.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.vision import estimates
from clap_pyro.vision.background import Foreground, View
from clap_pyro.vision.embedding import axes_needed
from clap_pyro.vision.frames import as_float
from clap_pyro.vision.grouping import in_order, separate, traits
from clap_pyro.vision.layout import Layout, Thing, Tint
from clap_pyro.vision.measurement import PoseEstimator, layers, painted, upright_pictures
from clap_pyro.vision.orientation import Orientation
from clap_pyro.vision.pose import moments
from clap_pyro.vision.visibility import clear_frames

_MOST_THINGS = 3
_CUTS = ((0.0, 1.0), (0.05, 0.6), (0.0, 0.25), (0.25, 0.6))
_WAYS = {
    "turning": ("none", "swing", "spin"),
    "sizing": ("none", "zoom", "stretch"),
    "lighting": ("none", "brightness", "contrast", "colour"),
}
_PRICE = 0.1
"""Each moving concept must lower the logarithm of the error by this much."""
_GOOD_ENOUGH = 0.015
"""A share of the change between frames, below which a smaller error is worth little."""
_UNEXPLAINED = 0.025
"""Above this share, things get concepts that are learnt freely."""
_ONE_LOOK = 0.6
"""If this share of a picture's variance is within sequences, they differ in no lasting look."""


@dataclass(frozen=True)
class Survey:
    layout: Layout
    unexplained: float
    """The share of the change within sequences that the things' poses and light do not give."""


@torch.no_grad()
def survey(groups: Tensor, images: Tensor) -> Survey:
    """Find the layout of uint8 frames, each ``(height, width, channel)``.

    :param groups: a few frames from each of some sequences, ``(sequence, frame, ...)``.
    :param images: frames from many sequences.
    """
    groups, frames = (as_float(x.movedim(-1, -3).contiguous()) for x in (groups, images))
    groups, frames = _without_blanks(groups, frames)
    scorer = _LayoutScorer(groups, frames)
    found: list[Layout] = []
    for count in range(1, _MOST_THINGS + 1):
        start = found[-1] if found else Layout(tint=estimates.tint(groups, frames))
        found.append(scorer.improved(start.model_copy(update={"things": (Thing(),) * count})))
        if (
            scorer.usually_unexplained(found[-1]) < _UNEXPLAINED
            or min(found, key=scorer.cost) is not found[-1]
        ):
            break
    best = min(found, key=scorer.cost)
    unexplained = scorer.usually_unexplained(best)
    return Survey(scorer.finished(best, 2 * (unexplained > _UNEXPLAINED)), unexplained)


def _without_blanks(groups: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Drop frames with no thing or another scene. In a group, the others repeat in their place."""
    clear = clear_frames(torch.cat([frames, groups.flatten(0, 1)]))
    singles, grouped = clear[: len(frames)], clear[len(frames) :].view(groups.shape[:2])
    places = torch.arange(groups.shape[1], device=groups.device)
    kept = [
        g[own][places % own.sum()] for g, own in zip(groups, grouped, strict=True) if own.sum() > 1
    ]
    return (torch.stack(kept), frames[singles]) if kept and singles.any() else (groups, frames)


def _neighbours(layout: Layout) -> Iterator[list[dict]]:
    """For each choice in turn, the changes that would make it otherwise."""
    for index in range(len(layout.things)):
        for way, options in _WAYS.items():
            yield [{"thing": index, way: option} for option in options]
    yield [{"hidden": hidden} for hidden in (False, True)]
    yield [{"cut": cut} for cut in _CUTS]
    yield [{"smooth": smooth} for smooth in (False, True)]


def _changed(layout: Layout, change: dict) -> Layout:
    change, things = dict(change), list(layout.things)
    if (index := change.pop("thing", None)) is not None:
        things[index], change = things[index].model_copy(update=change), {}
    return layout.model_copy(update={"things": tuple(things), **change})


class _LayoutScorer:
    def __init__(self, groups: Tensor, frames: Tensor) -> None:
        self.grid, self.frames, self.others = groups.shape[:2], groups.flatten(0, 1), frames
        self.shape = (frames.shape[2], frames.shape[3], frames.shape[1])
        # Each frame is to be made from the one before it in its group.
        self.sources = (
            torch.arange(len(self.frames), device=frames.device)
            .view(self.grid)
            .roll(1, 1)
            .flatten()
        )
        change = F.avg_pool2d(self.frames - self.frames[self.sources], 2).square()
        self.noise = float(change.median()) / 0.455 / 2  # A squared Gaussian's median.
        self.change = max(float(change.mean()) / 2 - self.noise, self.noise / 10, 1e-9)
        for name in ("_background", "_foreground", "_masks", "_carried", "_errors"):
            setattr(self, name, cache(getattr(self, name)))

    def improved(self, layout: Layout) -> Layout:
        for _ in range(2):
            before = layout
            for changes in _neighbours(layout):
                layout = min([layout, *(_changed(layout, c) for c in changes)], key=self.cost)
            if layout == before:
                break
        return layout

    def cost(self, layout: Layout) -> float:
        moving = sum(not concept.still for concept in layout.concepts(self.shape[2]))
        extras = sum(self._assumed(_plain(layout), *pair) for pair in enumerate(layout.things))
        extras += 0.2 * (layout.smooth + layout.hidden + (layout.cut != _CUTS[0]))
        return math.log(self.unexplained(layout) + _GOOD_ENOUGH) + _PRICE * (moving + extras)

    def _assumed(self, layout: Layout, index: int, thing: Thing) -> float:
        """What a thing costs beyond its concepts. One that stays put must not pass for a swing."""
        if thing.turning != "swing":
            return 4 if thing.turning == "spin" else 2
        middle, _ = moments(self._masks(layout)[0][:, index])
        return 2.5 if (middle - middle[self.sources]).norm(dim=1).median() > 0.5 else 4

    def unexplained(self, layout: Layout) -> float:
        return max(float(self._errors(layout).mean()), 0)

    def usually_unexplained(self, layout: Layout) -> float:
        """Leaving out the few frames in which things overlap or leave the view."""
        return max(float(self._errors(layout).median()), 0)

    def _errors(self, layout: Layout) -> Tensor:
        plain = _plain(layout)
        drawn = sum(self._carried(plain, *pair) for pair in enumerate(layout.things))
        error = (drawn - F.avg_pool2d(self._masks(plain)[1].difference, 2)).square()
        return (error.mean((1, 2, 3)) - self.noise) / self.change

    def finished(self, layout: Layout, free: int) -> Layout:
        """With the numbers that follow from its choices."""
        masks, own_view, order = self._masks(_plain(layout))
        mask, view = self._foreground(_plain(layout))(self.others)
        others = in_order(separate(mask, view.difference, len(layout.things)), self.others, order)
        things = []
        for thing, own, mask in zip(layout.things, masks.unbind(1), others.unbind(1), strict=True):
            thing = self._measured(thing, own)
            estimator = PoseEstimator(self.shape, thing).to(mask.device)
            measured = estimator(mask, view, calibrate=True)
            window = estimates.window(mask, measured)
            if thing.turning == "spin":  # Training's own calibration may choose another upright.
                reach = max(map(abs, window))
                window = (-reach, -reach, reach, reach)
            thing = thing.model_copy(update={"window": window, "free": free})
            pictures = upright_pictures(thing, mask, view, measured)
            found: dict = {"picture": estimates.components(pictures)}
            if free:
                seen = upright_pictures(thing, own, own_view, estimator(own, own_view))
                if (seen - seen[self.sources]).square().mean() > _ONE_LOOK * 2 * seen.var(0).mean():
                    found = {"picture": 0, "free": axes_needed(pictures), "charted": True}
            things.append(thing.model_copy(update=found))
        return layout.model_copy(update={"things": tuple(things), "order": order})

    def _background(self, hidden: bool, tint: Tint) -> Tensor:
        foreground = Foreground(self.shape, Layout(hidden=hidden, tint=tint)).to(self.frames.device)
        foreground.calibrate(self.others)
        return foreground.background

    def _foreground(self, layout: Layout) -> Foreground:
        foreground = Foreground(self.shape, layout).to(self.frames.device)
        foreground.calibrate(self.others, self._background(layout.hidden, layout.tint))
        return foreground

    def _masks(self, layout: Layout) -> tuple[Tensor, View, tuple[float, ...]]:
        mask, view = self._foreground(layout)(self.frames)
        masks, order = separate(mask, view.difference, len(layout.things)), layout.order
        if len(layout.things) > 1:
            order = estimates.order(traits(masks, self.frames), self.sources)
        return in_order(masks, self.frames, order), view, order

    def _carried(self, layout: Layout, index: int, thing: Thing) -> Tensor:
        """What a thing adds to each frame's background, if it is taken from another frame."""
        masks, view, _ = self._masks(layout)
        mask = masks[:, index]
        estimator = PoseEstimator(self.shape, self._measured(thing, mask)).to(mask.device)
        measured = estimator(mask, view, calibrate=True)
        parts = estimator.concepts(measured)
        if thing.lighting != "colour":
            parts["colour"] = parts["colour"][self.sources]
        picture = painted(
            layers(mask, view, measured)[self.sources], estimator.from_concepts(parts)
        )
        moved = measured.pose[self.sources].moved(picture, measured.pose)
        return F.avg_pool2d(moved[:, 1:] - moved[:, :1] * view.background, 2)

    def _measured(self, thing: Thing, mask: Tensor) -> Thing:
        middle, covariance = moments(mask)
        if thing.turning == "swing":
            pivot = estimates.pivot(middle, covariance, self.sources)
            across, down = (middle.mean(0) - middle.new_tensor(pivot)).tolist()
            return thing.model_copy(update={"pivot": pivot, "rest": math.atan2(down, across)})
        if thing.turning == "spin":
            orientation = Orientation(range(1, 7)).to(mask.device)
            kinds = 1 + orientation.symmetry(orientation.harmonics(mask, middle, covariance))
            return thing.model_copy(
                update={"symmetries": estimates.symmetries(kinds, self.sources)}
            )
        return thing


def _plain(layout: Layout) -> Layout:
    return layout.model_copy(update={"things": (Thing(),) * len(layout.things)})

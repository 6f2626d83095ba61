"""How each thing turns, grows and changes its light, and the room that its picture needs.

Ways are good if the thing of one frame, given its pose in another frame of the same sequence,
reproduces it there. The search keeps the simplest ways that do so about as well as any.
"""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.vision import estimates
from clap_pyro.vision.embedding import axes_needed
from clap_pyro.vision.layout import Thing
from clap_pyro.vision.measurement import (
    PoseEstimator,
    cutouts,
    layers,
    painted,
    upright_pictures,
)
from clap_pyro.vision.observation import Seen
from clap_pyro.vision.orientation import Orientation
from clap_pyro.vision.pose import Pose, moments

UNEXPLAINED = 0.025
"""Above this share of the change, a thing gets concepts that are learnt freely."""
_WAYS = {
    "turning": ("none", "swing", "spin"),
    "sizing": ("none", "zoom", "stretch"),
    "lighting": ("none", "brightness", "contrast", "colour"),
}
PRICE = 0.1
"""Each moving concept must lower the logarithm of the error by this much."""
_GOOD_ENOUGH = 0.015
"""A share of a thing's change between frames, below which a smaller error is worth little."""
_ONE_LOOK = 0.6
"""If this share of a picture's variance is within sequences, they differ in no lasting look."""
_TYPICAL, _MUCH = 0.85, 0.1
_PAIRS, _PIXELS = 160, 3e5
_FINISHED = 512
"""Tracks from which a picture's window and concepts are sized."""
_MANY_TRACKS, _FEW_TRACKS, _MANY_FRAMES = 30, 4, 480
"""A thing that travels and bends gets a rehearsal with many tracks, or a few and many frames."""
_POOR_STRETCH = 0.005
"""Of the change, a true stretch leaves about 0.001, and a stride that mimics one 0.01 or more."""
_BUNCHED = 0.7
"""Even angles give 0, or 0.64 over the half turn of a symmetric shape, and a few give 1."""
SEARCHED = 3
"""Further things take the ways of one of these, or only travel."""
_RARE = 0.15
"""A thing in so small a share of the sequences may be broken tracks. It takes the usual ways."""
_LEAST_SWING = 0.15
"""In radians. A flatter arc is a line."""


def find_ways(
    tracks: Sequence[Sequence[Seen]],
    size: tuple[int, int],
    behind: np.ndarray,
    noise: float,
    change: float | None,
) -> tuple[list[Thing], list[float]]:
    """Each thing's ways, and the squared error a frame that they leave.

    :param tracks: for each thing, its track in each of some sequences.
    :param behind: the background's mean colour.
    :param change: the whole scene's. Without it, the things' pictures are not sized.
    """
    # The frames of one track differ less than those of many, so fewer pairs serve.
    samples = [
        _Sample(own[: _PAIRS // 2], size, behind, noise, 1 if own[1:] else 0.4) for own in tracks
    ]
    things: list[Thing] = []
    for sample, own in zip(samples, tracks, strict=True):
        known = [Thing(), *(thing for thing in things[:SEARCHED] if thing.turning != "swing")]
        if len(own) < _RARE * max(map(len, tracks)):
            things.append(max(known, key=things.count))
        else:
            things.append(
                sample.improved() if len(things) < SEARCHED else min(known, key=sample.cost)
            )
    errors = [sample.usual_error(thing) for sample, thing in zip(samples, things, strict=True)]
    if change is None:
        return things, errors
    kinds: dict[tuple, list[int]] = {}
    for k, (thing, sample) in enumerate(zip(things, samples, strict=True)):
        ways = (
            thing,
            errors[k] > UNEXPLAINED * change and k < SEARCHED,
            k * (thing.turning != "none"),
        )
        alike = (key for key in kinds if key[:3] == ways and 0.5 < key[3] / sample.radius < 2)
        kinds.setdefault(next(alike, (*ways, sample.radius)), []).append(k)
    for (thing, is_free, *_), members in kinds.items():
        pooled = [track for k in members for track in tracks[k]]
        pooled = pooled[:: len(pooled) // _FINISHED + 1]
        sample = _Sample(pooled, size, behind, noise, 3)
        travels = thing.turning != "swing" and sample.step > sample.radius / 3
        frames = sum(len(track.frames) for track in pooled)
        is_often_seen = len(pooled) >= (_FEW_TRACKS if frames >= _MANY_FRAMES else _MANY_TRACKS)
        is_stretched = thing.sizing == "stretch" and members[0] < SEARCHED
        bends = is_free or (is_stretched and errors[members[0]] > _POOR_STRETCH * change)
        if bends and travels and is_often_seen:
            thing, is_free = sample.for_rehearsal(thing), True
        finished = sample.finished(thing, is_free)
        things = [finished if k in members else other for k, other in enumerate(things)]
    return things, errors


class _Sample:
    """Cutouts of one thing, each paired with another of its sequence: its ``source``."""

    def __init__(
        self,
        tracks: Sequence[Seen],
        size: tuple[int, int],
        behind: np.ndarray,
        noise: float,
        more: float = 1,
    ) -> None:
        rng, pictures, places, sources = np.random.default_rng(0), list[np.ndarray](), [], []
        area = np.median([track.cutouts[0][0].size for track in tracks])
        each = max(int(more * np.clip(_PIXELS / area, 24, _PAIRS) / len(tracks)), 2)
        for track in tracks:
            rows = (
                np.flatnonzero(track.whole)
                if track.whole.sum() > 1
                else np.arange(len(track.whole))
            )
            rows = rng.permutation(rows)[:each]
            sources += (len(pictures) + np.roll(np.arange(len(rows)), 1)).tolist()
            pictures += [track.cutouts[k] for k in rows]
            places += list(track.places[rows])
        self.mask, self.view = cutouts(pictures, np.array(places), behind)
        self.places, self.sources = torch.tensor(np.array(places)).float(), torch.tensor(sources)
        self.view = self.view._replace(sources=self.sources)
        self.shape = (*size, len(behind))
        self.radius = self.mask.sum((1, 2)).median().sqrt().item() + 0.5
        self.step = (self.places - self.places[self.sources]).norm(dim=1).median().item()
        self.noise = noise * len(behind) * (self.mask > 0).sum((1, 2)).median().item() / 4
        self._errors = cache(self._errors)  # type: ignore[method-assign]
        self.drawn = self._over_background(
            torch.cat([self.mask.unsqueeze(1), self.view.difference], 1)
        )
        # Half the squared difference between two frames, to which errors are compared.
        here = Pose(-self.view.origin, 0 * self.places[:, 0], torch.ones_like(self.places))
        moved = here[self.sources].moved(self.drawn[self.sources], here)
        shared = 4 * (F.avg_pool2d(moved, 2) * F.avg_pool2d(self.drawn, 2)).sum((1, 2, 3))
        self.change = max(
            (_energy(self.drawn) - shared).mean().item() - self.noise, self.noise / 10, 1e-9
        )

    def improved(self) -> Thing:
        thing = self._searched(_GOOD_ENOUGH)
        # Where much is left to be learnt anyway, more ways only give laws more to get wrong.
        return self._searched(3 * left) if (left := self._share(thing)) > _MUCH else thing

    def cost(self, thing: Thing, good_enough: float = _GOOD_ENOUGH) -> float:
        moving = sum(not concept.still for concept in thing.concepts(self.shape[2]))
        # What stays put must not pass for a swing, which has two concepts fewer than a spin.
        extra = {"none": 2, "spin": 4, "swing": 2.5 if self.step > 0.5 else 4}[thing.turning]
        return math.log(self._share(thing) + good_enough) + PRICE * (moving + extra)

    def _searched(self, good_enough: float) -> Thing:
        thing, cost = Thing(), partial(self.cost, good_enough=good_enough)
        for _ in range(2):
            before = thing
            for way, options in _WAYS.items():
                if way == "turning" or self._errors(thing).mean() > good_enough / 4 * self.change:
                    thing = min((thing.model_copy(update={way: o}) for o in options), key=cost)
            if thing == before:
                break
        return thing

    def _share(self, thing: Thing) -> float:
        """Of the change, that these ways leave. A few tracks are clumps, and are not counted."""
        errors = self._errors(thing).sort().values[: math.ceil(_TYPICAL * len(self.sources))]
        return float(max(errors.mean().item(), 0) / self.change)

    def usual_error(self, thing: Thing) -> float:
        return max(self._errors(thing).median().item(), 0)

    def for_rehearsal(self, thing: Thing) -> Thing:
        """A bend passes for a stretch or a flip, so only a spin through all angles is measured."""
        estimator = PoseEstimator(self.shape, self._measured(thing))
        angles = estimator(self.mask, self.view, calibrate=True).pose.angle
        bunching = (1j * angles.unsqueeze(1) * torch.arange(1, 5)).exp().mean(0).abs().max()
        turning = thing.turning if bunching < _BUNCHED else "none"
        return thing.model_copy(update={"turning": turning, "sizing": "none", "rehearsed": True})

    def finished(self, thing: Thing, is_free: bool) -> Thing:
        """With the numbers that follow from its ways."""
        thing = self._measured(thing)
        measured = PoseEstimator(self.shape, thing)(self.mask, self.view, calibrate=True)
        window = estimates.window(self.mask, measured)
        if thing.turning == "spin":  # Training's own calibration may choose another upright.
            reach = max(map(abs, window))
            window = (-reach, -reach, reach, reach)
        thing = thing.model_copy(
            update={"window": window, "free": 2 * int(is_free), "placed": True}
        )
        pictures = upright_pictures(thing, self.mask, self.view, measured)
        found: dict = {"picture": estimates.components(pictures)}
        within = (pictures - pictures[self.sources]).square().mean()
        has_one_look = len(pictures) > 16 and within > _ONE_LOOK * 2 * pictures.var(0).mean()
        if is_free and has_one_look and not thing.rehearsed:
            found = {"picture": 0, "free": axes_needed(pictures), "charted": True}
        return thing.model_copy(update=found)

    def _errors(self, thing: Thing) -> Tensor:
        """Half the squared error of drawing each cutout with its source's picture."""
        thing, sources = self._measured(thing), self.sources
        estimator = PoseEstimator(self.shape, thing)
        measured = estimator(self.mask, self.view, calibrate=True)
        turns = (measured.pose.angle - measured.pose.angle[sources]).abs()
        if thing.turning == "swing" and not self._may_swing(thing, turns):
            return torch.full_like(turns, torch.inf)
        parts = estimator.concepts(measured, self.view)
        if thing.lighting != "colour":
            parts["colour"] = parts["colour"][sources]
        picture = layers(self.mask, self.view, measured)[sources]
        moved = measured.pose[sources].moved(
            painted(picture, estimator.from_concepts(parts)), measured.pose
        )
        return _energy(self._over_background(moved) - self.drawn) / 2 - self.noise

    def _may_swing(self, thing: Thing, turns: Tensor) -> bool:
        arms = (self.places - self.places.new_tensor(thing.pivot)).norm(dim=1)
        steps = (self.places - self.places[self.sources]).norm(dim=1)
        # A throw is nearly an arc too, but not quite.
        stray = (arms - arms[self.sources]).abs().median()
        is_round = stray < 0.02 * steps.median() + 0.1 * self.radius
        is_hand = arms.quantile(0.1) > 1 and arms.quantile(0.9) < self.radius  # As a dial's is.
        return bool(turns.quantile(0.9) > _LEAST_SWING and (is_round or is_hand))

    def _over_background(self, picture: Tensor) -> Tensor:
        assert self.view.behind is not None
        return picture[:, 1:] - picture[:, :1] * self.view.behind[:, None, None]

    def _measured(self, thing: Thing) -> Thing:
        middle, covariance = moments(self.mask)
        if thing.turning == "swing":
            pivot = estimates.pivot(self.places, covariance, self.sources)
            across, down = (self.places.mean(0) - middle.new_tensor(pivot)).tolist()
            return thing.model_copy(update={"pivot": pivot, "rest": math.atan2(down, across)})
        if thing.turning == "spin":
            orientation = Orientation(range(1, 7))
            kinds = 1 + orientation.symmetry(orientation.harmonics(self.mask, middle, covariance))
            return thing.model_copy(
                update={"symmetries": estimates.symmetries(kinds, self.sources)}
            )
        return thing


def _energy(pictures: Tensor) -> Tensor:
    """Without the finest detail, which resampling blurs."""
    return 4 * F.avg_pool2d(pictures, 2).square().sum((1, 2, 3))

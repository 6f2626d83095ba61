"""Choosing, among the rival masks' tracklets, those that show a thing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clap_pyro.errors import InputError
from clap_pyro.vision.blobs import MASKS, Blob, find_blobs
from clap_pyro.vision.linking import Linker, Tracklet
from clap_pyro.vision.stage import Stage

DEBUG = False
MOST_THINGS = 30
_MOST_CLUTTER = 0.25
"""The share of a frame that may change, beyond the usual share, before it is another scene."""
_CHECKED_AT = 16
"""The frame at which things are counted, so that too many are refused at once."""
_LEAST_CONTRAST, _LEAST_SIZE = 20, 1e-3
"""In levels, and as a share of the frame. What is fainter or smaller must travel to be a thing."""
_WHOLE = 2.0
"""A thing's whole blob is preferred to a part of it by this factor."""


class TooManyThings(InputError):
    pass


@dataclass(frozen=True)
class Traits:
    """What speaks for some blobs being a thing.

    :param roughness: the usual jump in the logarithm of its mass.
    :param agility: how far it travels, over how much it trembles.
    :param clarity: its contrast, over the least that counts as change.
    :param solidity: its mass, over that of a disc with its spread.
    """

    roughness: float
    agility: float
    travel: float
    clarity: float
    mass: float
    solidity: float
    shade: float

    @classmethod
    def of(cls, blobs: list[Blob], places: np.ndarray, times: np.ndarray, floor: float) -> "Traits":
        rows = np.array([(b.mass, b.radius, b.contrast, b.shade) for b in blobs])
        mass, radius, contrast, shade = np.sort(rows, 0)[len(rows) // 2]
        jumps = np.abs(np.diff(np.log(rows[:, 0]), 1 + (len(rows) > 3))) / (1 + (len(rows) > 3))
        travel = float(np.hypot(*np.ptp(places, axis=0)))
        tremble = (
            np.sort(wobble(places, times))[3 * (len(places) - 3) // 4]
            if len(places) > 3
            else travel
        )
        return cls(
            float(np.sort(jumps)[len(jumps) // 2]) if len(jumps) else 0.2,
            travel / (tremble + 0.3 + radius / 50),
            travel / radius,
            contrast / floor,
            mass,
            min(mass / (np.pi * radius**2), 1),
            shade,
        )

    @property
    def merit(self) -> float:
        """For each frame."""
        steadiness = 1 / (1 + (self.roughness / 0.15) ** 2)
        strength = np.log1p(self.mass * self.clarity**2 / 50) * min(self.clarity / 3, 1) ** 2
        return steadiness * (0.3 + np.log1p(self.agility) ** 2) * strength * self.solidity**0.5

    def is_thing(self, frames: int, share: float, stage: Stage) -> bool:
        """It travels smoothly, or keeps its shape, or makes a large ``share`` of all the change."""
        travels = frames >= 5 and self.travel > 2 and self.agility > 15 and self.roughness < 0.3
        stands_out = self.clarity > 2.5 and self.clarity * stage.floor > _LEAST_CONTRAST
        is_steady = (
            self.roughness < 0.05 and self.solidity > 0.7 and self.travel > 1.5 and frames > 2
        )
        is_large = self.mass > _LEAST_SIZE * stage.shape[0] * stage.shape[1]
        is_plain = max(stage.shape) <= 128 and self.clarity > 4
        return travels or (stands_out and (is_steady or (is_large and (share > 0.15 or is_plain))))


def wobble(places: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How far each place is from the parabola through the three before it, about."""
    steps = places
    for order in (1, 2, 3):
        spans = (times[order:] - times[:-order])[:, None]
        steps = np.diff(steps, axis=0) / np.where(spans, spans, np.inf)
    return np.hypot(*(steps * (spans / 3) ** 3 * 2).T)


def find_seeds(stage: Stage, times: np.ndarray) -> tuple[list[tuple[Tracklet, float]], np.ndarray]:
    """Tracklets that do not overlap, best first, each with its merit; and the frames of the scene."""
    is_plain = max(stage.shape) <= 128  # Small frames are mostly drawn, and one mask mostly does.
    for masks in [MASKS[:1], MASKS][not is_plain :]:
        least = 1 if is_plain else min(3, len(stage))
        linkers = [Linker(stage, times, least) for _ in masks]
        changed, energy = np.zeros((2, len(stage)))
        for n in range(len(stage)):
            found, changed[n] = find_blobs(stage, n, masks)
            energy[n] = sum(blob.mass * blob.contrast**2 for blob in found[0])
            for linker, blobs in zip(linkers, found, strict=True):
                linker.add(n, blobs)
            if n == min(_CHECKED_AT, len(stage) - 1):
                _check_count(linkers[0].active, stage.floor)
        tracklets = linkers[0].tracklets
        if all(len(t) == len(stage) and not 0.3 < t.blobs[0].shade < 0.8 for t in tracklets):
            break
    in_scene = changed < np.median(changed) + _MOST_CLUTTER
    rated = []
    solid = [
        t.blobs[len(t) // 2].mass
        for t in tracklets
        if not (t.is_compound or t.blobs[len(t) // 2].cut)
        and t.blobs[len(t) // 2].solidity > 0.9
        and t.blobs[0].contrast > 4 * stage.floor
    ]
    for name, linker in zip(masks, linkers, strict=True):
        for tracklet in linker.tracklets:
            frames = list(tracklet.by_frame)
            if not in_scene[frames].any():
                continue
            traits = traits_of(tracklet, stage.floor)
            own = sum(blob.mass * blob.contrast**2 for blob in tracklet.blobs)
            if traits.is_thing(
                len(frames),
                own / max(energy[frames].sum(), energy.mean() * len(frames) / 2, 1),
                stage,
            ):
                weight = 1 + (_WHOLE - 1) * (name == "any")
                weight /= 1 + 3 * (0.25 < traits.shade < 0.85 and name != "lit")
                if traits.solidity < 0.85 and any(1.4 < traits.mass / mass < 3.5 for mass in solid):
                    tracklet.is_compound = True
                weight /= 1 + 30 * tracklet.is_compound
                rated.append((tracklet, traits.merit, weight * len(frames) * traits.merit))
    rated.sort(key=lambda entry: -entry[2])
    seeds = list(_without_overlap((entry[:2] for entry in rated), in_scene))
    if DEBUG:
        for t, m in seeds[:12]:
            print(
                "     seed",
                t.blobs[0].frame,
                len(t),
                round(m),
                t.is_compound,
                " ".join(
                    "%s %.2g" % (a[:4], b) for a, b in vars(traits_of(t, stage.floor)).items()
                ),
                t.places[0].round(),
            )
    if not is_plain and seeds:
        best, most = seeds[0][1], len(seeds[0][0]) * seeds[0][1]
        seeds = [
            (seed, merit)
            for k, (seed, merit) in enumerate(seeds)
            if k < 3 or merit > best / 2 or (k < 8 and merit * len(seed) > most / 8)
        ]
    return seeds, in_scene


def traits_of(tracklet: Tracklet, floor: float) -> Traits:
    return Traits.of(tracklet.blobs, np.array(tracklet.places), np.array(tracklet.times), floor)


def _check_count(tracklets: list[Tracklet], floor: float) -> None:
    if len(tracklets) > MOST_THINGS:
        traits = [traits_of(tracklet, floor) for tracklet in tracklets if len(tracklet) > 2]
        count = sum(
            t.roughness < 0.1 and t.solidity > 0.7 and t.travel > 1 and t.clarity > 2
            for t in traits
        )
        if count > MOST_THINGS:
            raise TooManyThings(
                f"At least {count} things move in one frame, and at most {MOST_THINGS} can be "
                "followed. Crop the frames to a part that holds fewer."
            )


def _without_overlap(
    rated: Iterable[tuple[Tracklet, float]], in_scene: np.ndarray
) -> Iterable[tuple[Tracklet, float]]:
    """Each keeps the blobs that no better one has, if those are most of it."""
    taken: dict[int, list[Blob]] = defaultdict(list)
    for tracklet, merit in rated:
        free = [
            k
            for k, blob in enumerate(tracklet.blobs)
            if in_scene[blob.frame] and not any(map(blob.overlaps, taken[blob.frame]))
        ]
        if 2 * len(free) > len(tracklet):
            for k in free:
                taken[tracklet.blobs[k].frame].append(tracklet.blobs[k])
            fields = tracklet.blobs, tracklet.places, tracklet.times
            seed = Tracklet(*([part[k] for k in free] for part in fields))
            seed.is_compound = tracklet.is_compound
            yield seed, merit

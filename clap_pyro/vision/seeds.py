"""Choosing, among the rival masks' tracklets, those that show a thing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clap_pyro.errors import InputError
from clap_pyro.vision.blobs import MASKS, Blob, find_blobs
from clap_pyro.vision.focus import Focus
from clap_pyro.vision.linking import Linker, Tracklet
from clap_pyro.vision.pictures import is_small
from clap_pyro.vision.stage import Stage

MOST_THINGS = 30
_MOST_CLUTTER = 0.25
"""The share of a frame that may change, beyond the usual share, before it is another scene."""
_COUNT_EVERY = 16
"""Things are counted every so many frames, so that too many are refused at once."""
_LEAST_CONTRAST, _LEAST_SIZE = 20, 1e-3
"""In levels, and as a share of the frame. What is fainter or smaller must travel to be a thing."""
_WHOLE, _WHOLE_IF_SMALL = 2.0, 8.0
"""Factors that favour a whole blob, in large frames and in small ones."""
_SHADED, _COMPOUND = 2.0, 15.0
"""Beyond that, factors that disfavour a blob with a shadow, and one of several things."""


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
        whole = [blob for blob in blobs if not blob.cut]
        blobs = whole if len(whole) > 1 else blobs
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

    @property
    def is_solid(self) -> bool:
        return self.roughness < 0.05 and self.solidity > 0.7

    @property
    def is_clean(self) -> bool:
        """No clutter looks like this, so it is a thing however much better others are."""
        has_shape = self.mass > 8 and self.solidity > 0.85
        return has_shape and self.roughness < 0.03 and self.clarity > 4 and self.agility > 5

    @property
    def is_distinct(self) -> bool:
        """Clear, and compact or of one size. Where there is little clutter, that is enough."""
        return self.clarity > 4 and (self.solidity > 0.7 or self.roughness < 0.03)

    def is_thing(self, frames: int, share: float, stage: Stage) -> bool:
        """It travels smoothly, or keeps its shape, or makes a large ``share`` of all the change."""
        travels = frames >= 5 and self.travel > 2 and self.agility > 15 and self.roughness < 0.3
        stands_out = self.clarity > 2.5 and self.clarity * stage.floor > _LEAST_CONTRAST
        is_steady = self.is_solid and self.travel > 1.5 and frames > 2
        is_large = self.mass > _LEAST_SIZE * stage.shape[0] * stage.shape[1]
        is_plain = is_small(stage.shape) and self.clarity > 4
        return travels or (stands_out and (is_steady or (is_large and (share > 0.15 or is_plain))))

    def may_be_cast_by(self, other: "Traits") -> bool:
        """It only darkens, or is far fainter, and the other is neither much fainter nor smaller."""
        darkens = self.shade > max(0.7, other.shade + 0.25)
        is_faint = self.clarity < min(2.5, other.clarity / 2.5)
        return (
            (darkens or is_faint)
            and other.clarity > 0.8 * self.clarity
            and other.mass > self.mass / 5
        )


def wobble(places: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How far each place is from the parabola through the three before it, about."""
    steps = places
    for order in (1, 2, 3):
        spans = (times[order:] - times[:-order])[:, None]
        steps = np.diff(steps, axis=0) / np.where(spans, spans, np.inf)
    return np.linalg.norm(steps * (spans / 3) ** 3 * 2, axis=1)


def find_seeds(
    stage: Stage, times: np.ndarray | None, focus: Focus
) -> tuple[list[tuple[Tracklet, float]], np.ndarray]:
    """Tracklets that do not overlap, best first and with their merits; and the scene's frames."""
    is_plain = is_small(stage.shape)
    linked, changed, energy = _linked(stage, times, MASKS[:1] if is_plain else MASKS)
    # Where the first mask follows everything throughout, and shows no shadow, it needs no rivals.
    is_whole = all(len(t) == len(stage) and not _is_shaded(t.blobs[0].shade) for t in linked["any"])
    if is_plain and times is not None and not is_whole:
        linked, changed, energy = _linked(stage, times, MASKS)
    in_scene = changed < np.median(changed) + _MOST_CLUTTER
    singles = _single_masses(linked["any"], stage.floor)
    # In a grey drawing, any grey could pass for a shadow.
    rated, has_shadows = [], not is_plain or stage.shape[2] > 1
    whole = _WHOLE_IF_SMALL if is_plain else _WHOLE
    for name, tracklets in linked.items():
        for tracklet in tracklets:
            frames, traits = list(tracklet.by_frame), _traits(tracklet, stage.floor)
            own = sum(blob.mass * blob.contrast**2 for blob in tracklet.blobs)
            share = own / max(energy[frames].sum(), energy.mean() * len(frames) / 2, 1)
            is_asked = _is_pointed_at(tracklet, focus, stage)
            if not (
                in_scene[frames].any() and (is_asked or traits.is_thing(len(frames), share, stage))
            ):
                continue
            if traits.solidity < 0.85 and any(1.4 < traits.mass / mass < 3.5 for mass in singles):
                tracklet.is_compound = True
            weight = whole if name == "any" else 1.0
            if tracklet.is_compound:
                weight /= whole * _COMPOUND
            if has_shadows and name != "lit" and _is_shaded(traits.shade):
                weight /= whole * _SHADED
            rated.append((weight * len(frames) * traits.merit, tracklet, traits.merit))
    rated.sort(key=lambda entry: -entry[0])
    seeds = list(_without_overlap((entry[1:] for entry in rated), in_scene))
    return seeds if is_plain else _without_clutter(seeds, stage, focus), in_scene


def _is_pointed_at(tracklet: Tracklet, focus: Focus, stage: Stage) -> bool:
    if not focus.points or len(tracklet) < 3:
        return False
    places, radii = zip(*((blob.place, blob.radius) for blob in tracklet.blobs), strict=True)
    track = np.array(places), np.array(tracklet.times), float(np.median(radii)), stage.shape
    return any(point.miss(*track) < np.inf for point in focus.points)


def _linked(
    stage: Stage, times: np.ndarray | None, masks: tuple[str, ...]
) -> tuple[dict[str, list[Tracklet]], np.ndarray, np.ndarray]:
    """Each mask's tracklets; and for each frame, the share that has changed and by how much."""
    least = 1 if is_small(stage.shape) else min(3, len(stage))
    linkers = {name: Linker(stage, times, least) for name in masks}
    changed, energy = np.zeros((2, len(stage)))
    for n in range(len(stage)):
        found, changed[n] = find_blobs(stage, n, masks, joined=times is None and len(stage) > 1)
        energy[n] = sum(blob.mass * blob.contrast**2 for blob in found[0])
        for linker, blobs in zip(linkers.values(), found, strict=True):
            linker.add(n, blobs)
        if n % _COUNT_EVERY == _COUNT_EVERY - 1 or n == len(stage) - 1:
            _check_count(linkers["any"].active, stage.floor)
    return {name: linker.tracklets for name, linker in linkers.items()}, changed, energy


def _is_shaded(share: float) -> bool:
    """Whether a blob is partly a thing and partly its shadow."""
    return 0.25 < share < 0.85


def _single_masses(tracklets: list[Tracklet], floor: float) -> list[float]:
    """Those of clear, compact blobs. A loose blob of two or three times as much is a clump."""
    blobs = [t.blobs[len(t) // 2] for t in tracklets if not t.is_compound]
    return [b.mass for b in blobs if not b.cut and b.solidity > 0.9 and b.contrast > 4 * floor]


def _without_clutter(
    seeds: list[tuple[Tracklet, float]], stage: Stage, focus: Focus
) -> list[tuple[Tracklet, float]]:
    """Real footage has many poor seeds, and following them costs time."""
    return [
        (seed, merit)
        for k, (seed, merit) in enumerate(seeds)
        if k < 3 + 2 * (focus.things or 0)
        or _is_pointed_at(seed, focus, stage)
        or merit > seeds[0][1] / 2
        or (k < 8 and merit * len(seed) > seeds[0][1] * len(seeds[0][0]) / 8)
        or _traits(seed, stage.floor).is_clean
    ]


def _traits(tracklet: Tracklet, floor: float) -> Traits:
    return Traits.of(tracklet.blobs, np.array(tracklet.places), np.array(tracklet.times), floor)


def _check_count(tracklets: list[Tracklet], floor: float) -> None:
    if len(tracklets) > MOST_THINGS:
        traits = [_traits(tracklet, floor) for tracklet in tracklets if len(tracklet) > 2]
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
            seed = Tracklet(
                [tracklet.blobs[k] for k in free],
                [tracklet.places[k] for k in free],
                [tracklet.times[k] for k in free],
            )
            seed.is_compound = tracklet.is_compound
            yield seed, merit

"""A scene's encoder: it observes whole sequences, and hands each thing's cutouts to its kind."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from clap_pyro.data.episodes import Evidence
from clap_pyro.errors import warn
from clap_pyro.nets.base import Measured, MeasuringEncoder
from clap_pyro.nets.layers import InFloat32
from clap_pyro.nets.scene_networks import Scene
from clap_pyro.nets.thing import ThingAutoencoder
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.measurement import View, cutouts
from clap_pyro.vision.numbering import numbered
from clap_pyro.vision.observation import FEWEST_FRAMES, Observation, Seen, Setting, observe
from clap_pyro.vision.survey import known_background, setting_of

_BATCH_PIXELS, _CALIBRATION_CUTOUTS = 4e6, 1024
_STRETCH, _STRETCHES, _FEWEST_STRETCHES = 12, 24, 12
"""Over fewer frames, a parabola absorbs most of a spinning thing's wobble."""
_CROWDED = 0.25
"""The share of sequences with too many things from which that is more than broken tracks."""


class SceneReader(MeasuringEncoder):
    scene: Scene

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        vars(self)["scene"] = scene  # Not as a child, since the autoencoder owns its weights.
        self.layout, self._encode = scene.layout, InFloat32(scene.encode)
        self.size, self.has_backgrounds = scene.layout.size, scene.layout.own_backgrounds

    def encode(self, measures: Tensor) -> Evidence:
        return self._encode(measures)

    @torch.no_grad()
    def calibrate_on(self, clips: Sequence[Clip]) -> None:
        scene = self.scene
        shared = known_background(self.layout, clips, scene.size)
        setting = setting_of(self.layout, scene.size, shared)
        seen = [observe(clip, setting) for clip in clips]
        drawn = self._canvases(seen[:16]).mean(0)
        scene.backdrop.picture.copy_(torch.from_numpy(drawn).movedim(-1, 0))
        shared = self._for_measuring(drawn) if shared is None else shared
        scene.background.copy_(torch.from_numpy(_resized(shared, scene.background.shape)))
        slots = list(zip(map(self._numbered, seen), clips, strict=True))
        for network, members in zip(scene.kinds, scene.members, strict=True):
            if tracks := [(own[k], clip) for own, clip in slots for k in members if k in own]:
                self._calibrate_kind(network, [thing for thing, _ in tracks])
                self._calibrate_spin(network, tracks)
        codes = scene.encode(torch.cat(self._measured(seen[:64]).measures)).where_present()
        scene.usual.copy_(codes.nanmedian(0).values.nan_to_num(0))

    @torch.no_grad()
    def measure(self, clips: Sequence[Clip]) -> Measured:
        known = self.scene.background.cpu().numpy()
        settings = {size: self._setting(known, size) for size in {clip[0].shape for clip in clips}}
        seen = []
        for clip in clips:
            setting = settings[clip[0].shape]
            if clip.background is not None:
                setting = self._setting(self._for_measuring(clip.background), clip[0].shape)
            seen.append(observe(clip, setting))
        room = len(self.layout.things)
        if not self.training and np.mean([len(each.things) > room for each in seen]) > _CROWDED:
            warn(
                f"The model has room for {room} thing(s), and some of these sequences show more. "
                "The poorest tracks are left out. Train on these data to follow them all."
            )
        is_brief = [len(c) < FEWEST_FRAMES and c.background is None and c[0].any() for c in clips]
        if self.has_backgrounds and not self.training and any(is_brief):
            warn(
                f"Each sequence has its own background, which fewer than {FEWEST_FRAMES} frames do "
                "not give, so things may be missed. Give whole sequences, as model.encode does."
            )
        with torch.autocast(self.scene.usual.device.type, enabled=False):
            return self._measured(seen)

    def _setting(self, background: np.ndarray, size: Sequence[int]) -> Setting:
        return setting_of(
            self.layout, self.scene.size, _resized(background, self.layout.canvas(size))
        )

    def _numbered(self, seen: Observation) -> dict[int, Seen]:
        usual, spread = np.array(self.layout.usual), np.array(self.layout.spread)
        found = numbered(seen, usual, spread, self.scene.size)
        return {k: thing for k, thing in found.items() if k < len(self.layout.things)}

    def _measured(self, seen: Sequence[Observation]) -> Measured:
        scene, slots = self.scene, list(map(self._numbered, seen))
        tables = [
            [scene.usual.new_zeros(len(each.gain), size) for size in scene.measure_sizes]
            for each in seen
        ]
        for network, members in zip(scene.kinds, scene.members, strict=True):
            at = [(row, k) for row, own in enumerate(slots) for k in members if k in own]
            measures = self._measure_kind(network, [slots[row][k] for row, k in at])
            for (row, k), rows in zip(at, measures, strict=True):
                tables[row][k] = _at_every_frame(slots[row][k], rows, len(tables[row][k]))
        pictures = self._canvases(seen) if self.has_backgrounds else np.zeros(len(seen))
        for table, each, picture in zip(tables, seen, pictures, strict=True):
            parts = {
                "tint": each.tint,
                "exposure": each.gain[:, None] - 1,
                "camera": each.camera / (scene.size[1] / 2, scene.size[0] / 2, 1, 1),
                "background": np.full((len(each.gain), 1), picture.mean()),
            }
            rest = [parts[name][:, :count] for name, count in scene.parts.items()]
            table.append(scene.usual.new_tensor(np.column_stack([*rest, each.in_scene])))
        backgrounds = scene.usual.new_tensor(pictures) if self.has_backgrounds else None
        return Measured([torch.cat(table, 1) for table in tables], backgrounds)

    def _measure_kind(self, network: ThingAutoencoder, things: list[Seen]) -> Sequence[Tensor]:
        if not things:
            return []
        pictures = [cutout for thing in things for cutout in thing.cutouts]
        places = np.concatenate([thing.places for thing in things])
        step = int(_BATCH_PIXELS / max(max(cutout.shape) for cutout in pictures) ** 2 / 8) + 1
        parts = [
            network.measure(*self._cutouts(pictures[k : k + step], places[k : k + step]))
            for k in range(0, len(pictures), step)
        ]
        return torch.cat(parts).split([len(thing.frames) for thing in things])

    def _calibrate_kind(self, network: ThingAutoencoder, things: list[Seen]) -> None:
        rows = [(thing, k) for thing in things for k in range(len(thing.frames))]
        rows = [(thing, k) for thing, k in rows if thing.whole[k]] or rows
        area = (2 * max(thing.reach for thing in things)) ** 2
        rows = rows[
            :: -(-len(rows) // int(np.clip(_BATCH_PIXELS / area, 64, _CALIBRATION_CUTOUTS)))
        ]
        places = np.array([thing.places[k] for thing, k in rows])
        mask, view = self._cutouts([thing.cutouts[k] for thing, k in rows], places)
        sources = [k - (k and own is rows[k - 1][0]) for k, (own, _) in enumerate(rows)]
        network.calibrate(mask, view._replace(sources=torch.tensor(sources)))

    def _calibrate_spin(self, network: ThingAutoencoder, tracks: list[tuple[Seen, Clip]]) -> None:
        stretches = [
            (thing, slice(start, start + _STRETCH), clip.times)
            for thing, clip in tracks
            if clip.times is not None and network.lever is not None
            for start in range(0, len(thing.frames) - _STRETCH + 1, _STRETCH // 4)
        ]
        if len(stretches) >= _FEWEST_STRETCHES:
            stretches = stretches[:: -(-len(stretches) // _STRETCHES)]
            parts = [self._cutouts(own.cutouts[at], own.places[at]) for own, at, _ in stretches]
            measures = torch.stack([network.measure(*part) for part in parts])
            times = np.stack([every[own.frames[at]] for own, at, every in stretches])
            times -= times[:, :1]
            network.calibrate_on_tracks(measures, measures.new_tensor(times / (times.max() or 1)))

    def _cutouts(self, pictures: list[np.ndarray], places: np.ndarray) -> tuple[Tensor, View]:
        behind = self.scene.backdrop.picture.mean((1, 2))
        return cutouts(pictures, places, behind.cpu().numpy(), behind.device)

    def _canvases(self, seen: Sequence[Observation]) -> np.ndarray:
        height, width = self.scene.backdrop.picture.shape[1:]
        return np.stack([each.canvas((height, width)) for each in seen])

    def _for_measuring(self, picture: np.ndarray) -> np.ndarray:
        """A background that the decoder draws, on the canvas that frames are read against."""
        sides = self.layout.canvas(self.scene.size)
        matrix = np.column_stack([np.eye(2), np.subtract(sides, picture.shape[:2])[::-1] / 2])
        return cv2.warpAffine(255 * picture, matrix, sides[::-1], borderMode=cv2.BORDER_REPLICATE)


def _at_every_frame(thing: Seen, measures: Tensor, count: int) -> Tensor:
    """An absent thing keeps the measures of the frame before, as a guess that decodes."""
    before = (np.searchsorted(thing.frames, np.arange(count), "right") - 1).clip(0)
    sighting = thing.frames[before] == np.arange(count), thing.errors[before], thing.doubts[before]
    return torch.cat([measures[before], measures.new_tensor(np.stack(sighting, 1))], 1)


def _resized(picture: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return np.atleast_3d(cv2.resize(picture, (size[1], size[0]), interpolation=cv2.INTER_AREA))

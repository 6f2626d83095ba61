"""The scene's encoder and decoder: a background, a camera, the light, and each kind of thing."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import cv2
import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from clap_pyro.data.episodes import Backgrounds, Evidence
from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder, Measured, MeasuringEncoder
from clap_pyro.nets.drawing import Backdrop, laid_over
from clap_pyro.nets.thing import ThingAutoencoder
from clap_pyro.vision.frames import Clip, ImageShape, as_float, to_uint8
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.measurement import View, cutouts
from clap_pyro.vision.numbering import numbered
from clap_pyro.vision.observation import Observation, Seen, observe
from clap_pyro.vision.pose import Pose
from clap_pyro.vision.survey import known_background, setting_of

_SIGHTING = 3
"""After a thing's measures come its presence, its place's error, and the doubt about the rest."""
_BATCH_PIXELS, _CALIBRATION_CUTOUTS = 4e6, 1024
_STRETCH, _STRETCHES, _FEWEST_STRETCHES = 12, 24, 12
"""Over fewer frames, a parabola absorbs most of a spinning thing's wobble."""


class Scene(nn.Module):
    """Things that are equal in the layout are one kind, and a batch axis of its networks."""

    background: Tensor
    usual: Tensor

    def __init__(self, shape: ImageShape, layout: Layout) -> None:
        super().__init__()
        self.layout, self.size = layout, (shape[0], shape[1])
        kinds = list(dict.fromkeys(layout.things))
        networks = nn.ModuleList(ThingAutoencoder(shape, kind) for kind in kinds)
        self.kinds = cast(Sequence[ThingAutoencoder], networks)
        self.members = [[k for k, own in enumerate(layout.things) if own == kind] for kind in kinds]
        owners = [self.kinds[kinds.index(thing)] for thing in layout.things]
        self.parts = {name: len(own) for name, own in layout.parts(shape[2]).items()}
        self.code_sizes = [sum(owner.parts.values()) for owner in owners]
        self.measure_sizes = [sum(owner.measures.values()) + _SIGHTING for owner in owners]
        self.backdrop = Backdrop(shape, layout)
        height, width = layout.size or self.size
        wide = 1 + (layout.camera != "none")
        # As frames are measured against it. The backdrop holds the one that is drawn.
        self.register_buffer("background", torch.zeros(wide * height, wide * width, shape[2]))
        self.register_buffer("usual", torch.zeros(len(layout.concepts(shape[2]))))

    @torch.no_grad()
    def calibrate(self, clips: Sequence[Clip]) -> None:
        shared = known_background(self.layout, clips, self.size)
        setting = setting_of(self.layout, self.size, shared)
        seen = [observe(clip, setting) for clip in clips]
        drawn = np.mean([each.canvas(self.backdrop.picture.shape[1:]) for each in seen[:16]], 0)
        self.backdrop.picture.copy_(torch.from_numpy(drawn).movedim(-1, 0))
        if shared is None:
            shared = self._for_measuring(drawn, self.layout.size or self.size)
        self.background.copy_(torch.from_numpy(_resized(shared, self.background.shape)))
        slots = list(map(self._numbered, seen))
        for network, members in zip(self.kinds, self.members, strict=True):
            tracks = [
                (own[k], clip)
                for own, clip in zip(slots, clips, strict=True)
                for k in members
                if k in own
            ]
            if tracks:
                self._calibrate_kind(network, tracks)
        codes = self.encode(torch.cat(self._measured(clips, seen).measures)).where_present()
        self.usual.copy_(codes.nanmedian(0).values.nan_to_num(0))

    @torch.no_grad()
    def measure(self, clips: Sequence[Clip]) -> Measured:
        settings, seen = {}, []
        for clip in clips:
            size = clip[0].shape[:2]
            if clip.background is not None:
                setting = setting_of(
                    self.layout, self.size, self._for_measuring(clip.background, size)
                )
            elif not (setting := settings.get(size)):
                wide = 1 + (self.layout.camera != "none")
                known = _resized(self.background.cpu().numpy(), [wide * side for side in size])
                setting = settings[size] = setting_of(self.layout, self.size, known)
            seen.append(observe(clip, setting))
        with torch.autocast(self.usual.device.type, enabled=False):
            return self._measured(clips, seen)

    def encode(self, measures: Tensor) -> Evidence:
        *own, rest, in_scene = measures.split([*self.measure_sizes, sum(self.parts.values()), 1], 1)
        found: dict[int, tuple[Tensor, ...]] = {}
        for network, members in zip(self.kinds, self.members, strict=True):
            values = torch.cat([own[k] for k in members])
            codes, (present, error, doubt) = (
                network.encode(values[:, :-_SIGHTING]),
                values[:, -_SIGHTING:].T,
            )
            parts = codes, network.deviations(error, doubt), present.unsqueeze(1).expand_as(codes)
            found |= zip(
                members,
                zip(*(part.chunk(len(members)) for part in parts), strict=True),
                strict=True,
            )
        rows = [found[k] for k in sorted(found)] + [(rest, 0 * rest, in_scene.expand_as(rest))]
        value, deviation, present = (torch.cat(part, 1) for part in zip(*rows, strict=True))
        return Evidence(value, deviation, present > 0)

    def decode(self, codes: Tensor, backgrounds: Backgrounds | None = None) -> Tensor:
        """A thing whose place is NaN is not drawn. Any other NaN stands for the usual value."""
        sizes = [*self.code_sizes, *self.parts.values()]
        absent = codes.isnan().split(sizes, 1)
        *own, tint, exposure, shift, level = codes.where(~codes.isnan(), self.usual).split(sizes, 1)
        camera = self._camera(shift) if shift.shape[1] else None
        pictures = backgrounds.pictures.movedim(-1, 1).to(codes) if backgrounds else None
        layers = self.backdrop(pictures, backgrounds.rows if backgrounds else None, camera)
        frames, front = layers.tensor_split([self.background.shape[2]], 1)
        if level.shape[1]:
            means = (
                pictures.mean((1, 2, 3))[backgrounds.rows]
                if backgrounds
                else self.backdrop.picture.mean()
            )
            frames = frames + (level[:, 0] - means)[:, None, None]
        gain = 1 + exposure.unsqueeze(2) if exposure.shape[1] else 1.0
        if tint.shape[1]:
            frames = frames + tint.unsqueeze(2) / gain
        things = {}
        for network, members in zip(self.kinds, self.members, strict=True):
            rows = torch.arange(len(codes), device=codes.device).repeat(len(members))
            pixels, drawn = network.draw(
                torch.cat([own[k] for k in members]), camera and camera[rows]
            )
            drawn = drawn * ~torch.cat([absent[k][:, :1, None] for k in members])
            things |= zip(
                members,
                zip(pixels.chunk(len(members)), drawn.chunk(len(members)), strict=True),
                strict=True,
            )
        order = self.layout.depth or range(len(things))
        frames = laid_over(frames, map(things.get, order), front if front.shape[1] else None)
        frames = frames * gain if exposure.shape[1] else frames.expand(len(codes), -1, -1)
        return frames.unflatten(2, self.size).movedim(1, -1)

    def _camera(self, codes: Tensor) -> Pose:
        turn, zoom = codes[:, 2:].T if codes.shape[1] > 2 else torch.zeros_like(codes.T)
        place = codes[:, :2] * codes.new_tensor(self.size[::-1]) / 2
        return Pose(place, turn, zoom.exp().unsqueeze(1).expand(-1, 2))

    def _numbered(self, seen: Observation) -> dict[int, Seen]:
        found = numbered(seen, np.array(self.layout.usual), np.array(self.layout.spread), self.size)
        return {k: thing for k, thing in found.items() if k < len(self.layout.things)}

    def _measured(self, clips: Sequence[Clip], seen: Sequence[Observation]) -> Measured:
        slots = list(map(self._numbered, seen))
        tables = [
            [self.usual.new_zeros(len(clip), size) for size in self.measure_sizes] for clip in clips
        ]
        for network, members in zip(self.kinds, self.members, strict=True):
            found = [
                (table[k], own[k])
                for table, own in zip(tables, slots, strict=True)
                for k in members
                if k in own
            ]
            things = [thing for _, thing in found]
            for (table, thing), rows in zip(
                found, self._measure_kind(network, things), strict=True
            ):
                # An absent thing keeps the measures of the frame before, as a guess that decodes.
                before = (np.searchsorted(thing.frames, np.arange(len(table)), "right") - 1).clip(0)
                sighting = [
                    thing.frames[before] == np.arange(len(table)),
                    thing.errors[before],
                    thing.doubts[before],
                ]
                table.copy_(torch.cat([rows[before], rows.new_tensor(np.stack(sighting, 1))], 1))
        pictures = (
            np.stack([each.canvas(self.backdrop.picture.shape[1:]) for each in seen])
            if self.layout.own_backgrounds
            else None
        )
        for row, (table, each) in enumerate(zip(tables, seen, strict=True)):
            ones = np.ones((len(each.gain), 1))
            parts = {
                "tint": each.tint,
                "exposure": each.gain[:, None] - 1,
                "camera": each.camera / (self.size[1] / 2, self.size[0] / 2, 1, 1),
                "background": ones * (0 if pictures is None else pictures[row].mean()),
            }
            rest = [parts[name][:, :count] for name, count in self.parts.items()]
            table.append(self.usual.new_tensor(np.column_stack([*rest, each.in_scene])))
        backgrounds = None if pictures is None else self.usual.new_tensor(pictures)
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

    def _calibrate_kind(self, network: ThingAutoencoder, tracks: list[tuple[Seen, Clip]]) -> None:
        rows = [(thing, k) for thing, _ in tracks for k in range(len(thing.frames))]
        rows = [row for row in rows if row[0].whole[row[1]]] or rows
        most = np.clip(_BATCH_PIXELS / rows[0][0].cutouts[0][0].size, 64, _CALIBRATION_CUTOUTS)
        rows = rows[:: -(-len(rows) // int(most))]
        places = np.array([thing.places[k] for thing, k in rows])
        mask, view = self._cutouts([thing.cutouts[k] for thing, k in rows], places)
        sources = [k - (k and own is rows[k - 1][0]) for k, (own, _) in enumerate(rows)]
        network.calibrate(mask, view._replace(sources=torch.tensor(sources)))
        stretches = [
            (thing, clip.times[thing.frames[start : start + _STRETCH]], start)
            for thing, clip in tracks
            if clip.times is not None and network.lever is not None
            for start in range(0, len(thing.frames) - _STRETCH + 1, _STRETCH // 4)
        ]
        if len(stretches) >= _FEWEST_STRETCHES:
            stretches = stretches[:: -(-len(stretches) // _STRETCHES)]
            measures = [
                network.measure(
                    *self._cutouts(t.cutouts[k : k + _STRETCH], t.places[k : k + _STRETCH])
                )
                for t, _, k in stretches
            ]
            times = np.stack([own - own[0] for _, own, _ in stretches])
            network.calibrate_on_tracks(
                torch.stack(measures), self.usual.new_tensor(times / (times.max() or 1))
            )

    def _cutouts(self, pictures: list[np.ndarray], places: np.ndarray) -> tuple[Tensor, View]:
        behind = self.backdrop.picture.mean((1, 2)).cpu().numpy()
        return cutouts(pictures, places, behind, self.usual.device)

    def _for_measuring(self, picture: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """A background that the decoder draws, as frames of this size would be read against it."""
        wide = 1 + (self.layout.camera != "none")
        shift = (wide * np.array(self.size) - picture.shape[:2])[::-1] / 2
        matrix, sides = (
            np.column_stack([np.eye(2), shift]),
            [wide * side for side in self.size[::-1]],
        )
        picture = cv2.warpAffine(255 * picture, matrix, sides, borderMode=cv2.BORDER_REPLICATE)
        return _resized(np.atleast_3d(picture), [wide * side for side in size])


def _resized(picture: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return np.atleast_3d(cv2.resize(picture, (size[1], size[0]), interpolation=cv2.INTER_AREA))


class InFloat32(nn.Module):
    """One direction of a network whose two directions share their weights."""

    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, value: Tensor, *rest: Any) -> Any:
        # Poses need more digits than bfloat16 has.
        with torch.autocast("cuda" if value.is_cuda else "cpu", enabled=False):
            return self.run(value, *rest)


class _Encoder(MeasuringEncoder):
    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.size, self._encode = scene.layout.size, InFloat32(scene.encode)
        self.has_backgrounds = scene.layout.own_backgrounds
        self._measure, self._calibrate = scene.measure, scene.calibrate

    def calibrate_on(self, clips: Sequence[Clip]) -> None:
        self._calibrate(clips)

    def measure(self, clips: Sequence[Clip]) -> Measured:
        return self._measure(clips)

    def encode(self, measures: Tensor) -> Evidence:
        return self._encode(measures)


class SceneAutoencoder(Autoencoder):
    """Things with a pose and a picture each, before a background. Concepts are single numbers.

    :param layout: a :class:`Layout`, which sets the number of concepts. ``--preset auto`` finds it.
    """

    separable = False
    leaves_out_absent = True

    def __init__(
        self, shape: ImageShape, code_size: int, *, layout: dict[str, Any] | None = None
    ) -> None:
        scene = Scene(shape, checked_layout(layout, shape, code_size))
        super().__init__(shape, _Encoder(scene), InFloat32(scene.decode))
        self.scene = scene
        describe(self, scene.layout)

    def calibrate(self, images: Tensor) -> None:
        """From frames alone. Training shows it whole sequences instead."""
        frames = to_uint8(as_float(images))
        self.scene.calibrate([Clip.of(frame[None]) for frame in frames[:: -(-len(frames) // 256)]])


def checked_layout(layout: dict[str, Any] | None, shape: ImageShape, code_size: int) -> Layout:
    try:
        checked = Layout(**layout or {})
    except ValidationError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"model.network_options.scene.layout is wrong: {cause}") from None
    if code_size != (count := len(checked.concepts(shape[2]))):
        raise InputError(
            f"This scene's layout has {count} concepts of one number, not {code_size} "
            'numbers in all. Drop the setting, or set model.networks = "patch".'
        )
    return checked


def describe(networks: Autoencoder, layout: Layout) -> None:
    concepts = networks.descriptions = tuple(layout.concepts(networks.shape[2]))
    networks.angles = tuple(a for a, concept in enumerate(concepts) if concept.kind == "angle")
    places = [a for a, concept in enumerate(concepts) if concept.kind == "place"]
    networks.places = tuple(zip(places[::2], places[1::2], strict=True))

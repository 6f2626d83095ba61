"""What one sequence shows, in the decoder's pixels: its things, its camera and its light.

Places are in the scene, from the middle of a frame whose camera is at zero.
"""

import zlib
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.camera import CAMERA_ERROR, camera_poses, translation
from clap_pyro.vision.focus import Focus
from clap_pyro.vision.frames import Clip
from clap_pyro.vision.light import Light
from clap_pyro.vision.stage import Stage, TooWide
from clap_pyro.vision.template import centre_of, cut_out
from clap_pyro.vision.tracking import follow
from clap_pyro.vision.tracks import WHOLE, Sighting, Track

_SEGMENT = 0.2
"""Cutting a chord c off a disc of area A moves its middle by about 0.2 (c / √A)³ radii."""
FEWEST_FRAMES = 4
"""Fewer give no background. Twice as many give a poor one, so a known one is preferred."""
_FOREIGN = 0.4
"""A known background is another place's if this share of most frames differs from it."""
_KEPT_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class Setting:
    """How to read a sequence.

    :param size: the decoder's height and width.
    :param rigid: whether things keep their pictures, if that is known.
    :param background: from 0 to 255, and negative where it is unknown. Its middle is the scene's.
    :param shared: whether to prefer that to a background that the frames give.
    """

    size: tuple[int, int]
    camera: bool = False
    light: Light = "none"
    rigid: bool | None = None
    background: np.ndarray | None = None
    shared: bool = True
    focus: Focus = Focus()  # noqa: RUF009

    @cached_property
    def checksum(self) -> int:
        return 0 if self.background is None else zlib.crc32(self.background.tobytes())


@dataclass(frozen=True, eq=False)
class Seen:
    """One thing, with a row for each of the ``frames`` that show it.

    :param errors: each place's deviation.
    :param doubts: the deviation of its other measures, as a share of their usual size.
    :param whole: whether its cutout is that frame's own, with nothing missing.
    :param cutouts: its matte and then its paint, from 0 to 1, as ``(layer, height, width)``.
    """

    frames: np.ndarray
    places: np.ndarray
    errors: np.ndarray
    doubts: np.ndarray
    visible: np.ndarray
    whole: np.ndarray
    cutouts: list[np.ndarray]
    is_rigid: bool

    @cached_property
    def reach(self) -> float:
        """Half the usual side of its cutouts."""
        return float(np.median([max(cutout.shape[1:]) for cutout in self.cutouts])) / 2


@dataclass(frozen=True, eq=False)
class Observation:
    """:param camera: ``(frame, 4)``: how far the frame's middle has moved, its turn and its zoom.

    :param in_scene: false at a frame that shows something else, such as a title card.
    :param origin: the place of the middle of the ``background``'s first pixel.
    :param leftover: the squared error a frame that no thing explains, less the noise's.
    :param change: half the squared difference between two frames, less the noise's.
    :param noise: a pixel's variance.
    :param followed: the numbers of the focus's points that lie on a thing.
    """

    things: list[Seen]
    camera: np.ndarray
    gain: np.ndarray
    tint: np.ndarray
    in_scene: np.ndarray
    background: np.ndarray
    origin: np.ndarray
    leftover: float
    change: float
    noise: float
    followed: list[int]

    def canvas(self, size: tuple[int, int]) -> np.ndarray:
        """The background on a picture of this height and width, with the scene's middle in its."""
        shift = self.origin + (np.array(size[::-1]) - 1) / 2
        matrix, edge = translation(*shift)[:2], cv2.BORDER_REPLICATE
        return np.atleast_3d(cv2.warpAffine(self.background, matrix, size[::-1], borderMode=edge))

    @cached_property
    def bytes(self) -> int:
        cutouts = (cutout.nbytes + 200 for thing in self.things for cutout in thing.cutouts)
        return self.background.nbytes + sum(cutouts) + 2000


_kept: OrderedDict[tuple, Observation] = OrderedDict()


def observe(clip: Clip, setting: Setting) -> Observation:
    """The latest results are kept, since training and its reports ask for the same again."""
    uses_known = setting.background is not None and (
        setting.shared or len(clip) < 2 * FEWEST_FRAMES
    )
    how = setting.size, setting.camera, setting.light, setting.rigid, setting.focus
    key = clip.checksum, how, uses_known and setting.checksum
    if key not in _kept:
        _kept[key] = _observed(clip, setting, uses_known)
        total = sum(each.bytes for each in _kept.values()) if len(_kept) % 16 < 4 else 0
        while total > _KEPT_BYTES and len(_kept) > 1:
            total -= _kept.popitem(last=False)[1].bytes
    _kept.move_to_end(key)
    return _kept[key]


def stage_of(clip: Clip, setting: Setting, uses_known: bool = False) -> Stage:
    background = setting.background if uses_known else None
    if setting.camera:
        camera = camera_poses(clip, None if background is None else np.abs(background))
        try:
            return Stage(clip, camera, setting.light, background)
        except TooWide:
            pass
    return Stage(clip, None, setting.light, background)


def _is_foreign(stage: Stage) -> bool:
    """Whether a known background is another place's."""
    some = stage.samples[:: -(-len(stage.samples) // 3)]
    shares = [(stage.contrast(*stage.whole(n)[:2]) > 30).mean() for n in some]
    return bool(np.median(shares) > _FOREIGN)


def _observed(clip: Clip, setting: Setting, uses_known: bool) -> Observation:
    stage = stage_of(clip, setting, uses_known)
    if uses_known and (len(clip) >= FEWEST_FRAMES or not setting.shared) and _is_foreign(stage):
        stage, uses_known = stage_of(clip, setting), False
    if setting.focus.region:
        stage.outside = np.ones(stage.shape[:2], bool)
        stage.outside[setting.focus.window(stage.shape)] = False
    tracks, in_scene = follow(stage, clip.times, setting.rigid, setting.focus)
    frame = np.array(stage.shape[1::-1])
    zoom = setting.size[::-1] / frame
    middle = (np.array(stage.background.shape[1::-1]) if uses_known else frame) / 2 - 0.5
    camera = np.zeros((len(clip), 4))
    if stage.camera is not None:
        turn = stage.camera[:, 0, 0] + 1j * stage.camera[:, 1, 0]
        shift = (stage.camera @ [*(frame / 2 - 0.5), 1] - middle) * zoom
        camera = np.column_stack([shift, np.angle(turn), np.log(np.abs(turn))])
    gain, tint = np.ones(len(clip)), np.zeros((len(clip), stage.shape[2]))
    for n in range(len(clip)) if setting.light != "none" else ():
        gain[n], tint[n] = np.median(stage.light_of(n)[0]), stage.light_of(n)[1] / 255
    return Observation(
        [_seen(stage, track, middle, zoom) for track in tracks],
        camera,
        gain,
        tint,
        in_scene,
        _reduced(stage.background, zoom) / 255,
        (stage.origin - 0.5 - middle) * zoom + 0.5,
        *_energies(stage, tracks, in_scene, zoom),
        [k for track in tracks for k in track.points],
    )


def _seen(stage: Stage, track: Track, middle: np.ndarray, zoom: np.ndarray) -> Seen:
    rows, templates = [], dict[Blob, np.ndarray]()
    # What keeps a template from fitting, such as the grid of pixels, moves a blob's middle too.
    least = min((own.fit.error for own in track.sightings.values() if own.fit), default=0) / 2
    for n, own in sorted(track.sightings.items()):
        place, visible = own.place, own.visible
        if own.blob and visible > WHOLE:
            box, layers, _ = cut_out(stage, own.blob, 2)
            place = place if own.fit else box[:2] + centre_of(layers[..., 0])
        else:
            if own.like not in templates:
                templates = {own.like: cut_out(stage, own.like, 2)[1]}
            layers = templates[own.like]
        error, radius = max(_error(stage, own), least), own.like.radius
        whole = bool(own.blob and visible > WHOLE and not own.blob.cut)
        doubt = error / radius + (not whole and not track.is_rigid and own.fit is not None)
        error = np.hypot(error, CAMERA_ERROR * (stage.camera is not None))
        cutout = np.moveaxis(_reduced(layers, zoom), 2, 0)
        cutout = np.concatenate([cutout[:1], cutout[1:] / 255]).astype(np.float16)
        place = (stage.to_scene(n, place) - middle) * zoom
        rows.append((n, place, error * zoom.mean(), doubt, visible, whole, cutout))
    *columns, cutouts = zip(*rows, strict=True)
    frames, places, errors, doubts, shares, wholes = map(np.array, columns)
    return Seen(frames, places, errors, doubts, shares, wholes, list(cutouts), track.is_rigid)


def _error(stage: Stage, own: Sighting) -> float:
    blob = own.like
    if own.fit:
        hidden = 1 - min(own.visible, 1)
        doubt = blob.radius * hidden**3
        return float(
            np.hypot(own.fit.error, doubt if own.doubt is None else own.doubt + doubt * hidden**2)
        )
    # The noise's threshold is about four deviations of a pixel.
    error = blob.radius * stage.noise / 4 / (blob.contrast * np.sqrt(blob.mass))
    if blob.cut:
        (left, top, width, height), mask = blob.box, blob.mask
        sides = mask[0], mask[:, 0], mask[-1], mask[:, -1]
        ends = not top, not left, top + height == stage.shape[0], left + width == stage.shape[1]
        chord = sum(int(side.sum()) for side, is_cut in zip(sides, ends, strict=True) if is_cut)
        error += blob.radius * min(_SEGMENT * (chord / np.sqrt(blob.mass)) ** 3, 1)
    return float(error)


def _energies(
    stage: Stage, tracks: list[Track], in_scene: np.ndarray, zoom: np.ndarray
) -> tuple[float, float, float]:
    """Those of :class:`Observation`, from four frames."""
    frames, rows = np.flatnonzero(in_scene), []
    if len(frames) < 2:
        return 0.0, 0.0, 0.0
    chosen = frames[np.linspace(0, len(frames) - 1, 4).astype(int)].tolist()
    for n, other in pairwise([*chosen, chosen[0]]):
        frame, behind, _ = stage.whole(n)
        residual = frame.astype(np.float32) - behind
        for own in (track.sightings[n] for track in tracks if n in track.sightings):
            blob = own.blob or own.like
            corner = np.add(blob.box[:2], own.place - blob.place if blob.frame != n else 0) - 2
            left, top, right, bottom = np.array([*corner, *(corner + blob.box[2:] + 4)], int).clip(
                0
            )
            residual[top:bottom, left:right] = 0
        step = stage.frames[n].astype(np.float32) - stage.frames[other]
        if stage.outside is not None:
            residual[stage.outside] = step[stage.outside] = 0
        residual, step = (_reduced(image, zoom) / 255 for image in (residual, step))
        # Noise has as much fine detail as coarse, and what moves has far less.
        fine = np.abs(np.diff(np.diff(step, axis=0), axis=1)).ravel()
        noise = (np.median(fine) / 0.6745) ** 2 / 8 if fine.size else 0.0
        energies = np.square(residual).sum(), np.square(step).sum() / 2
        rows.append((*(energy - noise * step.size for energy in energies), noise))
    leftover, change, noise = np.mean(rows, 0).clip(0).tolist()
    return leftover, change, noise


def _reduced(picture: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    if (zoom == 1).all():
        return picture
    # A margin, since the last pixels that do not fill a cell would be dropped.
    sides = np.array(picture.shape[1::-1])
    across, down = np.ceil(np.ceil(sides * zoom - 1e-6) / zoom - 1e-6).astype(int) - sides
    padded = cv2.copyMakeBorder(picture, 0, down, 0, across, cv2.BORDER_REPLICATE)
    how = cv2.INTER_AREA
    return np.atleast_3d(cv2.resize(padded, None, fx=zoom[0], fy=zoom[1], interpolation=how))

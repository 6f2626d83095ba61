"""A sequence's stage: its background, and the camera and light under which each frame shows it.

Pictures are ``(height, width, channel)``, from 0 to 255. A pixel's middle has whole coordinates.
"""

from functools import partial
from typing import Literal

import cv2
import numpy as np

from clap_pyro.vision.camera import translation
from clap_pyro.vision.frames import Frames

Light = Literal["none", "tint", "gain"]
Box = tuple[int, int, int, int]
"""Left, top, width and height."""

_SAMPLES = 24
_DARK = 16
"""Below this level, a ratio of two pixels is mostly noise."""
_BANDS = 0.015
"""Most rows differ from the background by this share where a rolling shutter has left bands."""
_FAINT = 14
"""Video codecs leave errors of up to about this many levels, which no noise estimate sees."""
_RESAMPLED = 0.2
"""Of an edge's height. Moving a background by part of a pixel errs by up to this."""
_GHOST = 1.3
_MOST_CANVAS = 12
"""A panning camera's background may have this many times a frame's pixels."""
KERNEL = np.ones((3, 3), np.uint8)


class Stage:
    """Frames, each beside the background that it would show if no thing were in it.

    :param camera: each frame's pose, or None for a camera that stands still.
    :param background: negative where it is unknown. By default it is estimated from the frames.
    """

    def __init__(
        self,
        frames: Frames,
        camera: np.ndarray | None = None,
        light: Light = "none",
        background: np.ndarray | None = None,
    ) -> None:
        self.frames, self.camera, self.light = frames, camera, light
        self.shape = frames[0].shape
        self.origin = np.zeros(2)
        """The scene's coordinates of the background's first pixel."""
        self.samples = np.unique(np.linspace(0, len(frames) - 1, _SAMPLES).round().astype(int))
        self._lights: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        if background is None:
            pictures, seen = self._on_canvas()
            self.background = median(pictures, seen)
            for picture, valid in zip(pictures, seen, strict=True) if light != "none" else ():
                picture[:] = _relit(picture, *_light(picture, self.background, light, valid))
            self.known = seen.any(0)
            """False at the background's pixels that no frame shows."""
            self._improve(pictures, seen)
            self._bytes = _bytes(self.background)
        else:
            self.background = np.abs(background, dtype=np.float32)
            self._bytes = _bytes(self.background)
            pictures, behind = map(np.stack, zip(*map(self._pair, self.samples), strict=True))
            self._set_thresholds(
                pictures, behind, np.ones(pictures.shape[:3], bool), camera is None
            )
            self.threshold[cv2.dilate((background[..., 0] < 0).view(np.uint8), KERNEL) > 0] = 255

    def __len__(self) -> int:
        return len(self.frames)

    def whole(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As :meth:`view` but in bytes, which is quick, and with each pixel's threshold."""
        every = slice(0, self.shape[0]), slice(0, self.shape[1])
        return *self._pair(n), self._in_frame(self.threshold, n, *every)[..., 0]

    def _pair(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        behind = self._in_frame(self._bytes, n, slice(0, self.shape[0]), slice(0, self.shape[1]))
        if self.light == "none":
            return self.frames[n], behind
        if n not in self._lights:
            self._lights[n] = _light(self.frames[n], behind, self.light)
        return _relit(self.frames[n], *self._lights[n]), behind

    def view(self, n: int, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Part of frame ``n`` under the background's light, its background, and where it exists."""
        left, top, across, down = box
        rows = slice(min(max(top, 0), self.shape[0]), max(min(top + down, self.shape[0]), 0))
        columns = slice(min(max(left, 0), self.shape[1]), max(min(left + across, self.shape[1]), 0))
        frame = self.frames[n][rows, columns].astype(np.float32)
        views = np.zeros((2, down, across, self.shape[2]), np.float32)
        inside = np.zeros((down, across), np.float32)
        if frame.size:
            if self.light != "none":
                gain, tint = self.light_of(n)
                frame = (frame - tint) / gain[rows, None, None]
            at = np.s_[
                rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
            ]
            views[0][at], views[1][at] = frame, self._in_frame(self.background, n, rows, columns)
            inside[at] = 1
        return views[0], views[1], inside

    def light_of(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The gain of each row, and the colour that is added after it."""
        if n not in self._lights:
            self._pair(n)
        return self._lights[n]

    def to_scene(self, n: int, place: np.ndarray) -> np.ndarray:
        return place if self.camera is None else self.camera[n] @ [*place, 1]

    def to_frame(self, n: int, place: np.ndarray) -> np.ndarray:
        if self.camera is None:
            return place
        return cv2.invertAffineTransform(self.camera[n]) @ [*place, 1]

    def contrast(self, frame: np.ndarray, behind: np.ndarray) -> np.ndarray:
        """The difference's size in its strongest channel, smoothed if the frames are noisy."""
        if self._is_noisy:
            frame, behind = (cv2.GaussianBlur(image, (3, 3), 0) for image in (frame, behind))
        return strongest(cv2.absdiff(frame, behind))

    def _set_thresholds(
        self, pictures: np.ndarray, behind: np.ndarray, seen: np.ndarray, is_aligned: bool = True
    ) -> None:
        """``noise`` is a contrast that the background hardly ever reaches, and ``floor`` the least
        that counts as change. An edge's ``threshold`` is higher, if it flickers."""
        behind, step = np.broadcast_to(behind, pictures.shape), max(len(self.background) // 48, 1)
        some = np.s_[:, ::step, ::step]
        self._is_noisy = False
        self._is_noisy = (
            np.median(self.contrast(pictures[-1], behind[-1])[seen[-1]][:: step * step]) > 3
        )
        contrasts = np.stack(list(map(self.contrast, pictures, behind))) * seen
        # The lower half of the contrasts belongs to the background, whatever else is in view.
        shares = np.bincount(contrasts[some][seen[some]]).cumsum() / seen[some].sum()
        low, middle = np.interp(
            [0.16, 0.5], shares, np.arange(len(shares)) + 0.5 * (shares[0] < 0.5)
        )
        self.noise = float(middle + 5.5 * (middle - low) + 1.5)
        self.floor = max(self.noise, min(_FAINT, int(contrasts.max()) / 5))
        steps = edges(_bytes(self.background)).astype(np.float32)
        flicker = self.floor + _RESAMPLED * steps * (self.camera is not None)
        if is_aligned:
            usual = cv2.dilate(median(contrasts[..., None], seen, 0.75), KERNEL)
            # What is often there is a thing, unless it is faint beside the edge that it lies on.
            often = np.minimum(2.5 * usual, self.floor + steps / 2) * (usual < steps / 2)
            flicker = np.maximum(flicker, often)
        self.threshold = _bytes(flicker)[..., None]

    def _in_frame(self, canvas: np.ndarray, n: int, rows: slice, columns: slice) -> np.ndarray:
        if self.camera is None:
            return canvas[rows, columns]
        pose = self._to_canvas(n) @ translation(columns.start, rows.start)
        size = columns.stop - columns.start, rows.stop - rows.start
        flags = _interpolation(self.shape) | cv2.WARP_INVERSE_MAP
        if canvas is self.threshold:
            flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(canvas, pose[:2], size, None, flags, cv2.BORDER_REPLICATE)
        return np.atleast_3d(moved)

    def _to_canvas(self, n: int) -> np.ndarray:
        assert self.camera is not None
        return translation(*-self.origin) @ np.vstack([self.camera[n], [0, 0, 1]])

    def _improve(self, pictures: np.ndarray, seen: np.ndarray) -> None:
        """The median again, without the things and without the ghosts of things."""
        self._set_thresholds(pictures, _bytes(self.background), seen)
        for _ in range(3):
            before = _bytes(self.background)
            changes = partial(self._changes, before, edges(before))
            things, ghosts = map(np.stack, zip(*map(changes, pictures, seen), strict=True))
            haunted = ghosts.sum(0) >= max(2, len(pictures) / 12)
            usable = np.where(haunted, ghosts, seen & ~things)
            usable |= seen & ~usable.any(0)
            doubted = (usable != seen).any(0)
            self.background[doubted] = median(pictures[:, doubted], usable[:, doubted])
            if (self.contrast(before, _bytes(self.background)) > self.floor).sum() < 2:
                break
        # A mean is less noisy than a median.
        middle = _bytes(self.background)
        total, count = self.background / 100, np.full(middle.shape[:2], 0.01, np.float32)
        for picture, mask in zip(pictures, usable, strict=True):
            near = (mask & (self.contrast(picture, middle) < self.noise)).view(np.uint8)
            cv2.accumulate(picture, total, near)
            count += near
        self.background = filled_in(total / count[..., None], self.known)
        self._set_thresholds(pictures, _bytes(self.background), seen)

    def _on_canvas(self) -> tuple[np.ndarray, np.ndarray]:
        """Some frames in the background's coordinates, and where each has pixels."""
        if self.camera is None:
            pictures = np.stack([self.frames[n] for n in self.samples])
            return pictures, np.ones(pictures.shape[:3], bool)
        height, width = self.shape[:2]
        corners = self.camera @ [[0, width - 1] * 2, [0, 0, height - 1, height - 1], [1] * 4]
        self.origin = np.floor(corners.min((0, 2)) + 0.25)
        size = (np.ceil(corners.max((0, 2)) - 0.25) - self.origin + 1).astype(int)
        if size.prod() > _MOST_CANVAS * height * width:
            raise TooWide
        whole, pictures, seen = np.ones((height, width), np.uint8), [], []
        for n in self.samples:
            pose, how = self._to_canvas(n)[:2], _interpolation(self.shape)
            picture = cv2.warpAffine(self.frames[n], pose, size, None, how, cv2.BORDER_REPLICATE)
            pictures.append(np.atleast_3d(picture))
            seen.append(cv2.warpAffine(whole, pose, size, None, cv2.INTER_NEAREST) > 0)
        return np.stack(pictures), np.stack(seen)

    def _changes(
        self, behind: np.ndarray, behind_edges: np.ndarray, picture: np.ndarray, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where a picture shows a thing, and where the background does.

        A changed region's outline is an edge in whichever of the two holds the thing.
        """
        changed = ((self.contrast(picture, behind) > self.threshold[..., 0]) & seen).view(np.uint8)
        count, labels = cv2.connectedComponents(changed)
        outline = np.flatnonzero(cv2.erode(changed, KERNEL) < changed)
        own, usual = (
            np.bincount(labels.flat[outline], image.flat[outline], count)
            for image in (edges(picture), behind_edges)
        )
        ghosts = (usual > _GHOST * own).view(np.uint8).take(labels)
        things = cv2.dilate(changed - ghosts, KERNEL) > 0
        return things, (cv2.dilate(ghosts, KERNEL) > 0) & seen & ~things


class TooWide(Exception):
    """The camera travels too far for one background."""


def edges(picture: np.ndarray) -> np.ndarray:
    """The range of each pixel's neighbours, in the channel where it is greatest."""
    return strongest(cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, KERNEL))


def strongest(picture: np.ndarray) -> np.ndarray:
    if picture.ndim == 2 or picture.shape[2] == 1:
        return picture.reshape(picture.shape[:2])
    red, green, blue = cv2.split(picture)
    return cv2.max(cv2.max(red, green), blue)


def filled_in(picture: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each unknown pixel takes the nearest known one's colour."""
    from scipy import ndimage

    if known.all() or not known.any():
        return picture
    rows, columns = ndimage.distance_transform_edt(~known, None, False, True)
    return picture[rows, columns]


def _bytes(picture: np.ndarray) -> np.ndarray:
    return (picture + 0.5).clip(0, 255).astype(np.uint8)


def _interpolation(shape: tuple[int, ...]) -> int:
    """Small frames are sharp to the pixel, and would blur."""
    return cv2.INTER_CUBIC if max(shape) <= 128 else cv2.INTER_LINEAR


def median(pictures: np.ndarray, usable: np.ndarray, level: float = 0.5) -> np.ndarray:
    """Over the first axis, or another quantile. It is found bit by bit, which needs no sorting."""
    values = pictures | (255 * ~usable[..., None].view(bool)).astype(np.uint8)
    rank = (level * (usable.sum(0, np.uint8).clip(1) - 1)).astype(np.uint8)[..., None]
    found = np.zeros_like(values[0])
    for bit in 1 << np.arange(8, dtype=np.uint8)[::-1]:
        found += bit * ((values < found + bit).view(np.uint8).sum(0, np.uint8) <= rank)
    return found.astype(np.float32)


def relit(frame: np.ndarray, behind: np.ndarray, light: Light) -> np.ndarray:
    """A frame in bytes, under the light of a background."""
    frame = frame if frame.dtype == np.uint8 else _bytes(frame)
    return frame if light == "none" else _relit(frame, *_light(frame, behind, light))


def _relit(frame: np.ndarray, gain: np.ndarray, tint: np.ndarray) -> np.ndarray:
    if np.ptp(gain):
        return _bytes((frame - tint) / gain[:, None, None])
    table = _bytes((np.arange(256)[:, None, None] - tint) / gain[0])
    return np.atleast_3d(cv2.LUT(frame, table))


def _light(
    frame: np.ndarray, behind: np.ndarray, light: Light, seen: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """By medians, which things do not disturb."""
    step = max(frame.shape[1] // 32, 1)
    some = np.s_[:, step // 2 :: step]
    frame, behind = frame[some].astype(np.float32), behind[some].astype(np.float32)
    if seen is not None:
        frame[~seen[some]] = np.nan
    gain, mean = (
        np.ones(len(frame), np.float32),
        np.full(frame.shape[2], 1 / frame.shape[2], np.float32),
    )
    if light == "gain":
        own, usual = frame @ mean, behind @ mean
        # Dark pixels are noise, and white ones are clipped.
        telling = (usual > _DARK) & (np.maximum(own, usual) < 250)
        ratios = np.where(telling, own / (usual + 1e-3), np.nan)
        if telling.mean() > 0.1:
            gain *= max(_middle(ratios.ravel()), 0.05)
            rows = np.nan_to_num(_middle(ratios) / gain, nan=1)
            if np.median(np.abs(rows - 1)) > _BANDS:
                gain *= cv2.medianBlur(rows[:, None], 5)[:, 0].clip(0.3, 3)
    rest = (frame[::step] - gain[::step, None, None] * behind[::step]).reshape(-1, len(mean))
    return gain, np.nan_to_num(_middle(rest.T))


def _middle(values: np.ndarray) -> np.ndarray:
    """The median along the last axis, without NaN. It is much quicker than ``nanmedian``."""
    middle = np.isfinite(values).sum(-1, keepdims=True) // 2
    return np.take_along_axis(np.sort(values), middle, -1)[..., 0]

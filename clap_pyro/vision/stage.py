"""A sequence's stage: its background, and the camera and light under which each frame shows it."""

from functools import partial

import cv2
import numpy as np

from clap_pyro.vision.camera import translation
from clap_pyro.vision.frames import Frames, evenly
from clap_pyro.vision.ghosts import by_colour, by_outline
from clap_pyro.vision.light import Light, find_light, undone
from clap_pyro.vision.pictures import (
    KERNEL,
    as_bytes,
    edges,
    filled_in,
    is_small,
    median,
    strongest,
)

Box = tuple[int, int, int, int]
"""Left, top, width and height."""

_SAMPLES = 24
_FAINT = 14
"""Video codecs leave errors of up to about this many levels, which no noise estimate sees."""
_RESAMPLED = 0.2
"""Of an edge's height. Moving a background by part of a pixel errs by up to this."""
_COMMON = 0.04, 0.2
"""Beside the commonest, a thing's colours are that common: in large frames, and in small ones."""
_MOST_CANVAS = 12
"""A panning camera's background may have this many times a frame's pixels."""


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
        self.samples = evenly(len(frames), _SAMPLES)
        self.outside: np.ndarray | None = None
        """True at the pixels of a frame in which no thing is to be looked for."""
        self._lights: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        if background is None:
            pictures, seen = self._on_canvas()
            self.background = median(pictures, seen)
            if light != "none":
                for picture, valid in zip(pictures, seen, strict=True):
                    picture[:] = undone(
                        picture, *find_light(picture, self.background, light, valid)
                    )
                self.background = median(pictures, seen)
            self._improve(pictures, seen)
            self._bytes = as_bytes(self.background)
        else:
            self.background = np.abs(background, dtype=np.float32)
            self._bytes = as_bytes(self.background)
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
        threshold = self._in_frame(self.threshold, n, *every, False)[..., 0]
        return *self._pair(
            n
        ), threshold if self.outside is None else threshold | 255 * self.outside.view(np.uint8)

    def _pair(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        behind = self._in_frame(self._bytes, n, slice(0, self.shape[0]), slice(0, self.shape[1]))
        if self.light == "none":
            return self.frames[n], behind
        if n not in self._lights:
            self._lights[n] = find_light(self.frames[n], behind, self.light)
        return undone(self.frames[n], *self._lights[n]), behind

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

    def is_outside(self, n: int, place: np.ndarray) -> bool:
        """Whether frame ``n`` does not show this place of the scene."""
        across, down = self.to_frame(n, place)
        return not (0 <= across < self.shape[1] and 0 <= down < self.shape[0])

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
        steps = edges(as_bytes(self.background)).astype(np.float32)
        flicker = self.floor + _RESAMPLED * steps * (self.camera is not None)
        if is_aligned:
            usual = cv2.dilate(median(contrasts[..., None], seen, 0.75), KERNEL)
            # What is often there is a thing, unless it is faint beside the edge that it lies on.
            often = np.minimum(2.5 * usual, self.floor + steps / 2) * (usual < steps / 2)
            flicker = np.maximum(flicker, often)
        self.threshold = as_bytes(flicker)[..., None]

    def _in_frame(
        self, canvas: np.ndarray, n: int, rows: slice, columns: slice, smoothly: bool = True
    ) -> np.ndarray:
        if self.camera is None:
            return canvas[rows, columns]
        pose = self._to_canvas(n) @ translation(columns.start, rows.start)
        size = columns.stop - columns.start, rows.stop - rows.start
        flags = (
            _interpolation(self.shape) if smoothly else cv2.INTER_NEAREST
        ) | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(canvas, pose[:2], size, None, flags, cv2.BORDER_REPLICATE)
        return np.atleast_3d(moved)

    def _to_canvas(self, n: int) -> np.ndarray:
        assert self.camera is not None
        return translation(*-self.origin) @ np.vstack([self.camera[n], [0, 0, 1]])

    def _improve(self, pictures: np.ndarray, seen: np.ndarray) -> None:
        """The median again, without the things and without the ghosts of things."""
        self._set_thresholds(pictures, as_bytes(self.background), seen)
        least = _COMMON[is_small(self.shape)]
        for turn in range(3):
            before = as_bytes(self.background)
            changed = self._changed(pictures, before) & seen
            if turn < 2 and (covered := by_colour(pictures, changed, seen, before, least)).any():
                seen, doubted = seen & ~covered, covered.any(0)
                self.background[doubted] = median(pictures[:, doubted], seen[:, doubted])
                self.background = filled_in(self.background, np.max(seen, 0))
                changed = self._changed(pictures, as_bytes(self.background)) & seen
            judge = partial(by_outline, edges(as_bytes(self.background)))
            things, ghosts = map(np.stack, zip(*map(judge, pictures, changed), strict=True))
            ghosts &= seen
            haunted = ghosts.sum(0) >= max(2, len(pictures) / 12)
            usable = np.where(haunted, ghosts, seen & ~things)
            usable |= seen & ~usable.any(0)
            doubted = (usable != seen).any(0)
            self.background[doubted] = median(pictures[:, doubted], usable[:, doubted])
            if (self.contrast(before, as_bytes(self.background)) > self.floor).sum() < 2:
                break
        self.known: np.ndarray = np.max(seen, 0)
        """False at the background's pixels that no frame shows."""
        # A mean is less noisy than a median.
        middle = as_bytes(self.background)
        total, count = self.background / 100, np.full(middle.shape[:2], 0.01, np.float32)
        for picture, mask in zip(pictures, usable, strict=True):
            near = (mask & (self.contrast(picture, middle) < self.noise)).view(np.uint8)
            cv2.accumulate(picture, total, near)
            count += near
        self.background = filled_in(total / count[..., None], self.known)
        self._set_thresholds(pictures, as_bytes(self.background), seen)

    def _changed(self, pictures: np.ndarray, behind: np.ndarray) -> np.ndarray:
        return np.stack([self.contrast(each, behind) > self.threshold[..., 0] for each in pictures])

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
        whole, moved, seen = np.ones((height, width), np.uint8), [], []
        for n in self.samples:
            pose, how = self._to_canvas(n)[:2], _interpolation(self.shape)
            picture = cv2.warpAffine(self.frames[n], pose, size, None, how, cv2.BORDER_REPLICATE)
            moved.append(np.atleast_3d(picture))
            seen.append(cv2.warpAffine(whole, pose, size, None, cv2.INTER_NEAREST) > 0)
        return np.stack(moved), np.stack(seen)


class TooWide(Exception):
    """The camera travels too far for one background."""


def _interpolation(shape: tuple[int, ...]) -> int:
    """Small frames are sharp to the pixel, and would blur."""
    return cv2.INTER_CUBIC if is_small(shape) else cv2.INTER_LINEAR

"""A thing's own picture, and the place at which drawing it best explains a frame.

This is the decoder's likelihood at the size that the frames are measured in: a picture with its
matte, laid over the background and the other things. Pixels that it cannot explain are outliers,
so a thing that is partly hidden is placed by the part that shows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from clap_pyro.vision.blobs import Blob
from clap_pyro.vision.pictures import KERNEL, edges
from clap_pyro.vision.stage import Box, Stage

_SIDE = 56
"""A larger thing is fitted at a coarser scale."""
_MARGIN, _TONES, _STEPS = 3, 3, 5
_HIDDEN = 0.3
"""A pixel that shows the background counts this much against a place, as one for it counts 1."""


@dataclass(frozen=True)
class Fit:
    """:param match: how well its pixels and its outline agree with the frame, from 0 to 1.

    :param visible: the share of the thing that shows.
    :param error: the place's deviation, in pixels.
    """

    place: np.ndarray
    match: float
    visible: float
    error: float


def cut_out(stage: Stage, blob: Blob, margin: int = 1) -> tuple[Box, np.ndarray, np.ndarray]:
    """A box around a blob, its layers there, and its background.

    The layers are the matte, which is the share of each pixel that the thing covers, and then the
    colour that it lays over the rest.
    """
    left, top, width, height = blob.box
    box = left - margin, top - margin, width + 2 * margin, height + 2 * margin
    frame, behind, inside = stage.view(blob.frame, box)
    mask = cv2.copyMakeBorder(blob.mask, *[margin] * 4, cv2.BORDER_CONSTANT)
    region = cv2.dilate(mask, KERNEL) * inside
    change = _size(frame - behind) * region
    solid = (change / (change.max() + 1e-6)).ravel() ** 8 + 1e-12
    towards = solid @ frame.reshape(len(solid), -1) / solid.sum() - behind
    full = _size(towards)
    # Beside the blob, only a change towards its colour is its edge. A shadow's is not.
    change = np.where(mask, change, ((frame - behind) * towards).sum(2) / (full + 1e-3) * region)
    matte = ((change - stage.noise / 2) / np.maximum(full - stage.noise / 2, 1e-3)).clip(0, 1)
    # Where the thing has the background's colour, only its outline says what it covers.
    telling = (full / stage.floor - 1).clip(0, 1)
    matte = telling * matte + (1 - telling) * mask
    matte = np.maximum(matte, cv2.erode(mask, KERNEL, iterations=2))  # A paler part is solid too.
    matte = matte.astype(np.float32)[..., None]
    paint = (frame - behind) * np.minimum(8 * matte, 1) + matte * behind
    return box, np.concatenate([matte, paint], 2), behind


def is_sheer(stage: Stage, blob: Blob) -> bool:
    """Whether the background's texture shows through a blob, as it does through a shadow."""
    frame, behind, _ = stage.view(blob.frame, blob.box)
    core = cv2.erode(blob.mask, KERNEL, iterations=2, borderValue=0) > 0
    own, usual = (np.log(image[core] + 4) for image in (frame, behind))
    if frame.shape[2] == 1 or core.sum() < 8:
        return False
    own, usual = (
        part - part.mean(0) - part.mean(1, keepdims=True) + part.mean() for part in (own, usual)
    )
    return bool(np.square(own - usual).sum() < 0.3 * np.square(usual).sum() and usual.std() > 0.02)


def centre_of(matte: np.ndarray) -> np.ndarray:
    moments = cv2.moments(np.ascontiguousarray(matte))
    return np.array([moments["m10"], moments["m01"]]) / (moments["m00"] + 1e-9)


class Template:
    """The layers of one blob, as :func:`cut_out` gives them, at one ``scale``-th of their size."""

    def __init__(self, stage: Stage, blob: Blob) -> None:
        self.stage, self.blob = stage, blob
        self.scale = -(-max(blob.box[2:]) // _SIDE)
        _, layers, behind = cut_out(stage, blob, _MARGIN * self.scale)
        self.layers, behind = self._reduced(layers), self._reduced(behind)
        self.anchor = centre_of(self.layers[..., 0])
        matte, paint = self.layers[..., :1], self.layers[..., 1:]
        change = _size(paint - matte * behind)
        self.contrast = max(np.square(change).sum() / (change.sum() + 1e-6), stage.floor)

    def drawn(self, place: np.ndarray, box: Box, scale: int = 1) -> np.ndarray:
        """Its layers in a box of the frame that is reduced by ``scale``."""
        zoom = self.scale / scale
        shift = (place - box[:2] - (scale - 1) / 2) / scale - zoom * self.anchor
        return self._moved(shift, (box[2] // scale, box[3] // scale), zoom)

    def fit(
        self,
        n: int,
        guess: np.ndarray,
        miss: float,
        others: Iterable[tuple["Template", np.ndarray]] = (),
    ) -> Fit:
        """Search frame ``n`` up to three times ``miss`` from a guess, and then refine.

        :param others: things that are known to be there, with their places.
        """
        scale, (height, width) = self.scale, self.layers.shape[:2]
        reach = int(min(3 * miss, max(self.stage.shape) / 4) / scale) + 2
        left, top = (guess - scale * (self.anchor + reach)).round().astype(int).tolist()
        box = left, top, scale * (width + 2 * reach), scale * (height + 2 * reach)
        frame, canvas, inside = map(self._reduced, self.stage.view(n, box))
        for other, place in others:
            layers = other.drawn(place, box, scale) * inside
            canvas = layers[..., 1:] + (1 - layers[..., :1]) * canvas
        area, outline = self._scores(frame, canvas, inside[..., 0])
        steps = np.arange(-reach, reach + 1, dtype=np.float32) * scale / miss
        prior = 0.06 * np.log1p(steps**2 + steps[:, None] ** 2)
        x, y = cv2.minMaxLoc(area + outline - prior)[3]
        part = np.s_[y : y + height, x : x + width]
        shift, visible, error = self._refined(frame[part], canvas[part], inside[part])
        place = (left, top) + scale * (self.anchor + shift + (x, y)) + (scale - 1) / 2
        match = min((area[y, x] + outline[y, x]) / 2, 1.5 * outline[y, x]) / self._usual
        return Fit(place, float(match), visible, scale * error)

    @cached_property
    def _kernels(self) -> tuple[np.ndarray, list[np.ndarray], np.ndarray, np.ndarray]:
        """Its few colours, where each lies, and its outline: the inside less the outside."""
        matte = self.layers[..., 0]
        solid = matte > matte.max() / 2
        colours = self.layers[solid][:, 1:] / matte[solid][:, None].clip(1e-3)
        tones = np.zeros((len(colours), 1), np.int32)
        if _size(colours.std(0)) > 0.15 * self.contrast and len(colours) > 4 * _TONES:
            tones[:, 0] = colours.sum(1).argsort().argsort() * _TONES // len(colours)
            until = cv2.TERM_CRITERIA_MAX_ITER, 8, 0
            tones = cv2.kmeans(colours, _TONES, tones, until, 1, cv2.KMEANS_USE_INITIAL_LABELS)[1]
        used, masks = np.unique(tones), []
        for tone in used:
            masks.append(np.zeros_like(matte))
            masks[-1][solid] = (tones[:, 0] == tone) / len(tones)
        shape = solid.view(np.uint8)
        rims = shape - cv2.erode(shape, KERNEL), cv2.dilate(shape, KERNEL, iterations=2) - shape
        inner, outer = (rim.astype(np.float32) / max(int(rim.sum()), 1) for rim in rims)
        return (
            np.array([colours[tones[:, 0] == tone].mean(0) for tone in used]),
            masks,
            inner,
            outer,
        )

    @cached_property
    def _usual(self) -> float:
        """Its score in the frame that it comes from."""
        left, top = (side - _MARGIN * self.scale for side in self.blob.box[:2])
        height, width = (side * self.scale for side in self.layers.shape[:2])
        views = self.stage.view(self.blob.frame, (left, top, width, height))
        frame, canvas, inside = map(self._reduced, views)
        return max(np.mean(self._scores(frame, canvas, inside[..., 0])).item(), 0.2)

    def _scores(
        self, frame: np.ndarray, canvas: np.ndarray, inside: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each whole shift, how much better than the canvas its area and outline fit."""

        def likeness(picture: np.ndarray) -> np.ndarray:
            return cv2.exp(_squares(frame - picture) * np.float32(-3 / self.contrast**2))

        colours, masks, inner, outer = self._kernels
        unchanged = likeness(canvas)
        gains = [(likeness(colour) - unchanged) * inside for colour in colours]
        areas = [
            cv2.matchTemplate(np.maximum(gain, _HIDDEN * gain), mask, cv2.TM_CCORR)
            for gain, mask in zip(gains, masks, strict=True)
        ]
        # Where the canvas has an edge, the thing may only be passing behind it.
        cut = np.maximum((edges(canvas) * np.float32(3 / self.contrast)).clip(0, 1), edges(inside))
        shown = np.max(gains, 0).clip(0)
        outline = cv2.matchTemplate(shown * (1 - cut / 2), inner, cv2.TM_CCORR)
        return np.sum(areas, 0), outline - cv2.matchTemplate(shown, outer, cv2.TM_CCORR)

    def _refined(
        self, frame: np.ndarray, canvas: np.ndarray, inside: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """Gauss-Newton steps on the shift. Also the visible share, and the shift's deviation."""
        shift, size, channels = np.zeros(2), frame.shape[1::-1], frame.shape[2]
        for step in range(_STEPS):
            moved = self._moved(shift, size, layers=self._with_slopes).reshape(
                *frame.shape[:2], 3, -1
            )
            added = moved[..., 1:] - moved[..., :1] * canvas[:, :, None]
            residual = frame - canvas - added[:, :, 0]
            # An edge pixel beside a hidden one is hidden too, however small its own residual.
            worst = cv2.dilate(_squares(residual), KERNEL) / self.contrast**2
            weight = inside[..., 0] / (1 + worst * (12 if step else 4)) ** 3
            slopes = np.moveaxis(added[:, :, 1:], 2, 0).reshape(2, -1)
            weighted = slopes * weight.repeat(channels)
            inverse = np.linalg.inv(weighted @ slopes.T + 0.02 * self.contrast**2 * np.eye(2))
            change = (-inverse @ (weighted @ residual.ravel())).clip(-0.7, 0.7)
            shift += change
            if np.abs(change).max() < 0.01:
                break
        telling = np.minimum(_squares(added[:, :, 0]) / self.contrast**2, moved[..., 0, 0].clip(0))
        shows = _squares(residual) < _squares(frame - canvas)
        visible = (telling * shows * inside[..., 0]).sum() / (telling.sum() + 1e-6)
        steep = np.square(slopes).sum(0) * weight.repeat(channels)
        variance = steep @ np.square(residual).ravel() / (steep.sum() + 1e-6)
        return shift, float(visible), float(np.sqrt(variance * np.linalg.eigvalsh(inverse)[1]))

    @cached_property
    def _with_slopes(self) -> np.ndarray:
        down, across = np.gradient(self.layers, axis=(0, 1))
        return np.concatenate([self.layers, across, down], 2)

    def _moved(
        self,
        shift: np.ndarray,
        size: tuple[int, ...],
        zoom: float = 1,
        layers: np.ndarray | None = None,
    ) -> np.ndarray:
        matrix = np.array([[zoom, 0, shift[0]], [0, zoom, shift[1]]])
        parts = [self.layers] if layers is None else np.split(layers, 3, 2)
        return np.concatenate(
            [cv2.warpAffine(part, matrix, size, flags=cv2.INTER_CUBIC) for part in parts], 2
        )

    def _reduced(self, picture: np.ndarray) -> np.ndarray:
        if self.scale > 1:
            height, width = (side // self.scale for side in picture.shape[:2])
            whole = picture[: height * self.scale, : width * self.scale]
            picture = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
        return np.atleast_3d(picture)


def _squares(picture: np.ndarray) -> np.ndarray:
    return np.square(picture) @ np.ones(picture.shape[-1], np.float32)


def _size(picture: np.ndarray) -> np.ndarray:
    return np.sqrt(_squares(picture))

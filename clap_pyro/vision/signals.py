"""What a picture with no rigid thing still gives: an area, a brightness and its main modes."""

from dataclasses import dataclass

import cv2
import numpy as np

from clap_pyro.concepts import Concept
from clap_pyro.vision.frames import Clip, evenly

_MODES, _COMPARED, _SIDE, _SAMPLED = 3, 8, 48, 200
"""The modes that are given, and those by which two frames are compared; the side at which they are
found; and the frames that they are found from."""
_LEAST_CHANGE = 3.0
"""In levels, at that side. A codec's noise and a camera's tremble stay below it."""
_RETURNS = 0.5
"""A picture has come back if it differs by under this share of the most that it did meanwhile."""


@dataclass(frozen=True)
class Signals:
    """:param values: ``(frame, concept)``.

    :param modes: the frames' principal components, ``(frame, mode)``.
    :param changes: whether the picture changes by more than its light and its noise.
    """

    concepts: list[Concept]
    values: np.ndarray
    times: np.ndarray
    modes: np.ndarray
    changes: bool

    @property
    def may_grow(self) -> bool:
        """Whether each quarter's area is over the last one's, and the whole more than doubles."""
        quarters = [np.median(part) for part in np.array_split(self.values[:, 0], 4)]
        return bool((np.diff(quarters) > 0).all() and quarters[-1] > 2 * quarters[0])

    def returns(self, period: float | None = None) -> bool:
        """Whether the picture comes back after this time, or after any.

        The modes of a pattern that only travels are sinusoids too, so a mode's period is no proof.
        """
        line, span = np.vander(self.times - self.times[0], 2), np.ptp(self.times)
        modes = self.modes - line @ np.linalg.lstsq(line, self.modes)[0]
        lags = np.linspace(0, period, 17) if period else np.linspace(0, 2 / 3 * span, 257)
        gaps = []
        for lag in lags[1:]:
            early = self.times + lag <= self.times[-1]
            later = [np.interp(self.times[early] + lag, self.times, mode) for mode in modes.T]
            gaps.append(np.square(later - modes[early].T).mean() if early.any() else np.inf)
        is_back = gaps < _RETURNS * np.maximum.accumulate(gaps)
        return bool(is_back[-1] if period else is_back.any())


def signals_of(clip: Clip, window: tuple[slice, slice], pixel_area: float) -> Signals:
    """:param pixel_area: how many of the video's own pixels one of the clip's covers."""
    assert clip.times is not None

    def contrast(frame: np.ndarray) -> np.ndarray:
        """With the colour of the picture's rim, which what grows inside it reaches last."""
        rim = np.concatenate([frame[0], frame[-1], frame[:, 0], frame[:, -1]])
        return np.abs(frame - np.median(rim, 0)).max(-1)

    some = np.concatenate([contrast(clip[n][window]) for n in evenly(len(clip), 24)])
    level = cv2.threshold(some.astype(np.uint8), 0, 1, cv2.THRESH_OTSU)[0] + 1
    zoom, rows, small = min(_SIDE / max(clip[0][window].shape), 1), [], []
    for n in range(len(clip)):
        frame = clip[n][window]
        # A pixel on an edge counts in part.
        covered = (contrast(frame) / level - 0.5).clip(0, 1).sum()
        rows.append((covered * pixel_area, frame.mean()))
        size = np.ceil(np.multiply(frame.shape[1::-1], zoom)).astype(int).tolist()
        small.append(cv2.resize(frame, size, interpolation=cv2.INTER_AREA).ravel())
    pictures = np.array(small, np.float32)
    middle = pictures.mean(0)
    pictures /= np.median((pictures + 1) / (middle + 1), 1, keepdims=True)
    pictures -= pictures.mean(0)
    shapes = np.linalg.svd(pictures[evenly(len(clip), _SAMPLED)], False)[2][:_COMPARED]
    peaks = np.take_along_axis(shapes, np.abs(shapes).argmax(1)[:, None], 1)
    modes = pictures @ (shapes * np.sign(peaks)).T
    changes = modes[:, 0].std() * np.quantile(np.abs(shapes[0]), 0.99) > _LEAST_CHANGE
    modes = modes.astype(float) / pictures.shape[1] ** 0.5
    concepts = [Concept("area", "size", unit="px²"), Concept("mean_brightness", "light")]
    concepts += [Concept(f"mode_{k + 1}") for k in range(min(_MODES, len(shapes)))]
    values = np.column_stack([rows, modes[:, :_MODES]])
    return Signals(concepts, values, clip.times, modes, bool(changes))

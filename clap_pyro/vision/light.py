"""A frame's light, beside its background's: a gain for each row, and then an added colour."""

from typing import Literal

import cv2
import numpy as np

from clap_pyro.vision.pictures import as_bytes

Light = Literal["none", "tint", "gain"]

_DARK = 16
"""Below this level, a ratio of two pixels is mostly noise."""
_BANDS = 0.015
"""Most rows differ from the background by this share where a rolling shutter has left bands."""


def relit(frame: np.ndarray, behind: np.ndarray, light: Light) -> np.ndarray:
    """A frame in bytes, under the light of a background."""
    frame = frame if frame.dtype == np.uint8 else as_bytes(frame)
    return frame if light == "none" else undone(frame, *find_light(frame, behind, light))


def undone(frame: np.ndarray, gain: np.ndarray, tint: np.ndarray) -> np.ndarray:
    if np.ptp(gain):
        return as_bytes((frame - tint) / gain[:, None, None])
    table = as_bytes((np.arange(256)[:, None, None] - tint) / gain[0])
    return np.atleast_3d(cv2.LUT(frame, table))


def find_light(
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
        # If most pixels are just as they were, those that tell are only the things.
        if telling.mean() > 0.25 and np.median(np.abs(own - usual)[usual > _DARK]) > 0:
            gain *= _middle(ratios.ravel()).clip(0.05)
            rows = np.nan_to_num(_middle(ratios) / gain, nan=1)
            # Noise differs as much between neighbouring rows as between any two.
            if np.median(np.abs(rows - 1)) > _BANDS + np.median(np.abs(np.diff(rows))):
                gain *= cv2.medianBlur(rows[:, None], 5)[:, 0].clip(0.3, 3)
    rest = (frame[::step] - gain[::step, None, None] * behind[::step]).reshape(-1, len(mean))
    return gain, np.nan_to_num(_middle(rest.T))


def _middle(values: np.ndarray) -> np.ndarray:
    """The median along the last axis, without NaN. It is much quicker than ``nanmedian``."""
    middle = np.isfinite(values).sum(-1, keepdims=True) // 2
    return np.take_along_axis(np.sort(values), middle, -1)[..., 0]

"""Operations on pictures: ``(height, width, channel)``, from 0 to 255.

A pixel's middle has whole coordinates.
"""

import cv2
import numpy as np
from scipy import ndimage

KERNEL = np.ones((3, 3), np.uint8)


def is_small(shape: tuple[int, ...]) -> bool:
    """Small frames are sharp to the pixel, and hold little clutter. Large ones are neither."""
    return max(shape[:2]) <= 128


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
    if known.all() or not known.any():
        return picture
    rows, columns = ndimage.distance_transform_edt(~known, None, False, True)
    return picture[rows, columns]


def as_bytes(picture: np.ndarray) -> np.ndarray:
    return (picture + 0.5).clip(0, 255).astype(np.uint8)


def median(pictures: np.ndarray, usable: np.ndarray, level: float = 0.5) -> np.ndarray:
    """Over the first axis, or another quantile. It is found bit by bit, which needs no sorting."""
    pictures, usable = np.ascontiguousarray(pictures), np.ascontiguousarray(usable)
    values = pictures | (255 * ~usable[..., None].view(bool)).astype(np.uint8)
    rank = (level * (usable.sum(0, np.uint8).clip(1) - 1)).astype(np.uint8)[..., None]
    found = np.zeros_like(values[0])
    for bit in 1 << np.arange(8, dtype=np.uint8)[::-1]:
        found += bit * ((values < found + bit).view(np.uint8).sum(0, np.uint8) <= rank)
    return found.astype(np.float32)

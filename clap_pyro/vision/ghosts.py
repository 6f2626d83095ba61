"""Ghosts: a median background keeps a thing wherever it stays for half of the frames."""

import cv2
import numpy as np

from clap_pyro.vision.pictures import KERNEL, as_bytes, edges, filled_in, median, strongest

_SHARPER = 1.3
"""A ghost's outline is a stronger edge, by this factor, with the ghost than without it."""
_COMMONER = 1.2
"""A thing's colour is so much oftener shown by the frames than hidden in the background."""
_OFTEN, _UNVEILED = 1 / 3, 0.2
"""The shares of the frames that show a ghost's colour, and one other colour behind it."""
_LEVELS = {1: 16, 3: 6}
"""The steps of each channel by which colours are counted, for grey and for colour."""


def by_outline(
    behind_edges: np.ndarray, picture: np.ndarray, changed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where a picture shows a thing, and where the background does.

    A changed region's outline is an edge in whichever of the two holds the thing.
    """
    ghosts = _sharper(changed, behind_edges, edges(picture))
    things = _grown(changed & ~ghosts)
    return things, _grown(ghosts) & ~things


def by_colour(
    pictures: np.ndarray, changed: np.ndarray, seen: np.ndarray, behind: np.ndarray, least: float
) -> np.ndarray:
    """Where each picture shows a thing that lies on its own ghost.

    A slow thing never leaves its ghost, so the outline of what changes is half the one's and half
    the other's. But a thing carries its colours about, which makes them the commonest in change.

    :param least: how common a thing's colour is at least, beside the commonest.
    """
    # The rim of a change is fainter, and has mixed colours.
    contrasts = (strongest(cv2.absdiff(picture, behind)) for picture in pictures)
    at = np.flatnonzero(changed & [own > cv2.dilate(own, KERNEL) // 4 * 3 for own in contrasts])
    pixels = pictures.reshape(-1, behind.shape[2]), behind.reshape(-1, behind.shape[2])
    shown, hidden = (np.bincount(_tones(p[at % len(p)]), minlength=256) for p in pixels)
    is_theirs = shown > np.maximum(least * shown.max(), _COMMONER * hidden)
    haunted, covered = _grown(_grown(changed.max(0))), np.zeros_like(changed)
    haunted[haunted] = is_theirs[_tones(pictures[:, haunted])].mean(0) > _OFTEN
    if haunted.any():
        near = _grown(_grown(haunted))
        covered[:, near] = is_theirs[_tones(pictures[:, near])]
        covered = np.stack(list(map(_grown, covered))) & near
        without, usable = behind.copy(), seen & ~covered
        without[near] = as_bytes(median(pictures[:, near], usable[:, near]))
        without = filled_in(without, usable.any(0))
        unveiled, own = np.zeros(haunted.shape), pictures[:, haunted]
        errors = (np.abs(own - image[haunted].astype(int)).max(2) for image in (without, behind))
        unveiled[haunted] = (4 * next(errors) < next(errors)).mean(0)
        count, labels = cv2.connectedComponents(haunted.view(np.uint8))
        is_real = np.bincount(labels[haunted], unveiled[haunted] - _UNVEILED, count) > 0
        covered &= _grown(_grown(_sharper(is_real[labels], edges(behind), edges(without))))
    return covered


def _sharper(regions: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The regions whose outlines lie on ``one`` picture's edges more than on the other's."""
    mask = regions.view(np.uint8)
    count, labels = cv2.connectedComponents(mask)
    outline = np.flatnonzero(cv2.erode(mask, KERNEL) < mask)
    sums = [np.bincount(labels.flat[outline], image.flat[outline], count) for image in (one, other)]
    return (sums[0] > _SHARPER * sums[1]).take(labels)


def _tones(pixels: np.ndarray) -> np.ndarray:
    levels = _LEVELS[pixels.shape[-1]]
    return (pixels // np.uint8(256 // levels + 1)) @ levels ** np.arange(
        pixels.shape[-1], dtype=np.uint8
    )


def _grown(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), KERNEL) > 0

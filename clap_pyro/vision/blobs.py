"""Blobs: the connected regions of a frame that differ from its background.

No one rule parts every thing from what touches it, so there are several rival masks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from clap_pyro.vision.pictures import KERNEL, is_small, strongest
from clap_pyro.vision.stage import Box, Stage

MASKS = ("any", "lit", "strong", "coloured")
"""All change; change less shadow; the stronger half of the change nearby; change of colour."""

_MOST_BLOBS = 64
_LEAST_AREAS = 7, 3
"""In large frames and in small ones."""
_LEAST_PEAK = 1.6
"""Times the threshold. Noise crosses a threshold by little."""
_SHADE = (0.35, 0.97)
"""A shadow leaves between these shares of the light."""
_LEAST_COLOUR = 16


@dataclass(eq=False, slots=True)
class Blob:
    """:param place: the centre of its contrast, in the frame.

    :param mass: its area, with faint pixels counted in part.
    :param shade: the share of it that could be a shadow.
    :param cut: whether it touches the frame's edge.
    """

    frame: int
    box: Box
    bits: np.ndarray
    place: np.ndarray
    mass: float
    spread: np.ndarray
    colour: np.ndarray
    contrast: float
    shade: float
    cut: bool

    @property
    def mask(self) -> np.ndarray:
        width, height = self.box[2:]
        return np.unpackbits(self.bits, count=width * height).reshape(height, width)

    @property
    def radius(self) -> float:
        """That of a disc with the same spread."""
        return float(np.sqrt(2 * (self.spread[0] + self.spread[2]) + 0.25))

    @property
    def solidity(self) -> float:
        """Its mass, over that of a disc with the same spread."""
        return min(self.mass / (np.pi * self.radius**2), 1)

    def overlaps(self, other: "Blob") -> bool:
        """Whether the two share a fifth of the smaller one's pixels."""
        (x, y, w, h), (u, v, m, n) = self.box, other.box
        left, top, right, bottom = max(x, u), max(y, v), min(x + w, u + m), min(y + h, v + n)
        if left >= right or top >= bottom:
            return False
        own = self.mask[top - y : bottom - y, left - x : right - x]
        shared = own & other.mask[top - v : bottom - v, left - u : right - u]
        return bool(5 * np.count_nonzero(shared) > min(self.mass, other.mass))

    def holds(self, place: np.ndarray, slack: float = 0.0) -> bool:
        left, top, width, height = self.box
        return (
            left - slack - 0.5 <= place[0] <= left + width + slack - 0.5
            and top - slack - 0.5 <= place[1] <= top + height + slack - 0.5
        )


def find_blobs(
    stage: Stage, n: int, masks: Sequence[str], joined: bool = False
) -> tuple[list[list[Blob]], float]:
    """Frame ``n``'s blobs in each of those masks, and the share of the frame that has changed.

    :param joined: in a small frame, regions that a line of two pixels parts are one.
    """
    frame, behind, threshold = stage.whole(n)
    contrast = stage.contrast(frame, behind)
    changed = contrast > threshold
    at = np.flatnonzero(changed)
    if not len(at):
        return [[] for _ in masks], 0.0
    own, usual = (
        image.reshape(-1, image.shape[2]).take(at, 0).astype(np.float32)
        for image in (frame, behind)
    )
    contrast = contrast.take(at).astype(np.float32)
    excess = contrast / threshold.take(at).clip(1)
    shaded, recoloured = _shade(own, usual)
    side = max(changed.shape)

    def picture(values: np.ndarray) -> np.ndarray:
        image = np.zeros(changed.size, np.uint8)
        image[at] = values
        return image.reshape(changed.shape)

    def upper_half(values: np.ndarray) -> np.ndarray:
        image, reach = picture(values.clip(0, 255)), 2 * max(side // 64, 2) + 1
        return values > cv2.dilate(image, np.ones((reach, reach), np.uint8)).ravel()[at] / 2

    found = []
    for name in masks:
        if name == "any":
            chosen, weight = np.ones(len(at), bool), contrast
        elif name == "lit":
            chosen, weight = ~shaded, contrast
        elif name == "strong":
            chosen, weight = upper_half(contrast), contrast
        else:
            chosen, weight = upper_half(recoloured) & (recoloured > _LEAST_COLOUR), recoloured
        mask = picture(chosen)
        if not is_small(changed.shape):  # Real things are patchy, and real backgrounds speckled.
            mask = cv2.morphologyEx(cv2.medianBlur(mask, 3), cv2.MORPH_CLOSE, KERNEL, iterations=2)
        elif joined:
            mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, KERNEL)
        values = np.column_stack([weight, excess, shaded, own])
        found.append(list(_labelled(n, mask, at[chosen], values[chosen])))
    return found, len(at) / changed.size


def _shade(own: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels are only darker than usual, and how far each is from any darker or lighter."""
    ones = np.ones(own.shape[1], np.float32)
    ratio = ((own * usual) @ ones + 1) / ((usual * usual) @ ones + 1)
    off = strongest(np.abs(own - ratio[:, None] * usual)[None])[0]
    darker = (1 - ratio) * (usual @ ones) / len(ones)
    return (ratio > _SHADE[0]) & (ratio < _SHADE[1]) & (off < 3 + 0.15 * darker), off


def _labelled(n: int, mask: np.ndarray, at: np.ndarray, values: np.ndarray) -> Iterator[Blob]:
    """:param values: for each pixel ``at``: its weight, its excess, its shade, then its colour."""
    count, labels = cv2.connectedComponents(mask)
    owner = labels.ravel()[at]
    order = np.argsort(owner, kind="stable")
    ends = np.searchsorted(owner[order], np.arange(count + 1))
    strength = np.bincount(owner, values[:, 1], count)
    strength[np.bincount(owner, values[:, 1] >= _LEAST_PEAK, count) == 0] = 0
    strength[np.diff(ends) < _LEAST_AREAS[is_small(mask.shape)]] = strength[0] = 0
    height, width = mask.shape
    for label in np.argsort(-strength)[: min(_MOST_BLOBS, np.count_nonzero(strength))].tolist():
        pixels = order[ends[label] : ends[label + 1]]
        own = values[pixels]
        level = np.sort(own[:, 0])[2 * len(own) // 3]
        weight = np.minimum(own[:, 0] / level, 1, dtype=float)
        mass = weight.sum()
        y, x = np.divmod(at[pixels], width)
        means = weight @ np.column_stack([x, y, x * x, x * y, y * y, own[:, 2:]]) / mass
        left, top = int(x.min()), int(y[0])
        across, down = int(x.max()) - left + 1, int(y[-1]) - top + 1
        x, y = means[:2]
        yield Blob(
            n,
            (left, top, across, down),
            np.packbits(labels[top : top + down, left : left + across] == label),
            means[:2],
            float(mass),
            means[2:5] - (x * x, x * y, y * y),
            means[6:],
            float(level),
            float(means[5]),
            not (left and top and left + across < width and top + down < height),
        )

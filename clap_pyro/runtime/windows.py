"""Cutting work down to size: chunks of frames or sequences, and windows over long sequences."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data.episodes import Backgrounds
from clap_pyro.laws.base import CONTEXT_POINTS

_PIXELS_A_CHUNK = 2**22
_LEAST_PIXELS = 4096  # A law costs something for each point, however small the frames are.
_MOST_ANCHORS = 64

Places = tuple[np.ndarray, np.ndarray]
"""Scaled inputs, ``(sequence, frame, input)``, and a mask of the frames that count."""


@dataclass(frozen=True)
class Picked:
    """Some frames of some sequences: ``rows`` is ``(batch,)``, the others ``(batch, point)``."""

    rows: np.ndarray
    frames: np.ndarray
    mask: np.ndarray

    @classmethod
    def where(cls, chosen: np.ndarray, rows: np.ndarray) -> Self:
        counts = chosen[rows].sum(1, keepdims=True)
        frames = np.argsort(~chosen[rows], 1, kind="stable")[:, : max(counts.max(), 1)]
        return cls(rows, frames, np.arange(frames.shape[1]) < counts)

    @classmethod
    def in_row(cls, row: int, frames: np.ndarray) -> Self:
        return cls(np.array([row]), np.sort(frames)[None], np.ones((1, len(frames)), bool))

    @property
    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """The index that takes ``(sequence, frame, ...)`` to ``(batch, point, ...)``."""
        return self.rows[:, None], self.frames

    @property
    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """The same without the padding, to ``(frame, ...)``."""
        return self.rows[np.nonzero(self.mask)[0]], self.frames[self.mask]


def chunks(count: int, frames_each: int = 1, shape: Sequence[int] = ()) -> list[slice]:
    """Slices of ``count`` things, so that a slice's frames of this ``shape`` fit memory."""
    size = max(_PIXELS_A_CHUNK // (frames_each * max(math.prod(shape), _LEAST_PIXELS)), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def in_chunks(
    network: Callable[..., Tensor],
    frames: Tensor,
    shape: Sequence[int],
    backgrounds: Backgrounds | None = None,
) -> Tensor:
    """Encode or decode any number of frames of this ``shape``."""
    parts = [
        network(frames[part], backgrounds[part]) if backgrounds else network(frames[part])
        for part in chunks(len(frames), shape=shape)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def windows(
    contexts: Sequence[Places], targets: Places, most: int, shape: Sequence[int] = ()
) -> Iterator[tuple[list[Picked], Picked]]:
    """Cover the targets, each once, with at most ``most`` points of each context at a time.

    Sequences whose context fits go together. A longer one goes a few neighbouring targets at a
    time, with the context nearest to them by input, so the cost is linear in its frames.
    """
    x_target, wanted = targets
    seen, counts = np.max([mask.sum(1) for _, mask in contexts], 0), wanted.sum(1)
    short = np.flatnonzero((seen <= most) & (counts > 0))
    points = (seen + np.minimum(counts, most))[short].max(initial=1)
    for part in chunks(len(short), points, shape):
        rows = short[part]
        context = [Picked.where(mask, rows) for _, mask in contexts]
        target = Picked.where(wanted, rows)
        for start in range(0, target.mask.shape[1], most):
            columns = np.s_[:, start : start + most]
            yield context, Picked(rows, target.frames[columns], target.mask[columns])

    # A law that takes many points reads them as a whole, and needs no wide margin about a target.
    step = max(most // (8 if most <= CONTEXT_POINTS else 2), 1)
    for row in np.flatnonzero((seen > most) & (counts > 0)).tolist():
        finders = [_Neighbours(x[row], mask[row]) for x, mask in contexts]
        ordered = _Neighbours(x_target[row], wanted[row]).in_order()
        for frames in np.split(ordered, range(step, len(ordered), step)):
            near = [finder.nearest(x_target[row, frames], most) for finder in finders]
            yield [Picked.in_row(row, found) for found in near], Picked.in_row(row, frames)


class _Neighbours:
    """One sequence's chosen frames, looked up by input."""

    def __init__(self, x: np.ndarray, chosen: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self.frames = np.flatnonzero(chosen)
        self.tree = KDTree(x[self.frames], leafsize=1)

    def in_order(self) -> np.ndarray:
        return self.frames[self.tree.indices]

    def nearest(self, x: np.ndarray, count: int) -> np.ndarray:
        """Each input's nearest frame, then each one's second nearest, until there are enough."""
        if len(self.frames) <= count:
            return self.frames
        anchors = np.linspace(0, len(x) - 1, min(len(x), _MOST_ANCHORS)).round().astype(int)
        by_rank = self.tree.query(x[anchors], count)[1].T.ravel()
        first = np.sort(np.unique(by_rank, return_index=True)[1])
        return self.frames[by_rank[first[:count]]]

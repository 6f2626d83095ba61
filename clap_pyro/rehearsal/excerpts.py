"""The rehearsal's data: short excerpts of the sequences, as digests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data import Sequences
from clap_pyro.data.episodes import draw_split
from clap_pyro.nets.digest import Digest, blurred
from clap_pyro.runtime.windows import chunks
from clap_pyro.vision.frames import as_float

_LONGEST = 16
_CALIBRATION_FRAMES, _CALIBRATION_PIXELS = 2048, 2**25
SOFT = 2.5
MANY = 8
"""From so many sequences on, some are kept for the held-out excerpts alone."""


class Digests(NamedTuple):
    """:param features: principal components times their ``gain``, ``(frame, component)``.

    :param soft_axes: each component's picture, blurred and flat.
    """

    features: Tensor
    gain: Tensor
    soft_axes: Tensor


Reader = Callable[[np.ndarray, np.ndarray], Digests]
"""It takes the indices of sequences and of frames."""


def whole_frames(data: Sequences, digest: Digest, rows: np.ndarray, frames: np.ndarray) -> Digests:
    """It calibrates ``digest`` on some of them first."""

    def fetch(part: slice | np.ndarray) -> Tensor:
        return torch.from_numpy(data.frames(rows[part], frames[part]))

    count = min(_CALIBRATION_FRAMES, _CALIBRATION_PIXELS // int(np.prod(data.shape[2:])))
    some = np.sort(np.random.default_rng(0).permutation(len(rows))[:count])
    digest.calibrate(as_float(fetch(some)))
    features = torch.cat([digest(fetch(part)) for part in chunks(len(rows), shape=data.shape[2:])])
    return Digests(features, digest.gain, blurred(digest.basis.T, digest.sides, SOFT))


@dataclass(frozen=True)
class Excerpts:
    """They have one length, and each has its frames in the order of its sequence.

    :param x: the scaled inputs, ``(excerpt, frame, input)``.
    :param features: the digests, ``(excerpt, frame, component)``.
    :param sharp: what is to be redrawn: the components, with unit variance within an excerpt.
    :param softening: a matrix that blurs those, and keeps that variance.
    :param sequences: how many different ones they come from.
    :param held: how many excerpts, from the first, are held out.
    """

    x: Tensor
    features: Tensor
    sharp: Tensor
    softening: Tensor
    sequences: int
    held: int

    @classmethod
    def of(cls, read: Reader, usable: np.ndarray, x: np.ndarray, frames: int) -> Self:
        """About so many ``frames`` in all, of the ``usable`` ones."""
        rng, counts = np.random.default_rng(0), usable.sum(1)
        length = min(int(np.median(counts[counts > 0])), _LONGEST)
        rows, count = rng.permutation(np.flatnonzero(counts >= length)), frames // length
        held, spared = max(count // 10, 1), max(len(rows) // 10, 2) * (len(rows) >= MANY)
        rows = np.r_[
            np.resize(rows[: spared or None], held), np.resize(rows[spared:], count - held)
        ]
        split = draw_split(usable[rows], rng, (1, 1), length, window_share=0.5, x=x[rows])
        at = rows.repeat(length), np.nonzero(np.logical_or(*split))[1]
        found = read(*at)
        features = found.features.unflatten(0, (-1, length))
        sharp = features / found.gain
        sharp = sharp / _spread(sharp)
        variances, turn = torch.linalg.eigh(found.soft_axes @ found.soft_axes.T)
        softening = turn * variances.clamp(min=0).sqrt()
        inputs = torch.from_numpy(x[at]).float().unflatten(0, (-1, length))
        softening = softening / _spread(sharp @ softening)
        return cls(inputs, features, sharp, softening, len(set(rows.tolist())), held)

    def __len__(self) -> int:
        return len(self.x)


def _spread(values: Tensor) -> Tensor:
    """Within an excerpt; or a small share of the whole, where hardly anything changes."""
    within = (values - values.mean(1, keepdim=True)).square().sum(-1).mean()
    return (within + 1e-4 * values.square().sum(-1).mean() + 1e-12).sqrt()

"""The baseline that needs no model: a blend of the context frames on either side."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.windows import chunks


def blends(
    feed: Feed, context: np.ndarray, target: np.ndarray
) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], Tensor]]:
    """The targets' indices and their blends by the first input, a few frames at a time."""
    period = feed.domain.scaling.period[0] or None
    for row in np.flatnonzero(target.any(1)):
        seen, wanted = np.flatnonzero(context[row]), np.flatnonzero(target[row])
        x = feed.inputs[row, :, 0]
        x = x % period if period else x
        seen = seen[x[seen].argsort()]
        knots = x[seen]
        if period:  # The last frame comes round again before the first, and the first after it.
            seen = np.r_[seen[-1], seen, seen[0]]
            knots = np.r_[knots[-1] - period, knots, knots[0] + period]
        for part in chunks(len(wanted), shape=feed.domain.shape):
            share, left = np.modf(np.interp(x[wanted[part]], knots, np.arange(len(seen))))
            rows = np.full(len(share), row)
            ends = seen[left.astype(int)], seen[np.ceil(left + share).astype(int)]
            first, second = (feed.frames(rows, frames) / 255 for frames in ends)
            weight = torch.from_numpy(share).to(first).view(-1, 1, 1, 1)
            yield (rows, wanted[part]), first.lerp(second, weight)

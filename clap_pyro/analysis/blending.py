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
        seen = seen[x[seen].argsort()]
        for part in chunks(len(wanted), 2, feed.domain.shape):
            frames = wanted[part]
            # Interpolating each context frame's indicator gives its weight at each target.
            weights = np.array(
                [np.interp(x[frames], x[seen], seen == n, period=period) for n in seen]
            )
            used = weights.any(1)
            images = feed.frames(np.full(used.sum(), row), seen[used]) / 255
            blend = torch.tensordot(torch.tensor(weights[used]).to(images).T, images, 1)
            yield (np.full_like(frames, row), frames), blend

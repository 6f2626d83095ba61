"""Which look-alike is which after a gap, across which a tracker knows only the shortest steps."""

from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from clap_pyro.laws.forces.filtering import Track

_CLEARLY = 0.1
"""Other labels must cut the squared misses to this share."""


def relabelled(track: Track, predicted: Tensor) -> tuple[Track, Tensor] | None:
    """Exchange labels from the first gap in each row after which that clearly suits the forces.

    :param predicted: each node's state, given the earlier nodes.
    :returns: the track, and where each of its coordinates was; None if no row changes.
    """
    size, sighted = track.z.shape[-1], track.seen.any(2)
    things, is_both = size // 2, (track.seen & track.known).unflatten(2, (2, -1)).all(2)
    follows_gap = sighted & ~sighted.roll(1, 1) & (is_both.sum(2) > 1)
    expected, found = (v[follows_gap, :size].unflatten(1, (2, -1)).mT for v in (predicted, track.z))
    costs, usable = torch.cdist(expected, found).square().cpu(), is_both[follows_gap].cpu()
    sources, changed = torch.arange(size).repeat(*sighted.shape, 1), set[int]()
    for (row, node), cost, own in zip(follows_gap.nonzero().tolist(), costs, usable, strict=True):
        labels, cost = own.nonzero()[:, 0], cost[own][:, own].nan_to_num(0, 0, 0)
        before, after = map(torch.from_numpy, linear_sum_assignment(cost))
        if row not in changed and cost[before, after].sum() < _CLEARLY * cost.trace():
            changed.add(row)
            for axis in (0, things):
                sources[row, node:, axis + labels] = axis + labels[after]
    if not changed:
        return None
    sources = sources.to(track.z.device)
    moved = {name: v.gather(2, sources) for name, v in vars(track).items() if name != "t"}
    return replace(track, **moved), sources

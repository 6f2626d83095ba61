"""Whether each concept is still, moving or unused, judged by what it does to the picture."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from clap_pyro.concepts import Concepts
from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.episodes import choose
from clap_pyro.laws import JointLaw
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.config import Section
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.windows import chunks, in_chunks
from clap_pyro.scores import sse
from clap_pyro.vision.layout import BACKGROUND

UNUSED_BELOW = 0.01
_STILL_BELOW = 0.1
_LEAST_STEP = 0.01
"""Of a place, which runs from -1 to 1."""
_DECODES = 768
_PROBED = 16  # sequences, and frames of each, on which the laws are asked whether they can move


class ConceptKind(Section):
    """What one concept does. Its changes are shares of the picture's when all concepts change."""

    kind: Literal["still", "moving", "unused"]
    within: float
    """The change when it comes from another frame of the same sequence."""
    overall: float
    """The change when it comes from any frame of any sequence."""


@torch.no_grad()
def measure_kinds(network: ConditionalModel, feed: Feed, usable: np.ndarray) -> list[ConceptKind]:
    """Judge the concepts on the ``usable`` frames.

    A concept moves if its law lets it, it makes 1% of the change within sequences, and that is a
    tenth of its own change overall. The weakest of the rest are unused for as long as they make
    under 1% of the change together, so a look that is spread thinly stays still.
    """
    assert isinstance(network, HasLaws)
    rng, shape = np.random.default_rng(0), feed.domain.shape
    # One sequence has one look, so a few pairs of its frames tell as much as many.
    pairs = int(np.clip(_DECODES // network.concepts, 32, 128)) if len(usable) > 1 else 10
    rows = np.resize(rng.permutation(np.flatnonzero(usable.any(1))), pairs)
    ranked = np.argsort(-(rng.random(usable[rows].shape) + usable[rows]), 1)
    second = ranked[np.arange(pairs), (usable[rows].sum(1) > 1).astype(int)]
    own, near = (feed.encode_at(network, rows, frames) for frames in (ranked[:, 0], second))
    frames = in_chunks(network.decode, own, shape)

    def change(source: Tensor, concepts: int | slice) -> float:
        mixed = own.clone()
        mixed[:, concepts] = source[:, concepts]
        return sse(in_chunks(network.decode, mixed, shape), frames).mean().item()

    far, free = near.roll(1, 0), _can_move(network, feed, usable, rows[:_PROBED])
    within = np.array([change(near, a) if is_free else 0 for a, is_free in enumerate(free)])
    overall = np.array([change(far, a) for a in range(network.concepts)])
    moving = within > _STILL_BELOW * overall
    within = within / (change(near, slice(None)) or 1.0)
    overall = overall / (change(far, slice(None)) or 1.0)
    moving &= within >= UNUSED_BELOW
    # Among many things, or beside a moving camera, a true motion is a small share of the change.
    steps = (own - near).abs().amax(-1).quantile(0.9, 0).cpu().numpy()
    is_pose = np.array([c.kind in ("place", "camera") for c in network.descriptions])
    moving |= is_pose & free & (steps > _LEAST_STEP) & bool(network.measuring_encoder)
    for group in network.law_groups():
        if isinstance(group.function, JointLaw) and not group.function.follows_points:
            moving[list(group.concepts)] = moving[list(group.concepts)].any()  # They swap as one.
    weakest = np.argsort(np.where(moving, np.inf, overall))
    unused = np.isin(np.arange(len(free)), weakest[overall[weakest].cumsum() < UNUSED_BELOW])
    unused &= [concept.name != BACKGROUND for concept in network.descriptions]
    kinds = np.select([moving, unused], ["moving", "unused"], "still").tolist()
    return [
        ConceptKind(kind=kind, within=round(inside, 5), overall=round(share, 5))
        for kind, inside, share in zip(kinds, within.tolist(), overall.tolist(), strict=True)
    ]


@torch.no_grad()
def picture_changes(
    network: HasLaws, table: Concepts, shape: Sequence[int], device: torch.device
) -> np.ndarray:
    """``(sequence, concept, number)``: the share of the picture's change that each number makes.

    That is the change as it leaves its median, and zero for a concept whose law holds it still.
    A thing's concepts are shares of that thing's own change, or a small ball's would all be slight.
    """
    codes = torch.tensor(table.values, dtype=torch.float32, device=device)
    usual = codes.nanmedian(1).values
    usual = network.in_view(usual.nan_to_num(0), usual.isfinite())
    levels = codes.new_tensor([0.05, 0.25, 0.75, 0.95])
    changes = np.zeros(usual.shape)
    for rows in chunks(len(codes), shape=shape):
        frames = network.decode(usual[rows])
        others = codes[rows].nanquantile(levels, 1, interpolation="nearest").nan_to_num(0)
        for a, d in np.ndindex(usual.shape[1:]):
            for other in () if table.concepts[a].still else others:
                moved = usual[rows].clone()
                moved[:, a, d] = other[:, a, d].where(moved[:, a, d].isfinite(), torch.nan)
                changes[rows, a, d] += sse(network.decode(moved), frames).cpu().numpy()
    owners = np.array([concept.thing or 0 for concept in table.concepts])
    totals = changes.sum(2) @ ((owners[:, None] == owners) | (owners == 0))
    return changes / totals[..., None].clip(1e-6)


def _can_move(
    network: ConditionalModel, feed: Feed, usable: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """False for a concept whose law gives one value throughout, however its code jitters."""
    assert isinstance(network, HasLaws)
    rows = np.unique(rows)
    few = Feed(feed.data[rows], feed.domain, feed.device)
    shown = choose(usable[rows], _PROBED, np.random.default_rng(0))
    curves = np.full((*shown.shape, network.concepts, network.concept_size), np.nan)
    for piece in few.pieces(shown, shown, network):
        curves[piece.at] = piece.concepts(network).cpu().numpy()
    known = np.ma.masked_invalid(curves)
    return (known.max(1) - known.min(1)).max((0, 2)).filled(0) > 1e-5

"""A contrastive term for the objective. It is not in the paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from clap_pyro.data.episodes import Episode
from clap_pyro.errors import InputError
from clap_pyro.laws import Points
from clap_pyro.laws.discrete.forecast import Forecast
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.program import ProgramGroup

__all__ = ["Contrast"]


@runtime_checkable
class HoldsOut(Protocol):
    """A law that can forecast each point from the others."""

    def held_out(self, points: Points) -> Forecast: ...


def holding_out(groups: Sequence[LawGroup]) -> Iterator[tuple[ProgramGroup, HoldsOut]]:
    for group in groups:
        if isinstance(group, ProgramGroup) and isinstance(group.function, HoldsOut):
            yield group, group.function


@dataclass(frozen=True)
class Contrast:
    """InfoNCE: from the other frames, the laws must pick each frame out of its rivals.

    The rivals are the sequence's own frames and others of the batch, so no label is needed. The
    ELBO rewards a concept for the pixels that it explains; this rewards it for being lawful.

    :param groups: a model's ``law_groups()``. Those whose law has ``held_out`` take part.
    :param parts: split a law's concepts into this many equal runs, each of which picks alone.
        Together, several objects tell rivals apart too easily for the subtle concepts to matter.
    :param others: how many rivals come from the rest of the batch.
    """

    groups: Sequence[LawGroup]
    parts: int = 1
    others: int = 32

    def __post_init__(self) -> None:
        sizes = [len(group.concepts) for group, _ in holding_out(self.groups)]
        if not sizes:
            raise InputError("The contrastive term needs a law with held_out, such as rules.")
        if any(size % self.parts for size in sizes):
            raise InputError(
                f"objective.contrast_parts = {self.parts} must divide the {sizes[0]} concepts."
            )

    def __call__(self, episode: Episode, z_context: Tensor, z_target: Tensor) -> Tensor:
        """The cross-entropy of the right pick: the mean over frames, summed over parts."""
        z = torch.cat([z_context, z_target], 1)
        x = torch.cat([episode.context.x, episode.target.x], 1)
        real = torch.cat([episode.context.mask, episode.target.mask], 1)
        shape = z.shape[:-1]
        points = Points(x.unsqueeze(-2).expand(*shape, -1), z, real.unsqueeze(-1).expand(shape))
        drawn = torch.multinomial(real.flatten().to(z), len(z) * self.others, replacement=True)
        absent = torch.cat([~real, real.new_zeros(len(z), self.others)], 1)[:, None, None]
        total = z.new_zeros(())
        for group, law in holding_out(self.groups):
            own = group.own_points(points)
            values = own.z.squeeze(-1)
            rivals = torch.cat([values, values.flatten(0, 1)[drawn.view(len(z), -1)]], 1)
            scores = law.held_out(own).log_ratio(rivals).unflatten(1, (self.parts, -1)).sum(2)
            right = scores.masked_fill(absent, -1e9).log_softmax(-1).diagonal(0, -2, -1)
            total = total - (right.sum(1) * real).sum() / real.sum()
        return total

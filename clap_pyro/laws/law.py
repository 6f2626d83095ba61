"""A law as a value that one can hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.data.album import Album
from clap_pyro.data.episodes import Episode
from clap_pyro.data.notebook import point_chart
from clap_pyro.laws.points import Points


@dataclass(frozen=True)
class Law:
    """One concept's law in each sequence of a batch: its points, and the latent parsed from them.

    :param concept: the concept's number.
    :param x: scaled inputs, ``(batch, point, input)``.
    :param z: the concept's values, ``(batch, point, dim)``.
    :param mask: true at real points, ``(batch, point)``.
    :param latent: ``(batch, ...)``, or None to have the model parse the points when it runs.
    :param deviation: as for :class:`Points`, ``(batch, point, dim)``.
    :param background: for the concept ``look_background``, the picture that goes with it. For
        the first learnt look, an album of the sequence's frames.
    """

    concept: int
    x: Tensor
    z: Tensor
    mask: Tensor
    latent: Tensor | None = None
    deviation: Tensor | None = None
    background: Tensor | Album | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        latent = "" if self.latent is None else f", latent={tuple(self.latent.shape[1:])}"
        sizes = f"sequences={len(self)}, points={self.mask.shape[1]}, dim={self.z.shape[-1]}"
        return f"Law(concept={self.concept}, {sizes}{latent})"

    def _repr_html_(self) -> str:
        x, z, mask = (value.detach().cpu().numpy() for value in (self.x, self.z, self.mask))
        return point_chart(repr(self), x, z, mask)

    def __getitem__(self, sequences: int | slice | Sequence[int]) -> Self:
        """The law in some of the sequences."""
        rows = [sequences] if isinstance(sequences, int) else sequences
        tensors = {k: v for k, v in vars(self).items() if isinstance(v, Tensor | Album)}
        return replace(self, **{name: value[rows] for name, value in tensors.items()})  # type: ignore[arg-type]


def known_concepts(episode: Episode, laws: Sequence[Law] | None) -> Tensor:
    """``(batch, 1, concept or 1)``: those that the laws, or else the context, have a point of."""
    if laws:
        return torch.stack([law.mask.any(1, keepdim=True) for law in laws], -1)
    return episode.context.concept_mask.any(1, keepdim=True)


def as_measured(law: Law, z: Tensor, x: Tensor, period: float) -> Tensor:
    """The law's values ``z`` at ``x``, each held within two deviations of a point at that input."""
    found, index = ((x.unsqueeze(2) == law.x.unsqueeze(1)).all(3) & law.mask[:, None]).max(2)
    measured = law.z.take_along_dim(index.unsqueeze(2), 1)
    step = (z - measured + period / 2) % period - period / 2 if period else z - measured
    reach = torch.zeros_like(law.z) if law.deviation is None else 2 * law.deviation
    reach = reach.take_along_dim(index.unsqueeze(2), 1)
    return (measured + step.clamp(-reach, reach)).where(found.unsqueeze(2), z)


def background_of(laws: Sequence[Law]) -> Tensor | Album | None:
    return next((law.background for law in laws if law.background is not None), None)


def _repeating(x: Tensor, length: int) -> Tensor:
    return torch.cat([x, x[:, :1].expand(-1, length - x.shape[1], -1)], 1)


def stack_points(laws: Sequence[Law]) -> Points:
    """Put the laws' points side by side on the concept axis, padded to the longest."""
    longest = max(law.mask.shape[1] for law in laws)

    def stack(values: list[Tensor]) -> Tensor:
        return torch.stack([F.pad(v, (0, 0, 0, longest - v.shape[1])) for v in values], 2)

    deviations = [
        torch.zeros_like(law.z) if law.deviation is None else law.deviation for law in laws
    ]
    return Points(
        torch.stack([_repeating(law.x, longest) for law in laws], 2),
        stack([law.z for law in laws]),
        stack([law.mask.unsqueeze(-1) for law in laws]).squeeze(-1),
        stack(deviations) if any(law.deviation is not None for law in laws) else None,
    )

"""Drawing from a sequence's own frames, by a Gaussian process through each pixel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

_MOST_FRAMES = 24
_LENGTHS = (0.4, 0.1, 0.2, 0.8, 1.6)
_NOISES = (1e-1, 1e-5, 1e-3, 1e-2, 1.0, 30.0)
"""Variances, as shares of the process's. With one frame nothing decides, and the first holds."""


def interpolated(places: Tensor, pictures: Tensor, mask: Tensor, wanted: Tensor) -> Tensor:
    """The posterior mean of each pixel, under a constant plus a smooth process about zero.

    Each sequence takes the length and noise that best give each of its pictures from the others.

    :param places: ``(sequence, known, axis)``, which reach from about -1 to 1.
    :param pictures: ``(sequence, known, pixel)``.
    :param mask: true at the real ones, ``(sequence, known)``.
    :param wanted: ``(sequence, wanted, axis)``.
    """
    places, pictures = places.double(), pictures * mask.unsqueeze(-1)
    lengths, noises = torch.cartesian_prod(*map(places.new_tensor, (_LENGTHS, _NOISES))).T

    def kernel(others: Tensor, length: Tensor) -> Tensor:
        gaps = torch.cdist(others.double(), places) / length[..., None, None]
        return (1 + (-0.5 * gaps.square()).clamp(min=-60).exp()) * mask.unsqueeze(1)

    diagonal = torch.eye(mask.shape[1]).to(places) * noises.view(-1, 1, 1, 1)
    precisions = torch.linalg.inv(kernel(places, lengths[:, None]) * mask.unsqueeze(2) + diagonal)
    left_out = precisions / precisions.diagonal(0, -2, -1).unsqueeze(-1)
    errors = (left_out @ (pictures @ pictures.mT).double() * left_out).sum((-2, -1))
    best, rows = errors.argmin(0), torch.arange(len(mask), device=mask.device)
    return (kernel(wanted, lengths[best]) @ precisions[best, rows]).to(pictures) @ pictures


@dataclass(frozen=True)
class Album:
    """Some frames of each sequence, with their codes. They show what the decoder misses of a look.

    :param frames: ``(sequence, frame, height, width, channel)``.
    :param codes: ``(sequence, frame, code)``.
    :param mask: true at the real frames, ``(sequence, frame)``.
    """

    frames: Tensor
    codes: Tensor
    mask: Tensor

    @classmethod
    def of(cls, fetch: Callable[[Tensor, Tensor], Tensor], codes: Tensor, mask: Tensor) -> Self:
        """Keep a few of each sequence's frames, evenly. ``fetch`` takes their two indices."""
        counts = mask.sum(1, keepdim=True)
        slots = torch.arange(min(max(int(counts.max()), 1), _MOST_FRAMES), device=mask.device)
        kept = slots < counts
        ranks = slots * counts.clamp(min=len(slots)) // len(slots)
        at = (~mask).to(torch.uint8).argsort(dim=1, stable=True).take_along_dim(ranks, 1)
        real = fetch(kept.nonzero()[:, 0], at[kept])
        frames = real.new_zeros(*kept.shape, *real.shape[1:]).index_put_((kept,), real)
        return cls(frames, codes.take_along_dim(at.unsqueeze(-1), 1).nan_to_num(0), kept)

    @property
    def device(self) -> torch.device:
        return self.mask.device

    def __getitem__(self, sequences: Any) -> Self:
        return type(self)(self.frames[sequences], self.codes[sequences], self.mask[sequences])

    def misses(
        self,
        miss: Callable[[Tensor, Tensor], Tensor],
        place: Callable[[Tensor], Tensor],
        codes: Tensor,
        rows: Tensor,
    ) -> Tensor:
        """What the decoder would miss in frames of these ``codes``, in the sequences ``rows``.

        :param miss: gives what it misses of some frames, from those and their codes.
        :param place: from codes to the poses over which the misses are interpolated.
        """
        misses = codes.new_zeros(len(codes), *self.frames.shape[2:])
        for row in rows.unique().tolist():
            own, chosen = self[row : row + 1], rows == row
            known = miss(own.frames, own.codes).flatten(2)
            found = interpolated(place(own.codes), known, own.mask, place(codes[chosen])[None])
            misses[chosen] = found[0].unflatten(1, misses.shape[1:])
        return misses

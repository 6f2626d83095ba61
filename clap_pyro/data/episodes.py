"""Episodes: a batch of sequences, each split into its own context and targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data.album import Album

__all__ = ["Episode", "Evidence", "FrameSet"]

_CANDIDATES = 8

Fetch = Callable[[np.ndarray, np.ndarray], Tensor]
"""Maps paired sequence and frame indices to one row for each pair."""


@dataclass(frozen=True)
class Evidence:
    """What an encoder makes of some frames. All three tensors have one shape.

    :param deviation: each value's standard deviation; None for the model's ``sigma_z``.
    :param present: false where a frame says nothing of a value; None if all are present.
    """

    value: Tensor
    deviation: Tensor | None = None
    present: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Evidence":
        """Change each tensor alike."""
        rest = (None if part is None else change(part) for part in (self.deviation, self.present))
        return Evidence(change(self.value), *rest)

    def where_present(self) -> Tensor:
        """The values, with NaN for the absent ones."""
        return self.value if self.present is None else self.value.where(self.present, torch.nan)

    def __getitem__(self, index: Any) -> "Evidence":
        return self.map(lambda part: part[index])


@dataclass(frozen=True)
class Backgrounds:
    """Sequences' own backgrounds, which are too large to be concepts, and so go beside them.

    :param pictures: ``(sequence, height, width, channel)``, from 0 to 1; or, for learnt concepts,
        an album of each sequence's frames.
    :param rows: the sequence of each frame that is to be drawn.
    """

    pictures: Tensor | Album
    rows: Tensor

    @classmethod
    def of(cls, pictures: Tensor | Album | None, rows: Any) -> "Backgrounds | None":
        return (
            None if pictures is None else cls(pictures, torch.as_tensor(rows).to(pictures.device))
        )

    def __getitem__(self, frames: Any) -> "Backgrounds":
        used, rows = self.rows[frames].unique(return_inverse=True)
        return Backgrounds(self.pictures[used], rows)


@dataclass(frozen=True)
class FrameSet:
    """The context or the targets of a batch, padded to one length.

    :param x: function inputs, ``(batch, point, input)``. The padding repeats a sequence's first.
    :param mask: true at real frames, ``(batch, point)``.
    :param index: where the real frames lie in the flattened mask.
    :param y: the real frames alone, uint8 ``(frame, height, width, channel)``, where known.
    :param loc: the encoder's means, ``(batch, point, concept, dim)``, once encoded.
    :param measures: what a measuring encoder found in the real frames, if that is known already.
    :param deviation: with ``present``, the rest of the encoder's :class:`Evidence`, if it has any.
    :param background: in a context, each sequence's own pictures, as :class:`Backgrounds` has them.
    """

    x: Tensor
    mask: Tensor
    index: Tensor
    y: Tensor | None = None
    loc: Tensor | None = None
    measures: Tensor | None = None
    deviation: Tensor | None = None
    present: Tensor | None = None
    background: Tensor | Album | None = None

    @property
    def rows(self) -> Tensor:
        """Each real frame's sequence."""
        return self.index // self.mask.shape[1]

    def with_evidence(self, packed: Evidence) -> "FrameSet":
        """These frames, encoded. ``packed`` has a row for each real one."""
        if (present := packed.present) is not None:
            # A mask does not stop a NaN, nor keep a wild value out of the decoder's batch norms.
            packed = packed.map(lambda part: part.masked_fill(~present, 0))
        padded = packed.map(lambda part: self.pad(part, 2))
        return replace(self, loc=padded.value, deviation=padded.deviation, present=padded.present)

    @property
    def concept_mask(self) -> Tensor:
        """``(batch, point, concept or 1)``: true where a real frame shows the concept."""
        real = self.mask.unsqueeze(-1)
        return real if self.present is None else real & self.present.all(-1)

    def pack(self, padded: Tensor, event_dim: int) -> Tensor:
        """``(..., batch, point, *event)`` to ``(..., frame, *event)``, without the padding."""
        dim = -1 - event_dim
        flat = padded.flatten(dim - 1, dim)
        return flat if len(self.index) == self.mask.numel() else flat.index_select(dim, self.index)

    def pad(self, packed: Tensor, event_dim: int) -> Tensor:
        """The inverse of :meth:`pack`, with zeros in the padding."""
        dim = packed.dim() - 1 - event_dim
        if len(self.index) < self.mask.numel():
            shape = (*packed.shape[:dim], self.mask.numel(), *packed.shape[dim + 1 :])
            packed = packed.new_zeros(shape).index_copy_(dim, self.index, packed)
        return packed.unflatten(dim, self.mask.shape)


@dataclass(frozen=True)
class Episode:
    """What a model and its guide receive. To predict, leave the targets' images out."""

    context: FrameSet
    target: FrameSet


def gather(
    x: np.ndarray,
    chosen: np.ndarray,
    device: torch.device | str = "cpu",
    *,
    images: Fetch | None = None,
    concepts: Callable[[np.ndarray, np.ndarray], Evidence] | None = None,
    measures: Fetch | None = None,
) -> FrameSet:
    """Collect the ``chosen`` frames, ``(batch, frame)``, in their order. No other is fetched."""
    counts = chosen.sum(1)
    # A plate cannot be empty, so an empty set is one padded point.
    mask = np.arange(max(counts.max(), 1)) < counts[:, None]
    rows, frames = np.nonzero(chosen)
    padded_x = np.nan_to_num(x[:, :1]).astype(np.float32).repeat(mask.shape[1], 1)
    padded_x[mask] = x[rows, frames]
    x_, mask_, index = (
        torch.from_numpy(array).to(device, non_blocking=True)
        for array in (padded_x, mask, np.flatnonzero(mask))
    )
    y = images(rows, frames) if images else None
    found = FrameSet(x_, mask_, index, y, measures=measures(rows, frames) if measures else None)
    return found.with_evidence(concepts(rows, frames)) if concepts else found


def blurring(size: int, pixels: float, device: torch.device | None = None) -> Tensor:
    """The matrix that smooths one axis with a Gaussian."""
    places = torch.arange(size, device=device)
    return (-0.5 * ((places[:, None] - places) / pixels).square()).clamp(min=-30).softmax(1)


def blurred(episode: Episode, pixels: float) -> Episode:
    """Smooth every frame with a Gaussian. Thin lines then overlap, and so guide early learning."""

    def blur(frames: FrameSet) -> FrameSet:
        if frames.y is None:
            return frames
        down, across = (blurring(size, pixels, frames.y.device) for size in frames.y.shape[1:3])
        planes = down @ (frames.y.movedim(-1, 1).float() @ across.T)
        return replace(frames, y=planes.round_().to(torch.uint8).movedim(1, -1).contiguous())

    return Episode(blur(episode.context), blur(episode.target))


def in_between(frames: FrameSet, count: int, rng: np.random.Generator) -> FrameSet:
    """Made-up targets on the straight lines between points with neighbouring inputs.

    Frames at fixed steps say nothing of a law between them, so these keep slow motion smooth.
    """
    assert frames.loc is not None
    batch, device = len(frames.mask), frames.mask.device
    draws = torch.from_numpy(rng.random((2, batch, count), np.float32)).to(device)
    last = frames.mask.sum(1, keepdim=True) - 1
    rows = torch.arange(batch, device=device)[:, None]
    if frames.x.shape[-1] == 1:
        order = frames.x[..., 0].masked_fill(~frames.mask, torch.inf).argsort(dim=1, stable=True)
        place = (draws[0] * last).long()
        left, right = order[rows, place], order[rows, torch.minimum(place + 1, last)]
    else:
        left = (draws[0] * (last + 1)).long()
        right = _a_neighbour(frames, left, rng)
    x = frames.x[rows, left].lerp(frames.x[rows, right], draws[1, ..., None])
    loc = frames.loc[rows, left].lerp(frames.loc[rows, right], draws[1, ..., None, None])
    mask = torch.ones(batch, count, dtype=torch.bool, device=device)
    present = frames.present
    present = None if present is None else present[rows, left] & present[rows, right]
    return FrameSet(x, mask, torch.arange(batch * count, device=device), loc=loc, present=present)


def _a_neighbour(frames: FrameSet, points: Tensor, rng: np.random.Generator) -> Tensor:
    """For each of ``points``, a random other such that no third is nearer to both."""
    rows = torch.arange(len(points), device=points.device)[:, None]
    gaps = (frames.x[rows, points].unsqueeze(2) - frames.x.unsqueeze(1)).norm(dim=-1)
    gaps = gaps.masked_fill(~frames.mask.unsqueeze(1), torch.inf)
    gaps, near = gaps.topk(min(_CANDIDATES + 1, gaps.shape[-1]), largest=False)
    x = frames.x[rows.unsqueeze(-1), near]
    detours = torch.maximum((x.unsqueeze(2) - x.unsqueeze(3)).norm(dim=-1), gaps.unsqueeze(2))
    fits = (detours.amin(-1) >= 0.999 * gaps) & (gaps > 0) & gaps.isfinite()
    keys = torch.from_numpy(1 + rng.random(fits.shape, np.float32)).to(fits.device)
    # Where none fits, the first candidate is taken, which is the point itself.
    return near.take_along_dim((keys * fits).argmax(-1, keepdim=True), -1).squeeze(-1)


def ranks(available: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each frame's place among its row's available frames, by ``keys``. Ties keep their order."""
    order = np.where(available, keys, np.inf).argsort(1, kind="stable")
    places = np.empty(available.shape, int)
    np.put_along_axis(places, order, np.arange(available.shape[1])[None], 1)
    return places


def nearness(available: np.ndarray, x: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The :func:`ranks` by distance, in scaled inputs, from one of each row's ``frames``."""
    gaps = np.linalg.norm(x - x[np.arange(len(x)), frames, None], axis=-1)
    return ranks(available, gaps.round(5))


def choose(available: np.ndarray, counts: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
    """Pick ``counts`` of each row's available frames uniformly, or all where there are fewer."""
    return available & (ranks(available, rng.random(available.shape)) < np.reshape(counts, (-1, 1)))


def draw_split(
    observed: np.ndarray,
    rng: np.random.Generator,
    targets: tuple[int, int],
    frames: int | None = None,
    window_share: float = 0.0,
    repeat_share: float = 0.0,
    x: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Split each row's observed frames at random. Returns the context's and targets' masks.

    :param targets: the least and most targets. One frame is kept as context where there are two.
    :param frames: the most frames to take from a sequence.
    :param window_share: how often those come from a short stretch, not the whole sequence.
    :param repeat_share: how often a target stays in the context too, as it does in an edit.
    :param x: the scaled inputs, ``(batch, frame, input)``, by which a stretch is judged.
    """
    batch = len(observed)
    if frames is not None and observed.shape[1] > frames:
        if window_share:
            narrowed = rng.random((batch, 1)) < window_share
            x = np.indices(observed.shape)[1, ..., None] if x is None else x
            observed = np.where(narrowed, _window(observed, x, frames, rng), observed)
        observed = choose(observed, frames, rng)
    counts = rng.integers(targets[0], targets[1] + 1, batch)
    target = choose(observed, np.minimum(counts, np.maximum(observed.sum(1) - 1, 1)), rng)
    repeated = rng.random(observed.shape) < repeat_share
    return observed & (repeated | ~target), target


def _window(
    observed: np.ndarray, x: np.ndarray, least: int, rng: np.random.Generator
) -> np.ndarray:
    """Observed frames with neighbouring inputs, log-uniform in number from ``least`` to all."""
    total = observed.sum(1, keepdims=True)
    shortest = np.minimum(least, total)
    length = np.floor(shortest * (total / shortest) ** rng.random(total.shape))
    if x.shape[-1] > 1:
        return observed & (nearness(observed, x, choose(observed, 1, rng).argmax(1)) < length)
    start = np.floor(rng.random(total.shape) * (total - length + 1))
    position = ranks(observed, x[..., 0])
    return observed & (position >= start) & (position < start + length)

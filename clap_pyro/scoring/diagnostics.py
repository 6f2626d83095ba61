"""What can be measured of a model on any frames, with no true factors."""

import numpy as np
import torch
from torch import Tensor

from clap_pyro.analysis.concepts import angle_concepts, clap_of
from clap_pyro.data import Sequences
from clap_pyro.data.episodes import choose
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.runtime.windows import in_chunks
from clap_pyro.scores import sse
from clap_pyro.scoring.prediction_scores import PredictionScorer
from clap_pyro.vision.frames import as_float

MOST_SEQUENCES = 40
_ENCODED_FRAMES = 640
_SCORED_PIXELS = 240 * 64 * 64
_HELD_BYTES = 2**26
_LONGEST_GAP, _MOST_GAPS = 12, 6
_HARDLY_MOVES = 0.05
_RECOLOURED = 0.25
_CLEARLY = 0.1  # in cosine; true swaps of the practice worlds then raise a fault of under 0.01


class Subset(PredictionScorer):
    """A few evenly spaced sequences, and a few random ``frames`` of each, at the indices ``at``.

    Errors are squared and summed over a frame.
    """

    def __init__(self, model: TrainedModel, data: Sequences, seed: int) -> None:
        count = min(len(data), int(np.clip(_ENCODED_FRAMES // data.shape[1], 3, MOST_SEQUENCES)))
        super().__init__(model, data[np.linspace(0, len(data) - 1, count).round().astype(int)])
        if np.prod(self.data.shape) <= _HELD_BYTES:  # Some stores draw or decode each fetch.
            self.data.images = self.data.to_array()
        self.shape, self.rng = model.domain.shape, np.random.default_rng(seed)
        each = int(np.clip(_SCORED_PIXELS // (count * self.shape[0] * self.shape[1]), 4, 32))
        self.scored = choose(self.data.observed, each, self.rng)
        self.at = np.nonzero(self.scored)
        self.frames = as_float(self.feed.frames(*self.at))
        self.noise = _noise(self.frames, self.at[0])

    def gap_errors(self) -> dict[str, float]:
        """Hide runs of ``gap_length`` frames, and fill them in. Empty if there are too few."""
        observed = self.data.observed
        length = int(np.clip(observed.sum(1).max() // 5, 1, _LONGEST_GAP))
        target = np.zeros_like(observed)
        for row, seen in enumerate(map(np.flatnonzero, observed)):
            for part in np.array_split(seen, np.clip(len(seen) // (5 * length), 1, _MOST_GAPS)):
                run = min(length, max(len(part) - 2, 1), len(part) - 1)
                start = self.rng.integers(1, max(len(part) - run, 2))
                target[row, part[start : start + run]] = True
        if not target.any():
            return {}
        blend = "linear_blend" if self.can_blend else "nearest_frame"
        errors = self.errors(
            ["mean", "mean_image", "pixel_process", blend], observed & ~target, target
        )
        return {
            "gap_length": length,
            "gap": errors["mean"],
            "gap_mean_image": errors["mean_image"],
            "gap_blend": errors[blend],
            "gap_pixels": errors["pixel_process"],
        }

    def reconstruction_errors(self) -> dict[str, float]:
        return {
            "reconstruction": _error(self.redrawn(self.at), self.frames),
            "mean_image": _error(self.model.network.mean_image, self.frames),
        }

    def swap_errors(self, still: np.ndarray) -> dict[str, float]:
        """Give each sequence another's still concepts, and measure what can go wrong.

        ``swap_change`` is how far that changes the frames. The faults are ``swap_redraw``, of real
        frames drawn by their own laws; ``swap_cycle``, of a swapped frame's concepts when it is
        encoded again; ``swap_leak``, of looks that stay behind in the moving concepts; and
        ``swap_pose``, of a motion that changes with the look.
        """
        network, rows = clap_of(self.model), self.at[0]
        predicted = self.codes.clone()
        observed = self.data.observed
        for piece in self.feed.pieces(
            observed, self.scored, self.model.network, concepts=self.evidence
        ):
            predicted[piece.at] = piece.concepts(network)
        z, order = predicted[self.at], self.rng.permutation(len(self.data))
        donors = np.roll(order, 1)[order.argsort()]
        looks = z[np.searchsorted(rows, np.arange(len(self.data)))]
        is_still = torch.from_numpy(still).to(z.device).unsqueeze(-1)
        present = self.evidence.present
        shown = None if present is None else present.any(1)[rows] | is_still
        own, given = (
            network.in_view(looks[source].where(is_still, z), shown)
            for source in (rows, donors[rows])
        )
        redrawn, swapped = self.decode(own, rows), self.decode(given, donors[rows])
        cycle = 0.0
        # A frame that is read alone does not say which of several things is which.
        if not (self.feed.measures(network) and any(c.thing == 2 for c in network.descriptions)):
            back = self.feed.on_course(network, self.encode(swapped, donors[rows]), *self.at)
            cycle += _error(self.decode(back.where(is_still, given), donors[rows]), swapped)
            cycle += _error(self.decode(own.where(is_still, back), rows), redrawn)
        has_own = self.feed.backgrounds(network, rows[:1]) is not None
        bare = (self.decode(own), self.decode(given)) if has_own else (redrawn, swapped)
        return {
            "swap_change": _error(swapped, redrawn),
            "swap_redraw": max(_error(redrawn, self.frames) - self.noise, 0),
            "swap_cycle": cycle,
            "swap_leak": _error(
                self.decode(given + self._leaked_looks(still, donors)[rows], donors[rows]), swapped
            ),
            "swap_pose": _pose_error(*bare, rows),
        }

    def redrawn(self, at: tuple[np.ndarray, ...]) -> Tensor:
        found = self.evidence[at]
        return self.decode(clap_of(self.model).in_view(found.value, found.present), at[0])

    def decode(self, z: Tensor, rows: np.ndarray | None = None) -> Tensor:
        """:param rows: the sequences on whose backgrounds to draw."""
        network = clap_of(self.model)
        backgrounds = None if rows is None else self.feed.backgrounds(network, rows)
        return in_chunks(network.decode, z, self.shape, backgrounds).clamp(0, 1)

    def _leaked_looks(self, still: np.ndarray, donors: np.ndarray) -> Tensor:
        """The step to the donor along those mixtures of moving concepts that hardly move."""
        step, moving = torch.zeros_like(self.codes[:, 0]), ~still
        moving[list(angle_concepts(self.model))] = False
        if not moving.any():
            return step
        codes = self.codes[:, :, moving].flatten(2).double().cpu().numpy()
        means = np.nanmean(codes, 1)
        within, total = (
            part.T @ part
            for centre in (means[:, None], means.mean(0))
            for part in [np.nan_to_num(codes - centre)[self.data.observed]]
        )
        total += np.eye(len(total)) * (1e-9 * total.trace() + 1e-12)
        whiten = np.linalg.inv(np.linalg.cholesky(total))
        shares, directions = np.linalg.eigh(whiten @ within @ whiten.T)
        held = whiten.T @ directions[:, shares < _HARDLY_MOVES]
        shift = np.nan_to_num((means[donors] - means) @ held @ held.T @ total)
        step[:, moving] = torch.from_numpy(shift).to(step).view_as(step[:, moving])
        return step


def _error(drawn: Tensor, truth: Tensor) -> float:
    return sse(drawn, truth).mean().item()


def _pose_error(redrawn: Tensor, swapped: Tensor, rows: np.ndarray) -> float:
    """How far a swapped frame is from any other that is clearly nearer the receiver's pose."""
    background, total = redrawn[:: max(len(redrawn) // 32, 1)].median(0).values, 0.0
    counts = np.bincount(rows).tolist()
    for before, after in zip(redrawn.split(counts), swapped.split(counts), strict=True):
        if _is_recoloured(before, after):
            continue
        # Without its colour and its mean over the sequence, a frame shows only what moves.
        first, second = (
            torch.nn.functional.normalize(shape - shape.mean(0), dim=1)
            for frames in (before, after)
            for shape in [(frames - background).abs().amax(-1).flatten(1)]
        )
        likeness = first @ second.T
        best, frames = likeness.max(1)
        is_off = likeness.diagonal() < best - _CLEARLY
        total += (sse(after[frames], after) * is_off).sum().item()
    return total / len(rows)


def _is_recoloured(before: Tensor, after: Tensor) -> bool:
    """Whether a map of colours gives the same motion. A pattern has no background to show that."""
    old, new = ((frames - frames.mean(0)).flatten(0, -2).double() for frames in (before, after))
    missed = new - old @ torch.linalg.pinv(old.T @ old) @ (old.T @ new)
    return bool(missed.square().sum() < _RECOLOURED * new.square().sum())


def _noise(frames: Tensor, rows: np.ndarray) -> float:
    """The error that camera noise alone makes, from the finest detail of frames' differences."""
    pairs = np.flatnonzero(rows[1:] == rows[:-1])[:32]
    if not len(pairs):
        return 0.0
    detail = (frames[pairs + 1] - frames[pairs]).diff(dim=1).diff(dim=2).abs() / 8**0.5
    # Edges that move are few and large. Noise is everywhere, within six of its median sizes.
    return (
        detail[detail <= 6 * detail.median()].square().mean().nan_to_num().item()
        * frames[0].numel()
    )

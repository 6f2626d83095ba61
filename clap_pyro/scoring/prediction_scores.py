"""The scorer of predictions: hide frames, predict them, and sum the squared errors."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data import Sequences
from clap_pyro.data.episodes import Evidence
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.runtime.windows import chunks, in_chunks
from clap_pyro.scores import mean_image, nearest_frame, pixel_process, sse

Index = tuple[np.ndarray, np.ndarray]
"""Some frames, as their sequences and their places in them."""


class PredictionScorer:
    """A model and some sequences, which are encoded once for any number of splits.

    The predictors are the model's ``mean`` and ``sampled`` predictions, and four that need no
    model: ``mean_image``, ``nearest_frame``, ``linear_blend`` and ``pixel_process``.
    """

    def __init__(self, model: TrainedModel, data: Sequences) -> None:
        self.model, self.feed = model, model.feed(data)
        self.data = self.feed.data

    @cached_property
    def evidence(self) -> Evidence:
        return self.feed.evidence(self.model.network)

    @property
    def codes(self) -> Tensor:
        """``(sequence, frame, concept, dim)``: NaN where a frame is not observed."""
        return self.evidence.value

    def encode(self, frames: Tensor, rows: np.ndarray) -> Tensor:
        """Frames that were drawn for the sequences ``rows``, each alone."""
        network, backgrounds = self.model.network, self.feed.backgrounds(self.model.network, rows)
        if backgrounds and (encoder := network.measuring_encoder):
            return encoder(frames, backgrounds).value.unsqueeze(-1)
        return in_chunks(network.encode, frames, self.model.domain.shape)

    @property
    def can_blend(self) -> bool:
        """A frame has neighbours on either side only if there is one input."""
        return self.feed.inputs.shape[-1] == 1

    def errors(
        self,
        predictors: Sequence[str],
        context: np.ndarray,
        target: np.ndarray,
        *,
        truth: np.ndarray | None = None,
        on_prediction: Callable[[str, Index, Tensor], None] | None = None,
    ) -> dict[str, float]:
        """Each predictor's squared error a target frame, given two ``(sequence, frame)`` masks.

        :param truth: uint8 frames to compare with, in place of the data's own.
        :param on_prediction: is shown each predictor's frames, a few at a time.
        """
        totals = dict.fromkeys(predictors, 0.0)
        for name, at, frames in self._predictions(predictors, context, target):
            wanted = self.feed.frames(*at) if truth is None else torch.from_numpy(truth[at])
            totals[name] += sse(frames, wanted.to(frames.device)).double().sum().item()
            if on_prediction:
                on_prediction(name, at, frames)
        return {name: total / int(target.sum()) for name, total in totals.items()}

    def _predictions(
        self, predictors: Sequence[str], context: np.ndarray, target: np.ndarray
    ) -> Iterator[tuple[str, Index, Tensor]]:
        feed, network = self.feed, self.model.network
        # An encoder that reads whole sequences has to read them again, without the targets.
        evidence = (
            self.evidence if isinstance(network, HasLaws) and not feed.measures(network) else None
        )
        for piece in feed.pieces(context, target, network, concepts=evidence):
            if "mean" in predictors:
                yield "mean", piece.at, piece.frames(network)
            if "sampled" in predictors:
                yield "sampled", piece.at, piece.frames(network, sample=True)
            if "mean_image" in predictors:
                yield "mean_image", piece.at, piece.answer(mean_image(network.mean_image))
        if plain := [p for p in (nearest_frame, pixel_process) if p.__name__ in predictors]:
            # A law's own windows may be too wide to hold every target's nearest frame.
            for piece in feed.pieces(context, target):
                yield from ((rule.__name__, piece.at, piece.answer(rule)) for rule in plain)
        if "linear_blend" in predictors:
            for at, frames in _blends(feed, context, target):
                yield "linear_blend", at, frames


def _blends(feed: Feed, context: np.ndarray, target: np.ndarray) -> Iterator[tuple[Index, Tensor]]:
    """Interpolate the context frames on either side by the first input, a few at a time."""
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

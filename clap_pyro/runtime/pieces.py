"""Predicting, one window at a time. Every prediction, edit and score goes through a piece."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from clap_pyro.conditional import ConditionalModel, UseMeans
from clap_pyro.data.episodes import Backgrounds, Episode, gather
from clap_pyro.errors import InputError
from clap_pyro.files import MOST_BYTES
from clap_pyro.laws import Law
from clap_pyro.laws.law import as_measured, background_of, known_concepts
from clap_pyro.runtime.abilities import HasLaws, context_points
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.windows import Picked, in_chunks, windows
from clap_pyro.scores import Predictor
from clap_pyro.vision.frames import to_uint8


@dataclass(frozen=True)
class Piece:
    """The model's arguments for one window. Results have a row for each target, unpadded.

    :param at: the targets' sequences and frames, to index a result or the truth with.
    :param keeps_measures: a moving concept stays as its law's points have it, at their inputs.
    """

    at: tuple[np.ndarray, np.ndarray]
    episode: Episode
    laws: list[Law] | None = None
    keeps_measures: bool = False

    @torch.no_grad()
    def concepts(
        self, network: HasLaws, sample: bool = False, removed: Tensor | None = None
    ) -> Tensor:
        """The targets' mean concepts or, with ``sample``, a draw of the laws and the concepts."""
        laws = self.laws
        if sample and laws:
            laws = [replace(law, latent=None) for law in laws]
        # A subclass's own sample_concepts may not take it.
        more = () if removed is None or not removed.any() else (removed,)
        with UseMeans(lambda name: not sample):
            z, target = network.sample_concepts(self.episode, laws, *more), self.episode.target
        if laws and self.keeps_measures:
            kept = [
                own if concept.still else as_measured(law, own, target.x, concept.period)
                for law, own, concept in zip(laws, z.unbind(2), network.descriptions, strict=True)
            ]
            z = torch.stack(kept, 2)
        return target.pack(z, 2)

    @torch.no_grad()
    def frames(self, network: ConditionalModel, sample: bool = False) -> Tensor:
        """The mean prediction or, with ``sample``, a draw without pixel noise."""
        shape = network.mean_image.shape
        if isinstance(network, HasLaws):  # A law may take more targets than the decoder can.
            target, laws = self.episode.target, self.laws
            known = known_concepts(self.episode, laws).expand(-1, -1, network.concepts)
            shown = network.shown(known)
            z = network.in_view(
                self.concepts(network, sample, known & ~shown), shown[target.rows].mT
            )
            pictures = background_of(laws) if laws else self.episode.context.background
            return in_chunks(network.decode, z, shape, Backgrounds.of(pictures, target.rows)).clamp(
                0, 1
            )
        return self.answer(lambda episode: network.predict(episode, sample=sample))

    def answer(self, predict: Predictor) -> Tensor:
        return self.episode.target.pack(predict(self.episode), 3)


def law_pieces(network: HasLaws, laws: Sequence[Law], x: np.ndarray) -> Iterator[Piece]:
    """The windows in which ``laws`` reach the scaled inputs ``x``, ``(sequence, frame, input)``."""
    device, wanted = laws[0].x.device, np.ones(x.shape[:2], bool)
    places = [(law.x.cpu().numpy(), law.mask.cpu().numpy()) for law in laws]
    for points, target in windows(places, (x, wanted), context_points(network)):
        masks = np.zeros_like(target.mask), target.mask
        episode = Episode(*(gather(x[target.padded], mask, device) for mask in masks))
        yield Piece(target.packed, episode, list(map(_narrowed, laws, points)))


def canvas(shape: Sequence[int], samples: int | None) -> np.ndarray:
    """Black frames, ``(draw, *shape)``, with one draw for the mean prediction."""
    if samples is not None and samples < 1:
        raise InputError(f"--samples must be at least 1, not {samples}.")
    if (size := (samples or 1) * math.prod(shape)) > MOST_BYTES:
        raise InputError(
            f"{samples or 1} × {shape[0]} sequences of {shape[1]} frames would take "
            f"{size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30} GiB. Ask for fewer "
            "--samples or frames, or give fewer sequences at a time."
        )
    return np.zeros((samples or 1, *shape), np.uint8)


def paint(
    images: np.ndarray, network: ConditionalModel, pieces: Iterable[Piece], sample: bool, seed: int
) -> np.ndarray:
    """Draw the pieces' targets on a :func:`canvas`, whose first axis stays only for samples."""
    with private_randomness(network.mean_image.device, seed):
        for piece in pieces:
            for draw in images:
                draw[piece.at] = to_uint8(piece.frames(network, sample))
    return images if sample else images[0]


def _narrowed(law: Law, points: Picked) -> Law:
    rows, frames = (torch.from_numpy(index).to(law.x.device) for index in points.padded)
    return replace(
        law,
        x=law.x[rows, frames],
        z=law.z[rows, frames],
        mask=law.mask[rows, frames],
        latent=None if law.latent is None else law.latent[rows[:, 0]],
        deviation=None if law.deviation is None else law.deviation[rows, frames],
        background=None if law.background is None else law.background[rows[:, 0]],
    )

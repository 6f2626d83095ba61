"""Turning sequences into episodes on a device."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data import Sequences
from clap_pyro.data.episodes import Backgrounds, Episode, Evidence, gather
from clap_pyro.errors import warn
from clap_pyro.laws.course import Course
from clap_pyro.laws.points import Points, excess
from clap_pyro.runtime.abilities import HasLaws, context_points
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.measures import Measures
from clap_pyro.runtime.pieces import Piece
from clap_pyro.runtime.windows import chunks, in_chunks, windows
from clap_pyro.scores import Predictor, sse


class Feed:
    """Sequences at a model's size, with their inputs."""

    def __init__(self, data: Sequences, domain: Domain, device: torch.device) -> None:
        self.data, self.domain, self.device = data, domain, device
        self.inputs = domain.inputs_for(data)
        self._resident: Tensor | None = None
        self._measures: Measures | None = None

    def measures(self, network: object) -> Measures | None:
        """Those of all observed frames, if the network's encoder reads whole sequences."""
        encoder = getattr(network, "measuring_encoder", None)
        if encoder and not (self._measures and self._measures.encoder is encoder):
            self._measures = Measures(encoder, self.data, self.data.observed)
        return encoder and self._measures

    def backgrounds(self, network: object, rows: np.ndarray) -> Backgrounds | None:
        """For frames of the sequences ``rows``, if each sequence has its own."""
        different, places = np.unique(rows, return_inverse=True)
        measures = self.measures(network)
        return Backgrounds.of(measures.backgrounds(different), places) if measures else None

    def keep_on_device(self) -> None:
        """Copy the frames to a CUDA device, if they leave it half free."""
        if self.device.type != "cuda":
            return
        if np.prod(self.data.shape) < torch.cuda.mem_get_info(self.device)[0] / 2:
            resident = torch.zeros(self.data.shape, dtype=torch.uint8, device=self.device)
            for rows, frames, images in self.observed_frames():
                resident[rows, frames] = images
            self._resident = resident

    def frames(self, rows: np.ndarray, frames: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[torch.from_numpy(rows), torch.from_numpy(frames)]
        return torch.from_numpy(self.data.frames(rows, frames)).to(self.device, non_blocking=True)

    def episode(
        self,
        rows: np.ndarray,
        context: np.ndarray,
        target: np.ndarray,
        *,
        with_answers: bool = False,
        shift: np.ndarray | float = 0.0,
        concepts: Callable[[np.ndarray, np.ndarray], Evidence] | None = None,
        measures: Measures | None = None,
        context_images: bool = False,
    ) -> Episode:
        """Split sequences ``rows`` by two ``(batch, frame)`` masks.

        :param with_answers: include the targets' frames, as the guide needs.
        :param shift: added to the inputs.
        :param concepts: gives encoded frames, which then replace the images.
        :param measures: gives measured frames, which then replace the context's images.
        :param context_images: keep those too, for a model that draws them.
        """
        x = self.domain.scaling.features(self.inputs[rows] + shift)

        def of_batch(fetch: Callable) -> Callable:
            return lambda batch_rows, frames: fetch(rows[batch_rows], frames)

        whole = {"concepts": of_batch(concepts)} if concepts else {"images": of_batch(self.frames)}
        measured = {"measures": of_batch(measures)} if measures and not concepts else {}
        given = gather(
            x, context, self.device, **(whole | measured if context_images else measured or whole)
        )
        return Episode(
            replace(given, background=measures.backgrounds(rows))
            if measures and measured
            else given,
            gather(x, target, self.device, **(whole | measured if with_answers else {})),
        )

    def pieces(
        self,
        context: np.ndarray,
        target: np.ndarray,
        network: ConditionalModel | None = None,
        *,
        inputs: np.ndarray | None = None,
        concepts: Evidence | None = None,
        images: bool = True,
    ) -> Iterator[Piece]:
        """Cut two ``(sequence, frame)`` masks into windows, encoded for ``network``.

        :param inputs: the targets' own, where they are not frames of these sequences.
        :param concepts: what :meth:`evidence` gave, if it is at hand.
        :param images: false where only concepts are wanted, which allows larger batches.
        """
        x = self.domain.scaling.features(self.inputs)
        x_target = x if inputs is None else self.domain.scaling.features(inputs)
        most, shape = context_points(network), self.domain.shape if images else ()
        measures = self.measures(network)
        if measures and concepts is None and inputs is None:
            # A target must tell nothing, not even of the background.
            shown = self.data.observed & (context | ~target)
            is_all = np.array_equal(shown, self.data.observed)
            measures = measures if is_all else Measures(measures.encoder, self.data, shown)
        if network and isinstance(network, HasLaws) and concepts is None:
            # Windows overlap, so their frames are encoded once, beforehand.
            needed = np.zeros_like(context)
            for (seen,), _ in windows([(x, context)], (x_target, target), most):
                needed[seen.packed] = True
            concepts = self.evidence(network, needed, measures)
        for (seen,), wanted in windows([(x, context)], (x_target, target), most, shape):
            given = gather(x[seen.padded], seen.mask, self.device)
            if images:
                given = replace(given, y=self.frames(*seen.packed))
            if concepts is not None and isinstance(network, HasLaws):
                given = given.with_evidence(concepts[seen.packed])
            if measures and images:
                given = replace(given, background=measures.backgrounds(seen.rows))
            episode = Episode(given, gather(x_target[wanted.padded], wanted.mask, self.device))
            yield Piece(wanted.packed, network.encoded(episode) if network else episode)

    def observed_frames(
        self, chosen: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Tensor]]:
        """Every observed frame, or the ``chosen`` ones, with its two indices, a few at a time."""
        rows, frames = np.nonzero(self.data.observed if chosen is None else chosen)
        for part in chunks(len(rows), shape=self.domain.shape):
            yield rows[part], frames[part], self.frames(rows[part], frames[part])

    @torch.no_grad()
    def evidence(
        self,
        network: ConditionalModel | HasLaws,
        chosen: np.ndarray | None = None,
        measures: Measures | None = None,
    ) -> Evidence:
        """``(sequence, frame, concept, dim)``: NaN except at the observed or ``chosen`` frames."""
        chosen = self.data.observed if chosen is None else chosen
        if measures := measures or self.measures(network):
            found = self._mapped(partial(_from_measures, measures), chosen)
        else:
            found = self._mapped(lambda *at: network.evidence(self.frames(*at)), chosen)
        at = np.nonzero(chosen)
        found.value[at] = self.on_course(network, found.value[at], *at)
        if found.present is not None:
            empty = chosen.any(1) & ~found.present.flatten(1).any(1).cpu().numpy()
            if empty.any():
                warn(
                    "In some sequences, no frame that was read shows anything that the model "
                    "knows, so their laws are the priors alone. Check that the data are of the "
                    "trained kind, or train on them."
                )
        return found

    def points(self, network: Any, chosen: np.ndarray, most: int) -> Points:
        """The concepts of the first sequences' ``chosen`` frames, at most so many of each."""
        missing = [(0, len(self.data) - len(chosen)), (0, 0)]
        chosen = np.pad(chosen & (chosen.cumsum(1) <= most), missing)
        at = np.ix_(np.flatnonzero(chosen.any(1)), np.flatnonzero(chosen.any(0)))
        was_training = network.training
        found = self.evidence(network.eval(), chosen)[at]
        network.train(was_training)
        z, extra = found.where_present(), excess(found.deviation, network.sigma_z)
        x = torch.from_numpy(self.domain.scaling.features(self.inputs[at])).to(z).nan_to_num(0)
        x = x.unsqueeze(2).expand(*z.shape[:3], -1)
        return Points(x, z.nan_to_num(0), z.isfinite().all(-1), extra)

    def encode(
        self, network: ConditionalModel | HasLaws, chosen: np.ndarray | None = None
    ) -> Tensor:
        """The values of :meth:`evidence`. An absent one keeps its guess, so that it decodes."""
        return self.evidence(network, chosen).value

    @torch.no_grad()
    def encode_at(self, network: HasLaws, rows: np.ndarray, frames: np.ndarray) -> Tensor:
        """``(frame, concept, dim)``, for a few frames."""
        if measures := self.measures(network):
            concepts = _from_measures(measures, rows, frames).value
        else:
            concepts = in_chunks(network.encode, self.frames(rows, frames), self.domain.shape)
        return self.on_course(network, concepts, rows, frames)

    def on_course(
        self, network: object, concepts: Tensor, rows: np.ndarray, frames: np.ndarray
    ) -> Tensor:
        """The encoder never learns the concepts that the input sets, so their law gives them."""
        for group in network.law_groups() if isinstance(network, HasLaws) else []:
            if isinstance(group.function, Course):
                x = torch.from_numpy(self.domain.scaling.features(self.inputs[rows, frames]))
                concepts[:, group.columns] = group.function.at(x.to(concepts))
        return concepts

    def _mapped(
        self, work: Callable[[np.ndarray, np.ndarray], Evidence], chosen: np.ndarray
    ) -> Evidence:
        def blank(like: Tensor) -> Tensor:
            shape = (*self.data.shape[:2], *like.shape[1:])
            return like.new_full(shape, torch.nan if like.is_floating_point() else False)

        rows, frames = np.nonzero(chosen)
        results = None if len(rows) else work(*np.argwhere(self.data.observed)[:1].T).map(blank)
        for part in chunks(len(rows), shape=self.domain.shape):
            found = work(rows[part], frames[part])
            results = results or found.map(blank)
            for name, values in vars(found).items():
                if values is not None:
                    getattr(results, name)[rows[part], frames[part]] = values
        assert results
        return results

    def error(
        self,
        predictor: ConditionalModel | Predictor,
        context: np.ndarray,
        target: np.ndarray,
        *,
        quickly: bool = False,
    ) -> float:
        """The squared error a target frame, of a model's mean prediction or of a plain rule.

        :param quickly: an encoder that reads whole sequences sees the targets too, which flatters.
        """
        if isinstance(predictor, ConditionalModel):
            concepts = self.evidence(predictor) if quickly and self.measures(predictor) else None
            pieces = self.pieces(context, target, predictor, concepts=concepts)
            answers = ((p.at, p.frames(predictor)) for p in pieces)
        else:
            answers = ((p.at, p.answer(predictor)) for p in self.pieces(context, target))
        total = sum(sse(frames, self.frames(*at)).double().sum().item() for at, frames in answers)
        return total / int(target.sum())


def _from_measures(measures: Measures, rows: np.ndarray, frames: np.ndarray) -> Evidence:
    return measures.encoder.encode(measures(rows, frames)).map(lambda part: part.unsqueeze(-1))

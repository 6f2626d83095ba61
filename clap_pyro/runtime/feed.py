"""Turning sequences into episodes on a device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data import Sequences
from clap_pyro.data.episodes import Episode, Fetch, gather
from clap_pyro.runtime.domain import Domain
from clap_pyro.scores import Predictor, sse

_PIXELS_A_CHUNK = 2**22
MOST_POINTS = 128
"""The most context frames, and the most targets, that a law is given at once."""


class Feed:
    """Sequences at a model's size, with their inputs."""

    def __init__(self, data: Sequences, domain: Domain, device: torch.device) -> None:
        self.data, self.domain, self.device = data, domain, device
        self.inputs = domain.inputs_for(data)
        self._resident: Tensor | None = None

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
        concepts: Fetch | None = None,
    ) -> Episode:
        """Split sequences ``rows`` by two ``(batch, frame)`` masks.

        :param with_answers: include the targets' frames, as the guide needs.
        :param shift: added to the inputs.
        :param concepts: gives encoded frames, which then replace the images.
        """
        x = self.domain.scaling.features(self.inputs[rows] + shift)

        def fetch(batch_rows: np.ndarray, frames: np.ndarray) -> Tensor:
            return (concepts or self.frames)(rows[batch_rows], frames)

        source = {"concepts" if concepts else "images": fetch}
        return Episode(
            gather(x, context, self.device, **source),
            gather(x, target, self.device, **(source if with_answers else {})),
        )

    def windows(
        self, context: np.ndarray, target: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Cut ``(sequence, frame)`` masks into jobs of rows, context and targets that fit memory.

        A very long sequence goes a few targets at a time, each with the context nearest to them.
        """
        counts = np.stack([context.sum(1), target.sum(1)])
        is_long = counts.max(0) > MOST_POINTS
        short = np.flatnonzero(~is_long & (counts[1] > 0))
        if short.size:
            pixels = counts[:, short].sum(0).max() * max(np.prod(self.domain.shape), 4096)
            size = max(_PIXELS_A_CHUNK // pixels, 1)
            for rows in np.split(short, range(size, len(short), size)):
                yield rows, context[rows], target[rows]
        for row in np.flatnonzero(is_long & (counts[1] > 0)):
            x = self.domain.scaling.features(self.inputs[row])
            seen, wanted = np.flatnonzero(context[row]), np.flatnonzero(target[row])
            for part in np.split(wanted, range(16, len(wanted), 16)):
                gaps = np.linalg.norm(x[seen, None] - x[part], axis=-1)
                nearest = seen[gaps.argsort(0).argsort(0).min(1).argsort()[:MOST_POINTS]]
                frames = np.arange(len(x))[None]
                yield np.array([row]), np.isin(frames, nearest), np.isin(frames, part)

    def observed_frames(self) -> Iterator[tuple[np.ndarray, np.ndarray, Tensor]]:
        """Every observed frame with its two indices, a few at a time."""
        rows, frames = np.nonzero(self.data.observed)
        size = max(_PIXELS_A_CHUNK // int(np.prod(self.domain.shape)), 1)
        for start in range(0, len(rows), size):
            part = rows[start : start + size], frames[start : start + size]
            yield *part, self.frames(*part)

    def errors(self, predict: Predictor, context: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Each sequence's squared error over its targets, for ``(sequence, frame)`` masks."""
        totals = np.zeros(len(target))
        for rows, seen, wanted in self.windows(context, target):
            episode = self.episode(rows, seen, wanted)
            batch_rows, frames = np.nonzero(wanted)
            truth = self.frames(rows[batch_rows], frames)
            errors = sse(episode.target.pack(predict(episode), 3), truth)
            np.add.at(totals, rows[batch_rows], errors.cpu().numpy())
        return totals

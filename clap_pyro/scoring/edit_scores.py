"""The scorer of edits: swap laws between sequences, and compare with the scene truly rendered."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from clap_pyro.analysis.concepts import clap_of
from clap_pyro.analysis.editing import parse_laws, redraw, swap_laws
from clap_pyro.data import GeneratorInfo, Sequences
from clap_pyro.data.episodes import Backgrounds
from clap_pyro.laws import Law
from clap_pyro.laws.law import background_of
from clap_pyro.runtime.build import build
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.measures import calibrate
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.runtime.windows import in_chunks
from clap_pyro.scores import sse
from clap_pyro.vision.frames import to_uint8

_CALIBRATION_SEQUENCES = 64


def rendered(model: TrainedModel, generator: GeneratorInfo, factors: np.ndarray) -> np.ndarray:
    """The true frames of these factors, at the model's size."""
    return model.prepare(Sequences(generator.render(factors))).to_array()


class EditScorer:
    """Gives each sequence some concepts' laws from the next one. No frame may be missing.

    :param unedited: the frames that stand for making no edit.
    """

    def __init__(self, model: TrainedModel, data: Sequences, unedited: np.ndarray) -> None:
        self.model, self.data, self.unedited = model, data, unedited
        self.donors = np.roll(np.arange(len(data)), -1)
        self.inputs = model.domain.inputs_for(data)
        self.hidden = list(range(1, data.shape[1], 2))
        self.laws = parse_laws(model, data)

    def swapped(self, factors: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """The factors after a perfect edit, which takes those called ``names`` from the donor."""
        return np.where(np.isin(self.data.factor_names, names), factors[self.donors], factors)

    def errors(self, concepts: Sequence[int], truth: np.ndarray) -> dict[str, float]:
        """The squared error a frame of the ``model`` and of ``no_edit``, with every frame shown."""
        edited = self._edited(self.model, self.laws, concepts, self.inputs)
        return _errors({"model": edited, "no_edit": self.unedited}, truth)

    def hidden_errors(self, concepts: Sequence[int], truth: np.ndarray) -> dict[str, float]:
        """The same on every second frame, hidden, beside the model ``untrained`` and ``no_law``."""
        inputs = self.inputs[:, self.hidden]
        frames = {
            name: self._edited(*parsed, concepts, inputs) for name, parsed in self._parsed.items()
        }
        frames |= {"no_law": self._copied(concepts), "no_edit": self.unedited[:, self.hidden]}
        return _errors(frames, truth[:, self.hidden])

    @cached_property
    def _parsed(self) -> dict[str, tuple[TrainedModel, list[Law]]]:
        models = {"model": self.model, "untrained": _untrained(self.model, self.data)}
        return {name: (m, parse_laws(m, self.data, self.hidden)) for name, m in models.items()}

    def _edited(
        self, model: TrainedModel, laws: list[Law], concepts: Sequence[int], inputs: np.ndarray
    ) -> np.ndarray:
        given = [law[self.donors.tolist()] for law in laws]
        return redraw(model, swap_laws(laws, given, concepts), inputs)

    @torch.no_grad()
    def _copied(self, concepts: Sequence[int]) -> np.ndarray:
        """No law at all: a hidden frame copies the concepts of the nearest one that is shown."""
        codes = torch.stack([law.z for law in self.laws], 2)[:, ::2]
        gaps = np.linalg.norm(self.inputs[:, 1::2, None] - self.inputs[:, None, ::2], axis=-1)
        copied = codes[np.arange(len(codes))[:, None], gaps.round(9).argmin(-1)]
        copied[:, :, list(concepts)] = copied[self.donors][:, :, list(concepts)]
        network, rows = clap_of(self.model), np.arange(len(codes)).repeat(copied.shape[1])
        given = swap_laws(self.laws, [law[self.donors.tolist()] for law in self.laws], concepts)
        backgrounds = Backgrounds.of(background_of(given), rows)
        frames = in_chunks(
            network.decode, copied.flatten(0, 1), self.model.domain.shape, backgrounds
        )
        return to_uint8(frames.unflatten(0, copied.shape[:2]))


def _errors(edits: dict[str, np.ndarray], truth: np.ndarray) -> dict[str, float]:
    def error(frames: np.ndarray) -> float:
        # A sequence at a time, because floats take four times the memory.
        pairs = zip(torch.from_numpy(frames), torch.from_numpy(truth), strict=True)
        return float(np.mean([sse(*pair).mean().item() for pair in pairs]))

    return {name: error(frames) for name, frames in edits.items()}


def _untrained(model: TrainedModel, data: Sequences) -> TrainedModel:
    """The same networks as they stand before the first step: fresh, and calibrated on frames."""
    domain, families = model.domain, [type(g.function) for g in clap_of(model).law_groups()]
    with private_randomness(model.device, model.config.training.seed):
        network = build(model.config.model, domain.shape, domain.scaling, families)
        frames = torch.from_numpy(data[:_CALIBRATION_SEQUENCES].to_array()).flatten(0, 1)
        calibrate(network.to(model.device), frames.to(model.device), data)
    return replace(model, network=network.eval())

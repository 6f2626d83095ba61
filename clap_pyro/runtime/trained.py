"""A trained model: its network, with what it knows of its data."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data import ReadOptions, Sequences, load_data
from clap_pyro.data.episodes import Episode
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike
from clap_pyro.registry import Allowed, joined
from clap_pyro.runtime.abilities import too_sure
from clap_pyro.runtime.build import build
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.devices import choose_device, private_randomness
from clap_pyro.runtime.domain import Domain, within_length
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.measures import Measures
from clap_pyro.runtime.pieces import canvas, paint
from clap_pyro.runtime.summary import summary

Data = Sequences | np.ndarray | PathLike
"""Sequences, an array of frames, a built-in name or a path."""

BUNDLED = Path(__file__).parents[1] / "bundled"


@dataclass(frozen=True)
class TrainedModel:
    """What :func:`train` and :func:`load` return.

    :param network: the Pyro ``model`` and ``guide``, in evaluation mode.
    """

    network: ConditionalModel = field(repr=False)
    config: Config = field(repr=False)
    domain: Domain = field(repr=False)
    path: Path

    @property
    def device(self) -> torch.device:
        return self.network.mean_image.device

    def _repr_html_(self) -> str:
        return summary(str(self.path), self.network, self.config, self.domain)

    def history(self) -> list[dict[str, float]]:
        """The rows of the training log."""
        return RunFolder(self.path).log()

    def prepare(
        self, data: Data, hide: Iterable[int] = (), *, read_options: ReadOptions | None = None
    ) -> Sequences:
        """Read ``data`` at the model's size and channels, with frames ``hide`` unobserved.

        A built-in name gives its test split, and so does a file that training divided.
        Data of the same form as the training data are read with the same flags.
        """
        height, width, channels = self.domain.shape
        options = self.domain.options_for(data, read_options)
        sequences = load_data(data, "test", options, size=(height, width))
        if not isinstance(data, Sequences):
            self.domain.warn_of_unit(sequences)
        return sequences.hide(hide).resized((height, width), channels)

    def episode(
        self, data: Data, hide: Iterable[int] = (), *, with_answers: bool = False
    ) -> Episode:
        """The argument of ``network.model``, with the missing and hidden frames as targets.

        :param with_answers: for the guide. The targets are the hidden frames, with their images.
        """
        whole = self.prepare(data)
        context = whole.hide(hide).observed
        target = (whole.observed if with_answers else within_length(whole)) & ~context
        encoder, measures = getattr(self.network, "measuring_encoder", None), None
        if encoder and encoder.size and encoder.size != whole.shape[2:4]:  # It needs finer frames.
            measures = Measures(encoder, whole, context | (target & with_answers))
        how: dict[str, Any] = {"with_answers": with_answers, "measures": measures}
        return self.feed(whole).episode(
            np.arange(len(whole)), context, target, **how, context_images=True
        )

    @torch.no_grad()
    def predict(
        self,
        data: Data,
        hide: Iterable[int] = (),
        *,
        samples: int | None = None,
        seed: int = 0,
        at: ArrayLike | None = None,
    ) -> np.ndarray:
        """Fill in the frames that are not observed: uint8 ``(S, N, H, W, C)``.

        :param samples: make this many draws, on a new first axis, in place of the mean.
        :param at: draw frames at these T inputs instead, between the observed frames or beyond
            them: ``(T,)``, ``(T, X)`` or ``(S, T, X)``, in the user's unit.
        """
        feed = self.feed(data, hide)
        data = feed.data
        inputs = feed.inputs if at is None else self.domain.inputs_at(at, data)
        images = canvas((*inputs.shape[:2], *self.domain.shape), samples)
        if at is None:
            images[:], wanted = data.to_array(), within_length(data) & ~data.observed
        else:
            wanted = np.ones(inputs.shape[:2], bool)
        self.domain.warn_outside(inputs[wanted], too_sure(self.network))
        pieces = feed.pieces(data.observed, wanted, self.network, inputs=inputs)
        return paint(images, self.network, pieces, samples is not None, seed)

    def encode(self, data: Data) -> np.ndarray:
        """The concepts' posterior means, ``(S, N, A, D)``; NaN where unobserved or absent."""
        return self.feed(data).evidence(self.network).where_present().cpu().numpy()

    def feed(self, data: Data, hide: Iterable[int] = ()) -> Feed:
        """``data``, ready to be cut into episodes on the model's device."""
        return Feed(self.prepare(data, hide), self.domain, self.device)


def load(
    model: PathLike,
    *,
    allow: Allowed = (),
    laws: Allowed = (),
    device: str | torch.device = "cpu",
    latest: bool = False,
) -> TrainedModel:
    """Load a run folder's best checkpoint, or a bundled model by name.

    :param allow: the outside parts that the run may use: ``package.module:Class``, classes or
        instances. True allows whichever the run names. Without it, no outside code is imported.
    :param laws: another name for ``allow``.
    :param latest: take the latest checkpoint in place of the best.
    """
    folder = RunFolder(find_model(model))
    config, domain = read_description(folder)
    checkpoint = folder.checkpoint(latest)
    place = choose_device(device)
    with private_randomness(place, 0):
        network = build(config.model, domain.shape, domain.scaling, joined(allow, laws))
    checkpoint.restore(network)
    return TrainedModel(network.to(place).eval(), config, domain, folder.path)


def read_description(folder: RunFolder) -> tuple[Config, Domain]:
    description = folder.description()
    try:
        return Config(**description["config"]), Domain(**description["domain"])
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(
            f"{folder.description_file} is damaged, or describes no model of sequences: "
            f"{' '.join(str(error).split())[:200]}. Restore it from a copy."
        ) from error


def find_model(model: PathLike) -> Path:
    bundled = {file.parent.name: file.parent for file in sorted(BUNDLED.glob("*/run.json"))}
    if str(model) in bundled and not os.path.exists(Path(model, "run.json")):
        return bundled[str(model)]
    try:
        os.stat(model)
    except OSError as error:
        raise InputError(
            f"There is no model {model}: {error.strerror}. Name a run folder, or one of "
            f"{', '.join(bundled)}."
        ) from error
    return Path(model)

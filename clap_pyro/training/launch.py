"""The way in to training: from data and a few settings to a run folder."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data import ReadOptions
from clap_pyro.errors import ClapWarning, InputError
from clap_pyro.files import PathLike
from clap_pyro.nets import Autoencoder
from clap_pyro.registry import LAWS
from clap_pyro.registry import Part as LawName
from clap_pyro.runtime import devices
from clap_pyro.runtime.build import build
from clap_pyro.runtime.config import Config, TrainingConfig, read_toml
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import record_kinds
from clap_pyro.runtime.trained import Data, TrainedModel, read_description, with_mpi3d_split
from clap_pyro.training.loop import fit
from clap_pyro.training.memory import reused_memory
from clap_pyro.training.monitor import check_tensorboard
from clap_pyro.training.presets import preset_for
from clap_pyro.training.request import Request
from clap_pyro.training.sequence_task import SequenceTask
from clap_pyro.training.sources import default_folder, own_preset, training_data
from clap_pyro.training.validation import Validator, hold_out

logger = logging.getLogger(__name__)

_CALIBRATION_FRAMES = 1024


def train(
    data: Data,
    out: PathLike | None = None,
    *,
    preset: str | None = None,
    config: Config | Mapping[str, Any] | PathLike | None = None,
    law: LawName | Sequence[LawName] | None = None,
    model: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    hide: Iterable[int] | None = None,
    period: float | Sequence[float] | None = None,
    seed: int | None = None,
    validation: Data | None = None,
    read_options: ReadOptions | None = None,
    device: str | torch.device = "auto",
    resume: bool = False,
    tensorboard: bool | None = None,
    bfloat16: bool | None = None,
    compile: bool | None = None,
    progress_bar: bool = True,
) -> TrainedModel:
    """Train a model into the folder ``out``, and return its best checkpoint.

    :param data: a built-in name, a path, an array or :class:`~clap_pyro.Sequences`.
    :param out: by default, a new folder under ``runs``, named after the data.
    :param preset: by default the built-in name, or one that suits the data's shape.
    :param config: changes to the preset: a TOML file, nested dicts or a whole :class:`Config`.
    :param law: a family's name or class for all concepts, or a list with one for each.
    :param model: ``"clap"``, or a baseline: ``"np"`` or ``"gqn"``.
    :param steps: the budget, counted from the run's start. Or give ``minutes``.
    :param hide: frame indices to keep out of training and validation.
    :param period: for each input, its period, or 0 if it does not repeat.
    :param validation: by default, a built-in's own split, or a part of ``data``.
    :param resume: continue the run in ``out``, if there is one.
    """
    laws = [law] if isinstance(law, str | type) else list(law or ())
    settings: dict[str, dict[str, Any]] = {
        "model": {"kind": model, "period": period, "law": ",".join(map(LAWS.name, laws)) or None},
        "episodes": {"hide": None if hide is None else sorted(set(hide))},
        "training": {"steps": steps, "minutes": minutes, "seed": seed}
        | {"tensorboard": tensorboard, "bfloat16": bfloat16, "compile": compile},
    }
    given = {k: {key: v for key, v in s.items() if v is not None} for k, s in settings.items()}
    classes: list[LawName] = [law for law in laws if isinstance(law, type)]
    request = Request([_config_layer(config), ("The arguments", given)], classes)
    place = devices.choose_device(device)
    # Before anything is read or written, so that a mistake here costs nothing.
    name = preset or own_preset(data)
    chosen = request.fresh(name or "few-sequences")
    if chosen.training.tensorboard:
        check_tensorboard()

    with devices.process_group(place), ExitStack() as stack:
        folder = RunFolder(out or devices.on_leader(lambda: default_folder(data, resume)))
        devices.on_leader(lambda: stack.enter_context(folder.claimed(resume)))
        saved = devices.on_leader(lambda: _saved_run(folder, preset))
        if saved:
            chosen, name = request.resumed(saved[0]), saved[2]
        split = saved[1].mpi3d_split if saved else "paper"
        options = with_mpi3d_split(data, read_options, split)
        sequences, held = training_data(data, validation, chosen, options)
        if name is None:
            name = preset_for(sequences)
            chosen = request.fresh(name)
            logger.info("Using the preset %s.", name)
        domain = Domain.of(sequences, chosen, options.mpi3d_split)
        if saved and saved[1].fingerprint != domain.fingerprint:
            raise InputError(
                f"--resume: {folder.path} was trained on other data. Give the same DATA and "
                "reading flags as before, or choose another --out."
            )
        domain = saved[1] if saved else domain
        if domain.from_start:
            logger.info("The sequences' inputs barely overlap, so each counts from its own start.")
        holdout = hold_out(sequences, held, chosen.episodes)
        feed = Feed(holdout.train, domain, place)
        feed.keep_on_device()
        network = new_network(chosen, feed, holdout.usable, request.allowed_laws())
        validator = Validator(Feed(holdout.data, domain, place), holdout)
        task = SequenceTask(network, chosen, feed, holdout.usable, validator)
        description = {"preset": name, "config": chosen.model_dump(), "domain": domain.model_dump()}
        devices.on_leader(lambda: folder.describe(description))

        if chosen.model.networks == "paper" or chosen.model.kind == "gqn":
            stack.enter_context(reused_memory())
        param_name, network.param_name = network.param_name, None
        fit(task, folder, progress_bar=progress_bar)
        network.param_name = param_name
        best = devices.on_leader(folder.checkpoint)
    best.restore(network)
    if devices.rank() == 0:
        _judge(best.note)
    for module in network.modules():
        if isinstance(module, Autoencoder):
            module.autocast = False
    if devices.rank() == 0:
        record_kinds(folder.path, network.eval(), feed, holdout.usable)
    return TrainedModel(network.eval(), chosen, domain, folder.path)


def new_network(
    config: Config, feed: Feed, usable: np.ndarray, allowed: Sequence[LawName] = ()
) -> ConditionalModel:
    """Seeded weights, calibrated on the training frames, and ready on the feed's device."""
    domain = feed.domain
    with devices.private_randomness(feed.device, config.training.seed):
        network = build(config.model, domain.shape, domain.scaling, allowed)
    rng = np.random.default_rng(0)
    count = min(_CALIBRATION_FRAMES, 2**24 // int(np.prod(domain.shape)))
    rows = rng.integers(len(usable), size=count)
    frames = (rng.random(usable[rows].shape) + usable[rows]).argmax(1)
    network.to(feed.device).calibrate(feed.frames(rows, frames))
    _accelerate(network, config.training)
    return network


def _accelerate(network: ConditionalModel, settings: TrainingConfig) -> None:
    for module in network.modules():
        if isinstance(module, Autoencoder):
            module.autocast = settings.bfloat16
            if settings.compile:
                module.encoder.compile(dynamic=True)
                module.decoder.compile(dynamic=True)


def _config_layer(config: Config | Mapping[str, Any] | PathLike | None) -> tuple[str, Mapping]:
    if isinstance(config, Config):
        return "config", config.model_dump()
    if config is None or isinstance(config, Mapping):
        return "config", config or {}
    return str(config), read_toml(config)


def _saved_run(folder: RunFolder, preset: str | None) -> tuple[Config, Domain, str] | None:
    if not folder.has_checkpoint():
        return None
    config, domain = read_description(folder)
    saved_preset = str(folder.description().get("preset"))
    if preset not in (None, saved_preset):
        raise InputError(
            f"--resume: the run has --preset {saved_preset}, not {preset}. Drop the flag, or "
            "choose another --out."
        )
    if not folder.latest.exists():
        logger.info("There is no latest checkpoint, so training starts over; the best is kept.")
    return config, domain, saved_preset


def _judge(best: Mapping[str, float]) -> None:
    if "validation" not in best:
        return
    score, baseline = best["validation"], best["nearest_frame"]
    logger.info("Best validation error: %.4g a frame; the nearest frame has %.4g.", score, baseline)
    if score >= baseline:
        warnings.warn(
            f"The model does not beat the nearest-frame baseline ({score:.4g} against "
            f"{baseline:.4g} a frame). Train for longer, or try more concepts or another law.",
            ClapWarning,
            stacklevel=3,
        )

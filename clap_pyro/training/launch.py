"""The way in to training: from data and a few settings to a run folder."""

import logging
import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import torch

from clap_pyro.data import ReadOptions, Sequences
from clap_pyro.errors import ClapWarning, InputError
from clap_pyro.files import PathLike
from clap_pyro.nets import Autoencoder
from clap_pyro.registry import Allowed, Part, joined
from clap_pyro.runtime import devices
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import NOTES_FILE, Notes, record_kinds
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.training.assembly import new_task
from clap_pyro.training.corpus import Corpus, read_corpus
from clap_pyro.training.loop import fit, save_untrained
from clap_pyro.training.memory import reused_memory
from clap_pyro.training.monitor import check_tensorboard
from clap_pyro.training.request import Request
from clap_pyro.training.search import searched
from clap_pyro.training.sequence_task import SequenceTask
from clap_pyro.training.start import Start, choose_start

logger = logging.getLogger(__name__)


def train(
    data: Data,
    out: PathLike | None = None,
    *,
    preset: str | None = None,
    config: Config | Mapping[str, Any] | PathLike | None = None,
    law: Part | Sequence[Part] | None = None,
    networks: Part | None = None,
    encoder: Part | None = None,
    decoder: Part | None = None,
    likelihood: Part | None = None,
    start_from: PathLike | TrainedModel | None = None,
    freeze: str | None = None,
    allow: Allowed = (),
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
    :param preset: by default the built-in name, or ``"auto"``, which suits itself to the data.
    :param config: changes to the preset: a TOML file, nested dicts or a whole :class:`Config`.
    :param law: one for all concepts, or a list with one for each. Like ``networks``, ``encoder``,
        ``decoder`` and ``likelihood``, it is a name, a class, or an instance, which is copied.
    :param start_from: a run or a bundled model, whose weights and settings training starts from.
    :param freeze: ``"networks"`` trains only that model's laws, which ``law`` may replace.
    :param allow: outside code that the resumed or fine-tuned run may import, as in :func:`load`.
    :param model: ``"clap"``, or a baseline: ``"np"`` or ``"gqn"``.
    :param steps: the budget, counted from the run's start. Or give ``minutes``.
    :param hide: frame indices to keep out of training and validation.
    :param period: for each input, its period, or 0 if it does not repeat.
    :param validation: by default, a built-in's own split, or a part of ``data``.
    :param resume: continue the run in ``out``, if there is one.
    """
    settings = {
        "model.kind": model,
        "model.law": law,
        "model.networks": networks,
        "model.encoder": encoder,
        "model.decoder": decoder,
        "model.likelihood": likelihood,
        "model.period": period,
        "episodes.hide": None if hide is None else sorted(set(hide)),
        "training.steps": steps,
        "training.minutes": minutes,
        "training.seed": seed,
        "training.freeze": freeze,
        "training.tensorboard": tensorboard,
        "training.bfloat16": bfloat16,
        "training.compile": compile,
    }
    if isinstance(start_from, TrainedModel):  # Its code is imported already.
        allow = joined(allow, set(map(type, start_from.network.modules())))
        start_from = start_from.path
    request = Request.of(config, settings, allow, preset=preset, start_from=start_from)
    return launch(request, data, out, validation, read_options, device, resume, progress_bar)


def launch(
    request: Request,
    data: Data,
    out: PathLike | None,
    validation: Data | None,
    options: ReadOptions | None,
    device: str | torch.device,
    resume: bool,
    progress_bar: bool,
    decoded: Sequences | None = None,
    trains: bool = True,
) -> TrainedModel:
    """Settle the settings, read the data, build the task and fit it.

    :param decoded: ``data`` at the model's size, if the caller has read it already.
    :param trains: if false, no step is taken, and a new run is saved as it stands.
    """
    place = devices.choose_device(device)
    with devices.process_group(place), ExitStack() as stack:
        folder = RunFolder(out or devices.on_leader(lambda: default_folder(data, resume)))
        reads = (data, validation, options and options.csv, request.config_file)
        devices.on_leader(lambda: _check_room(folder, reads))
        if resume:
            devices.on_leader(lambda: stack.enter_context(folder.claimed(resume)))
        start = choose_start(request, data, folder if resume else None)
        if start.config.training.tensorboard:
            check_tensorboard()
        if not resume:  # Only now, so that a mistake in the settings leaves no folder behind.
            devices.on_leader(lambda: stack.enter_context(folder.claimed(resume)))

        corpus = read_corpus(start, data, validation, options, decoded)
        start = searched(start, corpus, place)
        if not start.resumed:
            request.check_honoured(start.config.model)
        task = new_task(start, corpus, place)
        network, chosen, domain = task.network, task.config, task.feed.domain
        devices.on_leader(lambda: _describe_run(folder, start, task, corpus))

        if chosen.model.networks in ("paper", "parts") or chosen.model.kind == "gqn":
            stack.enter_context(reused_memory())
        param_name, network.param_name = network.param_name, None
        if trains:
            fit(task, folder, progress_bar=progress_bar)
        elif not folder.has_checkpoint():
            devices.on_leader(lambda: save_untrained(task, folder))
        network.param_name = param_name
        best = devices.on_leader(folder.checkpoint)
    best.restore(network)
    for module in network.modules():
        if isinstance(module, Autoencoder):
            module.autocast = False
    if devices.rank() == 0:
        is_frozen = bool(chosen.training.freeze)
        record_kinds(folder.path, network.eval(), task.feed, task.usable, is_frozen)
        _judge(best.note)
    return TrainedModel(network.eval(), chosen, domain, folder.path)


def default_folder(data: Data, resume: bool, marks: Iterable[str] = ()) -> Path:
    """The first of ``runs/NAME``, ``runs/NAME.2``, ... that is free; to resume, the last used.

    :param marks: the files, other than a run's, that show a folder to be in use.
    """
    name = Path(data).resolve().stem if isinstance(data, str | os.PathLike) else "run"
    used = None
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}.{number}")
        if not any((folder / file).exists() for file in ("run.json", *marks)):
            break
        used = folder
    return used if resume and used else folder


def _check_room(folder: RunFolder, reads: Iterable[object]) -> None:
    """Refuse a folder in which training would write over what it reads, or a stranger's file."""
    paths = [path for path in reads if isinstance(path, str | os.PathLike) and os.path.isfile(path)]
    for file in filter(os.path.exists, (*folder.files, folder.path / NOTES_FILE)):
        if any(os.path.samefile(file, path) for path in paths):
            raise InputError(f"--out would overwrite the input {file}. Choose another folder.")
        # A run writes its description first. Without a valid one, these are someone else's.
        try:
            folder.description()
        except InputError:
            if not folder.has_checkpoint():
                raise InputError(
                    f"--out would overwrite {file}, which is not a run's. Choose another folder."
                ) from None


def _describe_run(folder: RunFolder, start: Start, task: SequenceTask, corpus: Corpus) -> None:
    """Write its description, and the concepts' names that it takes from a pretrained model."""
    description = {
        "preset": start.preset,
        "from": start.origin,
        "config": task.config.model_dump(),
        "domain": task.feed.domain.model_dump(),
        "data": corpus.record.model_dump(),
    }
    folder.describe(description)
    model = start.pretrained
    if model and (names := Notes.read(model.path, start.config.model.concepts).names):
        Notes(names=names).write(folder.path)


def _judge(best: Mapping[str, float]) -> None:
    if "validation" not in best:
        return
    score, nearest = best["validation"], best["nearest_frame"]
    rivals = {"nearest-frame": nearest, "per-pixel": best.get("pixel_process", math.inf)}
    logger.info(
        "Best validation error: %.4g a frame; the nearest frame has %.4g, and a process through "
        "each pixel %.4g.",
        score,
        *rivals.values(),
    )
    if name := next((name for name, error in rivals.items() if score >= error), None):
        warnings.warn(
            f"The model does not beat the {name} baseline ({score:.4g} against "
            f"{rivals[name]:.4g} a frame). Train for longer, or try more concepts or another law.",
            ClapWarning,
            stacklevel=4,
        )

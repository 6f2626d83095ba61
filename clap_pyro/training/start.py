"""The settings that a training starts with: a preset's, a resumed run's or a trained model's."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from clap_pyro.data.readers.dispatch import known_set
from clap_pyro.errors import InputError
from clap_pyro.registry import LAWS
from clap_pyro.runtime import devices
from clap_pyro.runtime.build import resolved
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.config import Config, TrainingConfig, scheduled
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.trained import Data, find_model, read_description
from clap_pyro.training.presets import preset, suited, with_inherited_options
from clap_pyro.training.request import Request

logger = logging.getLogger(__name__)

_FREE_ON_RESUME = {
    f"training.{key}"
    for key in ("steps", "minutes", "checkpoint_seconds", "bfloat16", "compile", "tensorboard")
}
_FINE_TUNING_MINUTES, _FROZEN_MINUTES = 5.0, 0.1
_GENTLE_RATE = 1e-3
_CACHED_FRAMES_A_MINUTE = 60_000
_FREE_ON_FINE_TUNING = {
    *("law", "law_options", "likelihood", "likelihood_options", "instances"),
    *("still", "period", "sigma_z", "sigma_x"),
}


@dataclass(frozen=True)
class SavedRun:
    """A run folder's content, as a value that one rank can send to the others."""

    path: Path
    config: Config
    domain: Domain
    description: dict[str, Any] = field(repr=False)
    weights: Checkpoint = field(repr=False)

    @classmethod
    def read(cls, folder: RunFolder, latest: bool = False) -> Self:
        config, domain = read_description(folder)
        return cls(folder.path, config, domain, folder.description(), folder.checkpoint(latest))


@dataclass(frozen=True)
class Start:
    """A request, laid over the settings that it starts from.

    :param preset: None while the data have yet to decide it.
    :param origin: the name of the model that the run is or was fine-tuned from.
    :param resumed: the run in the training's own folder, if it goes on.
    :param pretrained: the model whose weights a new run takes.
    :param kept_laws: the laws that take its weights too. The others start afresh.
    :param rehearsed: the weights that a rehearsal found, by the networks' name.
    """

    request: Request
    config: Config
    preset: str | None
    origin: str | None = None
    resumed: SavedRun | None = None
    pretrained: SavedRun | None = None
    kept_laws: tuple[str, ...] = ()
    rehearsed: Mapping[str, dict[str, Tensor]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.config.training.freeze and not self.origin:
            raise InputError("--freeze keeps a trained model's networks. Name it with --from.")


def choose_start(request: Request, data: Data, to_resume: RunFolder | None) -> Start:
    """From the run in ``to_resume`` if there is one, else from a trained model, else a preset."""
    origin = None if request.start_from is None else os.fspath(request.start_from)
    if origin and RunFolder(origin).has_checkpoint():  # A bundled model keeps its bare name.
        origin = os.path.abspath(origin)
    if to_resume and devices.on_leader(to_resume.has_checkpoint):
        run = devices.on_leader(lambda: SavedRun.read(to_resume, latest=True))
        return _resuming(request, run, origin)
    if origin is not None:
        model = devices.on_leader(lambda: SavedRun.read(RunFolder(find_model(origin))))
        return _fine_tuning(request, model, origin)
    name = request.preset or known_set(data) or (None if request.shapes_the_model else "auto")
    return Start(request, request.on_preset(name or "few-sequences"), name)


def _resuming(request: Request, run: SavedRun, origin: str | None) -> Start:
    """The saved configuration, with only its budget and its conveniences changed."""
    for flag, asked in (("preset", request.preset), ("from", origin)):
        if asked not in (None, had := run.description.get(flag)):
            raise InputError(
                f"--resume: the run has --{flag} {had}, not {asked}. Drop the flag, or choose "
                "another --out."
            )
    config = request.settled(run.config)
    before = run.config.model_dump()
    before["model"] = resolved(run.config.model, request.allowed).model_dump()
    for section, values in config.model_dump().items():
        for key, value in values.items():
            if value != before[section][key] and f"{section}.{key}" not in _FREE_ON_RESUME:
                raise InputError(
                    f"--resume: the run has {section}.{key} = {before[section][key]!r}, not "
                    f"{value!r}. Drop that setting, or choose another --out."
                )
    if "seconds" not in run.weights.note:
        logger.info("There is no latest checkpoint, so training starts over; the best is kept.")
    saved = run.description
    return Start(request, config, str(saved.get("preset")), saved.get("from"), resumed=run)


def _fine_tuning(request: Request, model: SavedRun, origin: str) -> Start:
    """The model's own networks, with its training settings or a preset's."""
    base = model.config.updated({"model": {"image_size": model.domain.shape[:2]}})
    asked = request.applied_to(base)
    _check_fit(base, asked)
    old, new = base.model, asked.model
    kept = tuple(
        name
        for name, concepts in new.law_groups.items()
        if old.law_groups.get(name) == concepts
        and old.law_options.get(name) == new.law_options.get(name)
        and not LAWS.instance(name, request.given)
    )
    if request.preset:
        base = preset(request.preset, model=old.kind).model_copy(update={"model": old})
    else:
        base = _carried_on(base, asked, same_laws=len(kept) == len(new.law_groups))
    if asked.training.freeze:
        base = base.updated({"training": _frozen(request, model.domain)})
    families = request.families(base)
    config = request.settled(suited(with_inherited_options(base, families), families))
    name = request.preset or str(model.description.get("preset"))
    return Start(request, config, name, origin, pretrained=model, kept_laws=kept)


def _check_fit(base: Config, asked: Config) -> None:
    if asked.training.freeze and base.model.kind != "clap":
        raise InputError("--freeze: a baseline has no laws to train apart. Drop the flag.")
    count, wanted = len(base.model.concept_laws), len(asked.model.concept_laws)
    if wanted != count:
        raise InputError(
            f"--from: the model has {count} concept(s), not {wanted}. Give --law one family for "
            "all, or one for each."
        )
    weightless = {"learnt": {"fixed_pose": False, "dropout": 0}}
    freed = {"model": {"network_options": weightless}}
    for (key, value), (_, had) in zip(
        *(c.updated(freed).model for c in (asked, base)), strict=True
    ):
        if key not in _FREE_ON_FINE_TUNING | {"concepts"} and value != had:
            raise InputError(
                f"--from: the model's weights are for model.{key} = {getattr(base.model, key)!r}, "
                f"not {getattr(asked.model, key)!r}. Drop that setting, or train without --from."
            )


def _carried_on(base: Config, asked: Config, same_laws: bool) -> Config:
    """The model's own recipe, less what belonged to its one run or to its first steps."""
    fresh, training = TrainingConfig(), base.training
    own = ("seed", "freeze", "sequences", "validations", "bfloat16", "compile", "tensorboard")
    laws_rate = training.laws_learning_rate
    # Early weights on new laws would crush the concepts, so those keep their warm-up.
    settled = ["beta_tc"]
    if same_laws or asked.training.freeze:
        settled += ["beta_target", "beta_function"]
    changes = {
        "episodes": {"hide": [], "blur": scheduled(base.episodes.blur, 1)},
        "objective": {key: scheduled(getattr(base.objective, key), 1) for key in settled},
        "training": {key: getattr(fresh, key) for key in own}
        | {
            "minutes": _FINE_TUNING_MINUTES,
            "learning_rate": min(training.learning_rate, _GENTLE_RATE),
            "laws_learning_rate": min(laws_rate, _GENTLE_RATE)
            if same_laws
            else max(laws_rate, fresh.laws_learning_rate),
        },
    }
    return base.updated(changes)


def _frozen(request: Request, domain: Domain) -> dict[str, Any]:
    """A budget of seconds, and about as many sequences as the budget can use."""
    quick = {"minutes": _FROZEN_MINUTES}
    minutes = request.applied_to(Config().updated({"training": quick})).training.rough_minutes
    frames = _CACHED_FRAMES_A_MINUTE * max(minutes, _FROZEN_MINUTES)
    count = np.clip(frames // len(domain.inputs or range(16)), 200, 2**31)
    return quick | {"sequences": int(count)}

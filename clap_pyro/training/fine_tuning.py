"""Starting from a trained model: all of it trains on, or only its laws."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from clap_pyro.conditional import ConditionalModel
from clap_pyro.errors import InputError
from clap_pyro.registry import LAWS
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.config import Config, TrainingConfig, scheduled
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.runtime.notes import Notes
from clap_pyro.training.corpus import Corpus
from clap_pyro.training.needs import suited, with_inherited_options
from clap_pyro.training.presets import preset as preset_named
from clap_pyro.training.request import Request
from clap_pyro.training.start import SavedRun, Start

_MINUTES, _FROZEN_MINUTES = 5.0, 0.1
_GENTLE_RATE = 1e-3
_CACHED_FRAMES_A_MINUTE = 60_000
_MAY_CHANGE = {
    *("law", "law_options", "likelihood", "likelihood_options", "instances"),
    *("still", "period", "sigma_z", "sigma_x"),
}


@dataclass(frozen=True, kw_only=True)
class FineTuned(Start):
    """:param kept: the laws that go on from the model's weights. The others start afresh."""

    model: SavedRun
    kept: tuple[str, ...]

    @classmethod
    def of(cls, model: SavedRun, request: Request, preset: str | None, origin: str) -> Self:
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
        if preset:
            base = preset_named(preset, model=old.kind).model_copy(update={"model": old})
        else:
            base = _carried_on(base, asked, same_laws=len(kept) == len(new.law_groups))
        if asked.training.freeze:
            base = base.updated({"training": _frozen(request, model.domain)})
        families = request.families(base)
        config = request.settled(suited(with_inherited_options(base, families), families))
        name = preset or str(model.description.get("preset"))
        return cls(config, name, origin, model=model, kept=kept)

    @property
    def earlier_domain(self) -> Domain:
        return self.model.domain

    def domain(self, corpus: Corpus) -> Domain:
        """Trained laws keep the scale of their inputs, where the new inputs lie within it."""
        domain, old = super().domain(corpus), self.model.domain.scaling
        inputs = domain.inputs_for(corpus.sequences)[corpus.sequences.observed]
        if self.kept and old.period == domain.scaling.period and old.covers(inputs):
            return domain.model_copy(update={"scaling": old})
        return domain

    def set_weights(self, network: ConditionalModel, domain: Domain) -> None:
        old, new = self.model.config.model, self.config.model
        weights, before = network.state_dict(), self.model.domain
        same_inputs = domain.scaling.feature_size == before.scaling.feature_size
        # Where each part's weights were, if it still has them.
        homes: dict[str, str | None] = {}
        for number, name in enumerate(new.law_groups):
            stays = name in self.kept and same_inputs
            was = f"groups.{list(old.law_groups).index(name)}." if stays else None
            homes[f"groups.{number}."] = was
        if new.likelihood_options != {old.likelihood: {}} | old.likelihood_options:
            homes["likelihood."] = None
        same_set = domain.source is not None and domain.source == before.source
        if not same_set and domain.fingerprint != before.fingerprint:
            homes["mean_image"] = None  # It is a baseline for the data in hand.
        saved = self.model.weights.section("network")
        for key in list(weights):
            part = next((prefix for prefix in homes if key.startswith(prefix)), "")
            if (home := homes.get(part, "")) is not None:
                del weights[key]
                if (old_key := home + key.removeprefix(part)) in saved:
                    weights[key] = saved[old_key]
        Checkpoint.of({}, network=weights).restore(network)

    def pass_on_names(self, folder: RunFolder) -> None:
        if names := Notes.read(self.model.path, self.config.model.concepts).names:
            Notes(names=names).write(folder.path)


def _check_fit(base: Config, asked: Config) -> None:
    if asked.training.freeze and base.model.kind != "clap":
        raise InputError("--freeze: a baseline has no laws to train apart. Drop the flag.")
    count, wanted = len(base.model.concept_laws), len(asked.model.concept_laws)
    if wanted != count:
        raise InputError(
            f"--from: the model has {count} concept(s), not {wanted}. Give --law one family for "
            "all, or one for each."
        )
    for key, value in asked.model:
        if key not in _MAY_CHANGE | {"concepts"} and value != getattr(base.model, key):
            raise InputError(
                f"--from: the model's weights are for model.{key} = {getattr(base.model, key)!r}, "
                f"not {value!r}. Drop that setting, or train without --from."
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
            "minutes": _MINUTES,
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

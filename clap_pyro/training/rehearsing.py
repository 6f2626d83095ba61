"""The rehearsal for a run's own data and budget, and the settings that follow from it."""

import logging
from typing import Any

import numpy as np
import torch

from clap_pyro.data import Sequences
from clap_pyro.errors import InputError
from clap_pyro.nets.learnt import look_size
from clap_pyro.rehearsal.excerpts import Excerpts
from clap_pyro.rehearsal.plan import Plan, rehearse
from clap_pyro.runtime import devices
from clap_pyro.runtime.config import Config, scheduled
from clap_pyro.training.assembly import domain_of
from clap_pyro.training.corpus import Corpus
from clap_pyro.training.start import Start
from clap_pyro.training.validation import hold_out

logger = logging.getLogger(__name__)

_FULL_STEPS, _FULL_MINUTES = 1000, 0.75
"""A run with a smaller budget rehearses less, in proportion."""
_FRAMES = (320, 6400)
_FEW_FRAMES, _DROPOUT = 2000, 0.08
"""The decoder would learn so few frames by heart, and draw those between them worse."""
_PRICE = 0.0012
"""That of a nat, as a share of the variance within a sequence, for each unit of ``beta_target``."""
_CLASH = (
    "the concepts, so {} cannot hold. Drop it, or give model.network_options.learnt a number "
    "for moving and false for fixed_pose."
)


def needs_rehearsal(config: Config) -> bool:
    """A fixed pose needs one even where its size is given, as by the settings of an earlier run."""
    model, options = config.model, config.model.network_options.get("learnt", {})
    is_learnt = model.kind == "clap" and model.networks == "learnt"
    return is_learnt and (options["fixed_pose"] or not options["moving"])


def planned(start: Start, corpus: Corpus) -> Plan:
    _check_settings(start)
    config, domain = start.config, domain_of(start, corpus)
    holdout = hold_out(corpus.sequences, corpus.held, config.episodes)
    x = np.nan_to_num(domain.scaling.features(domain.inputs_for(holdout.train)))
    steps, minutes = config.training.steps or 0, config.training.minutes or 0
    effort = min(steps / _FULL_STEPS + minutes / _FULL_MINUTES, 1)
    beta = _PRICE * scheduled(config.objective.beta_target, 1)
    with devices.private_randomness(torch.device("cpu"), config.training.seed):
        frames = int(np.clip(3 * effort * _FRAMES[1], *_FRAMES))
        excerpts = Excerpts.of(holdout.train, holdout.usable, x, frames)
        may_share = start.request.asked("law") in (None, ["course"], ["courses"])
        plan = rehearse(excerpts, beta, effort, may_share)
    logger.info("The rehearsal finds %s.", plan)
    return plan


def _check_settings(start: Start) -> None:
    model = start.config.model
    options = model.network_options["learnt"]
    clashes = {
        "a list of laws": len(model.law) > 1,
        "model.concept_size": start.request.asked("concept_size") not in (None, 1),
        "--encoder": model.encoder,
        "model.still": start.request.asked("still") and not options["moving"],
        "learnt.angles": options["angles"] and not options["moving"],
    }
    for setting in (setting for setting, is_given in clashes.items() if is_given):
        raise InputError(f"With the networks learnt, a rehearsal chooses {_CLASH.format(setting)}")


def with_plan(start: Start, plan: Plan, data: Sequences) -> Config:
    concepts = plan.moving + look_size(data.shape[4])
    model: dict[str, Any] = {
        "concepts": concepts,
        "concept_size": 1,
        "still": list(range(plan.moving, concepts)),
    }
    if plan.law:
        model |= {"law": [plan.law], "law_options": {plan.law: plan.law_options}}
    sizes = {"moving": plan.moving, "angles": plan.angles}
    asked = (start.request.asked("network_options") or {}).get("learnt", {})
    wrong = [key for key, found in model.items() if not _fits(start.request.asked(key), found)]
    if asked.get("moving"):
        wrong += [f"network_options.learnt.{k}" for k in sizes if not _fits(asked.get(k), sizes[k])]
    if wrong:
        setting = _CLASH.format(f"model.{wrong[0]}")
        raise InputError(f"The rehearsal finds {plan}. With the networks learnt it sets {setting}")
    dropout = _DROPOUT * bool(data.observed.sum() < _FEW_FRAMES)
    options = {"fixed_pose": bool(plan.weights), "dropout": dropout} | asked | sizes
    model["network_options"] = {"learnt": options}
    return start.request.resolved(start.config.updated({"model": model}))


def _fits(asked: Any, found: Any) -> bool:
    if isinstance(asked, dict):
        return all(_fits(asked.get(key), value) for key, value in found.items())
    return asked in (None, found)

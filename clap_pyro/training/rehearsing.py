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


def needs_rehearsal(config: Config) -> bool:
    model = config.model
    is_learnt = model.kind == "clap" and model.networks == "learnt"
    return is_learnt and not model.network_options["learnt"]["moving"]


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
        plan = rehearse(excerpts, beta, effort, may_share=start.request.asked("law") is None)
    logger.info("The rehearsal finds %s.", plan)
    return plan


def _check_settings(start: Start) -> None:
    clashes = {
        "a list of laws": len(start.config.model.law) > 1,
        "model.concept_size": start.request.asked("concept_size") not in (None, 1),
        "learnt.angles": start.config.model.network_options["learnt"]["angles"],
    }
    for setting in (setting for setting, is_given in clashes.items() if is_given):
        raise InputError(
            f"With the networks learnt, a rehearsal chooses the concepts, so {setting} cannot "
            "hold. Drop it, or set model.network_options.learnt.moving too."
        )


def with_plan(start: Start, plan: Plan, data: Sequences) -> Config:
    concepts = plan.moving + look_size(data.shape[4])
    sizes = {"moving": plan.moving, "angles": plan.angles}
    asked = (start.request.asked("network_options") or {}).get("learnt", {})
    dropout = _DROPOUT * bool(data.observed.sum() < _FEW_FRAMES)
    options = {"fixed_pose": bool(plan.weights), "dropout": dropout} | asked | sizes
    model: dict[str, Any] = {
        "concepts": concepts,
        "concept_size": 1,
        "still": list(range(plan.moving, concepts)),
        "network_options": {"learnt": options},
    }
    if plan.law:
        model |= {"law": [plan.law], "law_options": {plan.law: plan.law_options}}
    return start.request.resolved(start.config.updated({"model": model}))

"""The rehearsal for a run's own data and budget, and the settings that follow from it."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.data import Sequences
from clap_pyro.errors import InputError
from clap_pyro.nets.digest import Digest, blurred, gains
from clap_pyro.nets.learnt import look_size
from clap_pyro.nets.scene import as_layout
from clap_pyro.nets.thing import ThingAutoencoder
from clap_pyro.rehearsal.excerpts import SOFT, Digests, Excerpts, Reader, whole_frames
from clap_pyro.rehearsal.plan import Plan, rehearse
from clap_pyro.runtime import devices
from clap_pyro.runtime.config import Config, scheduled
from clap_pyro.runtime.feed import Feed
from clap_pyro.training.assembly import domain_of, new_network
from clap_pyro.training.corpus import Corpus
from clap_pyro.training.start import Start
from clap_pyro.training.surveying import layout_settings
from clap_pyro.training.validation import hold_out

logger = logging.getLogger(__name__)

Weights = dict[str, Tensor]

_MOST_TRACKS = 400
_FULL_STEPS, _FULL_MINUTES = 1000, 0.75
"""A run with a smaller budget rehearses less, in proportion."""
_FRAMES = (320, 6400)
_FEW_FRAMES, _SMOOTHER = 2000, {"dropout": 0.08, "frequency": 0.4}
"""The decoder would learn so few frames by heart, and draw those between them worse."""
_PRICES = {"learnt": 0.0012, "scene": 0.012}
"""That of a nat, as a share of the variance within a sequence, for each unit of ``beta_target``."""
_CLASH = (
    "the concepts, so {} cannot hold. Drop it, or give model.network_options.learnt a number "
    "for moving and false for fixed_pose."
)


def needs_rehearsal(config: Config) -> bool:
    """A fixed pose needs one even where its size is given, as by the settings of an earlier run."""
    model = config.model
    options = model.network_options.get(model.networks, {})
    if model.kind != "clap" or model.networks not in ("learnt", "scene"):
        return False
    if model.networks == "scene":
        is_replaced = model.encoder and model.decoder
        return not is_replaced and any(t.rehearsed for t in as_layout(options["layout"]).things)
    return options["fixed_pose"] or not options["moving"]


def rehearsed(start: Start, corpus: Corpus) -> tuple[Config, Weights]:
    """The settings that follow from a rehearsal, and the weights with which the run starts."""
    config, domain, cpu = start.config, domain_of(start, corpus), torch.device("cpu")
    holdout = hold_out(corpus.sequences, corpus.held, config.episodes)
    x = np.nan_to_num(domain.scaling.features(domain.inputs_for(holdout.train)))
    steps, minutes = config.training.steps or 0, config.training.minutes or 0
    effort = min(steps / _FULL_STEPS + minutes / _FULL_MINUTES, 1)
    beta = _PRICES[config.model.networks] * scheduled(config.objective.beta_target, 1)
    frames = int(np.clip(3 * effort * _FRAMES[1], *_FRAMES))

    def plan(read: Reader, usable: np.ndarray, **freedoms: bool) -> Plan:
        with devices.private_randomness(cpu, config.training.seed):
            return rehearse(Excerpts.of(read, usable, x, frames), beta, effort, **freedoms)

    if config.model.networks == "scene":
        return _of_things(start, Feed(holdout.train, domain, cpu), holdout.usable, plan)
    _check_settings(start)
    may_share = start.request.asked("law") in (None, ["course"], ["courses"])
    digest = Digest(domain.shape)
    found = plan(partial(whole_frames, holdout.train, digest), holdout.usable, may_share=may_share)
    logger.info("The rehearsal finds %s.", found)
    encoder = found.encoder and found.encoder | digest.state_dict(prefix="digest.")
    law = _under("groups.0.function", found.law_weights)
    return _with_plan(start, found, corpus.sequences), _under("autoencoder.encoder", encoder) | law


def _of_things(
    start: Start, feed: Feed, usable: np.ndarray, plan: Callable[..., Plan]
) -> tuple[Config, Weights]:
    """Each kind of thing that bends is rehearsed on the pictures of its most seen member."""
    layout = as_layout(start.config.model.network_options["scene"]["layout"])
    channels = feed.data.shape[4]
    # The user's laws and count of concepts are for the layout that is yet to be found.
    draft = {"model": layout_settings(layout, channels) | {"law": ["auto"], "law_options": {}}}
    network: Any = new_network(start.config.updated(draft), feed, usable, start.request.allowed)
    scene, measures = network.autoencoder.scene, feed.measures(network)
    usable = usable & (np.random.default_rng(0).permutation(len(usable)) < _MOST_TRACKS)[:, None]
    assert measures
    table = measures(*usable.nonzero())

    def within(kind: ThingAutoencoder, members: list[int]) -> tuple[Plan, Weights]:
        thing = max(members, key=lambda member: scene.features(table, member)[1].sum())
        features, present = scene.features(table, thing)
        if present.sum() < 2:
            raise InputError(
                f"These data do not show thing {thing + 1} of model.network_options.scene.layout. "
                "Drop the layout, so that a survey finds theirs."
            )
        gain, seen = gains(features[present].std(0)), usable.copy()
        seen[usable] = present.numpy()
        axes = blurred(kind.basis, kind.picture_shape[1:], SOFT)

        def read(*at: np.ndarray) -> Digests:
            return Digests(gain * scene.features(measures(*at), thing)[0], gain, axes)

        found = plan(read, seen, may_share=False, may_wrap=False)
        logger.info("Within thing %d, the rehearsal finds %s.", thing + 1, found)
        pose = {name: own for name, own in found.encoder.items() if name.startswith("pose")}
        # Another calibration, as on another device, would give the components other signs.
        kept = dict(kind.named_buffers()).keys() - {"bounds"}
        calibration = {name: own for name, own in kind.state_dict().items() if name in kept}
        return found, calibration | pose | {"pose.0.weight": pose["pose.0.weight"] * gain}

    finished, weights = {}, Weights()
    for k, (kind, members) in enumerate(zip(scene.kinds, scene.members, strict=True)):
        if kind.thing.rehearsed:
            found, pose = within(kind, members)
            finished[kind.thing] = kind.thing.model_copy(update={"free": found.moving})
            weights |= _under(f"autoencoder.scene.kinds.{k}", pose)
    things = tuple(finished.get(thing, thing) for thing in layout.things)
    settings = layout_settings(layout.model_copy(update={"things": things}), channels)
    return start.config.updated({"model": settings}), weights


def _under(prefix: str, weights: Weights) -> Weights:
    return {f"{prefix}.{name}": value for name, value in weights.items()}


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


def _with_plan(start: Start, plan: Plan, data: Sequences) -> Config:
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
    smoother = _SMOOTHER if data.observed.sum() < _FEW_FRAMES else {}
    options = {"fixed_pose": bool(plan.encoder)} | smoother | asked | sizes
    model["network_options"] = {"learnt": options}
    return start.request.resolved(start.config.updated({"model": model}))


def _fits(asked: Any, found: Any) -> bool:
    if isinstance(asked, dict):
        return all(_fits(asked.get(key), value) for key, value in found.items())
    return asked in (None, found)

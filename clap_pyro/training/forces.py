"""Letting the evidence choose between forces that all sequences share and a law for each place."""

import logging
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch

from clap_pyro.conditional import ConditionalModel
from clap_pyro.errors import InputError, warn
from clap_pyro.laws import Forces, LawSpec, Points
from clap_pyro.laws.forces.law import DOUBT
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.runtime import devices
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.build import build
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.feed import Feed
from clap_pyro.training.request import Request

logger = logging.getLogger(__name__)

_FEWEST, _MOST = 8, 128
"""Sequences. With fewer, a constant that they share is hard to tell from each one's own."""


@torch.no_grad()
def with_forces(
    network: ConditionalModel, config: Config, feed: Feed, usable: np.ndarray, request: Request
) -> tuple[ConditionalModel, Config]:
    """The same, with ``forces`` settled if it is named, or put in place of ``auto`` if it wins."""
    is_named = "forces" in config.model.law and isinstance(network, HasLaws)
    is_open = config.model.law == ["auto"] and not (request.asked("law") or request.start_from)
    if not (is_named or (is_open and network.measuring_encoder and len(usable) >= _FEWEST)):
        return network, config
    try:
        return _tried(network, config, feed, usable, request) or (network, config)
    except InputError as error:
        if is_named:
            raise
        logger.debug("The places keep independent laws. %s", error)
        return network, config


def _tried(
    network: ConditionalModel, config: Config, feed: Feed, usable: np.ndarray, request: Request
) -> tuple[ConditionalModel, Config] | None:
    """None where the forces were not named, and lose."""
    is_named, asked = "forces" in config.model.law, request.asked("law_options") or {}
    options, points = _options(network, feed, usable, asked.get("forces", {}))
    if not (is_named or options["terms"]):
        return None

    law = config.model.law if is_named else ["forces"]
    changes = {"model": {"law": law, "law_options": {"forces": options}}}
    chosen = request.resolved(config.updated(changes))
    rival, group = _rebuilt(network, chosen, feed, request)
    with warnings.catch_warnings(record=True) as doubts:  # They matter only if it is kept.
        group.fit(points)
    compare = partial(group.call, "beats_independent_laws", points, **group.constants(points.z))
    if not devices.on_leader(compare):
        if not is_named:
            return None
        warn(DOUBT)
    for doubt in doubts:
        warnings.warn(doubt.message, stacklevel=2)
    logger.info("The things move under shared forces: %s.", ", ".join(options["terms"]) or "none")
    return rival, chosen


def _options(
    network: Any, feed: Feed, usable: np.ndarray, asked: dict[str, Any]
) -> tuple[dict[str, Any], Points]:
    """The law's options, and the places of an even sample of the sequences, which gave them."""
    places = [a for a, concept in enumerate(network.descriptions) if concept.kind == "place"]
    described = tuple(network.descriptions[a] for a in places)
    sizes = len(places), network.concept_size, feed.domain.scaling.feature_size
    spec = LawSpec(*sizes, network.sigma_z, feed.domain.scaling, descriptions=described)
    frame, *others = np.unique(feed.data.native_sizes, axis=0)
    if cause := Forces.refusal(spec) or "it needs sequences of one size" * bool(others):
        raise InputError(f"The law Forces: {cause}.")
    count = min(_MOST, Forces.shared_numbers // (len(places) * usable.sum(1).max()) + _FEWEST)
    rows = np.random.default_rng(0).permutation(len(usable)) < count
    points = feed.points(network, usable & rows[:, None], Forces.context_points)
    points = points.map(lambda value: value[:, :, places])
    given = {"frame": frame[::-1].tolist()} | {k: v for k, v in asked.items() if v is not None}
    return devices.on_leader(lambda: Forces.options_for(spec, points, **given)), points


def _rebuilt(
    network: ConditionalModel, config: Config, feed: Feed, request: Request
) -> tuple[ConditionalModel, SharedGroup]:
    """With the same networks, whose measurements the feed has kept."""
    with devices.private_randomness(feed.device, config.training.seed):
        other = build(config.model, feed.domain.shape, feed.domain.scaling, request.allowed)
    assert isinstance(other, HasLaws)
    number = list(config.model.law_groups).index("forces")
    kept = {k: v for k, v in network.state_dict().items() if not k.startswith(f"groups.{number}.")}
    other.autoencoder = network.autoencoder
    other.to(feed.device).load_state_dict(kept, strict=False)
    group = other.law_groups()[number]
    assert isinstance(group, SharedGroup)
    return other, group

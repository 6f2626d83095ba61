"""Letting the evidence choose between forces that all sequences share and a law for each place."""

import logging
from typing import Any

import numpy as np
import torch

from clap_pyro.conditional import ConditionalModel
from clap_pyro.errors import InputError, warn
from clap_pyro.laws import Forces, LawSpec, Points
from clap_pyro.laws.readable import Auto
from clap_pyro.laws.shared_group import SharedGroup
from clap_pyro.runtime import devices
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.build import build
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.feed import Feed
from clap_pyro.training.request import Request

logger = logging.getLogger(__name__)

_FEWEST, _COMPARED, _MOST = 8, 24, 128
"""Sequences. With fewer, a constant that they share is hard to tell from each one's own."""
_TUNING_ROUNDS = 3
_CLEAR_LEAD = 2.0
"""In standard errors over the sequences."""


@torch.no_grad()
def with_forces(
    network: ConditionalModel, config: Config, feed: Feed, usable: np.ndarray, request: Request
) -> tuple[ConditionalModel, Config]:
    """The same, with ``forces`` settled if it is named, or put in place of ``auto`` if it wins."""
    if not isinstance(network, HasLaws):
        return network, config
    places = [a for a, concept in enumerate(network.descriptions) if concept.kind == "place"]
    is_named = "forces" in config.model.law
    is_open = config.model.law == ["auto"] and not (request.asked("law") or request.start_from)
    if not is_named and not (
        is_open and places and network.measuring_encoder and len(usable) >= _FEWEST
    ):
        return network, config

    described = tuple(network.descriptions[a] for a in places)
    sizes = len(places), network.concept_size, feed.domain.scaling.feature_size
    spec = LawSpec(*sizes, network.sigma_z, feed.domain.scaling, descriptions=described)
    frames = np.unique(feed.data.native_sizes[:_MOST], axis=0)
    if not is_named and (cause := Forces.refusal(spec) or "their sizes differ" * (len(frames) > 1)):
        logger.debug("No forces are tried: %s.", cause)
        return network, config
    count = min(_MOST, Forces.shared_numbers // (len(places) * usable.sum(1).max()) + _FEWEST)
    points = feed.points(network, usable[:count], Forces.context_points)
    own = points.map(lambda value: value[:, :, places])
    asked = (request.asked("law_options") or {}).get("forces", {})
    options = {"frame": frames[0, ::-1].tolist()} | {
        k: v for k, v in asked.items() if v is not None
    }
    try:
        options = devices.on_leader(lambda: Forces.options_for(spec, own, **options))
    except InputError:
        if is_named:
            raise
        return network, config
    if not (is_named or options["terms"]):
        return network, config

    law = config.model.law if is_named else ["forces"]
    changes: dict[str, Any] = {"model": {"law": law, "law_options": {"forces": options}}}
    chosen = request.resolved(config.updated(changes))
    rival, group = _rebuilt(network, chosen, feed, request)
    group.fit(own)
    if not (is_named or devices.on_leader(lambda: _wins(group, own))):
        return network, config
    if options["terms"]:
        logger.info("The things move under shared forces: %s.", ", ".join(options["terms"]))
    else:
        warn(
            "No shared force was found, so the things only drift. --law auto may suit them better."
        )
    return rival, chosen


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


def _wins(group: SharedGroup, points: Points) -> bool:
    """Whether the places' marginal likelihood is clearly higher than under ``auto``."""
    points = points.map(lambda value: value[:_COMPARED])
    independent = Auto(group.function.spec).to(points.z.device)
    series = independent.series(points)
    for _ in range(_TUNING_ROUNDS):
        independent.learn(series, independent.posterior(series), inertia=2)
    joint = group.program(points.x).observing(points).log_prob(points.z[..., 0])  # type: ignore[attr-defined]
    gains = joint.sum((1, 2)) - independent.evidence(points).sum((1, 2))
    logger.info("Forces gain %.3g nats a sequence on independent laws.", gains.mean())
    return bool(gains.mean() > _CLEAR_LEAD * gains.std() / len(gains) ** 0.5)

"""From a settled start and its data to a task that the loop can train."""

import logging
from dataclasses import replace

import numpy as np
import torch

from clap_pyro.conditional import ConditionalModel
from clap_pyro.nets import Autoencoder
from clap_pyro.registry import Allowed
from clap_pyro.runtime import devices
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.build import build, with_instances
from clap_pyro.runtime.config import Config, TrainingConfig
from clap_pyro.runtime.feed import Feed
from clap_pyro.training.corpus import Corpus
from clap_pyro.training.request import Request
from clap_pyro.training.sequence_task import SequenceTask
from clap_pyro.training.start import Resumed, Start
from clap_pyro.training.validation import Validator, hold_out

logger = logging.getLogger(__name__)

_CALIBRATION_FRAMES = 1024
_FROZEN_EPISODES = 100


def new_task(start: Start, corpus: Corpus, request: Request, device: torch.device) -> SequenceTask:
    """It writes nothing, so several may be made for the same corpus."""
    config, domain = start.config, start.domain(corpus)
    if not isinstance(start, Resumed):
        with devices.private_randomness(device, 0):
            model = with_instances(config.model, domain.shape, domain.scaling, request.given)
        config = config.model_copy(update={"model": model})
    if domain.from_start:
        logger.info("The sequences' inputs barely overlap, so each counts from its own start.")
    holdout = hold_out(corpus.sequences, corpus.held, config.episodes)
    if config.training.freeze:  # Validating a slow law must not outlast its seconds of training.
        few = {
            key: getattr(holdout, key)[:_FROZEN_EPISODES] for key in ("data", "context", "target")
        }
        holdout = replace(holdout, **few)
    feed = Feed(holdout.train, domain, device)
    feed.keep_on_device()
    # Trained weights replace all that calibration sets but the mean image, so a few frames do.
    frames = _CALIBRATION_FRAMES // (4 if start.origin else 1)
    network = new_network(config, feed, holdout.usable, request.allowed, frames)
    start.set_weights(network, domain)
    if config.training.freeze and config.training.minutes and not _laws_can_learn(network):
        logger.info("These laws have no parameters, so they are only scored.")
        config = config.updated({"training": {"steps": 1}})
    validator = Validator(Feed(holdout.data, domain, device), holdout)
    return SequenceTask(network, config, feed, holdout.usable, validator)


def new_network(
    config: Config,
    feed: Feed,
    usable: np.ndarray,
    allowed: Allowed = (),
    most_frames: int = _CALIBRATION_FRAMES,
) -> ConditionalModel:
    """Seeded weights, calibrated on the training frames, and ready on the feed's device."""
    domain = feed.domain
    with devices.private_randomness(feed.device, config.training.seed):
        network = build(config.model, domain.shape, domain.scaling, allowed)
    rng = np.random.default_rng(0)
    count = min(most_frames, 2**24 // int(np.prod(domain.shape)))
    rows = rng.integers(len(usable), size=count)
    frames = (rng.random(usable[rows].shape) + usable[rows]).argmax(1)
    with devices.private_randomness(feed.device, 0):
        network.to(feed.device).calibrate(feed.frames(rows, frames))
    _accelerate(network, config.training)
    return network


def _laws_can_learn(network: ConditionalModel) -> bool:
    groups = network.law_groups() if isinstance(network, HasLaws) else []
    return any(group.can_learn for group in groups)


def _accelerate(network: ConditionalModel, settings: TrainingConfig) -> None:
    for module in network.modules():
        if isinstance(module, Autoencoder):
            module.autocast = settings.bfloat16
            if settings.compile:
                module.encoder.compile(dynamic=True)
                module.decoder.compile(dynamic=True)

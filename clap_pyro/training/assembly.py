"""From a settled start and its data to a task that the loop can train."""

import logging
from dataclasses import replace

import numpy as np
import torch

from clap_pyro.conditional import ConditionalModel
from clap_pyro.laws.readable import Auto
from clap_pyro.nets import Autoencoder
from clap_pyro.registry import Allowed
from clap_pyro.runtime import devices
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.build import build, with_instances
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.config import Config, EpisodeConfig, TrainingConfig
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.measures import calibrate
from clap_pyro.training.corpus import Corpus
from clap_pyro.training.forces import with_forces
from clap_pyro.training.sequence_task import SequenceTask
from clap_pyro.training.start import SavedRun, Start
from clap_pyro.training.validation import Validator, hold_out

logger = logging.getLogger(__name__)

_CALIBRATION_FRAMES = 1024
_FROZEN_EPISODES = 100


def new_task(
    start: Start, corpus: Corpus, device: torch.device, trial: EpisodeConfig | None = None
) -> SequenceTask:
    """It writes nothing, so several may be made for the same corpus.

    :param trial: in a race, the settings by which every candidate's validation is drawn.
    """
    config, request, domain = start.config, start.request, domain_of(start, corpus)
    if not start.resumed:
        with devices.private_randomness(device, 0):
            model = with_instances(config.model, domain.shape, domain.scaling, request.given)
        config = config.model_copy(update={"model": model})
    if domain.from_start:
        logger.info("The sequences' inputs barely overlap, so each counts from its own start.")
    holdout = hold_out(corpus.sequences, corpus.held, trial or config.episodes)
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
    for group in network.law_groups() if isinstance(network, HasLaws) else []:
        group.check_trainable()
    if start.pretrained:
        _transfer_weights(start.pretrained, network, start, domain)
    elif start.resumed and (start.origin or config.model.networks in ("learnt", "scene")):
        start.resumed.weights.restore(network)  # Even if it starts over, they must not be fresh.
    elif weights := start.rehearsed.get(config.model.networks):
        network.load_state_dict(network.state_dict() | weights)
    if not (start.resumed or trial):
        network, config = with_forces(network, config, feed, holdout.usable, request)
    if config.training.freeze and config.training.minutes and not _laws_can_learn(network):
        logger.info("These laws have no parameters, so they are only scored.")
        config = config.updated({"training": {"steps": 1}})
    validator = Validator(Feed(holdout.data, domain, device), holdout)
    task = SequenceTask(network, config, feed, holdout.usable, validator)
    # A fresh encoder's concepts mean nothing yet, so constants that were fitted to them would not.
    if not start.resumed and (start.pretrained or network.measuring_encoder):
        task.fit_shared()
    return task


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
        calibrate(network.to(feed.device), feed.frames(rows, frames), feed.data)
    _accelerate(network, config.training)
    return network


def domain_of(start: Start, corpus: Corpus) -> Domain:
    if start.resumed:
        return start.resumed.domain
    data = corpus.sequences
    domain = Domain.of(data, start.config).read_from(corpus.data, corpus.options)
    if start.pretrained:
        # Trained laws keep the scale of their inputs, where the new inputs lie within it.
        old, inputs = start.pretrained.domain.scaling, domain.inputs_for(data)[data.observed]
        if start.kept_laws and old.period == domain.scaling.period and old.covers(inputs):
            return domain.model_copy(update={"scaling": old})
    return domain


def _transfer_weights(
    model: SavedRun, network: ConditionalModel, start: Start, domain: Domain
) -> None:
    """Give ``network`` the weights of each part that it shares with the pretrained ``model``."""
    old, new = model.config.model, start.config.model
    weights, before = network.state_dict(), model.domain
    same_inputs = domain.scaling.feature_size == before.scaling.feature_size
    # Where each part's weights were, if it still has them.
    homes: dict[str, str | None] = {}
    if start.kept_laws != tuple(old.law_groups):  # That of the concepts which no law serves.
        homes[f"groups.{len(new.law_groups)}."] = None
    for number, name in enumerate(new.law_groups):
        stays = name in start.kept_laws and same_inputs
        was = f"groups.{list(old.law_groups).index(name)}." if stays else None
        homes[f"groups.{number}."] = was
    if new.likelihood_options != {old.likelihood: {}} | old.likelihood_options:
        homes["likelihood."] = None
    same_set = domain.source is not None and domain.source == before.source
    if not same_set and domain.fingerprint != before.fingerprint:
        homes["mean_image"] = None  # It is a baseline for the data in hand.
    saved = model.weights.section("network")
    for key in list(weights):
        part = next((prefix for prefix in homes if key.startswith(prefix)), "")
        if (home := homes.get(part, "")) is not None:
            del weights[key]
            if (old_key := home + key.removeprefix(part)) in saved:
                weights[key] = saved[old_key]
    Checkpoint.of({}, network=weights).restore(network)
    for law in network.modules():
        if isinstance(law, Auto):  # On these data, its forms have yet to be tried.
            law.steps.zero_()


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

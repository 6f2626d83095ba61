"""Letting the data settle a new run's recipe: by their number, surveys and a brief race."""

import logging
import time
from dataclasses import replace
from functools import partial
from math import inf

import torch

from clap_pyro.data import Sequences
from clap_pyro.data.scaling import starts_with_time
from clap_pyro.errors import InputError, warn
from clap_pyro.runtime import devices
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.domain import own_inputs, padded
from clap_pyro.training.assembly import new_task
from clap_pyro.training.corpus import Corpus
from clap_pyro.training.loop import try_out
from clap_pyro.training.rehearsing import needs_rehearsal, rehearsed
from clap_pyro.training.request import Request
from clap_pyro.training.start import Start
from clap_pyro.training.surveying import layout_settings, surveyed
from clap_pyro.training.validation import hold_out
from clap_pyro.vision.inventory import Survey
from clap_pyro.vision.layout import Layout
from clap_pyro.vision.seeds import TooManyThings

logger = logging.getLogger(__name__)

_MANY_SEQUENCES = 500
"""Attention can learn a law from many sequences; from few, a GP's smoothness is safer."""
_HEATS = (0.05, 0.15)
"""Each candidate's share of the budget; then the best two's, if their errors are close."""
_HEAT_EPISODES = {"validation_episodes": 64}
_CLOSE = 2.5


def searched(start: Start, corpus: Corpus, device: torch.device) -> Start:
    """``start``, with whatever its preset leaves to the data settled."""
    if start.resumed or start.pretrained:
        return start
    request = start.request
    if start.preset is None:
        name = "many-sequences" if len(corpus.sequences) >= _MANY_SEQUENCES else "few-sequences"
        logger.info("Using the preset %s.", name)
        start = Start(request, request.on_preset(name), name)
    names = [] if request.shapes_the_model else start.config.training.race
    candidates = {name: request.on_preset(name) for name in names} or {"": start.config}
    for name, config in list(candidates.items()):
        if config.model.networks == "scene" and not config.model.network_options["scene"]["layout"]:
            if request.asked("concept_size") not in (None, 1):
                raise InputError(
                    "model.concept_size: each concept of a scene is one number. Drop the setting, "
                    "or choose other --networks."
                )
            found = devices.on_leader(partial(_surveyed, config, corpus, len(candidates) > 1))
            if found.is_hopeless and len(candidates) > 1:
                del candidates[name]
                continue
            layout = found.layout if found.layout.moves else Layout()
            settings = layout_settings(layout, corpus.sequences.shape[4])
            config = config.updated({"model": settings})
            candidates[name] = config if needs_rehearsal(config) else _with_request(config, request)
            # Frames that have no order hold no motion, so other networks may do better still.
            # A moving camera or a free concept can also mimic a pattern, so those prove nothing.
            is_plain = layout.camera == "none" and not any(thing.free for thing in layout.things)
            if found.is_clear and is_plain and _is_timed(corpus.sequences):
                candidates = {name: candidates[name]}
                break
    began, to_rehearse = time.monotonic(), [n for n, c in candidates.items() if needs_rehearsal(c)]
    if len(candidates) == 1 and not to_rehearse:
        return replace(start, config=candidates.popitem()[1])
    for name in to_rehearse:
        own = replace(start, config=candidates[name])
        config, weights = devices.on_leader(partial(rehearsed, own, corpus))
        candidates[name] = _with_request(config, request)
        start = replace(start, rehearsed={**start.rehearsed, config.model.networks: weights})
    config = _race(candidates, start, corpus, device)
    if minutes := config.training.minutes:  # The rehearsal and the race are part of the budget.
        left = devices.on_leader(
            lambda: max(minutes - (time.monotonic() - began) / 60, minutes / 2)
        )
        config = config.updated({"training": {"minutes": round(left, 4)}})
    return replace(start, config=config)


def _is_timed(data: Sequences) -> bool:
    inputs = padded(own_inputs(data), data)
    return inputs.shape[-1] == 1 or starts_with_time(inputs)


def _race(
    candidates: dict[str, Config], start: Start, corpus: Corpus, device: torch.device
) -> Config:
    if len(candidates) == 1:
        return candidates.popitem()[1]
    for share in _HEATS:
        scores = {n: _heat(n, c, share, start, corpus, device) for n, c in candidates.items()}
        handicapped = {name: scores[name] * c.training.handicap for name, c in candidates.items()}
        winner, *others = sorted(handicapped, key=handicapped.__getitem__)
        table = ", ".join(f"{name} {score:.3g}" for name, score in scores.items() if score < inf)
        logger.info("Validation errors after a brief race: %s. %s leads.", table, winner)
        if not handicapped[others[0]] < _CLOSE * handicapped[winner]:
            break
        candidates = {name: candidates[name] for name in (winner, others[0])}
    return candidates[winner]


def _with_request(surveyed: Config, request: Request) -> Config:
    count = surveyed.model.concepts
    if (asked := request.asked("concepts")) not in (None, count):
        raise InputError(
            f"model.concepts = {asked}, but the survey of these data finds {count}. Drop the "
            "setting, or choose other --networks."
        )
    still = request.asked("still")
    return surveyed if still is None else surveyed.updated({"model": {"still": still}})


def _surveyed(config: Config, corpus: Corpus, has_rivals: bool) -> Survey:
    data = hold_out(corpus.sequences, corpus.held, config.episodes).train
    try:
        return surveyed(data)
    except TooManyThings as error:
        if not has_rivals:
            raise
        warn(f"{error} Networks that follow no things are tried instead.")
        return Survey(Layout(things=()), 1.0, True)


def _heat(
    name: str, config: Config, share: float, start: Start, corpus: Corpus, device: torch.device
) -> float:
    """The validation error after a short training; infinite if it cannot take the data."""
    steps, minutes = config.training.steps, config.training.minutes or 0
    budget = {"steps": max(round(share * steps), 1)} if steps else {"minutes": share * minutes}
    brief = config.updated({"training": budget | {"validations": 1}})
    try:
        task = new_task(
            replace(start, config=brief),
            corpus,
            device,
            trial=start.config.episodes.model_copy(update=_HEAT_EPISODES),
        )
        task.network.param_name = None
        return try_out(task)
    except InputError as error:  # If every candidate fails, the first fails again, in the open.
        logger.info("%s leaves the race. %s", name, error)
        return inf

"""Holding data out of training, and scoring predictions of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data import Sequences
from clap_pyro.data.episodes import choose, draw_split, nearness
from clap_pyro.data.scaling import InputScaling
from clap_pyro.runtime.config import EpisodeConfig
from clap_pyro.runtime.domain import own_inputs, within_length
from clap_pyro.runtime.feed import Feed
from clap_pyro.scores import Predictor, nearest_frame, pixel_process

_FEW_SEQUENCES = 50
_MOST_EPISODES = 500
_EPISODES_OF_FRAMES = 200


@dataclass(frozen=True)
class Holdout:
    """Training's sequences and the frames of them it may use; validation's fixed episodes."""

    train: Sequences
    usable: np.ndarray
    data: Sequences
    context: np.ndarray
    target: np.ndarray


def hold_out(data: Sequences, validation: Sequences | None, episodes: EpisodeConfig) -> Holdout:
    """The same for every seed, so that the scores of two runs can be compared."""
    rng = np.random.default_rng(0)
    if validation is None and len(data) < _FEW_SEQUENCES:
        return _hold_out_frames(data, episodes, rng)
    if validation is None:
        held = np.zeros(len(data), bool)
        held[rng.choice(len(data), min(len(data) // 10, _MOST_EPISODES), replace=False)] = True
        data, validation = data[np.flatnonzero(~held)], data[np.flatnonzero(held)]
    rows = np.arange(max(len(validation), _EPISODES_OF_FRAMES)) % len(validation)
    rows = rows[: episodes.validation_episodes]
    targets = (episodes.validation_targets, episodes.validation_targets)
    observed, x = validation.observed[rows], _scaled(validation[rows])
    masks = draw_split(observed, rng, targets, episodes.frames, episodes.window_share, x=x)
    return Holdout(data, data.observed, validation[rows], *masks)


def _hold_out_frames(data: Sequences, episodes: EpisodeConfig, rng: np.random.Generator) -> Holdout:
    counts = data.observed.sum(1)
    held = choose(data.observed, np.where(counts > 2, np.maximum(counts // 25, 1), 0), rng)
    usable = data.observed & ~held
    if not held.any():  # Nothing can be spared, so training frames have to serve.
        held = choose(data.observed, 1, rng)
    rows = np.resize(
        np.flatnonzero(held.any(1)), min(_EPISODES_OF_FRAMES, episodes.validation_episodes)
    )
    target = choose(held[rows], 1, rng)
    others = usable[rows] & ~target
    others |= target & ~others.any(1, keepdims=True)
    context = choose(others, max(episodes.frames - episodes.validation_targets, 1), rng)
    if episodes.window_share:  # As in use, where a missing frame's neighbours are seen.
        nearest = nearness(others, _scaled(data[rows]), target.argmax(1))
        context = others & (nearest < episodes.frames)
    return Holdout(data, usable, data[rows], context, target)


def _scaled(data: Sequences) -> np.ndarray:
    """Inputs whose distances can be compared within a sequence, whatever its start."""
    inputs = own_inputs(data) - own_inputs(data)[:, :1]
    return InputScaling.fit(inputs[within_length(data)]).features(inputs)


class Validator:
    """Squared error a target frame, on fixed episodes."""

    def __init__(self, feed: Feed, holdout: Holdout) -> None:
        self.feed, self.context, self.target = feed, holdout.context, holdout.target

    def score(self, predictor: ConditionalModel | Predictor) -> float:
        return self.feed.error(predictor, self.context, self.target, quickly=True)

    @cached_property
    def trivial(self) -> dict[str, float]:
        """The errors of the predictors that need no model."""
        return {each.__name__: self.score(each) for each in (nearest_frame, pixel_process)}

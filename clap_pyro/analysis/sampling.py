"""New sequences, drawn from a model's priors."""

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from clap_pyro.analysis.concepts import clap_of, notes_of
from clap_pyro.data import Sequences
from clap_pyro.errors import InputError, warn
from clap_pyro.laws import JointLaw, Points
from clap_pyro.laws.group import LawGroup
from clap_pyro.laws.values import side_by_side
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.pieces import canvas
from clap_pyro.runtime.population import between_neighbours
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.runtime.windows import chunks, in_chunks
from clap_pyro.vision.frames import to_uint8

_TRIES = 48
_FEW_STRAYS, _MOST_SHRUNK = 0.25, 0.6
_MARGIN = 0.05
"""The share of its trained range by which a concept may go beyond it."""


@torch.no_grad()
def sample(
    model: TrainedModel, count: int = 1, inputs: ArrayLike | None = None, *, seed: int = 0
) -> Sequences:
    """Draw new sequences, with no context. Parsed laws such as ``np`` have no such prior.

    A law's prior is cut to the range that training showed, since the decoder knows no other. Still
    concepts are drawn together, between those of two training sequences that look alike.

    :param inputs: ``(N,)`` or ``(N, X)``, in the user's unit; by default, the training data's.
    """
    network, population = clap_of(model), notes_of(model).population
    groups = network.law_groups()
    if names := sorted({type(g.function).__name__ for g in groups if not g.has_prior}):
        raise InputError(
            f"The law {', '.join(names)} is parsed from a context, and has no prior without one. "
            "Use `predict --samples`, or train with --law auto, gp or a program."
        )
    if population is None:
        raise InputError(
            f"{model.path} does not record the looks and ranges of its training data. To add "
            f"them, run `train DATA --from {model.path} --freeze networks --steps 1`."
        )
    if count < 1:
        raise InputError(f"--count must be at least 1, not {count}.")
    if (encoder := model.network.measuring_encoder) and encoder.has_backgrounds:
        warn("Backgrounds have no prior, so every draw has the training data's mean one.")
    given = (model.domain.inputs or population.inputs) if inputs is None else inputs
    at, *others = model.domain.shaped(given)
    if others:
        raise InputError("Give one set of inputs for all the draws.")
    images = canvas((count, len(at), *model.domain.shape), None)[0]
    x = torch.tensor(model.domain.scaling.features(at), dtype=torch.float32, device=model.device)
    seen, rng = population.values(network.concepts), np.random.default_rng(seed)
    still = np.array([concept.still for concept in network.descriptions])
    with private_randomness(model.device, seed):
        shared = [group.shared_draw() for group in groups]
        for rows in chunks(count, len(at) * _TRIES):
            z = x.new_zeros(len(images[rows]), len(at), *seen.shape[1:])
            looks = between_neighbours(seen[:, still].reshape(len(seen), -1), len(z), rng)
            z[:, :, still] = z.new_tensor(looks).view(len(z), 1, still.sum(), z.shape[-1])
            for group, values in zip(groups, shared, strict=True):
                if not group.function.pooled:
                    z[:, :, group.columns] = _within_range(group, x, len(z), values, seen)
            present = _shown(z.isfinite(), [c.thing for c in network.descriptions])
            z = network.in_view(z.nan_to_num(0), present).flatten(0, 1)
            frames = to_uint8(in_chunks(network.decode, z, model.domain.shape))
            images[rows] = frames.reshape(images[rows].shape)
    return Sequences(images, at, input_unit=model.domain.input_unit)


def _within_range(
    group: LawGroup, x: Tensor, count: int, shared: dict[str, Tensor], seen: np.ndarray
) -> Tensor:
    """For each sequence and concept, the first draw that fits the range, or else the nearest."""
    spec, batch = group.function.spec, count * _TRIES
    x = x[:, None].expand(batch, -1, -1, -1)
    z = x.new_zeros(*x.shape[:2], 1, spec.concept_size)
    asked = Points(x, z, torch.ones_like(z[..., 0], dtype=torch.bool))
    nothing = Points(x[:, :1], z[:, :1], ~asked.mask[:, :1])
    with pyro.plate("batch", batch, dim=-3):
        latent = group.from_prior(nothing, asked, shared)
    in_order = torch.arange(spec.concepts, device=x.device)
    values = side_by_side([group.predict(latent, nothing, x[:, :, 0])], in_order)
    draws = values.expand((*x.shape[:2], spec.concepts)).sample().unflatten(0, (_TRIES, count))
    own = np.ma.masked_invalid(seen[:, group.concepts])
    low, high = (draws.new_tensor(end.filled(0)) for end in (own.min(0), own.max(0)))
    is_joint = isinstance(group.function, JointLaw)
    wraps = draws.new_tensor(spec.angles or [False] * spec.concepts).bool()
    if not is_joint:  # Rejecting them all would leave mostly the draws that hardly move.
        draws = draws.where(wraps[:, None], _moved_into(draws, low, high))
    beyond = ((draws - (low + high) / 2).abs() - (0.5 + _MARGIN) * (high - low)).relu()
    beyond = beyond.nan_to_num(torch.inf).amax((2, 4), keepdim=True).masked_fill(wraps[:, None], 0)
    if is_joint:
        beyond = beyond.amax(3, keepdim=True)
    if (beyond.amin(0) > 0).float().mean() > _FEW_STRAYS:
        warn(
            f"Many draws of {type(group.function).__name__} leave the range that training showed, "
            "so they may be drawn poorly. Its priors are too wide for these data."
        )
    return draws.take_along_dim(beyond.argmin(0, keepdim=True), 0)[0].to(x)


def _moved_into(draws: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """A path that strays is shifted to a random level in the range, and shrunk if need be."""
    least, most = draws.amin(2, keepdim=True), draws.amax(2, keepdim=True)
    shrinkage = ((high - low) / (most - least)).nan_to_num(1).clamp(_MOST_SHRUNK, 1)
    room = high - low - shrinkage * (most - least)
    moved = low + room * torch.rand_like(room) + shrinkage * (draws - least)
    return moved.where((least < low) | (most > high), draws)


def _shown(present: Tensor, things: list[int | None]) -> Tensor:
    """A thing whose look is absent is left out whole."""
    for thing in set(things) - {None}:
        own = [a for a, owner in enumerate(things) if owner == thing]
        present[:, :, own] = present[:, :, own].all(2, keepdim=True)
    return present

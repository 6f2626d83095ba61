"""Laws as values: parse them from sequences, exchange them, and draw them at any inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from clap_pyro.conditional import UseMeans
from clap_pyro.data.episodes import Episode, gather
from clap_pyro.errors import InputError
from clap_pyro.laws import Law
from clap_pyro.laws.law import stack_points
from clap_pyro.model import Clap
from clap_pyro.nets.base import to_uint8
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.domain import within_length
from clap_pyro.runtime.feed import MOST_POINTS
from clap_pyro.runtime.trained import Data, TrainedModel

_FRAMES_A_CHUNK = 1024
_TARGETS_A_WINDOW = 16


def clap_of(model: TrainedModel) -> Clap:
    if not isinstance(model.network, Clap):
        raise InputError(
            f"{model.path} is a {model.config.model.kind} baseline, which has no concepts or laws. "
            "Use a model trained with --model clap."
        )
    return model.network


@torch.no_grad()
def parse_laws(model: TrainedModel, data: Data, hide: Iterable[int] = ()) -> list[Law]:
    """Each concept's law in each sequence, from its observed frames' mean concepts."""
    network, sequences = clap_of(model), model.prepare(data, hide)
    means = torch.from_numpy(model.encode(sequences)).to(model.device)
    x = model.domain.scaling.features(model.domain.inputs_for(sequences))
    seen = gather(x, sequences.observed, model.device, concepts=lambda *at: means[at])
    assert seen.loc is not None
    laws = [Law(a, seen.x, z, seen.mask) for a, z in enumerate(seen.loc.unbind(2))]
    for group in network.law_groups():
        if group.function.latent_at_targets:
            continue
        parts = [
            group.parse(stack_points([law[rows] for law in laws]), seen.x[rows, :1])
            for rows in _slices(len(sequences), seen.x.shape[1])
        ]
        if found := [part.mean for part in parts if part is not None]:
            for concept, latent in zip(
                group.concepts, torch.cat(found)[:, 0].unbind(1), strict=True
            ):
                laws[concept] = replace(laws[concept], latent=latent)
    return laws


def swap_laws(laws: Sequence[Law], donor: Sequence[Law], concepts: Iterable[int]) -> list[Law]:
    """``laws``, with those of ``concepts`` taken from ``donor``. Chain calls to compose."""
    taken = check_concepts(concepts, len(laws))
    return [donor[a] if a in taken else law for a, law in enumerate(laws)]


@torch.no_grad()
def render_laws(
    model: TrainedModel,
    laws: Sequence[Law],
    inputs: ArrayLike | None = None,
    *,
    samples: int | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Draw the frames that these laws give: uint8 ``(S, N, H, W, C)``.

    :param inputs: ``(N,)``, ``(N, X)`` or ``(S, N, X)`` in the user's unit, such as finer steps
        for slow motion. By default, the inputs that the model was trained on.
    :param samples: make this many draws, on a new first axis. Each samples its latents afresh
        from the laws' points.
    """
    if samples is not None and samples < 1:
        raise InputError(f"--samples must be at least 1, not {samples}.")
    network = clap_of(model)
    laws, x = _aligned(model, laws, inputs, keep_latents=samples is None)
    images = np.zeros((samples or 1, *x.shape[:2], *model.domain.shape), np.uint8)
    with private_randomness(model.device, seed):
        for rows, frames, episode, local in _jobs(model, laws, x):
            for draw in images:
                drawn = network.predict(episode, local, sample=samples is not None)
                draw[rows, frames] = to_uint8(drawn)
    return images if samples else images[0]


@dataclass(frozen=True)
class Curves:
    """The laws' values, each ``(S, N, A, D)``; ``draws`` has a first axis more."""

    mean: np.ndarray
    draws: np.ndarray

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central predictive interval, from the draws."""
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return low, high


@torch.no_grad()
def law_curves(
    model: TrainedModel,
    laws: Sequence[Law],
    inputs: ArrayLike | None = None,
    *,
    samples: int = 100,
    seed: int = 0,
) -> Curves:
    """Evaluate the laws at ``inputs``, as :func:`render_laws` does, without decoding."""
    network = clap_of(model)
    laws, x = _aligned(model, laws, inputs, keep_latents=True)
    values = np.zeros((1 + samples, *x.shape[:2], network.concepts, network.concept_size), "f4")
    with private_randomness(model.device, seed):
        for rows, frames, episode, held in _jobs(model, laws, x):
            free = [replace(law, latent=None) for law in held]
            with UseMeans():
                values[0, rows, frames] = network.sample_concepts(episode, held).cpu().numpy()
            for draw in values[1:]:
                draw[rows, frames] = network.sample_concepts(episode, free).cpu().numpy()
    return Curves(values[0], values[1:])


def edit(
    model: TrainedModel, data: Data, donors: Sequence[tuple[Data, Iterable[int]]]
) -> np.ndarray:
    """Redraw sequence i of ``data`` with some laws from sequence i of each donor.

    :param donors: pairs of a donor's data and the concepts that it gives. A donor of one sequence
        serves them all.
    """
    count = clap_of(model).concepts
    gifts = [(donor, check_concepts(concepts, count)) for donor, concepts in donors]
    taken = [concept for _, concepts in gifts for concept in concepts]
    if len(set(taken)) < len(taken):
        raise InputError("--concepts gives one concept to two donors. Name each concept once.")
    sequences = model.prepare(data)
    laws = parse_laws(model, sequences)
    for donor, concepts in gifts:
        given = model.prepare(donor)
        if 1 < len(given) < len(sequences):
            raise InputError(
                f"--donor has {len(given)} sequences, and the data have {len(sequences)}. Give a "
                "donor with one for each, or with a single one for all."
            )
        laws = swap_laws(laws, parse_laws(model, given[: len(sequences)]), concepts)
    real = within_length(sequences)
    inputs = model.domain.inputs_for(sequences)
    images = render_laws(model, laws, np.where(real[..., None], inputs, inputs[:, :1]))
    images[~real] = 0
    return images


@torch.no_grad()
def traverse(model: TrainedModel, data: Data, concept: int, steps: int = 9) -> np.ndarray:
    """Move one concept of the first frame over its range in ``data``: ``(D, steps, H, W, C)``."""
    network = clap_of(model)
    check_concepts([concept], network.concepts)
    sequences = model.prepare(data)
    means = torch.from_numpy(model.encode(sequences)[sequences.observed]).to(model.device)
    low, high = np.quantile(means[:, concept].cpu().numpy(), [0.01, 0.99], axis=0)
    z = means[0].repeat(network.concept_size, steps, 1, 1)
    for dim in range(network.concept_size):
        z[dim, :, concept, dim] = torch.linspace(low[dim], high[dim], steps)
    return to_uint8(network.decode(z))


def check_concepts(concepts: Iterable[int], count: int) -> set[int]:
    chosen = set(concepts)
    for concept in chosen - set(range(count)):
        raise InputError(f"--concepts: there is no concept {concept}. Use 0 to {count - 1}.")
    return chosen


def _aligned(
    model: TrainedModel, laws: Sequence[Law], inputs: ArrayLike | None, keep_latents: bool
) -> tuple[list[Law], np.ndarray]:
    """The laws and the scaled inputs, each with one row for every sequence."""
    expected = list(range(clap_of(model).concepts))
    if [law.concept for law in laws] != expected:
        raise InputError(f"Give one law for each of the concepts {expected}, in that order.")
    if inputs is None and model.domain.inputs is None:
        raise InputError("The training sequences had different inputs, so give `inputs`.")
    values = np.asarray(model.domain.inputs if inputs is None else inputs, float)
    if not (1 <= values.ndim <= 3 and values.size and np.isfinite(values).all()):
        raise InputError("`inputs` must be finite numbers, shaped (N,), (N, X) or (S, N, X).")
    values = model.domain.checked(values[:, None] if values.ndim == 1 else values)
    values = values.reshape(-1, *values.shape[-2:])
    model.domain.warn_outside(values)
    sizes = {len(values), *map(len, laws)}
    if len(sizes - {1}) > 1:
        raise InputError(f"The laws and inputs are for {sorted(sizes)} sequences. Make them agree.")
    count = max(sizes)
    laws = [law if len(law) == count else law[[0] * count] for law in laws]
    laws = [law if keep_latents else replace(law, latent=None) for law in laws]
    return laws, model.domain.scaling.features(np.broadcast_to(values, (count, *values.shape[1:])))


def _jobs(
    model: TrainedModel, laws: list[Law], x: np.ndarray
) -> Iterator[tuple[slice, slice, Episode, list[Law]]]:
    """Pieces that fit memory: their sequences, their frames, and the model's two arguments."""
    points = max(law.mask.shape[1] for law in laws)
    step = _TARGETS_A_WINDOW if points > MOST_POINTS else MOST_POINTS
    for rows in _slices(len(x), min(x.shape[1], step) + min(points, MOST_POINTS)):
        for start in range(0, x.shape[1], step):
            frames = slice(start, start + step)
            part = x[rows, frames]
            target = gather(part, np.ones(part.shape[:2], bool), model.device)
            empty = gather(part, np.zeros(part.shape[:2], bool), model.device)
            yield rows, frames, Episode(empty, target), [_near(w[rows], target.x) for w in laws]


def _near(law: Law, x_target: Tensor) -> Law:
    """The law with only the points nearest to the targets, if it has too many."""
    if law.mask.shape[1] <= MOST_POINTS:
        return law
    gaps = torch.cdist(law.x, x_target).masked_fill(~law.mask.unsqueeze(-1), torch.inf)
    nearest = gaps.argsort(1).argsort(1).amin(-1).argsort(1)[:, :MOST_POINTS]
    x, z = (value.take_along_dim(nearest.unsqueeze(-1), 1) for value in (law.x, law.z))
    return replace(law, x=x, z=z, mask=law.mask.take_along_dim(nearest, 1))


def _slices(count: int, frames_each: int) -> list[slice]:
    size = max(_FRAMES_A_CHUNK // frames_each, 1)
    return [slice(start, start + size) for start in range(0, count, size)]

"""Laws as values: parse them from sequences, exchange them, and draw them at any inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike

from clap_pyro.analysis.concepts import Selection, check_concepts, clap_of, find_concepts
from clap_pyro.data.episodes import gather
from clap_pyro.errors import InputError
from clap_pyro.laws import JointLaw, Law
from clap_pyro.laws.law import stack_points
from clap_pyro.laws.points import excess
from clap_pyro.laws.values import centre
from clap_pyro.runtime.abilities import HasLaws, too_sure
from clap_pyro.runtime.devices import private_randomness
from clap_pyro.runtime.domain import within_length
from clap_pyro.runtime.pieces import canvas, law_pieces, paint
from clap_pyro.runtime.trained import Data, TrainedModel
from clap_pyro.runtime.windows import chunks
from clap_pyro.vision.frames import to_uint8
from clap_pyro.vision.layout import BACKGROUND


@torch.no_grad()
def parse_laws(model: TrainedModel, data: Data, hide: Iterable[int] = ()) -> list[Law]:
    """Each concept's law in each sequence, from its observed frames' mean concepts."""
    network, sequences = clap_of(model), model.prepare(data, hide)
    feed = model.feed(sequences)
    evidence = feed.evidence(network)
    x = model.domain.scaling.features(model.domain.inputs_for(sequences))
    seen = gather(x, sequences.observed, model.device, concepts=lambda *at: evidence[at])
    assert seen.loc is not None
    masks, extra = (
        seen.concept_mask.expand(seen.loc.shape[:3]),
        excess(seen.deviation, network.sigma_z),
    )
    laws = [
        Law(a, seen.x, z, masks[:, :, a], None, None if extra is None else extra[:, :, a])
        for a, z in enumerate(seen.loc.unbind(2))
    ]
    if backgrounds := feed.backgrounds(network, np.arange(len(sequences))):
        a = [concept.name for concept in network.descriptions].index(BACKGROUND)
        laws[a] = replace(laws[a], background=backgrounds.pictures)
    frames = (~sequences.observed).argsort(1, kind="stable")

    def fetch(*at: torch.Tensor) -> torch.Tensor:
        rows, points = (index.cpu().numpy() for index in at)
        return feed.frames(rows, frames[rows, points])

    if album := network.album(seen, fetch):
        a = next((a for a, concept in enumerate(network.descriptions) if concept.still), -1)
        laws[a] = replace(laws[a], background=album)
    for group in network.law_groups():
        if group.function.latent_at_targets:
            continue
        parts = [
            group.parse(stack_points([law[rows] for law in laws]), seen.x[rows, :1])
            for rows in chunks(len(sequences), seen.x.shape[1])
        ]
        if found := [centre(part) for part in parts if part is not None]:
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
    return _painted(model, laws, inputs, False, samples, seed)


def redraw(model: TrainedModel, laws: Sequence[Law], inputs: ArrayLike) -> np.ndarray:
    """As :func:`render_laws`, but a pose that was measured at one of the inputs is not smoothed."""
    return _painted(model, laws, inputs, model.network.measuring_encoder is not None, None, 0)


def _painted(
    model: TrainedModel,
    laws: Sequence[Law],
    inputs: ArrayLike | None,
    keeps_measures: bool,
    samples: int | None,
    seed: int,
) -> np.ndarray:
    laws, x = _aligned(model, laws, inputs)
    images = canvas((*x.shape[:2], *model.domain.shape), samples)
    pieces = (
        replace(p, keeps_measures=keeps_measures) for p in law_pieces(clap_of(model), laws, x)
    )
    return paint(images, model.network, pieces, samples is not None, seed)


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
    laws, x = _aligned(model, laws, inputs)
    values = np.zeros((1 + samples, *x.shape[:2], network.concepts, network.concept_size), "f4")
    with private_randomness(model.device, seed):
        for piece in law_pieces(network, laws, x):
            for number, draw in enumerate(values):
                draw[piece.at] = piece.concepts(network, sample=number > 0).cpu().numpy()
    return Curves(values[0], values[1:])


def edit(model: TrainedModel, data: Data, donors: Sequence[tuple[Data, Selection]]) -> np.ndarray:
    """Redraw sequence i of ``data`` with some laws from sequence i of each donor.

    :param donors: pairs of a donor's data and the concepts that it gives: numbers, names,
        ``"still"`` or ``"moving"``. A donor of one sequence serves them all.
    """
    clap_of(model)
    sequences = model.prepare(data)
    gifts = [(donor, find_concepts(model, concepts, sequences)) for donor, concepts in donors]
    taken = [concept for _, concepts in gifts for concept in concepts]
    if len(set(taken)) < len(taken):
        raise InputError("--concepts gives one concept to two donors. Name each concept once.")
    for group, (_, concepts) in product(clap_of(model).law_groups(), gifts):
        own, law = set(group.concepts), group.function
        if (
            isinstance(law, JointLaw)
            and not law.follows_points
            and own & set(concepts)
            and own - set(concepts)
        ):
            raise InputError(
                f"--concepts: {sorted(own)} follow one joint law, which would blend the two "
                "sequences. Take all of them from one donor, or none."
            )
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
    images = redraw(model, laws, np.where(real[..., None], inputs, inputs[:, :1]))
    images[~real] = 0
    return images


def traverse(model: TrainedModel, data: Data, concept: int | str, steps: int = 9) -> np.ndarray:
    """Move one concept of the first frame over its range in ``data``: ``(D, steps, H, W, C)``."""
    network, sequences = clap_of(model), model.prepare(data)
    number, *others = find_concepts(model, [concept], sequences)
    if others:
        raise InputError(f"{concept!r} stands for several concepts. Traverse one at a time.")
    means = torch.from_numpy(model.encode(sequences)[sequences.observed]).to(model.device)
    known = means.isfinite().all(2)
    if not (shown := known[:, number]).any():
        raise InputError("No frame shows that concept, so there is none to start from.")
    fullest = known[shown].sum(1).argsort(descending=True, stable=True)
    return traversal(network, means[shown][fullest], number, steps)


@torch.no_grad()
def traversal(network: HasLaws, means: torch.Tensor, concept: int, steps: int = 9) -> np.ndarray:
    low, high = np.quantile(means[:, concept].cpu().numpy(), [0.01, 0.99], axis=0)
    start = network.in_view(means[0].nan_to_num(0), means[0].isfinite())
    z = start.repeat(network.concept_size, steps, 1, 1)
    for dim in range(network.concept_size):
        z[dim, :, concept, dim] = torch.linspace(low[dim], high[dim], steps)
    return to_uint8(network.decode(z))


def _aligned(
    model: TrainedModel, laws: Sequence[Law], inputs: ArrayLike | None
) -> tuple[list[Law], np.ndarray]:
    """The laws and the scaled inputs, each with one row for every sequence."""
    expected = list(range(clap_of(model).concepts))
    if [law.concept for law in laws] != expected:
        raise InputError(f"Give one law for each of the concepts {expected}, in that order.")
    inputs = model.domain.inputs if inputs is None else inputs
    if inputs is None:
        raise InputError("The training sequences had different inputs, so give `inputs`.")
    values = model.domain.shaped(inputs)
    model.domain.warn_outside(values, too_sure(model.network))
    sizes = {len(values), *map(len, laws)}
    if len(sizes - {1}) > 1:
        raise InputError(f"The laws and inputs are for {sorted(sizes)} sequences. Make them agree.")
    count = max(sizes)
    laws = [law if len(law) == count else law[[0] * count] for law in laws]
    return laws, model.domain.scaling.features(np.broadcast_to(values, (count, *values.shape[1:])))

"""Answering Raven's matrices with a model's laws, and saying why."""

from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clap_pyro.analysis.concepts import clap_of, concept_names
from clap_pyro.data import BUILTIN_NAMES, RavenPuzzles, ReadOptions, raven_puzzles, read_raven
from clap_pyro.data.generators.matrices import GRID
from clap_pyro.data.pixels import resize
from clap_pyro.data.raven import CONTEXT
from clap_pyro.data.readers.account import some
from clap_pyro.data.sequences import Sequences
from clap_pyro.errors import InputError, warn
from clap_pyro.files import PathLike
from clap_pyro.laws import Points
from clap_pyro.laws.discrete import Rules
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.trained import TrainedModel
from clap_pyro.runtime.windows import chunks, in_chunks
from clap_pyro.scores import sse

_LEAST_SPREAD = 2  # in units of sigma_z: a concept that varies less is not in use
_MOST_UNDRAWN = 0.4
"""A redrawn context's error, over the mean image's. On fresh puzzles of our generator, the bundled
models have at most 0.30 on their own layout, and at least 0.47 on the other three."""


@dataclass(frozen=True)
class Solutions:
    """What :func:`solve` returns.

    :param puzzles: at the model's size.
    :param probabilities: of each candidate, ``(puzzle, 8)``.
    :param drawn: the missing panels, uint8 ``(puzzle, H, W, C)``, from the context alone.
    :param rules: for each concept in use, each rule's probability ``(puzzle,)`` given the context.
    :param names: of those concepts; a concept that the user has not named is "concept 3".
    :param foreign: the puzzles that the model is not for, since it cannot redraw their panels.
    """

    puzzles: RavenPuzzles
    probabilities: np.ndarray
    drawn: np.ndarray
    rules: dict[int, dict[str, np.ndarray]]
    names: dict[int, str]
    foreign: list[int] = field(default_factory=list)

    @property
    def choices(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def accuracy(self) -> float | None:
        target = self.puzzles.target
        return None if target is None else float(np.mean(self.choices == target))

    @property
    def caution(self) -> str:
        """Which puzzles the model is not for, by folder where all of a folder's are. Or nothing."""
        if not self.foreign:
            return ""
        names = self.puzzles.names or [f"puzzle {number}" for number in range(len(self.puzzles))]
        foreign = set(self.foreign)
        mixed = {dirname(name) for number, name in enumerate(names) if number not in foreign} | {""}
        places = (
            names[n] if dirname(names[n]) in mixed else f"{dirname(names[n])}/"
            for n in self.foreign
        )
        return (
            f"The model is not for {len(foreign):,} of the {len(names):,} puzzles, so it only "
            f"guesses at them: {some(list(dict.fromkeys(places)))}. It cannot redraw their "
            "panels. Use a model that is trained on their layout."
        )

    def explanation(self, puzzle: int) -> list[dict[str, Any]]:
        """Each concept's likeliest rule in one puzzle, with its probability."""
        likeliest = {
            concept: max((float(shares[puzzle]), rule) for rule, shares in rules.items())
            for concept, rules in self.rules.items()
        }
        return [
            {"concept": concept, "name": self.names[concept], "rule": rule, "probability": share}
            for concept, (share, rule) in likeliest.items()
        ]

    def summary(self) -> dict[str, Any]:
        """What ``solve --json`` prints."""
        return {
            "choices": self.choices.tolist(),
            **({} if self.accuracy is None else {"accuracy": self.accuracy}),
            **({"files": list(self.puzzles.names)} if self.puzzles.names else {}),
            "foreign": self.foreign,
            "probabilities": self.probabilities.round(4).tolist(),
            "rules": [self.explanation(puzzle) for puzzle in range(len(self.puzzles))],
        }


@torch.no_grad()
def solve(
    model: TrainedModel, data: RavenPuzzles | PathLike, *, read_options: ReadOptions | None = None
) -> Solutions:
    """Choose the candidate that the ``rules`` laws find likeliest, each one scored alone.

    :param data: puzzles, a folder of official files, an ``.npz`` with ``image``, or a built-in
        layout's name, which gives 1,000 fresh ones.
    """
    network, shape = model.network, model.domain.shape
    groups = network.law_groups() if isinstance(network, HasLaws) else []
    ruled = [(group, group.function) for group in groups if isinstance(group.function, Rules)]
    if not ruled:
        raise InputError(
            f"{model.path} has no rules law, which solve needs. Use a raven-* model, or train "
            "one with --law rules."
        )
    puzzles = _at_size(data, shape, read_options)
    panels = torch.from_numpy(puzzles.images).to(model.device)
    codes = in_chunks(network.encode, panels.flatten(0, 1), shape).unflatten(0, panels.shape[:2])
    # A model that was trained on nine numbered frames knows the cells by number.
    grids = puzzles.grids()
    grids = Sequences(grids.images, model.domain.inputs or GRID, grids.observed)
    x = torch.from_numpy(model.domain.scaling.features(model.domain.inputs_for(grids)[0]))

    scores, rules, named = torch.zeros((), device=model.device), {}, concept_names(model)
    for group, law in ruled:
        own = codes[:, :, list(group.concepts)].flatten(2)
        parts = [weigh(law, x.to(own), own[part]) for part in chunks(len(own))]
        scores = scores + torch.cat([part.scores for part in parts])
        for number, spread in enumerate(own.std((0, 1)).tolist()):
            concept = group.concepts[number // law.spec.concept_size]
            if concept in named or spread > _LEAST_SPREAD * law.spec.sigma_z:
                rules[concept] = {
                    rule: torch.cat([part.rules[rule][:, number] for part in parts]).cpu().numpy()
                    for rule in parts[0].rules
                }
    names = {a: named[a].name if a in named else f"concept {a}" for a in rules}
    probabilities = scores.double().softmax(1).cpu().numpy()
    drawn, foreign = model.predict(grids)[:, CONTEXT], _foreign(model, panels, codes)
    solutions = Solutions(puzzles, probabilities, drawn, rules, names, foreign)
    if foreign:
        warn(solutions.caution)
    return solutions


def _foreign(model: TrainedModel, panels: Tensor, codes: Tensor) -> list[int]:
    network, (height, width, channels) = clap_of(model), model.domain.shape
    shares = []
    for part in chunks(len(panels), shape=(CONTEXT * height, width, channels)):
        given = panels[part, :CONTEXT]
        redrawn = sse(given, network.decode(codes[part, :CONTEXT]).clamp(0, 1))
        shares += (redrawn.sum(1) / sse(given, model.network.mean_image).sum(1)).tolist()
    return [puzzle for puzzle, share in enumerate(shares) if share > _MOST_UNDRAWN]


@dataclass(frozen=True)
class Weighing:
    """The candidates' log scores, and each rule's probability for each concept."""

    scores: Tensor
    rules: dict[str, Tensor]


def weigh(law: Rules, x: Tensor, codes: Tensor) -> Weighing:
    """``x`` has the nine cells' inputs. ``codes`` has the context, then the candidates."""
    points = grid_points(x, codes[:, : CONTEXT + 1], CONTEXT)
    ratios = law.held_out(points).log_ratio(codes[:, CONTEXT:])
    return Weighing(ratios[:, :, CONTEXT].sum(1), law.explain(points))


def grid_points(x: Tensor, codes: Tensor, seen: int) -> Points:
    """The points of grids ``(puzzle, 9, number)``, of which the first ``seen`` are unmasked."""
    mask = (torch.arange(len(x), device=x.device) < seen)[:, None].expand(codes.shape)
    return Points(x[:, None].expand(*codes.shape, -1), codes.unsqueeze(-1), mask)


def _at_size(
    data: RavenPuzzles | PathLike, shape: tuple[int, int, int], options: ReadOptions | None
) -> RavenPuzzles:
    if isinstance(data, str) and data in BUILTIN_NAMES:
        data = raven_puzzles(data)
    if not isinstance(data, RavenPuzzles):
        data = read_raven(data, options, size=shape[:2])
    images = np.stack([resize(panels, shape[:2], shape[2]) for panels in data.images])
    return replace(data, images=images)

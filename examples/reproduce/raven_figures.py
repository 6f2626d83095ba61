"""The figures of docs/raven.md for one model. The arguments are MODEL LAYOUT [I-RAVEN.npz ...].

The true rules and levels serve only here, to score.
"""

import json
import sys
import tempfile
import warnings
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

import clap_pyro
from clap_pyro.data import RavenPuzzles, raven_puzzles, read_raven
from clap_pyro.reasoning import Solutions


def drawing(solutions: Solutions) -> dict[str, float]:
    """The drawn panel's squared error, and how often the right candidate is the nearest to it."""
    puzzles = solutions.puzzles
    gaps = (puzzles.images[:, 8:] - solutions.drawn[:, None].astype("f4")) / 255
    errors = np.square(gaps).sum((2, 3, 4))
    return {
        "nearest": float(np.mean(errors.argmin(1) == puzzles.target)),
        "error": float(errors[np.arange(len(errors)), puzzles.target].mean()),
    }


def explained(solutions: Solutions) -> dict[str, float]:
    """How often each attribute's rule is named, by the one concept that is matched to it."""
    truth, count = solutions.puzzles.rules, len(solutions.puzzles)
    named = np.array([[law["rule"] for law in solutions.explanation(p)] for p in range(count)])
    varied = {name: rules for name, rules in truth.items() if len(set(rules)) > 1}
    hits = np.array([(rules == named.reshape(count, -1).T).mean(1) for rules in varied.values()])
    shares = dict.fromkeys(varied, 0.0)
    for attribute, concept in zip(*linear_sum_assignment(hits, maximize=True), strict=True):
        shares[list(varied)[attribute]] = float(hits[attribute, concept])
    return shares


def blanked(puzzles: RavenPuzzles) -> RavenPuzzles:
    images = puzzles.images.copy()
    images[:, :8] = 255
    return replace(puzzles, images=images)


def untrained(layout: str) -> clap_pyro.TrainedModel:
    config = {"training": {"learning_rate": 1e-12, "sequences": 500}}
    with tempfile.TemporaryDirectory() as folder:
        return clap_pyro.train(layout, folder, config=config, steps=1, progress_bar=False)


def figures(
    model: clap_pyro.TrainedModel, control: clap_pyro.TrainedModel, puzzles: RavenPuzzles
) -> dict:
    solutions = clap_pyro.solve(model, puzzles)
    return {
        "accuracy": solutions.accuracy,
        "blanked": clap_pyro.solve(model, blanked(solutions.puzzles)).accuracy,
        "untrained": clap_pyro.solve(control, puzzles).accuracy,
        **drawing(solutions),
        "concepts": list(solutions.rules),
        **({"explained": explained(solutions)} if puzzles.rules else {}),
    }


if __name__ == "__main__":
    name, layout, *files = sys.argv[1:]
    sets = {"fresh": raven_puzzles(layout, 500), **{file: read_raven(file) for file in files}}
    warnings.simplefilter("ignore", clap_pyro.ClapWarning)  # The controls are meant to fail.
    models = clap_pyro.load(name), untrained(layout)
    print(json.dumps({key: figures(*models, own) for key, own in sets.items()}))

"""Forecast three outside benchmarks from pixels, with and without forces. It resumes.

python examples/reproduce/forces.py FOLDER [NAME ...]

The folder has NAME-train.npz and NAME-test.npz, in which each ball has a colour channel.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import clap_pyro

RESULTS = Path(__file__).parents[2] / "docs" / "results" / "forces.json"
GIVEN, AHEAD = 8, {"billiards": 10, "spring": 12, "three-body": 12}


def centroids(images):
    """``(sequence, frame, channel, axis)``, from the frame's corner."""
    mass = images.sum((2, 3)).clip(1)
    across, down = (np.arange(side) + 0.5 for side in images.shape[3:1:-1])
    moments = np.einsum("snhwc,w->snc", images, across), np.einsum("snhwc,h->snc", images, down)
    return np.stack(moments, -1) / mass[..., None]


def score(name, places, test):
    """The mean distance in pixels; for billiards, its sum over the frames in a box of side 2."""
    truth = test["factors"].reshape(*test["factors"].shape[:2], -1, 2)
    first = centroids(test["images"][:, :1])[:, 0]
    channels = linear_sum_assignment(np.abs(truth[:, 0, :, None] - first[:, None]).sum((0, 3)))[1]
    misses = places[:, :, channels] - truth[:, GIVEN : GIVEN + AHEAD[name]]
    distance = float(np.linalg.norm(misses, axis=-1).mean())
    return distance * AHEAD[name] * 2 / test["images"].shape[2] if name == "billiards" else distance


def forecast(name, model, test):
    given = clap_pyro.Sequences(test["images"][:, :GIVEN], test["inputs"][:GIVEN])
    drawn = model.predict(given, at=test["inputs"][GIVEN : GIVEN + AHEAD[name]])
    return score(name, centroids(drawn) * test["images"].shape[2] / drawn.shape[2], test)


def run(name, folder):
    train, test = folder / f"{name}-train.npz", dict(np.load(folder / f"{name}-test.npz"))
    before, last = centroids(test["images"][:, GIVEN - 2 : GIVEN]).swapaxes(0, 1)[:, :, None]
    steady = last + (last - before) * np.arange(1, AHEAD[name] + 1)[:, None, None]
    with tempfile.TemporaryDirectory() as out:
        model = clap_pyro.train(train, Path(out, "forces"), minutes=5, progress_bar=False)
        frozen = {"start_from": model, "freeze": "networks", "law": "auto", "progress_bar": False}
        apart = clap_pyro.train(train, Path(out, "auto"), **frozen)
        shared = clap_pyro.read_laws(model, model.prepare(train)[:1]).get("shared", [])
        return {
            "forces": forecast(name, model, test),
            "independent": forecast(name, apart, test),
            "steady": score(name, steady, test),
            "constants": {law["form"]: law["constants"] for law in shared},
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(AHEAD))
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    for name in (name for name in args.names if name not in results):
        results[name] = run(name, args.folder)
        args.results.write_text(json.dumps(results, indent=1) + "\n")

"""Measure laws with shared constants, and draws from the prior.

python examples/reproduce/joint_laws.py --pendulum double-pendulum.csv --picture draws.png
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import clap_pyro
from clap_pyro.analysis import Strip, save_picture

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))
WORLDS = ("thrown", "pendulum", "spinner", "lamp", "pair")
MAKERS = {"a": 0.4914, "b": 58.96, "c": 0.8824, "e": 50.11}


def coverage(sets=200):
    """How often the 90% intervals hold, in simulated sets of 20 throws of 8 points."""
    from examples.laws.shared_gravity import Fall

    t, held = np.linspace(0, 1, 8), {"g": 0, "noise": 0}
    for seed in range(sets):
        rng = np.random.default_rng(seed)
        truth = {"g": rng.normal(0, 10), "noise": rng.lognormal(-3, 1)}
        start, speed = rng.normal(0, 5, (2, 20, 1))
        y = start + speed * t + truth["g"] * t**2 / 2 + rng.normal(0, truth["noise"], (20, 8))
        laws = clap_pyro.read_laws(clap_pyro.Concepts(y[..., None], t, ["y"]), law=Fall, seed=seed)
        for name, ends in laws["shared"][0]["constants"].items():
            held[name] += bool(ends["low"] <= truth[name] <= ends["high"])
    return {"sets": sets} | {name: count / sets for name, count in held.items()}


def pendulum(file):
    from examples.laws.double_pendulum import DoublePendulum

    started = time.process_time()
    found = clap_pyro.read_laws(clap_pyro.read_tracks(file), law=DoublePendulum)["shared"][0]
    rows = {name: found["constants"][name] | {"makers": value} for name, value in MAKERS.items()}
    return {"constants": rows, "core_seconds": round(time.process_time() - started)}


def draws(name, strips):
    """Each figure is that of 100 draws, over that of 100 new sequences of the world."""
    world = clap_pyro.data.WORLDS[name]
    with tempfile.TemporaryDirectory() as folder:
        model = clap_pyro.train(name, folder, steps=300, progress_bar=False)
        drawn = clap_pyro.sample(model, 100).to_array()
    strips.append([Strip(f"{name} {k + 1}", drawn[k], True) for k in range(2)])
    real = world.sequences("fresh", 100), world.sequences("train")
    sets = drawn, *(world.info.render(data.factors) for data in real)  # Without camera noise.
    ours, fresh, trained = (frames[:, :, ::2, ::2].astype(np.float32) for frames in sets)

    def nearest(frames):
        a, b = frames.reshape(len(frames), -1), trained.reshape(len(trained), -1)
        a, b = a - b.mean(0), b - b.mean(0)
        return np.median(((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T).min(1))

    measures = {
        "variance": lambda frames: frames.var(0).mean(),
        "motion": lambda frames: np.square(np.diff(frames, axis=1)).mean(),
        "nearest": nearest,
    }
    return {key: float(measure(ours) / measure(fresh)) for key, measure in measures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pendulum", help="the table of tracks; without it, that fit is skipped")
    parser.add_argument("--picture", help="a .png for two draws from each world")
    parser.add_argument(
        "--results", type=Path, default=ROOT / "docs" / "results" / "joint-laws.json"
    )
    args, strips = parser.parse_args(), []
    results = {"coverage": coverage(), "draws": {name: draws(name, strips) for name in WORLDS}}
    results |= {"pendulum": pendulum(args.pendulum)} if args.pendulum else {}
    args.results.write_text(json.dumps(results, indent=1) + "\n")
    if args.picture:
        save_picture(args.picture, strips)

"""How often a law is trusted in drawn tracks, and how often its 90% interval holds the truth.

python examples/reproduce/trust.py --seed 1 --results docs/results/trust.json

With --alone each track is its own table. Otherwise a kind's tracks share one, and so their priors.
"""

import argparse
import json
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from clap_pyro import Concept, Concepts, read_laws

SECONDS, NOISE = 4.0, 0.05
"""A true law's noise is this share of its curve's standard deviation."""


def random_walk(rng, t):
    return rng.normal(size=len(t)).cumsum(), {}


def smooth_path(rng, t):
    """A Gaussian process whose length is 10 to 30% of the track, under 0.5 to 5% of noise."""
    length = SECONDS * rng.uniform(0.1, 0.3)
    waves = np.cos(np.outer(t, rng.normal(size=200) / length) + rng.uniform(0, 2 * np.pi, 200))
    path = waves.sum(1)
    return path + path.std() * 0.05 * 10 ** -rng.random() * rng.normal(size=len(t)), {}


def line(rng, t):
    slope = rng.choice([-1, 1]) * rng.uniform(10, 60)
    return slope * t, {"slope": slope}


def parabola(rng, t):
    acceleration = rng.choice([-1, 1]) * rng.uniform(20, 100)
    return acceleration * (t - rng.uniform(0, SECONDS)) ** 2 / 2, {"acceleration": acceleration}


def oscillator(rng, t):
    period, fade = SECONDS / rng.uniform(1.5, 5), np.exp(-rng.uniform(0, 0.2) * t)
    return 40 * fade * np.cos(2 * np.pi * (t / period + rng.random())), {"period": period}


def periodic(rng, t):
    period = SECONDS / rng.uniform(2.2, 3.5)
    angle = 2 * np.pi * (t / period + rng.random())
    second = rng.uniform(20, 60) * np.cos(2 * angle + rng.uniform(0, 2 * np.pi))
    return 30 * np.cos(angle) + second, {"period": period}


def growth(rng, t):
    doubling_time = SECONDS / rng.uniform(3, 6)
    return 10 * 2 ** (t / doubling_time), {"doubling_time": doubling_time}


def drag(rng, t):
    speed, lag = rng.uniform(30, 60), SECONDS * rng.uniform(0.15, 0.3)
    return speed * (t + lag * np.expm1(-t / lag)), {"terminal_speed": speed}


def bounce(rng, t):
    flight, restitution = SECONDS / rng.uniform(1.7, 2.3), rng.uniform(0.8, 0.95)
    ends = (
        np.r_[0, np.cumsum(flight * restitution ** np.arange(8))] - rng.uniform(0.2, 0.6) * flight
    )
    k = np.searchsorted(ends, t)
    return -50 * (t - ends[k - 1]) * (ends[k] - t), {"acceleration": 100.0}


KINDS = (random_walk, smooth_path, line, parabola, oscillator, periodic, growth, drag, bounce)


def scores(kind, points, count, is_alone, seed):
    rng, t = np.random.default_rng([seed, points]), np.linspace(0, SECONDS, points)
    tracks, truths = zip(*(kind(rng, t) for _ in range(count)), strict=True)
    tracks = np.array(tracks)
    if truths[0]:
        tracks += NOISE * tracks.std(1, keepdims=True) * rng.normal(size=tracks.shape)
    concept = Concept("area") if kind is growth else Concept("x", "place")
    table = Concepts(tracks[..., None], t, [concept])
    tables = list(table) if is_alone else [table]
    laws = [each["laws"][0] for part in tables for each in read_laws(part)["sequences"]]
    row = {"trusted": np.mean([law["trusted"] for law in laws])}
    if truths[0]:
        (name,) = truths[0]
        given = [
            (law["constants"].get(name), own[name]) for law, own in zip(laws, truths, strict=True)
        ]
        holds = [ends["low"] <= true <= ends["high"] for ends, true in given if ends]
        row |= {"given": len(holds) / count, "holds": np.mean(holds or np.nan)}
    return {key: round(float(value), 3) for key, value in row.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'line/24'")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--results", type=Path)
    args = parser.parse_args()
    results = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    for kind in KINDS:
        for points in (24, 120):
            job = f"{kind.__name__}/{points}/{'alone' if args.alone else 'together'}"
            if any(fnmatch(job, f"{pattern}*") for pattern in args.patterns):
                results[job] = scores(kind, points, args.count, args.alone, args.seed)
                print(job, results[job], flush=True)
    if args.results:
        args.results.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

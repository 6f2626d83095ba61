"""Solve fresh Raven's matrices with a bundled model, and write a report of the rules it found."""

import argparse
from pathlib import Path

import clap_pyro
from clap_pyro.data import raven_puzzles
from clap_pyro.reasoning import save_solutions

LAYOUTS = ["raven-center", "raven-left-right", "raven-up-down", "raven-out-in"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("layouts", nargs="*", default=LAYOUTS, help=", ".join(LAYOUTS))
parser.add_argument("--count", type=int, default=200, help="puzzles of each layout")
parser.add_argument("--train", action="store_true", help="train a model first, in a few minutes")
parser.add_argument("--out", type=Path, default=Path("runs"), help="the folder for the reports")
args = parser.parse_args()

for layout in args.layouts:
    model = clap_pyro.train(layout) if args.train else clap_pyro.load(layout)
    solutions = clap_pyro.solve(model, raven_puzzles(layout, args.count, seed=1))
    print(f"{layout}: {solutions.accuracy:.1%} solved. In the first puzzle:")
    for law in solutions.explanation(0):
        print(f"  {law['name']} follows {law['rule']} ({law['probability']:.2f})")
    save_solutions(solutions, args.out / f"{layout}.html")
    print(args.out / f"{layout}.html")

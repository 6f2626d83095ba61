"""Two things, with no labels and no settings: swap two sequences' looks, and read a clip's law."""

import argparse
import logging

from draw_clip import PERIODS, write_clip

import clap_pyro
from clap_pyro.analysis import save_edit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=0.6, help="the budget of each training")
minutes = parser.parse_args().minutes
logging.basicConfig(format="%(message)s")
logging.getLogger("clap_pyro").setLevel(logging.INFO)

print("1. Thrown shapes: each keeps its path, and takes another's look.", flush=True)
model = clap_pyro.train("thrown", minutes=minutes)
throws, donors = (clap_pyro.generate("thrown", count=4, seed=seed) for seed in (1, 2))
for name in ("swap.png", "swap.gif"):
    save_edit(model, throws, [(donors, "still")], model.path / name)
    print(model.path / name)

print(f"2. A noisy clip of a spring, whose true period is {PERIODS['spring']} s.", flush=True)
clip = model.path / "spring.mp4"
write_clip("spring", clip, seconds=6)
found = clap_pyro.discover(clip, minutes=minutes)
print(found, found.report, sep="\n")

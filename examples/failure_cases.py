"""For four bundled models, the worst prediction among 200 test sequences."""

import argparse
from pathlib import Path

import numpy as np

import clap_pyro
from clap_pyro.analysis import Strip, save_picture
from clap_pyro.data import builtin

HIDDEN = {
    "boba-1": [8, 9, 10, 11],
    "boba-2": [4, 5, 6, 7],
    "crpm-triangle": [6, 7, 8],
    "crpm-circle": [0, 1, 5],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("runs/pictures"))
out = parser.parse_args().out / "failure-cases.png"

blocks = []
for name, hidden in HIDDEN.items():
    data = builtin(name, "test", 200)
    truth, predicted = data.to_array(), clap_pyro.load(name).predict(data, hidden)
    errors = np.square(predicted[:, hidden] / 255 - truth[:, hidden] / 255).sum((1, 2, 3, 4))
    worst, drawn = errors.argmax(), ~data.hide(hidden).observed[0]
    print(f"{name}: worst {errors.max():.0f}, median {np.median(errors):.0f}")
    blocks.append([Strip(name, truth[worst]), Strip("prediction", predicted[worst], drawn)])
save_picture(out, blocks)
print(out)

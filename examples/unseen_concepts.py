"""The boba-2 model on colours and shapes that it never saw: does the law of motion carry over?

Position is scored apart from appearance, by finding the two objects in the predicted frame.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import clap_pyro
from clap_pyro.analysis import Strip, save_picture
from clap_pyro.data import builtin

HIDDEN = [3, 8]


def centres(frame: np.ndarray) -> np.ndarray:
    """The middles of a frame's two objects, by 2-means on its lit pixels."""
    lit = np.argwhere(frame.max(-1) > 0.4 * frame.max())[:, ::-1] + 0.5
    first = lit[np.linalg.norm(lit - lit.mean(0), axis=1).argmax()]
    found = np.stack([first, lit[np.linalg.norm(lit - first, axis=1).argmax()]])
    for _ in range(5):
        owner = np.linalg.norm(lit[:, None] - found, axis=2).argmin(1)
        found = np.stack([lit[owner == k].mean(0) for k in range(2)])
    return found


def position_error(frames: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each frame's mean distance in pixels from the true places, under the better pairing."""
    found = np.stack([centres(frame) for frame in frames.reshape(-1, 64, 64, 3)])
    truth = factors.reshape(-1, 2, 3)[..., :2]
    gaps = [np.linalg.norm(found - pair, axis=2).mean(1) for pair in (truth, truth[:, ::-1])]
    return np.minimum(*gaps)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("runs/pictures"))
parser.add_argument("--count", type=int, default=500, help="how many test sequences to score")
args = parser.parse_args()

model, scores, blocks = clap_pyro.load("boba-2"), {}, []
for name in ("boba-2", "boba-2-color", "boba-2-shape"):
    data = builtin(name, "test", args.count)
    truth, predicted = data.to_array(), model.predict(data, HIDDEN)
    errors = position_error(predicted[:, HIDDEN], data.factors[:, HIDDEN])
    scores[name] = {
        "sse": np.square(predicted[:, HIDDEN] / 255 - truth[:, HIDDEN] / 255).sum() / len(data),
        "mean_px": errors.mean(),
        "median_px": np.median(errors),
        "previous_frame_px": position_error(truth[:, [2, 7]], data.factors[:, HIDDEN]).mean(),
    }
    drawn = ~data.hide(HIDDEN).observed[0]
    blocks.append([Strip(name, truth[0]), Strip("prediction", predicted[0], drawn)])
save_picture(args.out / "unseen-concepts.png", blocks[1:])
print(json.dumps({n: {k: round(v, 3) for k, v in s.items()} for n, s in scores.items()}, indent=1))

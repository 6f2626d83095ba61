"""The scores on Sprites (Li and Mandt 2018).

The test file holds characters in nine sequences each: three actions, each facing three ways.
"""

import numpy as np

import clap_pyro
from clap_pyro.scoring.prediction_scores import PredictionScorer

HIDDEN = [3, 4]


def error(first, second):
    return float(np.square((first.astype(np.float32) - second) / 255).sum())


def scores(model, file):
    frames = np.load(file)["images"]
    data = clap_pyro.Sequences(frames)
    context = data.hide(HIDDEN).observed
    errors = PredictionScorer(model, data).errors(["mean", "pixel_process"], context, ~context)
    own = error(np.delete(frames, HIDDEN, 1).mean(1, keepdims=True), frames[:, HIDDEN])
    own /= (~context).sum()

    # The donor is the next character, facing the same way in the next action.
    rows = np.arange(len(frames)).reshape(-1, 3, 3)
    donors, truths = (np.roll(rows, (-1, shift), (0, 1)).ravel() for shift in (-1, 0))
    swapped = clap_pyro.edit(model, data, [(data[donors], "still")])
    return {
        "gap_own": errors["mean"] / own,
        "gap_pixels": errors["pixel_process"] / own,
        "swap": error(swapped, frames[truths]) / error(frames, frames[truths]),
    }

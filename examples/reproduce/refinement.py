"""The error of hidden and touching things' places, before and after refinement. Prints JSON.

python examples/reproduce/refinement.py [billiards-test.npz]

The start is the middle of the nearest blob. A file of sequences whose factors are each thing's x
and y is scored too, over all its places.
"""

import json
import sys
from pathlib import Path

import numpy as np

from clap_pyro.data import WORLDS, load_data
from clap_pyro.runtime.measures import clip_of, sample_clips
from clap_pyro.training.surveying import surveyed
from clap_pyro.vision.blobs import find_blobs
from clap_pyro.vision.observation import observe, stage_of
from clap_pyro.vision.survey import known_background, setting_of

NAMES = "hard-pillar", "hard-post", "hard-exits", "hard-billiards", "hard-tiles"
TOUCHING = 12
"""Two things touch if both are within this many pixels of one blob's middle."""


def errors(train, test, true):
    """``(way, sequence, frame, thing)``, for the start and the refined place; and who touches."""
    size, layout = train.shape[2:4], surveyed(train).layout
    setting = setting_of(layout, size, known_background(layout, sample_clips(train, size), size))
    found, shares = np.full((2, *true.shape), np.inf), np.zeros(true.shape[:3], bool)
    for row, frames in enumerate(true):
        clip = clip_of(test, row, size)
        things = observe(clip, setting).things
        stage = stage_of(clip, setting, setting.background is not None)
        for n, places in enumerate(frames):
            starts = [blob.place + 0.5 for blob in find_blobs(stage, n, ["any"])[0][0]]
            refined = [
                p + np.divide(size[::-1], 2) for t in things for p in t.places[t.frames == n]
            ]
            for way, guesses in enumerate((starts, refined)):
                if guesses:
                    gaps = np.array(guesses) - places[:, None]
                    nearest = np.linalg.norm(gaps, axis=2).argmin(1)
                    found[way, row, n] = gaps[np.arange(len(places)), nearest]
                    if not way:
                        is_in = np.linalg.norm(found[0, row, n], axis=1) < TOUCHING
                        shares[row, n] = np.bincount(nearest, is_in)[nearest] > 1
    return found, shares


def summary(errors):
    levels = np.quantile(errors, [0.5, 0.9, 0.99], method="lower").round(3).tolist()
    return dict(zip(("median", "p90", "p99"), levels, strict=True))


def of_world(world):
    test = world.sequences("test")
    columns = [[test.factor_names.index(name) for name in thing[:2]] for thing in world.things]
    found, shares = errors(world.sequences("train", 64), test, test.factors[..., columns])
    visible = world.visible(test.factors)
    # A triangle's middle is not its place, so each thing's offset in full view is taken away.
    clear = np.ma.masked_where(((visible < 1) | shares)[..., None].repeat(2, -1), found[0])
    found = np.linalg.norm(found - np.ma.median(clear, 1).filled(0)[:, None], axis=-1)
    hard = (visible >= 0.5) & ((visible < 0.9) | shares)
    return {
        "count": int(hard.sum()),
        "start": summary(found[0][hard]),
        "refined": summary(found[1][hard]),
    }


def of_file(path):
    test, train = load_data(path), load_data(path.replace("-test", "-train"))
    found, _ = errors(train, test, test.factors.reshape(*test.shape[:2], -1, 2))
    start, refined = np.linalg.norm(found, axis=-1)
    return {"count": start.size, "start": summary(start), "refined": summary(refined)}


if __name__ == "__main__":
    results = {name: of_world(WORLDS[name]) for name in NAMES}
    print(json.dumps(results | {Path(path).stem: of_file(path) for path in sys.argv[1:]}, indent=1))

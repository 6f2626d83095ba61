"""Run ``discover`` on clips, beside a classical tracker. Prints JSON, and keeps each page.

python examples/reproduce/clips.py pendulum.mp4 ball.mp4:0.76:1.44

After the name come the start and the end. With a start of 0, the rest of the clip is forecast.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import clap_pyro
from clap_pyro.data import ReadOptions, read


def tracked(clip, width):
    """The centroid of the difference from the median frame, under two least-squares fits."""
    frames, t = clip.to_array()[0].astype(np.float32), clip.inputs.ravel()
    change = np.square(frames - np.median(frames[:: -(-len(t) // 100)], 0)).sum(-1)
    change *= change > np.median(change.max((1, 2))) / 5
    x, y = (np.average(np.indices(change.shape)[axis], (1, 2), change + 1e-9) for axis in (2, 1))
    track = max(x, y, key=np.var)

    def misfit(period):
        waves = np.stack(
            [t**0, t, np.cos(2 * np.pi * t / period), np.sin(2 * np.pi * t / period)], 1
        )
        return np.square(track - waves @ np.linalg.lstsq(waves, track)[0]).sum()

    period = min(np.geomspace(4 * np.diff(t).mean(), np.ptp(t), 8000), key=misfit)
    return {"period": period, "acceleration": 2 * np.polyfit(t, y, 2)[0] * width / frames.shape[2]}


def forecast(model, video, end):
    """The error on the frames from ``end`` on, over the better of two trivial guesses'."""
    whole = model.prepare(video, read_options=ReadOptions(seconds=True))
    frames, ahead = whole.to_array()[0] / np.float32(255), whole.inputs.ravel() >= end
    predicted = model.predict(whole, np.flatnonzero(ahead).tolist())[0, ahead] / np.float32(255)
    guesses = predicted, frames[~ahead].mean(0), frames[~ahead][-1]
    ours, *trivial = (float(np.square(guess - frames[ahead]).sum()) for guess in guesses)
    return ours / min(trivial)


def first_law(found):
    law = found.laws["sequences"][0]["laws"][0]
    return {key: law[key] for key in ("form", "probability", "constants", "poor_fit")}


def main(argument):
    video, *ends = argument.split(":")
    options = ReadOptions(
        seconds=True, **dict(zip(("start", "end"), map(float, ends), strict=False))
    )
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        found = clap_pyro.discover(video, folder, read_options=options, progress_bar=False)
        seconds = round(time.process_time() - started)
        shutil.copy(found.report, Path(video).stem + ".html")
    with tempfile.TemporaryDirectory() as folder:
        brief = clap_pyro.discover(video, folder, steps=1, read_options=options, progress_bar=False)
    clip = read(video, options, size=lambda native: (96 * native[0] // native[1], 96))
    row = {
        "clip": Path(argument).name,
        "core_seconds": seconds,
        "tracker": tracked(clip, clip.native_sizes[0, 1]),
        "one_step": first_law(brief),
    }
    if options.start == 0:
        row["forecast"] = forecast(found.model, video, options.end)
    print(json.dumps(row | first_law(found)), flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)

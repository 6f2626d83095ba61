"""How well a clip's run forecasts the frames after a time that it never saw. Prints a ratio.

python examples/reproduce/clips.py pendulum.mp4 13.3

The ratio is the squared error, over the better of the mean frame's and the last frame's.
"""

import sys
import tempfile

import numpy as np

import clap_pyro
from clap_pyro.data import ReadOptions


def forecast(video, end):
    with tempfile.TemporaryDirectory() as folder:
        options = ReadOptions(seconds=True, end=end)
        model = clap_pyro.discover(video, folder, minutes=0.6, read_options=options).model
        whole = model.prepare(video, read_options=ReadOptions(seconds=True))
        frames, ahead = whole.to_array()[0] / np.float32(255), whole.inputs.ravel() >= end
        predicted = model.predict(whole, np.flatnonzero(ahead).tolist())[0, ahead] / np.float32(255)
    guesses = predicted, frames[~ahead].mean(0), frames[~ahead][-1]
    ours, *trivial = (float(np.square(guess - frames[ahead]).sum()) for guess in guesses)
    return ours / min(trivial)


if __name__ == "__main__":
    print(f"{forecast(sys.argv[1], float(sys.argv[2])):.2f}")

"""Processor seconds that the analyses take on one sequence, and on one ten times as long."""

import json
import time
import warnings

import numpy as np

import clap_pyro

warnings.simplefilter("ignore", clap_pyro.ClapWarning)
model, frames = (
    clap_pyro.load("boba-1"),
    np.concatenate(clap_pyro.generate("boba-1", 10).to_array()),
)
WORK = {
    "edit": lambda data: clap_pyro.edit(model, data, [(data, [0])]),
    "predict": lambda data: model.predict(data, range(0, data.shape[1], 2)),
    "laws": lambda data: clap_pyro.read_laws(model, data),
    "surprise": lambda data: clap_pyro.surprise(model, data),
}


def seconds(work, length):
    images = np.resize(frames, (1, length, *frames.shape[1:]))
    data, started = clap_pyro.Sequences(images, np.linspace(0, 2.2, length)), time.process_time()
    work(data)
    return round(time.process_time() - started, 2)


for name, work in WORK.items():
    seconds(work, 200)  # The first call imports.
    print(json.dumps({name: {n: seconds(work, n) for n in (1200, 12_000)}}), flush=True)

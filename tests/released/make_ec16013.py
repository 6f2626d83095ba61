"""Write the fixtures of commit ec16013. Run it with that commit first on PYTHONPATH:

python tests/released/make_ec16013.py tests/released/ec16013
"""

import json
import runpy
import shutil
import sys
import warnings
from pathlib import Path

import av
import numpy as np
import pyro
import pyro.distributions as dist
import torch

import clap_pyro
from clap_pyro import analysis, training
from clap_pyro.data import raven_puzzles

PERIOD, RATE = 1.2, 10
NARROW = {"decoder_width": 8, "decoder_features": 2}
PATCH = {"network_options": {"patch": {"encoder_width": 8, **NARROW}}}
PALETTE = {"network_options": {"palette": NARROW}}
FEW = {"concepts": 2, "concept_size": 1, **PATCH}


class Drift(clap_pyro.RandomFunction):
    """A user's program, with no guide of its own."""

    def model(self, x):
        level = pyro.sample("level", dist.Normal(0.0, 1.0))
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        noise = pyro.param("noise", torch.tensor(0.1), constraint=dist.constraints.positive)
        return dist.Normal(level + slope * x[..., 0], self.spec.sigma_z + noise)


# Each run's data set, the side of its frames, and the arguments of train.
RUNS = {
    "scene-pair": ("pair", 32, {"preset": "scene"}),
    "scene-spin": ("spinner", 32, {"preset": "scene"}),
    "scene-swing": ("pendulum", 32, {"preset": "scene"}),
    "whole-frames": ("thrown", 16, {"preset": "whole-frames", "config": {"model": PATCH}}),
    "views": ("thrown", 16, {"preset": "views", "config": {"model": PATCH}}),
    "surfaces": ("thrown", 16, {"preset": "surfaces", "config": {"model": PALETTE}}),
    "program": ("thrown", 16, {"law": Drift, "config": {"model": FEW}}),
    "readable": ("thrown", 16, {"law": "oscillator,parabola", "config": {"model": FEW}}),
    "raven": (
        "raven-center",
        16,
        {"preset": "raven-center", "config": {"model": {"image_size": 16}}},
    ),
}


def outputs(model, data):
    """What a user can get from a loaded run."""
    return {
        "mean": model.predict(data, [2]),
        "concepts": model.encode(data),
        "edit": clap_pyro.edit(model, data, [(data[::-1], [1])]),
        "still": analysis.still_concepts(model),
    }


def place(seconds):
    return 32 + 18 * np.cos(2 * np.pi * seconds / PERIOD)


def _write_clip(path):
    rows, columns = np.mgrid[:32, :64] + 0.5
    with av.open(path, "w") as video:
        stream = video.add_stream("ffv1", RATE, width=64, height=32, pix_fmt="gray")
        for x in place(np.arange(36) / RATE):
            disc = (5.5 - np.hypot(columns - x, rows - 16)).clip(0, 1)
            pixels = (200 - 170 * disc).astype(np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        video.mux(stream.encode())


def _discover(out):
    _write_clip(clip := out / "clip.mkv")
    model = clap_pyro.discover(clip, out / "discovered", steps=10, progress_bar=False).model
    labels = out / "labels.csv"
    rows = [f"{frame},{place(frame / RATE) / 4}" for frame in range(12)]
    labels.write_text("\n".join(["frame,reach (cm)", *rows]))
    analysis.name_concepts(model, clip, labels)
    labels.unlink()
    analysis.save_encoding(model, clip, out / "encoded.npz")
    analysis.save_prediction(model, clip, out / "predicted.npz", [3])


def main(out):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name, (source, side, settings) in RUNS.items():
        data = clap_pyro.generate(source, 12, seed=1).resized((side, side))
        data[:2].save(out / f"{name}-data.npz")
        clap_pyro.train(data, out / "scratch", steps=12, progress_bar=False, **settings)
        training.export(out / "scratch", out / name)  # The discovery alone keeps its optimiser.
        shutil.copy(out / "scratch" / "concepts.json", out / name)
        shutil.rmtree(out / "scratch")
        model = clap_pyro.load(out / name, allow=[Drift])
        found = outputs(model, data[:2])
        if name == "raven":
            puzzles = raven_puzzles(source, 4, seed=1)
            found["probabilities"] = clap_pyro.solve(model, puzzles).probabilities
        np.savez_compressed(out / f"{name}.npz", **found)
    _discover(out)
    for lock in out.glob("*/.lock"):
        lock.unlink()
    surface = runpy.run_path(str(Path(__file__).with_name("surface.py")))["surface"]()
    (out / "surface.json").write_text(json.dumps(surface) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

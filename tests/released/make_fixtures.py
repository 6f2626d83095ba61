"""Write the fixtures of commit 479f803. Run it with that commit first on PYTHONPATH:

python tests/released/make_fixtures.py tests/released/format-1
"""

import json
import runpy
import shutil
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import clap_pyro
from clap_pyro import training

SMALL = {
    "concepts": 2,
    "concept_size": 2,
    "network_options": {
        "patch": {"encoder_width": 8, "decoder_width": 8, "decoder_features": 2},
        "dial": {"decoder_width": 8, "decoder_features": 2},
        "palette": {"decoder_width": 8, "decoder_features": 2, "surfaces": 1},
        "sprite": {"sprite_size": 8},
    },
    "law_options": {
        "np": {"aggregator": [8], "aggregate_size": 8, "parser": [8], "predictor": [8]},
        "cnp": {"aggregator": [8], "aggregate_size": 8, "predictor": [8]},
        "anp": {"width": 8},
    },
    "baseline_options": {
        "np": {"width": 8, "latent_size": 4, "predictor": [8]},
        "gqn": {"representation": 4, "state": 4, "projection": 0},
    },
}
RUNS = {
    "patch-np": {"networks": "patch", "law": "np"},
    "sprite-anp": {"networks": "sprite", "law": "anp"},
    "dial-cnp": {"networks": "dial", "law": "cnp"},
    "palette-gp": {"networks": "palette", "law": "gp"},
    "paper-gp": {"networks": "paper", "law": "gp", "image_size": 64},
    "image-np": {"kind": "np"},
    "gqn": {"kind": "gqn"},
    "interrupted": {"networks": "patch", "law": "gp,anp"},
}


def outputs(model, data):
    """What a user can get from a loaded run."""
    found = {"mean": model.predict(data, [2]), "draws": model.predict(data, [2], samples=2)}
    if model.config.model.kind == "clap":
        found["concepts"] = model.encode(data)
        found["edit"] = clap_pyro.edit(model, data, [(data[::-1], [1])])
    return found


def _train(data, folder, model, **settings):
    config = {"model": SMALL | model, "training": {"batch_size": 4}}
    return clap_pyro.train(data, folder, config=config, steps=40, progress_bar=False, **settings)


def _interrupt(data, folder, model):
    zero_grad, steps = torch.optim.Adam.zero_grad, iter(range(1, 99))

    def count(optimizer):
        zero_grad(optimizer)
        if next(steps) == 25:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(torch.optim.Adam, "zero_grad", count), suppress(KeyboardInterrupt):
        _train(data, folder, model)


def main(out):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    data = clap_pyro.generate("boba-1", 3, seed=1).resized((16, 16))
    data.save(out / "sequences.npz")
    data.save(out / "sequences.h5")
    scratch = out / "scratch"
    for name, model in RUNS.items():
        if name == "interrupted":
            _interrupt(data, out / name, model)
            shutil.copytree(out / name, scratch)
            finished = _train(data, scratch, model, resume=True)
            np.savez_compressed(out / "resumed.npz", **outputs(finished, data))
        elif name == "paper-gp":  # Too large to keep whole.
            training.export(_train(data, scratch, model).path, out / name)
        else:
            _train(data, out / name, model)
            (out / name / "latest.safetensors").unlink()
        shutil.rmtree(scratch, ignore_errors=True)
        (out / name / ".lock").unlink(missing_ok=True)
        np.savez_compressed(out / f"{name}.npz", **outputs(clap_pyro.load(out / name), data))
    surface = runpy.run_path(str(Path(__file__).with_name("surface.py")))["surface"]()
    (out / "surface.json").write_text(json.dumps(surface) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

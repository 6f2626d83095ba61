import socket

import safetensors.torch
import torch

import clap_pyro
from clap_pyro.runtime import devices
from clap_pyro.training.sequence_task import SequenceTask

RANK = """
import os, sys, warnings
import clap_pyro, safetensors.torch
from clap_pyro.training import launch

def fit_and_keep(task, *args, fit=launch.fit, **kwargs):
    fit(task, *args, **kwargs)
    safetensors.torch.save_file(task.network.state_dict(), f"rank{os.environ['RANK']}.safetensors")

launch.fit = fit_and_keep
config = {"training": {"laws_share": 0.5}, "objective": {"beta_tc": 10}}
clap_pyro.train("dots.npz", "run", config=config, law="np,gp", steps=8, device="cpu")
"""


def test_two_ranks_end_with_the_same_weights(tmp_path, dots, python, quick_train):
    dots().save(tmp_path / "dots.npz")
    (tmp_path / "rank.py").write_text(RANK)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    python("-m", "torch.distributed.run", *flags, "rank.py", cwd=tmp_path)

    first, second = (safetensors.torch.load_file(tmp_path / f"rank{n}.safetensors") for n in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    model = clap_pyro.load(tmp_path / "run", latest=True)
    torch.testing.assert_close(dict(model.network.state_dict()), first, rtol=0, atol=0)
    # The second rank brought its own batches, so one process alone ends elsewhere.
    alone = quick_train(dots(), tmp_path / "alone", model.config.model_dump(), steps=8)
    assert not torch.equal(alone.network.autoencoder.mixing, first["autoencoder.mixing"])


def test_schedules_follow_the_clock_that_the_ranks_agreed_on(
    tmp_path, dots, quick_train, monkeypatch
):
    """The leader alone validates, so what it timed must not count until all have heard of it."""
    agreed, gaps = [0.0, 0, 0.0], []

    def largest(values, device):
        agreed[:] = agreed[0] + 5, 0, values[2]
        return list(agreed)

    def draw(task, rng, progress, draw=SequenceTask.draw):
        gaps.append(progress - agreed[0] / (60 - agreed[2]))
        return draw(task, rng, progress)

    monkeypatch.setattr(devices, "largest", largest)
    monkeypatch.setattr(SequenceTask, "draw", draw)
    quick_train(dots(), tmp_path, minutes=1)
    assert agreed[2] > 0 and len(gaps) > 5 and not any(gaps)

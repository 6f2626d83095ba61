"""Runs that are killed, interrupted, damaged, or short of disk."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import clap_pyro
from clap_pyro import InputError
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.runtime.folder import RunFolder
from clap_pyro.training.sequence_task import SequenceTask

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
CONFIG = {"training": {"checkpoint_seconds": 0, "laws_share": 0.4}}

# One process imports torch, then forks each victim, so that kills land in training.
KILLER = """
import json, os, random, signal, sys, time, warnings
import clap_pyro.training, torch._dynamo
from clap_pyro.runtime.folder import RunFolder

data, out, config = sys.argv[1], RunFolder(sys.argv[2]), json.loads(sys.argv[3])
step = lambda: out.checkpoint(latest=True).note["step"] if out.latest.exists() else 0
random.seed(0)
for goal in sorted(random.sample(range(1, 130), 10)):
    if (victim := os.fork()) == 0:
        clap_pyro.train(data, out.path, config=config, resume=True, progress_bar=False)
        os._exit(0)
    goal = max(goal, step() + 1)
    while step() < goal and not os.waitpid(victim, os.WNOHANG)[0]:
        time.sleep(0.02)
    time.sleep(random.uniform(0, 0.04))
    os.kill(victim, signal.SIGKILL)
    assert os.waitpid(victim, 0)[1] == signal.SIGKILL
    clap_pyro.load(out.path)
    print(step())
"""


def assert_same_run(first, second):
    for name in ("best.safetensors", "latest.safetensors"):
        ours, theirs = (Checkpoint.read(folder / name) for folder in (first, second))
        assert ours.note["step"] == theirs.note["step"]
        torch.testing.assert_close(ours.tensors, theirs.tensors, rtol=0, atol=0)


@posix_only
def test_ten_kills_change_nothing(tmp_path, quick_train, dots, python):
    file = tmp_path / "dots.npz"
    dots().save(file)
    alone = quick_train(file, tmp_path / "alone", CONFIG, steps=170, law="gp,anp")
    steps = python("-c", KILLER, file, tmp_path / "killed", alone.config.model_dump_json()).split()
    assert len(set(steps)) == 10
    resumed = quick_train(file, tmp_path / "killed", steps=170, resume=True)
    assert_same_run(alone.path, resumed.path)
    assert [row["step"] for row in resumed.history()] == [row["step"] for row in alone.history()]
    assert not list(resumed.path.glob(".*partial*"))


@posix_only
@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
@pytest.mark.parametrize("preset", [None, "crpm-circle-paper"])
def test_a_signal_saves_and_resuming_is_exact(
    tmp_path, quick_train, dots, monkeypatch, number, error, preset
):
    settings = {
        "config": {"training": {"batch_size": 2}},
        "preset": preset,
        "validation": dots(1, 2),
    }
    monkeypatch.setattr("clap_pyro.training.validation._EPISODES_OF_FRAMES", 2)
    monkeypatch.setattr("clap_pyro.training.assembly._CALIBRATION_FRAMES", 8)
    alone = quick_train(dots(4), tmp_path / "alone", **settings)
    draw = SequenceTask.draw

    def interrupted(task, rng, progress):
        if progress == 0.5:
            os.kill(os.getpid(), number)
        return draw(task, rng, progress)

    monkeypatch.setattr(SequenceTask, "draw", interrupted)
    with pytest.raises(error):
        quick_train(dots(4), tmp_path / "run", **settings)
    assert RunFolder(tmp_path / "run").checkpoint().note["step"] == 3
    assert_same_run(
        alone.path, quick_train(dots(4), tmp_path / "run", resume=True, **settings).path
    )


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, quick_train, dots, monkeypatch):
    quick_train(dots(), tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.glob("*.safetensors")}
    write = Path.write_bytes

    def half_written(path, content):
        write(path, content[: len(content) // 2] if path.suffix == ".safetensors" else content)
        if path.suffix == ".safetensors":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(Path, "write_bytes", half_written)
        quick_train(dots(), tmp_path, steps=10, resume=True)
    assert {file: file.read_bytes() for file in tmp_path.glob("*.safetensors")} == before
    assert quick_train(dots(), tmp_path, steps=10, resume=True).history()[-1]["step"] == 10


def test_a_folder_is_never_shared_or_overwritten(tmp_path, quick_train, dots):
    with RunFolder(tmp_path).claimed(resume=False), pytest.raises(InputError, match="Another"):
        quick_train(dots(), tmp_path, resume=True)
    quick_train(dots(), tmp_path, resume=True)
    files = {file: file.read_bytes() for file in tmp_path.glob("[!.]*")}
    for data, settings, message in [
        (dots(), {}, "already holds a run"),
        (dots(), {"resume": True, "seed": 3}, "training.seed = 0, not 3"),
        (dots(), {"resume": True, "preset": "coil20"}, "--preset few-sequences, not coil20"),
        (dots(seed=1), {"resume": True}, "other data"),
    ]:
        with pytest.raises(InputError, match=message):
            quick_train(data, tmp_path, **settings)
    quick_train(dots(), tmp_path, resume=True)
    assert {file: file.read_bytes() for file in tmp_path.glob("[!.]*")} == files


def flip_last_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("best.safetensors", lambda content: content[:2000], "damaged"),
        ("best.safetensors", lambda content: b"", "damaged"),
        ("best.safetensors", flip_last_bit, "checksum"),
        ("best.safetensors", lambda c: c.replace(b'version\\": 2', b'version\\": 9'), "newer"),
        ("run.json", lambda content: content[:50], "damaged"),
        ("run.json", lambda content: content.replace(b'"domain"', b'"other"'), "damaged"),
        ("run.json", lambda c: c.replace(b'format_version": 2', b'format_version": 3'), "newer"),
        ("run.json", lambda c: c.replace(b'"concepts": 2', b'"concepts": 3'), "do not fit"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(tmp_path, dot_model, name, damage, message):
    file = shutil.copytree(dot_model.path, tmp_path / "run") / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=message):
        clap_pyro.load(file.parent)

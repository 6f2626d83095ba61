import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import clap_pyro

EXAMPLES = Path(__file__).parents[2] / "examples"


def arrays(path):
    with np.load(path) as file:
        return dict(file)


def test_from_data_to_scores(run):
    run("data crpm-triangle --out d.h5 --count 6 --seed 3")
    trained = run("train d.h5 --preset crpm-triangle --law np,gp --steps 2 --hide 4")
    assert Path(trained.out.strip()) == Path("runs/d")
    assert "left" in trained.err and "the nearest frame has" in trained.err
    scores = json.loads(run("evaluate runs/d d.h5 --targets 1,3 --repeats 2 --json").out)
    assert list(scores["targets"]) == ["1", "3"]
    assert set(scores["factors"]) == {"grey", "size", "rotation"}
    assert scores["factors"]["size"]["edit_error"] > 0
    assert {"mig", "beta_vae_score"} <= scores["disentanglement"].keys()


def test_outputs_are_the_librarys(run, files, dot_model):
    run("predict m a.npz --hide 3,4 --samples 2 --seed 4 --out p.npz")
    expected = dot_model.predict("a.npz", [3, 4], samples=2, seed=4)
    np.testing.assert_array_equal(arrays("p.npz")["images"], expected)
    run("encode m a.npz --out e.npz")
    np.testing.assert_array_equal(arrays("e.npz")["concepts"], dot_model.encode("a.npz"))
    run("edit m a.npz --donor b.npz --concepts 0 --donor b.npz --concepts 1 --out s.npz")
    expected = clap_pyro.edit(dot_model, "b.npz", [])
    np.testing.assert_array_equal(clap_pyro.load_data("s.npz").to_array(), expected)
    score = clap_pyro.evaluate(dot_model, "a.npz")["targets"]["2"]["mean"]
    assert f"{score:.2f}" in run("evaluate m a.npz").out
    assert "linear blend" in run("evaluate m a.npz --hide 2 --context 3").out


@pytest.mark.parametrize(
    "command", ["predict m a.npz --hide 2", "edit m a.npz --donor b.npz --concepts 1"]
)
def test_pictures(run, files, command):
    run(f"{command} --out p.PNG")
    run(f"{command} --out p.gif")
    with Image.open("p.PNG") as sheet, Image.open("p.gif") as animation:
        assert sheet.width > 6 * 64 and animation.n_frames == 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train boba1 --out r", "boba-1"),
        ("train empty.npz --out r", "empty"),
        ("train cut.npz --out r", "cut.npz"),
        ("train nan.npy --out r", "NaN"),
        ("train a.npz --out m", "--resume"),
        ("train a.npz --out a.npz/r", "Cannot write"),
        ("train a.npz --out r --config bad.toml", "bad.toml: unknown key 'model.concept'"),
        ("train a.npz --out r --config none.toml", "none.toml"),
        ("train a.npz --out r --preset coil", "coil20"),
        ("train a.npz --out r --law nowhere:Law", "Cannot import"),
        ("train a.npz --out r --law json:JSONDecoder", "subclass"),
        ("train a.npz --out r --hide 6", "no frame 6"),
        ("train a.npz --out r --hide 0,1,2,3,4,5", "no observed frame"),
        ("train a.npz --out r --minutes -1", "minutes"),
        ("train a.npz --out r --steps 1 --minutes 1", "not allowed with"),
        ("train a.npz --out r --step 1", "unrecognized"),
        ("train a.npz --out r --device tpu", "Unknown --device"),
        (f"train a.npz --out r --device cuda:{torch.cuda.device_count()}", "CUDA"),
        ("predict nothing a.npz --out p.npz", "no model nothing"),
        ("predict . a.npz --out p.npz", "not a run folder"),
        ("predict m a.npz --out p.txt", ".npz, .png, .gif"),
        ("predict m a.npz --out a.npz", "overwrite the input"),
        ("predict m a.npz --out p.npz --hide three", "list of numbers"),
        ("edit m a.npz --donor b.npz --concepts 7 --out p.npz", "no concept 7"),
        ("edit m a.npz --donor b.npz --donor b.npz --concepts 0 --out p.npz", "pairs"),
        ("evaluate m a.npz --context 3", "--hide"),
        ("report m --out p.html", "Give DATA"),
    ],
)
def test_a_mistake_gets_status_2_and_its_cause(run, files, line, message):
    Path("empty.npz").touch()
    Path("cut.npz").write_bytes(Path("a.npz").read_bytes()[:500])
    Path("bad.toml").write_text("[model]\nconcept = 2")
    np.save("nan.npy", np.full((2, 5, 8, 8, 1), np.nan))
    printed = run(line, status=2)
    assert message in printed.err and not printed.out
    assert not Path("r/run.json").exists()


def test_an_outside_law_loads_only_when_it_is_named(run, files, python):
    shutil.copy(EXAMPLES / "custom_law.py", "my_law.py")
    run("train a.npz --out r --law my_law:KernelSmoother --steps 2")
    expected = clap_pyro.load("r", laws=True).predict("a.npz", [1])
    del sys.modules["my_law"]
    assert "--law my_law:KernelSmoother" in run("predict r a.npz --out p.npz", status=2).err
    assert "--law my_law:KernelSmoother" in run("train a.npz --out r --resume", status=2).err
    assert "my_law" not in sys.modules
    line = "predict r a.npz --hide 1 --out p.npz --law my_law:KernelSmoother"
    python("-m", "clap_pyro", *line.split())
    np.testing.assert_array_equal(arrays("p.npz")["images"], expected)


def test_mpi3d_scenes_train_under_the_8_of_40_protocol(run):
    with h5py.File("cache.h5", "w") as file:
        file["image"] = np.random.default_rng(0).integers(256, size=(10, 40, 3, 8, 8), dtype="u1")
    Path("small.toml").write_text("model.image_size = 8")
    run("train cache.h5 --out r --steps 2 --config small.toml")
    assert clap_pyro.load("r").config.episodes.frames == 8
    scores = json.loads(run("evaluate r cache.h5 --frames 8 --targets 2,5 --json").out)
    assert scores["sequences"] == 2


def test_a_closed_pipe_ends_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "clap_pyro", "study", "--dry-run", "--out", tmp_path / "s"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")

"""The installed command's jobs, against known answers. Only ``make versions`` collects these."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import clap_pyro
from clap_pyro.data import raven_puzzles

DRAW_CLIP = Path(__file__).parents[1] / "examples" / "draw_clip.py"
COMMAND = Path(sysconfig.get_path("scripts"), "clap-pyro")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, *more):
    return subprocess.check_output([COMMAND, *line.split(), *more], text=True)


def period(printed):
    law = json.loads(printed)["sequences"][0]["laws"][0]
    assert law["form"] == "oscillator"
    return law["constants"]["period"]["mean"]


def frames(path):
    return clap_pyro.load_data(path).to_array().astype(float)


def test_the_package_is_the_installed_one():
    assert Path(clap_pyro.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())


def test_discover_laws_and_report_on_a_drawn_clip():
    subprocess.run([sys.executable, DRAW_CLIP, "pendulum", "clip.mp4"], check=True)
    assert period(run("discover clip.mp4 --out m --steps 20 --json")) == pytest.approx(1.7, 0.01)
    assert period(run("laws m clip.mp4 --json")) == pytest.approx(1.7, 0.01)
    run("report m clip.mp4 --out page.html")
    assert "fills gaps better than blending" in Path("page.html").read_text("utf-8")


@pytest.mark.skipif("CLAP_PYRO_TEST_DATA" not in os.environ, reason="needs CLAP_PYRO_TEST_DATA")
def test_discover_on_a_filmed_clip():
    clip = Path(os.environ["CLAP_PYRO_TEST_DATA"], "clips", "pendulum-star.mp4")
    assert period(run("discover --steps 20 --json", clip)) == pytest.approx(1.350, 0.01)


def test_train_predict_and_edit(dots):
    dots(60).save("train.npz")
    dots(8, seed=1).save("a.npz")
    dots(8, seed=2).save("b.npz")
    a, b = frames("a.npz"), frames("b.npz")
    run("train train.npz --out m --law gp --steps 300")
    run("predict m a.npz --hide 2,3 --out predicted.npz")
    error = np.square(frames("predicted.npz") - a)[:, 2:4].mean()
    assert error < 0.5 * np.square(a[:, [1, 4]] - a[:, 2:4]).mean()  # The nearest frames.
    every_law = "--donor b.npz --concepts moving --donor b.npz --concepts still"
    run(f"edit m a.npz {every_law} --out edited.npz")
    assert np.square(frames("edited.npz") - b).mean() < 0.1 * np.square(a - b).mean()


def test_solve():
    puzzles = raven_puzzles("raven-center", count=20, seed=1)
    assert clap_pyro.solve(clap_pyro.load("raven-center"), puzzles).accuracy >= 0.95
    assert json.loads(run("solve raven-center raven-center --json"))["accuracy"] >= 0.95

"""The runs and files that commit ec16013 wrote with ``make_ec16013.py``."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import clap_pyro
from clap_pyro import analysis
from clap_pyro.data import raven_puzzles

FIXTURES = Path(__file__).with_name("ec16013")
MAKER = runpy.run_path(str(Path(__file__).with_name("make_ec16013.py")))
CLIP = FIXTURES / "clip.mkv"

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")


def released(name):
    with np.load(FIXTURES / f"{name}.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", MAKER["RUNS"])
def test_a_released_run_predicts_as_it_did(name):
    model = clap_pyro.load(FIXTURES / name, allow=[MAKER["Drift"]])
    data, before = clap_pyro.load_data(FIXTURES / f"{name}-data.npz"), released(name)
    for key, value in MAKER["outputs"](model, data).items():
        slack = 1 if value.dtype == np.uint8 else 1e-2  # A spin differs by 0.005 under torch 2.6.
        np.testing.assert_allclose(value.astype(float), before[key], atol=slack, err_msg=key)


@pytest.mark.filterwarnings("ignore:The model is not for")  # It has had twelve steps.
def test_a_released_raven_run_weighs_candidates_as_it_did():
    puzzles = raven_puzzles("raven-center", 4, seed=1)
    found = clap_pyro.solve(clap_pyro.load(FIXTURES / "raven"), puzzles).probabilities
    np.testing.assert_allclose(found, released("raven")["probabilities"], atol=1e-3)


def test_a_released_discovery_keeps_its_names_and_its_law(tmp_path):
    model, before = clap_pyro.load(FIXTURES / "discovered"), released("encoded")
    analysis.save_encoding(model, CLIP, tmp_path / "now.npz")
    with np.load(tmp_path / "now.npz") as now:
        assert now["names"][:2].tolist() == ["reach", "y"]
        assert now["units"][:2].tolist() == ["cm", "px"]
        for key in ("concepts", "values", "still"):
            np.testing.assert_allclose(now[key], before[key], atol=1e-3, err_msg=key)
    law = clap_pyro.read_laws(model, CLIP)["sequences"][0]["laws"][0]
    assert (law["name"], law["unit"], law["form"]) == ("reach", "cm", "oscillator")
    assert law["constants"]["period"]["mean"] == pytest.approx(MAKER["PERIOD"], rel=1e-3)


@pytest.mark.filterwarnings("ignore:The concepts were named before")
def test_a_released_discovery_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "discovered", tmp_path / "run")
    found = clap_pyro.discover(CLIP, run, steps=12, resume=True, progress_bar=False)
    assert found.model.history()[-1]["step"] == 12
    np.testing.assert_allclose(found.model.encode(CLIP), released("encoded")["concepts"], atol=0.02)
    # It is now in the present format, and still has the parts that it was trained with.
    written = json.loads((run / "run.json").read_text())
    assert (written["format_version"], written["config"]["model"]["version"]) == (2, 1)
    np.testing.assert_array_equal(clap_pyro.load(run).encode(CLIP), found.model.encode(CLIP))


def test_a_released_prediction_is_a_sequence_file():
    saved = clap_pyro.load_data(FIXTURES / "predicted.npz")
    np.testing.assert_array_equal(saved.to_array(), released("predicted")["images"])
    np.testing.assert_allclose(saved.inputs[:, 0], np.arange(36) / MAKER["RATE"])

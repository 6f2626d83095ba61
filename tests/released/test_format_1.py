"""The runs and files that commit 479f803 wrote with ``make_fixtures.py``."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import clap_pyro

FIXTURES = Path(__file__).with_name("format-1")
MAKER = runpy.run_path(str(Path(__file__).with_name("make_fixtures.py")))


@pytest.fixture(scope="module")
def data():
    return clap_pyro.load_data(FIXTURES / "sequences.npz")


def assert_same_outputs(model, data, name, levels=1):
    with np.load(FIXTURES / f"{name}.npz") as released:
        for key, value in MAKER["outputs"](model, data).items():
            slack = levels * (1e-3 if key == "concepts" else 1)
            np.testing.assert_allclose(value.astype(float), released[key], atol=slack, err_msg=key)


@pytest.mark.parametrize("name", MAKER["RUNS"])
def test_a_released_run_predicts_as_it_did(data, name):
    assert_same_outputs(clap_pyro.load(FIXTURES / name), data, name)


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_a_released_run_resumes_as_it_did(data, tmp_path):
    run = shutil.copytree(FIXTURES / "interrupted", tmp_path / "run")
    model = clap_pyro.train(data, run, resume=True, device="cpu", progress_bar=False)
    assert model.history()[-1]["step"] == 40
    assert_same_outputs(model, data, "resumed", levels=2)


def test_released_sequence_files_open_whole(data):
    other = clap_pyro.load_data(FIXTURES / "sequences.h5")
    made = clap_pyro.generate("boba-1", 3, seed=1).resized((16, 16))
    for read in (data, other):
        np.testing.assert_allclose(read.to_array().astype(int), made.to_array(), atol=1)
        np.testing.assert_array_equal(read.inputs, made.inputs)
        np.testing.assert_allclose(read.factors, made.factors, atol=1e-4)
        assert (read.source, read.factor_names) == ("boba-1", made.factor_names)

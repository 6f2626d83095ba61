"""Draws from a model's prior, and comparisons of two runs' laws."""

import json

import numpy as np
import pytest

import clap_pyro
from clap_pyro.analysis import compare_laws
from clap_pyro.cli import main
from clap_pyro.scoring.calibration import mean_and_error

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs lie outside")


@pytest.fixture(scope="module")
def thrown(tmp_path_factory):
    data, folder = clap_pyro.generate("thrown", 32), tmp_path_factory.mktemp("thrown")
    return clap_pyro.train(data, folder, steps=20, progress_bar=False), data


def test_draws_vary_and_move_as_the_data_do_and_are_no_copies(thrown):
    model, data = thrown
    drawn = clap_pyro.sample(model, 24)
    frames, true = (each.to_array() / 255 for each in (drawn, data))
    for measure in (lambda x: x.std(0).mean(), lambda x: np.abs(np.diff(x, axis=1)).mean()):
        assert 0.6 < measure(frames) / measure(true) < 1.5
    nearest = min(np.square(true - one).mean((1, 2, 3, 4)).min() for one in frames)
    assert nearest > 0.1 * true.var(0).mean()
    forms = [row["laws"] for row in clap_pyro.read_laws(model, drawn[:6])["sequences"]]
    assert sum(law["form"] == "parabola" for row in forms for law in row if law["name"] == "y") > 3
    assert not np.array_equal(clap_pyro.sample(model, 24, seed=1).to_array(), drawn.to_array())


def test_the_command_writes_what_the_function_draws(thrown, tmp_path):
    main(["sample", str(thrown[0].path), "--count", "2", "--out", str(tmp_path / "new.npz")])
    saved = clap_pyro.load_data(tmp_path / "new.npz")
    np.testing.assert_array_equal(saved.to_array(), clap_pyro.sample(thrown[0], 2).to_array())


def test_a_parsed_law_has_no_prior():
    with pytest.raises(clap_pyro.InputError, match="has no prior without one"):
        clap_pyro.sample(clap_pyro.load("boba-1"))


def test_the_standard_error_is_over_sequences():
    values = np.array([[1.0, 1.0, np.nan], [3.0, np.nan, 3.0], [np.nan] * 3])
    assert mean_and_error(values) == pytest.approx((2, 1))
    assert mean_and_error(values[:1]) == (1, None) and mean_and_error(values[2:]) == (None, None)


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_a_wrong_law_loses_on_its_own_concept(thrown, tmp_path, capsys):
    model, data = thrown
    how = {"start_from": model.path, "freeze": "networks", "law": "line", "steps": 20}
    straight = clap_pyro.train(data, tmp_path / "line", progress_bar=False, **how)
    test = clap_pyro.generate("thrown", 5, seed=1)
    x, y, *_ = compare_laws(model, [straight], test)[0]["forecast"]
    assert y["gain"] < -3 * y["standard_error"] and y["gain"] < -3 < x["gain"]
    scores = clap_pyro.evaluate(model, test, [2], repeats=1, concepts=False)
    total = sum(concept["log_likelihood"] for concept in scores["by_concept"])
    assert total == pytest.approx(scores["log_likelihood"])
    main(["data", "thrown", "--count", "2", "--out", file := str(tmp_path / "two.npz")])
    capsys.readouterr()
    main(["evaluate", str(model.path), file, "--against", str(model.path), "--json"])
    assert {row["gain"] for row in json.loads(capsys.readouterr().out)["against"][0]["gaps"]} == {0}
    with pytest.raises(clap_pyro.InputError, match="share no concept"):
        compare_laws(
            clap_pyro.load("boba-1"), [clap_pyro.load("boba-2")], clap_pyro.generate("boba-1", 2)
        )

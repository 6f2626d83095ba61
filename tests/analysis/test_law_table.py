import csv
import json

import numpy as np
import pyro
import pyro.distributions as dist
import pytest

import clap_pyro
from clap_pyro import ClapWarning, RandomFunction, Sequences
from clap_pyro.cli import main
from clap_pyro.data.generators import balls

COLOUR = 2


@pytest.fixture(scope="module")
def model():
    return clap_pyro.load("boba-1")


@pytest.fixture(scope="module")
def data():
    return clap_pyro.generate("boba-1", count=6)


def drawn(data, factors):
    return Sequences(balls.draw(factors.reshape(-1, 3)).reshape(data.shape), data.inputs)


def with_law(model, law, tmp_path):
    settings = {"start_from": "boba-1", "freeze": "networks", "steps": 2, "progress_bar": False}
    return clap_pyro.train(clap_pyro.generate("boba-1", count=12), tmp_path, law=law, **settings)


def forms(table):
    return [{law["concept"]: law["form"] for law in each["laws"]} for each in table["sequences"]]


def test_the_command_finds_bounces_and_a_constant_colour(data, tmp_path, capsys):
    data.save(source := tmp_path / "a.npz")
    assert main(["laws", "boba-1", str(source), "--json", "--out", str(tmp_path / "a.csv")]) == 0
    table = json.loads(capsys.readouterr().out)
    steps = np.diff(data.factors[..., :2], axis=1)
    reverses = (steps.max(1) > 0.1) & (steps.min(1) < -0.1)
    found = np.array([[each[a] for a in range(3)] for each in forms(table)])
    assert reverses.any()
    assert set(found[:, :2][reverses]) == {"bounce"}
    assert set(found[:, COLOUR]) == {"constant"}
    assert all(each["laws"][-1]["concept"] == COLOUR for each in table["sequences"])

    first = table["sequences"][0]["laws"][0]
    row = next(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert (row["form"], row["equation"]) == (first["form"], first["equation"])
    assert float(row["low"]) == first["constants"][row["constant"]]["low"]


def test_frames_in_no_order_have_no_form_and_the_command_says_so(tmp_path, capsys):
    rng = np.random.default_rng(0)
    places = np.concatenate([rng.uniform(10, 54, (60, 2)), np.zeros((60, 1))], 1)
    Sequences(balls.draw(places)[None], np.linspace(0, 2.2, 60)).save(tmp_path / "a.npz")
    assert main(["laws", "boba-1", str(tmp_path / "a.npz")]) == 0
    printed = capsys.readouterr().out
    assert printed.count(": none") == printed.count("No readable form fits") == 2


class Drift(RandomFunction):
    def model(self, x):
        start = pyro.sample("start", dist.Normal(0.0, 1.0))
        speed = pyro.sample("speed", dist.Normal(0.0, 1.0))
        return dist.Normal(start + speed * self.spec.user_inputs(x)[..., 0], 0.01)


@pytest.mark.filterwarnings("ignore:The model does not beat")
@pytest.mark.parametrize(
    ("law", "form", "slope"), [(Drift, "Drift", "speed"), ("line", "line", "slope")]
)
def test_a_run_is_read_under_its_own_law(model, data, tmp_path, law, form, slope):
    factors = data.factors.copy()
    factors[..., 0] = 12 + 3 * np.arange(12)
    moving, trained = drawn(data, factors)[:1], with_law(model, law, tmp_path / "run")
    (sequence,) = clap_pyro.read_laws(trained, moving)["sequences"]
    (found,) = (each for each in sequence["laws"] if each["concept"] == 0)
    expected = np.polyfit(np.arange(12) / 5, model.encode(moving)[0, :, 0, 0], 1)[0]
    assert found["form"] == form
    assert found["constants"][slope]["mean"] == pytest.approx(expected, rel=0.02)


@pytest.mark.filterwarnings("ignore:The model does not beat")
@pytest.mark.parametrize("law", [None, "auto"])
def test_surprise_finds_the_frame_and_blames_the_concept(model, data, tmp_path, law):
    factors = data.factors.copy()
    factors[:3, 4, 0] = (factors[:3, 4, 0] + 16) % 48 + 8
    factors[3:, 1, 2] = (factors[3:, 1, 2] + 1) % 5
    observed = np.arange(12) != 9
    broken = drawn(data, factors).hide([9])
    found = clap_pyro.surprise(with_law(model, law, tmp_path / "run") if law else model, broken)
    frames, by_concept = np.nanargmax(found["surprise"], 1), found["by_concept"]
    assert frames.tolist() == [4, 4, 4, 1, 1, 1]
    assert by_concept[range(6), frames].argmax(-1).tolist() == [0, 0, 0, COLOUR, COLOUR, COLOUR]
    assert (np.isfinite(found["surprise"]) == observed).all()
    worst, next_worst = np.sort(found["surprise"][:, observed])[:, [-1, -2]].T
    assert (next_worst < 0.1 * worst).all()


def test_predict_warns_of_a_law_that_need_not_widen(model, data):
    with pytest.warns(ClapWarning, match="ANP need not widen"):
        model.predict(data[:1], at=[9.0])

"""From pixels and with no flags, forces replace independent laws only where they act."""

import numpy as np
import pytest
import torch
from pyro import poutine

import clap_pyro
from clap_pyro.data import builtin

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")
BRIEF = {"steps": 2, "config": {"episodes": {"validation_episodes": 4}}, "progress_bar": False}


@pytest.fixture(scope="module")
def data():
    return builtin("hard-spring", "train", 14)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    trained = clap_pyro.train(data, tmp_path_factory.mktemp("spring") / "run", **BRIEF)
    return clap_pyro.load(trained.path)


def test_the_spring_is_read_in_pixels_and_seconds(model, data):
    spring, _ = clap_pyro.read_laws(model, data[:1])["shared"]
    found = {name: ends["mean"] for name, ends in spring["constants"].items()}
    assert spring["form"] == "spring"
    assert found == pytest.approx({"stiffness": 6, "rest_length": 24}, rel=0.01)


def test_a_thing_that_is_not_shown_leaves_the_other_to_fly_straight(model, data):
    episode = model.episode(data[:2], hide=range(10, 16))
    with poutine.do(data={"shown_target": torch.tensor([True, False])}), poutine.trace() as tracer:
        model.network.model(episode)
    bends = []
    for trace in (tracer.trace, poutine.trace(model.network.model).get_trace(episode)):
        places, x = trace.nodes["z_target"]["fn"].mean[0, :, :2, 0], episode.target.x[0, :, 0]
        bends.append(np.polyfit(x, places.detach(), 1, full=True)[1].sum())
    assert bends[0] < 1e-9 and bends[1] > 1e-4


def test_draws_from_the_prior_start_at_the_datas_distances(model):
    places = model.encode(clap_pyro.sample(model, 6))[
        :, 0, list(model.network.law_sites["law_0"]), 0
    ]
    distances = 32 * np.linalg.norm(places[:, :2] - places[:, 2:], axis=1)
    assert (np.abs(distances - 25) < 9).all()


def test_one_thing_takes_a_donors_path(model, data):
    laws = [clap_pyro.parse_laws(model, data[row]) for row in (0, 1)]
    inputs = data[1].inputs[0]
    curves = clap_pyro.law_curves(model, clap_pyro.swap_laws(*laws, [0, 1]), inputs, samples=0)
    assert np.abs(curves.mean[0, :, :2] - model.encode(data[1])[0, :, :2]).max() < 0.01  # 0.3 px


def test_an_explicit_law_is_kept_and_forces_can_replace_it_later(data, tmp_path):
    first = clap_pyro.train(data, tmp_path / "auto", law="auto", **BRIEF)
    later = {"start_from": first, "freeze": "networks", "law": "forces"}
    second = clap_pyro.train(data, tmp_path / "forces", **later, **BRIEF)
    assert first.config.model.law == ["auto"]
    assert second.config.model.law_options["forces"]["terms"] == ["spring"]


def test_a_subclass_may_sample_concepts_without_hearing_of_removals(model, data, monkeypatch):
    usual, own = model.predict(data[:1], [3]), model.network.sample_concepts
    monkeypatch.setattr(model.network, "sample_concepts", lambda episode, laws: own(episode, laws))
    assert np.array_equal(model.predict(data[:1], [3]), usual)

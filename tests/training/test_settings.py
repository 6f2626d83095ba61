"""A setting is honoured, or refused."""

import logging

import pytest

import clap_pyro
from clap_pyro import ClapWarning, InputError
from clap_pyro.registry import NETWORKS
from clap_pyro.training import preset

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")


@pytest.fixture
def train(dots, tmp_path):
    def train(settings=None, **arguments):
        arguments = {"config": {"model": settings or {}}, "steps": 1} | arguments
        return clap_pyro.train(dots(12), tmp_path / "run", progress_bar=False, **arguments)

    return train


def test_a_sum_of_laws_trains_loads_and_is_read(train, dots):
    model = clap_pyro.load(train({"concepts": 1}, law="line+oscillator").path)
    law = clap_pyro.read_laws(model, dots(1))["sequences"][0]["laws"][0]
    assert law["form"] == "line+oscillator" and "oscillator/period" in law["constants"]


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"encoder": "scene"}, "--networks scene"),
        ({"decoder": "scene"}, {}, "--networks scene"),
        ({"concept_size": 2}, {"preset": "scene"}, "concept_size"),
        ({"concept_size": 2}, {"networks": "scene"}, "concept_size"),
        ({"concepts": 50}, {"preset": "scene"}, "concepts = 50, but the survey"),
        ({"still": [1]}, {"law": "gp,np"}, "list of laws gives it np"),
        ({"still": [0], "concepts": 2, "law": ["gp", "gp"]}, {}, "list of laws"),
        ({"still": [2], "concepts": 2}, {}, "no concept 2"),
    ],
)
def test_what_cannot_be_honoured_is_refused(train, tmp_path, settings, arguments, message):
    with pytest.raises(InputError, match=message):
        train(settings, **arguments)
    assert not (tmp_path / "run/run.json").exists()


def test_a_scene_takes_the_users_still_concepts(train):
    laws = train({"still": [1]}, preset="scene").config.model.concept_laws
    assert [a for a, law in enumerate(laws) if law == "still"] == [1]


def test_a_whole_configurations_defaults_are_no_request(train):
    model = train(config=preset("scene"), preset="scene").config.model
    assert model.concept_laws[:3] == ["auto", "auto", "still"]


def test_a_list_of_laws_replaces_a_presets_still_concepts(train):
    assert train(preset="views", law="gp,still").config.model.concept_laws == ["gp", "still"]


def test_what_has_no_effect_is_pointed_out(train, caplog):
    with caplog.at_level(logging.INFO), pytest.warns(ClapWarning, match="--law has no effect"):
        train({"network_options": {"dial": {"decoder_width": 8}}}, model="np", law="gp")
    assert "network_options.dial has no effect" in caplog.text


@pytest.mark.parametrize("name", NETWORKS.built_in)
def test_each_half_that_may_serve_alone_has_its_own_weights(make_network, name):
    if NETWORKS.find(name).separable:
        for half in ("encoder", "decoder"):
            network = make_network(shape=(64, 64, 3), concepts=10, **{half: name})
            assert list(getattr(network.autoencoder, half).parameters())
    else:
        assert name in ("scene", "learnt")

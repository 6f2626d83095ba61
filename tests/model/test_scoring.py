"""Scoring leaves a model as it was. Only training moves its priors and running statistics."""

import copy

import pyro
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO

from clap_pyro import ClapELBO, training_step
from clap_pyro.laws.readable.mixture import stand_ins

MODELS = {
    "auto": ({"law": "auto", "law_options": {"auto": {"tune_every": 1}}}, "function.weights"),
    "still": ({"law": "still"}, "noise.raw"),
    "batch norm": ({"networks": "paper", "shape": (64, 64, 1)}, "running_mean"),
    "baseline": ({"kind": "np", "networks": "paper", "shape": (64, 64, 1)}, "running_mean"),
    "scene": ({"networks": "scene", "concepts": 11, "law": "still"}, "noise.raw"),
}


@pytest.fixture
def make(make_network, make_episode, dots):
    def make(settings):
        network = make_network(concept_size=1, **settings).train()
        episode = make_episode(shape=network.mean_image.shape)
        if network.measuring_encoder:
            network.calibrate(frames := torch.from_numpy(dots(4).to_array()).flatten(0, 1))
            for part in (episode.context, episode.target):
                part.y.copy_(frames[: len(part.y)])
        return network, episode, copy.deepcopy(network.state_dict())

    return make


def changed(network, before):
    return [name for name, now in network.state_dict().items() if not now.equal(before[name])]


@pytest.mark.parametrize(("settings", "tuned"), MODELS.values(), ids=MODELS)
def test_scoring_changes_no_tensor_but_a_step_does(make, settings, tuned):
    (network, episode, before), elbo = make(settings), ClapELBO()
    svi = SVI(network.model, network.guide, pyro.optim.SGD({"lr": 0}), elbo)
    scorers = [
        svi.evaluate_loss,
        lambda batch: elbo.loss(network.model, network.guide, batch),
        lambda batch: elbo.differentiable_loss(network.model, network.guide, batch).item(),
    ]
    for cheap in (False, True):
        values = []
        for score in 2 * scorers:
            torch.manual_seed(1)
            with stand_ins(cheap):
                values.append(score(episode))
        assert not changed(network, before)
        assert values[:3] == values[3:] == pytest.approx(3 * values[:1], rel=1e-6)
    svi.step(episode)
    assert any(name.endswith(tuned) for name in changed(network, before))


def test_batch_norms_follow_a_step_under_a_stock_elbo(make):
    network, episode, _ = make(MODELS["batch norm"][0])
    twin, stock = copy.deepcopy(network), Trace_ELBO(max_plate_nesting=3)
    torch.manual_seed(1)
    with training_step():
        stock.loss_and_grads(twin.model, twin.guide, twin.encoded(episode))
    torch.manual_seed(1)
    stock.loss_and_grads(network.model, network.guide, network.encoded(episode))
    assert all(n == 1 for name, n in network.state_dict().items() if name.endswith("tracked"))
    assert not changed(network, twin.state_dict())

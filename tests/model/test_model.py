import copy
import pickle

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive

from clap_pyro import ClapELBO

MODELS = {
    **{law: {"law": law} for law in ("np", "cnp", "anp", "gp", "anp,gp,cnp,gp")},
    "sprite": {"networks": "sprite", "network_options": {"sprite": {"objects": 2}}, "concepts": 3},
    "dial": {"networks": "dial"},
    "image-np": {"kind": "np", "baseline_options": {"np": {"width": 16, "latent_size": 8}}},
    "gqn": {"kind": "gqn", "baseline_options": {"gqn": {"representation": 8, "state": 4}}},
}


@pytest.fixture(params=MODELS)
def network(request, make_network):
    return make_network(**MODELS[request.param])


def loss_of(network, episode):
    elbo = ClapELBO(2.0, 3.0, 5.0, tc_width=0.2)
    return elbo.differentiable_loss(network.model, network.guide, network.encoded(episode))


def test_sites_have_their_documented_shapes(make_network, make_episode):
    network = make_network("np,gp,cnp,np")
    trace = poutine.util.prune_subsample_sites(
        poutine.trace(network.model).get_trace(make_episode())
    )
    sites = {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}
    assert {name: tuple(site["value"].shape) for name, site in sites.items()} == {
        "z_context": (3, 3, 4, 2),
        "law_0": (3, 1, 2, 16),
        "law_1": (3, 1, 1, 2, 3),
        "z_target": (3, 3, 4, 2),
        "y_target": (3, 3, 1, 16, 16, 1),
    }
    assert network.law_sites == {"law_0": (0, 3), "law_1": (1,), "law_2": (2,)}
    plates = {(frame.name, frame.dim) for frame in sites["z_target"]["cond_indep_stack"]}
    assert plates == {("batch", -3), ("target", -2), ("concept", -1)}


def test_padding_changes_no_prediction(network, make_episode):
    padded = network.eval().predict(make_episode("c.t.c", "cttcc", answers=False))
    unpadded = network.predict(make_episode("c.t.c", "c.t.c", answers=False))
    torch.testing.assert_close(padded[0, :1], unpadded[0])


def test_an_empty_context_is_defined(network, make_episode):
    alone = network.eval().predict(make_episode("t.t", "t.t", answers=False))
    in_company = network.predict(make_episode("t.t", "tct", answers=False))
    torch.testing.assert_close(alone[0], in_company[0])


def test_every_parameter_gets_a_finite_gradient(network, make_episode):
    loss_of(network, make_episode()).backward()
    for name, parameter in network.named_parameters():
        if name != "reader.mixing":
            assert parameter.grad.isfinite().all(), name


def test_draws_differ_and_the_mean_does_not(network, make_episode):
    episode = make_episode(answers=False)
    network.eval()
    assert torch.equal(network.predict(episode), network.predict(episode))
    assert not torch.equal(*(network.predict(episode, sample=True) for _ in range(2)))


def test_parallel_predictive(make_network, make_episode):
    network = make_network("np,anp,gp,cnp").eval()
    draws = Predictive(network.model, num_samples=7, parallel=True)(make_episode(answers=False))
    assert draws["y_target"].shape == (7, 3, 3, 1, 16, 16, 1)
    assert (draws["z_target"].std(0) > 0).all()


def test_a_step_runs_on_the_meta_device(network, make_episode):
    """Meta tensors hold no values, so a stray CPU tensor, or any read of a value, fails here."""
    network.to("meta").param_name = None
    with pyro.validation_enabled(False):
        loss = loss_of(network, make_episode(device="meta"))
        loss.backward()
    assert loss.is_meta
    assert all(p.grad.is_meta for p in network.parameters() if p.grad is not None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_cuda_gives_the_cpu_loss(network, make_episode):
    network.param_name = None
    trace = poutine.trace(network.guide).get_trace(make_episode())
    losses = []
    for device in ("cpu", "cuda"):
        for site in trace.nodes.values():
            if site["type"] == "sample":
                site["value"] = site["value"].detach().to(device)
        guide = poutine.replay(network.to(device).guide, trace)
        losses.append(ClapELBO(2, 3, 5).loss(network.model, guide, make_episode(device=device)))
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_every_model_draws_in_parallel(network, make_episode):
    episode = make_episode(answers=False)
    draws = Predictive(network.eval().model, num_samples=2, parallel=True)(episode)
    frames = Predictive(network.model, draws, return_sites=["_RETURN"], parallel=True)(episode)
    second = poutine.condition(network.model, {name: value[1] for name, value in draws.items()})
    torch.testing.assert_close(frames["_RETURN"][1], second(episode))


def test_stock_svi_trains_a_copy_of_a_model_in_eval_mode(network, make_episode):
    def moved(model):
        before = torch.nn.utils.parameters_to_vector(model.parameters())
        SVI(model.model, model.guide, pyro.optim.Adam({}), ClapELBO()).step(make_episode())
        return not torch.equal(before, torch.nn.utils.parameters_to_vector(model.parameters()))

    assert moved(network.eval()) and moved(copy.deepcopy(network))
    assert moved(pickle.loads(pickle.dumps(network)))

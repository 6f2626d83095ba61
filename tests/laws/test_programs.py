import copy
import io

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal

from clap_pyro import Clap, ClapELBO, LawSpec
from clap_pyro.laws import NP
from clap_pyro.laws.default_guide import quick_search
from tests.laws import user_laws as laws

SUMMED = ["Either", "EnumeratedEither"]
PLAIN = ["Oscillator", "LineWithEvidence", "GuidedLine", "Robust", "Counted", "Waves", "Module"]
PLAIN += ["Blend", "ShortForm", "Relaxed"]


@pytest.fixture
def make(make_network):
    """The law serves concepts 0 and 2, and an NP serves concept 1."""

    def make(law):
        law = getattr(laws, law) if isinstance(law, str) else law
        functions = [law(LawSpec(2, 2, 1, 0.1)), NP(LawSpec(1, 2, 1, 0.1))]
        return Clap(make_network(concepts=3).autoencoder, functions, [[0, 2], [1]])

    return make


def value_and_gradient(elbo, network, guide, episode, weights):
    torch.manual_seed(1)
    loss = elbo.differentiable_loss(network.model, guide, episode)
    found = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
    torch.manual_seed(1)
    return elbo.loss(network.model, guide, episode), torch.cat([g.flatten() for g in found])


def assert_matches(stock, network, guide, episode, weights):
    ours = value_and_gradient(ClapELBO(closed_form=False), network, guide, episode, weights)
    theirs = value_and_gradient(stock(max_plate_nesting=3), network, guide, episode, weights)
    assert ours[0] == pytest.approx(theirs[0] / 3, rel=1e-5)
    sizes = [weight.numel() for weight in weights]
    for mine, other in zip(ours[1].split(sizes), (theirs[1] / 3).split(sizes), strict=True):
        assert (mine - other).norm() <= 2e-3 * other.norm() + 1e-4


@pytest.mark.parametrize("law", PLAIN + SUMMED)
def test_the_objective_is_the_stock_elbo(make, make_episode, law):
    network, stock = make(law), TraceEnum_ELBO if law in SUMMED else Trace_ELBO
    assert_matches(stock, network, network.guide, make_episode(), list(network.parameters()))


@pytest.mark.parametrize(("law", "stock"), [("Robust", Trace_ELBO), ("Either", TraceEnum_ELBO)])
def test_the_objective_keeps_an_automatic_guides_entropy(make, make_episode, law, stock):
    network, episode = make(law), make_episode()
    guide = AutoNormal(poutine.block(network.model, hide=["law_0/form", "law_0/rising"]))
    guide(episode)
    assert_matches(stock, network, guide, episode, [*network.parameters(), *guide.parameters()])


@pytest.mark.parametrize(
    "law", ["LineWithEvidence", "Waves", "Module", "Blend", "ShortForm", "Either", "Counted"]
)
def test_a_law_trains_copies_and_predicts(make, make_episode, law):
    original, question = make(law).eval(), make_episode(answers=False)
    SVI(original.model, original.guide, pyro.optim.Adam({}), ClapELBO()).step(make_episode())
    torch.save(original, io.BytesIO())
    network, before = copy.deepcopy(original), copy.deepcopy(original.state_dict())
    SVI(network.model, network.guide, pyro.optim.Adam({}), ClapELBO(2, 3, 5)).step(make_episode())
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    for name, weight in network.groups[0].named_parameters(prefix="groups.0"):
        assert not torch.equal(weight, before[name]), name
    assert all("$$$" in name for name in pyro.get_param_store().keys())  # noqa: SIM118

    with quick_search():
        assert torch.equal(network.predict(question), network.predict(make_episode()))
        draws = Predictive(network.model, num_samples=2, parallel=True)(question)
    assert draws["z_target"].shape == (2, 3, 3, 3, 2) and (draws["z_target"].std(0) > 0).all()

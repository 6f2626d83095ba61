"""Programs against known answers, and under Pyro's handlers."""

import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from pyro.nn import PyroModule

from clap_pyro import Clap, ClapELBO, InputError, Law, LawSpec, Points, RandomFunction
from clap_pyro.conditional import UseMeans
from clap_pyro.data.episodes import Episode, Evidence, gather
from clap_pyro.data.scaling import InputScaling
from clap_pyro.laws.values import centre
from tests.laws import user_laws

TEN_SECONDS = InputScaling(low=[0], high=[10], period=[0])


@pytest.fixture
def make(make_network):
    def make(law):
        networks = make_network(concepts=1, concept_size=1).autoencoder
        return Clap(networks, [law(LawSpec(1, 1, 1, 0.02, TEN_SECONDS))])

    return make


def arguments(x, z):
    """For ``sample_concepts``: sequences of values ``z`` at ``x``, asked for at ``x`` again."""
    x = x.expand_as(z)[..., None]
    everywhere = torch.ones_like(z, dtype=torch.bool)
    sets = (gather(x.numpy(), mask.numpy()) for mask in (~everywhere, everywhere))
    return Episode(*sets), [Law(0, x, z[..., None], everywhere)]


def at_the_mode(model, *arguments):
    with UseMeans():
        return poutine.trace(model).get_trace(*arguments).nodes


def swing(x, period):
    return 0.2 + (-(x + 1) / 4).exp() * (2 * math.pi * 5 * (x + 1) / period + 1).cos()


def test_on_a_conjugate_law_the_elbo_is_the_evidence(make, make_episode):
    line, exact = make(user_laws.Line), make(user_laws.LineWithEvidence)
    exact.load_state_dict(line.state_dict())
    totals, episode = [], line.encoded(make_episode())
    for network in (line, exact):
        torch.manual_seed(1)
        terms = ClapELBO().terms(network.model, network.guide, episode)
        totals.append((terms["target"] + terms["function"]).item())
    assert terms["function"] == 0
    # The program alone bounds its context too, which adds log q(z_C) - log p(z_C).
    torch.manual_seed(1)
    site = poutine.trace(line.guide).get_trace(episode).nodes["z_context"]
    context = Points(episode.context.x.unsqueeze(-2), site["value"], site["mask"])
    log_q = site["fn"].log_prob(context.z)[context.mask].sum()
    added = (log_q - exact.groups[0].function.evidence(context).sum()).item() / len(context.z)
    assert totals[0] == pytest.approx(totals[1] + added, abs=2e-3)


@pytest.mark.parametrize("points", [20, 100])
def test_the_period_is_found_in_seconds(make, points):
    x, periods = torch.linspace(-1, 1, points), torch.tensor([[1.2], [2.0], [3.1], [5.0]])
    z = swing(x, periods) + 0.02 * torch.randn(4, points)
    sites = at_the_mode(make(user_laws.Oscillator).sample_concepts, *arguments(x, z))
    torch.testing.assert_close(sites["law_0/period"]["value"][:, 0], periods, rtol=0.02, atol=0)


def test_setting_the_period_keeps_the_other_constants(make):
    network, x = make(user_laws.Oscillator), torch.linspace(-1, 1, 40)
    slower = poutine.do(network.sample_concepts, data={"law_0/period": torch.tensor(4.0)})
    drawn = at_the_mode(slower, *arguments(x, swing(x, 2.0)[None]))["_RETURN"]["value"]
    torch.testing.assert_close(drawn.flatten(), swing(x, 4.0), rtol=0, atol=0.06)


def test_student_t_values_shrug_off_an_outlier(make):
    x = torch.linspace(-1, 1, 12)
    z = (0.5 * x + 0.02 * torch.randn(12)).index_fill(0, torch.tensor(11), -5)[None]
    robust, plain = (
        at_the_mode(make(law).sample_concepts, *arguments(x, z))["law_0/slope"]["value"].item()
        for law in (user_laws.Robust, user_laws.Line)
    )
    assert robust == pytest.approx(0.5, abs=0.04) and plain < 0


class Sided(RandomFunction):
    def model(self, x):
        return dist.Normal(pyro.sample("side", dist.Bernoulli(0.3)), 1.0)


def test_a_discrete_site_is_drawn_from_its_exact_posterior(make):
    z = torch.tensor([[0.9, 0.4, 1.1]])
    question = arguments(torch.zeros(3), z)
    draws = Predictive(make(Sided).sample_concepts, num_samples=4000, parallel=True)(*question)
    exact = (math.log(0.3 / 0.7) + (z - 0.5).sum()).sigmoid()
    assert draws["law_0/side"].mean() == pytest.approx(exact.item(), abs=0.03)


def test_the_form_that_fits_is_chosen(make):
    x = torch.linspace(-1, 1, 9)
    z = torch.stack([2 * x, -1.5 * x**2])
    sites = at_the_mode(make(user_laws.Either).sample_concepts, *arguments(x, z))
    found = [sites[f"law_0/{name}"]["value"].flatten().tolist() for name in ("form", "rising")]
    assert found == [[0, 1], [1, 0]]


def test_score_function_gradients_are_unbiased(make):
    class Guided(Sided):
        infer = None

        def guide(self, points):
            odds = pyro.param("odds", torch.zeros(()))
            pyro.sample("side", dist.Bernoulli(logits=odds), infer=self.infer)

    network, gradients = make(Guided), []
    x, chosen = torch.zeros(5000, 1, 1).numpy(), torch.ones(5000, 1, dtype=torch.bool).numpy()
    frames = gather(x, chosen, concepts=lambda *_: Evidence(torch.full((5000, 1, 1), -0.5)))
    for Guided.infer in (None, {"enumerate": "parallel"}):
        loss = ClapELBO(2, 3).differentiable_loss(
            network.model, network.guide, Episode(frames, frames)
        )
        gradients += torch.autograd.grad(loss, list(network.groups.parameters()))
    assert gradients[1] == pytest.approx((2 * 2 + 3 * math.log(0.7 / 0.3)) / 4, abs=0.01)
    assert gradients[0] == pytest.approx(gradients[1].item(), abs=0.4)


def test_sites_show_by_name_with_plain_tags(make, make_episode):
    pytest.importorskip("graphviz")
    network = make(user_laws.Oscillator)
    for answers, edge in [(True, "law_0_values"), (False, "z_target")]:
        graph = pyro.render_model(network.model, model_args=(make_episode(answers=answers),))
        assert f'"law_0/period" -> {edge}' in graph.source
    for site in poutine.trace(network.guide).get_trace(make_episode()).nodes.values():
        assert not any(map(torch.is_tensor, site.get("infer", {}).values()))


def test_two_laws_never_share_a_param(make, make_episode):
    first, second = make(user_laws.Module), make(user_laws.Module)
    pyro.param("noise", torch.tensor(7.0))
    second.groups[0].function.noise = torch.tensor(2.0)
    for network, noise in [(first, 0.3), (second, 2.0)]:
        site = poutine.trace(network.model).get_trace(make_episode()).nodes["law_0_values"]
        assert site["fn"].scale.mean().item() == pytest.approx(noise)
    assert pyro.param("noise") == 7


def test_user_inputs_undo_the_scaling():
    scaling = InputScaling(low=[2, 0, 5], high=[9, 300, 5], period=[0, 360, 0])
    inputs = torch.tensor([[2.5, 10, 5], [12, 270, 6]])
    x = torch.from_numpy(scaling.features(inputs.numpy()))
    torch.testing.assert_close(LawSpec(1, 1, 4, 0.1, scaling).user_inputs(x), inputs)


def test_every_distribution_has_a_centre():
    assert centre(dist.Cauchy(2.0, 1.0)) == 2
    assert centre(dist.HalfCauchy(3.0)) == pytest.approx(3)
    assert centre(dist.Categorical(torch.tensor([0.2, 0.5, 0.3]))) == 1


def law_with(**methods):
    return type("Mine", (RandomFunction,), methods)


def normal(name, *shape):
    return pyro.sample(name, dist.Normal(torch.zeros(shape), 1.0))


def nested(self, x):
    with pyro.plate("outer", 2), pyro.plate("inner", 2):
        normal("a")


@pytest.mark.parametrize(
    ("methods", "complaint"),
    [
        ({}, "write either model"),
        ({"predict": lambda _, f, c, x: dist.Normal(x + normal("a"), 1)}, "'a' is a site"),
        ({"model": lambda _, x: x[..., 0]}, "must return one of pyro.distributions"),
        ({"model": lambda _, x: dist.Normal(x, 1)}, r"x\[..., 0\] is the first input"),
        ({"model": lambda _, x: normal("a", 5)}, "to_event"),
        ({"model": nested}, "nested plates"),
        ({"model": user_laws.Counted.model}, "Write a guide"),
        ({"model": user_laws.Line.model, "guide": lambda _, p: normal("start")}, "'slope'"),
    ],
)
def test_a_mistake_in_a_law_is_named_when_the_model_is_built(make, methods, complaint):
    with pytest.raises(InputError, match=f"The law Mine: .*{complaint}"):
        make(law_with(**methods))


def test_the_order_of_bases_is_explained():
    with pytest.raises(InputError, match="put PyroModule last"):
        type("Mine", (PyroModule, RandomFunction), {})

import math

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from torch.distributions import Normal, kl_divergence

from clap_pyro import ClapELBO, Points
from clap_pyro.elbo import total_correlation
from clap_pyro.nets.likelihoods import PixelNormal


@pytest.fixture
def double_precision():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def gradients(loss, network):
    found = torch.autograd.grad(loss, list(network.parameters()), allow_unused=True)
    return torch.cat([gradient.flatten() for gradient in found if gradient is not None])


def paper_loss(network, episode, trace, betas):
    """Eq. 4, 5, 10 and 11, a sequence at a time with no padding, on the trace's noise."""

    def noise(site):
        fn, value = trace.nodes[site]["fn"].base_dist, trace.nodes[site]["value"]
        return ((value - fn.loc) / fn.scale).detach()

    def points(x, z):
        return Points(x[None, :, None].expand(-1, -1, 2, -1), z[None], torch.ones(1, len(z), 2) > 0)

    law, sigma_z, batch = network.groups[0].function, network.sigma_z, len(episode.target.mask)
    context_frames = episode.context.y.split(episode.context.mask.sum(1).tolist())
    target_frames = episode.target.y.split(episode.target.mask.sum(1).tolist())
    l_r = l_t = l_f = 0
    samples, means = [], []
    for b, (y_c, y_t) in enumerate(zip(context_frames, target_frames, strict=True)):
        x_c, x_t = (
            episode.context.x[b, : len(y_c)].double(),
            episode.target.x[b, : len(y_t)].double(),
        )
        mu_c, mu_t = network.encode(y_c), network.encode(y_t)
        z_c = mu_c + sigma_z * noise("z_context")[b, : len(y_c)]
        z_t = mu_t + sigma_z * noise("z_target")[b, : len(y_t)]
        p_g = law.parse(points(x_c, z_c), None).base_dist
        q_g = law.parse(points(torch.cat([x_c, x_t]), torch.cat([z_c, z_t])), None).base_dist
        g = q_g.loc + q_g.scale * noise("law_0")[b]
        predicted = law.predict(g, None, points(x_t, z_t).x).loc[0]
        l_r += Normal(network.decode(z_t), 0.1).log_prob(y_t / 255).sum()
        l_t += ((mu_t - predicted) ** 2).sum() / (2 * sigma_z**2)
        l_f += kl_divergence(q_g, p_g).sum()
        samples += [z_c, z_t]
        means += [mu_c, mu_t]
    log_q = Normal(torch.cat(means), sigma_z).log_prob(torch.cat(samples)[:, None]).sum(-1)
    log_km = math.log(1000 * len(log_q))
    tc = (log_q.sum(-1).logsumexp(1) - log_km - (log_q.logsumexp(1) - log_km).sum(-1)).mean()
    constant = (network.concepts - 1) * math.log(1000)
    return (-l_r + betas[0] * l_t + betas[1] * l_f) / batch + betas[2] * (tc - constant)


def test_loss_is_the_papers_in_value_and_gradient(double_precision, make_network, make_episode):
    network, episode, betas = make_network(sigma_z=0.05), make_episode(), (3.0, 5.0, 70.0)
    for frames in (episode.context, episode.target):
        object.__setattr__(frames, "x", frames.x.double())
    torch.manual_seed(1)
    loss = ClapELBO(*betas).differentiable_loss(
        network.model, network.guide, network.encoded(episode)
    )
    torch.manual_seed(1)
    expected = paper_loss(network, episode, poutine.trace(network.guide).get_trace(episode), betas)
    torch.testing.assert_close(loss, expected, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(gradients(loss, network), gradients(expected, network))


@pytest.mark.filterwarnings("ignore:Failed to verify mean field")
@pytest.mark.parametrize(
    ("law", "stock"),
    [
        *((law, Trace_ELBO) for law in ("np", "cnp", "anp", "gp", "gp,np,gp")),
        *((law, TraceMeanField_ELBO) for law in ("np", "cnp", "anp")),
    ],
)
def test_unit_betas_give_the_stock_elbo(make_network, make_episode, law, stock):
    network, episode = make_network(law), make_episode()
    losses = []
    for elbo in (ClapELBO(closed_form=stock is not Trace_ELBO), stock(max_plate_nesting=3)):
        torch.manual_seed(1)
        losses.append(elbo.differentiable_loss(network.model, network.guide, episode))
    torch.testing.assert_close(losses[0], losses[1] / 3)
    ours, theirs = gradients(losses[0], network), gradients(losses[1] / 3, network)
    assert (ours - theirs).norm() < 1e-4 * ours.norm()


def test_every_entry_point_is_weighted_alike(make_network, make_episode):
    network, elbo = make_network(), ClapELBO(2.0, 3.0, 50.0, tc_width=0.2)

    def seeded(entry):
        torch.manual_seed(1)
        return entry(network.model, network.guide, make_episode())

    terms = seeded(elbo.terms)
    assert list(terms) == ["reconstruction", "target", "function", "tc"]
    expected = sum(beta * term for beta, term in zip((1, 2, 3, 50), terms.values(), strict=True))
    assert seeded(elbo.loss) == pytest.approx(expected.item())
    assert seeded(elbo.loss_and_grads) == pytest.approx(expected.item())
    accumulated = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
    torch.testing.assert_close(accumulated, gradients(expected, network))


def test_context_term_is_exactly_zero_under_batch_norm(make_network, make_episode):
    network = make_network(shape=(64, 64, 1), networks="paper")
    episode = network.encoded(make_episode(shape=(64, 64, 1)))
    guide = poutine.trace(network.guide).get_trace(episode)
    model = poutine.trace(poutine.replay(network.model, guide)).get_trace(episode)
    q, p = (t.nodes["z_context"] for t in (guide, model))
    term = (q["fn"].log_prob(q["value"]) - p["fn"].log_prob(p["value"])).sum()
    assert term.item() == 0
    assert not torch.autograd.grad(term, episode.context.loc)[0].any()


def test_gp_terms_sum_to_the_exact_predictive_density(make_network, make_episode):
    network, episode = make_network("gp", concept_size=1), make_episode("ctctc")
    torch.manual_seed(1)
    terms = ClapELBO().terms(network.model, network.guide, episode)
    torch.manual_seed(1)
    guide = poutine.trace(network.guide).get_trace(episode)
    model = poutine.trace(poutine.replay(network.model, guide)).get_trace(episode)
    prior, z = model.nodes["law_0"]["fn"].base_dist, guide.nodes["z_target"]
    noise = network.groups[0].function.noise_variance()[:, None] * torch.eye(2)
    marginal = torch.distributions.MultivariateNormal(
        prior.loc[0, 0, :, 0], prior.covariance_matrix[0, 0, :, 0] + noise
    )
    exact = z["fn"].log_prob(z["value"]).sum() - marginal.log_prob(z["value"][0, :, :, 0].T).sum()
    assert (terms["target"] + terms["function"]).item() == pytest.approx(exact.item(), abs=1e-3)


@pytest.mark.parametrize("correlation", [0.0, 0.6, 0.9])
def test_total_correlation_of_correlated_gaussians(correlation):
    covariance, sigma = torch.tensor([[1, correlation], [correlation, 1]]), 0.5
    loc = torch.distributions.MultivariateNormal(torch.zeros(2), covariance).sample([3000])
    z = loc + sigma * torch.randn_like(loc)
    truth = -0.5 * math.log(1 - (correlation / (1 + sigma**2)) ** 2)
    assert total_correlation(z[..., None], loc[..., None], sigma) == pytest.approx(truth, abs=0.03)
    # One concept of two dims has nothing to be correlated with.
    assert total_correlation(z[:, None], loc[:, None], sigma) == pytest.approx(0, abs=1e-6)


def test_total_correlation_ignores_masked_frames():
    loc, mask = torch.randn(20, 3, 2), torch.arange(20) % 3 > 0
    z = loc + 0.4 * torch.randn_like(loc)
    torch.testing.assert_close(
        total_correlation(z, loc, 0.4, mask), total_correlation(z[mask], loc[mask], 0.4)
    )


def test_pixel_normal_is_a_normal():
    loc, value = torch.rand(2, 4, 4, 3, requires_grad=True), torch.rand(5, 2, 4, 4, 3)
    ours = PixelNormal(loc, 0.1).log_prob(value)
    theirs = Normal(loc, 0.1).log_prob(value).sum((-3, -2, -1))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(p.sum(), loc)[0] for p in (ours, theirs)))


def test_two_models_train_independently_under_stock_svi(make_network, make_episode):
    def trained(with_company):
        torch.manual_seed(1)
        networks = [make_network() for _ in range(2)][not with_company :]
        before = networks[-1].autoencoder.mixing.detach().clone()
        trainers = [SVI(n.model, n.guide, pyro.optim.Adam({}), ClapELBO()) for n in networks]
        for step in range(3):
            for svi in trainers:
                torch.manual_seed(step)
                svi.step(make_episode())
        assert not torch.equal(networks[-1].autoencoder.mixing, before)
        return networks[-1].state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)

"""Each objective against its formula, written out in plain PyTorch."""

import math

import pyro
import pytest
import torch
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn

from clap_pyro.reasoning import VAE, VaeELBO

BATCH, LATENTS, STRENGTH = 6, 3, 4.0


@pytest.fixture(autouse=True)
def isolated():
    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def by_hand(method, vae, critic, y):
    """The VAE's loss, and the discriminator's."""
    mean, log_variance = vae.networks.encode(y).chunk(2, dim=1)
    variance = log_variance.exp()
    z = mean + variance.sqrt() * torch.randn_like(mean)
    p = vae.networks.decode(z).sigmoid()
    r = -(y * p.log() + (1 - y) * (1 - p).log()).sum() / BATCH
    kl = 0.5 * (mean**2 + variance - log_variance - 1).sum() / BATCH
    if method == "beta-vae":
        return r + STRENGTH * kl, None
    if method == "annealed-vae":
        return r + 1000 * (kl - 0.25 * STRENGTH).abs(), None
    if method == "factor-vae":
        order = torch.rand_like(z).argsort(0)
        shuffled = torch.stack([z[order[:, d], d] for d in range(LATENTS)], dim=1)
        joint, apart = critic(z).softmax(1)[:, 0], critic(shuffled).softmax(1)[:, 1]
        ratio = (joint / (1 - joint)).log().mean()
        return r + kl + STRENGTH * ratio, -(joint.log().mean() + apart.log().mean()) / 2
    if method == "beta-tcvae":
        q = (-((z[:, None] - mean) ** 2) / (2 * variance)).exp() / (2 * math.pi * variance).sqrt()
        tc = (q.prod(2).mean(1).log() - q.mean(1).log().sum(1)).mean()
        return r + kl + (STRENGTH - 1) * tc, None
    s, weight = torch.cov(mean.T, correction=0), 10 * STRENGTH
    if method == "dip-vae-ii":
        s, weight = s + variance.mean(0).diag(), STRENGTH
    off_diagonal = sum(s[i, j] ** 2 for i in range(LATENTS) for j in range(LATENTS) if i != j)
    return r + kl + STRENGTH * off_diagonal + weight * ((s.diag() - 1) ** 2).sum(), None


@pytest.mark.parametrize(
    "method", ["beta-vae", "annealed-vae", "factor-vae", "beta-tcvae", "dip-vae-i", "dip-vae-ii"]
)
def test_objective_is_its_formula_in_value_and_gradient(method):
    vae, y = VAE(8, LATENTS).double(), torch.rand(BATCH, 8, 8, 3, dtype=torch.float64)
    with torch.no_grad():  # Posteriors that differ, or every penalty would be near zero.
        vae.networks.encoder.head[-1].weight *= 100
    critic = nn.Linear(LATENTS, 2).double() if method == "factor-vae" else None
    elbo = VaeELBO(method, STRENGTH, critic)
    elbo.annealing = 0.25

    torch.manual_seed(1)
    ours = elbo.differentiable_loss(vae.model, vae.guide, y)
    torch.manual_seed(1)
    vae_loss, critic_loss = by_hand(method, vae, critic, y)

    torch.testing.assert_close(ours, vae_loss + (critic_loss or 0))
    for loss, network in [(vae_loss, vae)] + [(critic_loss, critic)] * (critic is not None):
        weights = list(network.parameters())
        found, expected = (torch.autograd.grad(v, weights, retain_graph=True) for v in (ours, loss))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("networks", ["paper", "patch", "figure-ground"])
def test_unit_beta_is_pyros_elbo(networks):
    vae, y = VAE(64, LATENTS, networks), torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    torch.manual_seed(1)
    ours = VaeELBO("beta-vae", 1).loss(vae.model, vae.guide, y)
    torch.manual_seed(1)
    stock = TraceMeanField_ELBO(max_plate_nesting=1).loss(vae.model, vae.guide, y)
    assert ours == pytest.approx(stock / 2, rel=1e-6)


def test_stock_svi_trains_the_vae_and_its_discriminator():
    vae, critic = VAE(8, LATENTS), nn.Linear(LATENTS, 2)
    weights = [*vae.parameters(), *critic.parameters()]
    before = [weight.clone() for weight in weights]
    svi = SVI(vae.model, vae.guide, pyro.optim.Adam({}), VaeELBO("factor-vae", 1, critic))
    svi.step(torch.rand(BATCH, 8, 8, 3))
    assert not any(map(torch.equal, weights, before))


def test_the_papers_networks_have_its_layers():
    shapes = [tuple(p.shape) for p in VAE(networks="paper").parameters() if p.dim() > 1]
    convolutions = [(32, 3, 4, 4), (32, 32, 4, 4), (64, 32, 2, 2), (64, 64, 2, 2)]
    dense = [(256, 1024), (20, 256), (256, 10), (1024, 256)]
    transposed = [(64, 64, 4, 4), (64, 32, 4, 4), (32, 32, 4, 4), (32, 3, 4, 4)]
    assert shapes == convolutions + dense + transposed

"""The objective against the likelihood of a linear model with Normal pixels."""

import math

import pyro
import pytest
import torch
from pyro.distributions import MultivariateNormal, Normal
from torch import nn

from clap_pyro import Clap, ClapELBO, LawSpec, ParsedLaw, Points, ProgramLaw
from clap_pyro.data.episodes import Episode, FrameSet
from clap_pyro.laws import GP, RowStyle, Rules, readable
from clap_pyro.laws.course import Course
from clap_pyro.laws.readable.mixture import stand_ins
from clap_pyro.laws.still import Still
from clap_pyro.nets import Autoencoder
from tests.laws.user_laws import GuidedLine, Line, LineWithEvidence

X = torch.tensor([-0.9, -0.4, 0.1, 0.8, -0.1, 0.5])
Z = torch.tensor([[0.1, 0.6, 0.2, 0.9, 0.3, 0.8], [0.4, -0.2, 0.1, -0.5, 0.2, -0.3]])
KNOWN, NOISE = 4, 0.3


def level_given(points):
    """The posterior of level ~ N(0, 1), where z ~ N(level, NOISE²)."""
    count = points.mask.sum(-2, keepdim=True)
    precision = 1 + count / NOISE**2
    return Normal(points.average(points.z)[..., 0] * (1 - 1 / precision), precision.rsqrt())


class Latent(ParsedLaw):
    def parse(self, points, x_target):
        return level_given(points)

    def predict(self, latent, context, x_target):
        return Normal(latent[..., None] + 0 * x_target, NOISE)


class NoLatent(ParsedLaw):
    def predict(self, latent, context, x_target):
        level = level_given(context)
        spread = (level.variance + NOISE**2).sqrt()
        return Normal(level.mean[..., None] + 0 * x_target, spread[..., None])


class Guided(ProgramLaw):
    def model(self, x):
        return Normal(pyro.sample("level", Normal(0.0, 1.0)), NOISE)

    def guide(self, points):
        pyro.sample("level", level_given(points))


class Unpooled(Still):
    pooled = False

    def __init__(self, spec):
        super().__init__(spec)
        self.noise.set(torch.tensor([NOISE]))


def linear_model(laws, sigma_z, sigma_x, inputs=1):
    """A rotation turns concepts into pixels, so a frame is its concepts plus white noise."""
    count = len(laws)
    encoder, decoder = nn.Linear(count, count, bias=False), nn.Linear(count, count, bias=False)
    encoder.weight.data = nn.init.orthogonal_(decoder.weight).detach().T
    halves = (
        nn.Sequential(nn.Flatten(), encoder),
        nn.Sequential(decoder, nn.Unflatten(1, (1, -1, 1))),
    )
    functions = [law(LawSpec(1, 1, inputs, sigma_z)) for law in laws]
    return Clap(Autoencoder((1, count, 1), *halves), functions, sigma_x=sigma_x)


@torch.no_grad()
def elbo(network, x, z, known, copies=250, **options):
    """Its mean over eight batches of copies of one sequence, and that mean's standard error."""

    def frames(part):
        y = network.decode(z.T[part, :, None]).repeat(copies, 1, 1, 1)
        inputs = x.view(len(x), -1)[part].expand(copies, -1, -1)
        return FrameSet(inputs, inputs[..., 0] < 2, torch.arange(len(y)), y)

    episode, loss = Episode(frames(slice(known)), frames(slice(known, None))), ClapELBO(**options)
    found = -torch.tensor([loss.loss(network.model, network.guide, episode) for _ in range(8)])
    return found.mean().item(), found.std().item() / math.sqrt(8)


def covariance(law, x):
    """Of the law's values at ``x``. Their mean is zero."""
    eye = torch.eye(len(x)).double()
    if isinstance(law, GP):
        return law.kernel(x.double()[None, :, None])[0] + law.noise_variance() * eye
    if isinstance(law, Still):
        return 1 + law.variance() * eye
    return 1 + 4 * isinstance(law, Line) * x.outer(x) + NOISE**2 * eye


@torch.no_grad()
def log_likelihood(network, x, z, known, whole=False):
    """log p(y_T | y_C) or, if ``whole``, log p(y_C, y_T)."""
    total, eye = 0, torch.eye(len(x)).double()
    for group, seen in zip(network.law_groups(), z.double(), strict=True):
        joint, mean = covariance(group.function, x), 0 * seen
        if type(group.function) not in (Line, GuidedLine, Guided):
            gain = torch.linalg.solve(joint[:known, :known], joint[:known])
            rest = joint - joint[:, :known] @ gain
            rest = rest * eye if isinstance(group.function, NoLatent) else rest
            joint = (10 if whole else network.sigma_z) ** 2 * gain.T @ gain + rest
            mean = mean if whole else seen[:known] @ gain
        drawn = slice(0 if whole else known, None)
        pixels = MultivariateNormal(mean[drawn], (joint + network.sigma_x**2 * eye)[drawn, drawn])
        total += pixels.log_prob(seen[drawn]).item()
    return total


@pytest.mark.parametrize("closed_form", [True, False])
@pytest.mark.parametrize(
    ("laws", "whole", "can_meet"),
    [
        *(([law], False, True) for law in (Latent, NoLatent, GP, Unpooled, LineWithEvidence)),
        ([Still], False, False),
        ([Line], True, True),
        ([Guided], True, True),
        ([GuidedLine], True, False),
        ([GP, LineWithEvidence], False, True),
        ([Latent, Line], True, True),
        ([Guided, LineWithEvidence], True, True),
        ([Line, Still], True, False),
    ],
    ids=lambda value: "+".join(law.__name__ for law in value) if isinstance(value, list) else "",
)
def test_the_elbo_bounds_the_likelihood(laws, whole, can_meet, closed_form):
    """As σ_z = σ_x shrinks below a law's noise, the encoder becomes the exact posterior."""
    for sigma in (0.3, 0.002):
        network, z = linear_model(laws, sigma, sigma), Z[: len(laws)]
        assert network.is_conditional != whole
        exact = log_likelihood(network, X, z, KNOWN, whole)
        bound, error = elbo(network, X, z, KNOWN, closed_form=closed_form)
        if can_meet and sigma < 0.01:
            assert bound == pytest.approx(exact, abs=0.002 + 4 * error)
        else:
            assert bound + 4 * error < exact


GRID = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2)
PANELS = torch.tensor([[0.1, 0.4, 0.7, -0.3, 0.0, 0.3, 0.2, 0.5, 0.75]])


@pytest.mark.parametrize("law", [Course, RowStyle])
def test_the_elbo_bounds_a_law_that_reads_no_target(law):
    """The last panel is Normal about the law's mean. The guide is the prior, so σ_z must vanish."""
    for sigma_z in (0.2, 0.001):
        network = linear_model([law], sigma_z, 0.3, inputs=2)
        if law is Course:
            mean, variance = network.groups[0].function.at(GRID[8]).item(), sigma_z**2
        else:
            mean, variance = PANELS[0, 6:8].mean(), 1.5 * sigma_z**2
        exact = Normal(mean, math.sqrt(variance + 0.3**2)).log_prob(PANELS[0, 8]).item()
        bound, error = elbo(network, GRID, PANELS, 8)
        assert bound + 4 * error < exact if sigma_z > 0.01 else abs(bound - exact) < 0.005


def test_the_elbo_meets_the_likelihood_of_the_rules():
    """Their evidence is exact, as test_rules.py shows."""
    network = linear_model([Rules], 0.001, 0.001, inputs=2)
    points = Points(GRID[None, :, None], PANELS[..., None, None], torch.ones(1, 9, 1, dtype=bool))
    evidence = network.groups[0].function.evidence
    exact = (evidence(points) - evidence(points.map(lambda v: v[:, :8]))).item()
    bound, error = elbo(network, GRID, PANELS, 8, closed_form=False)
    assert bound == pytest.approx(exact, abs=0.002 + 4 * error)


def test_a_still_concept_earns_nothing_from_its_context():
    """With no noise and a long context, the context's average is the exact posterior."""
    network, x, z = linear_model([Still], 0.001, 0.1), torch.zeros(16), torch.full((1, 16), 0.5)
    network.groups[0].function.noise.set(torch.tensor([1e-5]))
    exact, (bound, error) = log_likelihood(network, x, z, 15), elbo(network, x, z, 15)
    assert bound < exact + 4 * error and bound == pytest.approx(exact, abs=0.01)
    assert exact < Normal(0.0, 0.1).log_prob(torch.tensor(0.0))


@pytest.mark.parametrize("cheap", [False, True])
@pytest.mark.parametrize("law", [readable.Line, readable.Auto])
def test_the_elbo_bounds_a_readable_laws_likelihood(law, cheap):
    """The reference averages p(z_T | z_C) over draws of z, and has a standard error too."""
    for sigma, draws in ((0.2, 400), (0.002, 50)):
        network = linear_model([law], sigma, sigma)
        z = Z[0, :, None, None] + sigma * torch.randn(draws, len(X), 1, 1)
        points = Points(X[:, None, None].expand_as(z), z, z[..., 0].isfinite())
        context, target = points.map(lambda v: v[:, :KNOWN]), points.map(lambda v: v[:, KNOWN:])
        with stand_ins(cheap):
            densities = network.groups[0].function.log_predictive(context, target).exp()
            bound, error = elbo(network, X, Z[:1], KNOWN, draws // 8, closed_form=False)
        exact = densities.mean().log().item()
        error = math.hypot(error, densities.std() / densities.mean() / math.sqrt(draws))
        assert bound + 4 * error < exact if sigma > 0.01 else abs(bound - exact) < 4 * error < 0.1

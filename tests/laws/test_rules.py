"""The rules law against brute force, and on grids whose rule is known."""

from dataclasses import replace

import pytest
import torch
from pyro import poutine
from torch.distributions import MultivariateNormal

from clap_pyro import ClapELBO, InputError
from clap_pyro.contrast import Contrast
from clap_pyro.data.episodes import Episode, Evidence, gather
from clap_pyro.data.generators.matrices import GRID
from clap_pyro.laws import LawSpec, Points, RowStyle, Rule, Rules
from clap_pyro.reasoning.solving import grid_points
from clap_pyro.runtime.build import build
from clap_pyro.runtime.config import ModelConfig
from clap_pyro.testing import check_law

X = torch.from_numpy(GRID).float()


class WithMirror(Rules):
    rules = (*Rules.rules, Rule("mirror", lambda a, b, c, k: (a, b, a)))


def sharp(family=Rules):
    law = family(LawSpec(1, 1, 2, 0.02))
    law.misfit.data.fill_(-5)
    return law


@pytest.fixture
def law():
    law = Rules(LawSpec(2, 1, 2, 0.05))
    for parameter in law.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return law.requires_grad_(False)


@pytest.fixture
def points():
    """With a repeated cell, and different masks."""
    x = X[[0, 1, 2, 3, 4, 4, 6, 8]][None, :, None].expand(3, -1, 2, -1)
    return Points(x, torch.randn(3, 8, 2, 1), torch.rand(3, 8, 2) < 0.8)


@pytest.mark.parametrize("family", [Rules, RowStyle])
def test_the_contract(family):
    check_law(family)


def test_evidence_is_the_models_own_marginal_likelihood(law, points):
    x, z, seen = points.x[:1], points.z[0, :, 0, 0], points.mask[0, :, 0]

    def values(rule, unknowns):
        sites = {"rule": torch.full((1, 1, 2), rule), "unknowns": unknowns.expand(1, 1, 2, -1)}
        return poutine.condition(law.model, sites)(x)

    joint = []
    for rule, weight in enumerate(law.logits[0].log_softmax(0)):
        centre = values(rule, torch.zeros(10))
        slopes = torch.stack([values(rule, u).loc - centre.loc for u in torch.eye(10)], -1)[
            0, seen, 0
        ]
        covariance = slopes @ slopes.T + torch.diag(centre.scale[0, seen, 0] ** 2)
        joint.append(
            weight + MultivariateNormal(centre.loc[0, seen, 0], covariance).log_prob(z[seen])
        )
    assert law.evidence(points)[0, 0, 0].item() == pytest.approx(
        torch.stack(joint).logsumexp(0).item(), rel=1e-4
    )


def test_the_guide_is_the_exact_posterior(law, points):
    """Then log p(z, sites) − log q(sites) is the evidence, whatever was drawn."""
    guide = poutine.trace(law.guide).get_trace(points)
    model = poutine.trace(poutine.replay(law.model, guide)).get_trace(points.x)
    ratio = (model.nodes["_RETURN"]["value"].log_prob(points.z[..., 0]) * points.mask).sum(1, True)
    for site in ("rule", "unknowns"):
        p, q = model.nodes[site], guide.nodes[site]
        ratio = ratio + p["fn"].log_prob(p["value"]) - q["fn"].log_prob(q["value"])
    torch.testing.assert_close(ratio, law.evidence(points), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("point", [0, 4, 7])
def test_a_held_out_density_is_a_ratio_of_evidences(law, points, point):
    value, forecast = torch.randn(3, 1, 2), law.held_out(points)
    z, mask = points.z.clone(), points.mask.clone()
    z[:, point, :, 0], mask[:, point] = value[:, 0], False
    without = law.evidence(replace(points, z=z, mask=mask))
    mask[:, point] = True
    usual = torch.distributions.Normal(
        forecast.usual_mean.flatten(), forecast.usual_variance.flatten().sqrt()
    )
    expected = law.evidence(replace(points, z=z, mask=mask)) - without - usual.log_prob(value)
    found = forecast.log_ratio(value)[:, :, point].mT
    torch.testing.assert_close(found, expected.float(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("rule", "levels"),
    [
        ("constant", [2, 2, 2, 7, 7, 7, 4, 4, 4]),
        ("progression", [1, 3, 5, 4, 6, 8, 0, 2, 4]),
        ("arithmetic", [1, 5, 6, 4, 3, 7, 2, 7, 9]),
        ("arithmetic", [9, 2, 7, 4, 3, 1, 8, 5, 3]),
        ("distribute_three", [1, 8, 3, 8, 3, 1, 3, 1, 8]),
        ("distribute_three", [1, 8, 3, 3, 1, 8, 8, 3, 1]),
        ("mirror", [1, 8, 1, 3, 4, 3, 9, 2, 9]),
    ],
)
def test_a_rule_is_named_and_its_last_value_is_found(rule, levels):
    law, unit = sharp(WithMirror), (torch.arange(10.0) - 4.5) / 3
    points = grid_points(X, unit[levels].view(1, 9, 1), seen=8)
    assert law.explain(points)[rule] > 0.9
    assert law.held_out(points).log_ratio(unit.view(1, 10, 1))[0, 0, 8].argmax() == levels[8]


def test_noise_follows_no_rule():
    shares = sharp().explain(grid_points(X, torch.randn(50, 9, 1), seen=9))
    assert shares["none"].mean() > 0.95


def test_a_rule_must_be_linear_and_the_inputs_a_grid():
    with pytest.raises(InputError, match="sums of multiples"):
        Rule("product", lambda a, b, c, k: (a, b, a * b)).matrix()
    with pytest.raises(InputError, match="3 × 3 grids"):
        Rules(LawSpec(1, 1, 3, 0.1))


@pytest.fixture
def clap():
    config = ModelConfig(
        law="rules,rules,style",
        networks="parts",
        network_options={"parts": {"side": 8, "style": 1}},
    )
    return build(config, (8, 8, 1), 2)


def episode_of(loc):
    """The last cell of each grid is its target."""
    x, last = GRID[None].repeat(len(loc), 0), (torch.arange(9) == 8).expand(len(loc), -1).numpy()
    return Episode(
        *(gather(x, mask, concepts=lambda *at: Evidence(loc[at])) for mask in (~last, last))
    )


def test_the_guide_takes_style_from_the_row_and_not_from_the_target(clap):
    loc = torch.randn(4, 9, 3, 1)
    sites = poutine.trace(clap.guide).get_trace(episode_of(loc)).nodes
    means = sites["z_target"]["fn"].mean[:, 0]
    torch.testing.assert_close(means[:, :2], loc[:, 8, :2])
    torch.testing.assert_close(means[:, 2], sites["z_context"]["value"][:, 6:, 2].mean(1))


def test_contrast_is_chance_for_blind_concepts_and_lower_for_lawful_ones(clap):
    contrast = Contrast(clap.law_groups(), parts=2, others=11)

    def cost(loc):
        return contrast(episode_of(loc), loc[:, :8], loc[:, 8:]).item()

    chance = 2 * torch.tensor(9.0 + 11).log().item()
    assert cost(torch.zeros(16, 9, 3, 1)) == pytest.approx(chance)
    assert cost(torch.randn(16, 3, 3, 1).repeat_interleave(3, 1)) < 0.9 * chance
    assert cost(torch.randn(16, 9, 3, 1)) > 0.98 * chance


def test_contrast_is_a_weighted_term_that_is_off_by_default(clap):
    arguments = (clap.model, clap.guide, episode_of(torch.randn(4, 9, 3, 1)))
    assert "contrast" not in ClapELBO().terms(*arguments)
    elbo = ClapELBO(beta_contrast=7, contrast=Contrast(clap.law_groups()))
    loss, terms = elbo.loss(*arguments), elbo.last_terms
    assert loss == pytest.approx(terms["target"] + terms["function"] + 7 * terms["contrast"])
    with pytest.raises(InputError, match="needs contrast"):
        ClapELBO(beta_contrast=1).loss(*arguments)

"""Laws that join concepts or sequences, and conditioning, against closed forms."""

import math
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO

import clap_pyro
from clap_pyro import ClapELBO, Concepts, InputError, JointLaw, LawSpec, Points, ProgramLaw
from clap_pyro.conditional import UseMeans
from clap_pyro.data.scaling import InputScaling
from clap_pyro.laws.readable import Auto, Oscillator
from clap_pyro.laws.shared_group import law_group
from clap_pyro.testing import ContractError, check_law
from examples.laws.shared_gravity import Fall
from examples.laws.shared_period import Orbit
from tests.laws.user_laws import Line, LineWithEvidence

T = np.linspace(0, 3, 16)


class OneSlope(JointLaw):
    def model(self, x):
        start = self.each("start", dist.Normal(0.0, 1.0))
        return dist.Normal(start + pyro.sample("slope", dist.Normal(0.0, 2.0)) * x[..., 0], 0.3)


class SharedSlope(ProgramLaw):
    def shared_model(self):
        return {"slope": pyro.sample("slope", dist.Normal(0.0, 2.0))}

    def model(self, x, slope):
        return dist.Normal(pyro.sample("start", dist.Normal(0.0, 1.0)) + slope * x[..., 0], 0.3)


class SharedLine(ProgramLaw):
    def shared_model(self):
        return {name: pyro.sample(name, dist.Normal(0.0, 2.0)) for name in ("level", "slope")}

    def model(self, x, level, slope):
        return dist.Normal(level + slope * x[..., 0], 0.3)


def group_of(law, concepts=1, scaling=None):
    return law_group(law(LawSpec(concepts, 1, 1, 0.01, scaling)), range(concepts))


def lines(sequences, concepts, count=6):
    x = torch.rand(sequences, count, concepts, 1) * 1.5 - 0.5
    z = torch.randn(sequences, 1, concepts, 1) + 0.8 * x + 0.3 * torch.randn_like(x)
    return Points(x, z, torch.rand(x.shape[:-1]) < 0.85)


def exact(x, z, mask):
    """The posterior of (slope, each row's start), where rows of points share the slope."""
    rows = len(x)
    design = torch.cat([x[..., None], torch.eye(rows)[:, None].expand(-1, x.shape[1], -1)], -1)[
        mask
    ]
    covariance = (design.T @ design / 0.09 + torch.tensor([0.25] + [1.0] * rows).diag()).inverse()
    return covariance @ design.T @ z[mask] / 0.09, covariance


def traced(group, points, draws=0):
    def model():
        with pyro.plate("draw", max(draws, 1), dim=-4), pyro.plate("batch", len(points.z), dim=-3):
            group.model(points, points, None)

    nodes = poutine.trace(model if draws else UseMeans()(model)).get_trace().nodes
    return {name: site["value"] for name, site in nodes.items() if "value" in site}


def programs(group, context, target):
    def model():
        with pyro.plate("batch", len(context.z), dim=-3):
            group.observe(group.prior(context, target), context, target)

    def guide():
        with pyro.plate("batch", len(context.z), dim=-3):
            group.guide(context.join(target), target.x[..., 0, :])

    return model, guide


def halves(points):
    return points.map(lambda v: v[:, :3]), points.map(lambda v: v[:, 3:])


def log_evidence(x, z, mask):
    same = torch.eye(len(x)).repeat_interleave(x.shape[1], 0).repeat_interleave(x.shape[1], 1)
    keep, x = mask.flatten(), x[mask]
    covariance = same[keep][:, keep] + 4 * x[:, None] * x + 0.09 * torch.eye(len(x))
    return dist.MultivariateNormal(0 * x, covariance).log_prob(z[mask]).item()


def test_a_joint_law_has_the_exact_posterior_and_evidence():
    group, points = group_of(OneSlope, 3), lines(1, 3)
    data = points.x[0, ..., 0].T, points.z[0, ..., 0].T, points.mask[0].T
    mean, covariance = exact(*data)
    sites = traced(group, points, 4000)
    draws = torch.cat([sites["law/slope"][:, 0, 0], sites["law/start"][:, 0, 0, 0]], 1)
    torch.testing.assert_close(draws.mean(0), mean, atol=0.015, rtol=0)
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0.003, rtol=0.1)
    loss = Trace_ELBO(max_plate_nesting=3).loss(*programs(group, *halves(points)))
    assert -loss == pytest.approx(log_evidence(*data), abs=0.01)


def test_shared_sites_have_the_exact_posterior_and_evidence():
    group, points = group_of(SharedSlope), lines(5, 1)
    data = points.x[..., 0, 0], points.z[..., 0, 0], points.mask[..., 0]
    mean, covariance = exact(*data)
    group.fit(points)
    sites = traced(group, points, 4000)
    assert sites["law/slope"].shape == (4000, 1, 1, 1)
    draws = torch.cat([sites["law/slope"][:, 0, 0], sites["law/start"][:, :, 0, 0]], 1)
    torch.testing.assert_close(draws.mean(0), mean, atol=0.015, rtol=0)
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0.002, rtol=0.1)
    for elbo, each in ((Trace_ELBO(max_plate_nesting=3), 1), (ClapELBO(), 5)):
        loss = elbo.loss(*programs(group, *halves(points)))
        assert -loss * each == pytest.approx(log_evidence(*data), abs=0.01)


def test_minibatches_give_the_posterior_of_all_the_sequences():
    group, points = group_of(SharedLine), lines(24, 1)
    points = Points(points.x, 0.4 - points.x + 0.3 * torch.randn_like(points.x), points.mask)
    design = torch.cat([torch.ones_like(points.x), points.x], -1)[points.mask]
    covariance = (design.T @ design / 0.09 + torch.eye(2) / 4).inverse()
    mean = covariance @ design.T @ points.z[points.mask][:, 0] / 0.09
    group.shared.sequences.fill_(24)
    group.shared.set(mean[None].double() + 0.2, 0.1 * torch.eye(2)[None].double())
    steps = 700
    optimizer = pyro.optim.ClippedAdam({"lr": 0.08, "lrd": 0.02 ** (1 / steps), "clip_norm": 1e3})

    def pair(rows):
        return programs(group, *halves(points.map(lambda value: value[rows])))

    def guide(rows):
        pyro.module("law", group)
        pair(rows)[1]()

    svi = SVI(lambda rows: pair(rows)[0](), guide, optimizer, Trace_ELBO(max_plate_nesting=3))
    for _ in range(steps):
        svi.step(torch.randperm(24)[:6])
    found, deviation = group.shared.posterior(), covariance.diag().sqrt()
    assert ((found.mean.flatten() - mean).abs() < 0.6 * deviation).all()
    torch.testing.assert_close(found.stddev.flatten().float(), deviation, rtol=0.25, atol=0)


@pytest.mark.parametrize("law", [Line, LineWithEvidence, OneSlope, SharedSlope])
def test_a_condition_gives_the_exact_conditional(law):
    group, points = group_of(law), lines(1, 1)
    x, z = (values[points.mask][:, 0] for values in (points.x, points.z))
    precision = 1 + len(x) / 0.09
    with poutine.condition(data={"law/slope": torch.tensor(-1.0)}):
        starts = traced(group, points, 3000)["law/start"]
    assert starts.mean().item() == pytest.approx((z + x).sum().item() / 0.09 / precision, abs=0.01)
    assert starts.std().item() == pytest.approx(precision**-0.5, rel=0.06)


def test_a_condition_on_one_shared_site_moves_another():
    group, points = group_of(SharedLine), lines(4, 1)
    x, z = (values[points.mask][:, 0] for values in (points.x, points.z))
    group.fit(points)
    with poutine.condition(data={"law/slope": torch.tensor(-1.0)}):
        level = traced(group, points)["law/level"].item()
    assert level == pytest.approx((z + x).sum().item() / (len(x) + 0.09 / 4), abs=1e-3)


@pytest.mark.parametrize(("law", "prefix"), [(Oscillator, "law/"), (Auto, "law/oscillator/")])
def test_a_condition_on_the_period_picks_its_own_wave(law, prefix):
    t = torch.linspace(0, 6, 60)[None, :, None, None].repeat(2, 1, 1, 1)
    z = 0.5 * (2 * math.pi * t / 2).cos() + 0.2 * (2 * math.pi * t / 0.75).sin()
    points = Points(t / 3 - 1, z, torch.ones(2, 60, 1, dtype=torch.bool))
    group = group_of(law, scaling=InputScaling(low=[0], high=[6], period=[0])).eval()
    before = traced(group, points)[f"{prefix}cos"]
    with poutine.condition(data={f"{prefix}period": torch.tensor([2.0, 0.75]).view(2, 1, 1)}):
        sites = traced(group, points)
    found = torch.stack([sites[prefix + name].flatten() for name in ("cos", "sin")])
    torch.testing.assert_close(found.float(), torch.tensor([[0.5, 0], [0, 0.2]]), atol=0.12, rtol=0)
    assert torch.equal(traced(group, points)[f"{prefix}cos"], before)


def test_x_and_y_share_a_period():
    z = np.stack([0.5 * np.cos(2 * np.pi * T / 3 + 1), 0.3 * np.sin(2 * np.pi * T / 3), T], -1)
    table = Concepts(
        z + np.random.default_rng(0).normal(0, 0.01, (1, 16, 3)), T, ["y", "x", "size"]
    )
    laws = {x["name"]: x for x in clap_pyro.read_laws(table, law=Orbit)["sequences"][0]["laws"]}
    x, y = laws["x"]["constants"], laws["y"]["constants"]
    assert x["period"] == y["period"] and x["period"]["mean"] == pytest.approx(3, rel=0.02)
    assert x["sin"]["mean"] == pytest.approx(0.3, abs=0.02) and laws["size"]["form"] == "line"


def throws(seed, count):
    rng = np.random.default_rng(seed)
    start, speed = rng.normal(0, 3, (2, count, 1))
    z = start + speed * T[:6] + 4.9 * T[:6] ** 2 + rng.normal(0, 0.05, (count, 6))
    return Concepts(z[..., None], T[:6], ["y"])


def test_a_shared_noise_is_not_shrunk_by_each_sequences_own_constants(tmp_path):
    table = clap_pyro.read_laws(throws(0, 200), law=Fall)
    (shared,) = table["shared"]
    assert shared["constants"]["noise"]["mean"] == pytest.approx(0.05, rel=0.06)  # Not 0.041.
    assert shared["constants"]["g"]["mean"] == pytest.approx(9.8, abs=0.1)
    clap_pyro.analysis.save_laws(table, tmp_path / "laws.csv")
    assert "\nshared,,y,Fall,,,,,g,9." in (tmp_path / "laws.csv").read_text()


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_a_posterior_over_many_sequences_is_the_exact_one(method):
    points = lines(4, 1)
    x, z = torch.linspace(-1, 1, 6).expand(4, -1), points.z[..., 0, 0]
    table = Concepts(z.where(points.mask[..., 0], torch.nan)[..., None], x[0], ["y"])
    mean, covariance = exact(x, z, points.mask[..., 0])
    how = {"method": method, "warmup": 30, "draws": 200, "chains": 1, "law": SharedSlope}
    posterior = clap_pyro.law_posterior(table, concept="y", **how).posterior
    assert posterior["start"].dims == ("chain", "draw", "sequence")
    draws = np.column_stack([posterior["slope"][0], posterior["start"][0]])
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.04)
    np.testing.assert_allclose(draws.std(0), covariance.diag().sqrt(), rtol=0.3)


class AlsoWeighed(SharedSlope):
    def shared_model(self):
        shared = super().shared_model()
        pyro.sample("weighed", dist.Normal(shared["slope"], 0.2), obs=torch.tensor(-1.0))
        return shared


def test_an_observation_of_a_shared_site_counts_once():
    group, points = group_of(AlsoWeighed), lines(8, 1)
    mean, covariance = exact(points.x[..., 0, 0], points.z[..., 0, 0], points.mask[..., 0])
    group.fit(points)
    wanted = (mean[0] / covariance[0, 0] - 25) / (1 / covariance[0, 0] + 25)
    assert group.shared.posterior().mean.item() == pytest.approx(wanted.item(), abs=1e-3)


def test_own_sites_follow_each_draw_of_a_shared_noise():
    group, points = group_of(Fall), lines(1, 1)
    sites = {
        name: value.flatten()
        for name, value in traced(group, points, 2000).items()
        if "law/" in name
    }
    x, z = (values[points.mask][:, 0] for values in (points.x, points.z))
    design, noise = torch.stack([1 + 0 * x, x], 1), sites["law/noise"][:, None, None]
    covariance = (design.T @ design / noise**2 + torch.eye(2) / 25).inverse()
    rest = z - sites["law/g"][:, None] * x**2 / 2
    mean = (covariance @ (rest @ design).unsqueeze(-1) / noise**2)[:, 0, 0]
    errors = (sites["law/start"] - mean) / covariance[:, 0, 0].sqrt()
    assert errors.abs().median().item() == pytest.approx(0.674, abs=0.06)


class Centred(ProgramLaw):
    def shared_model(self):
        mean = pyro.sample("mean", dist.Normal(0.0, 5.0))
        return {"mean": mean, "spread": pyro.sample("spread", dist.HalfNormal(2.0))}

    def model(self, x, mean, spread):
        return dist.Normal(pyro.sample("level", dist.Normal(mean, spread)), 0.5)


class NonCentred(Centred):
    def model(self, x, mean, spread):
        return dist.Normal(mean + spread * pyro.sample("level", dist.Normal(0.0, 1.0)), 0.5)


@pytest.mark.parametrize("law", [Centred, NonCentred])
@pytest.mark.parametrize("truth", [0.05, 0.3])
def test_a_shared_spread_has_the_marginal_posterior(law, truth):
    rng = np.random.default_rng(1)
    z = rng.normal(2, truth, (20, 1)) + rng.normal(0, 0.5, (20, 4))
    grid = torch.linspace(0.001, 2, 2000).double()
    covariance = 25 + (grid**2 + 0.25 / 4)[:, None, None] * torch.eye(20)
    density = dist.MultivariateNormal(0 * covariance[0, 0], covariance).log_prob(
        torch.tensor(z.mean(1))
    )
    shares = (density - grid**2 / 8).softmax(0).cumsum(0)
    low, middle, high = grid[torch.searchsorted(shares, torch.tensor([0.05, 0.5, 0.95]))].tolist()
    table = Concepts(z[..., None], T[:4], ["y"])
    found = clap_pyro.read_laws(table, law=law)["shared"][0]["constants"]["spread"]
    assert found["low"] < middle < found["high"] < 1.8 * high and low < found["mean"] < high


def test_a_blocked_condition_is_not_seen():
    group, points = group_of(Line), lines(1, 1)
    with poutine.condition(data={"law/slope": torch.tensor(-9.0)}), poutine.block():
        inside = traced(group, points)["law/start"]
    assert torch.equal(inside, traced(group, points)["law/start"])


class Coupled(ProgramLaw):
    def model(self, x):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        return dist.Normal(slope[..., -1:] * x[..., 0], 0.1)


def test_a_law_that_couples_concepts_must_say_so(tmp_path):
    with pytest.raises(ContractError, match="Subclass JointLaw"):
        check_law(Coupled)
    data = clap_pyro.generate("boba-1", 4)
    with pytest.raises(InputError, match="Subclass JointLaw"):
        clap_pyro.train(data, tmp_path / "run", preset="boba-1", law=Coupled, steps=1)
    with pytest.warns(clap_pyro.ClapWarning, match="Subclass JointLaw"):  # As in an earlier run.
        traced(group_of(Coupled, 2), lines(1, 2))


@pytest.mark.parametrize("law", [Orbit, Fall])
def test_the_examples_keep_the_contract(law):
    check_law(law)


def test_the_examples_are_short_and_stand_in_the_manual():
    root = Path(__file__).parents[2]
    page, files = (
        (root / "docs/joint-laws.md").read_text("utf-8"),
        (root / "examples/laws").glob("*.py"),
    )
    sources = [file.read_text("utf-8") for file in files]
    assert len(sources) == 4 and all(source.count("\n") <= 40 for source in sources)
    assert all(source[source.index("class ") :] in page for source in sources)


@pytest.mark.filterwarnings("ignore:The model does not beat", "ignore:Some inputs lie outside")
@pytest.mark.filterwarnings("ignore:Many draws of Fall")
def test_a_run_infers_shared_constants_from_frames_and_keeps_them(tmp_path):
    world = clap_pyro.data.WORLDS["thrown"]
    data = world.sequences("fresh", 12)
    t, factors = data.inputs[..., 0], data.factors.copy()
    factors[..., data.factor_names.index("y")] = (
        12 + 32 * 0.6 / 2 * (t - np.linspace(1.4, 1.8, 12)[:, None]) ** 2
    )
    data = clap_pyro.Sequences(world.info.render(factors), data.inputs)
    clap_pyro.train(data, tmp_path, law=Fall, steps=2, progress_bar=False)
    model = clap_pyro.load(tmp_path, allow=[Fall])
    laws = clap_pyro.read_laws(model, data[:1])
    assert laws["shared"][0]["constants"]["g"]["mean"] == pytest.approx(0.6, abs=0.002)
    assert {law["name"]: law["form"] for law in laws["sequences"][0]["laws"]}["x"] == "line"
    drawn = clap_pyro.concept_table(model, clap_pyro.sample(model, 6)).select("y")
    row = drawn.present.sum((1, 2)).argmax()
    t, y = (part[row, drawn.present[row, :, 0]].ravel() for part in (drawn.inputs, drawn.values))
    assert 2 * np.polyfit(t, y, 2)[0] == pytest.approx(0.6, abs=0.05)
    parsed = clap_pyro.parse_laws(model, data[:1])
    with poutine.do(data={"law_0/g": torch.tensor(1.2)}):
        heavier = clap_pyro.law_curves(model, parsed, [1.0], samples=1).mean[0, 0, 1, 0]
    usual = clap_pyro.law_curves(model, parsed, [1.0], samples=1).mean[0, 0, 1, 0]
    assert heavier - usual == pytest.approx(0.3, abs=0.002)


@pytest.mark.filterwarnings("ignore:The model does not beat")
def test_a_joint_laws_concepts_are_not_parted_in_a_swap(tmp_path, quick_train, dots):
    model = quick_train(dots(), tmp_path, law=OneSlope)
    with pytest.raises(InputError, match="follow one joint law"):
        clap_pyro.edit(model, dots(2), [(dots(2), [0])])


def test_a_rough_start_leaves_the_shared_posterior_exact():
    class Started(SharedSlope):
        def shared_start(self, points):
            return {"slope": -3.0}

    points, group = lines(12, 1), group_of(Started)
    group.fit(points)
    mean, covariance = exact(points.x[..., 0, 0], points.z[..., 0, 0], points.mask[..., 0])
    posterior = group.shared.posterior()
    assert posterior.mean.item() == pytest.approx(mean[0].item(), abs=0.01)
    assert posterior.variance.item() == pytest.approx(covariance[0, 0].item(), rel=0.05)

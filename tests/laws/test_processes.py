"""Laws that are joint over their points, and differential equations, against known answers."""

import math
import os

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy.integrate import solve_ivp

import clap_pyro
from clap_pyro import (
    Concept,
    Concepts,
    GaussianProcess,
    LawSpec,
    ODELaw,
    Points,
    ProgramLaw,
    StateSpace,
)
from clap_pyro.data.scaling import InputScaling
from clap_pyro.laws.ode import integrate
from clap_pyro.laws.shared_group import law_group
from clap_pyro.laws.values import Values, marginals, side_by_side
from clap_pyro.testing import check_law
from examples.laws.double_pendulum import DoublePendulum
from examples.laws.gaussian_process import Smooth, SmoothInGPyTorch

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

SPEC = LawSpec(2, 1, 1, 0.01)


def rbf(a, b):
    return (-(a - b).square().sum(-1) / 0.5).exp()


def some_points(count):
    x = torch.rand(1, count, 2, 1).double() * 2
    return Points(x, (2 * x).sin(), torch.arange(count)[None, :, None].expand(1, -1, 2) != 2)


def test_the_terms_sum_to_the_density_of_the_real_points():
    points = some_points(6)
    terms = GaussianProcess(points.x, rbf, 0.1, 0.3).observing(points).log_prob(points.z[..., 0])
    x, z = (values[0, points.mask[0, :, 1], 1] for values in (points.x, points.z))
    joint = dist.MultivariateNormal(0.3 + 0 * z[:, 0], rbf(x[:, None], x) + 0.01 * torch.eye(5))
    assert terms[..., 1].sum().item() == pytest.approx(joint.log_prob(z[:, 0]).item(), abs=1e-5)


def test_targets_are_drawn_together_from_the_exact_posterior():
    context, target = some_points(6), some_points(2)
    found = GaussianProcess(context.join(target).x, rbf, 0.1).given(context, target)
    x, z, at = (
        context.x[0, context.mask[0, :, 0], 0],
        context.z[0, context.mask[0, :, 0], 0],
        target.x[0, :, 0],
    )
    gain = rbf(at[:, None], x) @ (rbf(x[:, None], x) + 0.01 * torch.eye(5)).inverse()
    covariance = rbf(at[:, None], at) - gain @ rbf(x[:, None], at) + 0.01 * torch.eye(2)
    torch.testing.assert_close(found.mean[0, 6:, 0], gain @ z[:, 0], atol=1e-5, rtol=0)
    draws = found.sample([20000])[:, 0, 6:, 0]
    torch.testing.assert_close(draws.T.cov(), covariance, atol=0.04 * covariance.max(), rtol=0)


def test_gpytorchs_priors_are_the_programs_sites():
    x, values = torch.rand(3, 5, 2, 1), [torch.rand(4, 3, 1, 2) + 0.5 for _ in range(3)]
    names = ("length", "variance", "noise"), ("base_kernel.lengthscale", "outputscale", "noise")
    traces = [
        poutine.trace(
            poutine.condition(law(SPEC).model, dict(zip(own, values, strict=True)))
        ).get_trace(x)
        for law, own in zip((Smooth, SmoothInGPyTorch), names, strict=True)
    ]
    ours, theirs = (trace.nodes["_RETURN"]["value"].covariance for trace in traces)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    assert traces[0].log_prob_sum().item() == pytest.approx(traces[1].log_prob_sum().item())


def test_a_gpytorch_prior_that_is_ignored_is_named():
    class Parsed(clap_pyro.laws.GP):
        def __init__(self, spec):
            super().__init__(spec)
            self.other = SmoothInGPyTorch(spec).kernel

    with pytest.warns(clap_pyro.ClapWarning, match="ignores GPyTorch's outputscale_prior"):
        law_group(Parsed(SPEC), [0, 1])


def test_a_kernels_length_is_inferred():
    t, rng = np.linspace(-1, 1, 40), np.random.default_rng(0)
    covariance = np.exp(-((t[:, None] - t) ** 2) / (2 * 0.15**2)) / 4 + 4e-4 * np.eye(40)
    table = Concepts(rng.multivariate_normal(0 * t, covariance, (4, 1)).swapaxes(1, 2), t, ["y"])
    laws = [row["laws"][0] for row in clap_pyro.read_laws(table, law=Smooth)["sequences"]]
    assert np.mean([law["constants"]["length"]["mean"] for law in laws]) == pytest.approx(
        0.15, 0.15
    )


def test_a_state_space_model_has_its_known_covariance():
    t = torch.tensor([3.0, 0.5, 40.0, 1.0]).double().view(1, 4, 1)
    a, b = t[0], t[0].T
    returning = StateSpace(t, [[-2.0]], [2.0], [1.0], 0.1).covariance[0, 0]
    torch.testing.assert_close(returning, (-2 * (a - b).abs()).exp())
    drifting = StateSpace(t, [[0, 1], [0, 0]], [0, 1], [0, 0], 0.1).covariance[0, 0]
    least, most = a.minimum(b), a.maximum(b)
    torch.testing.assert_close(drifting, least**2 * (3 * most - least) / 6)


def test_a_state_space_model_settles_over_a_long_wait():
    t = torch.tensor([3000.0, 3001.0]).view(1, 2, 1)
    found = StateSpace(t, [[0, 1], [-1, -2.5]], [0, 1], [1, 1], 0.01).covariance
    assert found.diagonal(0, -2, -1).flatten().tolist() == pytest.approx([0.2, 0.2])


def test_a_hidden_frame_is_scored_without_the_other_hidden_ones():
    context, target = some_points(6), some_points(2)
    found = GaussianProcess(context.join(target).x, rbf, 0.1).given(context, target)
    fn = marginals(side_by_side([Values(found, target.z.shape, context.z)], torch.arange(2)))
    alone = dist.Normal(found.mean[:, 6:], found.stddev[:, 6:]).log_prob(target.z[..., 0])
    torch.testing.assert_close(fn.log_prob(target.z), alone)


class Shaken(ProgramLaw):
    def model(self, x):
        stiffness = pyro.sample("stiffness", dist.LogNormal(1.0, 1.0))
        return StateSpace(x[..., 0] + 1, [[0, 1], [-stiffness, -0.5]], [0, 1], [1, 1], 0.1)


class Spring(ODELaw):
    order = 2

    def __init__(self, spec, *, centre=0.0, unit=1.0):
        super().__init__(spec, centre=centre, unit=unit)
        self.step = self.span / 12

    def prior(self):
        return {"stiffness": pyro.sample("stiffness", dist.LogNormal(0.0, 0.5))}

    def derivative(self, t, z, velocity, stiffness):
        return -stiffness * z


@pytest.mark.parametrize("law", [Smooth, SmoothInGPyTorch, Shaken, Spring])
def test_they_keep_the_contract(law):
    check_law(law)


def test_the_contract_takes_the_spec_that_a_law_needs():
    scaling = InputScaling(low=[0], high=[0.03], period=[0])
    check_law(DoublePendulum, "shapes", "masking", spec=LawSpec(2, 1, 1, 0.1, scaling))


def test_a_solution_is_right_and_ignores_the_other_times():
    def solution(times):
        t = torch.tensor(times).double().view(1, -1, 1)
        return integrate(lambda t, z: math.cos(t) * z, torch.ones(1, 1, 1).double(), t, 0.05)

    times = [1.234, -0.71, 0.0, 4.9]
    np.testing.assert_allclose(solution(times).flatten(), np.exp(np.sin(times)), rtol=1e-6)
    assert solution(times)[0, 0] == solution(times[:1])[0, 0]


class Pendulum(ODELaw):
    order = 2
    step = 0.05

    def prior(self):
        return {"pull": pyro.sample("pull", dist.LogNormal(1.0, 1.0))}

    def derivative(self, t, angle, velocity, pull):
        return -pull * angle.sin()


def test_an_equations_constants_are_inferred_through_an_angles_wrap():
    t = np.linspace(0, 3, 40)
    path = solve_ivp(
        lambda t, s: (s[1], -6 * np.sin(s[0])), (0, 3), (0.5, 5.5), t_eval=t, rtol=1e-9
    )
    angle = (path.y[0] + np.random.default_rng(0).normal(0, 0.01, 40) + np.pi) % (2 * np.pi) - np.pi
    table = Concepts(angle[None, :, None], t, [Concept("angle", "angle", unit="rad")])
    (law,) = clap_pyro.read_laws(table, law=Pendulum)["sequences"][0]["laws"]
    assert path.y[0].max() > 3 * np.pi and not law["poor_fit"]
    pull = law["constants"]["pull"]
    assert abs(pull["mean"] - 6) < pull["high"] - pull["low"] < 0.3


def test_too_long_a_step_is_pointed_out():
    t = np.linspace(0, 12, 13)
    with pytest.warns(clap_pyro.ClapWarning, match="Set a shorter `step`"):
        clap_pyro.read_laws(Concepts(np.cos(t)[None, :, None], t, ["x"]), law=Spring)


@pytest.mark.skipif("CLAP_PYRO_TEST_DATA" not in os.environ, reason="needs CLAP_PYRO_TEST_DATA")
def test_the_real_double_pendulum_has_its_makers_constants():
    tracks = clap_pyro.read_tracks(
        f"{os.environ['CLAP_PYRO_TEST_DATA']}/tracks/double-pendulum.csv"
    )
    tracks = Concepts(tracks.values[:3, :30], tracks.inputs[:3, :30], tracks.concepts)
    found = clap_pyro.read_laws(tracks, law=DoublePendulum)["shared"][0]["constants"]
    truth = {"a": 0.4914, "b": 58.96, "c": 0.8824, "e": 50.11}
    assert {name: found[name]["mean"] for name in truth} == pytest.approx(truth, rel=0.02)

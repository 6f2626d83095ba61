import math
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine

from clap_pyro import Concept, Concepts, InputError, LawSpec, Points
from clap_pyro.analysis.summaries import under_untrained_law
from clap_pyro.conditional import UseMeans
from clap_pyro.data.scaling import InputScaling
from clap_pyro.laws.readable import Auto, Bounce, Constant, Line, Oscillator, residuals
from clap_pyro.laws.readable.series import Series
from clap_pyro.laws.readable.summary import read
from clap_pyro.registry import LAWS
from clap_pyro.testing import check_law

SPAN = 3.2
SCALING = InputScaling(low=[0], high=[SPAN], period=[0])


def spec(angle=False, sigma_z=0.001):
    return LawSpec(1, 1, 1, sigma_z, SCALING, (angle,))


def times(count, length=16):
    return (torch.arange(length) + 0.8 * torch.rand(count, length)) * SPAN / length


def points(t, z, hide=()):
    mask = ~torch.isin(torch.arange(t.shape[1]), torch.tensor(hide)).expand_as(t)
    return Points((2 * t / SPAN - 1)[..., None, None], z[..., None, None], mask[..., None])


def read_with_auto(t, z, concept="z"):
    table = Concepts(z[..., None], t[..., None], [concept])
    return under_untrained_law(table, "auto", seed=0)[0]


def noisy(z, noise=0.003):
    return z + noise * torch.randn_like(z)


def wave(t, period, phase=0.3):
    return 0.5 * torch.sin(2 * math.pi * (t / period + phase))


def between_walls(t, period, phase):
    return -0.8 + 1.5 * (2 * ((t / period + phase) % 1) - 1).abs()


def on_floor(t):
    """Dropped from a height of 0.9 at t = 0, with acceleration -5 and restitution 0.8."""
    height, start, length = torch.zeros_like(t), -0.6, 1.2
    for _ in range(8):
        height += (2.5 * (t - start) * (start + length - t)).clamp(min=0)
        start, length = start + length, 0.8 * length
    return height


def mean_prediction(law, given):
    with torch.no_grad(), UseMeans(), pyro.plate("batch", len(given.z), dim=-3):
        trace = poutine.trace(law.eval().guide).get_trace(given)
        return poutine.replay(law.model, trace)(given.x).mean[..., 0]


def test_auto_keeps_the_contract():
    check_law(Auto, "shapes", "masking", "empty_context", "duplicates", "saving")


@pytest.mark.parametrize("name", ["auto", "line", "oscillator", "bounce"])
def test_intervals_widen_away_from_the_data(name):
    assert LAWS.find(name).widens
    check_law(LAWS.find(name), "widening")


def test_a_linear_form_has_the_evidence_of_its_program():
    t, law = times(1), Constant(spec()).eval()
    z = noisy(0.3 + 0 * t, 0.02).double()
    log_noise = torch.linspace(-8, 1, 900).double()
    covariance = 1 + (2 * log_noise).exp()[:, None, None] * torch.eye(16)
    likelihood = torch.distributions.MultivariateNormal(0 * z[0], covariance).log_prob(z[0])
    prior = torch.distributions.Normal(math.log(0.01), 1.5).log_prob(log_noise)
    exact = (likelihood + prior).logsumexp(0) + log_noise.diff()[0].log()
    assert law.evidence(points(t, z)).item() == pytest.approx(exact.item(), abs=0.05)


@pytest.mark.parametrize(("law", "training"), [(Oscillator, False), (Auto, True)])
def test_the_evidence_has_the_gradient_of_its_value(law, training):
    t = times(4)
    z, step = noisy(wave(t, 1.7), 0.02).double(), 1e-4 * torch.randn(4, 16).double()

    def evidence(values):
        return law(spec()).train(training).evidence(points(t, values.requires_grad_())).sum()

    (gradient,) = torch.autograd.grad(evidence(z), z)
    change = (evidence(z.detach() + step) - evidence(z.detach() - step)) / 2
    assert (gradient * step).sum().item() == pytest.approx(change.item(), rel=0.1)


def test_the_training_evidence_is_close_to_the_full_one():
    t = times(12)
    given = points(t, noisy(wave(t, 1.7), 0.01).requires_grad_())
    quick, full = (Auto(spec()).train(mode).evidence(given).mean().item() for mode in (True, False))
    assert quick == pytest.approx(full, abs=5)


@pytest.mark.parametrize(
    ("form", "curve", "truth"),
    [
        ("line", lambda t: 0.2 - 0.3 * t, {"start": 0.2, "slope": -0.3}),
        ("parabola", lambda t: t - 0.35 * t**2, {"acceleration": -0.7}),
        ("exponential", lambda t: 0.2 + torch.exp(-1.1 * t), {"rate": 1.1, "limit": 0.2}),
        ("oscillator", lambda t: wave(t, 0.9) * (-0.3 * t).exp(), {"period": 0.9, "decay": 0.3}),
        ("rotation", lambda t: (t / 1.3) % 1, {"period": 1.3}),
        ("bounce", lambda t: between_walls(t, 2.1, 0.2), {"low_wall": -0.8, "high_wall": 0.7}),
        ("bounce", on_floor, {"acceleration": -5, "restitution": 0.8}),
    ],
)
def test_each_form_is_read_with_its_constants(form, curve, truth):
    t = times(1, 30)
    (found,) = read_with_auto(t, noisy(curve(t)))
    assert (found.form, found.poor_fit) == (form, False)
    means = {name: found.constants[name]["mean"] for name in truth}
    assert means == pytest.approx(truth, rel=0.04)


def test_periods_have_honest_intervals():
    t, period = times(100), 1.2 + 1.5 * torch.rand(100, 1)
    found = read_with_auto(t, noisy(wave(t, period, torch.rand(100, 1)), 0.01))
    assert {reading.form for reading in found} == {"oscillator"}
    mean, low, high = torch.tensor([[*r.constants["period"].values()] for r in found]).T
    assert (mean / period[:, 0] - 1).abs().median() < 0.005
    assert 0.8 <= ((low < period[:, 0]) & (period[:, 0] < high)).float().mean() <= 0.97


def test_a_long_clip_is_read_past_its_outliers_and_a_random_walk_has_no_form():
    t = times(2, 600)
    z = torch.stack([noisy(wave(t[0], 0.08), 0.02), 0.04 * torch.randn(600).cumsum(0)])
    z[0, :12] = 2.0
    swing, walk = read_with_auto(t, z)
    assert (swing.form, swing.outliers, walk.form, walk.poor_fit) == (
        "oscillator",
        12,
        "none",
        True,
    )
    assert swing.constants["period"]["mean"] == pytest.approx(0.08, rel=1e-3)


def test_noise_is_no_poor_fit_but_a_second_motion_is():
    t = times(2, 300)
    z = wave(t, 0.5) + torch.stack([0.2 * torch.randn(300), 0.35 * wave(t[1], 1.37)])
    grainy, disturbed = read_with_auto(t, z)
    assert (grainy.form, grainy.poor_fit, disturbed.poor_fit) == ("oscillator", False, True)


def test_an_angle_turns_on_through_its_wrap_and_over_a_gap():
    t = times(6)
    angle = 2 * t / torch.tensor([1, -1, 1.4, -1.4, 3, -3])[:, None] + 0.7
    given = points(t, (noisy(angle) + 1) % 2 - 1, hide=[6, 7, 8, 15])
    miss = mean_prediction(Auto(spec(angle=True)), given) - angle
    assert ((miss + 1) % 2 - 1).abs().max() < 0.02


def test_an_angle_that_slows_a_little_is_a_rotation_and_random_angles_are_none():
    t = times(2, 150)
    angles = torch.stack([noisy(2.5 * t[0] - 0.02 * t[0] ** 2), 2 * torch.rand(150)])
    turning, random = read_with_auto(t, (angles + 1) % 2 - 1, Concept("z", "angle", period=2))
    assert (turning.form, random.form) == ("rotation", "none")
    assert turning.constants["period"]["mean"] == pytest.approx(2 / (2.5 - 0.02 * SPAN), rel=0.01)


def test_walls_learnt_across_sequences_foretell_a_bounce():
    law = Bounce(spec()).train()
    for _ in range(25):
        t = times(12)
        z = between_walls(t, 2 + 2 * torch.rand(12, 1), torch.rand(12, 1))
        law.learn(series := law.series(points(t, noisy(z))), law.posterior(series), inertia=2)
    t = times(1)
    z = between_walls(t, 3.0, 0.1)  # It meets a wall at 1.2, after the five points that are given.
    given = points(t, noisy(z, 0.001), hide=range(5, 16))
    assert (mean_prediction(law, given) - z).abs().max() < 0.05
    assert (mean_prediction(Bounce(spec()), given) - z).abs().max() > 0.2


def test_a_noisy_oscillator_is_not_left_to_the_bounce_that_imitates_it():
    law = Auto(spec())
    for _ in range(4):
        t = times(24)
        z = wave(t, 1.6 + 1.6 * torch.rand(24, 1), torch.rand(24, 1)) / 4
        law.tune_priors(points(t, noisy(z, 0.01)), encoder_is_fixed=True)
    assert law.forms()[law.weights.argmax()].name == "oscillator" and law.weights.max() > 0.8


def test_deviations_that_all_points_share_do_not_lose_the_period():
    t, law = times(8), Oscillator(spec(sigma_z=1e-5))
    law.log_noise.fill_(-1)
    z = wave(t, 1.1, torch.rand(8, 1))
    given = points(t, noisy(z), hide=range(12, 16))
    given = replace(given, deviation=torch.full_like(given.z, 0.003))
    assert (mean_prediction(law, given) - z)[:, 12:].abs().median() < 0.02


def test_on_a_grid_a_value_is_taken_from_its_own_row():
    x = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2).expand(5, -1, -1).unsqueeze(-2)
    z = torch.randn(5, 3).repeat_interleave(3, 1) / 2 + 0.2 * x[..., 0, 1]
    given = Points(x, z[..., None, None], (torch.arange(9) < 8).expand(5, -1).unsqueeze(-1))
    assert (mean_prediction(Auto(LawSpec(1, 1, 2, 0.003)), given) - z).abs().max() < 0.02


@pytest.mark.parametrize("length", [12, 70])
def test_leaving_one_out_equals_hiding_it(length):
    t, law = times(1, length), Line(spec()).eval()
    z = noisy(0.3 * t + 0.05 * wave(t, 1.5), 0.004)
    miss, _ = law.leave_one_out(points(t, z))
    for frame in (0, length // 2):
        hidden = (z - mean_prediction(law, points(t, z, hide=[frame])))[0, frame]
        assert miss[0, frame].item() == pytest.approx(hidden.item(), abs=0.003)


def test_a_sum_of_laws_is_a_law():
    t, law = times(1, 30), LAWS.find("line+oscillator")(spec()).eval()
    z = 0.4 * t + wave(t, 0.8)
    ((found,),) = read([(law, 1.0)], points(t, noisy(z)))
    assert found.form == "line+oscillator"
    assert found.constants["line/slope"]["mean"] == pytest.approx(0.4, rel=0.02)
    assert found.constants["oscillator/period"]["mean"] == pytest.approx(0.8, rel=0.01)
    forecast = mean_prediction(law, points(t, noisy(z), hide=range(24, 30)))
    np.testing.assert_allclose(forecast, z, atol=0.05)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="cannot be a term"):
        LAWS.find("line+gp")
    with pytest.raises(InputError, match="needs one input"):
        Oscillator(LawSpec(1, 1, 2, 0.01))


def test_a_long_series_is_whitened_in_parts_as_it_is_at_once(monkeypatch):
    t, z = torch.rand(2, 1, 1, 500, dtype=torch.float64)
    series = Series.of(t.unsqueeze(-1), z, torch.ones_like(z))

    def whitened():
        whitening = residuals.Residuals([1.0], [0]).whitening(series)
        whitening = whitening.only(torch.tensor([0, 2, 5]), slice(None))
        white = whitening(z[:, :, None, None])
        return white, whitening.transposed(white), whitening.log_variances

    in_parts = whitened()
    monkeypatch.setattr(residuals, "_AT_ONCE", 100)
    torch.testing.assert_close(in_parts, whitened())
    assert torch.equal(in_parts[0][0, 0, 0, 0, :500], z[0, 0])

"""A readable law's p(z_T | z_C) is a density, under the forms and under the stand-ins."""

import pytest
import torch

from clap_pyro import LawSpec, Points
from clap_pyro.laws.readable import Auto, Line, Oscillator
from clap_pyro.laws.readable.mixture import stand_ins

X = torch.tensor([-1, -0.8, -0.5, -0.4, 0.1, 0.3, 0.6, 0.9, -0.1]).double()


def log_predictive(law, z, known, deviation=None):
    """``z`` is ``(sequence, point)``, and its first ``known`` points are the context."""
    z = z[..., None, None]
    deviation = None if deviation is None else deviation[:, None, None].expand_as(z)
    points = Points(X[:, None, None].expand_as(z), z, z[..., 0].isfinite(), deviation)
    context, target = points.map(lambda v: v[:, :known]), points.map(lambda v: v[:, known:])
    return law(LawSpec(1, 1, 1, 0.01)).log_predictive(context, target).flatten()


def wave():
    return 0.5 * (4 * X).sin() + 0.03 * torch.randn_like(X)


@pytest.mark.parametrize("deviation", [None, torch.tensor([0, 0, 0.3, 0, 0.02, 0, 0, 0, 0.05])])
@pytest.mark.parametrize("cheap", [False, True])
@pytest.mark.parametrize("law", [Line, Oscillator, Auto])
def test_the_predictive_density_integrates_to_one(law, cheap, deviation):
    # The grid is fine at the peak, and wide enough for Student's tails.
    z, u = wave().repeat(161, 1), torch.linspace(-14, 14, 161).double()
    z[:, -1] += 0.03 * u.sinh()
    with stand_ins(cheap):
        density = log_predictive(law, z, 8, deviation).exp()
    assert torch.trapezoid(density * 0.03 * u.cosh(), u).item() == pytest.approx(1, abs=1e-3)


def test_the_stand_in_has_the_gradient_of_its_value():
    z, steps = wave()[None].requires_grad_(), 1e-4 * torch.eye(len(X))
    with stand_ins():
        (gradient,) = torch.autograd.grad(log_predictive(Auto, z, 6), z)
        above, below = (log_predictive(Auto, z.detach() + step, 6) for step in (steps, -steps))
    torch.testing.assert_close(gradient[0], (above - below) / 2e-4, rtol=1e-3, atol=1e-2)
